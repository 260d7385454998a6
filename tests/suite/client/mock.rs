//! A service that does exactly what a test's script says.

use std::io::Write;
use std::net::{SocketAddr, TcpListener};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use bytes::Bytes;
use faro::client::{BlockId, Builder, Client};
use faro::internals::wire::{Frame, Message};

use crate::support::{PATIENCE, RawConnection, wait_for};

pub struct Mock {
    pub address: SocketAddr,
    script: JoinHandle<Listener>,
}

pub struct Listener(TcpListener);

/// The service's end of a connection.
pub struct Peer(pub RawConnection);

impl Mock {
    pub fn start(script: impl FnOnce(&Listener) + Send + 'static) -> Self {
        let listener = Listener(TcpListener::bind("127.0.0.1:0").unwrap());
        listener.0.set_nonblocking(true).unwrap();
        let address = listener.0.local_addr().unwrap();
        let script = thread::spawn(move || {
            script(&listener);
            listener
        });
        Self { address, script }
    }

    /// Spark's three retries, without the wait.
    pub fn client(&self) -> Builder {
        Client::builder(self.address.to_string(), "app")
            .timeout(PATIENCE)
            .retry_wait(Duration::ZERO)
    }

    /// Fails if the script did, or if the client made a connection that the script did not expect.
    #[track_caller]
    pub fn verify(self) {
        assert!(self.script.join().unwrap().0.accept().is_err(), "one connection too many");
    }
}

impl Listener {
    pub fn accept(&self) -> Peer {
        Peer(RawConnection::over(wait_for("a connection", || self.0.accept().ok()).0))
    }
}

impl Peer {
    pub fn rpc(&mut self) -> (i64, Message) {
        match self.0.receive().0 {
            Frame::RpcRequest { request_id, body } => (request_id, Message::decode(&body).unwrap()),
            other => panic!("expected an RPC, got {other:?}"),
        }
    }

    pub fn reply(&mut self, request_id: i64, message: Option<Message>) {
        let body = message.as_ref().map_or(Bytes::new(), Message::encode);
        self.0.send(&Frame::RpcResponse { request_id, body });
    }

    /// Answers an open request, and takes the requests for all the chunks.
    pub fn grant(&mut self, request_id: i64, stream_id: i64, num_chunks: i32) -> Vec<Frame> {
        self.reply(request_id, Some(Message::StreamHandle { stream_id, num_chunks }));
        (0..num_chunks).map(|_| self.0.receive().0).collect()
    }

    /// Expects a fetch of these blocks of [`blocks`]' map, and opens stream 1 for it.
    pub fn open(&mut self, reduce_ids: &[i32]) -> Vec<Frame> {
        let (request_id, request) = self.rpc();
        let Message::FetchShuffleBlocks(request) = request else { panic!("got {request:?}") };
        assert_eq!(request.reduce_ids, [reduce_ids]);
        self.grant(request_id, 1, reduce_ids.len() as i32)
    }

    pub fn serve(&mut self, request: &Frame, block: &[u8]) {
        self.serve_part(request, block, block.len());
    }

    /// Announces all of `block`, and sends `len` bytes of it.
    pub fn serve_part(&mut self, request: &Frame, block: &[u8], len: usize) {
        let header = self.0.encode(&success(request, block.len() as u64));
        self.0.socket.write_all(&[&header, &block[..len]].concat()).unwrap();
    }
}

pub fn success(request: &Frame, body_len: u64) -> Frame {
    match request.clone() {
        Frame::ChunkFetchRequest { stream_id, chunk_index } => {
            Frame::ChunkFetchSuccess { stream_id, chunk_index, body_len }
        }
        Frame::StreamRequest { stream_id } => Frame::StreamResponse { stream_id, body_len },
        other => panic!("expected a request for a chunk, got {other:?}"),
    }
}

pub fn failure(request: &Frame, error: &str) -> Frame {
    let error = error.to_owned();
    match request.clone() {
        Frame::ChunkFetchRequest { stream_id, chunk_index } => {
            Frame::ChunkFetchFailure { stream_id, chunk_index, error }
        }
        Frame::StreamRequest { stream_id } => Frame::StreamFailure { stream_id, error },
        Frame::RpcRequest { request_id, .. } => Frame::RpcFailure { request_id, error },
        other => panic!("expected a request, got {other:?}"),
    }
}

/// The first blocks of map 7 in shuffle 3.
pub fn blocks(count: i32) -> impl Iterator<Item = BlockId> {
    (0..count).map(|reduce_id| BlockId::Shuffle { shuffle_id: 3, map_id: 7, reduce_id })
}
