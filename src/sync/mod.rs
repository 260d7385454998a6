//! What threads share, and the means by which a loop serves a block without writing to any of it.

mod handle;
mod locks;
mod stripes;

pub use handle::Handle;
#[cfg(feature = "internals")]
pub use locks::locks_taken;
pub use locks::{Mutex, RwLock, count_lock};
pub use stripes::{Striped, take_stripe};
