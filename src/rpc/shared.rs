//! What all loops share, and all that a request may use.

use std::sync::Arc;

use bytes::Bytes;

use super::mailbox::Mailbox;
use crate::auth::ServerAuth;
use crate::connection::{CallOutcome, Failure};
use crate::fetch::Resources;
use crate::lanes::{Class, Lanes, Work};
use crate::limits::RETRY_DELAY;
use crate::metrics::Metrics;
use crate::shuffle::{DiskId, ReadError, Shuffle};
use crate::state::{Store, StoreClosed};

pub struct Shared {
    pub resources: Arc<Resources>,
    pub lanes: Lanes,
    pub store: Store,
    pub mailbox: Mailbox,
}

impl Shared {
    pub fn shuffle(&self) -> &Arc<Shuffle> {
        &self.resources.node.shuffle
    }

    pub fn auth(&self) -> &ServerAuth {
        &self.resources.node.auth
    }

    pub fn metrics(&self) -> &Metrics {
        &self.resources.node.metrics
    }

    /// Frees every descriptor that can be spared.
    pub fn shed(&self) {
        self.resources.shed();
        self.lanes.tidy_files();
    }

    /// Runs a request's `job`, again and again while descriptors or memory are short.
    pub(super) async fn on_disk<T: Send + 'static>(
        &self,
        disk: DiskId,
        class: Class,
        job: impl Fn(&Shuffle) -> Result<T, ReadError> + Clone + Send + 'static,
    ) -> Result<T, ReadError> {
        loop {
            let (shuffle, job) = (self.shuffle().clone(), job.clone());
            match self.lanes.run(disk, Work::asked(class), move || job(&shuffle)).await {
                Err(ReadError::Scarce) => self.shed(),
                result => return result,
            }
            tokio::time::sleep(RETRY_DELAY).await;
        }
    }
}

/// Why a request's change was not committed.
pub(super) enum Unmade {
    Refused(Failure),
    ForSuccessor,
}

impl From<StoreClosed> for Unmade {
    fn from(_: StoreClosed) -> Self {
        Self::ForSuccessor
    }
}

pub(super) fn outcome(commit: Result<(), Unmade>) -> CallOutcome {
    match commit {
        Ok(()) => CallOutcome::Reply(Bytes::new()),
        Err(Unmade::Refused(failure)) => CallOutcome::Failed(failure),
        Err(Unmade::ForSuccessor) => CallOutcome::ForSuccessor,
    }
}
