//! Writing the files of an executor that comes from another node. It all blocks.
//!
//! Every call is relative to a directory that was opened without following a link, in a directory
//! that only faro's user can enter.

use std::fs::File;
use std::io::Write;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use bytes::Bytes;
use nix::errno::Errno;
use nix::fcntl::{OFlag, openat, renameat};
use nix::sys::stat::{Mode, fstat, mkdirat};
use nix::sys::statvfs::fstatvfs;
use nix::unistd::{UnlinkatFlags, geteuid, unlinkat};

use super::adoptions::AdoptionRecord;
use super::layout::ADOPTED_DIR;
use super::walk::{Entry, Step};
use super::{DiskId, Executor, ReadError, RegisterError, Shuffle, beneath};

const UNFINISHED: &str = "unfinished_";

/// What a disk can take.
#[derive(Clone, Copy)]
pub struct Room {
    /// Several roots may lie on one.
    pub device: u64,
    pub bytes: u64,
}

/// A file under a name that no fetch can ask for. Dropping it deletes it, and so blocks.
pub struct UnfinishedFile {
    file: File,
    dir: OwnedFd,
    /// Unique, since a copy that was given up may still be writing.
    temporary: Option<String>,
    name: String,
    path: PathBuf,
}

impl UnfinishedFile {
    pub fn append(&mut self, pieces: &[Bytes]) -> Result<(), ReadError> {
        let written = pieces.iter().try_for_each(|piece| self.file.write_all(piece));
        written.map_err(|error| ReadError::of(&self.path, error))
    }

    /// Gives it its name.
    pub fn commit(mut self, modified_ns: u64) -> Result<(), ReadError> {
        let modified = self.file.set_modified(UNIX_EPOCH + Duration::from_nanos(modified_ns));
        modified.map_err(|error| ReadError::of(&self.path, error))?;
        let temporary = self.temporary.as_deref().unwrap_or_default();
        renameat(&self.dir, temporary, &self.dir, self.name.as_str())
            .map_err(|errno| ReadError::of(&self.path, errno))?;
        self.temporary = None;
        Ok(())
    }
}

impl Drop for UnfinishedFile {
    fn drop(&mut self) {
        if let Some(temporary) = &self.temporary {
            let _ = unlinkat(&self.dir, temporary.as_str(), UnlinkatFlags::NoRemoveDir);
        }
    }
}

/// Makes the last directory of the path, unless it is there, and opens it.
fn make_dir(path: &Path) -> Result<OwnedFd, ReadError> {
    match (beneath::open_dir(path), path.parent(), path.file_name()) {
        (Err(ReadError::Missing(_)), Some(parent), Some(name)) => {
            match mkdirat(beneath::open_dir(parent)?, name, Mode::S_IRWXU) {
                Ok(()) | Err(Errno::EEXIST) => beneath::open_dir(path),
                Err(errno) => Err(ReadError::of(parent, errno)),
            }
        }
        (opened, ..) => opened,
    }
}

impl Shuffle {
    /// Where the copy's files go. No request can name it.
    pub fn layout_of(&self, record: &AdoptionRecord) -> Result<Arc<Executor>, RegisterError> {
        self.registry.unlisted(record.registration()).map(Arc::new)
    }

    /// Makes the disk's directory for copies. A root is often `/tmp`, where anybody could have.
    fn copies_dir(&self, disk: DiskId) -> Result<(PathBuf, OwnedFd, u64), ReadError> {
        let path = self.disks[disk].resolve()?.join(ADOPTED_DIR);
        let dir = make_dir(&path)?;
        let stat = fstat(&dir).map_err(|errno| ReadError::of(&path, errno))?;
        if stat.st_uid != geteuid().as_raw() || stat.st_mode & 0o022 != 0 {
            let cause = "another user owns it or may write to it".into();
            return Err(ReadError::Io { path, cause });
        }
        Ok((path, dir, stat.st_dev))
    }

    /// The free space beyond the part of the disk that is to stay free.
    pub fn room_on(&self, disk: DiskId, free_percent_min: u8) -> Result<Room, ReadError> {
        let (path, dir, device) = self.copies_dir(disk)?;
        let stat = fstatvfs(&dir).map_err(|errno| ReadError::of(&path, errno))?;
        let kept = stat.blocks().saturating_mul(free_percent_min.into()) / 100;
        let blocks = stat.blocks_available().saturating_sub(kept);
        Ok(Room { device, bytes: blocks.saturating_mul(stat.fragment_size()) })
    }

    /// If it is there, it loses the files that an attempt which was cut short has left unfinished.
    pub fn make_copy_dir(&self, disk: DiskId, name: &str) -> Result<(), ReadError> {
        make_dir(&self.copies_dir(disk)?.0.join(name))?;
        let step =
            |e: &Entry| if e.name().starts_with(UNFINISHED) { Step::Delete } else { Step::Keep };
        self.disks[disk].walk(&Path::new(ADOPTED_DIR).join(name), step).map(drop)
    }

    /// Fails if the copy's directory is gone, so that a deleted copy never comes back.
    pub fn create_in(&self, copy: &Executor, name: &str) -> Result<UnfinishedFile, ReadError> {
        let path = copy.path_of(&name, &self.disks)?;
        let dir = make_dir(path.parent().unwrap_or(&path))?;
        let temporary = format!("{UNFINISHED}{:032x}", fastrand::u128(..));
        let flags = OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_EXCL | OFlag::O_CLOEXEC;
        let file = openat(&dir, temporary.as_str(), flags, Mode::S_IRUSR | Mode::S_IWUSR)
            .map_err(|errno| ReadError::of(&path, errno))?;
        let (file, temporary) = (file.into(), Some(temporary));
        Ok(UnfinishedFile { file, dir, temporary, name: name.into(), path })
    }

    pub fn remove_if_there(&self, copy: &Executor, name: &str) -> Result<(), ReadError> {
        match self.remove_file(copy, name) {
            Err(ReadError::Missing(_)) => Ok(()),
            removed => removed,
        }
    }

    /// Whether the copy has a file with this time, and of this length if one is given.
    pub fn copy_has(&self, copy: &Executor, name: &str, modified: u64, len: Option<u64>) -> bool {
        self.open_whole(copy, name).ok().flatten().is_some_and(|(_, stamp)| {
            let identity = stamp.identity;
            u64::try_from(identity.modified_ns) == Ok(modified)
                && len.is_none_or(|len| len == identity.len)
        })
    }
}
