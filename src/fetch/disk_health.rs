//! Whether a disk answers, and whether work that waits for one should be given up.

use std::sync::atomic::{AtomicU8, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use crossbeam_utils::CachePadded;

use crate::shuffle::DiskId;

/// A disk is a suspect until this many reviews in a row have found its lane moving.
const CLEAN_REVIEWS: u8 = 2;

#[derive(Default)]
pub struct DiskHealth {
    reviews_left: AtomicU8,
    stuck_threads: AtomicUsize,
    /// Apart from what the loops read for each block, since lanes write it.
    loads_finished: CachePadded<AtomicU64>,
}

/// Keeps a disk under suspicion while a thread that was once a loop's waits for it.
pub struct StuckThread(Arc<DiskHealth>);

impl Drop for StuckThread {
    fn drop(&mut self) {
        self.0.stuck_threads.fetch_sub(1, Relaxed);
    }
}

impl DiskHealth {
    /// It may have blocked a loop, so its blocks now go straight to its lane.
    pub fn is_suspect(&self) -> bool {
        self.reviews_left.load(Relaxed) > 0 || self.stuck_threads.load(Relaxed) > 0
    }

    pub fn suspect(&self) {
        self.reviews_left.store(CLEAN_REVIEWS, Relaxed);
    }

    pub fn blame(self: &Arc<Self>) -> StuckThread {
        self.stuck_threads.fetch_add(1, Relaxed);
        StuckThread(self.clone())
    }

    /// Call it now and then, saying whether something has been stuck on the disk's lane.
    pub fn review(&self, is_stuck: bool) {
        let next = |left| (left > 0).then(|| if is_stuck { CLEAN_REVIEWS } else { left - 1 });
        let _ = self.reviews_left.fetch_update(Relaxed, Relaxed, next);
    }

    pub(super) fn record_load(&self) {
        self.loads_finished.fetch_add(1, Relaxed);
    }
}

/// When a thread took a piece of work off its queue.
#[derive(Clone, Default)]
pub struct StartSignal(Arc<OnceLock<Instant>>);

impl StartSignal {
    pub fn raise(&self, now: Instant) {
        let _ = self.0.set(now);
    }

    pub(super) fn started_at(&self) -> Option<Instant> {
        self.0.get().copied()
    }
}

/// Work that waits for one disk. It tells work that is stuck from work that only waits its turn.
pub(super) struct Trip {
    pub disk: DiskId,
    pub signal: StartSignal,
    pub checked_at: Instant,
    had_started: bool,
    lane_progress: Option<u64>,
}

impl Trip {
    pub fn new(disk: DiskId, now: Instant) -> Self {
        let signal = StartSignal::default();
        Self { disk, signal, checked_at: now, had_started: false, lane_progress: None }
    }

    /// Whether, since the last check, the work has been running, or its lane has finished nothing.
    pub fn is_stuck(&mut self, health: &DiskHealth, now: Instant) -> bool {
        let lane_progress = Some(health.loads_finished.load(Relaxed));
        let is_stuck = self.had_started || lane_progress == self.lane_progress;
        self.had_started = self.signal.started_at().is_some();
        (self.checked_at, self.lane_progress) = (now, lane_progress);
        is_stuck
    }
}
