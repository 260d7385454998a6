//! How registrations and stored changes begin and end the merging for an application.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::AppMerger;
use super::app::End;
use super::common::MergeError;
use super::records::{FinalizedRecord, MergerRecord};
use crate::limits::Holding;
use crate::limits::push::APP_ID_BYTES_MAX;
use crate::shuffle::{RegisterError, Shuffle};
use crate::state::Change;
use crate::wire::{MERGER_ID, MergeDir, RegisterExecutor};

impl Shuffle {
    /// The record of the merge directories that a registration names, if they are news.
    pub(in crate::shuffle) fn merger_for(
        &self,
        r: &RegisterExecutor,
    ) -> Result<Option<Change>, RegisterError> {
        let named =
            self.merger.check_on().map_or(Ok(None), |()| MergeDir::parse(&r.shuffle_manager));
        let is_news = |dir: &MergeDir| {
            self.merger.app(&r.app_id).ok().is_none_or(|current| current.attempt < dir.attempt)
        };
        Ok(named.map_err(RegisterError::Push)?.filter(is_news).map(|MergeDir { name, attempt }| {
            let sibling = |dir| Path::new(dir).with_file_name(&name).to_string_lossy().into_owned();
            let (dirs, sub_dirs) =
                (r.local_dirs.iter().map(sibling).collect(), r.sub_dirs_per_local_dir);
            Change::put(&MergerRecord { app: r.app_id.clone(), attempt, dirs, sub_dirs })
        }))
    }

    /// An attempt's first registration fixes its directories. Directories that cannot be used cost
    /// the application its merging alone, where a refusal would stop its executors.
    fn add_merger(&self, record: MergerRecord) -> Option<Arc<AppMerger>> {
        let app_id = record.app.clone();
        let added = self.try_add_merger(record);
        added.unwrap_or_else(|cause| {
            tracing::warn!(app = ?app_id, ?cause, "not merging for an application");
            None
        })
    }

    fn try_add_merger(&self, record: MergerRecord) -> Result<Option<Arc<AppMerger>>, String> {
        let MergerRecord { app: app_id, attempt, dirs, sub_dirs } = record;
        let (common, apps) = (&self.merger.common, &mut *self.merger.apps.write());
        if apps.get(&app_id).is_some_and(|current| current.attempt >= attempt) {
            return Ok(None);
        }
        if app_id.len() > APP_ID_BYTES_MAX || app_id.contains(['/', '\0']) {
            return Err("its id cannot be part of a file name".into());
        }
        if !common.state_bytes.admits_for(Holding::Small, size_of::<AppMerger>()) {
            return Err(MergeError::Full.to_string());
        }
        let registration = RegisterExecutor {
            app_id: app_id.clone(),
            exec_id: MERGER_ID.into(),
            local_dirs: dirs,
            sub_dirs_per_local_dir: sub_dirs,
            shuffle_manager: String::new(),
        };
        let mut executor = self.registry.unlisted(registration).map_err(|e| e.to_string())?;
        executor.file_prefix = format!("shuffleMerged_{app_id}");
        let app = Arc::new(AppMerger::new(common.clone(), executor.into(), attempt));
        if let Some(earlier) = apps.insert(app_id, app.clone()) {
            self.retire_merger(earlier, End::Superseded);
        }
        Ok(Some(app))
    }

    fn retire_merger(&self, app: Arc<AppMerger>, end: End) {
        app.retire(end);
        self.registry.retire_unlisted(&app.executor);
        self.merger.retired.lock().push(app);
    }

    /// Makes a stored change take effect if it concerns the merger. Records may come in any order.
    pub(in crate::shuffle) fn apply_to_merger(&self, change: &Change, is_inherited: bool) {
        let early_marks = &self.merger.early_marks;
        if let Some(record) = change.puts::<MergerRecord>() {
            if let Some(app) = self.add_merger(record).filter(|_| is_inherited) {
                app.is_inherited.store(true, Relaxed);
                // The process before this one has left its open files.
                app.is_untidy.store(true, Relaxed);
                let marks = early_marks.lock().remove(&app.executor.app.id);
                marks.iter().flatten().for_each(|mark| app.restore_mark(mark));
            }
        } else if let Some(mark) = is_inherited.then(|| change.puts::<FinalizedRecord>()).flatten()
        {
            // This process's own marks only record a phase, which may have moved on since.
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
}
