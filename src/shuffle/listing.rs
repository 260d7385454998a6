//! Finding an executor's map outputs, and reading what a peer needs of each. It all blocks.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;

use bytes::Bytes;

use super::checksum::Algorithm;
use super::index::IndexFile;
use super::layout::{is_block_file, is_removable};
use super::placement::FileName;
use super::walk::{Step, Walked};
use super::{Executor, ReadError, Shuffle, Stamp, beneath};
use crate::limits::evacuation::{INDEX_BYTES_MAX, LISTED_FILES_MAX};
use crate::wire::MapVersion;

/// A map output, as its files' names and sizes show it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct MapOutput {
    pub version: MapVersion,
    pub index_len: u64,
    /// That of its checksum file, if it has one.
    pub algorithm: Option<Algorithm>,
}

#[derive(Default)]
struct Parts {
    /// Its length, and when it was written.
    index: Option<(u64, u64)>,
    data_len: u64,
    algorithm: Option<Algorithm>,
}

/// What some of an executor's directories hold. The files of one output may lie in several.
#[derive(Default)]
pub struct Listing {
    maps: BTreeMap<(i32, i64), Parts>,
    /// Whether there is any file that a fetch could ask for.
    pub has_blocks: bool,
}

impl Listing {
    pub fn merge(&mut self, other: Self) {
        self.has_blocks |= other.has_blocks;
        for (id, Parts { index, data_len, algorithm }) in other.maps {
            let parts = self.maps.entry(id).or_default();
            parts.index = parts.index.or(index);
            parts.data_len = parts.data_len.max(data_len);
            parts.algorithm = parts.algorithm.or(algorithm);
        }
    }

    /// Those that have an index. One whose partitions are all empty needs no data file.
    pub fn outputs(&self) -> impl Iterator<Item = MapOutput> {
        self.maps.iter().filter_map(|(&(shuffle_id, map_id), parts)| {
            let (index_len, modified_ns) = parts.index?;
            let version = MapVersion { shuffle_id, map_id, len: parts.data_len, modified_ns };
            Some(MapOutput { version, index_len, algorithm: parts.algorithm })
        })
    }

    fn add(&mut self, name: &str, len: u64, modified_ns: u64) {
        self.has_blocks |= is_block_file(name);
        let (name, algorithm) = match name.split_once(".checksum.") {
            Some((stem, algorithm)) => (format!("{stem}.index"), Some(Algorithm::parse(algorithm))),
            None => (name.into(), None),
        };
        let Some(
            file @ (FileName::Data { shuffle_id, map_id } | FileName::Index { shuffle_id, map_id }),
        ) = FileName::parse(&name)
        else {
            return;
        };
        let parts = self.maps.entry((shuffle_id, map_id)).or_default();
        match (file, algorithm) {
            (_, Some(algorithm)) => parts.algorithm = algorithm,
            (FileName::Data { .. }, None) => parts.data_len = len,
            (_, None) => parts.index = Some((len, modified_ns)),
        }
    }
}

impl Shuffle {
    /// Lists one of the executor's directories. One that is gone from a disk that is there is empty.
    pub fn list(&self, executor: &Executor, dir_index: usize) -> Result<Listing, ReadError> {
        let ((disk, dir), mut listing) = (executor.place(dir_index), Listing::default());
        let mut room = 0..LISTED_FILES_MAX / executor.dirs().len();
        let walked = self.disks[disk].walk(&dir, |entry| match (entry.depth, entry.name()) {
            _ if room.next().is_none() => Step::Stop,
            (0, _) => Step::Keep,
            (1, name) if u32::from_str_radix(name, 16).is_ok() => Step::Keep,
            (2, name) if entry.file_bytes().is_some() && is_removable(name) => {
                let identity = Stamp::of(entry.stat).identity;
                listing.add(name, identity.len, identity.modified_ns.max(0) as u64);
                Step::Skip
            }
            _ => Step::Skip,
        })?;
        let cause = format!("it has more than its share of an executor's {LISTED_FILES_MAX} files");
        (walked != Walked::Stopped).then_some(listing).ok_or(ReadError::Io { path: dir, cause })
    }

    /// `None` if there is no such file.
    pub fn open_whole(
        &self,
        executor: &Executor,
        name: &str,
    ) -> Result<Option<(File, Stamp)>, ReadError> {
        match beneath::open_regular(&executor.path_of(&name, &self.disks)?) {
            Err(ReadError::Missing(_)) => Ok(None),
            opened => opened.map(Some),
        }
    }

    /// The index, if it describes the data file that was seen before this call, as a fetch judges it.
    pub fn read_whole_index(
        &self,
        executor: &Executor,
        name: &str,
        data: Option<&Stamp>,
    ) -> Result<Bytes, ReadError> {
        let path = executor.path_of(&name, &self.disks)?;
        let index = IndexFile::open(&path, data, Some(&self.pairing))?;
        if 8 * u64::from(index.entries) > INDEX_BYTES_MAX {
            let cause = format!("an index of more than {INDEX_BYTES_MAX} bytes cannot be moved");
            return Err(ReadError::Io { path: path.clone(), cause });
        }
        Ok(index.read(0..index.entries)?.into_vec().into_flattened().into())
    }

    /// `None` if there is none, or it is longer than its index, as none of Spark's is.
    pub fn read_checksums(
        &self,
        executor: &Executor,
        name: &str,
        index_len: u64,
    ) -> Result<Option<Bytes>, ReadError> {
        let Some((file, _)) = self.open_whole(executor, name)? else { return Ok(None) };
        let mut bytes = Vec::new();
        let read = file.take(index_len + 1).read_to_end(&mut bytes);
        let len = read.map_err(|error| ReadError::of(name.as_ref(), error))?;
        Ok((len as u64 <= index_len).then(|| bytes.into()))
    }
}
