//! What every connection's fetches draw on.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use super::disk_health::DiskHealth;
use super::pool::Pools;
use super::prefetch::Prefetcher;
use crate::connection::{ChunkRequest, Node};
use crate::limits::DISKS_MAX;
use crate::shuffle::{Caching, DiskId, OpenFile, Segment};

/// How blocks reach the socket.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Transfer {
    /// By block size: copy small ones, splice larger ones, sendfile the largest
    #[default]
    Auto,
    /// Through a pipe, whenever one is free and the connection is not encrypted
    Splice,
    /// Through a buffer
    Copy,
}

#[derive(Debug, Clone, Copy)]
pub struct FetchOptions {
    pub transfer: Transfer,
    pub read_ahead: bool,
    pub idle_timeout: Duration,
    pub loops: usize,
    /// For all loops together, as the next two are.
    pub buffer_bytes: usize,
    pub pipes: usize,
    pub pipe_bytes: usize,
}

pub struct Resources {
    pub node: Arc<Node>,
    pub options: FetchOptions,
    /// Each loop's own.
    pub pools: Box<[Pools]>,
    pub prefetcher: Prefetcher,
    health: Box<[Arc<DiskHealth>]>,
    sheds: AtomicU64,
}

impl Resources {
    pub fn new(node: Arc<Node>, options: FetchOptions) -> Arc<Self> {
        let FetchOptions { loops, buffer_bytes, pipes, pipe_bytes, .. } = options;
        let pools = |at| Pools::new(buffer_bytes / loops, (pipes + at) / loops, pipe_bytes);
        Arc::new(Self {
            node,
            options,
            pools: (0..loops).map(pools).collect(),
            prefetcher: Prefetcher::new(options.read_ahead),
            health: (0..DISKS_MAX).map(|_| Arc::default()).collect(),
            sheds: 0.into(),
        })
    }

    pub fn health(&self, disk: DiskId) -> &Arc<DiskHealth> {
        &self.health[disk.index()]
    }

    /// Whether a loop may try to read it.
    pub(super) fn may_try(&self, file: &OpenFile) -> bool {
        file.caching.get().is_some_and(|caching| *caching != Caching::Unknown)
            && !self.health(file.disk).is_suspect()
    }

    pub(super) fn is_worth_a_try(&self, chunk: &ChunkRequest, segment: &Segment) -> bool {
        segment.file.as_ref().is_none_or(|file| self.may_try(file))
            && chunk.check_fits(segment.bytes()).is_ok()
            && !self.prefetcher.expects_miss(chunk, segment)
    }

    pub fn buffer_bytes_in_use(&self) -> usize {
        self.pools.iter().map(|pools| pools.buffers.bytes_in_use()).sum()
    }

    pub fn pipes_in_use(&self) -> usize {
        self.pools.iter().map(|pools| pools.pipes.in_use()).sum()
    }

    /// Lets go of what has not been used since the last call. The lanes close the files.
    pub fn release_idle(&self) {
        self.pools.iter().for_each(Pools::release_idle);
        self.prefetcher.tick();
        self.node.shuffle.disks.iter().for_each(|disk| disk.files.release_idle());
        self.node.shuffle.drop_retired_indexes();
    }

    /// Lets go of every descriptor that is only cached.
    pub fn shed(&self) {
        self.pools.iter().for_each(|pools| pools.pipes.shed());
        self.node.shuffle.disks.iter().for_each(|disk| disk.files.shed());
        self.sheds.fetch_add(1, Relaxed);
    }

    /// A loop empties its table when this has changed.
    pub fn sheds(&self) -> u64 {
        self.sheds.load(Relaxed)
    }
}
