//! What the loops tell each other of one application's sending, and how fast it may send.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

/// An application that has sent less than it could may catch up this much at once.
const BURST: Duration = Duration::from_millis(4);

/// Its times count from the start of the engine.
#[derive(Debug, Default)]
pub struct Pace {
    /// Whether it is among those that share the link.
    pub is_listed: AtomicBool,
    /// Bytes that its peers have acknowledged since the link was last reviewed.
    pub delivered: AtomicU64,
    /// Bytes that the network was holding up, summed over the looks since then.
    pub held_up: AtomicU64,
    /// Zero unless it is held back.
    bytes_per_second: AtomicU64,
    next_turn_nanos: AtomicU64,
}

impl Pace {
    pub fn limit(&self) -> Option<u64> {
        Some(self.bytes_per_second.load(Relaxed)).filter(|rate| *rate > 0)
    }

    pub fn set_limit(&self, bytes_per_second: Option<u64>) {
        self.bytes_per_second.store(bytes_per_second.map_or(0, |rate| rate.max(1)), Relaxed);
    }

    /// When it may load more, if it is held back.
    pub fn next_turn(&self) -> Option<Duration> {
        self.limit().map(|_| Duration::from_nanos(self.next_turn_nanos.load(Relaxed)))
    }

    pub fn pause_until(&self, time: Duration) {
        self.next_turn_nanos.store(time.as_nanos() as u64, Relaxed);
    }

    /// Writes nothing unless it is held back.
    pub fn charge(&self, bytes: u64, now: Duration) {
        let Some(rate) = self.limit() else { return };
        let earliest = now.saturating_sub(BURST).as_nanos() as u64;
        let later = |at: u64| Some(at.max(earliest) + bytes * 1_000_000_000 / rate);
        let _ = self.next_turn_nanos.fetch_update(Relaxed, Relaxed, later);
    }
}
