//! Counting and deleting applications' files, for the operator.
//!
//! None of it runs on the disks' lanes, where it would queue with fetches. A disk has at most one
//! thread that counts and one that deletes, so a hung disk holds no more than those.

mod census;
pub mod expiry;
pub mod leases;
mod live_list;
mod orphans;
pub mod removal;
pub mod root_watch;
pub mod shuffles;
pub mod space;
pub mod sweeper;

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use parking_lot::Mutex;

pub use self::live_list::LiveList;
use crate::limits::DISKS_MAX;
use crate::operator::reports::SweeperReport;
use crate::retention::root_watch::RootWatch;
use crate::shuffle::{App, Executor};

/// The key of the executor that registered last. It rises for as long as an application gains any.
fn newest_of(executors: &[Arc<Executor>]) -> Option<u64> {
    executors.iter().map(|executor| executor.key).max()
}

pub struct Upkeep {
    /// By the disk's index.
    disks: Box<[DiskWork]>,
    sweeper: Mutex<Option<SweeperReport>>,
    /// The keys of the applications that the sweeper's list named in its last round.
    listed: Mutex<HashSet<u64>>,
    /// Whether the metrics have been read since the last count for them began.
    is_scraped: AtomicBool,
    pub roots: RootWatch,
    /// Why the files of an application whose lease has ended are still there.
    lease_problem: Mutex<Option<String>>,
}

/// A thread holds its lock for as long as it runs, though whoever asked may have given up.
#[derive(Default)]
struct DiskWork {
    counting: Arc<tokio::sync::Mutex<()>>,
    deleting: Arc<tokio::sync::Mutex<()>>,
    /// Whether the last one who asked for a count gave up waiting.
    was_late: AtomicBool,
    last_count: Arc<Mutex<Option<Arc<census::Count>>>>,
}

impl Default for Upkeep {
    fn default() -> Self {
        let disks = (0..DISKS_MAX).map(|_| DiskWork::default()).collect();
        Self {
            disks,
            sweeper: Mutex::default(),
            listed: Mutex::default(),
            is_scraped: AtomicBool::default(),
            roots: RootWatch::default(),
            lease_problem: Mutex::default(),
        }
    }
}

impl Upkeep {
    pub fn is_listed(&self, app: &App) -> bool {
        self.listed.lock().contains(&app.key)
    }

    pub fn sweeper(&self) -> Option<SweeperReport> {
        self.sweeper.lock().clone()
    }

    pub fn lease_problem(&self) -> Option<String> {
        self.lease_problem.lock().clone()
    }
}
