//! One seed: a node, a few peers and some mishaps, played until nothing is left to happen.

use std::collections::BTreeSet;
use std::fs::File;
use std::net::TcpStream;
use std::ops::Range;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use faro::internals::auth::ClientAuth;
use faro::internals::connection::{Handover, Node};
use faro::internals::engine::{Admission, Core, Link, Mail, PassedConnection};
use faro::internals::fetch::{FetchOptions, Resources, Transfer};
use faro::internals::limits::{
    BATCH_BYTES_MAX, BUFFER_BYTES_MAX, Budget, PIPE_BYTES_MIN, STALL_PATIENCE,
};
use fastrand::Rng;
use tokio::sync::{mpsc, oneshot};

use crate::files::Files;
use crate::kernel::Socket;
use crate::loops::Loop;
use crate::peer::Peer;
use crate::rig::{APP, FRESH_COMMITS, NOW, Rig};
use crate::trace::describe;
use crate::world::{Event, World};

/// Longer than a peer's stalls together, and shorter than some disks hang.
pub const IDLE_TIMEOUT: Duration = Duration::from_secs(8);
const EVENTS_MAX: u64 = 500_000;

/// Two runs of one seed must give the same.
#[derive(Debug, PartialEq)]
pub struct Summary {
    pub events: u64,
    pub lasted: Duration,
    pub seen: BTreeSet<&'static str>,
}

pub struct Run {
    pub world: World,
    pub resources: Arc<Resources>,
    link: Arc<Link>,
    /// A hand-over starts as many again.
    pub loops: Vec<Loop>,
    connections: Arc<AtomicUsize>,
    pub peers: Vec<Peer>,
    /// During a hand-over.
    pub passed: Option<mpsc::UnboundedReceiver<PassedConnection>>,
    pub is_draining: bool,
    pub awaiting_quiet: Vec<(usize, oneshot::Receiver<()>)>,
    broken_replies: u64,
}

impl Run {
    pub fn new(rig: &Rig, seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let (shuffle, executors) = &rig.shuffles[usize::from(rng.u8(..4) == 0)];
        let held_files = rng.choice([0, 10_000, 10_000, 10_000]).unwrap();
        shuffle.disks.open_files.set_max(rng.choice([0, 2, 100, 100]).unwrap(), held_files);
        FRESH_COMMITS.set(0);
        let (server_auth, client_auth) = &rig.auths[rng.usize(..10).saturating_sub(7)];
        let mut node = Node::new(shuffle.clone(), server_auth.clone(), rig.metrics.clone());
        if rng.u8(..8) == 0 {
            node.stream_bytes = Budget::new(1);
        }
        let transfer =
            rng.choice([Transfer::Auto, Transfer::Auto, Transfer::Splice, Transfer::Copy]);
        let options = FetchOptions {
            transfer: transfer.unwrap(),
            read_ahead: rng.u8(..4) > 0,
            idle_timeout: IDLE_TIMEOUT,
            buffer_bytes: if rng.u8(..8) == 0 { 0 } else { BUFFER_BYTES_MAX },
            pipes: rng.choice([0, 1, 8, 8]).unwrap(),
            pipe_bytes: rng.choice([PIPE_BYTES_MIN, BATCH_BYTES_MAX]).unwrap(),
            loops: rng.choice([1, 1, 2]).unwrap(),
        };
        let executors = &executors[..rng.usize(1..=2)];
        let mut world = World::new(Files::create(shuffle.clone(), executors, &mut rng), rng);
        world.may_hold_files = held_files > 0;
        let mut run = Self::without_peers(world, Resources::new(node.into(), options));
        for _ in 0..run.world.rng.usize(1..=3) {
            let (usual, rng) = (run.world.files.usual_bytes as usize, &mut run.world.rng);
            let capacity = rng.choice([usual / 8, usual, 1 << 20]).unwrap().max(4096);
            let capacity = rng.usize(capacity / 2..capacity);
            run.connect(APP, client_auth, capacity);
        }
        run.plan_mishaps();
        run
    }

    pub fn without_peers(world: World, resources: Arc<Resources>) -> Self {
        let mut run = Self {
            link: Link::new(world.instant()),
            broken_replies: broken_replies(&resources),
            world,
            resources,
            loops: Vec::new(),
            connections: Arc::default(),
            peers: Vec::new(),
            passed: None,
            is_draining: false,
            awaiting_quiet: Vec::new(),
        };
        run.start_loops();
        run
    }

    pub fn start_loops(&mut self) {
        let core = |index| Core::new(index, self.resources.clone(), self.link.clone());
        self.loops.extend((0..self.resources.options.loops).map(core).map(Loop::new));
    }

    /// The newest process's loops.
    pub fn serving(&self) -> Range<usize> {
        self.loops.len() - self.resources.options.loops..self.loops.len()
    }

    pub fn connect(&mut self, app: &str, auth: &ClientAuth, capacity: usize) {
        let (world, at) = (&mut self.world, self.peers.len());
        let socket = TcpStream::from(OwnedFd::from(File::open("/dev/null").unwrap()));
        world.sockets.push(Socket {
            capacity,
            descriptor: socket.as_raw_fd(),
            ..Socket::default()
        });
        self.peers.push(Peer::connect(at, app, auth, world));
        self.serve(socket, None);
    }

    fn serve(&mut self, socket: TcpStream, handover: Option<Box<Handover>>) {
        let at = self.serving().start + self.connections.load(Relaxed) % self.serving().len();
        let (seed, admission) =
            (self.world.rng.u32(..), Admission::new(self.connections.clone(), None));
        self.loops[at].send(Mail::Serve { socket, handover, seed, admission });
    }

    /// Plays the next event, if there is one.
    pub fn step(&mut self, traced: bool) -> bool {
        let Some(((at, _), event)) = self.world.events.pop_first() else { return false };
        self.world.now = at;
        NOW.set(at);
        if traced {
            eprintln!("{at:>14.6?} {}", describe(&event));
        }
        self.handle(event);
        self.judge_closes();
        self.go_on_leaving();
        self.world.start_lane_jobs();
        self.wake_loops();
        self.wake_peers();
        self.check_nothing_is_hoarded();
        true
    }

    pub fn play(mut self, traced: bool) -> Summary {
        let mut events = 0;
        while self.step(traced) {
            events += 1;
            assert!(events < EVENTS_MAX, "the run goes round in circles");
        }
        assert_eq!(self.connections.load(Relaxed), 0, "a connection waits for ever");
        self.loops.clear();
        self.check_all_came_back();
        Summary { events, lasted: self.world.now, seen: self.world.seen }
    }

    fn handle(&mut self, event: Event) {
        let Some(event) = self.hold_if_hung(event) else { return };
        match event {
            Event::Round(at) => self.begin_round(at),
            Event::Errand(thread, errand) => self.run_errand(thread, errand),
            Event::Finish(thread, finished) => self.finish_errand(thread, finished),
            Event::Look(at) => self.look_at_loop(at),
            Event::Lane(job, slot) => self.run_on_lane(job, slot),
            Event::Done(result, done, job) => self.world.deliver(result, done, job),
            Event::Peer(socket) => self.peers[socket].act(&mut self.world),
            Event::Mishap(mishap) => self.suffer(mishap),
        }
    }

    /// What the daemon does in a drain and in a hand-over.
    fn go_on_leaving(&mut self) {
        let is_quiet = |(_, told): &mut (_, oneshot::Receiver<()>)| {
            told.try_recv() != Err(oneshot::error::TryRecvError::Empty)
        };
        for (at, _) in self.awaiting_quiet.extract_if(.., is_quiet) {
            self.loops[at].send(Mail::CloseAll(oneshot::channel().0));
        }
        while let Some(passed) = self.passed.as_mut().map(mpsc::UnboundedReceiver::try_recv) {
            match passed {
                Ok(PassedConnection { socket, handover }) => {
                    self.world.seen.insert("a hand-over");
                    self.serve(socket, Some(handover.into()));
                }
                Err(mpsc::error::TryRecvError::Empty) => break,
                Err(mpsc::error::TryRecvError::Disconnected) => self.passed = None,
            }
        }
    }

    /// Lets each peer whose connection was just closed read what is left, and judges the cause.
    fn judge_closes(&mut self) {
        let world = &mut self.world;
        if !world.sockets.iter().any(|socket| socket.is_shut && !socket.is_closed) {
            return;
        }
        let broken = broken_replies(&self.resources);
        let has_broken = std::mem::replace(&mut self.broken_replies, broken) < broken;
        for (at, peer) in self.peers.iter_mut().enumerate() {
            if !world.sockets[at].is_shut
                || std::mem::replace(&mut world.sockets[at].is_closed, true)
            {
                continue;
            }
            let was_waiting = peer.awaits_anything();
            peer.read(world, true);
            let excuses = [
                (
                    has_broken && peer.awaited().any(|asked| asked.may_break(world)),
                    "a broken reply",
                ),
                (self.is_draining && !peer.has_open_stream(), "a drain"),
                (peer.has_given_up || !was_waiting, "a silent peer"),
            ];
            let excuse = excuses.into_iter().find(|(holds, _)| *holds);
            world.seen.insert(
                excuse.unwrap_or_else(|| panic!("connection {at} was closed without cause")).1,
            );
        }
    }

    fn wake_peers(&mut self) {
        for (socket, peer) in self.peers.iter_mut().enumerate() {
            if peer.is_asleep && !self.world.sockets[socket].to_peer.is_empty() {
                peer.is_asleep = false;
                self.world.soon(Event::Peer(socket));
            }
        }
    }

    /// Whatever a connection is stuck on, it must soon let go of the pipes and buffers that all share.
    fn check_nothing_is_hoarded(&self) {
        let Some(((next, _), _)) = self.world.events.first_key_value() else { return };
        if *next > self.world.busy_at + STALL_PATIENCE * 3 / 2 {
            let held = (self.resources.buffer_bytes_in_use(), self.resources.pipes_in_use());
            assert_eq!(held, (0, 0), "stuck connections hold carriers");
        }
    }

    fn check_all_came_back(&self) {
        let node = &self.resources.node;
        self.resources.shed();
        node.shuffle.disks.iter().for_each(|disk| disk.files.close_unused());
        node.shuffle.indexes.retain(|_| false);
        assert!(self.world.lanes.are_idle(), "a lane's job was never released");
        let counts = [
            ("bytes of buffers", self.resources.buffer_bytes_in_use()),
            ("pipes", self.resources.pipes_in_use()),
            ("open files", node.shuffle.disks.open_files.get()),
            ("streams", node.metrics.open_streams.get() as usize),
            ("open blocks", node.metrics.open_blocks.get() as usize),
            ("bytes of streams", node.stream_bytes.used()),
            ("bytes of requests", node.request_bytes.used()),
        ];
        counts.iter().for_each(|(what, count)| assert!(*count == 0, "{count} {what} leak"));
    }
}

fn broken_replies(resources: &Resources) -> u64 {
    resources.node.metrics.errors_by_cause().get("block_broken").copied().unwrap_or(0)
}
