//! The door to the kernel, and the only place with `unsafe`.
#![allow(unsafe_code)]

pub mod passing;
pub mod ring;

use std::io::{self, IoSliceMut};
use std::net::TcpStream;
use std::ops::Range;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::sync::Arc;

use nix::fcntl::{PosixFadviseAdvice, SpliceFFlags, posix_fadvise, splice};
use nix::sys::sendfile::sendfile64;
use nix::sys::socket::{MsgFlags, send};
use nix::sys::uio::preadv;
use socket2::SockRef;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

/// The calls that move a block's bytes. Any of them may move fewer than it was asked to; a
/// simulation stands in for this trait to make sure that they do.
pub trait Kernel {
    /// Waits for the disk.
    fn read(&self, file: BorrowedFd, into: &mut [IoSliceMut], offset: u64) -> io::Result<usize>;
    /// Fails with `WouldBlock` where the data is not cached. It can still wait for metadata.
    fn read_cached(
        &self,
        file: BorrowedFd,
        into: &mut [IoSliceMut],
        offset: u64,
    ) -> io::Result<usize>;
    /// Starts reading the range into the cache.
    fn read_ahead(&self, file: BorrowedFd, range: Range<u64>);
    fn write_pipe(&self, pipe: BorrowedFd, bytes: &[u8]) -> io::Result<usize>;
    /// Waits for the disk, and never for room in the pipe.
    fn splice_in(&self, file: BorrowedFd, range: Range<u64>, pipe: BorrowedFd)
    -> io::Result<usize>;
    /// Never waits.
    fn splice_out(&self, pipe: BorrowedFd, len: usize, socket: BorrowedFd) -> io::Result<usize>;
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

pub struct Linux;

fn len_of(range: &Range<u64>) -> usize {
    (range.end - range.start) as usize
}

impl Kernel for Linux {
    fn read(&self, file: BorrowedFd, into: &mut [IoSliceMut], offset: u64) -> io::Result<usize> {
        Ok(preadv(file, into, offset as i64)?)
    }

    fn read_cached(
        &self,
        file: BorrowedFd,
        into: &mut [IoSliceMut],
        offset: u64,
    ) -> io::Result<usize> {
        let (fd, slices, count) = (file.as_raw_fd(), into.as_mut_ptr(), into.len());
        // The raw call, since C libraries older than the flag have no wrapper. On 64-bit machines
        // the whole offset goes in its low half.
        // SAFETY: `IoSliceMut` has the layout of `iovec`, and `into` lends `count` of them, each
        // borrowing its buffer exclusively until the call returns.
        let read = unsafe {
            libc::syscall(libc::SYS_preadv2, fd, slices, count, offset, 0_u64, libc::RWF_NOWAIT)
        };
        usize::try_from(read).map_err(|_| io::Error::last_os_error())
    }

    fn read_ahead(&self, file: BorrowedFd, range: Range<u64>) {
        // A length of zero would mean the rest of the file.
        if !range.is_empty() {
            let advice = PosixFadviseAdvice::POSIX_FADV_WILLNEED;
            let _ = posix_fadvise(file, range.start as i64, len_of(&range) as i64, advice);
        }
    }

    fn write_pipe(&self, pipe: BorrowedFd, bytes: &[u8]) -> io::Result<usize> {
        Ok(nix::unistd::write(pipe, bytes)?)
    }

    fn splice_in(
        &self,
        file: BorrowedFd,
        range: Range<u64>,
        pipe: BorrowedFd,
    ) -> io::Result<usize> {
        let mut offset = range.start as i64;
        let flags = SpliceFFlags::SPLICE_F_NONBLOCK;
        Ok(splice(file, Some(&mut offset), pipe, None, len_of(&range), flags)?)
    }

    fn splice_out(&self, pipe: BorrowedFd, len: usize, socket: BorrowedFd) -> io::Result<usize> {
        Ok(splice(pipe, None, socket, None, len, SpliceFFlags::SPLICE_F_NONBLOCK)?)
    }

    fn send(&self, socket: BorrowedFd, bytes: &[u8], more: bool) -> io::Result<usize> {
        let more = MsgFlags::from_bits_retain(if more { libc::MSG_MORE } else { 0 });
        Ok(send(socket.as_raw_fd(), bytes, MsgFlags::MSG_NOSIGNAL | MsgFlags::MSG_DONTWAIT | more)?)
    }

    fn sendfile(
        &self,
        file: BorrowedFd,
        range: Range<u64>,
        socket: BorrowedFd,
    ) -> io::Result<usize> {
        Ok(sendfile64(socket, file, Some(&mut (range.start as i64)), len_of(&range))?)
    }
}

/// Lets only full segments leave while `send` runs. Left alone, `sendfile` makes a short one for
/// every 16 pages. Under BBR a cork costs more in pacing timers than it saves.
pub fn corked<T>(socket: &TcpStream, send: impl FnOnce() -> T) -> T {
    let socket = SockRef::from(socket);
    if socket.tcp_congestion().ok().is_none_or(|name| name.starts_with(b"bbr")) {
        return send();
    }
    let _ = socket.set_tcp_cork(true);
    let sent = send();
    let _ = socket.set_tcp_cork(false);
    sent
}

/// Has this thread's runtime watch the socket, which a lane may share meanwhile.
pub fn watch(socket: TcpStream) -> io::Result<AsyncFd<Arc<TcpStream>>> {
    // SAFETY: the watcher holds a reference to the stream, which owns its one descriptor.
    Ok(unsafe { AsyncFd::register(Arc::new(socket)) }?)
}

pub fn watch_readable(fd: BorrowedFd) -> io::Result<AsyncFd<BorrowedFd>> {
    // SAFETY: the borrow keeps the descriptor open for as long as the watcher lives.
    Ok(unsafe { AsyncFd::register_with_interest(fd, Interest::READABLE) }?)
}

/// Bytes written to the socket that the peer has not acknowledged.
pub fn unacknowledged_bytes(socket: BorrowedFd) -> io::Result<usize> {
    let mut bytes: libc::c_int = 0;
    // SAFETY: on a socket this request writes one `int`, and `bytes` is one that outlives the call.
    match unsafe { libc::ioctl(socket.as_raw_fd(), libc::TIOCOUTQ, &raw mut bytes) } {
        0 => Ok(bytes as usize),
        _ => Err(io::Error::last_os_error()),
    }
}
