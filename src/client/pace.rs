//! A limit on how fast a connection is read, as a reducer on a busy network has.

use std::time::Duration;

use tokio::time::{Instant, sleep_until};

/// One read takes this long's worth of bytes, and a late reader catches up by no more.
const STEP: Duration = Duration::from_millis(20);

pub struct Pace {
    bytes_per_second: f64,
    next_read: Instant,
}

impl Pace {
    /// `bytes_per_second` is above zero.
    pub fn new(bytes_per_second: u64) -> Self {
        Self { bytes_per_second: bytes_per_second as f64, next_read: Instant::now() }
    }

    /// Waits until the earlier reads are paid for, and returns how much to read. Cancel safe.
    pub async fn allowance(&self) -> u64 {
        if self.next_read > Instant::now() {
            sleep_until(self.next_read).await;
        }
        (self.bytes_per_second * STEP.as_secs_f64()).ceil() as u64
    }

    pub fn record(&mut self, bytes: usize) {
        let cost = Duration::from_secs_f64(bytes as f64 / self.bytes_per_second);
        self.next_read = self.next_read.max(Instant::now() - STEP) + cost;
    }
}
