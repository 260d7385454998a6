//! Whether a disk answers, and whether work that waits for one should be given up.

use std::sync::Arc;
use std::sync::atomic::{AtomicU8, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::Instant;

use crossbeam_utils::CachePadded;

use crate::shuffle::DiskId;
use crate::sync::Mutex;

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

/// The disk that a piece of work is with, and when a thread there took it off the queue.
#[derive(Clone)]
pub struct Whereabouts(Arc<Mutex<(DiskId, Option<Instant>)>>);

impl Whereabouts {
    pub fn start(&self, now: Instant) {
        self.0.lock().1 = Some(now);
    }

    pub fn move_to(&self, disk: DiskId) {
        *self.0.lock() = (disk, None);
    }
}

/// Work that waits for a disk. It tells work that is stuck from work that only waits its turn.
pub(super) struct Trip {
    first: (DiskId, Option<Instant>),
    /// Once a lane has it.
    whereabouts: Option<Whereabouts>,
    pub checked_at: Instant,
    /// Where it was at the last check, and how many loads that disk had finished.
    seen: Option<((DiskId, Option<Instant>), u64)>,
}

impl Trip {
    /// It has begun, on the loop.
    pub fn new(disk: DiskId, now: Instant) -> Self {
        Self { first: (disk, Some(now)), whereabouts: None, checked_at: now, seen: None }
    }

    /// It is queued on its disk's lane instead, which is to keep the result up to date.
    pub fn for_lane(&mut self) -> Whereabouts {
        self.whereabouts.insert(Whereabouts(Arc::new((self.first.0, None).into()))).clone()
    }

    pub fn place(&self) -> (DiskId, Option<Instant>) {
        self.whereabouts.as_ref().map_or(self.first, |whereabouts| *whereabouts.0.lock())
    }

    /// Whether, since the last check, the work has been running, or its lane has finished nothing.
    pub fn is_stuck(&mut self, health: &DiskHealth, now: Instant) -> bool {
        let (place @ (disk, _), progress) = (self.place(), health.loads_finished.load(Relaxed));
        self.checked_at = now;
        self.seen.replace((place, progress)).is_some_and(
            |((was_with, started_at), had_finished)| {
                was_with == disk && (started_at.is_some() || had_finished == progress)
            },
        )
    }
}
