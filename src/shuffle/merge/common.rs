//! What all merges share: their budgets, and the ways in which they refuse.

use std::sync::{Arc, OnceLock};

use crate::limits::push::{DISK_BUFFER_FRACTION, OPEN_PARTITIONS_MAX};
use crate::limits::{Budget, DISKS_MAX, MemoryPlan};

pub const IMPLEMENTATION_KEY: &str = "spark.shuffle.push.server.mergedShuffleFileManagerImpl";
pub const MERGING_IMPLEMENTATION: &str = "org.apache.spark.network.shuffle.RemoteBlockPushResolver";
pub const IDLE_IMPLEMENTATION: &str =
    "org.apache.spark.network.shuffle.NoOpMergedShuffleFileManager";
pub(super) const CHUNK_SIZE_KEY: &str = "spark.shuffle.push.server.minChunkSizeInMergedShuffleFile";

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

pub(super) struct Common {
    /// Set if merging is on.
    pub chunk_bytes_min: OnceLock<u64>,
    pub state_bytes: Arc<Budget>,
    pub open_partitions: Arc<Budget>,
    pub buffer_bytes: Arc<Budget>,
    pub disk_buffer_bytes: Box<[Arc<Budget>]>,
}

impl Common {
    pub(super) fn new(memory: &MemoryPlan) -> Self {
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
