//! A kernel that does the least that it is allowed to: calls come up short, block or fail.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::io;
use std::ops::Range;
use std::os::fd::BorrowedFd;

use faro::internals::fetch::{CachedRead, Kernel, LaneId, SocketRoom};
use faro::internals::shuffle::Caching;
use nix::errno::Errno;
use nix::sys::resource::{Resource, getrlimit, setrlimit};

use crate::world::World;

/// One connection's socket, in both directions.
#[derive(Default)]
pub struct Socket {
    pub capacity: usize,
    pub to_peer: VecDeque<u8>,
    pub to_server: VecDeque<u8>,
    /// Set when the peer makes room, and cleared by the server: readiness is edge-triggered.
    pub writable: bool,
    /// One side has closed or reset it.
    pub is_closed: bool,
}

#[derive(Default)]
pub struct Pipe {
    bytes: VecDeque<u8>,
    /// On some kernels, a write to it could then land in that file's cached page.
    has_held_a_page: bool,
}

/// The kernel as one connection's loop sees it, or a lane that works for that connection.
pub struct Simulated<'a> {
    world: RefCell<&'a mut World>,
    socket: usize,
    lane: Option<LaneId>,
}

impl<'a> Simulated<'a> {
    pub fn new(world: &'a mut World, socket: usize, lane: Option<LaneId>) -> Self {
        Self { world: RefCell::new(world), socket, lane }
    }

    pub fn world(&mut self) -> &mut World {
        self.world.get_mut()
    }

    /// Some of the start of the range, or nothing at the file's end.
    fn load(&self, file: BorrowedFd, range: Range<u64>) -> io::Result<&'static [u8]> {
        let world = &mut **self.world.borrow_mut();
        let (is_troubled, trouble) = (world.is_unlucky(), world.rng.u8(..8));
        let version = world.files.version_of(file);
        let may_read = [Some(LaneId::Disk(version.disk)), Some(LaneId::Cache)];
        assert!(
            may_read.contains(&self.lane),
            "a disk was read from a loop, or from another's lane"
        );
        let len = version.bytes.len() as u64;
        match trouble {
            _ if range.start >= len => return Ok(&[]),
            _ if range.start >= version.bad_from && version.is_cut => return Ok(&[]),
            _ if range.start >= version.bad_from => return Err(Errno::EIO.into()),
            0 if is_troubled => return Err(Errno::EINTR.into()),
            1 if is_troubled => return Err(Errno::ENOMEM.into()),
            2..5 if is_troubled && version.passing_faults > 0 => {
                version.passing_faults -= 1;
                return Err(Errno::EIO.into());
            }
            _ => {}
        }
        let end = range.end.min(len).min(version.bad_from);
        let bytes = &version.bytes[range.start as usize..end as usize];
        Ok(world.cut_short(bytes))
    }

    fn transmit(&self, bytes: &[u8]) -> io::Result<usize> {
        let world = &mut **self.world.borrow_mut();
        if world.is_unlucky() && world.rng.u8(..4) == 0 {
            return Err(Errno::EINTR.into());
        }
        let bytes = world.cut_short(bytes);
        let socket = &mut world.sockets[self.socket];
        match socket.capacity - socket.to_peer.len() {
            _ if socket.is_closed => Err(Errno::ECONNRESET.into()),
            0 => Err(Errno::EAGAIN.into()),
            room => {
                let sent = bytes.len().min(room);
                socket.to_peer.extend(&bytes[..sent]);
                world.busy_at = world.now;
                Ok(sent)
            }
        }
    }

    fn fill_pipe(&self, pipe: BorrowedFd, bytes: &[u8], is_from_file: bool) -> usize {
        let world = &mut **self.world.borrow_mut();
        let pipe = world.pipes.entry(inode(pipe)).or_default();
        pipe.bytes.extend(bytes);
        pipe.has_held_a_page |= is_from_file;
        bytes.len()
    }

    /// Gives `take` the first `len` bytes of the pipe, and removes as many as that returns.
    fn drain_pipe(
        &self,
        pipe: BorrowedFd,
        len: usize,
        take: impl FnOnce(&[u8]) -> io::Result<usize>,
    ) -> io::Result<usize> {
        let mut held = self.world.borrow_mut().pipes.remove(&inode(pipe)).unwrap_or_default();
        assert!(held.bytes.len() >= len, "a pipe holds less than it should");
        let taken = take(&held.bytes.make_contiguous()[..len]);
        held.bytes.drain(..*taken.as_ref().unwrap_or(&0));
        self.world.borrow_mut().pipes.insert(inode(pipe), held);
        taken
    }

    #[track_caller]
    fn assert_may_wait_for(&self, file: BorrowedFd) {
        let disk = self.world.borrow_mut().files.version_of(file).disk;
        assert_eq!(self.lane, Some(LaneId::Disk(disk)), "a call waits for a disk outside its lane");
    }
}

/// With `is_starved`, the real kernel refuses `job` every new descriptor.
pub fn starve<T>(is_starved: bool, job: impl FnOnce() -> T) -> T {
    let (soft, hard) = getrlimit(Resource::RLIMIT_NOFILE).unwrap();
    setrlimit(Resource::RLIMIT_NOFILE, if is_starved { 0 } else { soft }, hard).unwrap();
    let result = job();
    setrlimit(Resource::RLIMIT_NOFILE, soft, hard).unwrap();
    result
}

/// Both ends of a pipe have the same one, and it is not reused as descriptors are.
fn inode(pipe: BorrowedFd) -> u64 {
    nix::sys::stat::fstat(pipe).unwrap().st_ino
}

impl Kernel for Simulated<'_> {
    fn caching(&self, file: BorrowedFd, _: u64) -> Caching {
        self.assert_may_wait_for(file);
        self.world.borrow().caching
    }

    fn read(&self, file: BorrowedFd, into: &mut [u8], offset: u64) -> io::Result<usize> {
        self.assert_may_wait_for(file);
        io::Read::read(&mut self.load(file, offset..offset + into.len() as u64)?, into)
    }

    fn read_cached(&self, reads: &mut [CachedRead]) {
        for read in reads {
            assert_ne!(read.caching, Caching::Unknown, "a file was tried that cannot say no");
            if !self.world.borrow_mut().misses() {
                let loaded =
                    self.load(read.file, read.offset..read.offset + read.into.len() as u64);
                let bytes = loaded.unwrap_or_default();
                read.into[..bytes.len()].copy_from_slice(bytes);
                read.is_whole = bytes.len() == read.into.len();
            }
        }
    }

    fn advise(&self, file: BorrowedFd, _: Range<u64>) {
        self.assert_may_wait_for(file);
    }

    fn evict(&self, file: BorrowedFd, _: Range<u64>) {
        self.assert_may_wait_for(file);
    }

    fn disk_reads(&self) -> u64 {
        0
    }

    fn request_bytes_max(&self, _: BorrowedFd) -> Option<u64> {
        None
    }

    fn page_cache_bytes(&self) -> u64 {
        4 << 20
    }

    fn write_pipe(&self, pipe: BorrowedFd, bytes: &[u8]) -> io::Result<usize> {
        let is_unsafe =
            self.world.borrow().pipes.get(&inode(pipe)).is_some_and(|p| p.has_held_a_page);
        assert!(!is_unsafe, "a write follows a spliced page");
        let bytes = self.world.borrow_mut().cut_short(bytes);
        Ok(self.fill_pipe(pipe, bytes, false))
    }

    fn splice_between(&self, from: BorrowedFd, len: usize, to: BorrowedFd) -> io::Result<usize> {
        self.drain_pipe(from, len, |bytes| {
            let bytes = self.world.borrow_mut().cut_short(bytes);
            Ok(self.fill_pipe(to, bytes, false))
        })
    }

    fn splice_in(
        &self,
        file: BorrowedFd,
        range: Range<u64>,
        pipe: BorrowedFd,
    ) -> io::Result<usize> {
        Ok(self.fill_pipe(pipe, self.load(file, range)?, true))
    }

    fn splice_out(&self, pipe: BorrowedFd, len: usize, _: BorrowedFd) -> io::Result<usize> {
        self.drain_pipe(pipe, len, |bytes| self.transmit(bytes))
    }

    /// Now and then it is far off, as an estimate may be.
    fn socket_room(&self, _: BorrowedFd) -> Option<SocketRoom> {
        let world = &mut **self.world.borrow_mut();
        let error = if world.is_unlucky() { world.rng.u64(..1 << 20) } else { 0 };
        let socket = &world.sockets[self.socket];
        let free = (socket.capacity - socket.to_peer.len()) as u64;
        let room = SocketRoom { free: free + error, is_drained: socket.to_peer.is_empty() };
        (socket.is_closed || free > socket.capacity as u64 / 3).then_some(room)
    }

    fn send(&self, _: BorrowedFd, bytes: &[u8], _: bool) -> io::Result<usize> {
        self.transmit(bytes)
    }

    fn sendfile(&self, file: BorrowedFd, range: Range<u64>, _: BorrowedFd) -> io::Result<usize> {
        self.assert_may_wait_for(file);
        match self.load(file, range)? {
            [] => Ok(0),
            bytes => self.transmit(bytes),
        }
    }
}
