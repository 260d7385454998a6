//! What the merger keeps in the state store. Open merges are not kept: they start again.

use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde::{Deserialize, Serialize};

use super::AppMerger;
use super::app::{End, Phase};
use crate::state::{Change, record};
use crate::wire::{Reader, Writer};

/// An application attempt's merge directories.
#[derive(Serialize, Deserialize)]
pub struct MergerRecord {
    pub app: String,
    pub attempt: i32,
    pub dirs: Vec<String>,
    pub sub_dirs: i32,
}

record!(MergerRecord, "merger", app: app);

/// A shuffle that takes no more blocks under this merge id.
#[derive(Serialize, Deserialize, PartialEq)]
pub struct FinalizedRecord {
    pub app: String,
    pub attempt: i32,
    shuffle: i32,
    merge: i32,
    /// The reduce ids that the driver was told of: a portable Roaring bitmap, in Base64.
    partitions: String,
}

record!(FinalizedRecord, "finalized", app: app, key: |r| format!("{}/{}", r.attempt, r.shuffle));

impl AppMerger {
    /// What to commit so that it ends, and its files go.
    pub fn forget(&self) -> Vec<Change> {
        let app = self.executor.app.id.clone();
        let record = MergerRecord { app, attempt: self.attempt, dirs: Vec::new(), sub_dirs: 0 };
        self.forget_marks().into_iter().chain([Change::remove(&record)]).collect()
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
    pub(super) fn restore_mark(&self, mark: &FinalizedRecord) {
        if mark.attempt == self.attempt {
            let bitmap = BASE64_STANDARD.decode(&mark.partitions).unwrap_or_default();
            let partitions = Reader::new(&bitmap).bitmap("partitions").unwrap_or_default();
            self.restore(mark.shuffle, mark.merge, partitions);
        }
    }
}
