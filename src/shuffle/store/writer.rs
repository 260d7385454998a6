//! The thread that writes: whatever queued up during one commit goes into the next.

use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::MutexGuard;
use tracing::{error, info, warn};

use super::database::{Database, WriteError};
use super::{Change, Mode, Shared, State};
use crate::limits::service::STORE_RETRY_INTERVAL;

pub struct Writer {
    pub dir: PathBuf,
    pub database: Option<Database>,
    pub must_rebuild: bool,
}

impl Writer {
    pub fn run(mut self, shared: &Shared) {
        let mut state = shared.state.lock();
        loop {
            let has_work = !state.queue.unwritten().is_empty();
            let may_write = match state.mode {
                Mode::Open => has_work || self.database.is_none(),
                // Finish what was taken, unless the disk refuses it.
                Mode::Paused | Mode::Closed => {
                    state.is_writer_active && has_work && state.failure.is_none()
                }
            };
            if may_write {
                state.is_writer_active = true;
                let batch = state.queue.unwritten().to_vec();
                match MutexGuard::unlocked(&mut state, || self.write(&batch)) {
                    Ok(()) => {
                        state.queue.mark_written(batch.len());
                        if state.failure.take().is_some() | std::mem::take(&mut state.is_slow) {
                            info!("the state store has caught up");
                        }
                    }
                    Err(error) => {
                        if error.is_damage() {
                            state.damage = Some(error.to_string());
                            self.must_rebuild = true;
                        }
                        if state.failure.replace(error.to_string()).is_none() {
                            error!(%error, "cannot write the state store; serving from memory");
                        }
                        shared.progress.notify_waiters();
                        let is_open = |state: &mut State| state.mode == Mode::Open;
                        shared.work.wait_while_for(&mut state, is_open, STORE_RETRY_INTERVAL);
                    }
                }
            } else if state.mode != Mode::Open && state.is_writer_active {
                // Closing writes too, so it must be over before another process starts.
                MutexGuard::unlocked(&mut state, || self.database = None);
                state.is_writer_active = false;
            } else if state.mode == Mode::Closed {
                return;
            } else {
                shared.work.wait(&mut state);
            }
            shared.progress.notify_waiters();
        }
    }

    /// A failure closes the database, so that the next attempt starts afresh.
    fn write(&mut self, batch: &[Arc<Change>]) -> Result<(), WriteError> {
        if self.must_rebuild {
            let kept = Database::rebuild(&self.dir)?;
            warn!(?kept, "rebuilt the state store from what was readable");
            self.must_rebuild = false;
        }
        let mut database = self.database.take().map_or_else(|| Database::open(&self.dir), Ok)?;
        database.commit(batch.iter().map(Arc::as_ref))?;
        self.database = Some(database);
        Ok(())
    }
}
