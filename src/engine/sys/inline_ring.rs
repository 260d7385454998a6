//! A thread's own io_uring, for operations that finish as they are submitted: reads of cached data,
//! and sends. tokio-uring cannot serve here, since it submits only when its thread parks.

use std::cell::RefCell;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};

use io_uring::{IoUring, opcode, squeue, types::Fd};

use super::read_flags;
use crate::fetch::CachedRead;
use crate::limits::INLINE_RING_ENTRIES;

thread_local! {
    /// `None` if the kernel would not grant it, or if it has failed.
    static RING: RefCell<Option<IoUring>> = RefCell::new(IoUring::new(INLINE_RING_ENTRIES).ok());
}

/// Returns the bytes that the whole reads moved, or `None` if this thread has no ring.
pub fn read(reads: &mut [CachedRead]) -> Option<u64> {
    let mut moved = 0;
    for reads in reads.chunks_mut(INLINE_RING_ENTRIES as usize) {
        let entry = |read: &mut CachedRead| {
            let (file, len) = (Fd(read.file.as_raw_fd()), read.into.len() as u32);
            let entry = opcode::Read::new(file, read.into.as_mut_ptr(), len);
            entry.offset(read.offset).rw_flags(read_flags(read.caching)).build()
        };
        let entries: Vec<_> = reads.iter_mut().map(entry).collect();
        // SAFETY: each entry names a buffer and a file that `reads` borrows until this returns.
        let results = unsafe { run(entries) }?;
        for (read, result) in reads.iter_mut().zip(results) {
            read.is_whole = usize::try_from(result) == Ok(read.into.len());
            moved += if read.is_whole { read.into.len() as u64 } else { 0 };
        }
    }
    Some(moved)
}

/// `flags` must say not to wait. `None` if this thread has no ring.
pub fn send(socket: BorrowedFd, bytes: &[u8], flags: i32) -> Option<io::Result<usize>> {
    let len = u32::try_from(bytes.len()).unwrap_or(u32::MAX);
    let entry = opcode::Send::new(Fd(socket.as_raw_fd()), bytes.as_ptr(), len).flags(flags);
    // SAFETY: the entry names bytes and a socket that are borrowed until this returns.
    let result = unsafe { run(vec![entry.build()]) }?[0];
    Some(usize::try_from(result).map_err(|_| io::Error::from_raw_os_error(-result)))
}

/// Submits the entries together, and returns only when the kernel has finished with them all.
///
/// # Safety
///
/// What the entries name must stay valid until then.
unsafe fn run(entries: Vec<squeue::Entry>) -> Option<Vec<i32>> {
    RING.with_borrow_mut(|slot| {
        let ring = slot.as_mut()?;
        let (mut results, mut left) = (vec![0; entries.len()], entries.len());
        let mut queue = ring.submission();
        for (at, entry) in (0..).zip(entries) {
            // SAFETY: the caller's promise. The loop below leaves nothing in flight or in the queue.
            unsafe { queue.push(&entry.user_data(at)) }
                .expect("the queue is empty, and large enough");
        }
        drop(queue);
        while left > 0 {
            let has_failed = ring.submit_and_wait(left).is_err_and(|error| {
                !matches!(error.kind(), io::ErrorKind::Interrupted | io::ErrorKind::WouldBlock)
            });
            for completion in ring.completion() {
                results[completion.user_data() as usize] = completion.result();
                left -= 1;
            }
            // What was never submitted goes with the ring.
            if has_failed && left > 0 && ring.submission().len() == left {
                *slot = None;
                return None;
            }
        }
        Some(results)
    })
}
