//! The state store: what must outlive the process, in SQLite.
//!
//! Memory is the truth while faro runs, and the store follows it. A disk that is full, slow or
//! damaged therefore makes faro degraded, and never makes it refuse a request. A file that is
//! damaged, deleted or replaced is written anew from memory. That covers every kind of [`Record`],
//! since the store keeps a copy of whatever it is given.

mod commit;
mod commit_count;
mod database;
pub mod dir;
mod queue;
mod reader;
mod record;
mod records;
mod writer;
mod writing;

use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use self::database::StoreError;
pub use self::database::import;
use self::queue::{Queue, Ticket};
pub(crate) use self::record::record;
pub use self::record::{Change, ExecutorRecord, FenceRecord, Marks, Record, SecretRecord};
pub use self::records::Snapshot;
use self::writer::{Mode, Rewrite, Shared, State, Writer};
use crate::sync::Mutex;

/// The store was closed for a takeover or a stop, and the change was not taken.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("this faro is stopping and takes no more changes")]
pub struct StoreClosed;

/// A handle to the store. Its writer thread ends at [`Store::close`].
#[derive(Clone)]
pub struct Store(Arc<Shared>);

impl Store {
    /// Gives the records in `dir` to `visit`, and returns the store paused. This blocks, changes
    /// nothing, and may run while another process writes.
    pub fn load(dir: &Path, mut visit: impl FnMut(Change)) -> Result<Self, StoreError> {
        let (path, mut queue) = (dir.join(database::FILE_NAME), Queue::default());
        let damage = reader::read(&path, &mut |record| {
            queue.records.apply(&record);
            visit(record);
        })?;
        if let Some(cause) = &damage {
            tracing::error!(?path, cause, "the state store is damaged, and records may be lost");
        }
        let writer = Writer::new(dir.into(), damage.clone().map(Rewrite::Damaged));
        Self::start(path, writer, State { queue, damage, ..State::default() })
    }

    /// As [`Self::load`], with the records of the running process in place of the file's.
    pub fn inherit(
        dir: &Path,
        records: Vec<Change>,
        mut visit: impl FnMut(Change),
    ) -> Result<Self, StoreError> {
        let (path, mut queue) = (dir.join(database::FILE_NAME), Queue::default());
        reader::check_format(&path)?;
        for record in records {
            queue.records.apply(&record);
            visit(record);
        }
        let state = State { queue, may_lack_records: true, ..State::default() };
        Self::start(path, Writer::new(dir.into(), None), state)
    }

    fn start(path: PathBuf, writer: Writer, state: State) -> Result<Self, StoreError> {
        let state = Mutex::new(state);
        let shared = Arc::new(Shared { state, ..Shared::default() });
        let store = Self(shared.clone());
        std::thread::Builder::new()
            .name("faro-store".into())
            .spawn(move || writer.run(&shared))
            .map_err(|error| StoreError::Unreadable { path, cause: error.to_string() })?;
        Ok(store)
    }

    /// Queues changes, which are then written together.
    fn push(&self, changes: Vec<Change>) -> Option<Ticket> {
        let queue = &mut self.0.state.lock().queue;
        self.0.work.notify_one();
        changes.into_iter().filter_map(|change| queue.push(change)).max()
    }

    /// Why a restart now could lose records, or why some may already be lost.
    pub fn degraded(&self) -> Option<String> {
        let state = self.0.state.lock();
        if let Some(cause) = &state.failure {
            Some(format!("the state store cannot be written: {cause}"))
        } else if state.is_slow {
            Some("the state store is slow to write".into())
        } else {
            state.damage.as_ref().map(|cause| format!("the state store was damaged: {cause}"))
        }
    }

    /// Whether the file may lack something that this process knows.
    pub fn is_behind(&self) -> bool {
        let state = self.0.state.lock();
        state.may_lack_records || state.queue.has_unwritten()
    }

    /// Whether the file had lost records when it was loaded, or may have.
    pub fn was_damaged(&self) -> bool {
        self.0.state.lock().damage.is_some()
    }

    /// Whether `change` puts a record that nothing has replaced or removed since.
    pub fn holds(&self, change: &Change) -> bool {
        self.0.state.lock().queue.records.holds(change)
    }

    /// An application's records of one kind, chosen by their keys.
    pub fn records_of<R: Record>(&self, app: &str, is_wanted: impl Fn(&str) -> bool) -> Vec<R> {
        self.0.state.lock().queue.records.of(app, is_wanted)
    }

    /// Whether the application's records stay off the disk.
    pub fn keeps_in_memory(&self, app_id: &str) -> bool {
        self.0.state.lock().queue.records.keeps_in_memory(app_id)
    }

    pub fn snapshot(&self) -> Snapshot {
        self.0.state.lock().queue.records.snapshot()
    }

    /// The caller has locked a new directory in place of one that was deleted.
    pub fn follow_new_dir(&self) {
        self.0.state.lock().locked_dir = None;
    }

    /// Makes this process the writer. The caller must hold the state directory's lock.
    pub fn resume(&self) {
        self.set_mode(Mode::Open);
    }

    /// As [`Self::resume`], after what the last writer changed since this store was loaded. Those
    /// changes come first, or the file would be found to hold too much and be written without them.
    pub fn resume_after(&self, journal: Vec<Change>) {
        self.push(journal);
        self.resume();
    }

    /// Takes no more changes for now, and returns when the file is closed.
    pub async fn pause(&self) {
        self.set_mode(Mode::Paused);
        self.await_writings().await;
        self.idle().await;
    }

    /// Refuses the changes that wait and all later ones.
    pub fn close(&self) {
        self.set_mode(Mode::Closed);
    }

    /// Returns when a paused or closed store has written what it can and closed its file.
    pub async fn idle(&self) {
        self.until(|state| (!state.is_writer_active).then_some(())).await;
    }

    /// Returns the records, and starts to collect the changes that follow them.
    pub fn start_journal(&self) -> Snapshot {
        let queue = &mut self.0.state.lock().queue;
        queue.start_journal();
        queue.records.snapshot()
    }

    /// What a process that has read the file may hold, and must not.
    pub fn unwritten_removals(&self) -> Vec<Change> {
        let unwritten = self.0.state.lock().queue.unwritten().unwrap_or_default();
        let removals = unwritten.into_iter().filter(|c| !matches!(**c, Change::Put { .. }));
        removals.map(Arc::unwrap_or_clone).collect()
    }

    /// Returns nothing if more changed than the journal can hold.
    pub fn end_journal(&self) -> Option<Vec<Arc<Change>>> {
        self.0.state.lock().queue.end_journal()
    }

    fn set_mode(&self, mode: Mode) {
        let (_turn, mut state) = (self.0.turn.lock(), self.0.state.lock());
        if state.mode != Mode::Closed {
            state.mode = mode;
            state.is_writer_active |= mode == Mode::Open;
        }
        self.0.work.notify_one();
        self.0.progress.notify_waiters();
    }

    async fn until<T>(&self, mut check: impl FnMut(&mut State) -> Option<T>) -> T {
        loop {
            let progress = self.0.progress.notified();
            if let Some(value) = check(&mut self.0.state.lock()) {
                return value;
            }
            progress.await;
        }
    }
}
