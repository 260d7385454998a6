//! The local roots. Each counts as one disk, as it does in Spark.

use std::ops::Index;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock, Weak, mpsc};

use parking_lot::Mutex;

use super::ReadError;
use super::open_files::{FileCount, OpenFiles};
use crate::limits::service::ROOT_RETRY_INTERVAL;
use crate::limits::{DISKS_MAX, ROOT_RESOLVE_DEADLINE};
use crate::metrics::DiskMeter;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct DiskId(u16);

impl DiskId {
    pub fn index(self) -> usize {
        self.0.into()
    }
}

pub struct Disk {
    id: DiskId,
    path: PathBuf,
    /// The root with its links resolved, which is how executors spell it.
    resolved: OnceLock<PathBuf>,
    /// What it will resolve to once Spark has created it, going by the part that exists.
    expected: Mutex<Option<PathBuf>>,
    fenced: AtomicBool,
    pub files: OpenFiles,
    pub meter: Arc<DiskMeter>,
}

impl Disk {
    pub fn id(&self) -> DiskId {
        self.id
    }

    /// The root as the operator gave it.
    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn is_fenced(&self) -> bool {
        self.fenced.load(Ordering::Relaxed)
    }

    pub fn set_fenced(&self, fenced: bool) {
        self.fenced.store(fenced, Ordering::Relaxed);
    }

    /// Blocks. A root that does not exist yet is resolved once it does.
    pub fn resolve(&self) -> Result<&Path, ReadError> {
        if let Some(resolved) = self.resolved.get() {
            return Ok(resolved);
        }
        let resolved =
            self.path.canonicalize().map_err(|error| ReadError::of(&self.path, error))?;
        Ok(self.resolved.get_or_init(|| resolved))
    }

    pub fn is_resolved(&self) -> bool {
        self.resolved.get().is_some()
    }

    /// Blocks. Returns whether the root exists. A registration cannot wait for the disk, and comes
    /// right after Spark has created the root, so its spelling must be known beforehand.
    fn resolve_or_foresee(&self) -> bool {
        let exists = self.resolve().is_ok();
        if !exists {
            let through =
                |dir: &Path| Some(dir.canonicalize().ok()?.join(self.path.strip_prefix(dir).ok()?));
            let expected = self.path.ancestors().find_map(through);
            *self.expected.lock() = expected;
        }
        exists
    }

    fn strip<'a>(&self, path: &'a Path) -> Option<&'a Path> {
        let resolved = match self.resolved.get() {
            Some(root) => path.strip_prefix(root).ok(),
            None => self.expected.lock().as_ref().and_then(|root| path.strip_prefix(root).ok()),
        };
        resolved.or_else(|| path.strip_prefix(&self.path).ok())
    }
}

/// Keeps trying, since a link or a mount on the way to the root may be yet to come.
fn resolve_once_there(disk: &Weak<Disk>) {
    while disk.upgrade().is_some_and(|disk| !disk.resolve_or_foresee()) {
        std::thread::sleep(ROOT_RETRY_INTERVAL);
    }
}

/// Roots can be added and are never removed, so looking one up takes no lock.
pub struct Disks {
    slots: Box<[OnceLock<Arc<Disk>>]>,
    adding: Mutex<()>,
    pub open_files: Arc<FileCount>,
}

impl Disks {
    pub(super) fn new(roots: &[PathBuf]) -> Self {
        let disks = Self {
            slots: (0..DISKS_MAX).map(|_| OnceLock::new()).collect(),
            adding: Mutex::default(),
            open_files: Arc::default(),
        };
        disks.add_all(roots);
        disks
    }

    /// Adds a root, waiting a bounded time for it to resolve. `None` when there are too many.
    pub fn add(&self, root: impl Into<PathBuf>) -> Option<DiskId> {
        self.add_all(&[root.into()]).pop()
    }

    fn add_all(&self, roots: &[PathBuf]) -> Vec<DiskId> {
        let (resolving, all_resolved) = mpsc::channel::<()>();
        let mut ids = Vec::new();
        for root in roots {
            let Some((disk, is_new)) = self.insert(root) else {
                tracing::error!(?root, "ignoring a local directory: the limit is {DISKS_MAX}");
                continue;
            };
            ids.push(disk.id);
            let resolving = resolving.clone();
            // On a thread of its own, since a hung disk must not keep faro from starting.
            let _ = std::thread::Builder::new().name("faro-resolve".into()).spawn(move || {
                disk.resolve_or_foresee();
                let weak = Arc::downgrade(&disk);
                drop((disk, resolving));
                if is_new {
                    resolve_once_there(&weak);
                }
            });
        }
        drop(resolving);
        let _ = all_resolved.recv_timeout(ROOT_RESOLVE_DEADLINE);
        ids
    }

    /// Also returns whether the root is new.
    fn insert(&self, root: &Path) -> Option<(Arc<Disk>, bool)> {
        let path = std::path::absolute(root).unwrap_or_else(|_| root.into());
        let _adding = self.adding.lock();
        let known = self.find(&path);
        let id = known.unwrap_or(DiskId(self.iter().count() as u16));
        let disk = self.slots.get(id.index())?.get_or_init(|| {
            Arc::new(Disk {
                id,
                path,
                resolved: OnceLock::new(),
                expected: Mutex::default(),
                fenced: AtomicBool::new(false),
                files: OpenFiles::new(id, self.open_files.clone()),
                meter: Arc::default(),
            })
        });
        Some((disk.clone(), known.is_none()))
    }

    pub fn iter(&self) -> impl Iterator<Item = &Disk> {
        self.slots.iter().map_while(|slot| slot.get().map(Arc::as_ref))
    }

    /// The disk whose root is exactly `root`.
    pub fn find(&self, root: &Path) -> Option<DiskId> {
        self.containing(root).filter(|(_, rest)| rest.as_os_str().is_empty()).map(|(id, _)| id)
    }

    /// The innermost root that `path` lies under, judged by its text, and the rest of the path.
    pub fn containing<'a>(&self, path: &'a Path) -> Option<(DiskId, &'a Path)> {
        self.iter()
            .filter_map(|disk| Some((disk.id, disk.strip(path)?)))
            .min_by_key(|(_, rest)| rest.as_os_str().len())
    }
}

impl Index<DiskId> for Disks {
    type Output = Disk;

    fn index(&self, id: DiskId) -> &Disk {
        self.slots[id.index()].get().expect("ids are only made for filled slots")
    }
}
