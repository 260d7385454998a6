//! Brings back a state directory or a control socket that was deleted under the running faro, or
//! that its disk refused at first. Without them no takeover could reach what this process knows.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixListener;
use std::sync::Arc;

use futures_util::{Stream, stream};
use nix::sys::stat::fstat;
use tokio::task::spawn_blocking;
use tokio::time::sleep;
use tracing::warn;

use super::{CONTROL_SOCKET, StateDir};
use crate::limits::service::STORE_CHECK_INTERVAL;

/// What takes the place of something that was lost.
pub enum Repair {
    Lock(OwnedFd),
    Control(UnixListener),
}

/// A directory's device and inode. The lock keeps it open, so no other can come to have the same.
#[derive(Clone, Copy, PartialEq)]
pub struct DirId(u64, u64);

impl DirId {
    pub fn of(lock: &OwnedFd) -> io::Result<Self> {
        Ok(fstat(lock).map(|stat| Self(stat.st_dev, stat.st_ino))?)
    }
}

impl StateDir {
    /// Never ends. It waits for the disk on another thread.
    pub fn repairs(
        self: Arc<Self>,
        locked: DirId,
        has_control: bool,
    ) -> impl Stream<Item = Repair> {
        stream::unfold((self, locked, has_control), |(dir, locked, has_control)| async move {
            loop {
                sleep(STORE_CHECK_INTERVAL).await;
                let own = dir.clone();
                match spawn_blocking(move || own.repair(locked, has_control)).await {
                    Ok(Ok(Some(Repair::Lock(lock)))) => {
                        let locked = DirId::of(&lock).unwrap_or(locked);
                        return Some((Repair::Lock(lock), (dir, locked, false)));
                    }
                    Ok(Ok(Some(control))) => return Some((control, (dir, locked, true))),
                    // The store reports a directory that cannot be had.
                    _ => {}
                }
            }
        })
    }

    fn repair(&self, locked: DirId, has_control: bool) -> io::Result<Option<Repair>> {
        if let Some(lock) = self.lock_again(locked)? {
            return Ok(Some(Repair::Lock(lock)));
        }
        if has_control && self.path.join(CONTROL_SOCKET).try_exists()? {
            return Ok(None);
        }
        let control = self.replace_control()?;
        warn!(path = ?self.path, "made the control socket anew");
        Ok(Some(Repair::Control(control)))
    }

    /// Returns a lock if the directory is no longer the one that is locked. This blocks.
    pub fn lock_again(&self, locked: DirId) -> io::Result<Option<OwnedFd>> {
        if self.path.metadata().is_ok_and(|dir| DirId(dir.dev(), dir.ino()) == locked) {
            return Ok(None);
        }
        self.create()?;
        let dir = File::open(&self.path)?;
        dir.try_lock()?;
        warn!(path = ?self.path, "the state directory was deleted or replaced; locked it anew");
        Ok(Some(dir.into()))
    }
}
