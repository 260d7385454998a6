//! One seed: a node, a few peers and some mishaps, played until nothing is left to happen.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use faro::internals::connection::{CallOutcome, CloseReason, Connection, Mode, Node};
use faro::internals::engine::session::{Done, Session, Work};
use faro::internals::engine::transfer::{Carrier, Loaded, Prepared, Resources, Transfer};
use faro::internals::limits::Budget;
use faro::internals::limits::STALL_PATIENCE;
use faro::internals::shuffle::DiskId;
use fastrand::Rng;
use tokio::sync::Semaphore;

use crate::files::Files;
use crate::kernel::{Simulated, Socket, starve};
use crate::peer::Peer;
use crate::rig::{APP, Rig};
use crate::server::{Server, any_socket};
use crate::world::{Event, Mishap, Owner, World};

/// Longer than a peer's stalls together, and shorter than some disks hang.
const IDLE_TIMEOUT: Duration = Duration::from_secs(8);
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
    peers: Vec<Peer>,
    ring_room: Option<Arc<Semaphore>>,
    /// What is in use beyond the connections: buffer bytes that others hoard, and free ring entries.
    at_rest: (usize, Option<usize>),
}

impl Run {
    pub fn new(rig: &Rig, seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let (shuffle, executors) = &rig.shuffles[usize::from(rng.u8(..4) == 0)];
        shuffle.disks.open_files.set_cached_max(rng.choice([0, 2, 100, 100]).unwrap());
        let (server_auth, client_auth) = &rig.auths[rng.usize(..10).saturating_sub(7)];
        let mut node = Node::new(shuffle.clone(), server_auth.clone(), rig.metrics.clone());
        if rng.u8(..8) == 0 {
            node.stream_bytes = Budget::new(1);
        }
        let transfer =
            rng.choice([Transfer::Auto, Transfer::Auto, Transfer::Splice, Transfer::Copy]);
        let pipes = rng.choice([0, 1, 8, 8]).unwrap();
        let mut resources = Resources::new(node.into(), transfer.unwrap(), pipes);
        if rng.u8(..8) == 0 {
            Arc::get_mut(&mut resources).unwrap().buffers = rig.scarce_buffers.clone();
        }
        let ring_entries = rng.choice([None, Some(12), Some(1024)]).unwrap();
        let executors = &executors[..rng.usize(1..=2)];
        let mut run = Self {
            world: World::new(Files::create(shuffle.clone(), executors, &mut rng), rng),
            at_rest: (resources.buffers.bytes_in_use(), ring_entries),
            resources,
            servers: Vec::new(),
            peers: Vec::new(),
            ring_room: ring_entries.map(|entries| Semaphore::new(entries).into()),
        };
        for socket in 0..run.world.rng.usize(1..=3) {
            let world = &mut run.world;
            let usual = world.files.usual_bytes as usize;
            let capacity = world.rng.choice([usual / 8, usual, 1 << 20]).unwrap().max(4096);
            let capacity = world.rng.usize(capacity / 2..capacity);
            world.sockets.push(Socket { capacity, ..Socket::default() });
            run.peers.push(Peer::connect(socket, APP, client_auth, world));
            let node = run.resources.node.clone();
            let connection = Connection::new(node, world.rng.u32(..), world.instant());
            let server = run.serve(Owner { socket, session: 0 }, connection);
            run.servers.push(Some(server));
        }
        run.plan_mishaps();
        run
    }

    fn serve(&mut self, owner: Owner, connection: Connection) -> Server {
        let now = self.world.instant();
        let session = Session::new(connection, self.resources.clone(), IDLE_TIMEOUT, now);
        let mut server = Server::new(owner, session);
        server.wake(&mut self.world);
        server
    }

    pub fn play(mut self, traced: bool) -> Summary {
        let mut events = 0;
        while let Some(((at, _), event)) = self.world.events.pop_first() {
            events += 1;
            assert!(events < EVENTS_MAX, "the run goes round in circles");
            self.world.now = at;
            if traced {
                eprintln!("{at:>14.6?} {}", describe(&event));
            }
            self.handle(event);
            self.wake_the_ready();
            self.check_nothing_is_hoarded();
        }
        assert!(self.servers.iter().all(Option::is_none), "a connection waits for ever");
        self.check_all_came_back();
        Summary { events, lasted: self.world.now, seen: self.world.seen }
    }

    fn handle(&mut self, event: Event) {
        // Chance alone would seldom hang a disk at the worst moment.
        if let Some(disk) = disk_of(&event).filter(|_| is_mid_reply(&event)) {
            self.world.seen.insert("a reply that goes on in another job");
            if self.world.one_in(20) {
                self.suffer(Mishap::Hang(disk));
            }
        }
        let hung_until = disk_of(&event).and_then(|disk| self.world.hung_until.get(&disk));
        if let Some(wait) = hung_until.and_then(|until| until.checked_sub(self.world.now))
            && !wait.is_zero()
        {
            self.world.seen.insert("a job on a hung disk");
            self.world.schedule(wait, event);
            return;
        }
        match event {
            Event::Turn(socket) | Event::Timer(socket) => self.turn(socket),
            Event::Lane(owner, work) => self.work(owner, work),
            Event::Ring(owner, disk, id, fill) => {
                self.world.seen.insert("the ring");
                let filled = fill.run(&Simulated::new(&mut self.world, owner.socket, Some(disk)));
                self.prepared(owner, id, fill.finish(filled));
            }
            Event::Done(owner, done) => {
                self.world.busy_at = self.world.now;
                if let Some(server) =
                    self.servers[owner.socket].as_mut().filter(|s| s.owner == owner)
                {
                    server.done.push(done);
                    server.wake(&mut self.world);
                }
            }
            Event::Peer(socket) => self.peers[socket].act(&mut self.world),
            Event::Mishap(mishap) => self.suffer(mishap),
        }
    }

    fn work(&mut self, owner: Owner, work: Work) {
        let world = &mut self.world;
        world.busy_at = world.now;
        match work {
            Work::Call(_, pending) => {
                world.soon(Event::Done(
                    owner,
                    Done::Call(pending, CallOutcome::Reply(Bytes::new())),
                ));
            }
            Work::Sendfile(sendfile) => {
                let kernel = Simulated::new(world, owner.socket, Some(sendfile.disk));
                let sent = sendfile.run(&kernel, any_socket());
                world.seen.insert(if sent.faulted { "a fault in sendfile" } else { "sendfile" });
                world.soon(Event::Done(owner, Done::Sendfile(sent)));
            }
            Work::Prepare(id, job) => {
                let (disk, ring_room) = (job.disk, self.ring_room.clone());
                let is_starved = world.now < world.starved_until;
                world.seen.extend(is_starved.then_some("a job without descriptors"));
                let kernel = Simulated::new(world, owner.socket, disk);
                match starve(is_starved, || job.run(&self.resources, &kernel, ring_room)) {
                    Loaded::Ready(prepared) => self.prepared(owner, id, prepared),
                    Loaded::ForRing(fill) => {
                        _ = world.soon(Event::Ring(owner, disk.unwrap(), id, fill))
                    }
                }
                disk.inspect(|disk| self.resources.node.shuffle.disks[*disk].files.close_unused());
            }
        }
    }

    fn prepared(&mut self, owner: Owner, id: u64, prepared: Prepared) {
        self.world.busy_at = self.world.now;
        self.world.seen.extend(match prepared.batch.as_ref().map(|batch| &batch.carrier) {
            Some(Carrier::Pipe { whole: false, .. }) => Some("a short splice"),
            _ if !prepared.moved.is_empty() => Some("a lookup across disks"),
            _ => prepared.delayed.then_some("passing trouble"),
        });
        self.world.soon(Event::Done(owner, Done::Prepare(id, prepared)));
    }

    fn turn(&mut self, socket: usize) {
        let Some(mut server) = self.servers[socket].take() else { return };
        if server.turn(&mut self.world).is_err() {
            return assert!(self.world.sockets[socket].is_closed, "a sound socket was given up");
        }
        let (connection, is_quiet) = (&server.session.connection, server.session.is_quiet());
        if connection.close_reason().is_some() || (is_quiet && server.mode == Mode::Draining) {
            self.close(server);
        } else if is_quiet && server.mode == Mode::HandingOver && connection.is_portable() {
            self.world.seen.insert("a hand-over");
            let (node, seed) = (self.resources.node.clone(), self.world.rng.u32(..));
            let handover = server.session.connection.into_handover();
            let connection = Connection::resume(node, handover, seed, self.world.instant());
            let owner = Owner { socket, session: server.owner.session + 1 };
            self.servers[socket] = Some(self.serve(owner, connection));
        } else if is_quiet && server.mode == Mode::HandingOver {
            self.close(server);
        } else {
            self.servers[socket] = Some(server);
        }
    }

    /// Lets the peer read what is left, then judges whether the server had cause to close.
    fn close(&mut self, Server { owner: Owner { socket, .. }, session, .. }: Server) {
        let (world, peer) = (&mut self.world, &mut self.peers[socket]);
        let reason = session.connection.close_reason();
        let (cause, text) = (reason.map(CloseReason::cause), format!("{reason:?}"));
        session.finish(&Simulated::new(world, socket, None), any_socket());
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
            assert_eq!(held, (self.at_rest.0, filling.count()), "stuck connections hold carriers");
        }
    }

    fn check_all_came_back(&self) {
        let Resources { node, buffers, pipes, .. } = &*self.resources;
        self.resources.shed();
        node.shuffle.disks.iter().for_each(|disk| disk.files.close_unused());
        node.shuffle.indexes.retain(|_| false);
        let ring_entries = self.ring_room.as_ref().map(|room| room.available_permits());
        assert_eq!(
            (buffers.bytes_in_use(), ring_entries),
            self.at_rest,
            "buffers or ring entries leak"
        );
        let counts = [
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

fn disk_of(event: &Event) -> Option<DiskId> {
    match event {
        Event::Lane(_, Work::Prepare(_, job)) => job.disk,
        Event::Lane(_, Work::Sendfile(sendfile)) => Some(sendfile.disk),
        Event::Ring(_, disk, ..) => Some(*disk),
        _ => None,
    }
}

fn is_mid_reply(event: &Event) -> bool {
    match event {
        Event::Lane(_, Work::Prepare(_, job)) => {
            job.wants.front().is_some_and(|want| want.sent() > 0)
        }
        event => matches!(event, Event::Lane(_, Work::Sendfile(_))),
    }
}

fn describe(event: &Event) -> String {
    match event {
        Event::Turn(socket) => format!("connection {socket}: turn"),
        Event::Timer(socket) => format!("connection {socket}: timer"),
        Event::Peer(socket) => format!("peer {socket}"),
        Event::Lane(Owner { socket, .. }, Work::Prepare(id, job)) => {
            let wants: Vec<_> = job
                .wants
                .iter()
                .map(|want| (want.source().map(|(_, block)| block), want.sent()))
                .collect();
            format!("connection {socket}: job {id} on {:?} for {wants:?}", job.disk)
        }
        Event::Lane(Owner { socket, .. }, _) => {
            format!("connection {socket}: a call, or sendfile on {:?}", disk_of(event))
        }
        Event::Ring(Owner { socket, .. }, _, id, _) => {
            format!("connection {socket}: job {id} on the ring")
        }
        Event::Done(Owner { socket, .. }, Done::Prepare(id, prepared)) => {
            let (bytes, left) =
                (prepared.batch.as_ref().map(|batch| batch.unsent().end), prepared.rest.len());
            format!("connection {socket}: job {id} has loaded {bytes:?} and leaves {left}")
        }
        Event::Done(Owner { socket, .. }, Done::Sendfile(sent)) => {
            format!("connection {socket}: {sent:?}")
        }
        Event::Done(Owner { socket, .. }, _) => format!("connection {socket}: a call is done"),
        Event::Mishap(mishap) => format!("{mishap:?}"),
    }
}
