//! What the merger keeps in the state store. Open merges are not kept: they start again.

use std::sync::atomic::Ordering::Relaxed;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde::{Deserialize, Serialize};

use super::AppMerger;
use super::app::{End, Phase};
use crate::shuffle::Shuffle;
use crate::state::{Change, Record, Store};
use crate::wire::{Reader, Writer};

/// An application attempt's merge directories.
#[derive(Serialize, Deserialize)]
pub struct MergerRecord {
    pub app: String,
    pub attempt: i32,
    pub dirs: Vec<String>,
    pub sub_dirs: i32,
}

impl Record for MergerRecord {
    const KIND: &str = "merger";

    fn app(&self) -> Option<&str> {
        Some(&self.app)
    }

    fn key(&self) -> String {
        String::new()
    }
}

/// A shuffle that takes no more blocks under this merge id.
#[derive(Serialize, Deserialize, PartialEq)]
pub struct FinalizedRecord {
    app: String,
    attempt: i32,
    shuffle: i32,
    merge: i32,
    /// The reduce ids that the driver was told of: a portable Roaring bitmap, in Base64.
    partitions: String,
}

impl Record for FinalizedRecord {
    const KIND: &str = "finalized";

    fn app(&self) -> Option<&str> {
        Some(&self.app)
    }

    fn key(&self) -> String {
        format!("{}/{}", self.attempt, self.shuffle)
    }
}

impl AppMerger {
    pub fn record(&self) -> MergerRecord {
        let registration = &self.executor.registration;
        MergerRecord {
            app: registration.app_id.clone(),
            attempt: self.attempt,
            dirs: registration.local_dirs.clone(),
            sub_dirs: registration.sub_dirs_per_local_dir,
        }
    }

    fn mark(&self, shuffle: i32, merge: i32, partitions: String) -> FinalizedRecord {
        let app = self.executor.app.id.clone();
        FinalizedRecord { app, attempt: self.attempt, shuffle, merge, partitions }
    }

    /// `None` unless the shuffle is finalized or removed.
    pub fn finalized_record(&self, shuffle_id: i32) -> Option<FinalizedRecord> {
        let state = self.state.lock();
        let merge = state.shuffles.get(&shuffle_id).filter(|_| state.end.is_none())?;
        let Phase::Finalized(partitions) = &merge.phase else { return None };
        let mut bitmap = Vec::new();
        bitmap.put_bitmap(partitions);
        Some(self.mark(shuffle_id, merge.id, BASE64_STANDARD.encode(bitmap)))
    }

    fn forget_marks(&self) -> Vec<Change> {
        let forget = |shuffle: &i32| Change::remove(&self.mark(*shuffle, 0, String::new()));
        self.state.lock().shuffles.keys().map(forget).collect()
    }

    /// The changes that remove its marks, if a later attempt has taken its place.
    pub fn forget_if_superseded(&self) -> Vec<Change> {
        let end = self.state.lock().end;
        if end == Some(End::Superseded) { self.forget_marks() } else { Vec::new() }
    }

    /// A mark that cannot be read still keeps late pushes out.
    fn restore_mark(&self, mark: &FinalizedRecord) {
        if mark.attempt == self.attempt {
            let bitmap = BASE64_STANDARD.decode(&mark.partitions).unwrap_or_default();
            let partitions = Reader::new(&bitmap).bitmap("partitions").unwrap_or_default();
            self.restore(mark.shuffle, mark.merge, partitions);
        }
    }
}

impl Shuffle {
    /// Makes a stored change take effect if it concerns the merger. Records may come in any order.
    pub fn apply_to_merger(&self, change: &Change) {
        let early_marks = &self.merger.early_marks;
        if let Some(record) = change.puts::<MergerRecord>() {
            if let Some(app) = self.add_merger(record) {
                app.is_stored.store(true, Relaxed);
                app.is_inherited.store(true, Relaxed);
                // The process before this one has left its open files.
                app.is_untidy.store(true, Relaxed);
                let marks = early_marks.lock().remove(&app.executor.app.id);
                marks.iter().flatten().for_each(|mark| app.restore_mark(mark));
            }
        } else if let Some(mark) = change.puts::<FinalizedRecord>() {
            match self.merger.app(&mark.app) {
                Ok(app) if app.attempt >= mark.attempt => app.restore_mark(&mark),
                _ => early_marks.lock().entry(mark.app.clone()).or_default().push(mark),
            }
        } else if let Some(app) = change.removes::<MergerRecord>().and_then(|id| id.app.as_ref()) {
            self.remove_merger(app);
        } else if let Change::RemoveApp { app } = change {
            self.remove_merger(app);
        }
    }

    fn remove_merger(&self, app_id: &str) {
        self.merger.early_marks.lock().remove(app_id);
        if let Some(app) = self.merger.apps.write().remove(app_id) {
            self.retire_merger(app, End::AppEnded);
        }
    }

    /// An application's merges end with its last executor. Outside YARN its merge directories can
    /// be shared with others, and so say nothing.
    pub fn expire_mergers(&self, store: &Store) {
        // Under this lock, so that an executor that registers meanwhile gets a new merger.
        self.merger.apps.write().retain(|app_id, app| {
            if self.registry.has_executors(app_id) {
                return true;
            }
            let mut changes = app.forget_marks().into_iter().chain([Change::remove(&app.record())]);
            let forgotten = changes.try_for_each(|change| store.save_later(change));
            forgotten.map(|()| self.retire_merger(app.clone(), End::AppEnded)).is_err()
        });
    }
}
