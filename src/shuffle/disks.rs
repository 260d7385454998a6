//! The local roots. Each counts as one disk, as it does in Spark.

use std::io;
use std::ops::Index;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use super::ReadError;
use super::open_files::{FileCount, OpenFiles};
use super::placement::DiskId;
use crate::limits::DISKS_MAX;
use crate::metrics::DiskMeter;
use crate::sync::Mutex;

/// A disk, and a path from its root.
pub type Place = (DiskId, PathBuf);

pub struct Disk {
    id: DiskId,
    path: PathBuf,
    /// The root with its links resolved, which is how executors spell it.
    resolved: OnceLock<PathBuf>,
    /// What it will resolve to once Spark has created it, going by the part that exists.
    expected: Mutex<Option<PathBuf>>,
    fenced: AtomicBool,
    /// The most components that the path of its file system's mount point has had.
    mount_depth: AtomicUsize,
    /// Whether the root has ever been a mount point, or held anything.
    has_been_used: AtomicBool,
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

    /// Blocks. As [`Self::resolve`], and it notes a sign that the disk is there while there is one.
    pub(super) fn resolve_present(&self) -> Result<&Path, ReadError> {
        if !self.has_been_used.load(Ordering::Relaxed) {
            let _ = self.check_mounted();
        }
        self.resolve().or_else(|error| self.check_mounted().and(Err(error)))
    }

    /// Blocks. Fails unless the root is the disk itself, and not what an unmounted one leaves behind.
    /// Only then does a directory's absence mean that it was deleted.
    pub fn check_mounted(&self) -> Result<(), ReadError> {
        let look = || {
            let root = self.path.canonicalize()?;
            let device = root.join(".").metadata()?.dev();
            let is_same = |dir: &&Path| dir.metadata().is_ok_and(|dir| dir.dev() == device);
            let mount = root.ancestors().take_while(is_same).last().unwrap_or(&root);
            let depth = mount.components().count();
            let is_used = || mount == root || root.read_dir().is_ok_and(|mut d| d.next().is_some());
            let was_used = self.has_been_used.load(Ordering::Relaxed) || is_used();
            self.has_been_used.fetch_or(was_used, Ordering::Relaxed);
            io::Result::Ok(
                depth >= self.mount_depth.fetch_max(depth, Ordering::Relaxed) && was_used,
            )
        };
        let why = match look() {
            Ok(true) => return Ok(()),
            Ok(false) => "looks like a mount point whose disk is not mounted",
            Err(error) if error.kind() == io::ErrorKind::NotFound => "does not exist",
            Err(error) => return Err(ReadError::of(&self.path, error)),
        };
        Err(ReadError::Obstacle { path: self.path.clone(), why })
    }

    pub fn is_resolved(&self) -> bool {
        self.resolved.get().is_some()
    }

    /// Blocks. Returns whether the root exists. A registration cannot wait for the disk, and comes
    /// right after Spark has created the root, so its spelling must be known beforehand.
    pub fn resolve_or_foresee(&self) -> bool {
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
        roots.iter().for_each(|root| _ = disks.add(root));
        disks
    }

    /// Touches no disk. `None` when there are too many.
    pub fn add(&self, root: &Path) -> Option<DiskId> {
        let path = std::path::absolute(root).unwrap_or_else(|_| root.into());
        let _adding = self.adding.lock();
        let id = self.find(&path).unwrap_or(DiskId(self.iter().count() as u16));
        let disk = self.slots.get(id.index())?.get_or_init(|| {
            Arc::new(Disk {
                id,
                path,
                resolved: OnceLock::new(),
                expected: Mutex::default(),
                fenced: AtomicBool::new(false),
                mount_depth: AtomicUsize::new(0),
                has_been_used: AtomicBool::new(false),
                files: OpenFiles::new(id, self.open_files.clone()),
                meter: Arc::default(),
            })
        });
        Some(disk.id)
    }

    pub fn at(&self, index: usize) -> Option<&Disk> {
        self.slots.get(index)?.get().map(Arc::as_ref)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Disk> {
        self.slots.iter().map_while(|slot| slot.get().map(Arc::as_ref))
    }

    /// The place's path, as executors spell it.
    pub fn text_of(&self, (disk, dir): &Place) -> String {
        let root = self[*disk].resolved.get().unwrap_or(&self[*disk].path);
        root.join(dir).to_string_lossy().into_owned()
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
