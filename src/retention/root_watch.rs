//! Whether each root is there and open to faro, and how full it is. It is looked at only when
//! somebody asks.

use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::{io, thread};

use nix::sys::statvfs::statvfs;
use parking_lot::Mutex;

use crate::limits::DISKS_MAX;
use crate::limits::operations::ROOT_LOOK_DEADLINE;
use crate::metrics::DiskSpace;
use crate::shuffle::{Disk, Disks};

#[derive(Clone)]
pub enum RootFault {
    Missing,
    Unreadable(String),
}

impl RootFault {
    /// Blocks. faro never lists a root, so it needs only to enter it.
    pub fn of(root: &Path) -> Option<Self> {
        root.join(".").metadata().err().map(|error| match error.kind() {
            io::ErrorKind::NotFound => Self::Missing,
            _ => Self::Unreadable(error.to_string()),
        })
    }

    pub fn state(&self) -> &'static str {
        match self {
            Self::Missing => "missing",
            Self::Unreadable(_) => "unreadable",
        }
    }

    pub fn describe(&self, root: &Path) -> String {
        let root = root.display();
        match self {
            Self::Missing => format!(
                "{root} does not exist; mount or create it, or if it is gone for good run: faro \
                 fence {root}"
            ),
            Self::Unreadable(cause) => {
                format!("faro cannot enter {root}: {cause}; run faro doctor")
            }
        }
    }
}

/// Blocks. Some file systems give no size.
fn space_of(root: &Path) -> Option<DiskSpace> {
    let stat = statvfs(root).ok()?;
    let bytes = |blocks| stat.fragment_size().saturating_mul(blocks);
    let (free_bytes, size_bytes) = (bytes(stat.blocks_available()), bytes(stat.blocks()));
    (size_bytes > 0).then_some(DiskSpace { free_bytes, size_bytes })
}

/// The last look at each root, by the disk's index.
pub struct RootWatch(Box<[Arc<Look>]>);

#[derive(Default)]
struct Look {
    /// A root that hangs holds one thread, however often it is asked about.
    is_under_way: AtomicBool,
    fault: Mutex<Option<RootFault>>,
    space: Mutex<Option<DiskSpace>>,
}

impl Default for RootWatch {
    fn default() -> Self {
        Self((0..DISKS_MAX).map(|_| Arc::default()).collect())
    }
}

impl RootWatch {
    /// Looks again at each root that is not fenced. It blocks for a bounded time.
    pub fn refresh(&self, disks: &Disks) {
        let (looking, all_done) = mpsc::channel::<()>();
        for disk in disks.iter().filter(|disk| !disk.is_fenced()) {
            let look = &self.0[disk.id().index()];
            if look.is_under_way.swap(true, Ordering::AcqRel) {
                continue;
            }
            let (shared, root, looking) = (look.clone(), disk.path().to_owned(), looking.clone());
            let started = thread::Builder::new().name("faro-look".into()).spawn(move || {
                let fault = RootFault::of(&root);
                *shared.fault.lock() = fault;
                let space = space_of(&root);
                *shared.space.lock() = space;
                shared.is_under_way.store(false, Ordering::Release);
                drop(looking);
            });
            if started.is_err() {
                look.is_under_way.store(false, Ordering::Release);
            }
        }
        drop(looking);
        let _ = all_done.recv_timeout(ROOT_LOOK_DEADLINE);
    }

    /// `None` for a fenced disk too, which is no longer looked at.
    pub fn space(&self, disk: &Disk) -> Option<DiskSpace> {
        self.0[disk.id().index()].space.lock().filter(|_| !disk.is_fenced())
    }

    /// In the order of the disks.
    pub fn faults(&self) -> impl Iterator<Item = Option<RootFault>> {
        self.0.iter().map(|look| look.fault.lock().clone())
    }
}
