//! The door to the kernel, and the only place with `unsafe`.
#![allow(unsafe_code)]

mod inline_ring;
mod linux;
pub mod passing;
pub mod ring;

use std::io;
use std::net::TcpStream;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::sync::Arc;
use std::time::Duration;

pub use linux::Linux;
use socket2::SockRef;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use crate::shuffle::Caching;

/// tmpfs refuses `RWF_NOWAIT`, and has no need of it.
fn read_flags(caching: Caching) -> i32 {
    if caching == Caching::InMemory { 0 } else { libc::RWF_NOWAIT }
}

fn read_with_flags(
    file: BorrowedFd,
    into: &mut [u8],
    offset: u64,
    flags: i32,
) -> io::Result<usize> {
    let (fd, slice) =
        (file.as_raw_fd(), libc::iovec { iov_base: into.as_mut_ptr().cast(), iov_len: into.len() });
    // The raw call, since C libraries older than the flags have no wrapper. On 64-bit machines the
    // whole offset goes in its low half.
    // SAFETY: `slice` describes `into`, which is borrowed exclusively until the call returns.
    let read = unsafe {
        libc::syscall(libc::SYS_preadv2, fd, &raw const slice, 1_usize, offset, 0_u64, flags)
    };
    usize::try_from(read).map_err(|_| io::Error::last_os_error())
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

/// Has glibc give each allocation that is larger than a batch a mapping of its own, which goes back
/// when it is freed. Left alone, it soon takes even the largest frames from its arenas, and the
/// holes that they leave there grow as large as all that is in use.
pub fn map_large_allocations() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it sets two of the allocator's numbers, under the allocator's own lock.
    unsafe {
        let threshold = 2 * crate::limits::BATCH_BYTES_MAX as i32;
        libc::mallopt(libc::M_MMAP_THRESHOLD, threshold);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 2 * threshold);
    }
}

/// Gives the system the pages that glibc's allocator holds free. musl does so by itself.
pub fn release_free_memory() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it takes the allocator's own locks, and touches no memory that is in use.
    unsafe {
        libc::malloc_trim(0);
    }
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

/// What the kernel has timed of a socket's sending.
#[derive(Debug, Default, Clone, Copy)]
pub struct SendTimes {
    /// For how long it has had bytes that were unsent or unacknowledged.
    pub busy: Duration,
    /// The part of that in which the peer's receive window was full.
    pub window_full: Duration,
    /// Its present estimate.
    pub round_trip: Duration,
}

impl SendTimes {
    pub fn since(&self, earlier: &Self) -> Self {
        Self {
            busy: self.busy.saturating_sub(earlier.busy),
            window_full: self.window_full.saturating_sub(earlier.window_full),
            round_trip: self.round_trip,
        }
    }
}

/// `None` before Linux 4.10, and for a socket that is not TCP.
pub fn send_times(socket: BorrowedFd) -> Option<SendTimes> {
    /// The start of the kernel's `tcp_info`, which is longer than that of older C libraries.
    #[derive(Default)]
    #[repr(C)]
    struct TcpInfo {
        _before_rtt: [u32; 17],
        rtt: u32,
        _before_busy_time: [u64; 12],
        busy_time: u64,
        rwnd_limited: u64,
    }
    const _: () = assert!(std::mem::offset_of!(TcpInfo, busy_time) == 168);
    let (mut info, mut len) = (TcpInfo::default(), size_of::<TcpInfo>() as libc::socklen_t);
    let (fd, into) = (socket.as_raw_fd(), (&raw mut info).cast());
    // SAFETY: the kernel writes at most `len` bytes, which `info` has, and any bytes are valid in it.
    let result = unsafe { libc::getsockopt(fd, libc::SOL_TCP, libc::TCP_INFO, into, &raw mut len) };
    (result == 0 && len as usize == size_of::<TcpInfo>()).then(|| SendTimes {
        busy: Duration::from_micros(info.busy_time),
        window_full: Duration::from_micros(info.rwnd_limited),
        round_trip: Duration::from_micros(info.rtt.into()),
    })
}

/// Bytes written to the socket that the peer has not acknowledged.
pub fn unacknowledged_bytes(socket: BorrowedFd) -> io::Result<usize> {
    queued_bytes(socket, false)
}

/// Of those, the ones that have not left yet.
fn unsent_bytes(socket: BorrowedFd) -> io::Result<usize> {
    queued_bytes(socket, true)
}

fn queued_bytes(socket: BorrowedFd, only_unsent: bool) -> io::Result<usize> {
    let request = if only_unsent { libc::SIOCOUTQNSD as _ } else { libc::TIOCOUTQ };
    let mut bytes: libc::c_int = 0;
    // SAFETY: on a socket both requests write one `int`, and `bytes` is one that outlives the call.
    match unsafe { libc::ioctl(socket.as_raw_fd(), request, &raw mut bytes) } {
        0 => Ok(bytes as usize),
        _ => Err(io::Error::last_os_error()),
    }
}
