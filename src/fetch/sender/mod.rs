//! One connection, from its requests to its socket.
//!
//! It makes no call that moves bytes: its loop does that, for many senders at once. `loading` decides
//! what to load, `sending` what to send, and `deadlines` when to stop waiting.

mod deadlines;
mod loading;
mod sending;
mod waiting;

use std::sync::Arc;
use std::time::Instant;

pub use self::sending::Output;
pub use self::waiting::Awaited;
use super::disk_health::Trip;
use super::queue::{ChunkQueue, QueueKey};
use super::window::Window;
use super::{Done, Resources, Work};
use crate::connection::{Action, ChunkRequest, Connection};
use crate::limits::{BATCH_BLOCKS_MAX, QUEUED_CHUNKS_MAX, QUEUED_CHUNKS_WHILE_BLOCKED_MAX};

pub struct Sender {
    pub connection: Connection,
    /// What it wants done off the loop, for the loop to take.
    pub work: Vec<Work>,
    /// Bytes of blocks that it has sent, for the loop to take and count against the application.
    pub uncharged_bytes: u64,
    resources: Arc<Resources>,
    /// The index of its loop.
    home: usize,
    /// Those that are in use. The first is next to send.
    queues: Vec<ChunkQueue>,
    /// Chunks whose files are being replaced, and when to try them again.
    unsettled: Vec<ChunkRequest>,
    settled_at: Instant,
    /// Chunks that are not in a batch.
    chunks_waiting: usize,
    window: Window,
    loads_started: u64,
    /// The queue that has the socket until it comes to the end of a batch and of a reply.
    sending: Option<QueueKey>,
    /// The `sendfile` that has the socket.
    lent_to: Option<Trip>,
    /// The next stretch of its file is for the disk's lane to send.
    file_has_missed: bool,
    socket_full: bool,
    /// The reply that has the socket has stalled. Until it moves, nothing is loaded behind it.
    stalled: bool,
    opened_at: Instant,
    /// When the peer last took a byte, or faro last finished something for it.
    progress_at: Instant,
    block_sent_at: Option<Instant>,
}

impl Sender {
    pub fn new(
        connection: Connection,
        resources: Arc<Resources>,
        home: usize,
        now: Instant,
    ) -> Self {
        Self {
            connection,
            work: Vec::new(),
            uncharged_bytes: 0,
            resources,
            home,
            queues: Vec::new(),
            unsettled: Vec::new(),
            settled_at: now,
            chunks_waiting: 0,
            window: Window::default(),
            loads_started: 0,
            sending: None,
            lent_to: None,
            file_has_missed: false,
            socket_full: false,
            stalled: false,
            opened_at: now,
            progress_at: now,
            block_sent_at: None,
        }
    }

    /// Whether it has something to load, or a large block to send.
    pub fn wants_turn(&self, now: Instant) -> bool {
        self.wants_load(now) || self.next_file().is_some()
    }

    pub fn wants_to_send_file(&self) -> bool {
        self.next_file().is_some()
    }

    pub fn handle_done(&mut self, done: Done, now: Instant) {
        if !self.socket_full {
            self.progress_at = now;
        }
        match done {
            Done::Call(pending, outcome) => self.connection.handle_outcome(pending, outcome),
            Done::Load(loaded) => self.handle_loaded(loaded, now),
            Done::Sendfile(outcome) => self.handle_sendfile(outcome, now),
        }
    }

    /// Acts on the requests that it has room for. Sending makes room for more.
    pub fn take_requests(&mut self, now: Instant) {
        self.queues.retain(|queue| !queue.is_empty() || queue.key == QueueKey::Cached);
        loop {
            self.connection.fit_backlog(self.chunks_waiting);
            match self.has_room().then(|| self.connection.poll_action(now)).flatten() {
                Some(Action::Serve(chunk)) => self.enqueue(chunk),
                Some(Action::Call(call, pending)) => self.work.push(Work::Call(call, pending)),
                None => return,
            }
        }
    }

    fn position(&self, key: QueueKey) -> Option<usize> {
        self.queues.iter().position(|queue| queue.key == key)
    }

    fn enqueue(&mut self, chunk: ChunkRequest) {
        let key = QueueKey::of(&chunk);
        let at = self.position(key).unwrap_or_else(|| {
            self.queues.push(ChunkQueue::new(key));
            self.queues.len() - 1
        });
        self.queues[at].waiting.push_back(chunk);
        self.chunks_waiting += 1;
    }

    fn recount(&mut self) {
        let queued: usize = self.queues.iter().map(|queue| queue.waiting.len()).sum();
        self.chunks_waiting = queued + self.unsettled.len();
    }

    fn has_room(&self) -> bool {
        let max =
            if self.socket_full { QUEUED_CHUNKS_WHILE_BLOCKED_MAX } else { QUEUED_CHUNKS_MAX };
        self.chunks_waiting < max.min(self.connection.backlog_max())
    }

    pub fn wants_bytes(&self) -> bool {
        self.has_room() && self.connection.wants_bytes()
    }

    pub fn awaits_writable(&self) -> bool {
        self.socket_full
    }

    fn owes_chunks(&self) -> bool {
        !self.unsettled.is_empty() || !self.queues.iter().all(ChunkQueue::is_empty)
    }

    /// Whether it has no open stream, and nothing in hand.
    pub fn is_quiet(&self) -> bool {
        self.connection.is_quiet() && !self.owes_chunks()
    }

    /// Gives back the memory that a burst left behind.
    pub fn trim(&mut self) {
        self.connection.channel.trim();
        self.unsettled.shrink_to_fit();
        self.work.shrink_to_fit();
        self.queues.iter_mut().for_each(|queue| queue.waiting.shrink_to(BATCH_BLOCKS_MAX / 4));
    }
}
