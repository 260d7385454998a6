//! A blocking connection that sends exactly what a test tells it to.
//!
//! A failure reply is an `Err` with its text. Anything unexpected on the socket panics, except in
//! [`RawConnection::try_receive`].

use std::collections::BTreeMap;
use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpStream};

use bytes::{Bytes, BytesMut};
use faro::internals::auth::{Cipher, ClientAuth, ClientStep, HandshakeError};
use faro::internals::wire::{Frame, Message, RegisterExecutor};

use super::PATIENCE;

pub struct RawConnection {
    pub socket: TcpStream,
    pub cipher: Option<Cipher>,
    input: BytesMut,
    last_request_id: i64,
}

impl RawConnection {
    pub fn connect(address: SocketAddr) -> Self {
        Self::over(TcpStream::connect(address).unwrap())
    }

    pub fn over(socket: TcpStream) -> Self {
        socket.set_nodelay(true).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket.set_write_timeout(Some(PATIENCE)).unwrap();
        Self { socket, cipher: None, input: BytesMut::new(), last_request_id: 0 }
    }

    /// Starts TLS and authenticates as `app_id`, as far as `auth` asks for either.
    pub fn secure(mut self, auth: &ClientAuth, app_id: &str) -> Result<Self, HandshakeError> {
        self.cipher = auth.tls().unwrap();
        let mut step = auth.start(app_id);
        loop {
            let (request, handshake) = match step {
                ClientStep::Send { request, handshake } => (request, handshake),
                ClientStep::Done(cipher) => {
                    return Ok(Self { cipher: cipher.or(self.cipher), ..self });
                }
            };
            self.send(&Frame::RpcRequest { request_id: 0, body: request.into() });
            step = match self.receive_rpc(0) {
                Ok(body) => handshake.handle_response(&body)?,
                Err(error) => handshake.handle_failure(&error)?,
            };
        }
    }

    pub fn send(&mut self, frame: &Frame) {
        let bytes = self.encode(frame);
        self.socket.write_all(&bytes).unwrap();
    }

    /// The bytes that `send` would write.
    pub fn encode(&mut self, frame: &Frame) -> Vec<u8> {
        let (mut plain, mut sealed) = (Vec::new(), Vec::new());
        frame.encode(&mut plain);
        let Some(cipher) = &mut self.cipher else { return plain };
        cipher.seal(&plain, &mut sealed).unwrap();
        sealed
    }

    /// Reads once from the socket into `input`. Returns whether the connection is still open.
    fn fill(&mut self) -> io::Result<bool> {
        let (mut buffer, mut reply) = ([0; 4096], Vec::new());
        let len = match self.socket.read(&mut buffer) {
            // The kernel does not restart a read that has a timeout.
            Err(error) if error.kind() == io::ErrorKind::Interrupted => return Ok(true),
            read => read?,
        };
        match &mut self.cipher {
            Some(cipher) => cipher
                .open(&buffer[..len], &mut self.input, &mut reply)
                .map_err(io::Error::other)?,
            None => self.input.extend_from_slice(&buffer[..len]),
        }
        self.socket.write_all(&reply).map(|()| len > 0)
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
            if !self.fill()? {
                return Err(io::ErrorKind::UnexpectedEof.into());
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

    /// Expects that faro has neither sent anything more nor closed the connection, so far.
    #[track_caller]
    pub fn assert_unanswered(&self) {
        self.socket.set_nonblocking(true).unwrap();
        let peeked = self.socket.peek(&mut [0]).map_err(|error| error.kind());
        self.socket.set_nonblocking(false).unwrap();
        assert!(self.input.is_empty() && peeked == Err(io::ErrorKind::WouldBlock), "{peeked:?}");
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

    /// Expects any chunk of this stream as the next frame, and returns its index too.
    fn receive_any_chunk(&mut self, stream: i64) -> (i32, Result<Vec<u8>, String>) {
        match self.receive() {
            (Frame::ChunkFetchSuccess { stream_id, chunk_index, .. }, body)
                if stream_id == stream =>
            {
                (chunk_index, Ok(body))
            }
            (Frame::ChunkFetchFailure { stream_id, chunk_index, error }, _)
                if stream_id == stream =>
            {
                (chunk_index, Err(error))
            }
            (other, _) => panic!("expected a chunk of stream {stream}, got {other:?}"),
        }
    }

    /// Expects this chunk as the next frame.
    pub fn receive_chunk(&mut self, stream: i64, chunk: i32) -> Result<Vec<u8>, String> {
        let (index, result) = self.receive_any_chunk(stream);
        assert_eq!(index, chunk);
        result
    }

    pub fn chunk(&mut self, stream_id: i64, chunk_index: i32) -> Result<Vec<u8>, String> {
        self.request_chunk(stream_id, chunk_index);
        self.receive_chunk(stream_id, chunk_index)
    }

    /// Opens a stream and asks for all its chunks at once, as Spark does. Gives the first failure.
    pub fn fetch(&mut self, request: &Message) -> Result<Vec<Vec<u8>>, String> {
        let stream = self.open(request)?;
        self.request_chunks(stream);
        self.receive_all(stream)
    }

    /// The first half of `fetch`. Returns the stream's id and its number of chunks.
    pub fn request_all(&mut self, request: &Message) -> (i64, i32) {
        let stream = self.open(request).unwrap();
        self.request_chunks(stream);
        stream
    }

    fn request_chunks(&mut self, (stream_id, count): (i64, i32)) {
        let request = |chunk_index| Frame::ChunkFetchRequest { stream_id, chunk_index };
        let bytes: Vec<_> = (0..count).map(|chunk| self.encode(&request(chunk))).collect();
        self.socket.write_all(&bytes.concat()).unwrap();
    }

    /// The second half of `fetch`. Like Spark, it matches chunks by their index.
    pub fn receive_all(&mut self, (stream, count): (i64, i32)) -> Result<Vec<Vec<u8>>, String> {
        let chunks: BTreeMap<_, _> = (0..count).map(|_| self.receive_any_chunk(stream)).collect();
        assert!(chunks.keys().copied().eq(0..count), "each chunk must come once");
        chunks.into_values().collect()
    }
}

impl Read for RawConnection {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.input.is_empty() && self.cipher.is_none() {
            return self.socket.read(buffer);
        }
        while self.input.is_empty() && self.fill()? {}
        let len = buffer.len().min(self.input.len());
        buffer[..len].copy_from_slice(&self.input.split_to(len));
        Ok(len)
    }
}
