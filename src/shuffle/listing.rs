//! Finding an executor's map outputs, and reading what a peer needs of each. It all blocks.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use bytes::Bytes;
use nix::dir::Dir;
use nix::errno::Errno;
use nix::fcntl::{AtFlags, OFlag};
use nix::sys::stat::fstatat;

use super::checksum::Algorithm;
use super::index::IndexFile;
use super::placement::FileName;
use super::tree::is_block_file;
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

/// The names in a directory, which stays open for looking at them. One that is gone has none.
fn entries(path: &Path, room: &mut usize) -> Result<Option<(Dir, Vec<String>)>, ReadError> {
    let mut dir = match beneath::open(path, OFlag::O_RDONLY | OFlag::O_DIRECTORY) {
        Err(Errno::ENOENT | Errno::ENOTDIR) => return Ok(None),
        opened => opened.and_then(Dir::from_fd).map_err(|errno| ReadError::of(path, errno))?,
    };
    let mut names = Vec::new();
    for entry in dir.iter() {
        let entry = entry.map_err(|errno| ReadError::of(path, errno))?;
        *room = room.checked_sub(1).ok_or_else(|| ReadError::Io {
            path: path.into(),
            cause: format!(
                "its executor has more than this directory's share of {LISTED_FILES_MAX} files"
            ),
        })?;
        names.extend(entry.file_name().to_str().map(String::from));
    }
    Ok(Some((dir, names)))
}

impl Shuffle {
    /// Lists one of the executor's directories.
    pub fn list(&self, executor: &Executor, dir_index: usize) -> Result<Listing, ReadError> {
        let dir = &executor.dirs()[dir_index];
        let path = self.disks[dir.disk].resolve()?.join(&dir.relative);
        let (mut listing, mut room) =
            (Listing::default(), LISTED_FILES_MAX / executor.dirs().len());
        let sub_dirs = entries(&path, &mut room)?.map(|(_, names)| names).unwrap_or_default();
        for sub_dir in sub_dirs.iter().filter(|name| u32::from_str_radix(name, 16).is_ok()) {
            let path = path.join(sub_dir);
            let Some((dir, names)) = entries(&path, &mut room)? else { continue };
            for name in names.iter().filter(|name| Self::is_removable(name)) {
                let identity = match fstatat(&dir, name.as_str(), AtFlags::AT_SYMLINK_NOFOLLOW) {
                    Ok(stat) if stat.st_mode & libc::S_IFMT == libc::S_IFREG => {
                        Stamp::of(&stat).identity
                    }
                    Ok(_) | Err(Errno::ENOENT) => continue,
                    Err(errno) => return Err(ReadError::of(&path.join(name), errno)),
                };
                listing.add(name, identity.len, identity.modified_ns.max(0) as u64);
            }
        }
        Ok(listing)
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
        let index = IndexFile::open(&path, data, self.settling)?;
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
