//! A client that behaves as Spark's does on a bad day: it dawdles, stalls, gives up and resets.

use std::collections::{BTreeMap, VecDeque};

use bytes::{Buf, Bytes, BytesMut};
use faro::internals::auth::{Cipher, ClientAuth, ClientHandshake, ClientStep};
use faro::internals::shuffle::Block;
use faro::internals::shuffle::placement::FileName;
use faro::internals::wire::{Frame, Message, Names};

use crate::files::PARTITIONS;
use crate::oracle::{Asked, Body};
use crate::world::{Event, World};

enum Rpc {
    Handshake(Box<ClientHandshake>),
    Open(Vec<(usize, Block)>),
    Control,
}

#[derive(Default)]
pub struct Peer {
    socket: usize,
    app: String,
    cipher: Option<Cipher>,
    /// Frames not yet written, and bytes of frames not yet delivered.
    queued: VecDeque<(Frame, Option<(usize, Block)>)>,
    unsent: Vec<u8>,
    received: BytesMut,
    requests_left: u8,
    request_id: i64,
    rpcs: BTreeMap<i64, Rpc>,
    chunks: BTreeMap<(i64, i32), Asked>,
    streamed: VecDeque<(String, Asked)>,
    body: Option<Body>,
    stalls_left: u8,
    /// It has left a stream open, or stopped reading for good.
    pub has_given_up: bool,
    pub is_asleep: bool,
    /// It always keeps blocks requested, and behaves well.
    pub is_greedy: bool,
}

impl Peer {
    pub fn connect(socket: usize, app: &str, auth: &ClientAuth, world: &mut World) -> Self {
        let (requests_left, stalls_left) = (world.rng.u8(1..=4), world.rng.u8(..3));
        let mut peer =
            Self { socket, app: app.into(), requests_left, stalls_left, ..Self::default() };
        peer.take_step(auth.start(app));
        world.soon(Event::Peer(socket));
        peer
    }

    fn take_step(&mut self, step: ClientStep) {
        match step {
            ClientStep::Send { request, handshake } => {
                self.call(request.into(), Rpc::Handshake(handshake))
            }
            ClientStep::Done(cipher) => self.cipher = cipher,
        }
    }

    fn call(&mut self, body: Bytes, rpc: Rpc) {
        self.request_id += 1;
        self.rpcs.insert(self.request_id, rpc);
        self.queued.push_back((Frame::RpcRequest { request_id: self.request_id, body }, None));
    }

    /// Blocks that it has asked for and not had.
    pub fn awaited(&self) -> impl Iterator<Item = &Asked> {
        let streamed = self.streamed.iter().map(|(_, asked)| asked);
        self.chunks.values().chain(streamed).chain(self.body.as_ref().map(|body| &body.asked))
    }

    pub fn has_open_stream(&self) -> bool {
        self.awaited().next().is_some() || self.queued.iter().any(|(_, block)| block.is_some())
    }

    pub fn awaits_anything(&self) -> bool {
        self.has_open_stream() || !self.rpcs.is_empty()
    }

    /// Reads and writes a little, and arranges to be called again if there is more to do.
    pub fn act(&mut self, world: &mut World) {
        if world.sockets[self.socket].is_closed {
            return;
        }
        if self.is_greedy {
            self.read(world, true);
            while self.chunks.len() + 8 * self.rpcs.len() + self.queued.len() < 64 {
                self.request(world);
            }
            return self.write_and_rest(world);
        }
        if world.one_in(400) {
            world.seen.insert("a reset");
            world.sockets[self.socket].is_closed = true;
            return;
        }
        let has_input = !world.sockets[self.socket].to_peer.is_empty();
        if has_input && self.stalls_left > 0 && world.one_in(6) {
            self.stalls_left -= 1;
            if world.one_in(10) {
                self.has_given_up = true;
            } else {
                let stall = world.millis(50..2500);
                world.schedule(stall, Event::Peer(self.socket));
            }
            return;
        }
        self.read(world, false);
        let is_handshaking = matches!(self.rpcs.values().next(), Some(Rpc::Handshake(_)));
        if self.requests_left > 0 && !is_handshaking && (!self.awaits_anything() || world.one_in(3))
        {
            self.requests_left -= 1;
            self.request(world);
        }
        self.write_and_rest(world);
    }

    fn write_and_rest(&mut self, world: &mut World) {
        self.write(world);
        let has_output = !self.unsent.is_empty() || !self.queued.is_empty();
        if has_output || !world.sockets[self.socket].to_peer.is_empty() {
            world.soon(Event::Peer(self.socket));
        } else {
            self.is_asleep = true;
        }
    }

    fn request(&mut self, world: &mut World) {
        let World { files, rng, .. } = world;
        let own: Vec<_> = files.outputs.iter().filter(|o| o.executor.app.id == self.app).collect();
        let first = rng.choice(own).unwrap();
        let (app_id, exec_id) = (self.app.clone(), first.executor.id.clone());
        if !self.is_greedy && rng.u8(..5) == 0 {
            let message = match rng.bool() {
                true => Message::GetLocalDirsForExecutors { app_id, exec_ids: vec![exec_id] },
                false => Message::RemoveBlocks { app_id, exec_id, block_ids: Names::default() },
            };
            return self.call(message.encode(), Rpc::Control);
        }
        let kind = |name| std::mem::discriminant(name);
        let alike: Vec<_> = (files.outputs.iter().enumerate())
            .filter(|(_, o)| {
                o.executor.key == first.executor.key && kind(&o.data) == kind(&first.data)
            })
            .collect();
        let count_max = match files.usual_bytes {
            ..10_000 if rng.u8(..20) == 0 => 200,
            ..100_000 => 12,
            _ => 4,
        };
        let (mut blocks, mut block_ids) = (Vec::new(), Names::default());
        let (mut pick, mut end) = (alike[0], PARTITIONS);
        for _ in 0..rng.usize(1..=count_max) {
            // Mostly the neighbour of the block before, as a reducer would ask.
            if end >= PARTITIONS || rng.u8(..3) == 0 {
                (pick, end) = (alike[rng.usize(..alike.len())], rng.i32(0..PARTITIONS));
            }
            let start = end;
            end += if !self.is_greedy && rng.u8(..12) == 0 { 2 } else { 1 };
            let (block, id) = match pick.1.data {
                FileName::Data { shuffle_id, map_id } => (
                    Block::Map { shuffle_id, map_id, start, end },
                    format!("shuffle_{shuffle_id}_{map_id}_{start}_{end}"),
                ),
                FileName::Rdd { rdd_id, split } => {
                    (Block::Rdd { rdd_id, split }, pick.1.data.to_string())
                }
                other => unreachable!("{other} is no output"),
            };
            blocks.push((pick.0, block));
            block_ids.push(&id);
        }
        self.call(Message::OpenBlocks { app_id, exec_id, block_ids }.encode(), Rpc::Open(blocks));
    }

    fn write(&mut self, world: &mut World) {
        let count = if world.rng.bool() { self.queued.len() } else { self.queued.len().min(2) };
        let mut plain = Vec::new();
        for (frame, block) in self.queued.drain(..count) {
            frame.encode(&mut plain);
            let asked = block.map(|(output, block)| Asked { output, block, at: world.now });
            match (frame, asked) {
                (Frame::ChunkFetchRequest { stream_id, chunk_index }, Some(asked)) => {
                    self.chunks.insert((stream_id, chunk_index), asked);
                }
                (Frame::StreamRequest { stream_id }, Some(asked)) => {
                    self.streamed.push_back((stream_id, asked));
                }
                _ => {}
            }
        }
        match &mut self.cipher {
            Some(cipher) => cipher.seal(&plain, &mut self.unsent).unwrap(),
            None => self.unsent.extend(plain),
        }
        let len = world.cut_short(&self.unsent).len();
        world.sockets[self.socket].to_server.extend(&self.unsent[..len]);
        self.unsent.drain(..len);
    }

    /// Reads some of what has arrived or `all` of it, and checks each byte.
    pub fn read(&mut self, world: &mut World, all: bool) {
        let mut arrived = std::mem::take(&mut world.sockets[self.socket].to_peer);
        let wire = &*arrived.make_contiguous();
        let wire = if all { wire } else { world.cut_short(wire) };
        match &mut self.cipher {
            Some(cipher) => cipher.open(wire, &mut self.received, &mut Vec::new()).unwrap(),
            None => self.received.extend_from_slice(wire),
        }
        let len = wire.len();
        arrived.drain(..len);
        let socket = &mut world.sockets[self.socket];
        (socket.to_peer, socket.acknowledged) = (arrived, socket.acknowledged + len as u64);
        loop {
            if let Some(body) = &mut self.body {
                let taken = body.check(&self.received);
                self.received.advance(taken);
                let Some(body) = self.body.take_if(|body| body.is_whole()) else { return };
                body.record(world);
            }
            match Frame::decode(&mut self.received, 1 << 16).expect("a broken frame") {
                Some(frame) => self.handle(frame, world),
                None => return,
            }
        }
    }

    fn handle(&mut self, frame: Frame, world: &mut World) {
        let (asked, answer) = match frame {
            Frame::RpcResponse { request_id, body } => {
                return self.handle_rpc(request_id, &body, world);
            }
            Frame::ChunkFetchSuccess { stream_id, chunk_index, body_len } => {
                (self.chunks.remove(&(stream_id, chunk_index)), Ok(body_len))
            }
            Frame::ChunkFetchFailure { stream_id, chunk_index, error } => {
                (self.chunks.remove(&(stream_id, chunk_index)), Err(error))
            }
            Frame::StreamResponse { stream_id, body_len } => {
                (self.next_streamed(&stream_id), Ok(body_len))
            }
            Frame::StreamFailure { stream_id, error } => {
                (self.next_streamed(&stream_id), Err(error))
            }
            other => panic!("an unexpected reply: {other:?}"),
        };
        let asked = asked.expect("a reply came twice, out of its order, or unasked");
        match answer {
            Ok(len) => self.body = Some(asked.expect_body(len, world)),
            Err(error) => asked.check_failure(&error, world),
        }
    }

    fn next_streamed(&mut self, id: &str) -> Option<Asked> {
        self.streamed.pop_front().filter(|(expected, _)| expected == id).map(|(_, asked)| asked)
    }

    fn handle_rpc(&mut self, request_id: i64, body: &[u8], world: &mut World) {
        let blocks = match self.rpcs.remove(&request_id).expect("a reply to no request") {
            Rpc::Handshake(handshake) => {
                return self.take_step(handshake.handle_response(body).unwrap());
            }
            Rpc::Control => return,
            Rpc::Open(blocks) => blocks,
        };
        let Ok(Message::StreamHandle { stream_id, num_chunks }) = Message::decode(body) else {
            panic!("no stream handle")
        };
        assert_eq!(num_chunks as usize, blocks.len());
        let abandons = !self.is_greedy && world.one_in(40);
        self.has_given_up |= abandons;
        let (count, as_streams) =
            (blocks.len() - usize::from(abandons), !self.is_greedy && world.one_in(4));
        for (chunk_index, block) in (0..).zip(blocks).take(count) {
            let frame = match as_streams {
                true => Frame::StreamRequest { stream_id: format!("{stream_id}_{chunk_index}") },
                false => Frame::ChunkFetchRequest { stream_id, chunk_index },
            };
            self.queued.push_back((frame, Some(block)));
        }
    }
}
