//! Sharing one lane between applications, by the bytes that each has been given.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

/// How far an application may fall behind, and so the largest burst that it can claim later.
const CREDIT_BYTES: u64 = 16 << 20;
/// An application counts as present for this long after its last job, since its next is on the way.
const PRESENCE: Duration = Duration::from_millis(5);
/// After a slow job it stays longer: its reducer may be waiting for another disk as slow.
const SLOW_PRESENCE: Duration = Duration::from_millis(100);
/// A job that takes this long has waited for its disk: one from the page cache takes a tenth of it.
const SLOW_JOB: Duration = Duration::from_millis(2);

struct Share<J> {
    app: u64,
    jobs: VecDeque<J>,
    outstanding: usize,
    served: u64,
    last_seen: Instant,
    last_job_was_slow: bool,
}

/// A job stays outstanding until its loop has taken the result, and has queued the next.
pub struct FairQueue<J> {
    /// Only the applications that are present, which are few enough to scan.
    shares: Vec<Share<J>>,
    /// The most that any application had been served when its turn came.
    clock: u64,
    outstanding: usize,
    outstanding_max: usize,
    cores: usize,
}

impl<J> FairQueue<J> {
    pub fn new(outstanding_max: usize, cores: usize) -> Self {
        Self { shares: Vec::new(), clock: 0, outstanding: 0, outstanding_max, cores }
    }

    pub fn push(&mut self, app: u64, job: J, now: Instant) {
        let floor = self.clock.saturating_sub(CREDIT_BYTES);
        let at = self.shares.iter().position(|share| share.app == app).unwrap_or_else(|| {
            self.shares.push(Share {
                app,
                jobs: VecDeque::new(),
                outstanding: 0,
                served: floor,
                last_seen: now,
                last_job_was_slow: false,
            });
            self.shares.len() - 1
        });
        let share = &mut self.shares[at];
        share.served = share.served.max(floor);
        share.jobs.push_back(job);
    }

    /// The least served application with a job, if it may start one.
    fn next(&self) -> Option<usize> {
        let waiting = self.shares.iter().enumerate().filter(|(_, share)| !share.jobs.is_empty());
        let (at, share) = waiting.min_by_key(|(_, share)| share.served)?;
        // Order alone gives an application with one connection one job in many. So one that is
        // well ahead of another gets only the cores that the others leave free, or if that other
        // is waiting for the disk, whose own queue knows no fairness, one job at a time.
        let behind =
            self.shares.iter().filter(|other| other.served + CREDIT_BYTES / 2 < share.served);
        let limits = behind.map(|other| if other.last_job_was_slow { 1 } else { self.cores });
        let limit = limits.min().unwrap_or(self.outstanding_max);
        let has_turn = share.outstanding == 0 || self.outstanding < limit;
        (has_turn && self.outstanding < self.outstanding_max).then_some(at)
    }

    pub fn can_pop(&self) -> bool {
        self.next().is_some()
    }

    /// The job is outstanding until `release` is called for its application.
    pub fn pop(&mut self) -> Option<(u64, J)> {
        let at = self.next()?;
        let share = &mut self.shares[at];
        share.outstanding += 1;
        self.outstanding += 1;
        self.clock = self.clock.max(share.served);
        Some((share.app, share.jobs.pop_front()?))
    }

    /// `took` is its time on the lane alone: a busy loop does not make a disk look slow.
    pub fn release(&mut self, app: u64, bytes: u64, took: Duration, now: Instant) {
        self.outstanding -= 1;
        if let Some(share) = self.shares.iter_mut().find(|share| share.app == app) {
            share.outstanding -= 1;
            share.served += bytes;
            share.last_seen = now;
            share.last_job_was_slow = took >= SLOW_JOB;
        }
        self.shares.retain(|share| {
            let presence = if share.last_job_was_slow { SLOW_PRESENCE } else { PRESENCE };
            share.outstanding > 0 || !share.jobs.is_empty() || now < share.last_seen + presence
        });
    }

    /// Removes and returns the queued jobs that are no longer wanted.
    pub fn extract(&mut self, unwanted: impl Fn(&J) -> bool) -> Vec<J> {
        let mut extracted = Vec::new();
        for share in &mut self.shares {
            let (gone, kept): (VecDeque<_>, _) = share.jobs.drain(..).partition(&unwanted);
            share.jobs = kept;
            extracted.extend(gone);
        }
        extracted
    }

    pub fn queued(&self) -> usize {
        self.shares.iter().map(|share| share.jobs.len()).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const JOB_BYTES: u64 = 1 << 20;

    /// Each connection asks again as soon as its job is done. Returns the jobs done by application.
    fn compete(connections: [usize; 2], cores: usize, job_time: Duration) -> ([u32; 2], usize) {
        let (mut queue, now) = (FairQueue::new(8, cores), Instant::now());
        for (app, count) in (0..).zip(connections) {
            (0..count).for_each(|_| queue.push(app, (), now));
        }
        let (mut running, mut done) = (VecDeque::new(), [0; 2]);
        for _ in 0..2000 {
            running.extend(std::iter::from_fn(|| queue.pop()));
            let (app, ()) = running.pop_front().unwrap();
            queue.release(app, JOB_BYTES, job_time, now + job_time);
            queue.push(app, (), now);
            done[app as usize] += 1;
        }
        (done, running.len() + 1)
    }

    #[test]
    fn one_connection_gets_its_share_against_a_hundred() {
        for (cores, job_time) in [(1, Duration::ZERO), (8, SLOW_JOB)] {
            let ([big, small], _) = compete([100, 1], cores, job_time);
            assert!(small * 100 >= (big + small) * 45, "{small} against {big}");
        }
    }

    #[test]
    fn an_application_that_is_alone_gets_every_turn() {
        assert_eq!(compete([100, 0], 1, SLOW_JOB), ([2000, 0], 8));
    }
}
