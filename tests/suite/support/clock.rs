//! The clock by which faro's rules wait, which a test puts forward instead of waiting.

use std::fs::File;
use std::process::Command;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use tempfile::NamedTempFile;

use super::wait_until;

/// It runs as the real one does, ahead by all that was skipped. Clones are the same clock.
#[derive(Clone)]
pub struct Clock(Arc<NamedTempFile>);

impl Default for Clock {
    fn default() -> Self {
        Self(NamedTempFile::with_prefix("faro-test-").unwrap().into())
    }
}

impl Clock {
    pub fn govern<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        command.env("FARO_CLOCK", self.0.path())
    }

    pub fn skipped(&self) -> Duration {
        Duration::from_millis(self.file().metadata().unwrap().len())
    }

    pub fn skip(&self, time: Duration) {
        self.file().set_len((self.skipped() + time).as_millis() as u64).unwrap();
    }

    /// Skips a second after each `check` that fails, so a busy machine slows test and clock alike.
    #[track_caller]
    pub fn run_until(&self, what: &str, mut check: impl FnMut() -> bool) {
        wait_until(what, || check() || (self.skip(Duration::from_secs(1)), false).1);
    }

    /// Runs twenty times as fast for as long as `work` takes.
    pub fn hurry<T>(&self, work: impl FnOnce() -> T) -> T {
        const STEP: Duration = Duration::from_millis(10);
        std::thread::scope(|scope| {
            let (_working, done) = mpsc::channel::<()>();
            scope.spawn(move || {
                while done.recv_timeout(STEP) == Err(RecvTimeoutError::Timeout) {
                    self.skip(19 * STEP);
                }
            });
            work()
        })
    }

    fn file(&self) -> &File {
        self.0.as_file()
    }
}
