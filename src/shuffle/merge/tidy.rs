//! Deleting the merged files that nobody will read.
//!
//! It goes by what the directories hold, so it also finds what an earlier process left behind.

use std::sync::atomic::Ordering::Relaxed;

use tokio::sync::MutexGuard;

use super::AppMerger;
use super::app::{End, Phase};
use super::open::open_extension;
use crate::shuffle::layout::name_of;
use crate::shuffle::walk::Step;
use crate::shuffle::{ReadError, Shuffle};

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
        let (end, place) = (self.state.lock().end, self.executor.place(dir_index));
        let is_shared = |current: &AppMerger| current.executor.places().any(|each| each == place);
        if end.is_some() && shuffle.merger.app(&self.executor.app.id).is_ok_and(|a| is_shared(&a)) {
            return Ok(());
        }
        // Only a directory that Spark made for one attempt is certain to be nobody else's.
        let is_own = end == Some(End::Superseded)
            && name_of(&place.1) == format!("merge_manager_{}", self.attempt);
        let for_dirs = if is_own { Step::Delete } else { Step::Keep };
        let walked = shuffle.disks[place.0].walk(&place.1, |entry| match entry.depth {
            0 => for_dirs,
            1 if entry.is_dir() && u32::from_str_radix(entry.name(), 16).is_ok() => for_dirs,
            2 if !entry.is_dir() && self.is_garbage(entry.name()) == Some(true) => Step::Delete,
            _ => Step::Skip,
        });
        walked.map(drop)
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
