//! The sharded cache of index files, bounded in real bytes.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use quick_cache::sync::{Cache, DefaultLifecycle};
use quick_cache::{DefaultHashBuilder, OptionsBuilder, Weighter};

use super::FileIdentity;

const SHARDS: usize = 16;
/// What an entry costs beside its offsets: its slot and hash bucket, with the room that both
/// tables keep for growth, a remembered evicted key, the `Index` and two allocations' headers.
const ENTRY_OVERHEAD_BYTES: u64 = 320;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct IndexKey {
    pub executor: u64,
    pub shuffle_id: i32,
    pub map_id: i64,
}

/// A map output's offsets, with the one data file that they may be used on.
#[derive(Debug)]
pub struct Index {
    pub data: FileIdentity,
    /// As in the file: big-endian, from 0 to the data file's length, never decreasing.
    pub offsets: Box<[[u8; 8]]>,
}

#[derive(Clone)]
struct RealBytes;

impl Weighter<IndexKey, Arc<Index>> for RealBytes {
    fn weight(&self, _: &IndexKey, index: &Arc<Index>) -> u64 {
        ENTRY_OVERHEAD_BYTES + size_of_val(&*index.offsets) as u64
    }
}

pub struct IndexCache {
    cache: Cache<IndexKey, Arc<Index>, RealBytes>,
    pub budget: u64,
    loads: AtomicU64,
}

impl IndexCache {
    pub fn new(budget: u64) -> Self {
        // The estimate only sizes the memory of evicted keys.
        let typical_entries = (budget / 2048).clamp(1024, 1 << 20) as usize;
        let options = OptionsBuilder::new()
            .shards(SHARDS)
            .estimated_items_capacity(typical_entries)
            .weight_capacity(budget)
            .build()
            .expect("both capacities are set");
        let (hasher, lifecycle) = (DefaultHashBuilder::default(), DefaultLifecycle::default());
        Self {
            cache: Cache::with_options(options, RealBytes, hasher, lifecycle),
            budget,
            loads: 0.into(),
        }
    }

    /// Whether an index file of this size fits a shard with room to spare.
    pub fn admits(&self, file_bytes: u64) -> bool {
        file_bytes.saturating_add(ENTRY_OVERHEAD_BYTES) <= self.budget / SHARDS as u64 / 2
    }

    pub fn get(&self, key: &IndexKey) -> Option<Arc<Index>> {
        self.cache.get(key)
    }

    pub fn insert(&self, key: IndexKey, index: Arc<Index>) {
        self.loads.fetch_add(1, Relaxed);
        self.cache.insert(key, index);
    }

    pub fn remove(&self, key: &IndexKey) {
        self.cache.remove(key);
    }

    pub fn retain(&self, keep: impl Fn(&IndexKey) -> bool) {
        self.cache.retain(|key, _| keep(key));
    }

    pub fn loads(&self) -> u64 {
        self.loads.load(Relaxed)
    }

    pub fn bytes(&self) -> u64 {
        self.cache.weight()
    }
}
