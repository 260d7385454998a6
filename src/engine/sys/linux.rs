//! The data path's calls, as Linux offers them.

use std::fs;
use std::io;
use std::net::Shutdown;
use std::ops::Range;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::time::Duration;

use nix::fcntl::{PosixFadviseAdvice, SpliceFFlags, posix_fadvise, splice};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::sendfile::sendfile64;
use nix::sys::socket::{MsgFlags, getsockopt, recv, send, sockopt};
use nix::sys::stat::{fstat, major, minor};
use nix::sys::statfs::{TMPFS_MAGIC, fstatfs};
use nix::sys::uio::pread;
use socket2::SockRef;

use super::ring::Ring;
use super::{read_with_flags, send_times, unacknowledged_bytes, unsent_bytes};
use crate::fetch::{CachedRead, Incoming, Kernel, Outgoing, SendTimes, SocketRoom};
use crate::limits::{SOCKET_UNSENT_BYTES_MAX, memory_limit_bytes};
use crate::metrics::{RingBytes, process};
use crate::shuffle::Caching;

/// Linux reads at least this much for one piece of advice, whatever the device.
const USUAL_REQUEST_BYTES: u64 = 128 << 10;

#[derive(Clone, Copy)]
pub struct Linux<'a> {
    /// With this, receives, sends and cached reads go through that ring, and are counted.
    pub ring: Option<(&'a Ring, &'a RingBytes)>,
}

impl Linux<'_> {
    pub const PLAIN: Self = Self { ring: None };
}

fn len_of(range: &Range<u64>) -> usize {
    (range.end - range.start) as usize
}

fn give_advice(file: BorrowedFd, range: Range<u64>, advice: PosixFadviseAdvice) {
    // A length of zero would mean the rest of the file.
    if !range.is_empty() {
        let _ = posix_fadvise(file, range.start as i64, len_of(&range) as i64, advice);
    }
}

fn device_request_bytes(file: BorrowedFd) -> Option<u64> {
    let device = fstat(file).ok()?.st_dev;
    let device = format!("/sys/dev/block/{}:{}", major(device), minor(device));
    // A partition has no queue of its own.
    let kibibytes = ["queue", "../queue"]
        .iter()
        .find_map(|queue| fs::read_to_string(format!("{device}/{queue}/max_sectors_kb")).ok())?;
    Some(kibibytes.trim().parse::<u64>().ok()? << 10)
}

fn total(results: &[io::Result<usize>]) -> u64 {
    results.iter().flatten().sum::<usize>() as u64
}

impl Kernel for Linux<'_> {
    fn caching(&self, file: BorrowedFd, len: u64) -> Caching {
        // At the file's end there is nothing to read, so only the flag is judged.
        let error = read_with_flags(file, &mut [0], len, libc::RWF_NOWAIT).err();
        if error.is_none_or(|error| error.kind() == io::ErrorKind::WouldBlock) {
            Caching::Probeable
        } else if fstatfs(file).is_ok_and(|system| system.filesystem_type() == TMPFS_MAGIC) {
            Caching::InMemory
        } else {
            Caching::Unknown
        }
    }

    fn read(&self, file: BorrowedFd, into: &mut [u8], offset: u64) -> io::Result<usize> {
        Ok(pread(file, into, offset as i64)?)
    }

    fn read_cached(&self, reads: &mut [CachedRead]) {
        if let Some((ring, counters)) = self.ring.filter(|_| reads.len() > 1) {
            // The ring would hand a read of tmpfs to a thread of the kernel's.
            let is_for_ring = |read: &&mut CachedRead| read.caching == Caching::Probeable;
            let results = ring.read(reads.iter_mut().filter(is_for_ring));
            let mut moved = 0;
            for (read, result) in reads.iter_mut().filter(is_for_ring).zip(results) {
                read.is_whole = result.ok() == Some(read.into.len());
                moved += if read.is_whole { read.into.len() as u64 } else { 0 };
            }
            counters.read.inc_by(moved);
        }
        // On dm-crypt and md, older kernels' rings refuse every read that this call serves.
        for read in reads.iter_mut().filter(|read| !read.is_whole) {
            // tmpfs refuses the flag, and has no need of it.
            let flags = if read.caching == Caching::InMemory { 0 } else { libc::RWF_NOWAIT };
            let moved = read_with_flags(read.file, read.into, read.offset, flags);
            read.is_whole = moved.ok() == Some(read.into.len());
        }
    }

    fn advise(&self, file: BorrowedFd, range: Range<u64>) {
        give_advice(file, range, PosixFadviseAdvice::POSIX_FADV_WILLNEED);
    }

    fn evict(&self, file: BorrowedFd, range: Range<u64>) {
        give_advice(file, range, PosixFadviseAdvice::POSIX_FADV_DONTNEED);
    }

    fn disk_reads(&self) -> u64 {
        getrusage(UsageWho::RUSAGE_THREAD).map_or(0, |usage| usage.block_reads() as u64)
    }

    fn request_bytes(&self, file: BorrowedFd) -> u64 {
        device_request_bytes(file).unwrap_or(0).max(USUAL_REQUEST_BYTES)
    }

    fn page_cache_bytes(&self) -> u64 {
        let allowed = memory_limit_bytes().saturating_sub(process::resident_bytes().unwrap_or(0));
        process::available_bytes().map_or(allowed / 2, |available| available.min(allowed))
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

    fn splice_out(&self, pipe: BorrowedFd, len: usize, to: BorrowedFd) -> io::Result<usize> {
        Ok(splice(pipe, None, to, None, len, SpliceFFlags::SPLICE_F_NONBLOCK)?)
    }

    fn socket_room(&self, socket: BorrowedFd) -> Option<SocketRoom> {
        // A poll that finds it unwritable also makes the kernel report when that changes.
        if !self.await_room(socket, Duration::ZERO) {
            return None;
        }
        let buffer = getsockopt(&socket, sockopt::SndBuf).unwrap_or(0);
        let (queued, unsent) =
            (unacknowledged_bytes(socket).unwrap_or(0), unsent_bytes(socket).ok());
        // The kernel counts its own bookkeeping against the buffer too.
        let in_buffer = (buffer - buffer / 8).saturating_sub(queued);
        let free =
            in_buffer.min((SOCKET_UNSENT_BYTES_MAX as usize).saturating_sub(unsent.unwrap_or(0)));
        Some(SocketRoom { free: free as u64, is_drained: unsent == Some(0) })
    }

    fn await_room(&self, socket: BorrowedFd, patience: Duration) -> bool {
        let timeout = PollTimeout::try_from(patience).unwrap_or(PollTimeout::ZERO);
        poll(&mut [PollFd::new(socket, PollFlags::POLLOUT)], timeout) != Ok(0)
    }

    fn send_times(&self, socket: BorrowedFd) -> Option<SendTimes> {
        send_times(socket)
    }

    fn unacknowledged_bytes(&self, socket: BorrowedFd) -> usize {
        unacknowledged_bytes(socket).unwrap_or(0)
    }

    /// Left alone, `sendfile` makes a short segment for every 16 pages. Under BBR a cork costs more
    /// in pacing timers than it saves.
    fn cork(&self, socket: BorrowedFd) -> bool {
        let socket = SockRef::from(&socket);
        socket.tcp_congestion().is_ok_and(|name| !name.starts_with(b"bbr"))
            && socket.set_tcp_cork(true).is_ok()
    }

    fn uncork(&self, socket: BorrowedFd) {
        let _ = SockRef::from(&socket).set_tcp_cork(false);
    }

    fn shut_down(&self, socket: BorrowedFd, how: Shutdown) {
        let _ = SockRef::from(&socket).shutdown(how);
    }

    fn receive_all(&self, receives: &mut [Incoming]) -> Vec<io::Result<usize>> {
        let Some((ring, counters)) = self.ring else {
            let receive = |it: &mut Incoming| {
                Ok(recv(it.socket.as_raw_fd(), it.into, MsgFlags::MSG_DONTWAIT)?)
            };
            return receives.iter_mut().map(receive).collect();
        };
        let results = ring.receive(receives);
        counters.receive.inc_by(total(&results));
        results
    }

    fn send_all(&self, sends: &[Outgoing]) -> Vec<io::Result<usize>> {
        let Some((ring, counters)) = self.ring else {
            return sends.iter().map(|it| self.send(it.socket, it.bytes, false)).collect();
        };
        let results = ring.send(sends);
        counters.send.inc_by(total(&results));
        results
    }

    fn send(&self, socket: BorrowedFd, bytes: &[u8], more: bool) -> io::Result<usize> {
        let flags = libc::MSG_NOSIGNAL | libc::MSG_DONTWAIT | if more { libc::MSG_MORE } else { 0 };
        Ok(send(socket.as_raw_fd(), bytes, MsgFlags::from_bits_retain(flags))?)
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
