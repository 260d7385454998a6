//! The merger's metrics.

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

use super::histogram::{Histogram, Seconds};

/// What became of a pushed block.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum PushOutcome {
    Merged,
    /// Its partition holds that map's block already.
    Duplicate,
    /// Its shuffle is finalized.
    Late,
    /// A later merge or application attempt has begun.
    Stale,
    /// Dropped to stay within a limit, or because faro is stopping.
    Shed,
    /// Its partition could not be written.
    Failed,
}

pub struct PushMetrics {
    blocks: [Counter; 6],
    merged_bytes: Counter,
    pub reported_partitions: Counter,
    pub dropped_partitions: Counter,
    pub finalize_time: Histogram<Seconds>,
    pub buffer_bytes: Gauge,
    pub state_bytes: Gauge,
    pub open_partitions: Gauge,
}

fn by_outcome<const N: usize>(
    registry: &mut Registry,
    name: &str,
    help: &str,
    outcomes: [&'static str; N],
) -> [Counter; N] {
    let family = Family::<[(&str, &str); 1], Counter>::default();
    registry.register(name, help, family.clone());
    outcomes.map(|outcome| family.get_or_create(&[("outcome", outcome)]).clone())
}

impl PushMetrics {
    pub(super) fn register(registry: &mut Registry) -> Self {
        let outcomes = ["merged", "duplicate", "late", "stale", "shed", "failed"];
        let blocks = by_outcome(registry, "pushed_blocks", "Pushed blocks, by outcome", outcomes);
        let [reported_partitions, dropped_partitions] = by_outcome(
            registry,
            "finalized_partitions",
            "Partitions of finalized shuffles, by whether the driver was told of them",
            ["reported", "dropped"],
        );
        let merged_bytes = Counter::default();
        registry.register("merged_bytes", "Bytes appended to merged files", merged_bytes.clone());
        let finalize_time = Histogram::default();
        let help = "Time from a request to finalize a shuffle to its reply";
        registry.register("finalize_duration_seconds", help, finalize_time.clone());
        let mut gauge = |name, help| {
            let gauge = Gauge::default();
            registry.register(name, help, gauge.clone());
            gauge
        };
        Self {
            blocks,
            merged_bytes,
            reported_partitions,
            dropped_partitions,
            finalize_time,
            buffer_bytes: gauge("push_buffer_bytes", "Pushed bytes that are not yet written"),
            state_bytes: gauge("merge_state_bytes", "Memory held by merges and their marks"),
            open_partitions: gauge("merge_open_partitions", "Partitions that are being merged"),
        }
    }

    pub fn pushed(&self, outcome: PushOutcome, bytes: u64) {
        self.blocks[outcome as usize].inc();
        if outcome == PushOutcome::Merged {
            self.merged_bytes.inc_by(bytes);
        }
    }
}
