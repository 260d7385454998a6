//! The request that opened a stream.

use std::sync::{Arc, OnceLock};
use std::time::Instant;

use super::blocks::Blocks;
use crate::limits::Reservation;
use crate::metrics::Metrics;
use crate::shuffle::Executor;
use crate::sync::Handle;

/// One stream's request. It lives until its last chunk has been sent.
pub struct Fetch {
    pub(super) stream_id: i64,
    pub(super) app_id: String,
    pub(super) exec_id: String,
    /// Looked up at the first chunk that finds it, since Spark's service too looks no earlier.
    pub(super) executor: OnceLock<Handle<Executor>>,
    pub(super) blocks: Blocks,
    pub(super) metrics: Handle<Metrics>,
    pub(super) opened: Instant,
    pub(super) _memory: Reservation,
    /// Counts it among its connection's early fetches, unless it was opened during a hand-over.
    pub(super) _early: Option<Arc<()>>,
}

impl Drop for Fetch {
    fn drop(&mut self) {
        let took = self.opened.elapsed();
        self.metrics.fetch_time.observe(took);
        self.executor.get().inspect(|executor| executor.app.meter.fetch_time.observe(took));
        self.metrics.open_streams.dec();
        self.metrics.open_blocks.dec_by(self.blocks.count().into());
    }
}
