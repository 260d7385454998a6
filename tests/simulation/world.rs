//! All that lies outside faro: the clock, the events to come, disks, sockets and chance.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Range;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::time::{Duration, Instant};

use faro::internals::engine::{Errand, Finished, Outcome};
use faro::internals::fetch::Done;
use faro::internals::shuffle::{Caching, DiskId};
use fastrand::Rng;
use tokio::sync::oneshot;

use crate::files::Files;
use crate::kernel::{Pipe, Socket};
use crate::lanes::{Job, Lanes};

/// A loop, and which of its threads: the watchdog starts another.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Thread {
    pub at: usize,
    pub number: u32,
}

pub enum Event {
    Round(usize),
    Errand(Thread, Errand),
    Finish(Thread, Finished),
    /// The watchdog's, at this loop.
    Look(usize),
    /// With its slot in the lane's schedule.
    Lane(Job, usize),
    /// With the lane, the slot and the cost of the job.
    Done(oneshot::Sender<Outcome>, Done, Option<(DiskId, usize, u64)>),
    Peer(usize),
    Mishap(Mishap),
}

#[derive(Debug, Clone, Copy)]
pub enum Mishap {
    ReplaceIndex(usize),
    ReplaceData(usize),
    /// Files count as freshly written from the replacement of an index until this.
    Settle,
    Delete(usize),
    /// A script begins to `chmod` the files, so that their change times stay fresh for good.
    Chmod(usize),
    Hang(DiskId),
    Fence(DiskId, bool),
    /// No descriptor can be had for a while.
    Starve,
    Housekeeping,
    Shed,
    Evict,
    Drain,
    HandOver,
}

/// An event's place in the queue: its time, then its order of arrival.
pub type Ticket = (Duration, u64);

pub struct World {
    pub rng: Rng,
    pub now: Duration,
    epoch: Instant,
    pub events: BTreeMap<Ticket, Event>,
    tickets: u64,
    pub files: Files,
    pub lanes: Lanes,
    pub caching: Caching,
    /// Of 256 tries, how many find their data missing from the page cache.
    pub miss_rate: u8,
    pub sockets: Vec<Socket>,
    /// What each pipe holds, by its inode.
    pub pipes: HashMap<u64, Pipe>,
    pub hung_until: BTreeMap<DiskId, Duration>,
    /// Until when each disk was fenced.
    pub fenced_until: BTreeMap<DiskId, Duration>,
    pub starved_until: Duration,
    /// Whether there are descriptors for replies to keep their files open.
    pub may_hold_files: bool,
    pub stays_fresh: bool,
    /// When a byte was last sent or a job last finished.
    pub busy_at: Duration,
    /// Of 256 calls, how many go wrong.
    pub bad_luck: u8,
    /// The locks that loops have taken in their rounds.
    pub loop_locks: u64,
    /// What this run has been through, which shows that the seeds reach it.
    pub seen: BTreeSet<&'static str>,
}

impl World {
    pub fn new(files: Files, mut rng: Rng) -> Self {
        Self {
            bad_luck: rng.choice([0, 4, 30, 100]).unwrap(),
            lanes: Lanes::new(rng.usize(1..=2)),
            caching: if rng.u8(..6) == 0 { Caching::Unknown } else { Caching::Probeable },
            miss_rate: rng.choice([0, 0, 20, 128, 255]).unwrap(),
            rng,
            now: Duration::ZERO,
            epoch: Instant::now(),
            events: BTreeMap::new(),
            tickets: 0,
            files,
            sockets: Vec::new(),
            pipes: HashMap::new(),
            hung_until: BTreeMap::new(),
            fenced_until: BTreeMap::new(),
            starved_until: Duration::ZERO,
            may_hold_files: true,
            stays_fresh: false,
            busy_at: Duration::ZERO,
            loop_locks: 0,
            seen: BTreeSet::new(),
        }
    }

    pub fn socket(&mut self, socket: BorrowedFd) -> &mut Socket {
        self.sockets.iter_mut().rfind(|known| known.descriptor == socket.as_raw_fd()).unwrap()
    }

    pub fn instant(&self) -> Instant {
        self.epoch + self.now
    }

    pub fn schedule(&mut self, delay: Duration, event: Event) -> Ticket {
        self.tickets += 1;
        let ticket = (self.now + delay, self.tickets);
        self.events.insert(ticket, event);
        ticket
    }

    /// Mostly at once, and now and then late enough for much else to come first.
    pub fn soon(&mut self, event: Event) -> Ticket {
        let micros_max = if self.rng.u8(..16) == 0 { 5000 } else { 200 };
        let delay = Duration::from_micros(self.rng.u64(1..micros_max));
        self.schedule(delay, event)
    }

    pub fn millis(&mut self, range: Range<u64>) -> Duration {
        Duration::from_micros(self.rng.u64(range.start * 1000..range.end * 1000))
    }

    pub fn one_in(&mut self, times: u32) -> bool {
        self.rng.u32(..times) == 0
    }

    pub fn misses(&mut self) -> bool {
        self.rng.u8(..) < self.miss_rate
    }

    pub fn is_unlucky(&mut self) -> bool {
        self.rng.u8(..) < self.bad_luck
    }

    /// At least one byte. Cuts are likeliest near either end, where the headers are.
    pub fn cut_short<'a>(&mut self, bytes: &'a [u8]) -> &'a [u8] {
        if bytes.is_empty() || !self.is_unlucky() {
            return bytes;
        }
        let near = self.rng.usize(..bytes.len().min(32));
        let lens = [near + 1, bytes.len() - near, self.rng.usize(1..=bytes.len())];
        &bytes[..self.rng.choice(lens).unwrap()]
    }
}
