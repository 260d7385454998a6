//! The runtime of the service's own thread.

use std::io;
use std::time::Duration;

use tokio::runtime::{Builder, Runtime};

/// Its threads for blocking work are never let go. At the host's limit on threads, `spawn_blocking`
/// queues its work for one of them, and panics if there is none. Loading the state starts the first.
pub fn runtime() -> io::Result<Runtime> {
    let never = Duration::from_secs(u32::MAX.into());
    Builder::new_current_thread().enable_all().thread_keep_alive(never).build()
}
