//! Measuring and deleting what lies beneath a registered directory. It all blocks.
//!
//! Each step is relative to an open directory and follows no link, so a job's owner cannot lead it
//! elsewhere, even by swapping a directory for a link while it runs.

use std::ffi::OsStr;
use std::ops::AddAssign;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::Instant;

use nix::dir::Dir;
use nix::errno::Errno;
use nix::fcntl::{AtFlags, OFlag, openat};
use nix::sys::stat::{Mode, fstat, fstatat};
use nix::unistd::{UnlinkatFlags, unlinkat};

use super::{ReadError, Shuffle, beneath};
use crate::limits::operations::{COUNT_BURST_ENTRIES, TREE_DEPTH_MAX};

#[derive(Debug, Default, Clone, Copy)]
pub struct Contents {
    /// Of all regular files, spills included.
    pub bytes: u64,
    /// Files that a fetch could ask for.
    pub block_files: u64,
}

impl AddAssign for Contents {
    fn add_assign(&mut self, other: Self) {
        self.bytes = self.bytes.saturating_add(other.bytes);
        self.block_files += other.block_files;
    }
}

/// Spark leaves the checksums behind when it has a shuffle removed.
pub(super) fn is_block_file(name: &str) -> bool {
    Shuffle::is_removable(name) && !name.contains(".checksum")
}

/// What a walk adds the regular files to.
pub trait Tally {
    /// `written` is in seconds since the Unix epoch.
    fn add_file(&mut self, name: &OsStr, contents: Contents, written: u64);
}

impl Tally for Contents {
    fn add_file(&mut self, _: &OsStr, contents: Contents, _: u64) {
        *self += contents;
    }
}

#[derive(Debug, thiserror::Error)]
pub enum WalkError {
    #[error(transparent)]
    Read(#[from] ReadError),
    #[error("{0}")]
    Refused(String),
    #[error("the time for deleting is up")]
    OutOfTime,
}

pub enum Walk {
    Measure { entries: u32, since: Instant },
    Delete { until: Instant },
}

impl Walk {
    pub fn measure() -> Self {
        Self::Measure { entries: 0, since: Instant::now() }
    }

    /// Adds what it meets to `found`, even if it then fails. A directory that is gone is empty.
    pub fn run(&mut self, dir: &Path, found: &mut impl Tally) -> Result<(), WalkError> {
        let (Some(parent), Some(name)) = (dir.parent(), dir.file_name()) else {
            return Err(WalkError::Refused(format!("{dir:?} is a whole file system")));
        };
        match beneath::open_dir(parent) {
            Ok(parent) => self.descend(&parent, name, dir, 0, found),
            Err(ReadError::Missing(_)) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }

    fn descend(
        &mut self,
        parent: &OwnedFd,
        name: &OsStr,
        path: &Path,
        depth: usize,
        found: &mut impl Tally,
    ) -> Result<(), WalkError> {
        let refuse = |why: &str| Err(WalkError::Refused(format!("{path:?} {why}")));
        let failed = |error: Errno| ReadError::of(path, error);
        if depth > TREE_DEPTH_MAX {
            return refuse(&format!("lies more than {TREE_DEPTH_MAX} directories deep"));
        }
        let flags = OFlag::O_RDONLY | OFlag::O_DIRECTORY | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC;
        let dir = match openat(parent, name, flags, Mode::empty()) {
            Err(Errno::ENOENT) => return Ok(()),
            Err(Errno::ENOTDIR | Errno::ELOOP) => return refuse("is a link or a file"),
            opened => opened.map_err(failed)?,
        };
        if depth > 0 && fstat(&dir).map_err(failed)?.st_dev != fstat(parent).map_err(failed)?.st_dev
        {
            return refuse("is on another file system");
        }
        for entry in Dir::openat(&dir, ".", flags, Mode::empty()).map_err(failed)? {
            let entry = entry.map_err(failed)?;
            let name = OsStr::from_bytes(entry.file_name().to_bytes());
            if name == "." || name == ".." {
                continue;
            }
            self.pace()?;
            let stat = match fstatat(&dir, name, AtFlags::AT_SYMLINK_NOFOLLOW) {
                Err(Errno::ENOENT) => continue,
                stat => stat.map_err(failed)?,
            };
            let kind = stat.st_mode & libc::S_IFMT;
            if kind == libc::S_IFDIR {
                self.descend(&dir, name, &path.join(name), depth + 1, found)?;
                continue;
            }
            self.unlink(&dir, name, UnlinkatFlags::NoRemoveDir).map_err(failed)?;
            if kind == libc::S_IFREG {
                let is_block = name.to_str().is_some_and(is_block_file);
                let file = Contents { bytes: stat.st_size as u64, block_files: is_block.into() };
                found.add_file(name, file, stat.st_mtime.try_into().unwrap_or_default());
            }
        }
        match self.unlink(parent, name, UnlinkatFlags::RemoveDir) {
            Err(Errno::ENOTEMPTY) => refuse("is still being written to"),
            removed => Ok(removed.map_err(|e| ReadError::of(path.parent().unwrap_or(path), e))?),
        }
    }

    fn unlink(&self, dir: &OwnedFd, name: &OsStr, flags: UnlinkatFlags) -> Result<(), Errno> {
        match self {
            Self::Measure { .. } => Ok(()),
            Self::Delete { .. } => match unlinkat(dir, name, flags) {
                Err(Errno::ENOENT) => Ok(()),
                result => result,
            },
        }
    }

    fn pace(&mut self) -> Result<(), WalkError> {
        match self {
            Self::Delete { until } if Instant::now() >= *until => return Err(WalkError::OutOfTime),
            Self::Delete { .. } => {}
            Self::Measure { entries, .. } if *entries < COUNT_BURST_ENTRIES => *entries += 1,
            Self::Measure { since, .. } => {
                std::thread::sleep(since.elapsed());
                *self = Self::measure();
            }
        }
        Ok(())
    }
}
