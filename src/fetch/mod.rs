//! From requested chunks to bytes on a socket. Nothing here owns a socket, a thread or a clock.
//!
//! Each connection has one [`Sender`]. It queues the chunks that its peer asks for, and has them
//! loaded, never more than its socket has room for. A [`Load`] locates some blocks and puts their
//! replies into one batch, by one of the three paths in [`path`]. The sender then sends that batch.
//!
//! Every chunk is first tried on the cache lane, which loads what is cached, whatever its disk.
//! Only a chunk that misses goes to the lane of its disk, which may wait, and which reads ahead.

pub mod ahead;
mod batch;
mod disk_health;
mod host;
mod kernel;
mod load;
mod locate;
pub mod path;
mod plan;
pub mod pool;
mod prefetch;
mod queue;
mod sender;
mod window;

use std::sync::Arc;
use std::time::Duration;

pub use disk_health::DiskHealth;
pub use host::{Done, Host, Work};
pub use kernel::{CachedRead, Kernel, SocketRoom};
pub use load::{LaneId, Load, Loaded, Loading};
pub use path::Transfer;
use pool::{Buffers, Pipes};
use prefetch::Prefetcher;
pub use sender::{Awaited, Sender};

use crate::connection::Node;
use crate::limits::DISKS_MAX;
use crate::shuffle::DiskId;

#[derive(Debug, Clone, Copy)]
pub struct FetchOptions {
    pub transfer: Transfer,
    pub read_ahead: bool,
    pub idle_timeout: Duration,
    pub buffer_bytes: usize,
    pub pipes: usize,
}

/// What every connection's fetches draw on.
pub struct Resources {
    pub node: Arc<Node>,
    pub options: FetchOptions,
    pub buffers: Arc<Buffers>,
    pub pipes: Arc<Pipes>,
    pub prefetcher: Prefetcher,
    health: Box<[DiskHealth]>,
}

impl Resources {
    pub fn new(node: Arc<Node>, options: FetchOptions) -> Arc<Self> {
        Arc::new(Self {
            node,
            options,
            buffers: Buffers::new(options.buffer_bytes),
            pipes: Pipes::new(options.pipes),
            prefetcher: Prefetcher::new(options.read_ahead),
            health: (0..DISKS_MAX).map(|_| DiskHealth::default()).collect(),
        })
    }

    pub fn health(&self, disk: DiskId) -> &DiskHealth {
        &self.health[disk.index()]
    }

    /// Lets go of what has not been used since the last call. The lanes close the files.
    pub fn release_idle(&self) {
        self.buffers.release_idle();
        self.pipes.release_idle();
        self.prefetcher.tick();
        self.node.shuffle.disks.iter().for_each(|disk| disk.files.release_idle());
        self.node.shuffle.drop_retired_indexes();
    }

    /// Lets go of every descriptor that is only cached.
    pub fn shed(&self) {
        self.pipes.shed();
        self.node.shuffle.disks.iter().for_each(|disk| disk.files.shed());
    }
}
