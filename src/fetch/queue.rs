//! One of a connection's queues of chunks.

use std::collections::VecDeque;
use std::time::Instant;

use futures_util::future::AbortHandle;

use super::batch::Batch;
use super::disk_health::Trip;
use super::load::Route;
use crate::connection::ChunkRequest;
use crate::limits::BATCH_BLOCKS_MAX;
use crate::shuffle::DiskId;

/// Spark matches chunks by id, so those in different queues need not wait for each other.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum QueueKey {
    /// Chunks that may be cached, on whatever disk.
    Cached,
    /// Chunks that need this disk.
    Missed(DiskId),
    /// The chunks of the load with this id, which may go from disk to disk as it looks them up.
    /// Others must not queue behind it, since it may come to a disk that they do not need.
    Travelling(u64),
    /// Replies to `StreamRequest` are matched by order alone, so they never leave this queue.
    Streamed,
}

impl QueueKey {
    pub fn of(chunk: &ChunkRequest) -> Self {
        match Route::of(chunk) {
            _ if chunk.streamed => Self::Streamed,
            Route::Loop => Self::Cached,
            Route::Disk(disk) => Self::Missed(disk),
        }
    }
}

/// The load under way. It has copies of the first `chunks` in the queue, so it can be abandoned.
pub struct PendingLoad {
    pub id: u64,
    pub chunks: usize,
    /// Unless it is the loop's own.
    pub trip: Option<(Trip, AbortHandle)>,
}

impl Drop for PendingLoad {
    /// Loads that were given up would otherwise pile up behind a hung disk.
    fn drop(&mut self) {
        self.trip.iter().for_each(|(_, withdrawal)| withdrawal.abort());
    }
}

/// Its batches leave in the order that they were loaded. It has one load at a time, which takes all
/// that has queued up meanwhile: batches grow with the traffic, and no timer is needed.
pub struct ChunkQueue {
    pub key: QueueKey,
    pub waiting: VecDeque<ChunkRequest>,
    pub load: Option<PendingLoad>,
    pub ready: VecDeque<Batch>,
    pub paused_until: Option<Instant>,
}

impl ChunkQueue {
    pub fn new(key: QueueKey) -> Self {
        let (waiting, ready) = Default::default();
        Self { key, waiting, load: None, ready, paused_until: None }
    }

    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty() && self.ready.is_empty()
    }

    /// A lane loads one batch while the one before it is sent.
    pub fn wants_load(&self, now: Instant) -> bool {
        self.waiting.front().is_some_and(|next| self.ready.len() <= usize::from(next.missed))
            && self.load.is_none()
            && self.paused_until.is_none_or(|until| until <= now)
    }

    /// Copies of the chunks at the front that one load can take, with their route and application.
    pub fn next_chunks(&self) -> Option<(Route, u64, VecDeque<ChunkRequest>)> {
        let app_of = |chunk: &ChunkRequest| chunk.source().map(|(executor, _)| executor.app.key);
        let first = self.waiting.front()?;
        let (route, app) = (Route::of(first), app_of(first));
        let belongs = |chunk: &&ChunkRequest| {
            app_of(chunk) == app
                && match route {
                    Route::Loop => true,
                    Route::Disk(disk) => chunk.disk() == Some(disk),
                }
        };
        let mut chunks = VecDeque::with_capacity(self.waiting.len().min(BATCH_BLOCKS_MAX));
        // Cached chunks follow the rest of a reply to no disk.
        let is_detour = self.key == QueueKey::Cached && route != Route::Loop;
        let count_max = if is_detour { 1 } else { BATCH_BLOCKS_MAX };
        chunks.extend(self.waiting.iter().take(count_max).take_while(belongs).cloned());
        Some((route, app.unwrap_or_default(), chunks))
    }

    /// Whether all that it has is so many chunks that are yet to be looked up.
    pub fn is_all_lookups(&self, chunks: usize) -> bool {
        matches!(self.key, QueueKey::Missed(_))
            && self.ready.is_empty()
            && self.waiting.len() == chunks
            && self.waiting.iter().all(|chunk| chunk.unlocated && !chunk.is_pinned())
    }

    /// Replaces the load's chunks with those that it left.
    pub fn finish(&mut self, load: PendingLoad, rest: VecDeque<ChunkRequest>) {
        self.waiting.drain(..load.chunks);
        rest.into_iter().rev().for_each(|chunk| self.waiting.push_front(chunk));
        // A connection that is never idle would keep the room of its longest fetch.
        let needed = self.waiting.len().max(BATCH_BLOCKS_MAX / 2);
        if self.waiting.capacity() > 4 * needed {
            self.waiting.shrink_to(2 * needed);
        }
    }

    /// Gives up all prepared batches but the first `keep`, and the load that would follow on.
    pub fn take_back(&mut self, keep: usize) {
        while self.ready.len() > keep
            && let Some(batch) = self.ready.pop_back()
        {
            self.load = None;
            batch.take_back(&mut self.waiting);
        }
    }
}
