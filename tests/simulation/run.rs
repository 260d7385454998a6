//! One seed: a node, a few peers and some mishaps, played until nothing is left to happen.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use faro::internals::auth::ClientAuth;
use faro::internals::connection::{CloseReason, Connection, Mode, Node};
use faro::internals::fetch::{FetchOptions, Resources, Sender, Transfer};
use faro::internals::limits::{BUFFER_BYTES_MAX, Budget, STALL_PATIENCE};
use fastrand::Rng;

use crate::files::Files;
use crate::kernel::{Simulated, Socket};
use crate::peer::Peer;
use crate::rig::{APP, FRESH_COMMITS, NOW, Rig};
use crate::server::{Server, any_socket};
use crate::trace::describe;
use crate::world::{Event, Owner, World};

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
    pub servers: Vec<Option<Server>>,
    pub peers: Vec<Peer>,
    pub has_ring: bool,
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

    pub fn without_peers(mut world: World, resources: Arc<Resources>) -> Self {
        let has_ring = !world.one_in(3);
        Self { world, resources, servers: Vec::new(), peers: Vec::new(), has_ring }
    }

    pub fn connect(&mut self, app: &str, auth: &ClientAuth, capacity: usize) {
        let (world, socket) = (&mut self.world, self.peers.len());
        world.sockets.push(Socket { capacity, ..Socket::default() });
        self.peers.push(Peer::connect(socket, app, auth, world));
        let node = self.resources.node.clone();
        let connection = Connection::new(node, world.rng.u32(..), world.instant());
        let server = self.serve(Owner { socket, sender: 0 }, connection);
        self.servers.push(Some(server));
    }

    fn serve(&mut self, owner: Owner, connection: Connection) -> Server {
        let sender = Sender::new(connection, self.resources.clone(), self.world.instant());
        let mut server = Server::new(owner, sender);
        server.wake(&mut self.world);
        server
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
        self.world.start_lane_jobs();
        self.wake_the_ready();
        self.check_nothing_is_hoarded();
        true
    }

    pub fn play(mut self, traced: bool) -> Summary {
        let mut events = 0;
        while self.step(traced) {
            events += 1;
            assert!(events < EVENTS_MAX, "the run goes round in circles");
        }
        assert!(self.servers.iter().all(Option::is_none), "a connection waits for ever");
        self.check_all_came_back();
        Summary { events, lasted: self.world.now, seen: self.world.seen }
    }

    fn handle(&mut self, event: Event) {
        let Some(event) = self.hold_if_hung(event) else { return };
        match event {
            Event::Turn(socket) | Event::Timer(socket) => self.turn(socket),
            Event::Lane(owner, work, permit) => self.run_on_lane(owner, work, permit),
            Event::Ring(owner, load, _, permit) => self.fill_pipe(owner, *load, permit),
            Event::Done(owner, done, permit) => {
                self.world.busy_at = self.world.now;
                match self.servers[owner.socket].as_mut().filter(|server| server.owner == owner) {
                    Some(server) => server.deliver(done, permit, &mut self.world),
                    None => permit.into_iter().for_each(|permit| self.world.release(permit)),
                }
            }
            Event::Peer(socket) => self.peers[socket].act(&mut self.world),
            Event::Mishap(mishap) => self.suffer(mishap),
        }
    }

    fn turn(&mut self, socket: usize) {
        let Some(mut server) = self.servers[socket].take() else { return };
        if server.turn(&mut self.world).is_err() {
            return assert!(self.world.sockets[socket].is_closed, "a sound socket was given up");
        }
        let (connection, is_quiet) = (&server.sender.connection, server.sender.is_quiet());
        if connection.close_reason().is_some() || (is_quiet && server.mode == Mode::Draining) {
            self.close(server);
        } else if is_quiet && server.mode == Mode::HandingOver && connection.is_portable() {
            self.world.seen.insert("a hand-over");
            let (node, seed) = (self.resources.node.clone(), self.world.rng.u32(..));
            let handover = server.sender.connection.into_handover();
            let connection = Connection::resume(node, handover, seed, self.world.instant());
            let owner = Owner { socket, sender: server.owner.sender + 1 };
            self.servers[socket] = Some(self.serve(owner, connection));
        } else {
            self.servers[socket] = Some(server);
        }
    }

    /// Lets the peer read what is left, then judges whether the server had cause to close.
    fn close(&mut self, Server { owner: Owner { socket, .. }, sender, .. }: Server) {
        let (world, peer) = (&mut self.world, &mut self.peers[socket]);
        let reason = sender.connection.close_reason();
        let (cause, text) = (reason.map(CloseReason::cause), format!("{reason:?}"));
        sender.finish(&Simulated::new(world, socket, None), any_socket());
        if std::mem::replace(&mut world.sockets[socket].is_closed, true) {
            return;
        }
        let was_waiting = peer.awaits_anything();
        peer.read(world, true);
        let (seen, is_excused) = match cause {
            None => ("a drain", !peer.has_open_stream()),
            Some("idle") => ("a silent peer", peer.has_given_up || !was_waiting),
            Some("block_broken") => {
                ("a broken reply", peer.awaited().any(|asked| asked.may_break(world)))
            }
            Some(other) => (other, false),
        };
        assert!(is_excused, "connection {socket} was closed without cause: {text}");
        world.seen.insert(seen);
    }

    fn wake_the_ready(&mut self) {
        for (socket, (server, peer)) in self.servers.iter_mut().zip(&mut self.peers).enumerate() {
            if let Some(server) =
                server.as_mut().filter(|server| server.is_socket_ready(&self.world))
            {
                server.wake(&mut self.world);
            }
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
            let filling =
                self.world.events.values().filter(|event| matches!(event, Event::Ring(..)));
            let held = (self.resources.buffers.bytes_in_use(), self.resources.pipes.in_use());
            assert_eq!(held, (0, filling.count()), "stuck connections hold carriers");
        }
    }

    fn check_all_came_back(&self) {
        let Resources { node, buffers, pipes, .. } = &*self.resources;
        self.resources.shed();
        node.shuffle.disks.iter().for_each(|disk| disk.files.close_unused());
        node.shuffle.indexes.retain(|_| false);
        assert!(self.world.lanes.are_idle(), "a lane's job was never released");
        let counts = [
            ("bytes of buffers", buffers.bytes_in_use()),
            ("pipes", pipes.in_use()),
            ("open files", node.shuffle.disks.open_files.get()),
            ("streams", node.metrics.open_streams.get() as usize),
            ("open blocks", node.metrics.open_blocks.get() as usize),
            ("bytes of streams", node.stream_bytes.used()),
            ("bytes of requests", node.request_bytes.used()),
        ];
        counts.iter().for_each(|(what, count)| assert!(*count == 0, "{count} {what} leak"));
    }
}
