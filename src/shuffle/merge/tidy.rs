//! Deleting the merged files that nobody will read.
//!
//! It goes by what the directories hold, so it also finds what an earlier process left behind.

use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use nix::dir::Dir;
use nix::fcntl::OFlag;
use nix::unistd::{UnlinkatFlags, unlinkat};
use tokio::sync::{Mutex, MutexGuard};

use super::AppMerger;
use super::app::{End, Phase};
use super::open::open_extension;
use crate::shuffle::{ReadError, Shuffle, beneath};

/// Lets one pass over a directory run, and one wait. The one that waits stands for all later ones.
#[derive(Default)]
pub(super) struct DirTurn {
    is_awaited: AtomicBool,
    running: Mutex<()>,
}

impl AppMerger {
    /// Whether anything may have become garbage since this was last asked.
    pub fn take_untidy(&self) -> bool {
        self.is_untidy.swap(false, Relaxed)
    }

    /// Waits for the right to tidy a directory. `None` if a pass is already waiting.
    pub async fn tidy_turn(&self, dir_index: usize) -> Option<MutexGuard<'_, ()>> {
        let turn = &self.dir_turns[dir_index];
        if turn.is_awaited.swap(true, Relaxed) {
            return None;
        }
        let running = turn.running.lock().await;
        turn.is_awaited.store(false, Relaxed);
        Some(running)
    }

    /// Blocks on that directory's disk. Deletes only files with the names that this application's
    /// merges give them, since the directory is whichever its executor named.
    pub fn tidy(&self, dir_index: usize, shuffle: &Shuffle) -> Result<(), ReadError> {
        let registration = &self.executor.registration;
        let end = self.state.lock().end;
        let current = shuffle.merger.app(&registration.app_id);
        let shared = |current: &AppMerger| {
            current.executor.registration.local_dirs.contains(&registration.local_dirs[dir_index])
        };
        if end.is_some() && current.is_ok_and(|current| shared(&current)) {
            return Ok(());
        }
        let dir = &self.executor.dirs()[dir_index];
        let path = shuffle.disks[dir.disk].resolve()?.join(&dir.relative);
        // Only a directory that Spark made for one attempt is certain to be nobody else's.
        let name = path.file_name().unwrap_or_default();
        let is_own =
            end == Some(End::Superseded) && *name == *format!("merge_manager_{}", self.attempt);
        let is_sub_dir = |name: &str| u32::from_str_radix(name, 16).is_ok();
        let (merge_dir, sub_dirs) = list(&path, is_sub_dir)?;
        let mut result = Ok(());
        for sub_dir in sub_dirs {
            result = result.and(self.tidy_sub_dir(&path.join(&sub_dir)));
            if is_own {
                let _ = unlinkat(&merge_dir, sub_dir.as_str(), UnlinkatFlags::RemoveDir);
            }
        }
        if let (true, Some(parent)) = (is_own, path.parent()) {
            let _ = unlinkat(beneath::open_dir(parent)?, name, UnlinkatFlags::RemoveDir);
        }
        result
    }

    fn tidy_sub_dir(&self, path: &Path) -> Result<(), ReadError> {
        let (dir, garbage) = list(path, |name| self.is_garbage(name) == Some(true))?;
        garbage.iter().try_for_each(|name| {
            match unlinkat(&dir, name.as_str(), UnlinkatFlags::NoRemoveDir) {
                Ok(()) | Err(nix::Error::ENOENT | nix::Error::EISDIR) => Ok(()),
                Err(nix::Error::EACCES | nix::Error::EPERM) => Err(ReadError::denied(path)),
                Err(errno) => Err(ReadError::of(&path.join(name), errno)),
            }
        })
    }

    /// `None` for a file that is not this application's. What is garbage once stays garbage.
    fn is_garbage(&self, name: &str) -> Option<bool> {
        let ids = name.strip_prefix(&self.executor.file_prefix)?.strip_prefix('_')?;
        let (ids, extension) = ids.split_once('.')?;
        let ids: Vec<i32> = ids.split('_').map(|id| id.parse().ok()).collect::<Option<_>>()?;
        let [shuffle_id, merge_id, reduce_id] = ids.try_into().ok()?;
        let is_open = extension.ends_with(".open");
        if !is_open && !matches!(extension, "data" | "index" | "meta") {
            return None;
        }
        let state = self.state.lock();
        if state.end.is_some() || (is_open && extension != open_extension(self.token)) {
            return Some(true);
        }
        let merge = state.shuffles.get(&shuffle_id)?;
        Some(match &merge.phase {
            _ if merge_id != merge.id => merge_id < merge.id,
            Phase::Finalized(partitions) => !partitions.contains(reduce_id as u32),
            Phase::Open(_) | Phase::Finalizing => false,
        })
    }
}

/// A directory, and those of its entries that are wanted.
fn list(path: &Path, wanted: impl Fn(&str) -> bool) -> Result<(OwnedFd, Vec<String>), ReadError> {
    let list = || {
        let mut dir = Dir::from_fd(beneath::open(path, OFlag::O_RDONLY | OFlag::O_DIRECTORY)?)?;
        let mut names = Vec::new();
        for entry in dir.iter() {
            names.extend(entry?.file_name().to_str().ok().filter(|n| wanted(n)).map(String::from));
        }
        Ok::<_, nix::Error>(names)
    };
    Ok((beneath::open_dir(path)?, list().map_err(|errno| ReadError::of(path, errno))?))
}
