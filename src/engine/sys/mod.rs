//! The door to the kernel, and the only place with `unsafe`.
#![allow(unsafe_code)]

mod linux;
pub mod passing;
mod reactor;
pub mod ring;

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::time::Duration;

pub use linux::Linux;
pub use reactor::Reactor;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use crate::fetch::SendTimes;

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

pub fn watch_readable(fd: BorrowedFd) -> io::Result<AsyncFd<BorrowedFd>> {
    // SAFETY: the borrow keeps the descriptor open for as long as the watcher lives.
    Ok(unsafe { AsyncFd::register_with_interest(fd, Interest::READABLE) }?)
}

fn send_times(socket: BorrowedFd) -> Option<SendTimes> {
    /// The start of the kernel's `tcp_info`, which is longer than that of older C libraries.
    #[derive(Default)]
    #[repr(C)]
    struct TcpInfo {
        _before_snd_mss: [u32; 4],
        snd_mss: u32,
        _rcv_mss: u32,
        unacked: u32,
        _before_rtt: [u32; 10],
        rtt: u32,
        _before_bytes_acked: [u64; 6],
        bytes_acked: u64,
        _before_notsent_bytes: [u64; 2],
        notsent_bytes: u32,
        _before_busy_time: [u32; 5],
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
        acknowledged_bytes: info.bytes_acked,
        held_up_bytes: match u64::from(info.unacked) {
            // One may be waiting for a delayed acknowledgement.
            ..=1 => 0,
            packets => packets * u64::from(info.snd_mss) + u64::from(info.notsent_bytes),
        },
    })
}

/// Bytes written to the socket that the peer has not acknowledged.
fn unacknowledged_bytes(socket: BorrowedFd) -> io::Result<usize> {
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
