//! Push-based shuffle: map tasks push their blocks here, to be merged into one file a partition.
//!
//! **The bitmaps name exactly the map blocks that the bytes hold, each one whole and once.** Three
//! rules keep that true through errors, crashes and takeovers:
//!
//! - A block is appended only once all of it has arrived, and enters the bitmap once it is written.
//! - An open partition's file has a name that no other process uses, and its bitmaps are in memory.
//! - Finalizing gives the file Spark's name unless that is taken, so nothing reported ever changes.

mod app;
mod changes;
mod common;
mod files;
mod finalize;
mod open;
mod records;
mod tidy;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

pub use self::app::AppMerger;
use self::common::{CHUNK_SIZE_KEY, Common};
pub use self::common::{
    IDLE_IMPLEMENTATION, IMPLEMENTATION_KEY, MERGING_IMPLEMENTATION, MergeError,
};
pub use self::files::Write;
pub use self::finalize::{Finalizing, Sealed};
pub use self::open::OpenMerge;
use self::records::FinalizedRecord;
use super::DiskId;
use crate::conf::{ConfError, SparkConf};
use crate::limits::{Budget, MemoryPlan, Reservation};
use crate::metrics::PushMetrics;
use crate::sync::{Mutex, RwLock};
use crate::wire::MergeRef;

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
