//! One connection's queue for one disk.

use std::collections::VecDeque;
use std::time::Instant;

use super::transfer::{Batch, Job};
use crate::connection::ChunkRequest;
use crate::limits::BATCH_BLOCKS_MAX;
use crate::shuffle::{DiskId, Disks, ReadError};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum LineKey {
    /// Chunks are matched by id, so those on different disks need not wait for each other.
    Disk(DiskId),
    /// Replies to `StreamRequest` are matched by order, so they all share one line.
    Streamed,
}

impl LineKey {
    pub fn of(want: &ChunkRequest) -> Self {
        let disk = if want.streamed { None } else { want.disk() };
        disk.map_or(Self::Streamed, Self::Disk)
    }
}

/// The job under way. It has copies of the first `wants` in the line, so it can be abandoned.
#[derive(Debug, Clone, Copy)]
pub struct Running {
    pub id: u64,
    pub disk: Option<DiskId>,
    pub wants: usize,
}

/// Its replies go out in the order of their requests. It has one job at a time, which takes all
/// that has queued up meanwhile: batches grow with the load, and no timer is needed.
pub struct Line {
    pub key: LineKey,
    pub waiting: VecDeque<ChunkRequest>,
    pub running: Option<Running>,
    pub ready: VecDeque<Batch>,
    pub delayed_until: Option<Instant>,
}

impl Line {
    pub fn new(key: LineKey) -> Self {
        let (waiting, ready) = Default::default();
        Self { key, waiting, running: None, ready, delayed_until: None }
    }

    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty() && self.ready.is_empty()
    }

    fn disk_of(&self, want: &ChunkRequest) -> Option<DiskId> {
        match self.key {
            LineKey::Disk(disk) => want.failure().is_none().then_some(disk),
            LineKey::Streamed => want.disk(),
        }
    }

    /// Starts a job for the chunks at the front that share a disk and an application. On a fenced
    /// disk they fail instead, which is an error if one of them has begun.
    pub fn start(
        &mut self,
        id: u64,
        disks: &Disks,
        bytes_max: u64,
        must_copy: bool,
    ) -> Result<Job, ReadError> {
        let app_of =
            |want: &ChunkRequest| want.source().map_or(0, |(executor, _)| executor.app.key);
        let (mut disk, app) =
            self.waiting.front().map_or((None, 0), |first| (self.disk_of(first), app_of(first)));
        let alike = |want: &&ChunkRequest| self.disk_of(want) == disk && app_of(want) == app;
        let mut wants = VecDeque::with_capacity(self.waiting.len().min(BATCH_BLOCKS_MAX));
        wants.extend(self.waiting.iter().take(BATCH_BLOCKS_MAX).take_while(alike).cloned());
        if let Some(fenced) = disk.take_if(|disk| disks[*disk].is_fenced()) {
            let error = ReadError::Fenced(disks[fenced].path().into());
            if wants.front().is_some_and(|want| want.sent() > 0) {
                return Err(error);
            }
            wants.iter_mut().for_each(|want| want.fail(error.clone().into()));
        }
        self.running = Some(Running { id, disk, wants: wants.len() });
        Ok(Job { disk, app, wants, bytes_max, must_copy })
    }

    /// Replaces the job's chunks with those that it left.
    pub fn finish(&mut self, job: Running, rest: VecDeque<ChunkRequest>) {
        self.waiting.drain(..job.wants);
        rest.into_iter().rev().for_each(|want| self.waiting.push_front(want));
    }

    /// Gives up all prepared batches but the first `keep`, and the job that would follow on.
    pub fn recall(&mut self, keep: usize) {
        while self.ready.len() > keep
            && let Some(batch) = self.ready.pop_back()
        {
            self.running = None;
            batch.recall(&mut self.waiting);
        }
    }
}
