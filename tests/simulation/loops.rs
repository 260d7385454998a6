//! Runs the real loops as their threads do, with the watchdog. Like a thread, a loop runs only when
//! something wakes it, so one that forgets to ask for a wake-up is left waiting.

use std::collections::VecDeque;
use std::io;
use std::net::TcpStream;
use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::task::{Wake, Waker};
use std::time::Duration;

use faro::internals::engine::{
    self, Core, Directions, Errand, Finished, Host, Mail, Outcome, Token, Watch,
};
use faro::internals::fetch::{Kernel, StuckThread, Work};
use faro::internals::limits::WATCHDOG_INTERVAL;
use faro::internals::sync::locks_taken;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;

use crate::kernel::{Caller, Simulated};
use crate::run::Run;
use crate::world::{Event, Thread, Ticket, World};

/// The longest that a hung disk may hold up a loop.
const STALL_MAX: Duration = Duration::from_millis(250);

type Inbox = Arc<Mutex<VecDeque<Mail>>>;

pub struct Loop {
    core: Core,
    pub inbox: Inbox,
    /// How many threads it has had before this one.
    thread: u32,
    errands: u64,
    /// Since when its thread has been on an errand.
    away_since: Option<Duration>,
    pub is_blocked: bool,
    watch: Watch,
    /// For the threads that are stuck.
    blames: Vec<(u32, Option<StuckThread>)>,
    is_woken: bool,
    timer: Option<Ticket>,
    look: Option<Ticket>,
}

impl Loop {
    pub fn new(core: Core) -> Self {
        let (inbox, watch, blames) = Default::default();
        let (thread, errands, away_since, timer, look) = Default::default();
        let (is_blocked, is_woken) = (false, false);
        Self {
            core,
            inbox,
            thread,
            errands,
            away_since,
            is_blocked,
            watch,
            blames,
            is_woken,
            timer,
            look,
        }
    }

    pub fn send(&self, mail: Mail) {
        self.inbox.lock().push_back(mail);
    }
}

struct SimulatedHost<'a> {
    kernel: Simulated<'a>,
    at: usize,
    inbox: Inbox,
}

impl<'a> SimulatedHost<'a> {
    fn new(world: &'a mut World, at: usize, inbox: &Inbox) -> Self {
        Self { kernel: Simulated::new(world, Caller::Round), at, inbox: inbox.clone() }
    }
}

struct Woken(Inbox, Token);

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.0.lock().push_back(Mail::Woken(self.1));
    }
}

impl Host for SimulatedHost<'_> {
    fn kernel(&self) -> &dyn Kernel {
        &self.kernel
    }

    fn add(&self, token: Token, socket: BorrowedFd) -> io::Result<()> {
        let mut world = self.kernel.world();
        let socket = world.socket(socket);
        (socket.owner, socket.watched) = (Some((self.at, token)), Directions::default());
        Ok(())
    }

    fn watch(&self, _: Token, socket: BorrowedFd, Directions { read, write }: Directions) {
        let mut world = self.kernel.world();
        let watched = &mut world.socket(socket).watched;
        assert!(!(watched.read && read || watched.write && write), "polls pile up");
        *watched = Directions { read: watched.read || read, write: watched.write || write };
    }

    fn remove(&self, _: Token, socket: BorrowedFd, watched: Directions) {
        let mut world = self.kernel.world();
        let socket = world.socket(socket);
        assert_eq!(std::mem::take(&mut socket.watched), watched, "a poll keeps a socket open");
        socket.owner = None;
    }

    fn start(&self, work: Work, socket: &Arc<TcpStream>) -> BoxFuture<'static, Outcome> {
        self.kernel.world().submit(work, socket)
    }

    fn waker(&self, token: Token) -> Waker {
        Arc::new(Woken(self.inbox.clone(), token)).into()
    }

    fn close_unused_files(&self) {}
}

impl Run {
    pub fn wake_loops(&mut self) {
        for (at, the_loop) in self.loops.iter_mut().enumerate() {
            let is_free = the_loop.away_since.is_none() && !the_loop.is_woken;
            let has_events =
                || self.world.sockets.iter().any(|socket| socket.event_for(at).is_some());
            if is_free && (!the_loop.inbox.lock().is_empty() || has_events()) {
                the_loop.is_woken = true;
                self.world.soon(Event::Round(at));
            }
        }
    }

    pub fn begin_round(&mut self, at: usize) {
        let (the_loop, now) = (&mut self.loops[at], self.world.instant());
        the_loop.is_woken = false;
        if the_loop.away_since.is_some() {
            return;
        }
        for socket in &mut self.world.sockets {
            if let Some(event @ engine::Event { ready, .. }) = socket.event_for(at) {
                socket.watched.read &= !ready.read;
                socket.watched.write &= !ready.write;
                the_loop.core.handle_event(event);
            }
        }
        let host = SimulatedHost::new(&mut self.world, at, &the_loop.inbox);
        let mail = std::mem::take(&mut *the_loop.inbox.lock());
        mail.into_iter().for_each(|mail| the_loop.core.handle_mail(mail, &host, now));
        self.advance(at);
    }

    fn advance(&mut self, at: usize) {
        let (the_loop, now, locks) = (&mut self.loops[at], self.world.instant(), locks_taken());
        let host = SimulatedHost::new(&mut self.world, at, &the_loop.inbox);
        let (errand, world) = (the_loop.core.advance(&host, now), &mut self.world);
        world.loop_locks += locks_taken() - locks;
        for ticket in [the_loop.timer.take(), the_loop.look.take()].into_iter().flatten() {
            world.events.remove(&ticket);
        }
        the_loop.away_since = errand.is_some().then_some(world.now);
        if let Some(errand) = errand {
            the_loop.errands += 1;
            the_loop.look = Some(world.schedule(WATCHDOG_INTERVAL, Event::Look(at)));
            world.soon(Event::Errand(Thread { at, number: the_loop.thread }, errand));
        } else if let Some(deadline) = the_loop.core.deadline(now) {
            the_loop.timer = Some(world.schedule(deadline - now, Event::Round(at)));
        }
    }

    pub fn run_errand(&mut self, thread: Thread, errand: Errand) {
        let (world, locks) = (&mut self.world, locks_taken());
        let disks = errand.disks();
        world.seen.extend(
            disks.iter().any(|disk| *disk != disks[0]).then_some("a load that spans disks"),
        );
        let caller =
            if matches!(errand, Errand::Loads(..)) { Caller::Loads } else { Caller::Sendfile };
        let finished = errand.run(&self.resources, &Simulated::new(world, caller));
        world.loop_locks += locks_taken() - locks;
        let cost = match &finished {
            Finished::Loads(_, loads) => {
                world.seen.extend((loads.len() > 1).then_some("loads that share a submission"));
                loads.iter().map(|loaded| world.note_load(loaded, "a load on the loop")).sum()
            }
            Finished::Sendfile(_, outcome) => world.note_sendfile(outcome, "sendfile on the loop"),
            Finished::Lost => panic!("a load panicked"),
        };
        let the_loop = &mut self.loops[thread.at];
        the_loop.is_blocked &= the_loop.thread != thread.number;
        let is_starved = world.bad_luck > 0 && world.one_in(200);
        world.seen.extend(is_starved.then_some("a loop that is short of CPU"));
        let time = if is_starved { 2 * STALL_MAX } else { world.lanes.byte_time * cost as u32 };
        world.schedule(time, Event::Finish(thread, finished));
    }

    pub fn finish_errand(&mut self, thread: Thread, finished: Finished) {
        let the_loop = &mut self.loops[thread.at];
        self.world.busy_at = self.world.now;
        if the_loop.thread == thread.number {
            the_loop.core.finish(finished, self.world.instant());
            return self.advance(thread.at);
        }
        the_loop.blames.retain(|(number, _)| *number != thread.number);
        if let Finished::Sendfile(token, outcome) = finished {
            self.world.seen.insert("a sendfile that outlived its thread's loop");
            the_loop.send(Mail::Sent(token, outcome));
        }
    }

    pub fn look_at_loop(&mut self, at: usize) {
        let (the_loop, world) = (&mut self.loops[at], &mut self.world);
        let away_for = world.now - the_loop.away_since.expect("only an errand is watched");
        assert!(!the_loop.is_blocked || away_for < STALL_MAX, "a hung disk holds up a loop");
        if !the_loop.watch.is_stuck(Some(the_loop.errands), || !the_loop.is_blocked) {
            the_loop.look = Some(world.schedule(WATCHDOG_INTERVAL, Event::Look(at)));
            return;
        }
        assert!(the_loop.is_blocked, "a thread that was only short of CPU has lost its loop");
        world.seen.insert("a loop that was taken over");
        let blame = the_loop.core.take_over(&SimulatedHost::new(world, at, &the_loop.inbox));
        the_loop.blames.push((the_loop.thread, blame));
        (the_loop.thread, the_loop.is_blocked) = (the_loop.thread + 1, false);
        self.advance(at);
    }

    pub fn is_current(&self, thread: Thread) -> bool {
        self.loops[thread.at].thread == thread.number
    }
}
