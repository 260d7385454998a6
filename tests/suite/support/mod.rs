//! What the tests share: the real binary on free ports, Spark's files, and a raw connection.

mod launcher;
mod outputs;
mod process;
mod raw;

use std::time::{Duration, Instant};

pub use launcher::{Launcher, NOBODY, faro_command};
pub use nix::sys::signal::Signal;
pub use outputs::{ExecutorDirs, random_bytes};
pub use process::{Faro, Process};
pub use raw::RawConnection;

/// Longer than anything should take, even on a machine that is very busy.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Polls until `check` gives a value.
#[track_caller]
pub fn wait_for<T>(what: &str, mut check: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        if let Some(value) = check() {
            return value;
        }
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut check: impl FnMut() -> bool) {
    wait_for(what, || check().then_some(()));
}
