//! Replies that are loaded and ready for the socket.

use std::collections::VecDeque;
use std::io::ErrorKind;
use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;

use super::buffers::Buffer;
use super::pipes::Pipe;
use super::plan::Piece;
use crate::connection::{ChunkRequest, Failure, Node};
use crate::engine::sys::Kernel;
use crate::limits::SENDFILE_JOB_BYTES_MAX;
use crate::metrics::{BlockSizes, TransferPath};
use crate::shuffle::{App, DiskId, OpenFile};

pub enum Carrier {
    Buffer(Buffer),
    /// Unless it is `whole`, the pipe holds stray bytes after those of the batch.
    Pipe {
        pipe: Pipe,
        whole: bool,
    },
    /// One large block, which its disk's lane sends straight from the file.
    File {
        file: Arc<OpenFile>,
        head: Vec<u8>,
        disk: DiskId,
        app: u64,
    },
}

pub struct Batch {
    pub carrier: Carrier,
    /// Those not yet sent to their end.
    pieces: VecDeque<Piece>,
    sent_of_first: u64,
    sent: u64,
    len: u64,
    ends_reply: bool,
    /// Whose blocks they are, and where from. `None` if all of them failed.
    source: Option<(Arc<App>, DiskId)>,
}

impl Batch {
    pub(super) fn new(pieces: VecDeque<Piece>, carrier: Carrier) -> Option<Self> {
        let ends_reply = pieces.back()?.ends_reply();
        let len = pieces.iter().map(Piece::len).sum();
        let source =
            pieces.iter().find_map(|p| Some((p.want.source()?.0.app.clone(), p.want.disk()?)));
        Some(Self { carrier, pieces, sent_of_first: 0, sent: 0, len, ends_reply, source })
    }

    /// The bytes still to send, counted from the start of the batch.
    pub fn unsent(&self) -> Range<usize> {
        self.sent as usize..self.len as usize
    }

    /// What the lane has read for it so far.
    pub fn loaded_bytes(&self) -> u64 {
        if matches!(self.carrier, Carrier::File { .. }) { 0 } else { self.len }
    }

    /// Whether other frames may follow it. If not, the next batch of its line goes on with the reply.
    pub fn ends_reply(&self) -> bool {
        self.ends_reply
    }

    /// Records that `bytes` more have been sent.
    pub fn advance(&mut self, bytes: u64, node: &Node, mut on_failure: impl FnMut(&Failure)) {
        self.sent += bytes;
        let (mut left, mut sizes, mut body_bytes) = (bytes, BlockSizes::default(), 0);
        while let Some(piece) = self.pieces.front().filter(|_| left > 0) {
            let before = self.sent_of_first;
            self.sent_of_first = piece.len().min(before + left);
            left -= self.sent_of_first - before;
            body_bytes += piece.file_range(self.sent_of_first).end - piece.file_range(before).end;
            if self.sent_of_first == piece.len() {
                match piece.want.failure() {
                    _ if !piece.ends_reply() => {}
                    Some(failure) => on_failure(failure),
                    None => sizes.observe(piece.body_len()),
                }
                self.sent_of_first = 0;
                self.pieces.pop_front();
            }
        }
        let path = match &mut self.carrier {
            Carrier::Buffer(_) => TransferPath::Gather,
            Carrier::File { .. } => TransferPath::Sendfile,
            Carrier::Pipe { pipe, whole } => {
                pipe.is_empty = *whole && self.sent == self.len;
                TransferPath::Splice
            }
        };
        if let Some((app, disk)) = &self.source {
            app.meter.record(sizes.count(), body_bytes);
            node.shuffle.disks[*disk].meter.served.add(sizes.count(), body_bytes);
        }
        node.metrics.served(path, &sizes, body_bytes);
    }

    /// Gives up the carrier, and puts what is unsent back at the front of the line that it came from.
    /// Later batches of that line must have been recalled first.
    pub fn recall(self, line: &mut VecDeque<ChunkRequest>) {
        if !self.ends_reply {
            // It stands for the rest of the last piece's reply, which that piece takes over again.
            line.pop_front();
        }
        for (at, piece) in self.pieces.iter().enumerate().rev() {
            line.push_front(piece.rest_after(if at == 0 { self.sent_of_first } else { 0 }));
        }
    }

    /// The next job for a batch whose carrier is a file.
    pub fn sendfile(&self) -> Option<Sendfile> {
        let (Carrier::File { file, head, disk, app }, Some(piece)) =
            (&self.carrier, self.pieces.front())
        else {
            return None;
        };
        let start = piece.file_range(self.sent).end;
        let end = piece.file_range(self.len).end.min(start + SENDFILE_JOB_BYTES_MAX);
        let head = head.get(self.sent as usize..).unwrap_or_default().to_vec();
        Some(Sendfile { file: file.clone(), head, range: start..end, disk: *disk, app: *app })
    }
}

/// While it is under way the socket belongs to it.
pub struct Sendfile {
    file: Arc<OpenFile>,
    head: Vec<u8>,
    range: Range<u64>,
    pub disk: DiskId,
    pub app: u64,
}

#[derive(Debug, Default)]
pub struct Sent {
    pub bytes: u64,
    pub socket_full: bool,
    /// The file ended early, or it or the socket failed.
    pub faulted: bool,
}

impl Sendfile {
    /// Blocks on the disk. Sends until it is done or the socket is full.
    pub fn run(mut self, kernel: &impl Kernel, socket: BorrowedFd) -> Sent {
        let mut sent = Sent::default();
        while !self.range.is_empty() && !sent.socket_full && !sent.faulted {
            let result = if self.head.is_empty() {
                let result = kernel.sendfile(self.file.as_fd(), self.range.clone(), socket);
                result.inspect(|bytes| self.range.start += *bytes as u64)
            } else {
                kernel
                    .send(socket, &self.head, true)
                    .inspect(|bytes| drop(self.head.drain(..bytes)))
            };
            match result.map_err(|error| error.kind()) {
                Ok(bytes @ 1..) => sent.bytes += bytes as u64,
                Err(ErrorKind::Interrupted) => {}
                Err(ErrorKind::WouldBlock) => sent.socket_full = true,
                Ok(0) | Err(_) => sent.faulted = true,
            }
        }
        sent
    }
}
