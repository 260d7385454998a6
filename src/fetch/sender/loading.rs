//! Starting loads within the window, and taking in their results.

use std::os::fd::BorrowedFd;
use std::time::Instant;

use futures_util::future::AbortHandle;

use super::Sender;
use crate::connection::{ChunkRequest, CloseReason};
use crate::fetch::disk_health::Trip;
use crate::fetch::queue::{ChunkQueue, PendingLoad, QueueKey};
use crate::fetch::{Kernel, Load, Loaded, Route, Work};
use crate::limits::{BATCH_BYTES_MIN, RETRY_DELAY, TRAVELLING_LOADS_MAX};
use crate::shuffle::{BlockTable, Found, Lookup};

impl Sender {
    /// Loads under way do not count, or one on a hung disk would close the window for the others.
    fn free_bytes(&self) -> u64 {
        let batches = self.queues.iter().flat_map(|queue| &queue.ready);
        self.window.bytes().saturating_sub(batches.map(|batch| batch.held_bytes()).sum())
    }

    fn may_load(&self, queue: &ChunkQueue, now: Instant) -> bool {
        // All the others wait for the rest of its reply.
        let is_awaited = self.sending == Some(queue.key) && queue.ready.is_empty();
        queue.wants_load(now) && (is_awaited || (!self.stalled && self.free_bytes() > 0))
    }

    pub(super) fn wants_load(&self, now: Instant) -> bool {
        !self.socket_full
            && self.connection.close_reason().is_none()
            && self.queues.iter().any(|queue| self.may_load(queue, now))
    }

    /// Starts a load of up to about `bytes_max` for each queue that may have one. Those for lanes
    /// become work, and those for the loop itself are returned.
    pub fn start_loads(
        &mut self,
        kernel: &dyn Kernel,
        socket: BorrowedFd,
        bytes_max: u64,
        now: Instant,
    ) -> Vec<Load> {
        let mut own = Vec::new();
        if !self.wants_load(now) {
            return own;
        }
        if self.lent_to.is_none() && self.window.needs_measuring() {
            let Some(room) = kernel.socket_room(socket) else {
                self.socket_full = true;
                return own;
            };
            self.window.measure(room);
        }
        self.recall_located();
        let sharing = self.queues.iter().filter(|queue| !queue.waiting.is_empty()).count();
        let bytes_max =
            (self.free_bytes().min(bytes_max) / sharing as u64).max(BATCH_BYTES_MIN as u64);
        for at in 0..self.queues.len() {
            let queue = Some(&self.queues[at]).filter(|queue| self.may_load(queue, now));
            let Some((route, app, chunks)) = queue.and_then(ChunkQueue::next_chunks) else {
                continue;
            };
            self.loads_started += 1;
            let (id, home) = (self.loads_started, self.home);
            let mut pending = PendingLoad { id, chunks: chunks.len(), trip: None };
            let must_copy = self.connection.channel.is_encrypted();
            let travelling =
                self.queues.iter().filter(|q| matches!(q.key, QueueKey::Travelling(_)));
            let may_travel = self.queues[at].is_all_lookups(chunks.len())
                && travelling.count() < TRAVELLING_LOADS_MAX;
            if may_travel {
                self.queues[at].key = QueueKey::Travelling(id);
            }
            let load = Load { id, app, chunks, bytes_max, must_copy, home, may_travel };
            match route {
                Route::Loop => own.push(load),
                Route::Disk(disk) => {
                    let (mut trip, (withdrawal, withdrawn)) =
                        (Trip::new(disk, now), AbortHandle::new_pair());
                    self.work.push(Work::Load {
                        load,
                        disk,
                        whereabouts: trip.for_lane(),
                        withdrawn,
                    });
                    pending.trip = Some((trip, withdrawal));
                }
            }
            (self.queues[at].load, self.queues[at].paused_until) = (Some(pending), None);
        }
        own
    }

    /// When a stage begins, many reducers ask for files that nobody has opened, and all their chunks
    /// miss. Those that others' loads have located meanwhile get another try on the loop.
    fn recall_located(&mut self) {
        let (resources, mut recalled) = (&self.resources, Vec::new());
        let is_located = |chunk: &ChunkRequest| {
            let Some((executor, block)) = chunk.source() else { return false };
            let is_untouched = chunk.unlocated && !chunk.prefetched && !chunk.is_pinned();
            let find =
                || BlockTable::new(0).find(&resources.node.shuffle, executor, block, Lookup::Fresh);
            is_untouched
                && matches!(find(), Found::Segment(segment) if resources.is_worth_a_try(chunk, &segment))
        };
        for queue in self.queues.iter_mut().filter(|queue| queue.load.is_none()) {
            while matches!(queue.key, QueueKey::Missed(_))
                && queue.waiting.front().is_some_and(is_located)
            {
                recalled.extend(queue.waiting.pop_front());
            }
        }
        self.chunks_waiting -= recalled.len();
        for mut chunk in recalled {
            (chunk.missed, chunk.unlocated) = (false, false);
            chunk.set_lookup(Lookup::Fresh);
            self.enqueue(chunk);
        }
    }

    /// Some disk has stopped the loads that the loop was doing itself. On their own lanes, the chunks
    /// of the other disks go on without it.
    pub fn divert_to_disks(&mut self) {
        for at in 0..self.queues.len() {
            let queue = &mut self.queues[at];
            let Some(load) = queue.load.take_if(|load| load.trip.is_none()) else { continue };
            let mut chunks: Vec<_> = queue.waiting.drain(..load.chunks).collect();
            chunks.iter_mut().for_each(|chunk| chunk.missed = true);
            let (pinned, free): (Vec<_>, Vec<_>) = chunks.into_iter().partition(|c| c.is_pinned());
            pinned.into_iter().rev().for_each(|chunk| queue.waiting.push_front(chunk));
            free.into_iter().for_each(|chunk| self.enqueue(chunk));
        }
        self.recount();
    }

    pub(super) fn handle_loaded(&mut self, loaded: Loaded, now: Instant) {
        let Loaded { id, batch, leftovers, .. } = loaded;
        let awaited = self.queues.iter_mut().find_map(|queue| {
            let load = queue.load.take_if(|load| load.id == id)?;
            Some((queue, load))
        });
        let Some((queue, load)) = awaited else { return };
        queue.finish(load, leftovers.rest);
        queue.ready.extend(batch);
        queue.paused_until = leftovers.must_pause.then(|| now + RETRY_DELAY);
        leftovers.moved.into_iter().for_each(|chunk| self.enqueue(chunk));
        if self.unsettled.is_empty() {
            self.settled_at = now + RETRY_DELAY;
        }
        self.unsettled.extend(leftovers.unsettled);
        self.recount();
        if let Some(why) = leftovers.broken {
            self.connection.close(CloseReason::Broken(why));
        }
    }
}
