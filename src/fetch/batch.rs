//! Replies that are loaded and ready for the socket.

use std::collections::VecDeque;
use std::ops::Range;

use super::path::Carrier;
use super::plan::Piece;
use crate::connection::{ChunkRequest, Failure, Node};
use crate::metrics::{BlockSizes, TransferPath};
use crate::shuffle::Executor;
use crate::sync::Handle;

pub struct Batch {
    pub(super) carrier: Carrier,
    /// Those not yet sent to their end.
    pieces: VecDeque<Piece>,
    sent_of_first: u64,
    sent: u64,
    len: u64,
    ends_reply: bool,
    /// One of the application whose blocks they are. `None` if all of them failed.
    executor: Option<Handle<Executor>>,
}

impl Batch {
    pub(super) fn new(pieces: VecDeque<Piece>, carrier: Carrier) -> Option<Self> {
        let ends_reply = pieces.back()?.ends_reply();
        let len = pieces.iter().map(Piece::len).sum();
        let executor =
            pieces.iter().find_map(|p| p.chunk.source().and(p.chunk.executor())).cloned();
        Some(Self { carrier, pieces, sent_of_first: 0, sent: 0, len, ends_reply, executor })
    }

    pub fn path(&self) -> TransferPath {
        match self.carrier {
            Carrier::Buffer(_) | Carrier::Nothing => TransferPath::Gather,
            Carrier::Pipe(_) => TransferPath::Splice,
            Carrier::File(_) => TransferPath::Sendfile,
        }
    }

    /// What it keeps in a buffer or a pipe.
    pub fn held_bytes(&self) -> u64 {
        if self.path() == TransferPath::Sendfile { 0 } else { self.len - self.sent }
    }

    /// What its pieces take from files.
    pub(super) fn body_bytes(&self) -> u64 {
        let ranges = self.pieces.iter().map(|piece| piece.file_range(piece.len()));
        ranges.map(|range| range.end - range.start).sum()
    }

    pub(super) fn is_sent(&self) -> bool {
        self.sent == self.len
    }

    /// Whether other frames may follow it. If not, its queue's next batch goes on with the reply.
    pub(super) fn ends_reply(&self) -> bool {
        self.ends_reply
    }

    pub(super) fn unsent(&self) -> Range<u64> {
        self.sent..self.len
    }

    /// Records that `bytes` more have been sent.
    pub(super) fn advance(
        &mut self,
        bytes: u64,
        node: &Node,
        mut on_failure: impl FnMut(&Failure),
    ) {
        self.sent += bytes;
        let (mut left, mut sizes, mut body_bytes) = (bytes, BlockSizes::default(), 0);
        while let Some(piece) = self.pieces.front().filter(|_| left > 0) {
            let before = self.sent_of_first;
            self.sent_of_first = piece.len().min(before + left);
            left -= self.sent_of_first - before;
            let of_body = piece.file_range(self.sent_of_first).end - piece.file_range(before).end;
            let is_sent = self.sent_of_first == piece.len();
            let ends_reply = is_sent && piece.ends_reply();
            match piece.chunk.failure() {
                _ if !ends_reply => {}
                Some(failure) => on_failure(failure),
                None => sizes.observe(piece.body_len()),
            }
            body_bytes += of_body;
            if let Some(disk) = piece.disk() {
                node.shuffle.disks[disk].meter.served.add(ends_reply.into(), of_body);
            }
            if is_sent {
                self.sent_of_first = 0;
                self.pieces.pop_front();
            }
        }
        if let (true, Carrier::Pipe(pipe)) = (self.is_sent(), &mut self.carrier) {
            pipe.mark_sent();
        }
        if let Some(executor) = &self.executor {
            executor.app.meter.record(sizes.count(), body_bytes);
        }
        node.metrics.served(self.path(), &sizes, body_bytes);
    }

    /// Gives up the carrier, and puts what is unsent back at the front of the queue that it came
    /// from. Later batches of that queue must have been taken back first.
    pub(super) fn take_back(self, queue: &mut VecDeque<ChunkRequest>) {
        if !self.ends_reply {
            // It stands for the rest of the last piece's reply, which that piece takes over again.
            queue.pop_front();
        }
        for (at, piece) in self.pieces.iter().enumerate().rev() {
            queue.push_front(piece.rest_after(if at == 0 { self.sent_of_first } else { 0 }));
        }
    }
}
