//! Which executors have registered, and where their directories are. Never touches a disk.

use std::collections::{HashMap, HashSet};
use std::fmt::Display;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use parking_lot::RwLock;

use super::absent::AbsentExecutors;
use super::adoptions::is_adopted_dir;
use super::app_leases::{ClaimError, Place};
use super::placement::Placement;
use super::{DiskId, Disks, ReadError};
use crate::limits::{
    Budget, DISKS_MAX, Holding, ID_BYTES_MAX, PATH_BYTES_MAX, Reservation,
    USUAL_REGISTRATION_BYTES_MAX,
};
use crate::metrics::AppMeter;
use crate::wire::{DecodeError, RegisterExecutor};

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum RegisterError {
    #[error("localDirs has {0} entries; it needs between 1 and {DISKS_MAX}")]
    DirCount(usize),
    #[error("subDirsPerLocalDir is {0}; it must be positive")]
    SubDirCount(i32),
    #[error("{field} is longer than the limit of {max} bytes")]
    TooLong { field: &'static str, max: usize },
    #[error("local directory {0:?} must be an absolute path without \"..\"")]
    NotPlain(String),
    #[error(
        "local directory {0:?} is not under any of faro's roots; add its root with --local-dir"
    )]
    OutsideRoots(String),
    #[error("local directory {0:?} is not in the application's own appcache directory")]
    OutsideAppCache(String),
    #[error(
        "the NodeManager has not announced application {0:?} to faro; \
         does its spark.shuffle.service.name name faro's auxiliary service?"
    )]
    NotAdmitted(String),
    #[error("local directory {0:?} is where faro keeps the outputs of other nodes")]
    Adopted(String),
    #[error("the registry is full, or this application has used up its share of it")]
    Full,
    #[error("in the settings for push-based shuffle, {0}")]
    Push(DecodeError),
    #[error(transparent)]
    Claim(#[from] ClaimError),
}

/// Where, beneath a root, an application may register directories.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Confinement {
    #[default]
    Roots,
    /// Only in `usercache/<user>/appcache/<its id>`, as YARN lays them out, and only once admitted.
    AppCache,
}

#[derive(Debug)]
pub struct App {
    pub id: String,
    /// Unique in this process.
    pub key: u64,
    pub meter: AppMeter,
    /// Its share of the memory for registrations.
    memory: Arc<Budget>,
}

#[derive(Debug)]
pub struct LocalDir {
    pub disk: DiskId,
    /// From the disk's root; plain names only.
    pub relative: PathBuf,
}

#[derive(Debug)]
pub struct Executor {
    pub registration: RegisterExecutor,
    pub app: Arc<App>,
    /// Unique in this process, so that caches never confuse two registrations.
    pub key: u64,
    dirs: Box<[LocalDir]>,
    /// What the names of its files start with. Only merge directories have one.
    pub(super) file_prefix: String,
    /// An open stream keeps it alive after it has been replaced, and so keeps it charged.
    memory: Reservation,
    /// Whether its driver has said, to this process, that it can follow a move.
    pub is_watched: AtomicBool,
    is_released: AtomicBool,
}

impl Executor {
    /// Whether its driver has said that Spark no longer looks for its outputs on this node.
    pub fn is_released(&self) -> bool {
        self.is_released.load(SeqCst)
    }

    pub fn release(&self) {
        self.is_released.store(true, SeqCst);
    }

    fn new(
        registration: RegisterExecutor,
        app: Arc<App>,
        key: u64,
        dirs: Box<[LocalDir]>,
        file_prefix: String,
    ) -> Arc<Self> {
        let memory = app.memory.reserve(memory_bytes(&registration));
        let (is_watched, is_released) = Default::default();
        Arc::new(Self {
            registration,
            app,
            key,
            dirs,
            file_prefix,
            memory,
            is_watched,
            is_released,
        })
    }

    pub fn dirs(&self) -> &[LocalDir] {
        &self.dirs
    }

    fn place(&self, name: &impl Display) -> Placement {
        let (dirs, sub_dirs) = (self.dirs.len(), self.registration.sub_dirs_per_local_dir as u32);
        match self.file_prefix.as_str() {
            "" => Placement::of(name, dirs, sub_dirs),
            prefix => Placement::of(&format_args!("{prefix}{name}"), dirs, sub_dirs),
        }
    }

    pub fn disk_of(&self, name: &impl Display) -> DiskId {
        match &*self.dirs {
            [only] => only.disk,
            dirs => dirs[self.place(name).dir].disk,
        }
    }

    /// Blocks if the root has not been resolved yet.
    pub fn path_of(&self, name: &impl Display, disks: &Disks) -> Result<PathBuf, ReadError> {
        let placement = self.place(name);
        let dir = &self.dirs[placement.dir];
        let dir = disks[dir.disk].resolve()?.join(&dir.relative);
        Ok(placement.path(&dir, &format_args!("{}{name}", self.file_prefix)))
    }

    pub fn memory_bytes(&self) -> usize {
        self.memory.bytes()
    }
}

/// With the store's copy of the record, which is JSON.
fn memory_bytes(r: &RegisterExecutor) -> usize {
    let json_bytes = |text: &String| {
        let escaped = text.bytes().filter(|byte| matches!(byte, ..b' ' | b'"' | b'\\')).count();
        text.len() + 5 * escaped
    };
    let ids = [&r.app_id, &r.exec_id, &r.shuffle_manager];
    let stored: usize = ids.into_iter().chain(&r.local_dirs).map(json_bytes).sum();
    let dirs: usize = r.local_dirs.iter().map(|dir| 96 + 2 * dir.len()).sum();
    600 + 5 * r.app_id.len() + 3 * r.exec_id.len() + r.shuffle_manager.len() + dirs + stored
}

struct AppEntry {
    app: Arc<App>,
    executors: HashMap<String, Arc<Executor>>,
}

#[derive(Default)]
struct State {
    apps: HashMap<String, AppEntry>,
    admitted_apps: HashSet<String>,
    confinement: Confinement,
    retired: HashSet<u64>,
    next_key: u64,
}

impl State {
    fn confinement_of(&self, app_id: &str) -> Result<Confinement, RegisterError> {
        if self.confinement == Confinement::AppCache && !self.admitted_apps.contains(app_id) {
            return Err(RegisterError::NotAdmitted(app_id.into()));
        }
        Ok(self.confinement)
    }

    fn retire(&mut self, executor: &Executor) {
        self.retired.insert(executor.key);
    }
}

pub struct Registry {
    disks: Arc<Disks>,
    state: RwLock<State>,
    pub absent: AbsentExecutors,
    memory: Arc<Budget>,
}

impl Registry {
    pub(super) fn new(disks: Arc<Disks>, bytes_max: usize) -> Self {
        let (state, absent) = Default::default();
        Self { disks, state, absent, memory: Budget::new(bytes_max) }
    }

    pub fn budget(&self) -> &Budget {
        &self.memory
    }

    /// For a peer's registration. A stored one is never refused for room, since it has been
    /// acknowledged. The end of the budget is kept for what executors do: they register once on a
    /// connection, with a few dozen directories at most.
    pub fn check_room(&self, r: &RegisterExecutor, is_repeat: bool) -> Result<(), RegisterError> {
        check_bounds(r)?;
        let (state, bytes) = (self.state.read(), memory_bytes(r));
        let share = state.apps.get(&r.app_id).map(|entry| &entry.app.memory);
        let holding = match is_repeat || bytes > USUAL_REGISTRATION_BYTES_MAX {
            true => Holding::Large,
            false => Holding::of(bytes + share.map_or(0, |share| share.used())),
        };
        let has_room = share.unwrap_or(&self.memory).admits_for(holding, bytes);
        has_room.then_some(()).ok_or(RegisterError::Full)
    }

    fn new_app(&self, id: &str, key: u64) -> Arc<App> {
        let memory = self.memory.share(Some(id.into()));
        Arc::new(App { id: id.into(), key, meter: AppMeter::default(), memory })
    }

    /// Checks only the text of each path. Containment is enforced when a file is opened.
    pub fn register(&self, registration: RegisterExecutor) -> Result<Arc<Executor>, RegisterError> {
        let dirs = self.local_dirs(&registration)?;
        let state = &mut *self.state.write();
        // The application may have ended meanwhile.
        if !dirs.iter().all(|dir| is_adopted_dir(&dir.relative)) {
            state.confinement_of(&registration.app_id)?;
        }
        state.next_key += 1;
        let key = state.next_key;
        let entry = state.apps.entry(registration.app_id.clone()).or_insert_with_key(|id| {
            AppEntry { app: self.new_app(id, key), executors: HashMap::new() }
        });
        let exec_id = registration.exec_id.clone();
        let executor = Executor::new(registration, entry.app.clone(), key, dirs, String::new());
        if let Some(replaced) = entry.executors.insert(exec_id, executor.clone()) {
            state.retire(&replaced);
        }
        self.absent.remove(&executor.app.id, &executor.registration.exec_id);
        Ok(executor)
    }

    /// Directories that pass the same checks, and that no request can name as an executor's.
    pub(super) fn unlisted(
        &self,
        registration: RegisterExecutor,
        file_prefix: String,
    ) -> Result<Arc<Executor>, RegisterError> {
        let dirs = self.local_dirs(&registration)?;
        let state = &mut *self.state.write();
        state.next_key += 1;
        let (key, id) = (state.next_key, &registration.app_id);
        let app = match state.apps.get(id) {
            Some(entry) => entry.app.clone(),
            None => self.new_app(id, key),
        };
        Ok(Executor::new(registration, app, key, dirs, file_prefix))
    }

    /// Has the cached indexes of an unlisted executor dropped.
    pub(super) fn retire_unlisted(&self, executor: &Executor) {
        self.state.write().retired.insert(executor.key);
    }

    fn local_dirs(&self, r: &RegisterExecutor) -> Result<Box<[LocalDir]>, RegisterError> {
        check_bounds(r)?;
        // A NodeManager knows nothing of the executors that come from other nodes.
        let confinement = match r.local_dirs.iter().all(|dir| self.is_adopted(dir)) {
            true => Confinement::Roots,
            false => self.state.read().confinement_of(&r.app_id)?,
        };
        r.local_dirs.iter().map(|dir| self.local_dir(dir, &r.app_id, confinement)).collect()
    }

    fn is_adopted(&self, dir: &str) -> bool {
        self.disks.containing(Path::new(dir)).is_some_and(|(_, relative)| is_adopted_dir(relative))
    }

    /// For a client's registration, which must not reach what faro has copied from other nodes.
    pub fn check_not_adopted(&self, r: &RegisterExecutor) -> Result<(), RegisterError> {
        let adopted = r.local_dirs.iter().find(|dir| self.is_adopted(dir));
        adopted.map_or(Ok(()), |dir| Err(RegisterError::Adopted(dir.clone())))
    }

    /// Where a directory lies, going by the text of its path.
    pub fn place_of(&self, dir: &str) -> Result<Place, RegisterError> {
        self.local_dir(dir, "", Confinement::Roots).map(|dir| (dir.disk, dir.relative))
    }

    fn local_dir(
        &self,
        dir: &str,
        app_id: &str,
        confinement: Confinement,
    ) -> Result<LocalDir, RegisterError> {
        let path = Path::new(dir);
        let climbs = path.components().any(|part| part == Component::ParentDir);
        if !path.is_absolute() || climbs || dir.contains('\0') {
            return Err(RegisterError::NotPlain(dir.into()));
        }
        let (disk, relative) =
            self.disks.containing(path).ok_or_else(|| RegisterError::OutsideRoots(dir.into()))?;
        if confinement == Confinement::AppCache && !is_in_app_cache(relative, app_id) {
            return Err(RegisterError::OutsideAppCache(dir.into()));
        }
        Ok(LocalDir { disk, relative: relative.into() })
    }

    /// Also finds an executor that is absent.
    pub fn get(&self, app_id: &str, exec_id: &str) -> Option<Arc<Executor>> {
        let state = self.state.read();
        let present = state.apps.get(app_id).and_then(|entry| entry.executors.get(exec_id));
        present.cloned().or_else(|| self.absent.get(app_id, exec_id))
    }

    pub fn executors(&self) -> Vec<Arc<Executor>> {
        let state = self.state.read();
        state.apps.values().flat_map(|entry| entry.executors.values().cloned()).collect()
    }

    pub fn executors_of(&self, app_id: &str) -> Vec<Arc<Executor>> {
        let state = self.state.read();
        state.apps.get(app_id).into_iter().flat_map(|e| e.executors.values().cloned()).collect()
    }

    pub fn app(&self, app_id: &str) -> Option<Arc<App>> {
        self.state.read().apps.get(app_id).map(|entry| entry.app.clone())
    }

    pub fn apps(&self) -> Vec<Arc<App>> {
        self.state.read().apps.values().map(|entry| entry.app.clone()).collect()
    }

    pub fn executor_count(&self) -> usize {
        self.state.read().apps.values().map(|entry| entry.executors.len()).sum()
    }

    /// Removes `executor` unless it has registered anew since.
    pub fn remove(&self, executor: &Arc<Executor>) -> bool {
        let RegisterExecutor { app_id, exec_id, .. } = &executor.registration;
        let state = &mut *self.state.write();
        let Some(entry) = state.apps.get_mut(app_id) else { return false };
        if entry.executors.get(exec_id).is_none_or(|current| current.key != executor.key) {
            return false;
        }
        entry.executors.remove(exec_id);
        if entry.executors.is_empty() {
            state.apps.remove(app_id);
        }
        state.retire(executor);
        true
    }

    pub fn remove_app(&self, app_id: &str) -> Vec<Arc<Executor>> {
        let state = &mut *self.state.write();
        state.admitted_apps.remove(app_id);
        self.absent.remove_app(app_id);
        let entry = state.apps.remove(app_id);
        let executors: Vec<_> = entry.into_iter().flat_map(|e| e.executors.into_values()).collect();
        executors.iter().for_each(|executor| state.retire(executor));
        executors
    }

    pub fn set_confinement(&self, confinement: Confinement) {
        self.state.write().confinement = confinement;
    }

    /// Lets an application register under [`Confinement::AppCache`], until it is removed.
    pub fn admit(&self, app_id: &str) {
        self.state.write().admitted_apps.insert(app_id.into());
    }

    pub fn has_executors(&self, app_id: &str) -> bool {
        self.state.read().apps.contains_key(app_id)
    }

    pub(super) fn take_retired(&self) -> HashSet<u64> {
        std::mem::take(&mut self.state.write().retired)
    }
}

fn check_bounds(r: &RegisterExecutor) -> Result<(), RegisterError> {
    if !(1..=DISKS_MAX).contains(&r.local_dirs.len()) {
        return Err(RegisterError::DirCount(r.local_dirs.len()));
    }
    if r.sub_dirs_per_local_dir <= 0 {
        return Err(RegisterError::SubDirCount(r.sub_dirs_per_local_dir));
    }
    let texts = [
        ("appId", &r.app_id, ID_BYTES_MAX),
        ("execId", &r.exec_id, ID_BYTES_MAX),
        ("shuffleManager", &r.shuffle_manager, PATH_BYTES_MAX),
    ];
    let dirs = r.local_dirs.iter().map(|dir| ("a local directory", dir, PATH_BYTES_MAX));
    match texts.into_iter().chain(dirs).find(|(_, text, max)| text.len() > *max) {
        Some((field, _, max)) => Err(RegisterError::TooLong { field, max }),
        None => Ok(()),
    }
}

fn is_in_app_cache(relative: &Path, app_id: &str) -> bool {
    let mut names = relative.iter().map(|name| name.to_str());
    let start = std::array::from_fn(|_| names.next().flatten());
    matches!(start, [Some("usercache"), Some(_), Some("appcache"), Some(id)] if id == app_id)
}
