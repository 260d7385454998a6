//! What the data path asks of the kernel. The simulation stands in for it.

use std::io;
use std::net::Shutdown;
use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use super::pool::PAGE_BYTES;
use crate::shuffle::{Caching, OpenFile};

/// One read that is not to wait for its disk.
pub struct CachedRead<'a> {
    pub file: BorrowedFd<'a>,
    pub caching: Caching,
    pub offset: u64,
    pub into: &'a mut [u8],
    /// Set if all of it was read.
    pub is_whole: bool,
}

#[derive(Debug, Clone, Copy)]
pub struct SocketRoom {
    /// About how many bytes the socket would take now.
    pub free: u64,
    /// It has passed all that it was given on to the network.
    pub is_drained: bool,
}

/// One of several receives, none of which waits.
pub struct Incoming<'a> {
    pub socket: BorrowedFd<'a>,
    pub into: &'a mut [u8],
}

/// One of several sends, none of which waits.
pub struct Outgoing<'a> {
    pub socket: BorrowedFd<'a>,
    pub bytes: &'a [u8],
}

/// What the kernel has counted of a socket's sending.
#[derive(Debug, Default, Clone, Copy)]
pub struct SendTimes {
    /// For how long it has had bytes that were unsent or unacknowledged.
    pub busy: Duration,
    /// The part of that in which the peer's receive window was full.
    pub window_full: Duration,
    /// Its present estimate.
    pub round_trip: Duration,
    pub acknowledged_bytes: u64,
    /// What it holds now, if several packets are on their way. Otherwise the network is not to blame.
    pub held_up_bytes: u64,
}

impl SendTimes {
    pub fn since(&self, earlier: &Self) -> Self {
        Self {
            busy: self.busy.saturating_sub(earlier.busy),
            window_full: self.window_full.saturating_sub(earlier.window_full),
            acknowledged_bytes: self.acknowledged_bytes.saturating_sub(earlier.acknowledged_bytes),
            ..*self
        }
    }
}

/// Any call that moves bytes may move fewer than it was asked to.
pub trait Kernel {
    /// May wait for the disk.
    fn caching(&self, file: BorrowedFd, len: u64) -> Caching;
    /// Waits for the disk.
    fn read(&self, file: BorrowedFd, into: &mut [u8], offset: u64) -> io::Result<usize>;
    /// Reads what the page cache has. In rare cases it still waits, for a file's metadata.
    fn read_cached(&self, reads: &mut [CachedRead]);
    /// Starts reading the range into the page cache.
    fn advise(&self, file: BorrowedFd, range: Range<u64>);
    /// Drops the range from the page cache. Pages that a pipe or a socket still holds stay whole.
    fn evict(&self, file: BorrowedFd, range: Range<u64>);
    /// A count that grows whenever this thread asks a disk for something.
    fn disk_reads(&self) -> u64;
    /// The most that the file's device reads in one request.
    fn request_bytes(&self, file: BorrowedFd) -> u64;
    /// How far the page cache can grow for this process.
    fn page_cache_bytes(&self) -> u64;

    fn write_pipe(&self, pipe: BorrowedFd, bytes: &[u8]) -> io::Result<usize>;
    /// Waits for the disk, and never for room in the pipe.
    fn splice_in(&self, file: BorrowedFd, range: Range<u64>, pipe: BorrowedFd)
    -> io::Result<usize>;
    /// To a socket or to another pipe. Never waits.
    fn splice_out(&self, pipe: BorrowedFd, len: usize, to: BorrowedFd) -> io::Result<usize>;

    /// `None` if the socket is not writable, in which case it will say when it is.
    fn socket_room(&self, socket: BorrowedFd) -> Option<SocketRoom>;
    /// Says whether the socket has become writable within that time.
    fn await_room(&self, socket: BorrowedFd, patience: Duration) -> bool;
    /// `None` before Linux 4.10, and for a socket that is not TCP.
    fn send_times(&self, socket: BorrowedFd) -> Option<SendTimes>;
    /// Bytes written to the socket that the peer has not acknowledged.
    fn unacknowledged_bytes(&self, socket: BorrowedFd) -> usize;
    /// Lets only full segments leave, where that is cheaper. Says whether it did.
    fn cork(&self, socket: BorrowedFd) -> bool;
    fn uncork(&self, socket: BorrowedFd);
    fn shut_down(&self, socket: BorrowedFd, how: Shutdown);

    /// The kernel has finished with them all when this returns, as with the next.
    fn receive_all(&self, receives: &mut [Incoming]) -> Vec<io::Result<usize>>;
    fn send_all(&self, sends: &[Outgoing]) -> Vec<io::Result<usize>>;
    /// Never waits. With `more`, the bytes may stay queued until the next call adds to them.
    fn send(&self, socket: BorrowedFd, bytes: &[u8], more: bool) -> io::Result<usize>;
    /// Waits for the disk, and never for the socket.
    fn sendfile(
        &self,
        file: BorrowedFd,
        range: Range<u64>,
        socket: BorrowedFd,
    ) -> io::Result<usize>;
}

/// The kernel ignores what one piece of advice asks for beyond a request. A longer read is cut where
/// its windows meet.
pub(super) fn requests(
    read: &Range<u64>,
    request_bytes: u64,
) -> impl Iterator<Item = Range<u64>> + use<> {
    let Range { start, end } = *read;
    let is_one = end - start / *PAGE_BYTES * *PAGE_BYTES <= request_bytes;
    let first = if is_one { start } else { start - start % request_bytes };
    let cuts = (first..end).step_by(request_bytes as usize);
    cuts.map(move |at| at.max(start)..end.min(at + request_bytes))
}

/// Its ends share their pages with its neighbours, so the middle tells the most. Each try that misses
/// starts a short read, so this stops at the first.
pub(super) fn is_cached(file: &OpenFile, range: &Range<u64>, kernel: &dyn Kernel) -> bool {
    let is_there = |offset| {
        let (file, caching) = (file.as_fd(), Caching::Probeable);
        let mut read = [CachedRead { file, caching, offset, into: &mut [0], is_whole: false }];
        kernel.read_cached(&mut read);
        read[0].is_whole
    };
    file.caching.get() == Some(&Caching::InMemory)
        || [range.start.midpoint(range.end), range.end - 1, range.start].into_iter().all(is_there)
}
