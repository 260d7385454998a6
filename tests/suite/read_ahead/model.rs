//! A disk that is short of reads, a page cache in front of it, and shuffles to read from them.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use faro::internals::fetch::ahead::{AccountKey, BlockRead, ReadAhead};

const PAGE: u64 = 4096;
const REQUEST_BYTES: u64 = 256 << 10;
const READS_A_SECOND: f64 = 3000.0;
const BYTES_A_SECOND: f64 = 250e6;

pub struct Shuffle {
    pub app: u64,
    /// The index of each map.
    offsets: Vec<Vec<u64>>,
}

impl Shuffle {
    pub fn new(maps: usize, reducers: usize, mut block_bytes: impl FnMut(usize) -> u64) -> Self {
        let mut index = || {
            let mut offsets = vec![0];
            (0..reducers).for_each(|at| offsets.push(offsets[at] + block_bytes(at)));
            offsets
        };
        Self { app: 0, offsets: (0..maps).map(|_| index()).collect() }
    }

    /// What a reducer of these partitions asks of each map.
    pub fn blocks(&self, partitions: Range<usize>) -> impl Iterator<Item = BlockRead> {
        let block = move |(map, offsets): (u64, &Vec<u64>)| BlockRead {
            account: AccountKey { app: self.app, shuffle_id: 0, disk: 0 },
            file: self.app << 32 | map,
            file_len: offsets[offsets.len() - 1],
            range: offsets[partitions.start]..offsets[partitions.end],
            request_bytes: REQUEST_BYTES,
        };
        (0..).zip(&self.offsets).map(block).filter(|block| !block.range.is_empty())
    }
}

#[derive(Debug, Default, Clone, Copy)]
pub struct Usage {
    pub reads: u64,
    pub bytes: u64,
}

impl Usage {
    /// A cloud volume caps reads and bytes apart.
    pub fn seconds(&self) -> f64 {
        (self.reads as f64 / READS_A_SECOND).max(self.bytes as f64 / BYTES_A_SECOND)
    }
}

/// It evicts the page that was used longest ago.
#[derive(Default)]
struct PageCache {
    pages_max: usize,
    used_at: HashMap<(u64, u64), u64>,
    by_age: BTreeMap<u64, (u64, u64)>,
    clock: u64,
}

impl PageCache {
    fn evict(&mut self, file: u64, range: &Range<u64>) {
        for page in pages(range) {
            self.used_at.remove(&(file, page)).map(|age| self.by_age.remove(&age));
        }
    }

    fn touch(&mut self, page: (u64, u64)) {
        self.clock += 1;
        if let Some(before) = self.used_at.insert(page, self.clock) {
            self.by_age.remove(&before);
        }
        self.by_age.insert(self.clock, page);
        while self.by_age.len() > self.pages_max {
            self.used_at.remove(&self.by_age.pop_first().unwrap().1);
        }
    }
}

fn pages(range: &Range<u64>) -> Range<u64> {
    range.start / PAGE..range.end.div_ceil(PAGE)
}

pub struct Worker {
    /// Without it, each block is read by itself.
    policy: Option<ReadAhead>,
    cache: PageCache,
    /// The size that the policy has been told.
    believed_bytes: u64,
    pub usage: Usage,
}

impl Worker {
    pub fn new(reads_ahead: bool, cache_bytes: u64) -> Self {
        let (cache, usage) = Default::default();
        let policy = reads_ahead.then(ReadAhead::default);
        let mut worker = Self { policy, cache, believed_bytes: 0, usage };
        worker.set_cache_bytes(cache_bytes);
        worker
    }

    pub fn set_cache_bytes(&mut self, bytes: u64) {
        self.shrink_unannounced(bytes);
        self.believed_bytes = bytes;
        self.policy.iter_mut().for_each(|policy| policy.set_cache_bytes(bytes));
    }

    /// As when the executors' own files take the page cache.
    pub fn shrink_unannounced(&mut self, bytes: u64) {
        self.cache.pages_max = (bytes / PAGE) as usize;
    }

    pub fn policy(&mut self) -> &mut ReadAhead {
        self.policy.as_mut().unwrap()
    }

    pub fn report_eviction(&mut self, block: &BlockRead) {
        self.policy.iter_mut().for_each(|policy| policy.record_eviction(block));
    }

    fn is_cached(&self, block: &BlockRead) -> bool {
        pages(&block.range).all(|page| self.cache.used_at.contains_key(&(block.file, page)))
    }

    /// Each run of missing pages is a request, or several if it is long.
    fn read(&mut self, file: u64, range: &Range<u64>) {
        let mut run = 0;
        for page in pages(range) {
            if self.cache.used_at.contains_key(&(file, page)) {
                run = 0;
                continue;
            }
            self.usage.reads += u64::from(run % (REQUEST_BYTES / PAGE) == 0);
            self.usage.bytes += PAGE;
            run += 1;
            self.cache.touch((file, page));
        }
    }

    /// Consults the policy in the order that a disk's lane does.
    pub fn serve(&mut self, block: &BlockRead) {
        if let Some(mut policy) = self.policy.take() {
            let (was_expected, was_cached) = (policy.is_likely_cold(block), self.is_cached(block));
            if was_expected || !was_cached {
                if !was_cached && policy.plan(block).is_empty() {
                    policy.record_eviction(block);
                }
                let (read, before) = (policy.plan(block), policy.unused_bytes());
                self.read(block.file, &read);
                match was_cached {
                    true => policy.record_surprise(block),
                    false => {
                        policy.record_miss(block, &read);
                        let spent = policy.release_spent(block);
                        spent.iter().for_each(|range| self.cache.evict(block.file, range));
                    }
                }
                assert!(policy.unused_bytes() <= before.max(self.believed_bytes / 2));
            }
            policy.record_use(block);
            self.policy = Some(policy);
        }
        self.read(block.file, &block.range);
        pages(&block.range).for_each(|page| self.cache.touch((block.file, page)));
    }

    /// Returns what these reducers took of the disk.
    pub fn run(&mut self, shuffle: &Shuffle, reducers: &[Range<usize>]) -> Usage {
        self.usage = Usage::default();
        for partitions in reducers {
            shuffle.blocks(partitions.clone()).for_each(|block| self.serve(&block));
        }
        self.usage
    }
}
