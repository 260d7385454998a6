//! Which of a lane's jobs starts next. It has no threads and no clock, so the simulation runs it too.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use slab::Slab;

use super::fair::FairQueue;
use crate::limits::{
    LANE_CONTROL_THREADS, LANE_THREADS_MAX, LANE_THREADS_MIN, LANE_UPKEEP_THREADS,
};

#[derive(Debug, Clone, Copy)]
pub enum Class {
    /// Has threads of its own, so it never queues behind data.
    Control,
    /// Has threads of its own too. Its jobs may be long, and say nothing of the disk's health.
    Upkeep,
    /// Shares the lane with other applications' data.
    Data { app: u64 },
}

/// A job that has started. It is outstanding until its result has been dealt with.
struct Outstanding {
    class: Class,
    began: Instant,
    /// For how long it had its thread, once it has given that back.
    took: Option<Duration>,
}

/// Jobs that start in their order of arrival.
struct Line<J> {
    queue: VecDeque<J>,
    running: usize,
    threads: usize,
}

impl<J> Line<J> {
    fn new(threads: usize) -> Self {
        Self { queue: VecDeque::new(), running: 0, threads }
    }

    fn can_start(&self) -> bool {
        self.running < self.threads && !self.queue.is_empty()
    }
}

pub struct Schedule<J> {
    control: Line<J>,
    upkeep: Line<J>,
    data: FairQueue<J>,
    outstanding: Slab<Outstanding>,
    data_running: usize,
    data_threads: usize,
}

impl<J> Schedule<J> {
    pub fn new(cores: usize) -> Self {
        let data_threads = cores.clamp(LANE_THREADS_MIN, LANE_THREADS_MAX);
        Self {
            control: Line::new(LANE_CONTROL_THREADS),
            upkeep: Line::new(LANE_UPKEEP_THREADS),
            data: FairQueue::new(2 * data_threads, cores),
            outstanding: Slab::new(),
            data_running: 0,
            data_threads,
        }
    }

    pub fn push(&mut self, class: Class, job: J, now: Instant) {
        match class {
            Class::Control => self.control.queue.push_back(job),
            Class::Upkeep => self.upkeep.queue.push_back(job),
            Class::Data { app } => self.data.push(app, job, now),
        }
    }

    fn can_start_data(&self) -> bool {
        self.data_running < self.data_threads && self.data.can_pop()
    }

    pub fn can_start(&self) -> bool {
        self.control.can_start() || self.upkeep.can_start() || self.can_start_data()
    }

    /// The next job and its slot. Call [`Self::return_thread`] and then [`Self::release`] with that.
    pub fn start(&mut self, now: Instant) -> Option<(usize, J)> {
        let (class, job) = if self.control.can_start() {
            (Class::Control, self.control.queue.pop_front()?)
        } else if self.upkeep.can_start() {
            (Class::Upkeep, self.upkeep.queue.pop_front()?)
        } else {
            let (app, job) = self.can_start_data().then(|| self.data.pop())??;
            (Class::Data { app }, job)
        };
        *self.running(class) += 1;
        let started = Outstanding { class, began: now, took: None };
        Some((self.outstanding.insert(started), job))
    }

    fn running(&mut self, class: Class) -> &mut usize {
        match class {
            Class::Control => &mut self.control.running,
            Class::Upkeep => &mut self.upkeep.running,
            Class::Data { .. } => &mut self.data_running,
        }
    }

    pub fn return_thread(&mut self, slot: usize, now: Instant) {
        let job = &mut self.outstanding[slot];
        job.took = Some(now - job.began);
        let class = job.class;
        *self.running(class) -= 1;
    }

    /// `cost` is counted against the job's application.
    pub fn release(&mut self, slot: usize, cost: u64, now: Instant) {
        if let Outstanding { class: Class::Data { app }, took, .. } = self.outstanding.remove(slot)
        {
            self.data.release(app, cost, took.unwrap_or_default(), now);
        }
    }

    /// Removes and returns the queued jobs that are no longer wanted.
    pub fn extract(&mut self, unwanted: impl Fn(&J) -> bool) -> Vec<J> {
        let mut gone = self.data.extract(&unwanted);
        for Line { queue, .. } in [&mut self.control, &mut self.upkeep] {
            let (more, kept): (VecDeque<_>, _) = queue.drain(..).partition(&unwanted);
            gone.extend(more);
            *queue = kept;
        }
        gone
    }

    pub fn queued(&self) -> usize {
        self.control.queue.len() + self.data.queued()
    }

    /// How long the oldest job has had its thread. A result that waits for a busy loop is no sign
    /// of a slow disk.
    pub fn longest_job(&self, now: Instant) -> Duration {
        let jobs = self.outstanding.iter().map(|(_, job)| job);
        let running = jobs.filter(|job| job.took.is_none() && !matches!(job.class, Class::Upkeep));
        running.map(|job| now - job.began).max().unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_result_that_waits_for_its_loop_does_not_make_the_disk_look_stuck() {
        let (began, minute) = (Instant::now(), Duration::from_secs(60));
        let mut schedule = Schedule::new(1);
        schedule.push(Class::Control, (), began);
        let (slot, ()) = schedule.start(began).unwrap();
        assert_eq!(schedule.longest_job(began + minute), minute);
        schedule.return_thread(slot, began + minute);
        assert_eq!(schedule.longest_job(began + minute), Duration::ZERO);
    }
}
