//! Push-based shuffle: map tasks push their blocks here, to be merged into one file a partition.
//!
//! **The bitmaps name exactly the map blocks that the bytes hold, each one whole and once.** Three
//! rules keep that true through errors, crashes and takeovers:
//!
//! - A block is appended only once all of it has arrived, and enters the bitmap once it is written.
//! - An open partition's file has a name that no other process uses, and its bitmaps are in memory.
//! - Finalizing gives the file Spark's name unless that is taken, so nothing reported ever changes.

mod app;
mod files;
mod finalize;
mod open;
mod records;
mod tidy;

use std::collections::HashMap;
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use parking_lot::{Mutex, RwLock};

pub use self::app::AppMerger;
use self::app::End;
pub use self::files::Write;
pub use self::finalize::{Finalizing, Sealed};
pub use self::open::OpenMerge;
use self::records::{FinalizedRecord, MergerRecord};
use super::{DiskId, RegisterError, Shuffle};
use crate::conf::{ConfError, SparkConf};
use crate::limits::push::{APP_ID_BYTES_MAX, DISK_BUFFER_FRACTION, OPEN_PARTITIONS_MAX};
use crate::limits::{Budget, DISKS_MAX, Holding, MemoryPlan, Reservation};
use crate::metrics::PushMetrics;
use crate::state::Change;
use crate::wire::{MERGER_ID, MergeDir, MergeRef, RegisterExecutor};

pub const IMPLEMENTATION_KEY: &str = "spark.shuffle.push.server.mergedShuffleFileManagerImpl";
pub const MERGING_IMPLEMENTATION: &str = "org.apache.spark.network.shuffle.RemoteBlockPushResolver";
pub const IDLE_IMPLEMENTATION: &str =
    "org.apache.spark.network.shuffle.NoOpMergedShuffleFileManager";
const CHUNK_SIZE_KEY: &str = "spark.shuffle.push.server.minChunkSizeInMergedShuffleFile";

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum MergeError {
    #[error(
        "Cannot handle shuffle block merge: to turn it on, set {IMPLEMENTATION_KEY} to \
         {MERGING_IMPLEMENTATION}"
    )]
    Off,
    #[error("application {0} is not registered for push-based shuffle")]
    UnknownApp(String),
    #[error("attempt {asked} is not the application's current attempt, {current}")]
    OtherAttempt { asked: i32, current: i32 },
    #[error("shuffle {0} is finalized already, or has a higher shuffleMergeId")]
    Outdated(i32),
    /// Spark's client looks for these very words, and then does not retry.
    #[error(
        "shuffle {0}: stale shuffle block fetch request as shuffle blocks of a higher \
         shuffleMergeId for the shuffle is available"
    )]
    StaleFetch(i32),
    #[error("partition {reduce_id} of shuffle {shuffle_id} is not merged and finalized here")]
    NotMerged { shuffle_id: i32, reduce_id: i32 },
    #[error("the merger has no room for more of this application's state")]
    Full,
}

impl MergeError {
    /// The label under which it is counted.
    pub fn cause(&self) -> &'static str {
        if *self == Self::Off { "unsupported" } else { "merge_refused" }
    }
}

/// What all merges share.
struct Common {
    /// Set if merging is on.
    chunk_bytes_min: OnceLock<u64>,
    state_bytes: Arc<Budget>,
    open_partitions: Arc<Budget>,
    buffer_bytes: Arc<Budget>,
    disk_buffer_bytes: Box<[Arc<Budget>]>,
}

impl Common {
    fn new(memory: &MemoryPlan) -> Self {
        let for_disk = |_| Budget::new(memory.pushes / DISK_BUFFER_FRACTION);
        Self {
            chunk_bytes_min: OnceLock::new(),
            state_bytes: Budget::new(memory.merges),
            open_partitions: Budget::new(OPEN_PARTITIONS_MAX),
            buffer_bytes: Budget::new(memory.pushes),
            disk_buffer_bytes: (0..DISKS_MAX).map(for_disk).collect(),
        }
    }
}

/// Every application's merges. Never touches a disk. With merging off it takes nothing new, and
/// still serves and clears away what an earlier process merged.
pub struct Merger {
    common: Arc<Common>,
    apps: RwLock<HashMap<String, Arc<AppMerger>>>,
    /// Attempts that have ended, until their files have been seen to.
    retired: Mutex<Vec<Arc<AppMerger>>>,
    /// Stored marks that were read before their application's own record.
    early_marks: Mutex<HashMap<String, Vec<FinalizedRecord>>>,
}

impl Merger {
    pub fn new(memory: &MemoryPlan) -> Self {
        Self {
            common: Arc::new(Common::new(memory)),
            apps: RwLock::default(),
            retired: Mutex::default(),
            early_marks: Mutex::default(),
        }
    }

    /// Turns merging on if Spark's settings say so.
    pub fn configure(&self, conf: &SparkConf) -> Result<(), ConfError> {
        match conf.get(IMPLEMENTATION_KEY).map(str::trim) {
            Some(MERGING_IMPLEMENTATION) => {
                let chunk_bytes_min = conf.bytes(CHUNK_SIZE_KEY)?.unwrap_or(2 << 20);
                let _ = self.common.chunk_bytes_min.set(chunk_bytes_min);
                tracing::info!(chunk_bytes_min, "merging pushed blocks");
                Ok(())
            }
            Some(IDLE_IMPLEMENTATION) | None => Ok(()),
            Some(_) => {
                let why = format_args!("must be {MERGING_IMPLEMENTATION} or {IDLE_IMPLEMENTATION}");
                Err(conf.invalid(IMPLEMENTATION_KEY, why))
            }
        }
    }

    pub fn check_on(&self) -> Result<(), MergeError> {
        self.common.chunk_bytes_min.get().map(drop).ok_or(MergeError::Off)
    }

    pub fn app(&self, app_id: &str) -> Result<Arc<AppMerger>, MergeError> {
        match self.apps.read().get(app_id) {
            Some(app) => Ok(app.clone()),
            None => self.check_on().and(Err(MergeError::UnknownApp(app_id.into()))),
        }
    }

    /// The application that `merge` belongs to, if that attempt is its current one.
    pub fn attempt(&self, merge: &MergeRef) -> Result<Arc<AppMerger>, MergeError> {
        let app = self.app(&merge.app_id)?;
        if app.attempt != merge.attempt {
            return Err(MergeError::OtherAttempt { asked: merge.attempt, current: app.attempt });
        }
        Ok(app)
    }

    pub fn apps(&self) -> Vec<Arc<AppMerger>> {
        self.apps.read().values().cloned().collect()
    }

    /// The attempts that have ended since this was last asked.
    pub fn take_retired(&self) -> Vec<Arc<AppMerger>> {
        std::mem::take(&mut self.retired.lock())
    }

    /// Has its directories tidied again at the next sweep, since a disk did not allow it now.
    pub fn tidy_later(&self, app: &Arc<AppMerger>) {
        if !app.is_untidy.swap(true, Relaxed) && app.state.lock().end.is_some() {
            self.retired.lock().push(app.clone());
        }
    }

    /// Room for a whole block in the queue for `disk`, if there is any.
    pub fn reserve_queue(&self, disk: DiskId, bytes: usize) -> Option<Reservation> {
        let queue = &self.common.disk_buffer_bytes[disk.index()];
        queue.has_room().then(|| queue.reserve(bytes))
    }

    /// Whether connections should hold as few blocks for `disk` as they can.
    pub fn is_under_pressure(&self, disk: DiskId) -> bool {
        [&self.common.buffer_bytes, &self.common.disk_buffer_bytes[disk.index()]]
            .iter()
            .any(|budget| budget.used() > budget.limit() / 4)
    }

    /// The budgets for pushed blocks, and for bitmaps and marks.
    pub fn budgets(&self) -> (&Budget, &Budget) {
        (&self.common.buffer_bytes, &self.common.state_bytes)
    }

    pub fn sample(&self, metrics: &PushMetrics) {
        metrics.buffer_bytes.set(self.common.buffer_bytes.used() as i64);
        metrics.state_bytes.set(self.common.state_bytes.used() as i64);
        metrics.open_partitions.set(self.common.open_partitions.used() as i64);
    }
}

impl Shuffle {
    /// The record of the merge directories that a registration names, if they are news.
    pub(super) fn merger_for(&self, r: &RegisterExecutor) -> Result<Option<Change>, RegisterError> {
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
}
