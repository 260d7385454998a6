//! Whether each root is there and open to faro, and how full it is.

use std::collections::HashMap;
use std::io;
use std::path::Path;
use std::sync::Arc;

use futures_util::future::join_all;
use nix::sys::statvfs::statvfs;

use crate::lanes::Work;
use crate::limits::operations::ROOT_LOOK_DEADLINE;
use crate::metrics::DiskSpace;
use crate::rpc::Shared;
use crate::shuffle::{Disk, DiskId};
use crate::sync::Mutex;

#[derive(Clone)]
pub enum RootFault {
    Missing,
    Unreadable(String),
}

impl RootFault {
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

/// Some file systems give no size.
type Look = Result<Option<DiskSpace>, RootFault>;

/// Blocks.
fn look_at(root: &Path) -> Look {
    let stat = root.join(".").metadata().map(|_| statvfs(root).ok());
    let stat = stat.map_err(|error| match error.kind() {
        io::ErrorKind::NotFound => RootFault::Missing,
        _ => RootFault::Unreadable(error.to_string()),
    })?;
    Ok(stat.filter(|stat| stat.blocks() > 0).map(|stat| {
        let bytes = |blocks| stat.fragment_size().saturating_mul(blocks);
        DiskSpace { free_bytes: bytes(stat.blocks_available()), size_bytes: bytes(stat.blocks()) }
    }))
}

pub struct Roots {
    shared: Arc<Shared>,
    last: Mutex<HashMap<DiskId, Look>>,
}

impl Roots {
    pub(super) fn new(shared: Arc<Shared>) -> Self {
        Self { shared, last: Mutex::default() }
    }

    /// For a root that does not answer in time, the last answer stands.
    pub async fn refresh(&self) {
        let looks = self.shared.shuffle().disks.iter().map(|disk| {
            let (disk, root) = (disk.id(), disk.path().to_owned());
            let job = move || Ok((disk, look_at(&root)));
            self.shared.lanes.run(disk, Work::upkeep(ROOT_LOOK_DEADLINE), job)
        });
        let looks = join_all(looks).await;
        self.last.lock().extend(looks.into_iter().flatten());
    }

    /// `None` for a fenced disk, which is no longer looked at.
    pub fn last(&self, disk: &Disk) -> Option<Look> {
        self.last.lock().get(&disk.id()).filter(|_| !disk.is_fenced()).cloned()
    }
}
