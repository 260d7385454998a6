//! How blocks were loaded and moved.

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

use super::series::{series, split};

/// Bytes that io_uring moved, by operation.
#[derive(Default)]
pub struct RingBytes {
    pub read: Counter,
    pub splice: Counter,
    pub send: Counter,
}

series! {
    pub struct DataPathMetrics {
        pub ring_bytes: RingBytes,
        pub loaded_bytes: Counter = "loaded_bytes"
            "Block bytes put into a batch, counted again if it is taken back and loaded anew",
        pub read_ahead_unused_bytes: Gauge = "read_ahead_unused_bytes"
            "Bytes that were read ahead and not yet asked for",
        pub stuck_loops: Gauge = "stuck_loops" "Core loops that do not answer",
    }
}

impl DataPathMetrics {
    pub(super) fn new(registry: &mut Registry) -> Self {
        let ring = ["ring_bytes", "Bytes that io_uring moved, by operation", "op"];
        let [read, splice, send] = split(registry, ring, ["read", "splice", "send"]);
        Self { ring_bytes: RingBytes { read, splice, send }, ..Self::registered(registry) }
    }
}
