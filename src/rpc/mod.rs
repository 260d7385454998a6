//! Spark's control requests that need a disk or the state store: register, remove, diagnose, merge.

mod calls;
mod mailbox;
mod merge;
mod plugin;
mod uncancellable;

use std::sync::Arc;

pub use calls::run;
pub use mailbox::{Forwarded, Mailbox};
pub use merge::sweep_merges;

use crate::fetch::Resources;
use crate::lanes::Lanes;
use crate::metrics::Metrics;
use crate::shuffle::Shuffle;
use crate::state::Store;

/// What all loops share, and all that a request may use.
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

    pub fn metrics(&self) -> &Metrics {
        &self.resources.node.metrics
    }

    /// Frees every descriptor that can be spared.
    pub fn shed(&self) {
        self.resources.shed();
        self.lanes.tidy_files();
    }
}
