//! The right to write merged files. It goes with the right to write the store, so that in a
//! takeover one process writes at a time.

use super::{Mode, State, Store, StoreClosed};
use crate::limits::push::WRITERS_DEADLINE;

/// Hold it for one job on a disk. A takeover waits for it.
pub struct Writing(Store);

impl Store {
    /// `None` unless this process is the writer just now.
    pub fn writing(&self) -> Option<Writing> {
        self.begin_writing(&mut self.0.state.lock())?.ok()
    }

    /// Waits out a takeover that is being offered.
    pub async fn writable(&self) -> Result<Writing, StoreClosed> {
        self.until(|state| self.begin_writing(state)).await
    }

    fn begin_writing(&self, state: &mut State) -> Option<Result<Writing, StoreClosed>> {
        match state.mode {
            Mode::Paused => None,
            Mode::Closed => Some(Err(StoreClosed)),
            Mode::Open => {
                state.writings += 1;
                Some(Ok(Writing(self.clone())))
            }
        }
    }

    pub(super) async fn await_writings(&self) {
        let ended = self.until(|state| (state.writings == 0).then_some(()));
        if tokio::time::timeout(WRITERS_DEADLINE, ended).await.is_err() {
            tracing::warn!("not waiting for a write to a merged file that is stuck on its disk");
        }
    }
}

impl Drop for Writing {
    fn drop(&mut self) {
        let shared = &self.0.0;
        let mut state = shared.state.lock();
        state.writings -= 1;
        if state.mode != Mode::Open {
            shared.progress.notify_waiters();
        }
    }
}
