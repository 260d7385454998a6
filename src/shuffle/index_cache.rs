//! The sharded cache of index files, bounded in real bytes.
//!
//! A small index is cached whole. A wide one is cached in slices, since the reducers that run at one
//! time need only a few of its offsets.

use std::ops::{Deref, Range};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};

use quick_cache::sync::Cache;
use quick_cache::{DefaultHashBuilder, Lifecycle, OptionsBuilder, Weighter};

use super::FileIdentity;
use crate::limits::{INDEX_SLICE_ENTRIES, WHOLE_INDEX_ENTRIES_MAX};
use crate::sync::count_lock;

const SHARDS: usize = 16;
const RESIZE_BYTES_MIN: u64 = 256 << 10;
/// What an entry costs beside its offsets: its slot and hash bucket, with the room that both
/// tables keep for growth, a remembered evicted key, the `Offsets` and two allocations' headers.
const ENTRY_OVERHEAD_BYTES: u64 = 360;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct IndexKey {
    pub executor: u64,
    pub shuffle_id: i32,
    pub map_id: i64,
}

/// An index, and the first entry of a slice of it. A whole index is its own first slice.
type SliceKey = (IndexKey, u32);

/// Consecutive entries of an index, with the one data file that they may be used on.
#[derive(Debug)]
pub struct Offsets {
    pub data: FileIdentity,
    pub first: u32,
    /// As in the file: big-endian, never decreasing, and within the data file.
    pub entries: Box<[[u8; 8]]>,
    pins: AtomicU32,
}

impl Offsets {
    pub fn get(&self, entry: u32) -> Option<u64> {
        let at = entry.checked_sub(self.first)?;
        self.entries.get(at as usize).copied().map(u64::from_be_bytes)
    }

    /// The bytes of these partitions, if it has both their ends.
    pub(super) fn range_of(&self, Range { start, end }: Range<i32>) -> Option<Range<u64>> {
        let offset = |entry: i32| self.get(entry.try_into().ok().filter(|_| start <= end)?);
        Some(offset(start)?..offset(end)?)
    }

    fn bytes(&self) -> u64 {
        ENTRY_OVERHEAD_BYTES + size_of_val(&*self.entries) as u64
    }
}

/// Offsets that a loop's table holds. The cache keeps them meanwhile, so they count against it.
pub(super) struct PinnedOffsets {
    offsets: Arc<Offsets>,
    pinned_bytes: Arc<AtomicU64>,
}

impl Deref for PinnedOffsets {
    type Target = Offsets;

    fn deref(&self) -> &Offsets {
        &self.offsets
    }
}

impl Drop for PinnedOffsets {
    fn drop(&mut self) {
        if self.pins.fetch_sub(1, Relaxed) == 1 {
            self.pinned_bytes.fetch_sub(self.bytes(), Relaxed);
        }
    }
}

#[derive(Clone)]
struct KeepPinned;

impl Lifecycle<SliceKey, Arc<Offsets>> for KeepPinned {
    type RequestState = ();

    fn is_pinned(&self, _: &SliceKey, offsets: &Arc<Offsets>) -> bool {
        offsets.pins.load(Relaxed) > 0
    }
}

#[derive(Clone)]
struct RealBytes;

impl Weighter<SliceKey, Arc<Offsets>> for RealBytes {
    fn weight(&self, _: &SliceKey, offsets: &Arc<Offsets>) -> u64 {
        offsets.bytes()
    }
}

pub struct IndexCache {
    cache: Cache<SliceKey, Arc<Offsets>, RealBytes, DefaultHashBuilder, KeepPinned>,
    budget: AtomicU64,
    pinned_bytes: Arc<AtomicU64>,
    loads: AtomicU64,
}

pub(super) fn slice_start(entry: u32) -> u32 {
    entry - entry % INDEX_SLICE_ENTRIES
}

impl IndexCache {
    pub fn new(budget: u64) -> Self {
        // The estimate only sizes the memory of evicted keys.
        let typical_entries = (budget / 4096).clamp(1024, 1 << 20) as usize;
        let options = OptionsBuilder::new()
            .shards(SHARDS)
            .estimated_items_capacity(typical_entries)
            .weight_capacity(budget)
            .build()
            .expect("both capacities are set");
        Self {
            cache: Cache::with_options(
                options,
                RealBytes,
                DefaultHashBuilder::default(),
                KeepPinned,
            ),
            pinned_bytes: Arc::default(),
            budget: budget.into(),
            loads: 0.into(),
        }
    }

    pub fn budget(&self) -> u64 {
        self.budget.load(Relaxed)
    }

    pub(super) fn resize(&self, budget: u64) {
        if budget.abs_diff(self.budget()) >= RESIZE_BYTES_MIN {
            self.budget.store(budget, Relaxed);
            self.cache.set_capacity(budget);
        }
    }

    /// What to cache of an index of `count` entries in order to know `entry`. A slice overlaps the
    /// next by one, so that it holds both ends of each of its partitions. `None` if that would not
    /// fit a shard with room to spare.
    pub fn slice_for(&self, entry: u32, count: u32) -> Option<Range<u32>> {
        let start = slice_start(entry);
        let whole = (count <= WHOLE_INDEX_ENTRIES_MAX).then_some(0..count);
        let slice = start..count.min(start + INDEX_SLICE_ENTRIES + 1);
        whole.into_iter().chain([slice]).find(|entries| {
            8 * entries.len() as u64 + ENTRY_OVERHEAD_BYTES <= self.budget() / SHARDS as u64 / 2
        })
    }

    fn covering(&self, key: IndexKey, entry: u32) -> Option<Arc<Offsets>> {
        count_lock();
        let covering = |first| self.cache.get(&(key, first)).filter(|o| o.get(entry).is_some());
        covering(0).or_else(|| covering(slice_start(entry)))
    }

    /// The bytes of these partitions and the data file that they hold for, if that is cached.
    pub fn find(
        &self,
        key: IndexKey,
        partitions: Range<i32>,
    ) -> Option<(FileIdentity, Range<u64>)> {
        let (start, end) = (partitions.start.try_into().ok()?, partitions.end.try_into().ok()?);
        let near = self.covering(key, start).filter(|_| start <= end)?;
        let far = || self.covering(key, end).filter(|far| far.data == near.data)?.get(end);
        let range = near.get(start)?..near.get(end).or_else(far)?;
        (range.start <= range.end).then_some((near.data, range))
    }

    /// The slice that holds `entry`, if it describes that data file. Half of the cache may be pinned.
    pub(super) fn pin(
        &self,
        key: IndexKey,
        entry: u32,
        data: FileIdentity,
    ) -> Option<PinnedOffsets> {
        let offsets = self.covering(key, entry).filter(|offsets| offsets.data == data)?;
        let has_room = self.pinned_bytes.load(Relaxed) + offsets.bytes() <= self.budget() / 2;
        let is_first = offsets.pins.fetch_add(1, Relaxed) == 0;
        self.pinned_bytes.fetch_add(if is_first { offsets.bytes() } else { 0 }, Relaxed);
        let pinned = PinnedOffsets { offsets, pinned_bytes: self.pinned_bytes.clone() };
        (has_room || !is_first).then_some(pinned)
    }

    /// Blocks. Of several threads that miss the same slice, one loads it and the others wait.
    pub fn get_or_load<E>(
        &self,
        key: IndexKey,
        first: u32,
        data: FileIdentity,
        load: impl Fn() -> Result<Box<[[u8; 8]]>, E>,
    ) -> Result<Arc<Offsets>, E> {
        loop {
            let offsets = self.cache.get_or_insert_with(&(key, first), || {
                let entries = load()?;
                self.loads.fetch_add(1, Relaxed);
                Ok(Arc::new(Offsets { data, first, entries, pins: 0.into() }))
            })?;
            if offsets.data == data {
                return Ok(offsets);
            }
            self.cache.remove(&(key, first));
        }
    }

    /// Further slices of a wide index are left to be evicted.
    pub fn remove(&self, key: &IndexKey) {
        self.cache.remove(&(*key, 0));
    }

    pub fn retain(&self, keep: impl Fn(&IndexKey) -> bool) {
        self.cache.retain(|(key, _), _| keep(key));
    }

    pub fn loads(&self) -> u64 {
        self.loads.load(Relaxed)
    }

    pub fn bytes(&self) -> u64 {
        self.cache.weight()
    }
}
