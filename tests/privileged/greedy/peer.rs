//! The greedy peer's connections, each of which sends and reads at a pace of its own.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::{Duration, Instant};

use bytes::{Buf, BytesMut};
use faro::internals::wire::{Frame, Message, RegisterExecutor};
use fastrand::Rng;

use super::NORMAL_APP;
use super::messages::{self, Part, up_to};

const CONNECTIONS: usize = 400;

#[derive(Debug, Default)]
pub struct Sent {
    connections: u64,
    messages: u64,
    bytes: u64,
}

struct Connection {
    socket: TcpStream,
    registration: RegisterExecutor,
    outbox: VecDeque<Part>,
    /// The most that it writes and reads in one turn.
    write_bytes: usize,
    read_bytes: usize,
    /// It falls silent after this many bytes, wherever that is.
    bytes_left: usize,
    /// It sends this kind of message alone, if any.
    favourite: Option<u8>,
    asks_for_chunks: bool,
    input: BytesMut,
    block_bytes_left: usize,
}

pub fn run(faro: SocketAddr, own: &RegisterExecutor, mut rng: Rng, end: Instant) -> Sent {
    let (rng, mut sent) = (&mut rng, Sent::default());
    let mut connections: Vec<Option<Connection>> = (0..CONNECTIONS).map(|_| None).collect();
    let mut scratch = vec![0; 1 << 16];
    while Instant::now() < end {
        for slot in &mut connections {
            let connection =
                slot.get_or_insert_with(|| Connection::open(faro, own, rng, &mut sent));
            let turn = connection.write(rng, &mut sent).and(connection.read(rng, &mut scratch));
            let is_lost = turn.is_err_and(|error| error.kind() != ErrorKind::WouldBlock);
            if is_lost || rng.u16(..1000) == 0 {
                *slot = None;
            }
        }
        std::thread::sleep(Duration::from_millis(10));
    }
    sent
}

impl Connection {
    fn open(faro: SocketAddr, own: &RegisterExecutor, rng: &mut Rng, sent: &mut Sent) -> Self {
        let socket = TcpStream::connect(faro).expect("faro accepts");
        socket.set_nonblocking(true).unwrap();
        sent.connections += 1;
        let app_id = match rng.u8(..32) {
            0 => NORMAL_APP.into(),
            1..12 => format!("invented-{}", rng.u8(..)),
            _ => own.app_id.clone(),
        };
        let mut pace = |max| if rng.bool() { max } else { up_to(max, rng) };
        let (write_bytes, read_bytes, bytes_left) = (pace(1 << 20), pace(1 << 16), pace(1 << 30));
        Self {
            socket,
            registration: RegisterExecutor { app_id, ..own.clone() },
            outbox: VecDeque::new(),
            write_bytes,
            read_bytes: if rng.u8(..3) == 0 { 0 } else { read_bytes },
            bytes_left,
            favourite: rng.bool().then(|| rng.u8(..messages::KINDS)),
            asks_for_chunks: rng.bool(),
            input: BytesMut::new(),
            block_bytes_left: 0,
        }
    }

    fn write(&mut self, rng: &mut Rng, sent: &mut Sent) -> io::Result<()> {
        if self.outbox.is_empty() {
            let kind = self.favourite.unwrap_or_else(|| rng.u8(..messages::KINDS));
            self.outbox.extend(messages::any(kind, &self.registration, rng));
            sent.messages += 1;
        }
        let mut room = self.write_bytes.min(self.bytes_left);
        while let Some(part) = self.outbox.front_mut().filter(|_| room > 0) {
            let next = part.next_bytes();
            let written = self.socket.write(&next[..next.len().min(room)])?;
            (room, self.bytes_left) = (room - written, self.bytes_left - written);
            sent.bytes += written as u64;
            if part.advance(written) {
                self.outbox.pop_front();
            }
        }
        Ok(())
    }

    fn read(&mut self, rng: &mut Rng, scratch: &mut [u8]) -> io::Result<()> {
        if self.read_bytes == 0 {
            return Ok(());
        }
        match self.socket.read(&mut scratch[..self.read_bytes])? {
            0 => return Err(ErrorKind::UnexpectedEof.into()),
            read => self.input.extend_from_slice(&scratch[..read]),
        }
        loop {
            let skipped = self.block_bytes_left.min(self.input.len());
            self.input.advance(skipped);
            self.block_bytes_left -= skipped;
            match Frame::decode(&mut self.input, usize::MAX).expect("faro sends whole frames") {
                None => return Ok(()),
                Some(
                    Frame::ChunkFetchSuccess { body_len, .. }
                    | Frame::StreamResponse { body_len, .. },
                ) => self.block_bytes_left = body_len as usize,
                Some(Frame::RpcResponse { body, .. }) if self.asks_for_chunks => {
                    if let Ok(Message::StreamHandle { stream_id, num_chunks }) =
                        Message::decode(&body)
                        && self.outbox.len() < 16
                    {
                        self.outbox.push_back(messages::chunk_requests(stream_id, num_chunks, rng));
                    }
                }
                Some(_) => {}
            }
        }
    }
}
