//! Whether a disk answers, and whether work that waits for one should be given up.

use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

/// A disk is a suspect until this many reviews in a row have found its lane moving.
const CLEAN_REVIEWS: u8 = 2;

#[derive(Default)]
pub struct DiskHealth {
    reviews_left: AtomicU8,
    loads_finished: AtomicU64,
}

impl DiskHealth {
    /// A load that used this disk stuck on the cache lane, so its blocks now go straight to its own.
    pub fn is_suspect(&self) -> bool {
        self.reviews_left.load(Relaxed) > 0
    }

    pub(super) fn suspect(&self) {
        self.reviews_left.store(CLEAN_REVIEWS, Relaxed);
    }

    /// Call it now and then, saying whether something has been stuck on the disk's lane.
    pub fn review(&self, is_stuck: bool) {
        let next = |left| (left > 0).then(|| if is_stuck { CLEAN_REVIEWS } else { left - 1 });
        let _ = self.reviews_left.fetch_update(Relaxed, Relaxed, next);
    }

    pub(super) fn record_load(&self) {
        self.loads_finished.fetch_add(1, Relaxed);
    }

    pub(super) fn loads_finished(&self) -> u64 {
        self.loads_finished.load(Relaxed)
    }
}

/// Set by the thread that takes a piece of work off its queue.
#[derive(Clone, Default)]
pub struct StartSignal(Arc<Start>);

#[derive(Default)]
struct Start {
    is_raised: AtomicBool,
    at: OnceLock<Instant>,
}

impl StartSignal {
    pub fn raise(&self) {
        self.0.is_raised.store(true, Relaxed);
    }

    /// For work on a disk's lane, whose wait in the queue is told from its wait for the disk.
    pub fn record_time(&self, now: Instant) {
        let _ = self.0.at.set(now);
    }

    pub(super) fn started_at(&self) -> Option<Instant> {
        self.0.at.get().copied()
    }
}

/// Tells work that is stuck from work that only waits its turn.
pub struct Watchdog {
    pub signal: StartSignal,
    checked_at: Instant,
    had_started: bool,
    lane_progress: Option<u64>,
}

impl Watchdog {
    pub fn new(now: Instant) -> Self {
        let signal = StartSignal::default();
        Self { signal, checked_at: now, had_started: false, lane_progress: None }
    }

    pub fn next_check(&self, patience: Duration) -> Instant {
        self.checked_at + patience
    }

    /// Whether, since the last check, the work has been running, or its lane has finished nothing.
    pub fn is_stuck(&mut self, lane_progress: Option<u64>, now: Instant) -> bool {
        let lane_stands = lane_progress.is_some() && lane_progress == self.lane_progress;
        let is_stuck = self.had_started || lane_stands;
        self.had_started = self.signal.0.is_raised.load(Relaxed);
        (self.checked_at, self.lane_progress) = (now, lane_progress);
        is_stuck
    }
}
