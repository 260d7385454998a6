//! How blocks were loaded and moved.

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

use super::Labelled;

/// Bytes that io_uring moved, by operation.
pub struct RingBytes {
    pub read: Counter,
    pub splice: Counter,
    pub send: Counter,
}

pub struct DataPathMetrics {
    pub ring_bytes: RingBytes,
    pub loaded_bytes: Counter,
    pub read_ahead_unused_bytes: Gauge,
    pub stuck_loops: Gauge,
}

impl DataPathMetrics {
    pub(super) fn register(registry: &mut Registry) -> Self {
        let (ring, loaded_bytes) = (Labelled::default(), Counter::default());
        registry.register("ring_bytes", "Bytes that io_uring moved, by operation", ring.clone());
        let help =
            "Block bytes put into a batch, counted again if it is taken back and loaded anew";
        registry.register("loaded_bytes", help, loaded_bytes.clone());
        let (read_ahead_unused_bytes, stuck_loops) = (Gauge::default(), Gauge::default());
        let help = "Bytes that were read ahead and not yet asked for";
        registry.register("read_ahead_unused_bytes", help, read_ahead_unused_bytes.clone());
        registry.register("stuck_loops", "Core loops that do not answer", stuck_loops.clone());
        let [read, splice, send] =
            ["read", "splice", "send"].map(|op| ring.get_or_create(&[("op", op)]).clone());
        let ring_bytes = RingBytes { read, splice, send };
        Self { ring_bytes, loaded_bytes, read_ahead_unused_bytes, stuck_loops }
    }
}
