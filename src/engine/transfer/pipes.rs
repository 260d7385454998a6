//! The pipes that blocks are spliced through.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::unistd::{SysconfVar, pipe2, sysconf};
use parking_lot::Mutex;

use super::Spares;
use crate::limits::BATCH_BYTES_MAX;

/// A pipe holds pages, not bytes: each header and each unaligned edge takes a whole one.
pub static PAGE_BYTES: LazyLock<u64> = LazyLock::new(|| {
    sysconf(SysconfVar::PAGE_SIZE).ok().flatten().map_or(4096, |page| page as u64)
});

struct Ends {
    reader: OwnedFd,
    writer: OwnedFd,
    bytes: u64,
}

impl Ends {
    /// `None` if the kernel grants no pipe that is worth the trip: an unprivileged user who has
    /// used up `fs.pipe-user-pages-soft` gets two pages.
    fn open() -> Option<Self> {
        let (reader, writer) = pipe2(OFlag::O_CLOEXEC | OFlag::O_NONBLOCK).ok()?;
        let resize = |bytes: usize| fcntl(&writer, FcntlArg::F_SETPIPE_SZ(bytes as i32)).ok();
        let granted = resize(BATCH_BYTES_MAX).or_else(|| resize(BATCH_BYTES_MAX / 4))?;
        Some(Self { reader, writer, bytes: granted as u64 })
    }
}

pub struct Pipes {
    spares: Mutex<Spares<Ends>>,
    in_use: AtomicUsize,
    max: usize,
    /// The kernel refused one. No more are asked for until the next sweep.
    refused: AtomicBool,
}

impl Pipes {
    pub(super) fn new(max: usize) -> Arc<Self> {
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

    pub(super) fn is_under_pressure(&self) -> bool {
        self.in_use() > self.max / 4 * 3
    }

    pub(super) fn sweep(&self) {
        self.refused.store(false, Relaxed);
        let _surplus = self.spares.lock().sweep();
    }

    pub(super) fn shed(&self) {
        let _all = std::mem::take(&mut *self.spares.lock());
    }
}

/// Destroyed when dropped, unless it is known to be empty: its bytes would reach another client.
pub struct Pipe {
    ends: Option<Ends>,
    pub(super) is_empty: bool,
    pool: Arc<Pipes>,
}

impl Pipe {
    fn ends(&self) -> &Ends {
        self.ends.as_ref().expect("a pipe is handed out with its ends")
    }

    pub fn reader(&self) -> BorrowedFd<'_> {
        self.ends().reader.as_fd()
    }

    pub fn writer(&self) -> BorrowedFd<'_> {
        self.ends().writer.as_fd()
    }

    pub fn pages(&self) -> u64 {
        self.ends().bytes / *PAGE_BYTES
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
