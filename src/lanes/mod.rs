//! A few threads for each disk, for the calls that may wait on it. A hung disk stops only its own.

mod fair;

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard};
use slab::Slab;
use tokio::sync::oneshot;

use self::fair::FairQueue;
use crate::limits::{DISKS_MAX, LANE_CONTROL_THREADS, LANE_THREADS_MAX, LANE_THREADS_MIN};
use crate::shuffle::{DiskId, Disks};

const THREAD_IDLE_MAX: Duration = Duration::from_secs(60);

#[derive(Debug, Clone, Copy)]
pub enum Class {
    /// Has threads of its own, so it never queues behind data.
    Control,
    /// Shares the disk with other applications' data.
    Data { app: u64 },
}

/// A job's claim on its lane. Keep it until the result has been dealt with.
pub struct Turn {
    lane: Arc<Lane>,
    class: Class,
    slot: usize,
    /// What the job cost, to be counted against its application.
    pub bytes: u64,
}

impl Drop for Turn {
    fn drop(&mut self) {
        let mut state = self.lane.state.lock();
        let began = state.turns.remove(self.slot);
        if let Class::Data { app } = self.class {
            state.data.release(app, self.bytes, began, Instant::now());
            self.lane.wake_if_needed(state);
        }
    }
}

trait Task: Send {
    fn is_abandoned(&self) -> bool;
    fn run(self: Box<Self>, turn: Turn);
}

impl<T: Send, F: FnOnce() -> T + Send> Task for (F, oneshot::Sender<(T, Turn)>) {
    fn is_abandoned(&self) -> bool {
        self.1.is_closed()
    }

    fn run(self: Box<Self>, turn: Turn) {
        let (job, result) = *self;
        if !result.is_closed() {
            let _ = result.send((job(), turn));
        }
    }
}

struct State {
    control: VecDeque<Box<dyn Task>>,
    data: FairQueue<Box<dyn Task>>,
    /// When each outstanding job began.
    turns: Slab<Instant>,
    control_running: usize,
    data_running: usize,
    threads: usize,
    asleep: usize,
    /// A thread is on its way to the queue. It wakes the next if there is more than it can take.
    waking: bool,
    /// Files wait to be closed.
    untidy: bool,
    stopped: bool,
}

struct Lane {
    disks: Arc<Disks>,
    disk: DiskId,
    data_threads: usize,
    state: Mutex<State>,
    work: Condvar,
    thread_ended: Condvar,
}

impl Lane {
    fn can_start_control(state: &State) -> bool {
        state.control_running < LANE_CONTROL_THREADS && (state.untidy || !state.control.is_empty())
    }

    fn can_start_data(&self, state: &State) -> bool {
        state.data_running < self.data_threads && state.data.can_pop()
    }

    fn wake_if_needed(self: &Arc<Self>, mut state: MutexGuard<State>) {
        if state.waking || !(Self::can_start_control(&state) || self.can_start_data(&state)) {
            return;
        }
        if state.asleep > 0 {
            state.waking = true;
            drop(state);
            self.work.notify_one();
        } else if state.threads < self.data_threads + LANE_CONTROL_THREADS && !state.stopped {
            let lane = self.clone();
            let thread =
                std::thread::Builder::new().name(format!("faro-disk-{}", self.disk.index()));
            // If no thread can be had now, the next job or sweep tries again.
            state.waking = thread.spawn(move || lane.serve()).is_ok();
            state.threads += usize::from(state.waking);
        }
    }

    fn serve(self: Arc<Self>) {
        let mut state = self.state.lock();
        state.waking = false;
        while !state.stopped {
            let (class, task) = if Self::can_start_control(&state) {
                state.untidy = false;
                (Class::Control, state.control.pop_front())
            } else if self.can_start_data(&state)
                && let Some((app, task)) = state.data.pop()
            {
                (Class::Data { app }, Some(task))
            } else {
                state.asleep += 1;
                let timed_out = self.work.wait_for(&mut state, THREAD_IDLE_MAX).timed_out();
                state.asleep -= 1;
                let was_called = std::mem::take(&mut state.waking);
                if timed_out && !was_called {
                    break;
                }
                continue;
            };
            *Self::running(&mut state, class) += 1;
            let turn = Turn {
                lane: self.clone(),
                class,
                slot: state.turns.insert(Instant::now()),
                bytes: 0,
            };
            self.wake_if_needed(state);
            // A panic drops the result's sender, which closes the one connection concerned.
            let _ = catch_unwind(AssertUnwindSafe(|| task.map(|task| task.run(turn))));
            self.disks[self.disk].files.close_unused();
            state = self.state.lock();
            *Self::running(&mut state, class) -= 1;
        }
        state.threads -= 1;
        self.thread_ended.notify_all();
    }

    fn running(state: &mut State, class: Class) -> &mut usize {
        match class {
            Class::Control => &mut state.control_running,
            Class::Data { .. } => &mut state.data_running,
        }
    }
}

pub struct LaneLoad {
    pub queued: usize,
    /// How long the oldest outstanding job has been under way.
    pub longest_wait: Duration,
}

/// A lane and its threads start when they are first needed.
pub struct Lanes {
    disks: Arc<Disks>,
    lanes: Box<[OnceLock<Arc<Lane>>]>,
    cores: usize,
}

impl Lanes {
    pub fn new(disks: Arc<Disks>, cores: usize) -> Self {
        Self { disks, lanes: (0..DISKS_MAX).map(|_| OnceLock::new()).collect(), cores }
    }

    fn lane(&self, disk: DiskId) -> &Arc<Lane> {
        self.lanes[disk.index()].get_or_init(|| {
            let data_threads = self.cores.clamp(LANE_THREADS_MIN, LANE_THREADS_MAX);
            let state = Mutex::new(State {
                control: VecDeque::new(),
                data: FairQueue::new(2 * data_threads, self.cores),
                turns: Slab::new(),
                control_running: 0,
                data_running: 0,
                threads: 0,
                asleep: 0,
                waking: false,
                untidy: false,
                stopped: false,
            });
            let (work, thread_ended) = Default::default();
            Arc::new(Lane {
                disks: self.disks.clone(),
                disk,
                data_threads,
                state,
                work,
                thread_ended,
            })
        })
    }

    fn started(&self) -> impl Iterator<Item = &Arc<Lane>> {
        self.lanes.iter().filter_map(OnceLock::get)
    }

    /// Queues `job` at once. Dropping the receiver withdraws it. The queue is bounded by its users:
    /// a connection has at most three jobs on a lane, beside its bounded control requests.
    pub fn submit<T: Send + 'static>(
        &self,
        disk: DiskId,
        class: Class,
        job: impl FnOnce() -> T + Send + 'static,
    ) -> oneshot::Receiver<(T, Turn)> {
        let (sender, receiver) = oneshot::channel();
        let job = self.disks[disk].meter.timed(job);
        let (lane, task) = (self.lane(disk), Box::new((job, sender)));
        let mut state = lane.state.lock();
        match class {
            _ if state.stopped => {}
            Class::Control => state.control.push_back(task),
            Class::Data { app } => state.data.push(app, task, Instant::now()),
        }
        lane.wake_if_needed(state);
        receiver
    }

    /// Runs `job` and returns its result; `None` if it panicked or the lanes have stopped.
    pub async fn run<T: Send + 'static>(
        &self,
        disk: DiskId,
        class: Class,
        job: impl FnOnce() -> T + Send + 'static,
    ) -> Option<T> {
        self.submit(disk, class, job).await.ok().map(|(result, _)| result)
    }

    /// Has unused files closed, and drops withdrawn jobs, which would pile up behind a hung disk.
    pub fn tidy(&self) {
        for lane in self.started() {
            let mut state = lane.state.lock();
            state.untidy |= self.disks[lane.disk].files.has_unused();
            state.control.retain(|task| !task.is_abandoned());
            let _withdrawn = state.data.extract(|task| task.is_abandoned());
            lane.wake_if_needed(state);
        }
    }

    pub fn load(&self, disk: DiskId) -> LaneLoad {
        let state = self.lane(disk).state.lock();
        let longest_wait = state.turns.iter().map(|(_, began)| began.elapsed()).max();
        LaneLoad {
            queued: state.control.len() + state.data.queued(),
            longest_wait: longest_wait.unwrap_or_default(),
        }
    }

    /// Blocks until every thread has ended, or the deadline. One stuck on its disk is left behind.
    pub fn stop(&self, deadline: Instant) {
        for lane in self.started() {
            lane.state.lock().stopped = true;
            lane.work.notify_all();
        }
        for lane in self.started() {
            let mut state = lane.state.lock();
            lane.thread_ended.wait_while_until(&mut state, |state| state.threads > 0, deadline);
            if state.threads > 0 {
                let disk = self.disks[lane.disk].path();
                tracing::warn!(
                    ?disk,
                    threads = state.threads,
                    "leaving threads that are stuck on a disk"
                );
            }
        }
    }
}
