//! Writing merged files and reading their metadata. All of it blocks, and none follows a link.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::path::Path;

use nix::errno::Errno;
use nix::fcntl::{AtFlags, OFlag, openat};
use nix::sys::stat::{FileStat, Mode, fchmod, fstat, fstatat};
use nix::unistd::{UnlinkatFlags, linkat, unlinkat};

use super::AppMerger;
use crate::limits::push::META_BYTES_MAX;
use crate::shuffle::placement::FileName;
use crate::shuffle::{Disks, ReadError, beneath};
use crate::wire::decode_chunk_maps;

/// Writes all the bytes at an offset. The simulation passes one that fails part of the way.
pub type Write<'a> = &'a dyn Fn(&File, &[u8], u64) -> io::Result<()>;

/// Executors of the job's user open these files, whatever faro's umask. Its directories guard them.
const MODE: Mode = Mode::from_bits_truncate(0o644);

/// A file's directory, opened, and its name there.
struct Entry<'a> {
    path: &'a Path,
    dir: OwnedFd,
    name: &'a OsStr,
}

impl<'a> Entry<'a> {
    fn of(path: &'a Path) -> Result<Self, ReadError> {
        let dir = beneath::open_dir(path.parent().unwrap_or(path))?;
        Ok(Self { path, dir, name: path.file_name().unwrap_or_default() })
    }

    fn blame(&self, errno: Errno) -> ReadError {
        match (errno, self.path.parent()) {
            (Errno::EACCES | Errno::EPERM, Some(dir)) => ReadError::denied(dir),
            _ => ReadError::of(self.path, errno),
        }
    }

    /// Never opens what is there already, which the job's owner may have linked to anything.
    fn create(&self) -> Result<File, ReadError> {
        let flags = OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_EXCL | OFlag::O_CLOEXEC;
        let file = openat(&self.dir, self.name, flags, MODE).map_err(|errno| self.blame(errno))?;
        fchmod(&file, MODE).map_err(|errno| self.blame(errno))?;
        Ok(file.into())
    }

    fn stat(&self) -> Result<FileStat, Errno> {
        fstatat(&self.dir, self.name, AtFlags::AT_SYMLINK_NOFOLLOW)
    }

    fn unlink(&self) {
        let _ = unlinkat(&self.dir, self.name, UnlinkatFlags::NoRemoveDir);
    }
}

/// What is known of an open partition's file. It is opened for each write, so that any number of
/// partitions need no more descriptors than the lanes have threads.
#[derive(PartialEq)]
pub(super) struct DataFile {
    device: u64,
    inode: u64,
    len: u64,
}

impl DataFile {
    fn of(stat: FileStat) -> Self {
        Self { device: stat.st_dev, inode: stat.st_ino, len: stat.st_size as u64 }
    }

    fn seen(file: impl AsFd, path: &Path) -> Result<Self, ReadError> {
        fstat(file).map(Self::of).map_err(|errno| ReadError::of(path, errno))
    }

    pub fn len(&self) -> u64 {
        self.len
    }

    fn confirm(&self, seen: Self, path: &Path) -> Result<(), ReadError> {
        let why = "something else has changed or replaced it";
        (*self == seen).then_some(()).ok_or_else(|| damaged(path, why))
    }

    /// Creates the file at the first block. After any error but `Scarce` the file is gone.
    pub fn append(
        known: &mut Option<Self>,
        path: &Path,
        block: &[u8],
        write: Write,
    ) -> Result<(), ReadError> {
        let mut append = || {
            let file = match known {
                Some(_) => {
                    beneath::open(path, OFlag::O_WRONLY | OFlag::O_NONBLOCK | OFlag::O_NOCTTY)
                        .map_err(|errno| ReadError::of(path, errno))?
                        .into()
                }
                None => Entry::of(path)?.create()?,
            };
            let mut seen = Self::seen(&file, path)?;
            let len = seen.len;
            seen.len += block.len() as u64;
            if let Some(known) = known {
                known.confirm(Self { len, ..seen }, path)?;
            }
            write(&file, block, len).map_err(|error| write_error(path, &error))?;
            *known = Some(seen);
            Ok(())
        };
        append().inspect_err(|error| {
            if let (false, Ok(entry)) = (matches!(error, ReadError::Scarce), Entry::of(path)) {
                entry.unlink();
            }
        })
    }

    /// Gives the file its final name. If that is taken, a driver may have been told of its bytes.
    pub fn publish(&self, path: &Path, final_path: &Path) -> Result<(), ReadError> {
        let (entry, name) = (Entry::of(path)?, final_path.file_name().unwrap_or_default());
        self.confirm(Self::of(entry.stat().map_err(|errno| entry.blame(errno))?), path)?;
        // Unlike a rename, a link never replaces, on any file system.
        linkat(&entry.dir, entry.name, &entry.dir, name, AtFlags::empty())
            .map_err(|errno| ReadError::of(final_path, errno))?;
        entry.unlink();
        Ok(())
    }
}

/// Never `Scarce`, since some of the bytes may have been written.
fn write_error(path: &Path, error: &io::Error) -> ReadError {
    ReadError::Io { path: path.into(), cause: error.to_string() }
}

fn damaged(path: &Path, why: impl ToString) -> ReadError {
    ReadError::Damaged { path: path.into(), why: why.to_string() }
}

pub(super) fn write_new(path: &Path, bytes: &[u8], write: Write) -> Result<(), ReadError> {
    write(&Entry::of(path)?.create()?, bytes, 0).map_err(|error| write_error(path, &error))
}

impl AppMerger {
    /// The number of chunks, by a partition's index file.
    pub fn count_chunks(&self, index: FileName, disks: &Disks) -> Result<usize, ReadError> {
        let (_, stamp) = beneath::open_regular(&self.executor.path_of(&index, disks)?)?;
        Ok((stamp.identity.len / 8).saturating_sub(1) as usize)
    }

    /// A meta file that has lost its end would lose rows silently, so its bitmaps are counted.
    pub fn read_meta(
        &self,
        meta: FileName,
        chunks: usize,
        disks: &Disks,
    ) -> Result<Vec<u8>, ReadError> {
        let path = self.executor.path_of(&meta, disks)?;
        let (file, stamp) = beneath::open_regular(&path)?;
        if stamp.identity.len > META_BYTES_MAX as u64 {
            return Err(damaged(&path, format_args!("it exceeds {META_BYTES_MAX} bytes")));
        }
        let mut bytes = vec![0; stamp.identity.len as usize];
        file.read_exact_at(&mut bytes, 0).map_err(|error| ReadError::of(&path, error))?;
        match decode_chunk_maps(&bytes).map_err(|error| damaged(&path, error))?.len() {
            found if found == chunks && chunks > 0 => Ok(bytes),
            found => Err(damaged(&path, format_args!("it has {found} of {chunks} chunks"))),
        }
    }
}
