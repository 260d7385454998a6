//! Opening files without following any link.
//!
//! Every path here is a resolved root followed by plain names. With no link followed on the way,
//! what is opened lies beneath that root, whatever the job's owner has planted in it.

use std::fs::File;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, OFlag, OpenHow, ResolveFlag, openat, openat2};
use nix::sys::stat::{FileStat, Mode, fstat};

use super::ReadError;

/// Tells one file's content from another's under the same name. Inode numbers alone get reused.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct FileIdentity {
    device: u64,
    inode: u64,
    pub(super) modified_ns: i64,
    pub len: u64,
}

impl FileIdentity {
    pub(super) fn without_time(self) -> Self {
        Self { modified_ns: 0, ..self }
    }
}

/// A file's identity, and when it was last written, renamed or unlinked.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Stamp {
    pub identity: FileIdentity,
    pub changed_ns: i64,
}

impl Stamp {
    pub fn of(stat: &FileStat) -> Self {
        let ns = |seconds: i64, nanos| seconds.saturating_mul(1_000_000_000).saturating_add(nanos);
        Self {
            identity: FileIdentity {
                device: stat.st_dev,
                inode: stat.st_ino,
                modified_ns: ns(stat.st_mtime, stat.st_mtime_nsec),
                len: stat.st_size as u64,
            },
            changed_ns: ns(stat.st_ctime, stat.st_ctime_nsec),
        }
    }
}

pub fn open_regular(path: &Path) -> Result<(File, Stamp), ReadError> {
    // O_NONBLOCK keeps a FIFO from blocking the open; it does nothing to a regular file.
    let flags = OFlag::O_RDONLY | OFlag::O_NONBLOCK | OFlag::O_NOCTTY;
    let fd = open(path, flags).map_err(|errno| ReadError::of(path, errno))?;
    let stat = fstat(&fd).map_err(|errno| ReadError::of(path, errno))?;
    if stat.st_mode & libc::S_IFMT != libc::S_IFREG {
        return Err(ReadError::Irregular(path.into()));
    }
    Ok((fd.into(), Stamp::of(&stat)))
}

/// A handle for calls relative to the directory. It needs no right to list it.
pub fn open_dir(path: &Path) -> Result<OwnedFd, ReadError> {
    open(path, OFlag::O_PATH | OFlag::O_DIRECTORY).map_err(|errno| ReadError::of(path, errno))
}

pub fn open(path: &Path, flags: OFlag) -> Result<OwnedFd, Errno> {
    let flags = flags | OFlag::O_CLOEXEC;
    let how = OpenHow::new().flags(flags).resolve(ResolveFlag::RESOLVE_NO_SYMLINKS);
    match openat2(AT_FDCWD, path, how) {
        // Kernels before 5.6 lack the call, and older container profiles forbid it.
        Err(Errno::ENOSYS | Errno::EPERM) => open_stepwise(path, flags),
        result => result,
    }
}

fn open_stepwise(path: &Path, flags: OFlag) -> Result<OwnedFd, Errno> {
    let mut names = path.iter().peekable();
    let mut opened: Option<OwnedFd> = None;
    while let Some(name) = names.next() {
        let on_the_way = OFlag::O_PATH | OFlag::O_DIRECTORY | OFlag::O_CLOEXEC;
        let flags = if names.peek().is_some() { on_the_way } else { flags };
        let dir = opened.as_ref().map_or(AT_FDCWD, AsFd::as_fd);
        opened = Some(openat(dir, name, flags | OFlag::O_NOFOLLOW, Mode::empty())?);
    }
    opened.ok_or(Errno::ENOENT)
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn neither_way_of_opening_follows_a_link() {
        let temp = tempfile::tempdir().unwrap();
        let root = temp.path().canonicalize().unwrap();
        std::fs::create_dir(root.join("dir")).unwrap();
        std::fs::write(root.join("dir/file"), "x").unwrap();
        symlink("dir", root.join("dir-link")).unwrap();
        symlink("file", root.join("dir/file-link")).unwrap();
        for open in [open, open_stepwise] {
            assert!(open(&root.join("dir/file"), OFlag::O_RDONLY).is_ok());
            assert!(open(&root.join("dir-link/file"), OFlag::O_RDONLY).is_err());
            assert!(open(&root.join("dir/file-link"), OFlag::O_RDONLY).is_err());
        }
    }
}
