//! Turning requested chunks into bytes on a socket, a batch at a time.
//!
//! A lane runs a [`Job`], which locates some blocks and loads their replies into one carrier: a
//! buffer, a pipe, or for a large block just its open file. The loop then sends that [`Batch`].
//! A batch can be taken back at any byte, and its chunks prepared again later.

mod batch;
mod buffers;
mod fill;
mod gather;
mod job;
mod pipes;
mod plan;

use std::sync::Arc;

pub use batch::{Batch, Carrier, Sendfile, Sent};
pub use buffers::Buffers;
pub use fill::Fill;
pub use job::{Job, Loaded, Prepared};
pub use pipes::{PAGE_BYTES, Pipes};
pub use plan::Part;

use crate::connection::Node;

/// How blocks reach the socket.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Transfer {
    /// By block size: copy small ones, splice larger ones, sendfile the largest
    #[default]
    Auto,
    /// Through a pipe, whenever one is free and the connection is not encrypted
    Splice,
    /// Through a buffer
    Copy,
}

/// What every transfer draws on.
pub struct Resources {
    pub node: Arc<Node>,
    pub transfer: Transfer,
    pub idle_timeout: std::time::Duration,
    pub buffers: Arc<Buffers>,
    pub pipes: Arc<Pipes>,
}

impl Resources {
    pub fn new(node: Arc<Node>, transfer: Transfer, pipes_max: usize) -> Arc<Self> {
        Arc::new(Self {
            node,
            transfer,
            idle_timeout: std::time::Duration::MAX,
            buffers: Arc::default(),
            pipes: Pipes::new(pipes_max),
        })
    }

    pub fn is_under_pressure(&self) -> bool {
        self.buffers.is_under_pressure() || self.pipes.is_under_pressure()
    }

    /// Lets go of what has not been used since the last sweep. The lanes close the files.
    pub fn sweep(&self) {
        self.buffers.sweep();
        self.pipes.sweep();
        self.node.shuffle.disks.iter().for_each(|disk| disk.files.sweep());
        self.node.shuffle.drop_retired_indexes();
    }

    /// Lets go of every descriptor that is only cached.
    pub fn shed(&self) {
        self.pipes.shed();
        self.node.shuffle.disks.iter().for_each(|disk| disk.files.shed());
    }
}

/// Spare things. The newest is reused first, so that a sweep finds the surplus untouched.
struct Spares<T> {
    items: Vec<T>,
    untouched: usize,
}

impl<T> Default for Spares<T> {
    fn default() -> Self {
        Self { items: Vec::new(), untouched: 0 }
    }
}

impl<T> Spares<T> {
    fn take(&mut self) -> Option<T> {
        let item = self.items.pop();
        self.untouched = self.untouched.min(self.items.len());
        item
    }

    /// Removes those not taken since the last sweep.
    fn sweep(&mut self) -> Vec<T> {
        let surplus = self.items.drain(..self.untouched).collect();
        self.untouched = self.items.len();
        surplus
    }
}
