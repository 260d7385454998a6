//! What faro tells operators about where its fetches' time went.

use serde::{Deserialize, Serialize};

use crate::metrics::WaitTimes;

/// The time that connections spent waiting, summed over all of them.
#[derive(Debug, Default, Clone, Copy, Serialize, Deserialize)]
pub struct Waits {
    pub queue_seconds: f64,
    pub disk_seconds: f64,
    pub network_seconds: f64,
    pub reader_seconds: f64,
}

/// The part of an application's waits that was spent on one disk's lane.
#[derive(Debug, Default, Clone, Serialize, Deserialize)]
pub struct DiskWaits {
    pub dir: String,
    pub queue_seconds: f64,
    pub disk_seconds: f64,
}

impl From<WaitTimes> for Waits {
    fn from(times: WaitTimes) -> Self {
        Self {
            queue_seconds: times.queue.as_secs_f64(),
            disk_seconds: times.disk.as_secs_f64(),
            network_seconds: times.network.as_secs_f64(),
            reader_seconds: times.reader.as_secs_f64(),
        }
    }
}
