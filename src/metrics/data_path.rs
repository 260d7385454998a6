//! How blocks were loaded and moved.

use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

use super::series::{LoopCounter, series, split};

/// Bytes that io_uring moved, by operation.
#[derive(Default)]
pub struct RingBytes {
    pub read: LoopCounter,
    pub receive: LoopCounter,
    pub send: LoopCounter,
}

series! {
    pub struct DataPathMetrics {
        pub ring_bytes: RingBytes,
        pub loaded_bytes: LoopCounter = "loaded_bytes"
            "Block bytes put into a batch, counted again if it is taken back and loaded anew",
        pub read_ahead_unused_bytes: Gauge = "read_ahead_unused_bytes"
            "Bytes that were read ahead and not yet asked for",
        pub loop_rescues: LoopCounter = "loop_rescues"
            "Times that a disk blocked a loop's thread, and another thread took the loop over",
        pub paced_apps: Gauge = "paced_applications"
            "Applications that are held back so that others get their share of the link",
        pub stuck_loops: Gauge = "stuck_loops" "Core loops that do not answer",
    }
}

impl DataPathMetrics {
    pub(super) fn new(registry: &mut Registry) -> Self {
        let ring = ["ring_bytes", "Bytes that io_uring moved, by operation", "op"];
        let [read, receive, send] = split(registry, ring, ["read", "receive", "send"]);
        Self { ring_bytes: RingBytes { read, receive, send }, ..Self::registered(registry) }
    }
}
