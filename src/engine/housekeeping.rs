//! The thread that, every few seconds, lets go of what is idle and looks for what is stuck.

use std::io;
use std::sync::mpsc;

use super::core::{Command, CoreHandle};
use super::sys;
use crate::limits::SWEEP_INTERVAL;
use crate::rpc::Shared;

/// It runs until the sender is dropped, or `round` returns `None`.
pub fn spawn(round: impl Fn() -> Option<()> + Send + 'static) -> io::Result<mpsc::Sender<()>> {
    sys::map_large_allocations();
    let (running, stopped) = mpsc::channel();
    std::thread::Builder::new().name("faro-house".into()).spawn(move || {
        while stopped.recv_timeout(SWEEP_INTERVAL) == Err(mpsc::RecvTimeoutError::Timeout)
            && round().is_some()
        {
            // Evicted indexes and finished requests leave holes in their threads' arenas.
            sys::release_free_memory();
        }
    })?;
    Ok(running)
}

pub fn go_round(shared: &Shared, cores: &[CoreHandle]) {
    shared.resources.release_idle();
    shared.lanes.tidy_files();
    shared.lanes.drop_withdrawn();
    shared.lanes.check_cache_lane();
    for disk in shared.shuffle().disks.iter().map(|disk| disk.id()) {
        let is_stuck = shared.lanes.load(disk).longest_wait > SWEEP_INTERVAL / 2;
        shared.resources.health(disk).review(is_stuck);
    }
    cores.iter().for_each(|core| core.send(Command::Ping));
}
