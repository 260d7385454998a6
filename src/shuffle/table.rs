//! A loop's own table, which stands before the caches of indexes and of open files.
//!
//! It finds a block with no lock and no call. Whether the file is still the one that the table knows
//! is for the caller to check, with [`OpenFile::is_current`].

use std::collections::HashMap;
use std::ops::Range;

use quick_cache::DefaultHashBuilder;

use super::index_cache::{PinnedOffsets, slice_start};
use super::placement::FileName;
use super::{Block, Executor, Lookup, OpenFile, Segment, Shuffle};
use crate::sync::Handle;

struct Entry {
    file: Handle<OpenFile>,
    /// They describe that file. A cached RDD's block has none.
    offsets: Option<PinnedOffsets>,
    is_used: bool,
}

pub enum Found {
    Segment(Segment),
    /// Its data file is open, and no cached index describes that.
    Unindexed(Handle<OpenFile>),
    Nothing,
}

pub struct BlockTable {
    /// By executor, data file and slice of the index.
    entries: HashMap<(u64, FileName, u32), Entry, DefaultHashBuilder>,
    entries_max: usize,
}

impl BlockTable {
    pub fn new(entries_max: usize) -> Self {
        Self { entries: HashMap::default(), entries_max }
    }

    /// Goes on from `lookup` as far as memory allows.
    pub fn find(
        &mut self,
        shuffle: &Shuffle,
        executor: &Executor,
        block: Block,
        lookup: Lookup,
    ) -> Found {
        match lookup {
            Lookup::Fresh => self.find_fresh(shuffle, executor, block),
            Lookup::Ranged(identity, range) => open_file(shuffle, executor, block)
                .filter(|file| Some(file.stamp.identity) == identity)
                .map_or(Found::Nothing, |file| segment(file, range)),
            Lookup::Begun(segment) => Found::Segment(segment),
            Lookup::NeedsIndex { .. } | Lookup::NeedsName | Lookup::Mismatched(..) => {
                Found::Nothing
            }
        }
    }

    fn find_fresh(&mut self, shuffle: &Shuffle, executor: &Executor, block: Block) -> Found {
        let partitions = block.index_file().map(|(_, partitions)| partitions);
        let first = partitions.as_ref().map_or(0, |partitions| partitions.start as u32);
        let key = (executor.key, block.data_file(), slice_start(first));
        if let Some(entry) = self.entries.get_mut(&key).filter(|entry| entry.file.touch()) {
            let range = match (&entry.offsets, &partitions) {
                (Some(offsets), Some(partitions)) => offsets.range_of(partitions.clone()),
                _ => Some(0..entry.file.stamp.identity.len),
            };
            if let Some(range) = range {
                entry.is_used = true;
                return segment(entry.file.clone(), range);
            }
        }
        let indexed = shuffle.cached_range(executor, block);
        let Some(file) = open_file(shuffle, executor, block) else { return Found::Nothing };
        let Some(range) = block.range_in(&file, indexed) else { return Found::Unindexed(file) };
        if self.entries.len() < self.entries_max {
            let pin = |key| shuffle.indexes.pin(key, first, file.stamp.identity);
            let offsets = block.index_key(executor).and_then(pin);
            if offsets.is_some() == partitions.is_some() {
                self.entries.insert(key, Entry { file: file.clone(), offsets, is_used: true });
            }
        }
        segment(file, range)
    }

    /// Lets go of what has not been used since the last call, or has left the cache of open files.
    pub fn release_idle(&mut self) {
        self.entries
            .retain(|_, entry| std::mem::take(&mut entry.is_used) && entry.file.is_cached());
        self.entries.shrink_to(2 * self.entries.len());
    }

    pub fn clear(&mut self) {
        self.entries = HashMap::default();
    }
}

fn open_file(shuffle: &Shuffle, executor: &Executor, block: Block) -> Option<Handle<OpenFile>> {
    let name = block.data_file();
    shuffle.disks[executor.disk_of(&name)].files.cached(&(executor.key, name)).map(Handle::from)
}

fn segment(file: Handle<OpenFile>, range: Range<u64>) -> Found {
    Found::Segment(Segment { file: Some(file), range })
}
