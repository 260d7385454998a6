//! The largest blocks go straight from their file to the socket, until that is full.
//!
//! The loop sends what is cached, and looks before each stretch. The disk's lane sends the rest.

use std::io::ErrorKind;
use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd};

use crate::fetch::kernel::{Kernel, is_cached, requests};
use crate::fetch::plan::BatchPlan;
use crate::limits::{
    DRAIN_PATIENCE, PREFETCH_BYTES_MAX, SENDFILE_JOB_BYTES_MAX, SENDFILE_STRETCH_BYTES,
};
use crate::shuffle::{Caching, OpenFile};
use crate::sync::Handle;

/// Some of one reply. While it is under way, the socket belongs to it.
#[derive(Clone)]
pub struct Sendfile {
    header: Vec<u8>,
    pub file: Handle<OpenFile>,
    range: Range<u64>,
    pub app: u64,
}

#[derive(Debug, Default)]
pub struct SendfileOutcome {
    pub bytes: u64,
    pub socket_full: bool,
    /// The next stretch is not cached.
    pub missed: bool,
    /// The file ended early, or it or the socket failed.
    pub faulted: bool,
}

// A disk should hang or fail in these two, before a header has claimed the connection.

/// The plan is one large block. `None` if that misses.
pub fn load_cached(plan: &mut BatchPlan, kernel: &dyn Kernel) -> Option<Sendfile> {
    let sendfile = Sendfile::of(plan).filter(|it| is_cached(&it.file, &it.stretch(), kernel));
    plan.remove_misses(&[sendfile.is_some()]);
    sendfile
}

/// Blocks until what was read ahead of the block has come, so that its loop can send all that.
pub fn load_cold(plan: &BatchPlan, kernel: &dyn Kernel) -> Option<Sendfile> {
    let sendfile = Sendfile::of(plan)?;
    let (file, Range { start, end }) = (&sendfile.file, sendfile.range.clone());
    kernel.read(file.as_fd(), &mut [0], start).ok()?;
    if file.caching.get() == Some(&Caching::Probeable) {
        let _ = kernel.read(file.as_fd(), &mut [0], end.min(start + PREFETCH_BYTES_MAX) - 1);
    }
    Some(sendfile)
}

impl Sendfile {
    fn of(plan: &BatchPlan) -> Option<Self> {
        let piece = plan.pieces().next()?;
        let ((file, range), app) = (piece.body?, piece.chunk.source()?.0.app.key);
        Some(Self { header: piece.header.into(), file: file.clone(), range, app })
    }

    /// What is left once `sent` bytes of the reply have gone.
    pub(in crate::fetch) fn rest_after(&self, sent: u64) -> Self {
        let header = self.header.get(sent as usize..).unwrap_or_default();
        let start = self.range.start + sent.saturating_sub(self.header.len() as u64);
        Self {
            header: header.into(),
            file: self.file.clone(),
            range: start..self.range.end,
            ..*self
        }
    }

    fn stretch(&self) -> Range<u64> {
        self.range.start..self.range.end.min(self.range.start + SENDFILE_STRETCH_BYTES)
    }

    fn cut_to(&mut self, bytes: u64) {
        self.range.end = self.range.end.min(self.range.start + bytes);
    }

    /// For a loop. Stops at the first stretch that does not look cached.
    pub fn run_cached(
        mut self,
        bytes_max: u64,
        kernel: &dyn Kernel,
        socket: BorrowedFd,
    ) -> SendfileOutcome {
        // A short tail is not worth a turn of its own.
        if self.range.end - self.range.start > bytes_max + bytes_max / 2 {
            self.cut_to(bytes_max);
        }
        self.run(kernel, socket, |sendfile, outcome| {
            let stretch = Some(sendfile.stretch()).filter(|_| !outcome.socket_full)?;
            outcome.missed = !is_cached(&sendfile.file, &stretch, kernel);
            (!outcome.missed).then_some(stretch.end)
        })
    }

    /// Blocks on the disk. It keeps the socket for as long as that keeps draining.
    pub fn run_cold(mut self, kernel: &dyn Kernel, socket: BorrowedFd) -> SendfileOutcome {
        self.cut_to(SENDFILE_JOB_BYTES_MAX);
        // Then the loop finds the rest cached, however slowly the peer reads.
        if self.file.caching.get() == Some(&Caching::Probeable) {
            let file = self.file.as_fd();
            let advise = |request| kernel.advise(file, request);
            requests(&self.range, kernel.request_bytes(file)).for_each(advise);
        }
        self.run(kernel, socket, |sendfile, outcome| {
            outcome.socket_full = outcome.socket_full && !kernel.await_room(socket, DRAIN_PATIENCE);
            (!outcome.socket_full).then_some(sendfile.range.end)
        })
    }

    /// `next_end` says how far to send next, at the start and whenever sending has stopped.
    fn run(
        mut self,
        kernel: &dyn Kernel,
        socket: BorrowedFd,
        next_end: impl Fn(&Self, &mut SendfileOutcome) -> Option<u64>,
    ) -> SendfileOutcome {
        let (mut outcome, is_corked) = (SendfileOutcome::default(), kernel.cork(socket));
        while !self.range.is_empty()
            && !outcome.faulted
            && let Some(end) = next_end(&self, &mut outcome)
        {
            while self.range.start < end && !outcome.socket_full && !outcome.faulted {
                self.send_some(end, kernel, socket, &mut outcome);
            }
        }
        if is_corked {
            kernel.uncork(socket);
        }
        outcome
    }

    fn send_some(
        &mut self,
        end: u64,
        kernel: &dyn Kernel,
        socket: BorrowedFd,
        outcome: &mut SendfileOutcome,
    ) {
        let sent = if self.header.is_empty() {
            let sent = kernel.sendfile(self.file.as_fd(), self.range.start..end, socket);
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
}
