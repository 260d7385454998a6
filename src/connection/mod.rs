//! One peer's protocol state. Bytes in, actions out, time supplied by the caller.
//!
//! Give it what the socket yields with [`Connection::handle_bytes`], then call
//! [`Connection::poll_action`] until it has nothing more. Replies that need no disk collect in its
//! [`Channel`]. Once [`Connection::close_reason`] is set, send what the channel holds and close.

pub mod blocks;
mod channel;
mod chunk;
mod close;
mod failure;
mod fetch;
mod handover;
mod merged;
mod parting;
mod push;
mod requests;
pub mod streams;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;

pub use channel::Channel;
pub use chunk::ChunkRequest;
pub use close::CloseReason;
pub use failure::Failure;
use fetch::Fetch;
pub use handover::Handover;
pub use merged::MergeCall;
pub use push::Push;
use push::Pushes;
pub use requests::{Call, CallOutcome, Pending};
use streams::StreamTable;

use crate::auth::{CipherError, Gate, ServerAuth, Step, is_tls_greeting};
use crate::limits::auth::UNAUTHENTICATED_FRAME_BYTES_MAX;
use crate::limits::{
    Budget, CALL_BYTES_MAX, CONNECTION_STREAM_BYTES_MAX, FRAME_BYTES_MAX, HELD_BYTES_MAX,
    LARGE_FRAMES_BYTES_MAX, Lease, REPLY_BYTES_MAX, SMALL_FRAME_BYTES_MAX, STREAM_BYTES_MAX,
};
use crate::metrics::Metrics;
use crate::shuffle::Shuffle;
use crate::wire::{Frame, FrameError};

/// A connection's first failures are logged as warnings, and the rest only when debugging.
const WARNINGS_MAX: u8 = 8;

/// What all connections share.
pub struct Node {
    pub shuffle: Arc<Shuffle>,
    pub auth: Arc<ServerAuth>,
    pub metrics: Arc<Metrics>,
    pub stream_bytes: Arc<Budget>,
    pub large_frame_bytes: Arc<Budget>,
}

impl Node {
    pub fn new(shuffle: Arc<Shuffle>, auth: Arc<ServerAuth>, metrics: Arc<Metrics>) -> Self {
        let stream_bytes = Budget::new(STREAM_BYTES_MAX);
        let large_frame_bytes = Budget::new(LARGE_FRAMES_BYTES_MAX);
        Self { shuffle, auth, metrics, stream_bytes, large_frame_bytes }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    Serving,
    /// New fetches are held unanswered, which costs their client no retry.
    Draining,
    /// A successor is in charge. What only it can do is held for it.
    HandingOver,
}

pub enum Action {
    Serve(ChunkRequest),
    /// Carry it out, then give the outcome to [`Connection::handle_outcome`].
    Call(Call, Pending),
}

/// An RPC or a one-way message.
#[derive(Clone)]
struct Request {
    id: Option<i64>,
    body: Bytes,
}

impl Request {
    fn into_frame(self) -> Frame {
        match self.id {
            Some(request_id) => Frame::RpcRequest { request_id, body: self.body },
            None => Frame::OneWayMessage { body: self.body },
        }
    }

    /// Counts its bookkeeping too, so that a flood of empty ones is bounded.
    fn weight(&self) -> usize {
        self.body.len() + 128
    }
}

pub struct Connection {
    node: Arc<Node>,
    pub channel: Channel,
    gate: Gate,
    mode: Mode,
    streams: StreamTable<Arc<Fetch>>,
    stream_bytes: Arc<Budget>,
    call_bytes: Arc<Budget>,
    /// Requests that wait for room, or for the successor.
    held: VecDeque<Request>,
    held_bytes: usize,
    /// For the frame at the start of the input, if it is a large one.
    large_frame: Option<Lease>,
    /// Input that belongs to no request.
    bytes_to_skip: u64,
    pushes: Pushes,
    last_frame_at: Instant,
    /// Whether any frame has come through the open gate.
    has_asked: bool,
    warnings: u8,
    close_reason: Option<CloseReason>,
}

impl Connection {
    /// `seed` starts its stream ids.
    pub fn new(node: Arc<Node>, seed: u32, now: Instant) -> Self {
        let (gate, channel) = (node.auth.gate(), Channel::new(node.auth.tls()));
        Self::with(node, gate, channel, seed, now)
    }

    fn with(node: Arc<Node>, gate: Gate, channel: Channel, seed: u32, now: Instant) -> Self {
        Self {
            node,
            channel,
            gate,
            mode: Mode::Serving,
            streams: StreamTable::new(seed),
            stream_bytes: Budget::new(CONNECTION_STREAM_BYTES_MAX),
            call_bytes: Budget::new(CALL_BYTES_MAX),
            held: VecDeque::new(),
            held_bytes: 0,
            large_frame: None,
            bytes_to_skip: 0,
            pushes: Pushes::default(),
            last_frame_at: now,
            has_asked: false,
            warnings: 0,
            close_reason: None,
        }
    }

    pub fn set_mode(&mut self, mode: Mode) {
        self.mode = mode;
    }

    pub fn handle_bytes(&mut self, bytes: &[u8]) {
        if !bytes.is_empty()
            && let Err(error) = self.channel.receive(bytes)
        {
            self.close(error.into());
        }
    }

    /// Whether it can act on more requests now.
    fn has_room(&self) -> bool {
        self.close_reason.is_none()
            && self.channel.replies.len() < REPLY_BYTES_MAX
            && self.call_bytes.has_room()
    }

    /// Whether to read the socket, given that `poll_action` has nothing more.
    pub fn wants_bytes(&self) -> bool {
        self.has_room()
            && !self.awaits_frame_room()
            && !self.pushes.is_paused()
            && !self.leaves_input_to_successor()
    }

    fn large_frame_len(&self) -> Option<usize> {
        let len = Frame::claimed_len(&self.channel.input).ok()??;
        (len > SMALL_FRAME_BYTES_MAX as u64).then_some(len as usize)
    }

    fn awaits_frame_room(&self) -> bool {
        self.large_frame.is_none() && self.large_frame_len().is_some()
    }

    /// Whether it waits for memory that other connections hold, and so must be polled again soon.
    pub fn awaits_room(&self) -> bool {
        self.awaits_frame_room()
            || self.pushes.is_paused()
            || (self.mode == Mode::Serving && !self.held.is_empty())
    }

    pub fn poll_action(&mut self, now: Instant) -> Option<Action> {
        while self.has_room() {
            let action = match self.release_held() {
                Some(request) => self.handle_request(request),
                None => {
                    let Some(frame) = self.next_frame() else { break };
                    self.last_frame_at = now;
                    let action = self.handle_frame(frame);
                    self.large_frame = None;
                    action
                }
            };
            if action.is_some() {
                return action;
            }
        }
        self.poll_pushes(now)
    }

    fn next_frame(&mut self) -> Option<Frame> {
        let max = self.frame_bytes_max();
        let input = &mut self.channel.input;
        let skipped = self.bytes_to_skip.min(input.len() as u64);
        bytes::Buf::advance(input, skipped as usize);
        self.bytes_to_skip -= skipped;
        if !self.pushes.receive(input) || self.leaves_input_to_successor() {
            return None;
        }
        let input = &mut self.channel.input;
        let decoded = match Frame::claimed_len(input) {
            Ok(Some(len)) if len > max as u64 => Err(FrameError::TooLong { len, max }),
            _ => Frame::decode(input, max),
        };
        match decoded {
            Ok(Some(frame)) => return Some(frame),
            Err(_) if is_tls_greeting(input) => self.close(CipherError::UnexpectedTls.into()),
            Err(error) => self.close(error.into()),
            Ok(None) => {
                let budget = &self.node.large_frame_bytes;
                if self.large_frame.is_none() && budget.has_room() {
                    self.large_frame = self.large_frame_len().map(|len| budget.lease(len));
                }
            }
        }
        None
    }

    fn frame_bytes_max(&self) -> usize {
        if self.gate.is_open() { FRAME_BYTES_MAX } else { UNAUTHENTICATED_FRAME_BYTES_MAX }
    }

    /// The one gate: nothing reaches `handle_admitted` before the peer has authenticated.
    fn handle_frame(&mut self, frame: Frame) -> Option<Action> {
        if self.gate.is_open() {
            self.has_asked = true;
            return self.handle_admitted(frame);
        }
        let failure = Failure::new("unauthenticated", "Not authenticated");
        match frame {
            Frame::RpcRequest { request_id, body } => {
                self.handle_handshake(request_id, &body);
                return None;
            }
            Frame::ChunkFetchRequest { stream_id, chunk_index } => {
                self.reply_failure(failure, |error| Frame::ChunkFetchFailure {
                    stream_id,
                    chunk_index,
                    error,
                });
            }
            Frame::StreamRequest { stream_id } => {
                self.reply_failure(failure, |error| Frame::StreamFailure { stream_id, error });
            }
            Frame::UploadStream { request_id, .. }
            | Frame::MergedBlockMetaRequest { request_id, .. } => {
                self.refuse(Some(request_id), failure)
            }
            _ => self.note(&failure),
        }
        self.close(CloseReason::Refused);
        None
    }

    fn handle_handshake(&mut self, request_id: i64, body: &[u8]) {
        match self.gate.handle_rpc(body) {
            Step::Reply(reply) => self.respond(Some(request_id), reply.into()),
            Step::Done { reply, cipher } => {
                self.respond(Some(request_id), reply.into());
                if let Some(Err(error)) = cipher.map(|cipher| self.channel.start_cipher(cipher)) {
                    self.close(error.into());
                }
            }
            Step::Refuse { reply, cause, close } => {
                self.note(&Failure::new("unauthenticated", cause));
                Frame::RpcFailure { request_id, error: reply }.encode(&mut self.channel.replies);
                if close {
                    self.close(CloseReason::Refused);
                }
            }
        }
    }

    fn respond(&mut self, request_id: Option<i64>, body: Bytes) {
        if let Some(request_id) = request_id {
            Frame::RpcResponse { request_id, body }.encode(&mut self.channel.replies);
        }
    }

    fn refuse(&mut self, request_id: Option<i64>, failure: Failure) {
        match request_id {
            Some(request_id) => {
                self.reply_failure(failure, |error| Frame::RpcFailure { request_id, error })
            }
            None => self.note(&failure),
        }
    }

    fn reply_failure(&mut self, failure: Failure, frame: impl FnOnce(String) -> Frame) {
        self.note(&failure);
        frame(failure.text).encode(&mut self.channel.replies);
    }

    /// Counts and logs a failure that the peer is told of.
    pub fn note(&mut self, Failure { cause, text }: &Failure) {
        self.node.metrics.error(cause);
        if self.warnings < WARNINGS_MAX {
            self.warnings += 1;
            tracing::warn!(cause, error = ?text, "request failed");
        } else {
            tracing::debug!(cause, error = ?text, "request failed");
        }
    }

    fn hold(&mut self, request: Request) {
        if self.held_bytes > HELD_BYTES_MAX {
            return self.close(CloseReason::Overloaded);
        }
        self.held_bytes += request.weight();
        self.held.push_back(request);
    }

    fn release_held(&mut self) -> Option<Request> {
        if self.held.is_empty() || self.mode != Mode::Serving || !self.has_stream_room() {
            return None;
        }
        self.held.pop_front().inspect(|request| self.held_bytes -= request.weight())
    }

    fn has_stream_room(&self) -> bool {
        self.stream_bytes.has_room() && self.node.stream_bytes.has_room()
    }

    /// Logs the likely cause if the peer went away in the middle of a handshake.
    pub fn note_loss(&self) {
        let is_mid_step = !self.gate.is_open() && !self.channel.input.is_empty();
        if is_mid_step || self.gate.is_mid_handshake() || self.channel.is_mid_handshake() {
            self.node.metrics.error("handshake_cut");
            tracing::warn!("the peer closed in the middle of its handshake");
        }
    }

    pub fn close(&mut self, reason: CloseReason) {
        self.close_reason.get_or_insert(reason);
    }

    pub fn close_reason(&self) -> Option<&CloseReason> {
        self.close_reason.as_ref()
    }

    pub fn last_frame_at(&self) -> Instant {
        self.last_frame_at
    }

    /// Whether a handshake, of TLS or of Spark's own, is still to be finished.
    pub fn is_handshaking(&self) -> bool {
        !self.gate.is_open() || self.channel.is_handshaking()
    }

    /// Whether the next move is faro's. Requests held behind the peer's own streams do not count.
    pub fn owes_reply(&self) -> bool {
        self.call_bytes.used() > 0
            || self.awaits_frame_room()
            || (!self.held.is_empty() && self.streams.is_empty())
    }

    /// Whether it has no open stream, no call in progress and nothing to send.
    pub fn is_quiet(&self) -> bool {
        self.streams.is_empty()
            && self.call_bytes.used() == 0
            && self.pushes.is_answered()
            && self.channel.is_flushed()
    }
}
