//! The thread that makes the file follow memory. Whatever queued up during one commit goes into
//! the next, and a file that no longer holds what was committed is written anew.

use std::hash::{BuildHasher, RandomState};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::Instant;

use parking_lot::{Condvar, MutexGuard};
use tokio::sync::Notify;
use tracing::{error, info, warn};

use super::database::{Database, FILE_NAME, WriteError};
use super::queue::{Queue, Ticket};
use super::records::Snapshot;
use super::{Change, reader};
use crate::limits::service::{STORE_CHECK_INTERVAL, STORE_COMPARE_INTERVAL, STORE_RETRY_INTERVAL};
use crate::sync::Mutex;

pub(super) type Follower = Box<dyn Fn(&Change) + Send>;

#[derive(Default)]
pub(super) struct Shared {
    /// Held for a commit and for a change of mode. It holds what applies changes to memory.
    pub turn: Mutex<Option<Follower>>,
    pub state: Mutex<State>,
    /// Wakes the writer.
    pub work: Condvar,
    /// Wakes those who wait for the writer or for another mode.
    pub progress: Notify,
}

#[derive(Default)]
pub(super) struct State {
    pub mode: Mode,
    pub queue: Queue,
    /// Whether the writer has the file open, or may be about to.
    pub is_writer_active: bool,
    /// How many hold a [`Writing`].
    pub writings: usize,
    pub is_slow: bool,
    /// Why the last write failed.
    pub failure: Option<String>,
    /// Whether the file may lack more than the queued changes.
    pub may_lack_records: bool,
    /// The device and inode of the directory that this process has locked, once it is known.
    pub locked_dir: Option<(u64, u64)>,
    /// What was wrong with the file at the start, when there was no memory to repair it from.
    pub damage: Option<String>,
}

#[derive(Default, Clone, Copy, PartialEq)]
pub(super) enum Mode {
    /// Another process may be the writer. Changes wait to learn whether this one goes on.
    #[default]
    Paused,
    Open,
    Closed,
}

/// Why the file has to be written anew.
pub enum Rewrite {
    /// It lacks changes that are no longer queued.
    Behind,
    /// It is worth keeping, for whoever looks into the cause.
    Damaged(String),
}

pub struct Writer {
    dir: PathBuf,
    database: Option<Database>,
    rewrite: Option<Rewrite>,
    /// When the file was last found to hold exactly the records, unless it was closed since.
    compared: Option<Instant>,
}

impl Writer {
    pub fn new(dir: PathBuf, rewrite: Option<Rewrite>) -> Self {
        Self { dir, database: None, rewrite, compared: None }
    }

    pub fn run(mut self, shared: &Shared) {
        let is_open = |state: &mut State| state.mode == Mode::Open;
        let is_at_rest = |state: &mut State| is_open(state) && !state.queue.has_unwritten();
        let mut state = shared.state.lock();
        loop {
            match state.mode {
                Mode::Open => {
                    state.is_writer_active = true;
                    if self.attempt(shared, &mut state) {
                        shared.work.wait_while_for(&mut state, is_at_rest, STORE_CHECK_INTERVAL);
                    } else {
                        shared.work.wait_while_for(&mut state, is_open, STORE_RETRY_INTERVAL);
                    }
                }
                // A last write, even if the one before failed: the disk may have recovered since.
                Mode::Paused | Mode::Closed if state.is_writer_active => {
                    // At a stop nobody is left who could repair damage that went unnoticed.
                    self.compared.take_if(|_| state.mode == Mode::Closed);
                    let has_written = self.attempt(shared, &mut state);
                    // Closing writes too, so it must be over before another process starts.
                    MutexGuard::unlocked(&mut state, || self.close());
                    state.is_writer_active =
                        is_open(&mut state) || has_written && state.queue.has_unwritten();
                    shared.progress.notify_waiters();
                }
                Mode::Paused => shared.work.wait(&mut state),
                Mode::Closed => return,
            }
        }
    }

    /// Returns whether the file now holds all that was queued when this began.
    fn attempt(&mut self, shared: &Shared, state: &mut MutexGuard<State>) -> bool {
        let outcome = MutexGuard::unlocked(state, || {
            // So that the next attempt starts afresh.
            self.catch_up(shared).inspect_err(|_| self.close())
        });
        match &outcome {
            Ok(ticket) => {
                state.queue.mark_written(*ticket);
                state.may_lack_records = false;
                if state.failure.take().is_some() | std::mem::take(&mut state.is_slow) {
                    info!("the state store has caught up");
                }
            }
            Err(error) => {
                state.may_lack_records |= self.rewrite.is_some();
                if state.failure.replace(error.to_string()).is_none() {
                    error!(%error, "cannot write the state store; serving from memory");
                }
            }
        }
        shared.progress.notify_waiters();
        outcome.is_ok()
    }

    fn catch_up(&mut self, shared: &Shared) -> Result<Ticket, WriteError> {
        if let Some(Err(error)) = self.database.as_ref().map(Database::check_untouched) {
            self.note_damage(&error);
        }
        self.check_dir(shared).inspect_err(|_| _ = self.rewrite.get_or_insert(Rewrite::Behind))?;
        if self.rewrite.is_none() {
            match self.append(shared) {
                Ok(Some(ticket)) => return Ok(ticket),
                Ok(None) => self.rewrite = Some(Rewrite::Behind),
                Err(error) if error.is_damage() => self.note_damage(&error),
                Err(error) => return Err(error),
            }
        }
        self.write_anew(shared)
    }

    /// A directory that has taken the place of the locked one may be another faro's.
    fn check_dir(&self, shared: &Shared) -> io::Result<()> {
        let found = self.dir.metadata().map(|dir| (dir.dev(), dir.ino()))?;
        if *shared.state.lock().locked_dir.get_or_insert(found) != found {
            return Err(io::Error::other("the state directory was replaced"));
        }
        Ok(())
    }

    /// Commits the queued changes. Returns nothing if they do not bring the file up to date.
    fn append(&mut self, shared: &Shared) -> Result<Option<Ticket>, WriteError> {
        let database = match &mut self.database {
            Some(database) => database,
            closed => closed.insert(Database::open(&self.dir)?),
        };
        let must_compare = self.compared.is_none_or(|at| at.elapsed() >= STORE_COMPARE_INTERVAL);
        let (ticket, changes, records) = {
            let queue = &shared.state.lock().queue;
            (queue.last_ticket(), queue.unwritten(), must_compare.then(|| queue.records.snapshot()))
        };
        let Some(changes) = changes else { return Ok(None) };
        if !changes.is_empty() {
            database.commit(changes)?;
        }
        if let Some(records) = records {
            if !self.file_holds(records)? {
                return Ok(None);
            }
            self.compared = Some(Instant::now());
        }
        Ok(Some(ticket))
    }

    fn file_holds(&self, records: Snapshot) -> Result<bool, WriteError> {
        let hasher = RandomState::new();
        let add = |sum: u64, record: Change| sum.wrapping_add(hasher.hash_one(record));
        let mut found = 0;
        match reader::read(&self.dir.join(FILE_NAME), &mut |record| found = add(found, record))? {
            Some(damage) => Err(WriteError::Damaged(damage)),
            None => Ok(found == records.on_disk().fold(0, add)),
        }
    }

    fn write_anew(&mut self, shared: &Shared) -> Result<Ticket, WriteError> {
        self.close();
        let (ticket, records) = {
            let state = &mut *shared.state.lock();
            state.may_lack_records = true;
            (state.queue.last_ticket(), state.queue.records.snapshot())
        };
        let (cause, keeps_old) = match &self.rewrite {
            Some(Rewrite::Damaged(cause)) => (cause.as_str(), true),
            Some(Rewrite::Behind) | None => ("it did not hold what faro knows", false),
        };
        let kept = Database::replace(&self.dir, records.on_disk(), keeps_old)?;
        warn!(cause, ?kept, "rebuilt the state store from memory");
        self.rewrite = None;
        self.database = Some(Database::open(&self.dir)?);
        self.compared = Some(Instant::now());
        Ok(ticket)
    }

    fn note_damage(&mut self, error: &WriteError) {
        self.rewrite = Some(Rewrite::Damaged(error.to_string()));
        self.database.take().map(Database::abandon).unwrap_or_default();
    }

    fn close(&mut self) {
        (self.database, self.compared) = (None, None);
    }
}
