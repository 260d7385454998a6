//! From a block to a range of an open file, touching one disk at a time.
//!
//! An index and its data file often lie on different disks. Each step here uses one of them, so a
//! disk that hangs stops only its own lane.

use std::ops::Range;
use std::sync::Arc;

use super::index::IndexFile;
use super::index_cache::IndexKey;
use super::placement::{FileName, MergedPart};
use super::{DiskId, Executor, FileIdentity, OpenFile, ReadError, Shuffle, Stamp};
use crate::sync::Handle;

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

    pub fn shuffle_id(self) -> Option<i32> {
        match self {
            Self::Map { shuffle_id, .. } | Self::Merged { shuffle_id, .. } => Some(shuffle_id),
            Self::Rdd { .. } => None,
        }
    }

    pub(super) fn index_file(self) -> Option<(FileName, Range<i32>)> {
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

    pub(super) fn index_key(self, executor: &Executor) -> Option<IndexKey> {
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

    /// Its bytes in `file`, unless its index must be read. `indexed` is what the cache says.
    pub(super) fn range_in(
        self,
        file: &OpenFile,
        indexed: Option<(FileIdentity, Range<u64>)>,
    ) -> Option<Range<u64>> {
        match (self, indexed) {
            (Self::Rdd { .. }, _) => Some(0..file.stamp.identity.len),
            (_, Some((identity, range))) if identity == file.stamp.identity => Some(range),
            _ => None,
        }
    }
}

/// How far the search for a block has come.
#[derive(Clone, Default)]
pub enum Lookup {
    #[default]
    Fresh,
    /// The data file was seen, or seen to be absent, and no cached index describes it.
    NeedsIndex {
        data: Option<Stamp>,
        /// Its path was followed just now, so it is not left over from a directory that has moved.
        is_named: bool,
    },
    /// The index is of another age than the open data file, whose path may now lead elsewhere.
    NeedsName,
    /// The range is known. It holds only if the data file is still this one.
    Ranged(Option<FileIdentity>, Range<u64>),
    /// Its reply has begun, and goes on from this open file whatever becomes of its name.
    Begun(Segment),
    /// The index does not fit this data file. That is damage only if the file is still this one.
    Mismatched(Option<FileIdentity>, ReadError),
}

impl Lookup {
    /// The disk that the next step uses.
    pub fn disk(&self, executor: &Executor, block: Block) -> DiskId {
        match (self, block.index_file()) {
            (Self::NeedsIndex { .. }, Some((index, _))) => executor.disk_of(&index),
            _ => executor.disk_of(&block.data_file()),
        }
    }
}

/// A block's bytes. Only an empty block can be without a file.
#[derive(Clone)]
pub struct Segment {
    pub file: Option<Handle<OpenFile>>,
    pub range: Range<u64>,
}

impl Segment {
    pub fn bytes(&self) -> u64 {
        self.range.end - self.range.start
    }
}

impl Shuffle {
    /// Call it before looking at the data file: one that is still in place after its index was
    /// cached was in place while the index was read.
    pub(super) fn cached_range(
        &self,
        executor: &Executor,
        block: Block,
    ) -> Option<(FileIdentity, Range<u64>)> {
        self.indexes.find(block.index_key(executor)?, block.index_file()?.1)
    }
}

/// Takes the steps of a lookup that need one disk.
pub struct Locator<'a> {
    shuffle: &'a Shuffle,
    disk: DiskId,
    on_open: &'a dyn Fn(&OpenFile),
}

impl<'a> Locator<'a> {
    pub fn new(shuffle: &'a Shuffle, disk: DiskId) -> Self {
        Self { shuffle, disk, on_open: &|_| () }
    }

    /// Shows `on_open` each data file that a lookup meets.
    pub fn showing(self, on_open: &'a dyn Fn(&OpenFile)) -> Self {
        Self { on_open, ..self }
    }

    /// Blocks. Advances `lookup`, whose next step must be on this disk, as far as this disk allows.
    /// `None` means that it continues on another.
    pub fn locate(
        &self,
        executor: &Executor,
        block: Block,
        lookup: &mut Lookup,
    ) -> Result<Option<Segment>, ReadError> {
        loop {
            *lookup = match lookup {
                Lookup::Fresh | Lookup::NeedsName => {
                    let (files, key) =
                        (&self.shuffle.disks[self.disk].files, (executor.key, block.data_file()));
                    if matches!(lookup, Lookup::NeedsName) {
                        files.forget_if_moved(&key);
                    }
                    let is_named =
                        matches!(lookup, Lookup::NeedsName) || files.cached(&key).is_none();
                    match self.open(executor, block)? {
                        Ok(segment) => return Ok(Some(segment)),
                        Err(data) => Lookup::NeedsIndex { data, is_named },
                    }
                }
                Lookup::NeedsIndex { data, is_named } => {
                    self.read_index(executor, block, data.as_ref(), *is_named)?
                }
                Lookup::Ranged(identity, range) => {
                    let file = self.confirm_data(executor, block, *identity)?.map(Handle::from);
                    return Ok(Some(Segment { file, range: range.clone() }));
                }
                Lookup::Begun(segment) => {
                    let is_usable = segment.file.as_ref().is_none_or(|file| file.is_unwritten());
                    return is_usable.then(|| Some(segment.clone())).ok_or(ReadError::Unsettled);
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
        &self,
        executor: &Executor,
        block: Block,
    ) -> Result<Result<Segment, Option<Stamp>>, ReadError> {
        let indexed = self.shuffle.cached_range(executor, block);
        match (self.open_data(executor, block)?, block) {
            (Some(file), _) => Ok(match block.range_in(&file, indexed) {
                Some(range) => Ok(Segment { file: Some(file.into()), range }),
                None => Err(Some(file.stamp)),
            }),
            (None, Block::Rdd { .. }) => Err(self.missing_data(executor, block)),
            (None, _) => Ok(Err(None)),
        }
    }

    fn open_data(
        &self,
        executor: &Executor,
        block: Block,
    ) -> Result<Option<Arc<OpenFile>>, ReadError> {
        let (name, disks) = (block.data_file(), &self.shuffle.disks);
        let path = || executor.path_of(&name, disks);
        match disks[self.disk].files.open((executor.key, name), path) {
            Ok(file) => Ok(Some(file).inspect(|file| (self.on_open)(file))),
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
        is_named: bool,
    ) -> Result<Lookup, ReadError> {
        let (Some(key), Some((name, partitions))) = (block.index_key(executor), block.index_file())
        else {
            return Ok(Lookup::Fresh);
        };
        let identity = data.map(|data| data.identity);
        let indexes = &self.shuffle.indexes;
        if let Some((cached_for, range)) = indexes.find(key, partitions.clone())
            && Some(cached_for) == identity
        {
            return Ok(Lookup::Ranged(identity, range));
        }
        let path = executor.path_of(&name, &self.shuffle.disks)?;
        let is_final = matches!(block, Block::Merged { .. });
        let file = IndexFile::open(&path, data, (!is_final).then_some(&self.shuffle.pairing))?;
        if !(file.came_with_data || is_named) {
            return Ok(Lookup::NeedsName);
        }
        let read = |entry: u32| match (identity, indexes.slice_for(entry, file.entries)) {
            (Some(data), Some(slice)) => {
                let offsets =
                    indexes.get_or_load(key, slice.start, data, || file.read(slice.clone()))?;
                Ok((offsets.get(entry), offsets.get(entry + 1)))
            }
            _ => {
                let entries = file.read(entry..file.entries.min(entry + 2))?;
                let mut offsets = entries.iter().copied().map(u64::from_be_bytes);
                Ok((offsets.next(), offsets.next()))
            }
        };
        let range = file.ends_of(partitions).and_then(|[start, end]| {
            let (from, next) = read(start)?;
            let to = if end == start + 1 { next } else { read(end)?.0 };
            from.zip(to).filter(|(from, to)| from <= to).ok_or_else(|| file.disordered())
        });
        match range {
            Ok((from, to)) => Ok(Lookup::Ranged(identity, from..to)),
            Err(error @ ReadError::Damaged { .. }) => Ok(Lookup::Mismatched(identity, error)),
            Err(error) => Err(error),
        }
    }
}
