//! From a block to a range of an open file, touching one disk at a time.
//!
//! An index and its data file often lie on different disks. Each step here uses one of them, so a
//! disk that hangs stops only its own lane.

use std::ops::Range;
use std::sync::Arc;

use super::index::IndexFile;
use super::index_cache::{Index, IndexKey};
use super::placement::{FileName, MergedPart};
use super::{DiskId, Executor, FileIdentity, OpenFile, ReadError, Settling, Shuffle, Stamp};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Block {
    /// The partitions `start..end` of a map output.
    Map { shuffle_id: i32, map_id: i64, start: i32, end: i32 },
    /// A whole file.
    Rdd { rdd_id: i32, split: i32 },
    /// One chunk of a merged partition, whose index has the same form as a map output's.
    Merged { shuffle_id: i32, merge_id: i32, reduce_id: i32, chunk: i32 },
}

impl Block {
    pub fn data_file(self) -> FileName {
        match self {
            Self::Map { shuffle_id, map_id, .. } => FileName::Data { shuffle_id, map_id },
            Self::Rdd { rdd_id, split } => FileName::Rdd { rdd_id, split },
            Self::Merged { shuffle_id, merge_id, reduce_id, .. } => {
                FileName::Merged { shuffle_id, merge_id, reduce_id, part: MergedPart::Data }
            }
        }
    }

    fn index_file(self) -> Option<(FileName, Range<i32>)> {
        match self {
            Self::Map { shuffle_id, map_id, start, end } => {
                Some((FileName::Index { shuffle_id, map_id }, start..end))
            }
            Self::Merged { shuffle_id, merge_id, reduce_id, chunk } => {
                let part = MergedPart::Index;
                let name = FileName::Merged { shuffle_id, merge_id, reduce_id, part };
                Some((name, chunk..chunk.wrapping_add(1)))
            }
            Self::Rdd { .. } => None,
        }
    }

    fn index_key(self, executor: &Executor) -> Option<IndexKey> {
        match self {
            Self::Map { shuffle_id, map_id, .. } => {
                Some(IndexKey { executor: executor.key, shuffle_id, map_id })
            }
            // A merger's executor has no map outputs for this to collide with.
            Self::Merged { shuffle_id, merge_id, reduce_id, .. } => {
                let map_id = i64::from(merge_id) << 32 | i64::from(reduce_id as u32);
                Some(IndexKey { executor: executor.key, shuffle_id, map_id })
            }
            Self::Rdd { .. } => None,
        }
    }
}

/// How far the search for a block has come.
#[derive(Debug, Clone, Default)]
pub enum Lookup {
    #[default]
    Fresh,
    /// It must start again, and may have been left on the index's disk.
    Stale,
    /// The data file was seen, or seen to be absent, and no cached index describes it.
    NeedsIndex(Option<Stamp>),
    /// The range is known. It holds only if the data file is still this one.
    Ranged(Option<FileIdentity>, Range<u64>),
    /// The index does not fit this data file. That is damage only if the file is still this one.
    Mismatched(Option<FileIdentity>, ReadError),
}

impl Lookup {
    /// The disk that the next step uses.
    pub fn disk(&self, executor: &Executor, block: Block) -> DiskId {
        match (self, block.index_file()) {
            (Self::NeedsIndex(_), Some((index, _))) => executor.disk_of(&index),
            _ => executor.disk_of(&block.data_file()),
        }
    }
}

/// A block's bytes. Only an empty block can be without a file.
#[derive(Clone)]
pub struct Segment {
    pub file: Option<Arc<OpenFile>>,
    pub range: Range<u64>,
}

/// Locates the blocks of one batch on one disk. Neighbours in one file share the work.
pub struct Locator<'a> {
    shuffle: &'a Shuffle,
    disk: DiskId,
    last: Option<(IndexKey, Arc<Index>, Arc<OpenFile>)>,
}

impl<'a> Locator<'a> {
    pub fn new(shuffle: &'a Shuffle, disk: DiskId) -> Self {
        Self { shuffle, disk, last: None }
    }

    /// Blocks. Advances `lookup`, whose next step must be on this disk, as far as this disk allows.
    /// `None` means that it continues on another.
    pub fn locate(
        &mut self,
        executor: &Executor,
        block: Block,
        lookup: &mut Lookup,
    ) -> Result<Option<Segment>, ReadError> {
        loop {
            *lookup = match lookup {
                Lookup::Stale => Lookup::Fresh,
                Lookup::Fresh => match self.open(executor, block)? {
                    Ok(segment) => return Ok(Some(segment)),
                    Err(data) => Lookup::NeedsIndex(data),
                },
                Lookup::NeedsIndex(data) => self.read_index(executor, block, data.as_ref())?,
                Lookup::Ranged(identity, range) => {
                    let file = self.confirm_data(executor, block, *identity)?;
                    return Ok(Some(Segment { file, range: range.clone() }));
                }
                Lookup::Mismatched(identity, error) => {
                    return Err(match self.confirm_data(executor, block, *identity)? {
                        Some(_) => error.clone(),
                        None => self.missing_data(executor, block),
                    });
                }
            };
            if lookup.disk(executor, block) != self.disk {
                return Ok(None);
            }
        }
    }

    /// The segment if no index must be read; otherwise what was seen of the data file.
    fn open(
        &mut self,
        executor: &Executor,
        block: Block,
    ) -> Result<Result<Segment, Option<Stamp>>, ReadError> {
        let (Some(key), Some((_, partitions))) = (block.index_key(executor), block.index_file())
        else {
            let file = self.open_data(executor, block)?;
            let file = file.ok_or_else(|| self.missing_data(executor, block))?;
            return Ok(Ok(Segment { range: 0..file.stamp.identity.len, file: Some(file) }));
        };
        let (index, file) = match &self.last {
            Some((last, index, file)) if *last == key => (index, file),
            _ => {
                // The index first: a data file that is still in place after the index was cached
                // was in place while it was read.
                let index = self.shuffle.indexes.get(&key);
                let Some(file) = self.open_data(executor, block)? else { return Ok(Err(None)) };
                let Some(index) = index.filter(|index| index.data == file.stamp.identity) else {
                    return Ok(Err(Some(file.stamp)));
                };
                let (_, index, file) = self.last.insert((key, index, file));
                (&*index, &*file)
            }
        };
        Ok(Ok(Segment { range: index.range(partitions)?, file: Some(file.clone()) }))
    }

    fn open_data(
        &self,
        executor: &Executor,
        block: Block,
    ) -> Result<Option<Arc<OpenFile>>, ReadError> {
        let (name, disks) = (block.data_file(), &self.shuffle.disks);
        match disks[self.disk].files.open((executor.key, name), || executor.path_of(&name, disks)) {
            Ok(file) => Ok(Some(file)),
            Err(ReadError::Missing(_)) => Ok(None),
            Err(error) => Err(error),
        }
    }

    fn confirm_data(
        &self,
        executor: &Executor,
        block: Block,
        expected: Option<FileIdentity>,
    ) -> Result<Option<Arc<OpenFile>>, ReadError> {
        let file = self.open_data(executor, block)?;
        let unchanged = file.as_ref().map(|file| file.stamp.identity) == expected;
        if unchanged { Ok(file) } else { Err(ReadError::Unsettled) }
    }

    fn missing_data(&self, executor: &Executor, block: Block) -> ReadError {
        let path = executor.path_of(&block.data_file(), &self.shuffle.disks);
        path.map_or_else(|error| error, ReadError::Missing)
    }

    fn read_index(
        &self,
        executor: &Executor,
        block: Block,
        data: Option<&Stamp>,
    ) -> Result<Lookup, ReadError> {
        let (Some(key), Some((name, partitions))) = (block.index_key(executor), block.index_file())
        else {
            return Ok(Lookup::Fresh);
        };
        let identity = data.map(|data| data.identity);
        let indexes = &self.shuffle.indexes;
        if let Some(index) = indexes.get(&key).filter(|index| Some(index.data) == identity) {
            return Ok(Lookup::Ranged(identity, index.range(partitions)?));
        }
        let path = executor.path_of(&name, &self.shuffle.disks)?;
        let is_final = matches!(block, Block::Merged { .. });
        let settling = if is_final { Settling::NONE } else { self.shuffle.settling };
        let file = IndexFile::open(&path, data, settling)?;
        let read = match data {
            Some(data) if indexes.admits(file.bytes()) => file.read_all(data).and_then(|index| {
                let range = index.range(partitions);
                indexes.insert(key, Arc::new(index));
                range
            }),
            _ => file.read_range(partitions),
        };
        match read {
            Ok(range) => Ok(Lookup::Ranged(identity, range)),
            Err(error @ ReadError::Damaged { .. }) => Ok(Lookup::Mismatched(identity, error)),
            Err(error) => Err(error),
        }
    }
}
