//! The merger's metrics.

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

use super::histogram::{Histogram, Seconds};
use super::series::{LoopCounter, series, split};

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

series! {
    pub struct PushMetrics {
        blocks: [LoopCounter; 6],
        pub reported_partitions: LoopCounter,
        pub dropped_partitions: LoopCounter,
        merged_bytes: Counter = "merged_bytes" "Bytes appended to merged files",
        pub finalize_time: Histogram<Seconds> = "finalize_duration_seconds"
            "Time from a request to finalize a shuffle to its reply",
        pub buffer_bytes: Gauge = "push_buffer_bytes" "Pushed bytes that are not yet written",
        pub state_bytes: Gauge = "merge_state_bytes" "Memory held by merges and their marks",
        pub open_partitions: Gauge = "merge_open_partitions" "Partitions that are being merged",
    }
}

impl PushMetrics {
    pub(super) fn new(registry: &mut Registry) -> Self {
        let outcomes = ["merged", "duplicate", "late", "stale", "shed", "failed"];
        let help = "Pushed blocks, by outcome";
        let blocks = split(registry, ["pushed_blocks", help, "outcome"], outcomes);
        let help = "Partitions of finalized shuffles, by whether the driver was told of them";
        let [reported_partitions, dropped_partitions] =
            split(registry, ["finalized_partitions", help, "outcome"], ["reported", "dropped"]);
        Self { blocks, reported_partitions, dropped_partitions, ..Self::registered(registry) }
    }

    pub fn pushed(&self, outcome: PushOutcome, bytes: u64) {
        self.blocks[outcome as usize].inc();
        if outcome == PushOutcome::Merged {
            self.merged_bytes.inc_by(bytes);
        }
    }
}
