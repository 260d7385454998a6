//! Noticing that a disk has blocked a loop's thread, for long or for a moment.

use std::time::Instant;

use crate::limits::{SLOW_ERRAND, SWEEP_INTERVAL, WATCHDOG_LOOKS};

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

/// A slow disk can hold up errand after errand, each too briefly for the watchdog. To tell that from
/// a lack of CPU takes a call before each errand, so it is made only for a while after a slow one.
#[derive(Default)]
pub struct ShortWaits {
    wary_until: Option<Instant>,
    before: Option<Waits>,
}

/// A thread's counts. A signal that stops it is a sleep too, and a try that misses is a read.
#[derive(Clone, Copy, Default)]
pub struct Waits {
    pub sleeps: u64,
    pub disk_reads: u64,
}

impl ShortWaits {
    pub fn begin_errand(&mut self, now: Instant, waits: impl FnOnce() -> Waits) {
        self.before = self.wary_until.is_some_and(|until| now < until).then(waits);
    }

    pub fn has_waited(
        &mut self,
        began: Instant,
        now: Instant,
        waits: impl FnOnce() -> Waits,
    ) -> bool {
        let is_slow = now >= began + SLOW_ERRAND;
        self.wary_until = is_slow.then(|| now + SWEEP_INTERVAL).or(self.wary_until);
        is_slow
            && self.before.is_some_and(|before| {
                let after = waits();
                after.sleeps > before.sleeps && after.disk_reads > before.disk_reads
            })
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

    #[test]
    fn slow_errands_blame_a_disk_only_if_the_thread_both_read_and_slept_in_them() {
        for (sleeps, disk_reads, is_blamed) in [(1, 1, true), (0, 1, false), (1, 0, false)] {
            let (mut waits, start) = (ShortWaits::default(), Instant::now());
            let errand = |number: u32| {
                let began = start + number * SLOW_ERRAND;
                waits.begin_errand(began, Waits::default);
                waits.has_waited(began, began + SLOW_ERRAND, || Waits { sleeps, disk_reads })
            };
            assert_eq!([0, 1, 2].map(errand), [false, is_blamed, is_blamed]);
        }
    }
}
