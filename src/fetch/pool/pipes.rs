//! The pipes that blocks are spliced through.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::unistd::{SysconfVar, pipe2, sysconf};
use parking_lot::Mutex;

use super::Spares;
use crate::limits::BATCH_BYTES_MAX;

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
    fn open() -> Option<Self> {
        let open = || pipe2(OFlag::O_CLOEXEC | OFlag::O_NONBLOCK).ok();
        let resize = |end: &OwnedFd, bytes| fcntl(end, FcntlArg::F_SETPIPE_SZ(bytes as i32)).ok();
        let (batch, headers) = (open()?, open()?);
        resize(&headers.1, *PAGE_BYTES as usize)?;
        let granted =
            resize(&batch.1, BATCH_BYTES_MAX).or_else(|| resize(&batch.1, BATCH_BYTES_MAX / 4))?;
        Some(Self { batch, headers, bytes: granted as u64 })
    }
}

pub struct Pipes {
    spares: Mutex<Spares<Ends>>,
    in_use: AtomicUsize,
    max: usize,
    /// The kernel refused one. No more are asked for until idle ones are next released.
    refused: AtomicBool,
}

impl Pipes {
    pub fn new(max: usize) -> Arc<Self> {
        let (in_use, refused) = Default::default();
        Arc::new(Self { spares: Mutex::default(), in_use, max, refused })
    }

    /// An empty pipe, if one can be had without waiting.
    pub fn take(self: &Arc<Self>) -> Option<Pipe> {
        let within_limit = self.in_use.fetch_add(1, Relaxed) < self.max;
        let mut pipe = Pipe { ends: None, is_empty: false, pool: self.clone() };
        if within_limit {
            let spare = self.spares.lock().take();
            pipe.ends = spare.or_else(|| self.open());
        }
        pipe.ends.is_some().then_some(pipe)
    }

    fn open(&self) -> Option<Ends> {
        if self.refused.load(Relaxed) {
            return None;
        }
        let ends = Ends::open();
        if ends.is_none() && !self.refused.swap(true, Relaxed) {
            tracing::debug!("the kernel refused a pipe; copying blocks meanwhile");
        }
        ends
    }

    pub fn in_use(&self) -> usize {
        self.in_use.load(Relaxed)
    }

    pub fn release_idle(&self) {
        self.refused.store(false, Relaxed);
        let _surplus = self.spares.lock().take_idle();
    }

    pub fn shed(&self) {
        let _all = std::mem::take(&mut *self.spares.lock());
    }
}

/// Destroyed when dropped, unless it is known to be empty: its bytes would reach another client.
pub struct Pipe {
    ends: Option<Ends>,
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
        if self.is_empty {
            self.pool.spares.lock().items.extend(self.ends.take());
        }
        self.pool.in_use.fetch_sub(1, Relaxed);
    }
}
