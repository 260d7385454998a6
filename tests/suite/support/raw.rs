//! A blocking connection that sends exactly what a test tells it to.
//!
//! A failure reply is an `Err` with its text. Anything unexpected on the socket panics, except in
//! [`RawConnection::try_receive`].

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpStream};

use bytes::{Bytes, BytesMut};
use faro::internals::wire::{Frame, Message, RegisterExecutor};

use super::PATIENCE;

pub struct RawConnection {
    pub socket: TcpStream,
    input: BytesMut,
    last_request_id: i64,
}

impl RawConnection {
    pub fn connect(address: SocketAddr) -> Self {
        let socket = TcpStream::connect(address).unwrap();
        socket.set_nodelay(true).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket.set_write_timeout(Some(PATIENCE)).unwrap();
        Self { socket, input: BytesMut::new(), last_request_id: 0 }
    }

    pub fn send(&mut self, frame: &Frame) {
        let mut bytes = Vec::new();
        frame.encode(&mut bytes);
        self.socket.write_all(&bytes).unwrap();
    }

    /// The next frame, and the block that follows it if any.
    pub fn receive(&mut self) -> (Frame, Vec<u8>) {
        self.try_receive().unwrap()
    }

    /// As `receive`. A closed connection is `UnexpectedEof`.
    pub fn try_receive(&mut self) -> io::Result<(Frame, Vec<u8>)> {
        let frame = self.receive_header()?;
        let len = match frame {
            Frame::ChunkFetchSuccess { body_len, .. } | Frame::StreamResponse { body_len, .. } => {
                body_len as usize
            }
            _ => 0,
        };
        let mut body = vec![0; len];
        self.read_exact(&mut body)?;
        Ok((frame, body))
    }

    /// The next frame alone. Its block is then there to [`Read`].
    pub fn receive_header(&mut self) -> io::Result<Frame> {
        loop {
            if let Some(frame) = Frame::decode(&mut self.input, usize::MAX).unwrap() {
                return Ok(frame);
            }
            let mut buffer = [0; 4096];
            match self.socket.read(&mut buffer)? {
                0 => return Err(io::ErrorKind::UnexpectedEof.into()),
                len => self.input.extend_from_slice(&buffer[..len]),
            }
        }
    }

    /// Expects faro to close the connection without another frame.
    #[track_caller]
    pub fn expect_closed(&mut self) {
        use io::ErrorKind::{ConnectionReset, UnexpectedEof};
        match self.receive_header() {
            Err(error) if matches!(error.kind(), UnexpectedEof | ConnectionReset) => {}
            other => panic!("expected a close, got {other:?}"),
        }
    }

    /// Sends an RPC without waiting, and returns its id.
    pub fn send_rpc(&mut self, message: &Message) -> i64 {
        self.last_request_id += 1;
        self.send(&Frame::RpcRequest { request_id: self.last_request_id, body: message.encode() });
        self.last_request_id
    }

    /// Expects the reply to this RPC as the next frame.
    pub fn receive_rpc(&mut self, id: i64) -> Result<Bytes, String> {
        match self.receive().0 {
            Frame::RpcResponse { request_id, body } if request_id == id => Ok(body),
            Frame::RpcFailure { request_id, error } if request_id == id => Err(error),
            other => panic!("expected the reply to RPC {id}, got {other:?}"),
        }
    }

    pub fn rpc(&mut self, message: &Message) -> Result<Bytes, String> {
        let id = self.send_rpc(message);
        self.receive_rpc(id)
    }

    pub fn register(&mut self, registration: &RegisterExecutor) -> Result<(), String> {
        self.rpc(&Message::RegisterExecutor(registration.clone())).map(drop)
    }

    /// Opens a stream, and returns its id and its number of chunks.
    pub fn open(&mut self, request: &Message) -> Result<(i64, i32), String> {
        let id = self.send_rpc(request);
        self.receive_stream(id)
    }

    /// Expects the stream that this RPC asked for as the next frame.
    pub fn receive_stream(&mut self, id: i64) -> Result<(i64, i32), String> {
        match Message::decode(&self.receive_rpc(id)?).unwrap() {
            Message::StreamHandle { stream_id, num_chunks } => Ok((stream_id, num_chunks)),
            other => panic!("expected a stream handle, got {other:?}"),
        }
    }

    pub fn request_chunk(&mut self, stream_id: i64, chunk_index: i32) {
        self.send(&Frame::ChunkFetchRequest { stream_id, chunk_index });
    }

    /// Expects this chunk as the next frame.
    pub fn receive_chunk(&mut self, stream: i64, chunk: i32) -> Result<Vec<u8>, String> {
        let (frame, body) = self.receive();
        let (id, result) = match frame {
            Frame::ChunkFetchSuccess { stream_id, chunk_index, .. } => {
                ((stream_id, chunk_index), Ok(body))
            }
            Frame::ChunkFetchFailure { stream_id, chunk_index, error } => {
                ((stream_id, chunk_index), Err(error))
            }
            other => panic!("expected a chunk, got {other:?}"),
        };
        assert_eq!(id, (stream, chunk));
        result
    }

    pub fn chunk(&mut self, stream_id: i64, chunk_index: i32) -> Result<Vec<u8>, String> {
        self.request_chunk(stream_id, chunk_index);
        self.receive_chunk(stream_id, chunk_index)
    }

    /// Opens a stream and asks for all its chunks at once, as Spark does. Gives the first failure.
    pub fn fetch(&mut self, request: &Message) -> Result<Vec<Vec<u8>>, String> {
        let (stream, count) = self.open(request)?;
        (0..count).for_each(|chunk| self.request_chunk(stream, chunk));
        let chunks: Vec<_> = (0..count).map(|chunk| self.receive_chunk(stream, chunk)).collect();
        chunks.into_iter().collect()
    }
}

impl Read for RawConnection {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.input.is_empty() {
            return self.socket.read(buffer);
        }
        let len = buffer.len().min(self.input.len());
        buffer[..len].copy_from_slice(&self.input.split_to(len));
        Ok(len)
    }
}
