//! The state store.

use crate::wire::RegisterExecutor;

#[derive(Clone)]
pub struct Store;

/// The store was closed for a takeover or a stop, and the change was not taken.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("this faro is stopping and takes no more changes")]
pub struct StoreClosed;

impl Store {
    /// A store that writes nothing.
    pub fn in_memory() -> Self {
        Self
    }

    pub async fn save_executor(&self, _: &RegisterExecutor) -> Result<(), StoreClosed> {
        Ok(())
    }
}
