//! The real schedule of each lane, with events in place of its threads and of the ring.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use faro::internals::connection::CallOutcome;
use faro::internals::fetch::path::PipeLoad;
use faro::internals::fetch::{Done, LaneId, Load, Loaded, Loading, Work};
use faro::internals::lanes::{Class, Schedule};
use faro::internals::limits::CACHE_LANE_PATIENCE;
use faro::internals::shuffle::DiskId;

use crate::kernel::{Simulated, starve};
use crate::run::Run;
use crate::server::any_socket;
use crate::world::{Event, Mishap, Owner, World};

pub struct Permit {
    lane: LaneId,
    slot: usize,
    cost: u64,
}

pub struct Lanes {
    /// Each job comes with when it was queued.
    schedules: BTreeMap<LaneId, Schedule<(Owner, Work, Duration)>>,
    cores: usize,
    outstanding: usize,
    /// How long a lane takes for each byte of a load's cost.
    pub byte_time: Duration,
}

impl Lanes {
    pub fn new(cores: usize) -> Self {
        Self { schedules: BTreeMap::new(), cores, outstanding: 0, byte_time: Duration::ZERO }
    }

    pub fn are_idle(&self) -> bool {
        self.outstanding == 0 && self.schedules.values().all(|schedule| schedule.queued() == 0)
    }

    fn of(&mut self, lane: LaneId) -> &mut Schedule<(Owner, Work, Duration)> {
        self.schedules.entry(lane).or_insert_with(|| Schedule::new(lane, self.cores))
    }
}

impl World {
    pub fn submit(&mut self, owner: Owner, work: Work) {
        let (lane, app) = match work {
            Work::Load(ref load) => (load.lane, load.app),
            Work::Sendfile(ref sendfile) => (LaneId::Disk(sendfile.disk()), sendfile.app),
            Work::Call(_, pending) => {
                let done = Done::Call(pending, CallOutcome::Reply(Bytes::new()));
                self.soon(Event::Done(owner, done, None));
                return;
            }
        };
        let now = self.instant();
        self.lanes.of(lane).push(Class::Data { app }, (owner, work, self.now), now);
    }

    pub fn start_lane_jobs(&mut self) {
        let now = self.instant();
        for lane in Vec::from_iter(self.lanes.schedules.keys().copied()) {
            while let Some((slot, (owner, work, queued_at))) = self.lanes.of(lane).start(now) {
                let waited = self.now - queued_at;
                self.seen.extend((!waited.is_zero()).then_some("a wait for a lane"));
                let is_awaited = lane == LaneId::Cache && !self.sockets[owner.socket].is_closed;
                let is_held_up = is_awaited
                    && self.lanes.byte_time.is_zero()
                    && waited > 20 * CACHE_LANE_PATIENCE;
                assert!(!is_held_up, "a hung disk has held up the cache lane");
                self.lanes.outstanding += 1;
                self.soon(Event::Lane(owner, work, Permit { lane, slot, cost: 0 }));
            }
        }
    }

    pub fn release(&mut self, Permit { lane, slot, cost }: Permit) {
        let now = self.instant();
        self.lanes.outstanding -= 1;
        self.lanes.of(lane).release(slot, cost, now);
    }

    pub fn write_off_stuck_loads(&mut self) {
        let now = self.instant();
        self.lanes.of(LaneId::Cache).write_off_stuck(now);
    }
}

fn disks_of(load: &Load) -> Vec<DiskId> {
    let mut disks: Vec<_> = load.chunks.iter().filter_map(|chunk| chunk.disk()).collect();
    disks.sort();
    disks.dedup();
    disks
}

impl Run {
    /// Puts off an event that needs a disk which hangs. A try of the cache does so only by bad luck.
    pub fn hold_if_hung(&mut self, event: Event) -> Option<Event> {
        let (disks, lane, is_mid_reply) = match &event {
            Event::Lane(_, Work::Load(load), _) => {
                let disks = match load.lane {
                    LaneId::Cache => disks_of(load),
                    LaneId::Disk(disk) => vec![disk],
                };
                (disks, load.lane, load.chunks.front().is_some_and(|chunk| chunk.sent() > 0))
            }
            Event::Lane(_, Work::Sendfile(sendfile), permit) => {
                (vec![sendfile.disk()], permit.lane, true)
            }
            Event::Ring(_, _, disks, permit) => (disks.clone(), permit.lane, false),
            _ => return Some(event),
        };
        // Chance alone would seldom hang a disk at the worst moment.
        if let Some(disk) = disks.first().filter(|_| is_mid_reply && self.world.bad_luck > 0) {
            self.world.seen.insert("a reply that goes on in another job");
            if self.world.one_in(20) {
                self.suffer(Mishap::Hang(*disk));
            }
        }
        let world = &mut self.world;
        let until = disks.iter().filter_map(|disk| world.hung_until.get(disk)).max().copied();
        let wait = until.unwrap_or_default().saturating_sub(world.now);
        if wait.is_zero() || (lane == LaneId::Cache && world.rng.bool()) {
            return Some(event);
        }
        match &event {
            Event::Lane(_, Work::Load(load), _) => load.signal.raise(),
            Event::Lane(_, Work::Sendfile(sendfile), _) => sendfile.signal.raise(),
            _ => {}
        }
        let is_stuck = lane == LaneId::Cache && wait > 2 * CACHE_LANE_PATIENCE;
        world.seen.insert(if is_stuck {
            "a stuck load on the cache lane"
        } else {
            "a job on a hung disk"
        });
        world.schedule(wait, event);
        None
    }

    pub fn run_on_lane(&mut self, owner: Owner, work: Work, mut permit: Permit) {
        let (world, lane) = (&mut self.world, permit.lane);
        world.busy_at = world.now;
        match work {
            Work::Call(..) => unreachable!("calls use no lane here"),
            Work::Sendfile(sendfile) => {
                let outcome =
                    sendfile.run(&Simulated::new(world, owner.socket, Some(lane)), any_socket());
                world.seen.insert(if outcome.faulted { "a fault in sendfile" } else { "sendfile" });
                permit.cost = outcome.bytes;
                world.lanes.of(lane).return_thread(permit.slot);
                world.soon(Event::Done(owner, Done::Sendfile(outcome), Some(permit)));
            }
            Work::Load(load) => {
                let (disks, is_starved) = (disks_of(&load), world.now < world.starved_until);
                world.seen.extend(is_starved.then_some("a job without descriptors"));
                world.seen.extend(
                    (lane == LaneId::Cache && disks.len() > 1).then_some("a load that spans disks"),
                );
                let kernel = Simulated::new(world, owner.socket, Some(lane));
                let loading = starve(is_starved, || load.run(&self.resources, &kernel));
                world.lanes.of(lane).return_thread(permit.slot);
                match loading {
                    Loading::Done(loaded) => self.deliver(owner, loaded, permit),
                    Loading::Pipe(load) if self.has_ring => {
                        world.seen.insert("the ring");
                        world.soon(Event::Ring(owner, load.into(), disks, permit));
                    }
                    Loading::Pipe(load) => self.fill_pipe(owner, load, permit),
                }
                if let LaneId::Disk(disk) = lane {
                    self.resources.node.shuffle.disks[disk].files.close_unused();
                }
            }
        }
    }

    pub fn fill_pipe(&mut self, owner: Owner, load: PipeLoad, permit: Permit) {
        let filled = load.fill(&Simulated::new(&mut self.world, owner.socket, Some(permit.lane)));
        let is_short = filled < load.splices().map(|splice| splice.len).sum();
        self.world.seen.extend(is_short.then_some("a short splice"));
        self.deliver(owner, load.finish(filled, &self.resources), permit);
    }

    fn deliver(&mut self, owner: Owner, loaded: Loaded, mut permit: Permit) {
        let (world, leftovers) = (&mut self.world, &loaded.leftovers);
        let seen = [
            (permit.lane == LaneId::Cache && loaded.batch.is_some(), "a load from the cache"),
            (!leftovers.moved.is_empty(), "a move to another lane"),
            (leftovers.must_pause || !leftovers.unsettled.is_empty(), "passing trouble"),
        ];
        world.seen.extend(seen.into_iter().filter_map(|(holds, what)| holds.then_some(what)));
        (world.busy_at, permit.cost) = (world.now, loaded.cost);
        let (time, done) = (world.lanes.byte_time * loaded.cost as u32, Done::Load(loaded));
        match time.is_zero() {
            true => world.soon(Event::Done(owner, done, Some(permit))),
            false => world.schedule(time, Event::Done(owner, done, Some(permit))),
        };
    }
}
