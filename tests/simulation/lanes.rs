//! The real schedule of each lane, with events in place of its threads.

use std::collections::BTreeMap;
use std::net::TcpStream;
use std::ops::ControlFlow;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use faro::internals::connection::CallOutcome;
use faro::internals::engine::{Claim, Errand, Outcome};
use faro::internals::fetch::{Done, Loaded, SendfileOutcome, Work};
use faro::internals::lanes::{Class, Schedule};
use faro::internals::shuffle::DiskId;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::sync::oneshot;

use crate::kernel::{Caller, Simulated, starve};
use crate::run::Run;
use crate::world::{Event, Mishap, World};

pub struct Job {
    pub work: Work,
    pub disk: DiskId,
    /// Only a `sendfile` keeps it open.
    socket: Option<Arc<TcpStream>>,
    queued_at: Duration,
    result: oneshot::Sender<Outcome>,
}

/// The lane, the slot and the cost of each job whose result has been dealt with.
type Released = Arc<Mutex<Vec<(DiskId, usize, u64)>>>;

struct Permit(Released, (DiskId, usize, u64));

impl Drop for Permit {
    fn drop(&mut self) {
        self.0.lock().push(self.1);
    }
}

#[derive(Default)]
pub struct Lanes {
    schedules: BTreeMap<DiskId, Schedule<Job>>,
    released: Released,
    cores: usize,
    outstanding: usize,
    /// All that the loops have handed to other threads.
    pub jobs: u64,
    /// How long a thread takes for each byte of a load's cost.
    pub byte_time: Duration,
}

impl Lanes {
    pub fn new(cores: usize) -> Self {
        Self { cores, ..Self::default() }
    }

    pub fn are_idle(&self) -> bool {
        self.outstanding == 0 && self.schedules.values().all(|schedule| schedule.queued() == 0)
    }

    fn of(&mut self, disk: DiskId) -> &mut Schedule<Job> {
        self.schedules.entry(disk).or_insert_with(|| Schedule::new(self.cores))
    }
}

impl World {
    pub fn submit(&mut self, work: Work, socket: &Arc<TcpStream>) -> BoxFuture<'static, Outcome> {
        let (result, outcome) = oneshot::channel();
        let outcome = outcome.map(|outcome| outcome.expect("no job is dropped")).boxed();
        let (disk, app, socket) = match work {
            Work::Load { ref load, disk, .. } => (disk, load.app, None),
            Work::Sendfile(ref sendfile, _) => {
                (sendfile.file.disk, sendfile.app, Some(socket.clone()))
            }
            Work::Call(_, pending) => {
                self.soon(Event::Done(
                    result,
                    Done::Call(pending, CallOutcome::Reply(Bytes::new())),
                    None,
                ));
                return outcome;
            }
        };
        let (job, now) = (Job { work, disk, socket, queued_at: self.now, result }, self.instant());
        self.lanes.jobs += 1;
        self.lanes.of(disk).push(Class::Data { app }, job, now);
        outcome
    }

    pub fn start_lane_jobs(&mut self) {
        let (now, released) = (self.instant(), std::mem::take(&mut *self.lanes.released.lock()));
        for (disk, slot, cost) in released {
            self.lanes.outstanding -= 1;
            self.lanes.of(disk).release(slot, cost, now);
        }
        for disk in Vec::from_iter(self.lanes.schedules.keys().copied()) {
            while let Some((slot, job)) = self.lanes.of(disk).start(now) {
                self.seen.extend((job.queued_at < self.now).then_some("a wait for a lane"));
                self.lanes.outstanding += 1;
                self.soon(Event::Lane(job, slot));
            }
        }
    }

    pub fn deliver(
        &mut self,
        result: oneshot::Sender<Outcome>,
        done: Done,
        job: Option<(DiskId, usize, u64)>,
    ) {
        let now = self.instant();
        job.inspect(|(disk, slot, _)| self.lanes.of(*disk).return_thread(*slot, now));
        let permit = job.map(|job| Box::new(Permit(self.lanes.released.clone(), job)) as Claim);
        let _ = result.send(Some((done, permit)));
        self.busy_at = self.now;
    }

    /// Returns its cost, as does the next.
    pub fn note_load(&mut self, loaded: &Loaded, kind: &'static str) -> u64 {
        let leftovers = &loaded.leftovers;
        let seen = [
            (loaded.batch.is_some(), kind),
            (!leftovers.moved.is_empty(), "a move to another lane"),
            (leftovers.must_pause || !leftovers.unsettled.is_empty(), "passing trouble"),
        ];
        self.seen.extend(seen.into_iter().filter_map(|(holds, what)| holds.then_some(what)));
        self.busy_at = self.now;
        loaded.cost
    }

    pub fn note_sendfile(&mut self, outcome: &SendfileOutcome, kind: &'static str) -> u64 {
        self.seen.insert(if outcome.faulted { "a fault in sendfile" } else { kind });
        self.seen.extend(outcome.missed.then_some("a miss in the middle of a large block"));
        outcome.bytes
    }
}

impl Run {
    /// Puts off an event that needs a disk which hangs. A loop's errand does so only by bad luck.
    pub fn hold_if_hung(&mut self, event: Event) -> Option<Event> {
        let (disks, is_mid_reply) = match &event {
            Event::Lane(Job { work: Work::Load { load, .. }, disk, .. }, _) => {
                (vec![*disk], load.chunks.front().is_some_and(|chunk| chunk.sent() > 0))
            }
            Event::Lane(job, _) => (vec![job.disk], true),
            Event::Errand(_, errand) => (errand.disks(), matches!(errand, Errand::Sendfile { .. })),
            _ => return Some(event),
        };
        // Chance alone would seldom hang a disk at the worst moment.
        if let Some(disk) = disks.first().filter(|_| is_mid_reply && self.world.bad_luck > 0) {
            self.world.seen.insert("a reply that goes on in another job");
            if self.world.one_in(20) {
                self.suffer(Mishap::Hang(*disk));
            }
        }
        let until = disks.iter().filter_map(|disk| self.world.hung_until.get(disk)).max().copied();
        let wait = until.unwrap_or_default().saturating_sub(self.world.now);
        match &event {
            _ if wait.is_zero() => return Some(event),
            Event::Errand(..) if self.world.rng.bool() => return Some(event),
            Event::Errand(thread, _) => {
                self.loops[thread.at].is_blocked |= self.is_current(*thread)
            }
            Event::Lane(
                Job {
                    work: Work::Load { whereabouts, .. } | Work::Sendfile(_, whereabouts), ..
                },
                _,
            ) => {
                whereabouts.start(self.world.instant());
                self.world.seen.insert("a job on a hung disk");
            }
            _ => {}
        }
        self.world.schedule(wait, event);
        None
    }

    pub fn run_on_lane(&mut self, Job { work, disk, socket, result, .. }: Job, slot: usize) {
        let (world, caller) = (&mut self.world, Caller::Lane(disk));
        let (cost, done) = match (work, socket) {
            (Work::Sendfile(sendfile, _), Some(socket)) => {
                let outcome = sendfile.run_cold(&Simulated::new(world, caller), socket.as_fd());
                (world.note_sendfile(&outcome, "sendfile on a lane"), Done::Sendfile(outcome))
            }
            (Work::Load { mut load, whereabouts, withdrawn, .. }, _) => {
                let is_starved = world.now < world.starved_until;
                world.seen.extend(is_starved.then_some("a job without descriptors"));
                let kernel = Simulated::new(world, caller);
                let next = starve(is_starved, || load.run_cold(disk, &self.resources, &kernel));
                self.resources.node.shuffle.disks[disk].files.close_unused();
                let loaded = match next {
                    ControlFlow::Break(loaded) => loaded,
                    ControlFlow::Continue(next) => {
                        world.seen.insert("a lookup that goes from disk to disk");
                        whereabouts.move_to(next);
                        let (now, class) = (world.instant(), Class::Data { app: load.app });
                        world.lanes.of(disk).return_thread(slot, now);
                        world.lanes.released.lock().push((disk, slot, 0));
                        let work = Work::Load { load, disk: next, whereabouts, withdrawn };
                        let job =
                            Job { work, disk: next, socket: None, queued_at: world.now, result };
                        return world.lanes.of(next).push(class, job, now);
                    }
                };
                (world.note_load(&loaded, "a load on a lane"), Done::Load(loaded))
            }
            _ => unreachable!("calls use no lane here"),
        };
        let (time, done) = (
            world.lanes.byte_time * cost as u32,
            Event::Done(result, done, Some((disk, slot, cost))),
        );
        match time.is_zero() {
            true => world.soon(done),
            false => world.schedule(time, done),
        };
    }
}
