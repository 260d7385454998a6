//! One loop's buffers and pipes. Nobody ever waits for one.

mod buffers;
mod pipes;
mod spares;

use std::sync::Arc;

pub use buffers::{Buffer, Buffers};
pub use pipes::{PAGE_BYTES, Pipe, Pipes};

use crate::metrics::TransferPath;

/// A lane that loads for one of the loop's connections draws on them too.
pub struct Pools {
    pub buffers: Arc<Buffers>,
    pub pipes: Arc<Pipes>,
}

impl Pools {
    pub(super) fn new(buffer_bytes: usize, pipes: usize, pipe_bytes: usize) -> Self {
        Self { buffers: Buffers::new(buffer_bytes), pipes: Pipes::new(pipes, pipe_bytes) }
    }

    /// Whether a batch that has taken this path may keep its carrier while its socket is full.
    pub(super) fn can_spare(&self, path: TransferPath) -> bool {
        match path {
            TransferPath::Gather => self.buffers.is_plentiful(),
            TransferPath::Splice => self.pipes.free() > 0,
            TransferPath::Sendfile => true,
        }
    }

    pub(super) fn release_idle(&self) {
        self.buffers.release_idle();
        self.pipes.release_idle();
    }
}
