//! Spark's files and who wrote them. What touches a disk here blocks, so the loops never call it.

mod absent;
pub mod adoptions;
pub mod app_leases;
mod beneath;
pub mod checksum;
pub mod copies;
mod disks;
mod error;
mod index;
pub mod index_cache;
pub mod listing;
mod locate;
pub mod merge;
mod open_files;
pub mod placement;
mod proof;
mod registry;
mod removal;
pub mod tree;

use std::path::PathBuf;
use std::sync::Arc;

use adoptions::Adoptions;
use app_leases::AppLeases;
pub use beneath::{FileIdentity, Stamp};
pub use disks::{Disk, DiskId, Disks};
pub use error::ReadError;
pub use index::Settling;
use index_cache::IndexCache;
pub use locate::{Block, Locator, Lookup, Segment};
use merge::Merger;
pub use open_files::{Caching, OpenFile};
pub use registry::{App, Confinement, Executor, RegisterError, Registry};

use crate::limits::{MemoryPlan, memory_limit_bytes};

pub struct ShuffleOptions {
    /// The roots that registered directories must lie under, one for each disk.
    pub roots: Vec<PathBuf>,
    pub index_cache_bytes: u64,
}

/// What all cores share.
pub struct Shuffle {
    pub disks: Arc<Disks>,
    pub registry: Registry,
    pub app_leases: AppLeases,
    pub adoptions: Adoptions,
    pub indexes: IndexCache,
    pub merger: Merger,
    pub memory: MemoryPlan,
    settling: Settling,
}

impl Shuffle {
    pub fn new(options: ShuffleOptions) -> Arc<Self> {
        Self::with_settling(options, Settling::default())
    }

    pub fn with_settling(options: ShuffleOptions, settling: Settling) -> Arc<Self> {
        Self::within(memory_limit_bytes(), options, settling)
    }

    /// For a process that has this much memory.
    pub fn within(memory_bytes: u64, options: ShuffleOptions, settling: Settling) -> Arc<Self> {
        let memory = MemoryPlan::within(memory_bytes, options.index_cache_bytes);
        if (memory.index_cache as u64) < options.index_cache_bytes {
            let bytes = memory.index_cache;
            tracing::warn!(bytes, "the index cache is cut to a quarter of faro's memory");
        }
        let disks = Arc::new(Disks::new(&options.roots));
        Arc::new(Self {
            registry: Registry::new(disks.clone(), memory.registrations),
            app_leases: AppLeases::new(disks.clone()),
            adoptions: Adoptions::default(),
            disks,
            indexes: IndexCache::new(memory.index_cache as u64),
            merger: Merger::new(&memory),
            memory,
            settling,
        })
    }

    /// Drops the cached indexes of executors that were removed or registered anew.
    pub fn drop_retired_indexes(&self) {
        let retired = self.registry.take_retired();
        if !retired.is_empty() {
            self.indexes.retain(|key| !retired.contains(&key.executor));
        }
    }
}
