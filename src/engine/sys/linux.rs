//! The data path's calls, as Linux offers them.

use std::fs;
use std::io;
use std::ops::Range;
use std::os::fd::{AsRawFd, BorrowedFd};

use nix::fcntl::{PosixFadviseAdvice, SpliceFFlags, posix_fadvise, splice};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::sendfile::sendfile64;
use nix::sys::socket::{MsgFlags, getsockopt, send, sockopt};
use nix::sys::stat::{fstat, major, minor};
use nix::sys::statfs::{TMPFS_MAGIC, fstatfs};
use nix::sys::uio::pread;

use super::{inline_ring, read_flags, read_with_flags, unacknowledged_bytes, unsent_bytes};
use crate::fetch::{CachedRead, Kernel, SocketRoom};
use crate::limits::{SOCKET_UNSENT_BYTES_MAX, memory_limit_bytes};
use crate::metrics::{RingBytes, process};
use crate::shuffle::Caching;

#[derive(Clone, Copy)]
pub struct Linux<'a> {
    /// With this, cached reads and sends go through the calling thread's ring, and are counted here.
    pub ring: Option<&'a RingBytes>,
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
        if let Some((moved, counters)) =
            self.ring.and_then(|c| Some((inline_ring::read(reads)?, c)))
        {
            counters.read.inc_by(moved);
            return;
        }
        for read in reads {
            let moved = match read_flags(read.caching) {
                0 => self.read(read.file, read.into, read.offset),
                flags => read_with_flags(read.file, read.into, read.offset, flags),
            };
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

    fn request_bytes_max(&self, file: BorrowedFd) -> Option<u64> {
        let device = fstat(file).ok()?.st_dev;
        let device = format!("/sys/dev/block/{}:{}", major(device), minor(device));
        // A partition has no queue of its own.
        let kibibytes = ["queue", "../queue"].iter().find_map(|queue| {
            fs::read_to_string(format!("{device}/{queue}/max_sectors_kb")).ok()
        })?;
        Some(kibibytes.trim().parse::<u64>().ok()? << 10)
    }

    fn page_cache_bytes(&self) -> u64 {
        let allowed = memory_limit_bytes().saturating_sub(process::resident_bytes().unwrap_or(0));
        process::available_bytes().map_or(allowed / 2, |available| available.min(allowed))
    }

    fn write_pipe(&self, pipe: BorrowedFd, bytes: &[u8]) -> io::Result<usize> {
        Ok(nix::unistd::write(pipe, bytes)?)
    }

    fn splice_between(&self, from: BorrowedFd, len: usize, to: BorrowedFd) -> io::Result<usize> {
        Ok(splice(from, None, to, None, len, SpliceFFlags::SPLICE_F_NONBLOCK)?)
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
        self.splice_between(pipe, len, socket)
    }

    fn socket_room(&self, socket: BorrowedFd) -> Option<SocketRoom> {
        // A poll that finds it unwritable also makes the kernel report when that changes.
        if poll(&mut [PollFd::new(socket, PollFlags::POLLOUT)], PollTimeout::ZERO) == Ok(0) {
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

    fn send(&self, socket: BorrowedFd, bytes: &[u8], more: bool) -> io::Result<usize> {
        let flags = libc::MSG_NOSIGNAL | libc::MSG_DONTWAIT | if more { libc::MSG_MORE } else { 0 };
        match self
            .ring
            .and_then(|counters| Some((inline_ring::send(socket, bytes, flags)?, counters)))
        {
            Some((sent, counters)) => sent.inspect(|sent| _ = counters.send.inc_by(*sent as u64)),
            None => Ok(send(socket.as_raw_fd(), bytes, MsgFlags::from_bits_retain(flags))?),
        }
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
