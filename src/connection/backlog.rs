//! How many requested chunks may wait for their replies.
//!
//! A chunk that misses the caches carries what has been found out about its block, which is several
//! times what its stream was charged for it. So a long backlog is charged for that too, and grows
//! only while memory is plentiful. Further requests stay in the socket until the backlog shrinks.

use super::Connection;
use super::chunk::DETAIL_BYTES;
use crate::limits::BACKLOG_STEP_CHUNKS;

impl Connection {
    /// Makes room for one more chunk behind `waiting` others if it can, and gives back what is over.
    pub fn fit_backlog(&mut self, waiting: usize) {
        let bytes = (waiting - waiting % BACKLOG_STEP_CHUNKS) * DETAIL_BYTES;
        let more = bytes.saturating_sub(self.backlog_memory.bytes());
        if more == 0 || self.accounts.streams.can_spare(more) {
            self.backlog_memory.resize(bytes);
        }
    }

    pub fn backlog_max(&self) -> usize {
        BACKLOG_STEP_CHUNKS + self.backlog_memory.bytes() / DETAIL_BYTES
    }
}
