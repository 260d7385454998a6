//! The one walk over a directory, for measuring, listing and deleting. It blocks.
//!
//! Each step is relative to an open directory and follows no link, so a job's owner cannot lead it
//! elsewhere, even by swapping a directory for a link while it runs.

use std::ffi::OsStr;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use nix::dir::Dir;
use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, AtFlags, OFlag, openat, renameat};
use nix::sys::stat::{FchmodatFlags, FileStat, Mode, fchmodat, fstatat};
use nix::unistd::{UnlinkatFlags, unlinkat};

use super::disks::Disk;
use super::{ReadError, beneath};
use crate::limits::operations::TREE_DEPTH_MAX;

pub struct Entry<'a> {
    /// From the disk's root.
    pub path: &'a Path,
    /// Zero for the directory that is walked.
    pub depth: usize,
    pub stat: &'a FileStat,
}

impl Entry<'_> {
    /// Empty if it is not text, as none of Spark's names is.
    pub fn name(&self) -> &str {
        self.path.file_name().and_then(OsStr::to_str).unwrap_or_default()
    }

    pub fn is_dir(&self) -> bool {
        self.stat.st_mode & libc::S_IFMT == libc::S_IFDIR
    }

    /// Its length, if it is a regular file.
    pub fn file_bytes(&self) -> Option<u64> {
        (self.stat.st_mode & libc::S_IFMT == libc::S_IFREG).then_some(self.stat.st_size as u64)
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Step {
    /// Leaves it, and does not enter it.
    Skip,
    /// Leaves it, and enters it if it is a directory.
    Keep,
    /// A directory is entered, and goes unless something in it was kept.
    Delete,
    Stop,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Walked {
    Whole,
    Stopped,
    /// It is not there, although its disk is.
    Missing,
}

impl Disk {
    /// Asks `visit` about `dir` and everything in it. It goes on past an obstacle, and then returns
    /// the first. A root that is missing or unmounted is one.
    pub fn walk(
        &self,
        dir: &Path,
        mut visit: impl FnMut(&Entry) -> Step,
    ) -> Result<Walked, ReadError> {
        let root = self.resolve_present()?;
        let name = dir.file_name().unwrap_or(".".as_ref());
        let mut walk = Walk { root, visit: &mut visit, top: None, stopped: false, error: None };
        let parent = beneath::open_dir(&root.join(dir.parent().unwrap_or(dir)));
        let found = parent.and_then(|parent| {
            let stat = fstatat(&parent, name, AtFlags::AT_SYMLINK_NOFOLLOW);
            Ok((parent, stat.map_err(|errno| ReadError::of(&root.join(dir), errno))?))
        });
        match found {
            Err(ReadError::Missing(_)) => self.check_mounted().map(|()| Walked::Missing),
            Err(error) => Err(error),
            Ok((parent, stat)) => {
                let entry = Entry { path: dir, depth: 0, stat: &stat };
                if !entry.is_dir() {
                    return Err(walk.obstacle(dir, "is a link or a file"));
                }
                walk.take(&parent, name, &entry)?;
                let end = if walk.stopped { Walked::Stopped } else { Walked::Whole };
                walk.error.map_or(Ok(end), Err)
            }
        }
    }
}

struct Walk<'a> {
    root: &'a Path,
    visit: &'a mut dyn FnMut(&Entry) -> Step,
    /// The directory that is being deleted, its device, and whether anything was moved up into it.
    top: Option<(OwnedFd, u64, bool)>,
    stopped: bool,
    error: Option<ReadError>,
}

const LISTING: OFlag =
    OFlag::O_RDONLY.union(OFlag::O_DIRECTORY).union(OFlag::O_NOFOLLOW).union(OFlag::O_CLOEXEC);

impl Walk<'_> {
    fn obstacle(&self, path: &Path, why: &'static str) -> ReadError {
        ReadError::Obstacle { path: self.root.join(path), why }
    }

    /// Returns whether the entry is gone.
    fn take(&mut self, parent: &OwnedFd, name: &OsStr, entry: &Entry) -> Result<bool, ReadError> {
        let step = (self.visit)(entry);
        self.stopped |= step == Step::Stop;
        let outcome = match (step, entry.is_dir()) {
            (Step::Delete, false) => {
                unlinkat(parent, name, UnlinkatFlags::NoRemoveDir).map(|()| true)
            }
            (Step::Delete | Step::Keep, true) => self.enter(parent, name, entry, step),
            _ => Ok(false),
        };
        match outcome {
            Ok(is_gone) => Ok(is_gone),
            Err(Errno::ENOENT) => Ok(true),
            Err(Errno::EBUSY) => Err(self.obstacle(entry.path, "is on another file system")),
            Err(Errno::ENOTEMPTY) => Err(self.obstacle(entry.path, "is still being written to")),
            Err(errno) => Err(ReadError::of(&self.root.join(entry.path), errno)),
        }
    }

    fn enter(
        &mut self,
        parent: &OwnedFd,
        name: &OsStr,
        entry: &Entry,
        step: Step,
    ) -> nix::Result<bool> {
        let remove = || unlinkat(parent, name, UnlinkatFlags::RemoveDir).map(|()| true);
        // Only `rmdir` tells a bind mount of the same file system, and does so before all else.
        let removal = (step == Step::Delete && entry.depth > 0).then(remove);
        let is_foreign = self.top.as_ref().is_some_and(|top| top.1 != entry.stat.st_dev);
        match removal {
            Some(done @ (Ok(_) | Err(Errno::EBUSY))) => return done,
            Some(_) if is_foreign => return Err(Errno::EBUSY),
            None if is_foreign || entry.depth > TREE_DEPTH_MAX => return Ok(false),
            _ => {}
        }
        if step == Step::Delete && entry.stat.st_mode & 0o700 != 0o700 {
            // Archives unpack with read-only directories. By descriptor, so as to follow no link.
            let dir = openat(parent, name, LISTING | OFlag::O_PATH, Mode::empty())?;
            let (path, flags) =
                (format!("/proc/self/fd/{}", dir.as_raw_fd()), FchmodatFlags::FollowSymlink);
            let _ = fchmodat(AT_FDCWD, path.as_str(), Mode::S_IRWXU, flags);
        }
        if let (Some((top, _, has_moved)), true) = (&mut self.top, entry.depth > TREE_DEPTH_MAX) {
            // Any depth then costs a bounded stack, and a bounded number of descriptors.
            *has_moved = true;
            let unused = format!("deep-{:032x}", fastrand::u128(..));
            return renameat(parent, name, top, unused.as_str()).map(|()| true);
        }
        let dir = openat(parent, name, LISTING, Mode::empty())?;
        if entry.depth == 0 {
            self.top = Some((nix::unistd::dup(&dir)?, entry.stat.st_dev, false));
        }
        let mut is_empty = self.take_all(&dir, entry)?;
        while entry.depth == 0 && self.top.as_mut().is_some_and(|top| std::mem::take(&mut top.2)) {
            is_empty = self.take_all(&dir, entry)?;
        }
        if is_empty && step == Step::Delete { remove() } else { Ok(false) }
    }

    /// Returns whether nothing is left in the directory.
    fn take_all(&mut self, dir: &OwnedFd, of: &Entry) -> nix::Result<bool> {
        let mut is_empty = true;
        for found in Dir::openat(dir, ".", LISTING, Mode::empty())? {
            let found = found?;
            let name = OsStr::from_bytes(found.file_name().to_bytes());
            let stat = match fstatat(dir, name, AtFlags::AT_SYMLINK_NOFOLLOW) {
                _ if self.stopped => return Ok(false),
                Err(Errno::ENOENT) => continue,
                _ if name == "." || name == ".." => continue,
                stat => stat?,
            };
            let entry = Entry { path: &of.path.join(name), depth: of.depth + 1, stat: &stat };
            let outcome = self.take(dir, name, &entry);
            is_empty &= outcome.map_err(|error| _ = self.error.get_or_insert(error)) == Ok(true);
        }
        Ok(is_empty)
    }
}
