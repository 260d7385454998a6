//! What the data path asks of the kernel. The simulation stands in for it.

use std::io;
use std::ops::Range;
use std::os::fd::BorrowedFd;

use crate::shuffle::Caching;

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
    /// The most that the file's device reads in one request, if that is known.
    fn request_bytes_max(&self, file: BorrowedFd) -> Option<u64>;
    /// How far the page cache can grow for this process.
    fn page_cache_bytes(&self) -> u64;

    fn write_pipe(&self, pipe: BorrowedFd, bytes: &[u8]) -> io::Result<usize>;
    /// Never waits.
    fn splice_between(&self, from: BorrowedFd, len: usize, to: BorrowedFd) -> io::Result<usize>;
    /// Waits for the disk, and never for room in the pipe.
    fn splice_in(&self, file: BorrowedFd, range: Range<u64>, pipe: BorrowedFd)
    -> io::Result<usize>;
    /// Never waits.
    fn splice_out(&self, pipe: BorrowedFd, len: usize, socket: BorrowedFd) -> io::Result<usize>;

    /// `None` if the socket is not writable, in which case it will say when it is.
    fn socket_room(&self, socket: BorrowedFd) -> Option<SocketRoom>;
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
