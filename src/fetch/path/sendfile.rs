//! The largest blocks: the disk's lane sends one straight from its file, until the socket is full.

use std::io::{self, ErrorKind};
use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;

use super::{Carrier, Offer, Output, suits_sendfile};
use crate::fetch::disk_health::StartSignal;
use crate::fetch::load::LoadContext;
use crate::fetch::plan::BatchPlan;
use crate::fetch::{Kernel, LaneId};
use crate::limits::SENDFILE_JOB_BYTES_MAX;
use crate::metrics::TransferPath;
use crate::shuffle::{DiskId, OpenFile};

/// Some of one reply. While it is under way, the socket belongs to it.
#[derive(Clone)]
pub struct Sendfile {
    header: Vec<u8>,
    file: Arc<OpenFile>,
    range: Range<u64>,
    pub app: u64,
    pub signal: StartSignal,
}

#[derive(Debug, Default)]
pub struct SendfileOutcome {
    pub bytes: u64,
    pub socket_full: bool,
    /// The file ended early, or it or the socket failed.
    pub faulted: bool,
}

/// Blocks. `None` if the plan is not one large block.
pub fn load(plan: &BatchPlan, context: &LoadContext) -> Option<Box<dyn Carrier>> {
    let piece =
        plan.pieces().next().filter(|_| plan.count() == 1 && context.lane != LaneId::Cache)?;
    let (file, range) = piece.body.clone().filter(|_| suits_sendfile(piece.body_len(), context))?;
    // A disk should hang or fail here, before a header has claimed the connection.
    context.kernel.read(file.as_fd(), &mut [0], range.start).ok()?;
    let (header, app) = (piece.header.into(), piece.chunk.source()?.0.app.key);
    Some(Box::new(Sendfile { header, file: file.clone(), range, app, signal: Default::default() }))
}

impl Carrier for Sendfile {
    fn path(&self) -> TransferPath {
        TransferPath::Sendfile
    }

    fn offer(&mut self, unsent: Range<u64>, _: Output) -> io::Result<Offer> {
        let mut next = self.clone();
        let of_header = next.header.drain(..self.header.len().min(unsent.start as usize)).count();
        next.range.start += unsent.start - of_header as u64;
        next.range.end = next.range.end.min(next.range.start + SENDFILE_JOB_BYTES_MAX);
        Ok(Offer::ForLane(next))
    }
}

impl Sendfile {
    pub fn disk(&self) -> DiskId {
        self.file.disk
    }

    /// Blocks on the disk. Sends until it is done or the socket is full.
    pub fn run(mut self, kernel: &dyn Kernel, socket: BorrowedFd) -> SendfileOutcome {
        self.signal.raise();
        let mut outcome = SendfileOutcome::default();
        while !self.range.is_empty() && !outcome.socket_full && !outcome.faulted {
            let sent = if self.header.is_empty() {
                let sent = kernel.sendfile(self.file.as_fd(), self.range.clone(), socket);
                sent.inspect(|bytes| self.range.start += *bytes as u64)
            } else {
                let sent = kernel.send(socket, &self.header, true);
                sent.inspect(|bytes| drop(self.header.drain(..bytes)))
            };
            match sent.map_err(|error| error.kind()) {
                Ok(bytes @ 1..) => outcome.bytes += bytes as u64,
                Err(ErrorKind::Interrupted) => {}
                Err(ErrorKind::WouldBlock) => outcome.socket_full = true,
                Ok(0) | Err(_) => outcome.faulted = true,
            }
        }
        outcome
    }
}
