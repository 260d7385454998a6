//! The thread that, every few seconds, lets go of what is idle and looks for what is stuck. Its
//! runtime also keeps the timers of the loops' calls.

use std::io;

use tokio::runtime::{Builder, Handle};
use tokio::sync::oneshot;

use super::sys;
use crate::limits::SWEEP_INTERVAL;
use crate::rpc::Shared;

/// It runs until this is dropped.
pub struct Housekeeping {
    pub runtime: Handle,
    _running: oneshot::Sender<()>,
}

impl Housekeeping {
    pub fn start() -> io::Result<Self> {
        sys::map_large_allocations();
        let (running, stopped) = oneshot::channel();
        let (started, start) = std::sync::mpsc::channel();
        std::thread::Builder::new().name("faro-house".into()).spawn(move || {
            let runtime = Builder::new_current_thread().enable_time().build()?;
            let _ = started.send(runtime.handle().clone());
            io::Result::Ok(runtime.block_on(stopped))
        })?;
        Ok(Self { runtime: start.recv().map_err(io::Error::other)?, _running: running })
    }

    /// Until `round` returns `None`.
    pub fn repeat(&self, round: impl Fn() -> Option<()> + Send + 'static) {
        self.runtime.spawn(async move {
            tokio::time::sleep(SWEEP_INTERVAL).await;
            while round().is_some() {
                // Evicted indexes and finished requests leave holes in their threads' arenas.
                sys::release_free_memory();
                tokio::time::sleep(SWEEP_INTERVAL).await;
            }
        });
    }
}

pub fn go_round(shared: &Shared) {
    shared.resources.release_idle();
    shared.lanes.tidy_files();
    shared.lanes.drop_withdrawn();
    for disk in shared.shuffle().disks.iter().map(|disk| disk.id()) {
        let is_stuck = shared.lanes.load(disk).longest_wait > SWEEP_INTERVAL / 2;
        shared.resources.health(disk).review(is_stuck);
    }
}
