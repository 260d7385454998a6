//! Noticing that a disk has blocked a loop's thread, for long or for a moment.

use std::time::Duration;

use crate::fetch::Kernel;
use crate::limits::{SLOW_ERRAND, WATCHDOG_LOOKS};

/// What has been seen of one thread.
#[derive(Default)]
pub struct Watch {
    errand: Option<u64>,
    blocked_looks: u32,
}

impl Watch {
    /// Call it at each interval, with the number of the errand that the thread is on. Says whether
    /// its loop should be taken from it. A thread that is only short of CPU is runnable, not stuck.
    pub fn is_stuck(&mut self, errand: Option<u64>, is_runnable: impl FnOnce() -> bool) -> bool {
        let is_same = std::mem::replace(&mut self.errand, errand) == errand && errand.is_some();
        if !is_same {
            self.blocked_looks = 0;
        } else if !is_runnable() {
            self.blocked_looks += 1;
        }
        self.blocked_looks >= WATCHDOG_LOOKS
    }
}

/// A slow disk can hold up errand after errand, each too briefly for the watchdog.
#[derive(Default)]
pub struct ShortWaits {
    /// The thread's count at its last slow errand.
    disk_reads: u64,
}

impl ShortWaits {
    /// Whether an errand that took so long has waited for a disk, rather than for a CPU.
    pub fn has_waited(&mut self, took: Duration, kernel: &dyn Kernel) -> bool {
        took >= SLOW_ERRAND
            && std::mem::replace(&mut self.disk_reads, kernel.disk_reads()) != self.disk_reads
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_thread_that_stays_blocked_in_one_errand_is_stuck() {
        let first_verdict = |errand: fn(u64) -> Option<u64>, is_runnable| {
            let mut watch = Watch::default();
            (0..1000).find(|look| watch.is_stuck(errand(*look), || is_runnable))
        };
        assert_eq!(first_verdict(|_| Some(7), false), Some(WATCHDOG_LOOKS.into()));
        assert_eq!(first_verdict(|_| Some(7), true), None);
        assert_eq!(first_verdict(|look| Some(look / 3), false), None);
        assert_eq!(first_verdict(|_| None, false), None);
    }
}
