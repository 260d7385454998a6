//! From requested chunks to bytes on a socket. Nothing here owns a socket, a thread or a clock.
//!
//! Each connection has one [`Sender`]. It queues the chunks that its peer asks for, and has them
//! loaded, never more than its socket has room for. A [`Load`] locates some blocks and puts their
//! replies into one batch, by one of the three paths in `path`. The sender then sends that batch.
//!
//! Every chunk is first tried on its connection's loop, which loads what is `cached`, whatever its
//! disk. Only a chunk that misses is loaded `cold`, on the lane of its disk, which reads ahead.

pub mod ahead;
mod batch;
mod cached;
mod cold;
mod disk_health;
mod kernel;
mod leftovers;
mod load;
mod path;
mod plan;
pub mod pool;
mod prefetch;
mod queue;
mod resources;
mod sender;
mod window;
mod work;

pub use cached::CachedLoad;
pub use disk_health::StuckThread;
pub use kernel::{CachedRead, Incoming, Kernel, Outgoing, SendTimes, SocketRoom};
pub use load::{Load, Loaded, Route};
pub use path::{Path, Sendfile, SendfileOutcome};
pub use resources::{FetchOptions, Resources, Transfer};
pub use sender::{Awaited, Output, Sender};
pub use work::{Done, Work};
