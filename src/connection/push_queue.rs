//! A connection's pushed blocks, from their arrival until their disks take them.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use super::Reservation;
use crate::limits::push::{CONNECTION_BUFFER_BYTES_MAX, JOB_BYTES, PAUSE_MAX};
use crate::metrics::PushOutcome;
use crate::shuffle::merge::{Merger, OpenMerge, Write};
use crate::shuffle::{DiskId, Disks};

/// What a block costs beside its bytes.
pub(super) const PUSH_OVERHEAD_BYTES: usize = 1024;

/// A block that was let in.
pub struct Push {
    pub merge: Arc<OpenMerge>,
    pub(super) receipt: Receipt,
    pub(super) bytes: Vec<u8>,
    /// For the bytes that have arrived.
    pub(super) memory: Reservation,
    /// Its place in its disk's queue, once it is whole.
    pub(super) _queued: Option<Reservation>,
}

impl Push {
    /// Blocks on its disk.
    pub fn append(&self, disks: &Disks, write: Write) -> PushOutcome {
        let [_, _, map_index, reduce_id] = self.receipt.ids;
        self.merge.append((map_index, reduce_id), &self.bytes, disks, write)
    }

    /// What it costs in memory, and in its disk's time.
    pub fn weight(&self) -> usize {
        self.receipt.weight()
    }
}

/// What the reply to a push needs.
#[derive(Clone, Copy)]
pub(super) struct Receipt {
    pub request_id: i64,
    /// Shuffle, merge, map and reduce.
    pub ids: [i32; 4],
    pub len: u64,
}

impl Receipt {
    pub(super) fn weight(&self) -> usize {
        self.len as usize + PUSH_OVERHEAD_BYTES
    }
}

pub(super) struct Queue {
    pub disk: DiskId,
    pub waiting: VecDeque<Push>,
    /// The blocks of the job under way, and when it began.
    pub running: Option<(Vec<Receipt>, Instant)>,
    /// Of both.
    pub bytes: usize,
}

#[derive(Default)]
pub(super) struct Pushes {
    pub receiving: Option<(DiskId, Push)>,
    pub queues: Vec<Queue>,
    pub expects_more: bool,
    pub is_paused: bool,
}

impl Pushes {
    pub fn is_receiving(&self) -> bool {
        self.receiving.is_some()
    }

    /// Whether every block that has arrived has had its reply.
    pub fn is_answered(&self) -> bool {
        self.queues.is_empty()
    }

    /// Whether reading waits for a disk to catch up.
    pub fn is_paused(&self) -> bool {
        self.is_paused
    }

    pub(super) fn enqueue(&mut self, disk: DiskId, push: Push) {
        let at = self.queues.iter().position(|queue| queue.disk == disk).unwrap_or_else(|| {
            self.queues.push(Queue { disk, waiting: VecDeque::new(), running: None, bytes: 0 });
            self.queues.len() - 1
        });
        self.queues[at].bytes += push.weight();
        self.queues[at].waiting.push_back(push);
    }

    /// A disk that keeps up sets the sender's pace. One that does not is no reason to stop reading:
    /// its blocks pile up to its limit, and are shed from there.
    pub(super) fn must_pause(&self, merger: &Merger, now: Instant) -> bool {
        let is_moving =
            |queue: &&Queue| queue.running.as_ref().is_some_and(|r| now < r.1 + PAUSE_MAX);
        let mut moving = self.queues.iter().filter(is_moving);
        moving.clone().map(|queue| queue.bytes).sum::<usize>() >= CONNECTION_BUFFER_BYTES_MAX
            || moving.any(|queue| merger.is_under_pressure(queue.disk))
    }

    pub(super) fn start_job(
        &mut self,
        merger: &Merger,
        now: Instant,
    ) -> Option<(DiskId, Vec<Push>)> {
        let is_full = self.queues.iter().map(|queue| queue.bytes).sum::<usize>() >= JOB_BYTES;
        let is_due = |queue: &&mut Queue| {
            queue.running.is_none()
                && (is_full || !self.expects_more || merger.is_under_pressure(queue.disk))
        };
        let queue = self.queues.iter_mut().find(is_due)?;
        let (mut pushes, mut bytes) = (Vec::new(), 0);
        while bytes < JOB_BYTES
            && let Some(push) = queue.waiting.pop_front()
        {
            bytes += push.weight();
            pushes.push(push);
        }
        queue.running = Some((pushes.iter().map(|push| push.receipt).collect(), now));
        Some((queue.disk, pushes))
    }
}
