//! The one way in which state changes: decide, queue for the file, apply to memory, await the file.

use super::queue::Ticket;
use super::record::Change;
use super::{Mode, Store, StoreClosed};
use crate::limits::service::STORE_WAIT_MAX;

impl Store {
    /// Names what makes each committed change take effect in memory.
    pub fn follow(&self, apply: impl Fn(&Change) + Send + 'static) {
        *self.0.turn.lock() = Some(Box::new(apply));
    }

    /// Makes the changes that `decide` returns, all or none. No other commit and no takeover comes
    /// between the decision and its effect, so `decide` must not wait for anything.
    ///
    /// Returns once they are durable. If that fails or takes too long it returns all the same, and
    /// the store is degraded until it has caught up.
    pub async fn commit<E: From<StoreClosed>>(
        &self,
        decide: impl FnOnce() -> Result<Vec<Change>, E>,
    ) -> Result<(), E> {
        let ticket = loop {
            drop(self.writable().await?);
            let follower = self.0.turn.lock();
            if self.0.state.lock().mode == Mode::Open {
                let changes = decide()?;
                let ticket = self.push(changes.clone());
                follower.iter().for_each(|apply| changes.iter().for_each(apply));
                break ticket;
            }
        };
        if let Some(ticket) = ticket {
            self.settle(ticket).await;
        }
        Ok(())
    }

    /// [`Self::commit`], for a decision that cannot fail.
    pub async fn save(&self, decide: impl FnOnce() -> Vec<Change>) -> Result<(), StoreClosed> {
        self.commit(|| Ok(decide())).await
    }

    async fn settle(&self, ticket: Ticket) {
        let settled = self.until(|state| {
            (state.queue.is_written(ticket) || state.failure.is_some()).then_some(())
        });
        if tokio::time::timeout(STORE_WAIT_MAX, settled).await.is_err() {
            let mut state = self.0.state.lock();
            if !state.queue.is_written(ticket) && !std::mem::replace(&mut state.is_slow, true) {
                drop(state);
                tracing::warn!("the state store is slow; acknowledging from memory");
            }
        }
    }
}
