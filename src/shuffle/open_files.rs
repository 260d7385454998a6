//! One disk's cache of open data files.

use std::collections::HashMap;
use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::os::fd::{AsFd, BorrowedFd};
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use nix::sys::stat::{fstat, lstat};

use super::placement::FileName;
use super::{DiskId, ReadError, Stamp, beneath};
use crate::sync::Mutex;

const SHARDS: usize = 32;

/// Open data files on all disks, and how many may stay open.
#[derive(Default)]
pub struct FileCount {
    open: AtomicUsize,
    cached_max: AtomicUsize,
    held_max: AtomicUsize,
}

impl FileCount {
    pub fn get(&self) -> usize {
        self.open.load(Relaxed)
    }

    /// So many are kept for reuse, and so many more for the replies that are sent from them.
    pub fn set_max(&self, cached: usize, held: usize) {
        self.cached_max.store(cached, Relaxed);
        self.held_max.store(cached + held, Relaxed);
    }
}

/// Files that nobody uses any more. Closing may wait for the disk, so it is left to its lane.
type Unused = Mutex<Vec<File>>;

/// What a file's file system can say about the page cache.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Caching {
    /// A read can be told to fail rather than wait.
    Probeable,
    /// It has no disk behind it.
    InMemory,
    /// Any call may wait, as on FUSE, NFS and kernels before 4.14.
    Unknown,
}

/// An open data file. It may be dropped on any thread.
pub struct OpenFile {
    file: Option<File>,
    pub stamp: Stamp,
    pub disk: DiskId,
    /// Set by the first load that reads it.
    pub caching: OnceLock<Caching>,
    /// Whether there were descriptors enough for a reply to keep it open until its last byte.
    pub may_be_held: bool,
    /// Where it was opened for reading.
    path: Option<PathBuf>,
    used: AtomicBool,
    is_cached: AtomicBool,
    unused: Arc<Unused>,
}

impl OpenFile {
    pub(super) fn file(&self) -> &File {
        self.file.as_ref().expect("only drop takes the file")
    }

    pub(super) fn is_cached(&self) -> bool {
        self.is_cached.load(Relaxed)
    }

    /// Keeps it in the cache, and says whether it is still there. It writes once for each sweep.
    pub(super) fn touch(&self) -> bool {
        if !self.used.load(Relaxed) {
            self.used.store(true, Relaxed);
        }
        self.is_cached()
    }

    /// Whether its name still leads to it, unchanged: a rename or an unlink moves the change time.
    pub fn is_current(&self) -> bool {
        fstat(self).is_ok_and(|stat| stat.st_nlink > 0 && Stamp::of(&stat) == self.stamp)
    }

    /// Whether its bytes are still those that it was opened with.
    pub fn is_unwritten(&self) -> bool {
        fstat(self).is_ok_and(|stat| Stamp::of(&stat).identity == self.stamp.identity)
    }
}

impl AsFd for OpenFile {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file().as_fd()
    }
}

impl Drop for OpenFile {
    fn drop(&mut self) {
        self.unused.lock().extend(self.file.take());
    }
}

pub(super) type Key = (u64, FileName);
type Shard = Mutex<HashMap<Key, Cached>>;

/// A file's place in the cache. The loops' tables let go of the file when this has gone.
struct Cached(Arc<OpenFile>);

impl Drop for Cached {
    fn drop(&mut self) {
        self.0.is_cached.store(false, Relaxed);
    }
}

pub struct OpenFiles {
    shards: [Shard; SHARDS],
    hasher: RandomState,
    unused: Arc<Unused>,
    count: Arc<FileCount>,
    disk: DiskId,
    names_are_due: AtomicBool,
}

impl OpenFiles {
    pub(super) fn new(disk: DiskId, count: Arc<FileCount>) -> Self {
        Self {
            shards: Default::default(),
            hasher: RandomState::new(),
            unused: Arc::default(),
            count,
            disk,
            names_are_due: AtomicBool::new(false),
        }
    }

    fn shard(&self, key: &Key) -> &Shard {
        &self.shards[self.hasher.hash_one(key) as usize % SHARDS]
    }

    /// Blocks. Returns the file that has this name now.
    pub(super) fn open(
        &self,
        key: Key,
        path: impl FnOnce() -> Result<PathBuf, ReadError>,
    ) -> Result<Arc<OpenFile>, ReadError> {
        match self.cached(&key) {
            Some(file) if file.is_current() => return Ok(file),
            Some(_) => self.forget(&key),
            None => {}
        }
        let path = path()?;
        let (file, stamp) = beneath::open_regular(&path)?;
        Ok(self.insert(key, file, stamp, Some(path)))
    }

    /// Whatever has become of its name.
    pub(super) fn cached(&self, key: &Key) -> Option<Arc<OpenFile>> {
        self.peek(key).filter(|file| file.touch())
    }

    fn peek(&self, key: &Key) -> Option<Arc<OpenFile>> {
        self.shard(key).lock().get(key).map(|cached| cached.0.clone())
    }

    pub(super) fn keep(&self, key: Key, file: File, stamp: Stamp) -> Arc<OpenFile> {
        self.insert(key, file, stamp, None)
    }

    fn insert(&self, key: Key, file: File, stamp: Stamp, path: Option<PathBuf>) -> Arc<OpenFile> {
        let others = self.count.open.fetch_add(1, Relaxed);
        // A full cache keeps what it has: reducers cycle through the maps, which defeats eviction.
        let is_cached = others < self.count.cached_max.load(Relaxed);
        let file = Arc::new(OpenFile {
            file: Some(file),
            stamp,
            disk: self.disk,
            caching: OnceLock::new(),
            may_be_held: others < self.count.held_max.load(Relaxed),
            path,
            used: AtomicBool::new(true),
            is_cached: is_cached.into(),
            unused: self.unused.clone(),
        });
        if is_cached {
            self.shard(&key).lock().insert(key, Cached(file.clone()));
        }
        file
    }

    pub(super) fn forget(&self, key: &Key) {
        self.shard(key).lock().remove(key);
    }

    /// Lets go of the files not used since the last call: an open deleted file keeps its space.
    pub fn release_idle(&self) {
        for shard in &self.shards {
            let mut shard = shard.lock();
            shard.retain(|_, cached| cached.0.used.swap(false, Relaxed));
            self.names_are_due.fetch_or(!shard.is_empty(), Relaxed);
        }
    }

    /// Lets go of every file.
    pub fn shed(&self) {
        self.shards.iter().for_each(|shard| shard.lock().clear());
    }

    /// Whether [`Self::tidy`] has anything to do.
    pub fn is_untidy(&self) -> bool {
        self.names_are_due.load(Relaxed) || !self.unused.lock().is_empty()
    }

    /// Blocks.
    pub fn tidy(&self) {
        if self.names_are_due.swap(false, Relaxed) {
            self.forget_moved();
        }
        self.close_unused();
    }

    fn forget_moved(&self) {
        for shard in &self.shards {
            let keys: Vec<_> = shard.lock().keys().copied().collect();
            keys.iter().for_each(|key| self.forget_if_moved(key));
        }
    }

    /// Blocks. `fstat` cannot tell that a directory above a file was renamed, so this follows its path.
    pub(super) fn forget_if_moved(&self, key: &Key) {
        let Some(file) = self.peek(key) else { return };
        let leads_to_it = |path| lstat(path).is_ok_and(|stat| Stamp::of(&stat) == file.stamp);
        if !file.path.as_ref().is_none_or(leads_to_it) {
            self.forget(key);
        }
    }

    /// Blocks.
    pub fn close_unused(&self) {
        let files = std::mem::take(&mut *self.unused.lock());
        let count = files.len();
        drop(files);
        self.count.open.fetch_sub(count, Relaxed);
    }
}
