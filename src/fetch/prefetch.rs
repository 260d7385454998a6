//! Starting the reads for a disk's load all at once, each as wide as [`ahead`](super::ahead) says.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::ops::Range;
use std::os::fd::AsFd;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::Mutex;

use super::ahead::{AccountKey, BlockRead, ReadAhead};
use super::load::LoadContext;
use super::plan::BatchPlan;
use super::pool::PAGE_BYTES;
use super::{CachedRead, locate};
use crate::connection::ChunkRequest;
use crate::limits::{DISKS_MAX, PREFETCH_BYTES_MAX};
use crate::shuffle::{Caching, DiskId, Disks, Locator, OpenFile, Segment};

/// Linux reads at least this much for one piece of advice, whatever the device.
const USUAL_REQUEST_BYTES: u64 = 128 << 10;

pub struct Prefetcher {
    policy: Mutex<ReadAhead>,
    reads_ahead: bool,
    /// While nothing misses, cached blocks pay for no lock.
    is_active: AtomicBool,
    knows_cache_size: AtomicBool,
    request_bytes: Box<[OnceLock<u64>]>,
}

/// What one load has asked of its disk.
#[derive(Default)]
struct Started {
    misses: u64,
    /// Its reads and their seeks, in bytes' worth of the disk's time.
    cost: u64,
}

impl Prefetcher {
    pub(super) fn new(reads_ahead: bool) -> Self {
        let (policy, is_active, knows_cache_size) = Default::default();
        let request_bytes = (0..DISKS_MAX).map(|_| OnceLock::new()).collect();
        Self { policy, reads_ahead, is_active, knows_cache_size, request_bytes }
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

    pub(super) fn expects_miss(&self, chunk: &ChunkRequest, segment: &Segment) -> bool {
        let file =
            segment.file.as_ref().filter(|_| self.is_active.load(Relaxed) && !chunk.prefetched);
        let block = file.and_then(|file| self.describe(chunk, file, segment.range.clone()));
        block.is_some_and(|block| self.policy.lock().expects_miss(&block))
    }

    pub(super) fn record_loaded(&self, plan: &BatchPlan, disks: &Disks) {
        if !self.is_active.load(Relaxed) {
            return;
        }
        let mut policy = self.policy.lock();
        for piece in plan.pieces() {
            if let Some((file, range)) = piece.body
                && let Some(block) = self.describe(piece.chunk, file, range)
            {
                disks[file.disk]
                    .meter
                    .read_ahead_used_bytes
                    .fetch_add(policy.record_use(&block), Relaxed);
            }
        }
    }

    /// Blocks. Starts reading the planned chunks that miss, and if any does, those requested behind
    /// them, so that the disk has a queue. Returns what that costs it, in bytes' worth of its time.
    pub(super) fn prefetch(
        &self,
        plan: &mut BatchPlan,
        disk: DiskId,
        context: &LoadContext,
    ) -> u64 {
        let mut started = Started::default();
        let mut count = 0;
        for piece in plan.pieces() {
            if started.cost >= PREFETCH_BYTES_MAX {
                break;
            }
            count += 1;
            if let Some((file, range)) = piece.body.filter(|_| !piece.chunk.prefetched) {
                self.start(piece.chunk, file, range, &mut started, context);
            }
        }
        // Other applications' reads queue at the disk behind these, so one load has only so many.
        plan.keep(count);
        let shuffle = &context.resources.node.shuffle;
        let locator = Locator::new(shuffle, disk);
        let behind = plan.leftovers.rest.iter_mut().filter(|chunk| chunk.disk() == Some(disk));
        for chunk in behind.filter(|chunk| !chunk.prefetched) {
            let Some((executor, block)) = chunk.source().filter(|_| started.wants_more()) else {
                break;
            };
            if let Ok(Some(segment)) = locator.locate(executor, block, &mut chunk.lookup()) {
                locate::learn_caching(&segment, context);
                if let Some(file) = &segment.file {
                    self.start(chunk, file, segment.range, &mut started, context);
                }
                chunk.prefetched = true;
            }
        }
        plan.chunks_mut().for_each(|chunk| chunk.prefetched = true);
        shuffle.disks[disk].meter.misses.fetch_add(started.misses, Relaxed);
        started.cost
    }

    fn start(
        &self,
        chunk: &ChunkRequest,
        file: &OpenFile,
        range: Range<u64>,
        started: &mut Started,
        context: &LoadContext,
    ) {
        let kernel = context.kernel;
        let request_bytes = *self.request_bytes[file.disk.index()].get_or_init(|| {
            kernel.request_bytes_max(file.as_fd()).unwrap_or(0).max(USUAL_REQUEST_BYTES)
        });
        let Some(block) = self.describe(chunk, file, range) else { return };
        if file.caching.get() != Some(&Caching::Probeable) {
            return;
        }
        // Trying a block that misses starts a short read, so a likely miss gets its window first.
        let policy = self.is_active.load(Relaxed).then(|| self.policy.lock());
        let (is_likely_cold, was_read) = policy.map_or((false, false), |policy| {
            (policy.is_likely_cold(&block), policy.has_read(&block))
        });
        // A quick disk may answer before the try looks, so it is the asking that shows a miss.
        let asked_before = kernel.disk_reads();
        let has_asked = || kernel.disk_reads() != asked_before;
        let was_cached = || !has_asked() && is_cached(file, &block.range, context) && !has_asked();
        if !is_likely_cold && was_cached() {
            return;
        }
        let mut read = self.plan(&block, context);
        if read.is_empty() {
            // It is on its way, or it has been evicted. Only the second needs the disk again.
            kernel.advise(file.as_fd(), block.alone());
            // A window that another thread began after our try is no sign of either.
            if was_read && has_asked() {
                self.policy.lock().record_eviction(&block);
                read = self.plan(&block, context);
            }
        }
        // The block's own request goes first.
        let is_guess = |request: &Range<u64>| request.end <= block.range.start;
        let (guesses, own): (Vec<_>, Vec<_>) = requests(&read, request_bytes).partition(is_guess);
        own.into_iter().chain(guesses).for_each(|request| kernel.advise(file.as_fd(), request));
        if is_likely_cold && was_cached() {
            return self.policy.lock().record_surprise(&block);
        }
        if !read.is_empty() {
            started.misses += 1;
            started.cost += block.seek_bytes() + read.end - read.start;
        }
        if self.reads_ahead {
            let mut policy = self.policy.lock();
            let meter = &context.resources.node.shuffle.disks[file.disk].meter;
            meter.read_ahead_bytes.fetch_add(policy.record_miss(&block, &read), Relaxed);
            self.is_active.store(true, Relaxed);
            let spent = policy.release_spent(&block);
            drop(policy);
            spent.into_iter().for_each(|range| kernel.evict(file.as_fd(), range));
        }
    }

    fn plan(&self, block: &BlockRead, context: &LoadContext) -> Range<u64> {
        if !self.reads_ahead {
            return block.alone();
        }
        let is_stale = !self.knows_cache_size.swap(true, Relaxed);
        let cache_bytes = is_stale.then(|| context.kernel.page_cache_bytes());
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

/// The kernel ignores what one piece of advice asks for beyond a request. A longer read is cut where
/// its windows meet.
fn requests(read: &Range<u64>, request_bytes: u64) -> impl Iterator<Item = Range<u64>> {
    let Range { start, end } = *read;
    let is_one = end - start / *PAGE_BYTES * *PAGE_BYTES <= request_bytes;
    let first = if is_one { start } else { start - start % request_bytes };
    let cuts = (first..end).step_by(request_bytes as usize);
    cuts.map(move |at| at.max(start)..end.min(at + request_bytes))
}

/// Its ends share their pages with its neighbours, so the middle tells the most.
fn is_cached(file: &OpenFile, range: &Range<u64>, context: &LoadContext) -> bool {
    [range.start.midpoint(range.end), range.end - 1, range.start].into_iter().all(|offset| {
        let (file, caching) = (file.as_fd(), Caching::Probeable);
        let mut read = [CachedRead { file, caching, offset, into: &mut [0], is_whole: false }];
        context.kernel.read_cached(&mut read);
        read[0].is_whole
    })
}
