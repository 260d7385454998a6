//! The three requests that a fetch takes: a registration, a list of blocks, and each chunk.

use std::ffi::OsStr;
use std::io::{self, Read};
use std::net::TcpStream;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use slab::Slab;

use crate::sender::Sender;
use crate::shuffles::{Block, Shuffles};

// Frames.
const CHUNK_REQUEST: u8 = 0;
const CHUNK_SUCCESS: u8 = 1;
const RPC_REQUEST: u8 = 3;
const RPC_RESPONSE: u8 = 4;

// The messages inside an RPC.
const REGISTER_EXECUTOR: u8 = 2;
const STREAM_HANDLE: u8 = 3;
const FETCH_SHUFFLE_BLOCKS: u8 = 9;

/// A reply's length, its kind and 12 bytes that depend on the kind.
const HEADER_BYTES: usize = 21;

pub struct Connection {
    socket: TcpStream,
    /// The start of a frame whose end has not arrived.
    partial: Vec<u8>,
    streams: Slab<Stream>,
}

struct Stream {
    blocks: Vec<Block>,
    unsent: usize,
}

impl Connection {
    pub fn new(socket: TcpStream) -> Self {
        Self { socket, partial: Vec::new(), streams: Slab::new() }
    }

    /// Reads once, and answers every whole frame. All connections share `input`, so it stays in
    /// the CPU's cache.
    pub fn serve(
        &mut self,
        input: &mut [u8],
        shuffles: &mut Shuffles,
        sender: &mut Sender,
    ) -> io::Result<()> {
        let kept = self.partial.len();
        input[..kept].copy_from_slice(&self.partial);
        let mut rest = match self.socket.read(&mut input[kept..])? {
            0 => return Err(io::ErrorKind::UnexpectedEof.into()),
            count => &input[..kept + count],
        };
        while let Some(&len) = rest.first_chunk()
            && let Some((frame, later)) = rest.split_at_checked(u64::from_be_bytes(len) as usize)
        {
            match frame[8] {
                CHUNK_REQUEST => self.send_chunk(&frame[9..], sender)?,
                RPC_REQUEST => self.answer(Fields(&frame[9..]), shuffles, sender)?,
                other => panic!("a frame of kind {other} is no part of a fetch"),
            }
            rest = later;
        }
        rest.clone_into(&mut self.partial);
        sender.finish(&self.socket)
    }

    fn send_chunk(&mut self, id: &[u8], sender: &mut Sender) -> io::Result<()> {
        let mut fields = Fields(id);
        let (key, index) = (fields.long(), fields.int());
        let stream = &mut self.streams[key];
        let block = stream.blocks[index];
        stream.unsent -= 1;
        if stream.unsent == 0 {
            self.streams.remove(key);
        }
        sender.put_block(&self.socket, &header(CHUNK_SUCCESS, id, block.len), block)
    }

    fn answer(
        &mut self,
        mut request: Fields,
        shuffles: &mut Shuffles,
        sender: &mut Sender,
    ) -> io::Result<()> {
        let (id, _len, kind) = (request.bytes(8), request.int(), request.bytes(1)[0]);
        let (_app, executor) = (request.text(), request.text());
        let body = match kind {
            REGISTER_EXECUTOR => {
                let dirs = (0..request.int()).map(|_| Path::new(OsStr::from_bytes(request.text())));
                shuffles.register(executor, &dirs.collect::<Vec<_>>())?;
                Vec::new()
            }
            FETCH_SHUFFLE_BLOCKS => {
                let (executor, _shuffle) = (shuffles.executor(executor), request.int());
                let count = request.int();
                let (mut maps, _lists) = (Fields(request.bytes(8 * count)), request.int());
                let mut blocks = Vec::with_capacity(count);
                for _ in 0..count {
                    let map = maps.long();
                    blocks.extend((0..request.int()).map(|_| executor.block(map, request.int())));
                }
                let chunks = blocks.len();
                let key = self.streams.insert(Stream { blocks, unsent: chunks }) as u64;
                [&[STREAM_HANDLE][..], &key.to_be_bytes(), &(chunks as u32).to_be_bytes()].concat()
            }
            other => panic!("a message of kind {other} is no part of a fetch"),
        };
        let id_and_len = [id, &(body.len() as u32).to_be_bytes()].concat();
        sender.put(&self.socket, &header(RPC_RESPONSE, &id_and_len, body.len()))?;
        sender.put(&self.socket, &body)
    }
}

fn header(kind: u8, rest: &[u8], body_len: usize) -> [u8; HEADER_BYTES] {
    let mut header = [kind; HEADER_BYTES];
    header[..8].copy_from_slice(&((HEADER_BYTES + body_len) as u64).to_be_bytes());
    header[9..].copy_from_slice(rest);
    header
}

/// What is left to read of a message.
struct Fields<'a>(&'a [u8]);

impl<'a> Fields<'a> {
    fn bytes(&mut self, count: usize) -> &'a [u8] {
        self.0.split_off(..count).expect("the message is whole")
    }

    fn int(&mut self) -> usize {
        u32::from_be_bytes(self.bytes(4).try_into().expect("4 bytes")) as usize
    }

    fn long(&mut self) -> usize {
        u64::from_be_bytes(self.bytes(8).try_into().expect("8 bytes")) as usize
    }

    fn text(&mut self) -> &'a [u8] {
        let len = self.int();
        self.bytes(len)
    }
}
