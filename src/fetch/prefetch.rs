//! Starting the reads for a disk's load all at once, each as wide as [`ahead`](super::ahead) says.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::ops::Range;
use std::os::fd::AsFd;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use super::ahead::{AccountKey, BlockRead, Published, ReadAhead};
use super::kernel::{Kernel, is_cached, requests};
use super::plan::BatchPlan;
use crate::connection::ChunkRequest;
use crate::limits::{DISKS_MAX, PREFETCH_BYTES_MAX};
use crate::shuffle::{Caching, Disk, Disks, Locator, OpenFile, Segment};
use crate::sync::Mutex;

pub struct Prefetcher {
    policy: Mutex<ReadAhead>,
    published: Arc<Published>,
    reads_ahead: bool,
    /// Whether any shuffle has missed lately.
    is_active: AtomicBool,
    knows_cache_size: AtomicBool,
    request_bytes: Box<[OnceLock<u64>]>,
}

/// What one load has asked of its disk.
#[derive(Default)]
struct Started {
    misses: u64,
    ahead_bytes: u64,
    /// Its reads and their seeks, in bytes' worth of the disk's time.
    cost: u64,
}

impl Prefetcher {
    pub(super) fn new(reads_ahead: bool) -> Self {
        let (policy, is_active, knows_cache_size): (ReadAhead, _, _) = Default::default();
        let (published, policy) = (policy.published.clone(), policy.into());
        let request_bytes = (0..DISKS_MAX).map(|_| OnceLock::new()).collect();
        Self { policy, published, reads_ahead, is_active, knows_cache_size, request_bytes }
    }

    pub fn unused_bytes(&self) -> u64 {
        self.policy.lock().unused_bytes()
    }

    pub(super) fn tick(&self) {
        let mut policy = self.policy.lock();
        policy.tick();
        self.is_active.store(!policy.is_idle(), Relaxed);
        self.knows_cache_size.store(false, Relaxed);
    }

    fn describe(
        &self,
        chunk: &ChunkRequest,
        file: &OpenFile,
        range: Range<u64>,
    ) -> Option<BlockRead> {
        let (executor, block) = chunk.source().filter(|_| !range.is_empty())?;
        // A cached RDD's block is a whole file, with no neighbours to read.
        let (disk, shuffle_id) = (file.disk.index(), block.shuffle_id().unwrap_or(-1));
        Some(BlockRead {
            account: AccountKey { app: executor.app.key, shuffle_id, disk },
            file: BuildHasherDefault::<DefaultHasher>::new().hash_one(file.stamp.identity),
            file_len: file.stamp.identity.len,
            range,
            request_bytes: *self.request_bytes[disk].get()?,
        })
    }

    /// Whether files may be cached in patches, as reads of their blocks leave them. Files that were
    /// only written leave the cache from their start on.
    pub(super) fn expects_patches(&self) -> bool {
        !self.reads_ahead || self.has_missed_lately()
    }

    pub(super) fn has_missed_lately(&self) -> bool {
        self.is_active.load(Relaxed)
    }

    /// Takes no lock, nor does the next.
    pub(super) fn expects_miss(&self, chunk: &ChunkRequest, segment: &Segment) -> bool {
        let file =
            segment.file.as_ref().filter(|_| self.is_active.load(Relaxed) && !chunk.prefetched);
        let block = file.and_then(|file| self.describe(chunk, file, segment.range.clone()));
        block.is_some_and(|block| self.published.expects_miss(&block))
    }

    pub(super) fn uses_in(&self, plan: &BatchPlan) -> Vec<BlockRead> {
        if !self.is_active.load(Relaxed) {
            return Vec::new();
        }
        let blocks = plan.pieces().filter_map(|piece| {
            piece.body.and_then(|(file, range)| self.describe(piece.chunk, file, range))
        });
        blocks.filter(|block| self.published.knows(block)).collect()
    }

    /// Empties `uses`.
    pub fn record_uses(&self, uses: &mut Vec<BlockRead>, disks: &Disks) {
        if uses.is_empty() {
            return;
        }
        let mut policy = self.policy.lock();
        for block in uses.drain(..) {
            let used = policy.record_use(&block);
            if let Some(disk) = disks.at(block.account.disk) {
                disk.meter.read_ahead_used_bytes.fetch_add(used, Relaxed);
            }
        }
    }

    /// Blocks. Starts reading the planned chunks that miss, and if any does, those requested behind
    /// them, so that the disk has a queue. Returns what that costs it, in bytes' worth of its time.
    pub(super) fn prefetch(
        &self,
        plan: &mut BatchPlan,
        locator: &Locator,
        disk: &Disk,
        kernel: &dyn Kernel,
    ) -> u64 {
        let mut started = Started::default();
        let mut count = 0;
        for piece in plan.pieces() {
            if started.cost >= PREFETCH_BYTES_MAX {
                break;
            }
            count += 1;
            if let Some((file, range)) = piece.body.filter(|_| !piece.chunk.prefetched) {
                self.start(piece.chunk, file, range, &mut started, kernel);
            }
        }
        // Other applications' reads queue at the disk behind these, so one load has only so many.
        plan.keep(count);
        let behind = plan.leftovers.rest.iter_mut().filter(|chunk| chunk.disk() == Some(disk.id()));
        for chunk in behind.filter(|chunk| !chunk.prefetched) {
            let Some((executor, block)) = chunk.source().filter(|_| started.wants_more()) else {
                break;
            };
            if let Ok(Some(segment)) = locator.locate(executor, block, &mut chunk.lookup()) {
                if let Some(file) = &segment.file {
                    self.start(chunk, file, segment.range, &mut started, kernel);
                }
                chunk.prefetched = true;
            }
        }
        plan.chunks_mut().for_each(|chunk| chunk.prefetched = true);
        disk.meter.misses.fetch_add(started.misses, Relaxed);
        disk.meter.read_ahead_bytes.fetch_add(started.ahead_bytes, Relaxed);
        started.cost
    }

    fn start(
        &self,
        chunk: &ChunkRequest,
        file: &OpenFile,
        range: Range<u64>,
        started: &mut Started,
        kernel: &dyn Kernel,
    ) {
        self.request_bytes[file.disk.index()].get_or_init(|| kernel.request_bytes(file.as_fd()));
        let is_probeable = file.caching.get() == Some(&Caching::Probeable);
        let Some(block) = self.describe(chunk, file, range).filter(|_| is_probeable) else {
            return;
        };
        self.read_if_missing(&block, file, started, kernel);
        if self.is_active.load(Relaxed) {
            self.policy.lock().publish(&block);
        }
    }

    fn read_if_missing(
        &self,
        block: &BlockRead,
        file: &OpenFile,
        started: &mut Started,
        kernel: &dyn Kernel,
    ) {
        // Trying a block that misses starts a short read, so a likely miss gets its window first.
        let policy = self.is_active.load(Relaxed).then(|| self.policy.lock());
        let (is_likely_cold, was_read) = policy.map_or((false, false), |policy| {
            (policy.is_likely_cold(block), policy.has_read(block))
        });
        // A quick disk may answer before the try looks, so it is the asking that shows a miss.
        let asked_before = kernel.disk_reads();
        let has_asked = || kernel.disk_reads() != asked_before;
        let was_cached = || !has_asked() && is_cached(file, &block.range, kernel) && !has_asked();
        if !is_likely_cold && was_cached() {
            return;
        }
        let mut read = self.plan(block, kernel);
        if read.is_empty() {
            // It is on its way, or it has been evicted. Only the second needs the disk again.
            kernel.advise(file.as_fd(), block.alone());
            // A window that another thread began after our try is no sign of either.
            if was_read && has_asked() {
                self.policy.lock().record_eviction(block);
                read = self.plan(block, kernel);
            }
        }
        // The block's own request goes first.
        let is_guess = |request: &Range<u64>| request.end <= block.range.start;
        let (guesses, own): (Vec<_>, Vec<_>) =
            requests(&read, block.request_bytes).partition(is_guess);
        own.into_iter().chain(guesses).for_each(|request| kernel.advise(file.as_fd(), request));
        if is_likely_cold && was_cached() {
            return self.policy.lock().record_surprise(block);
        }
        if !read.is_empty() {
            started.misses += 1;
            started.cost += block.seek_bytes() + read.end - read.start;
        }
        if self.reads_ahead {
            let mut policy = self.policy.lock();
            started.ahead_bytes += policy.record_miss(block, &read);
            self.is_active.store(true, Relaxed);
            let spent = policy.release_spent(block);
            drop(policy);
            spent.into_iter().for_each(|range| kernel.evict(file.as_fd(), range));
        }
    }

    fn plan(&self, block: &BlockRead, kernel: &dyn Kernel) -> Range<u64> {
        if !self.reads_ahead {
            return block.alone();
        }
        let is_stale = !self.knows_cache_size.swap(true, Relaxed);
        let cache_bytes = is_stale.then(|| kernel.page_cache_bytes());
        let mut policy = self.policy.lock();
        cache_bytes.inspect(|bytes| policy.set_cache_bytes(*bytes));
        policy.plan(block)
    }
}

impl Started {
    fn wants_more(&self) -> bool {
        self.misses > 0 && self.cost < PREFETCH_BYTES_MAX
    }
}
