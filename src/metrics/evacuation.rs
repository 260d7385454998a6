//! Evacuations of this node, and what it takes from others.

use prometheus_client::metrics::counter::Counter;

use super::series::series;

series! {
    pub struct EvacuationMetrics {
        pub succeeded: Counter = "evacuations_succeeded"
            "Evacuations after which the node could go",
        pub failed: Counter = "evacuations_failed" "Evacuations that left something behind",
        pub sent_bytes: Counter = "evacuated_bytes"
            "Bytes of data that peers have copied from here",
        pub received_bytes: Counter = "adopted_bytes" "Bytes of data copied here from other nodes",
    }
}
