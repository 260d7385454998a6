//! Evacuations of this node, and what it takes from others.

use prometheus_client::metrics::counter::Counter;
use prometheus_client::registry::Registry;

pub struct EvacuationMetrics {
    pub succeeded: Counter,
    pub failed: Counter,
    pub sent_bytes: Counter,
    pub received_bytes: Counter,
}

impl EvacuationMetrics {
    pub(super) fn register(registry: &mut Registry) -> Self {
        let mut counter = |name, help| {
            let counter = Counter::default();
            registry.register(name, help, counter.clone());
            counter
        };
        Self {
            succeeded: counter(
                "evacuations_succeeded",
                "Evacuations after which the node could go",
            ),
            failed: counter("evacuations_failed", "Evacuations that left something behind"),
            sent_bytes: counter(
                "evacuated_bytes",
                "Bytes of data that peers have copied from here",
            ),
            received_bytes: counter("adopted_bytes", "Bytes of data copied here from other nodes"),
        }
    }
}
