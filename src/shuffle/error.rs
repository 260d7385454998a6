//! Why a file could not be read, sorted by what the client should be told.

use std::io;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::sys::stat::lstat;
use nix::unistd::{AccessFlags, Uid, User, eaccess};

#[derive(Debug, Clone, thiserror::Error)]
pub enum ReadError {
    #[error("Failed to open file: {0}: it does not exist")]
    Missing(PathBuf),
    #[error("Refused to open {0}: it is not a regular file, or a symbolic link leads to it")]
    Irregular(PathBuf),
    #[error(
        "Permission denied: faro runs as {user} and may not use {blocked}, which belongs to \
         {owner}. Run faro as {owner}, or give a group that faro is in access to it"
    )]
    Denied { blocked: PathBuf, owner: String, user: String },
    #[error("{path} is damaged: {why}")]
    Damaged { path: PathBuf, why: String },
    #[error("Reduce range {start}..{end} is out of bounds for an index of {partitions} partitions")]
    OutOfBounds { start: i32, end: i32, partitions: u64 },
    #[error("The disk {0} has been fenced by the operator")]
    Fenced(PathBuf),
    #[error("{0} does not answer; if the disk is dead, run: faro fence {0}")]
    Silent(PathBuf),
    /// Something that keeps a walk from seeing or deleting a whole directory.
    #[error("{path} {why}")]
    Obstacle { path: PathBuf, why: &'static str },
    /// May pass, so it is tried a few times before it counts as a loss.
    #[error("I/O error on {path}: {cause}")]
    Io { path: PathBuf, cause: String },
    /// Passes, so it never becomes a failure reply.
    #[error("out of descriptors or memory")]
    Scarce,
    /// Passes, unless the files are replaced again and again.
    #[error("its files keep changing")]
    Unsettled,
}

impl ReadError {
    pub fn of(path: &Path, error: impl Into<io::Error>) -> Self {
        let error = error.into();
        match error.raw_os_error().map(Errno::from_raw) {
            Some(Errno::ENOENT | Errno::ENOTDIR) => Self::Missing(path.into()),
            // ENXIO is what opening a socket gives.
            Some(Errno::ELOOP | Errno::ENXIO) => Self::Irregular(path.into()),
            Some(Errno::EACCES | Errno::EPERM) => Self::denied(path),
            Some(Errno::EMFILE | Errno::ENFILE | Errno::ENOMEM | Errno::EAGAIN | Errno::EINTR) => {
                Self::Scarce
            }
            _ => Self::Io { path: path.into(), cause: error.to_string() },
        }
    }

    /// Blames the outermost directory that faro may not enter, or else `path` itself.
    pub(super) fn denied(path: &Path) -> Self {
        let closed = |dir: &&Path| eaccess(*dir, AccessFlags::X_OK).is_err();
        let blocked = path.ancestors().skip(1).take_while(closed).last().unwrap_or(path);
        let owner = lstat(blocked).map(|stat| user_name(stat.st_uid.into()));
        Self::Denied {
            blocked: blocked.into(),
            owner: owner.unwrap_or_else(|_| "another user".into()),
            user: user_name(Uid::effective()),
        }
    }

    /// The label under which it is counted.
    pub fn cause(&self) -> &'static str {
        match self {
            Self::Missing(_) => "file_missing",
            Self::Irregular(_) => "file_irregular",
            Self::Denied { .. } => "permission_denied",
            Self::Damaged { .. } => "file_damaged",
            Self::OutOfBounds { .. } => "bad_request",
            Self::Fenced(_) => "disk_fenced",
            _ => "io_error",
        }
    }
}

fn user_name(uid: Uid) -> String {
    match User::from_uid(uid) {
        Ok(Some(user)) => format!("{} (uid {uid})", user.name),
        _ => format!("uid {uid}"),
    }
}
