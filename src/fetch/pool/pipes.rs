//! The pipes that blocks are spliced through.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::unistd::{SysconfVar, pipe2, sysconf};

use super::spares::Spares;
use crate::limits::PIPE_BYTES_MIN;

pub static PAGE_BYTES: LazyLock<u64> = LazyLock::new(|| {
    sysconf(SysconfVar::PAGE_SIZE).ok().flatten().map_or(4096, |page| page as u64)
});

/// The reading and the writing ends of a batch's pipe, and of the small one for its headers.
struct Ends {
    batch: (OwnedFd, OwnedFd),
    headers: (OwnedFd, OwnedFd),
    bytes: u64,
}

impl Ends {
    /// `None` if the kernel grants no pipe that is worth the trip: an unprivileged user who has
    /// used up `fs.pipe-user-pages-soft` gets two pages.
    fn open(bytes: usize) -> Option<Box<Self>> {
        let open = || pipe2(OFlag::O_CLOEXEC | OFlag::O_NONBLOCK).ok();
        let resize = |end: &OwnedFd, bytes| fcntl(end, FcntlArg::F_SETPIPE_SZ(bytes as i32)).ok();
        let (batch, headers) = (open()?, open()?);
        resize(&headers.1, *PAGE_BYTES as usize)?;
        let granted = resize(&batch.1, bytes).or_else(|| resize(&batch.1, PIPE_BYTES_MIN))?;
        Some(Box::new(Self { batch, headers, bytes: granted as u64 }))
    }
}

pub struct Pipes {
    spares: Spares<Ends>,
    in_use: AtomicUsize,
    max: usize,
    bytes: usize,
    /// The kernel refused one. No more are asked for until idle ones are next released.
    refused: AtomicBool,
}

impl Pipes {
    pub fn new(max: usize, bytes: usize) -> Arc<Self> {
        let (in_use, refused) = Default::default();
        Arc::new(Self { spares: Spares::new(max), in_use, max, bytes, refused })
    }

    /// An empty pipe, if one can be had without waiting.
    pub fn take(self: &Arc<Self>) -> Option<Pipe> {
        let within_limit = self.in_use.fetch_add(1, Relaxed) < self.max;
        let mut pipe = Pipe { ends: None, is_empty: false, pool: self.clone() };
        if within_limit {
            pipe.ends = self.spares.take().or_else(|| self.open());
        }
        pipe.ends.is_some().then_some(pipe)
    }

    fn open(&self) -> Option<Box<Ends>> {
        if self.refused.load(Relaxed) {
            return None;
        }
        let ends = Ends::open(self.bytes);
        if ends.is_none() && !self.refused.swap(true, Relaxed) {
            tracing::debug!("the kernel refused a pipe; copying blocks meanwhile");
        }
        ends
    }

    pub fn in_use(&self) -> usize {
        self.in_use.load(Relaxed)
    }

    pub fn free(&self) -> usize {
        self.max.saturating_sub(self.in_use())
    }

    pub fn release_idle(&self) {
        self.refused.store(false, Relaxed);
        self.spares.release_idle();
    }

    pub fn shed(&self) {
        self.spares.clear();
    }
}

/// Destroyed when dropped, unless it is known to be empty: its bytes would reach another client.
pub struct Pipe {
    ends: Option<Box<Ends>>,
    is_empty: bool,
    pool: Arc<Pipes>,
}

impl Pipe {
    fn ends(&self) -> &Ends {
        self.ends.as_ref().expect("a pipe is handed out with its ends")
    }

    pub fn batch_reader(&self) -> BorrowedFd<'_> {
        self.ends().batch.0.as_fd()
    }

    pub fn batch_writer(&self) -> BorrowedFd<'_> {
        self.ends().batch.1.as_fd()
    }

    pub fn header_reader(&self) -> BorrowedFd<'_> {
        self.ends().headers.0.as_fd()
    }

    pub fn header_writer(&self) -> BorrowedFd<'_> {
        self.ends().headers.1.as_fd()
    }

    /// How many pages or parts of pages a batch may have.
    pub fn slots(&self) -> u64 {
        self.ends().bytes / *PAGE_BYTES
    }

    /// All that went in has come out, headers included.
    pub fn mark_empty(&mut self) {
        self.is_empty = true;
    }
}

impl Drop for Pipe {
    fn drop(&mut self) {
        if let Some(ends) = self.ends.take().filter(|_| self.is_empty) {
            self.pool.spares.put(ends);
        }
        self.pool.in_use.fetch_sub(1, Relaxed);
    }
}
