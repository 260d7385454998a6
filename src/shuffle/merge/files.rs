//! Writing merged files and reading their metadata. All of it blocks, and none follows a link.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::io::{Seek, SeekFrom};
use std::os::fd::OwnedFd;
use std::path::Path;

use nix::errno::Errno;
use nix::fcntl::{AtFlags, OFlag, openat};
use nix::sys::stat::{FileStat, Mode, fchmod, fstat, fstatat};
use nix::unistd::{UnlinkatFlags, linkat, unlinkat};

use crate::shuffle::{ReadError, Stamp, beneath};

/// Writes all the bytes at an offset. The simulation passes one that fails part of the way.
pub type Write<'a> = &'a dyn Fn(&File, &[u8], u64) -> io::Result<()>;

/// Executors of the job's user open these files, whatever faro's umask. Its directories guard them.
const MODE: Mode = Mode::from_bits_truncate(0o644);

const CHANGED: &str = "something else has changed or replaced it";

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

/// What is known of an open partition's file. Its descriptor is only cached, so that any number of
/// partitions can be open.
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

    pub fn len(&self) -> u64 {
        self.len
    }

    fn confirm(&self, seen: Self, path: &Path) -> Result<(), ReadError> {
        (*self == seen).then_some(()).ok_or_else(|| damaged(path, CHANGED))
    }

    /// Creates the file if none is known yet.
    pub fn open(known: &mut Option<Self>, path: &Path) -> Result<(File, Stamp), ReadError> {
        let file = match known {
            Some(_) => beneath::open(path, OFlag::O_WRONLY | OFlag::O_NONBLOCK | OFlag::O_NOCTTY)
                .map_err(|errno| ReadError::of(path, errno))?
                .into(),
            None => Entry::of(path)?.create()?,
        };
        let stat = fstat(&file).map_err(|errno| ReadError::of(path, errno))?;
        known.get_or_insert_with(|| Self::of(stat)).confirm(Self::of(stat), path)?;
        Ok((file, Stamp::of(&stat)))
    }

    pub fn append(&mut self, mut file: &File, block: &[u8], write: Write) -> io::Result<()> {
        // Had the file been cut short, the write would leave a hole. A stat would tell as well, but
        // it makes the kernel journal a new timestamp at the next write.
        if file.seek(SeekFrom::End(0))? != self.len {
            return Err(io::Error::other(CHANGED));
        }
        write(file, block, self.len)?;
        self.len += block.len() as u64;
        Ok(())
    }

    pub fn discard(path: &Path) {
        let _ = Entry::of(path).map(|entry| entry.unlink());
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
pub(super) fn write_error(path: &Path, error: &io::Error) -> ReadError {
    ReadError::Io { path: path.into(), cause: error.to_string() }
}

pub(super) fn damaged(path: &Path, why: impl ToString) -> ReadError {
    ReadError::Damaged { path: path.into(), why: why.to_string() }
}

pub(super) fn write_new(path: &Path, bytes: &[u8], write: Write) -> Result<(), ReadError> {
    write(&Entry::of(path)?.create()?, bytes, 0).map_err(|error| write_error(path, &error))
}
