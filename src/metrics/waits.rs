//! What fetches waited for.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

/// The label of each cause, in the order of [`WaitTimes::micros`].
pub(super) const CAUSES: [&str; 4] = ["queue", "disk", "network", "reader"];

/// The time that connections spent waiting. Each moment of a connection has one cause at most.
#[derive(Debug, Default, Clone, Copy, PartialEq)]
pub struct WaitTimes {
    /// For a turn: on a disk's lane, on its loop, or at a budget of memory.
    pub queue: Duration,
    pub disk: Duration,
    /// For the network to deliver what the socket was given.
    pub network: Duration,
    /// For the peer to read what had been delivered.
    pub reader: Duration,
}

impl WaitTimes {
    fn micros(&self) -> [u64; 4] {
        [self.queue, self.disk, self.network, self.reader].map(|time| time.as_micros() as u64)
    }
}

/// A sum of [`WaitTimes`] that any thread can add to.
#[derive(Debug, Default)]
pub struct WaitMeter([AtomicU64; 4]);

impl WaitMeter {
    pub fn add(&self, times: &WaitTimes) {
        for (cell, micros) in self.0.iter().zip(times.micros()).filter(|(_, micros)| *micros > 0) {
            cell.fetch_add(micros, Relaxed);
        }
    }

    pub fn micros(&self) -> [u64; 4] {
        self.0.each_ref().map(|cell| cell.load(Relaxed))
    }

    pub fn get(&self) -> WaitTimes {
        let [queue, disk, network, reader] = self.micros().map(Duration::from_micros);
        WaitTimes { queue, disk, network, reader }
    }
}
