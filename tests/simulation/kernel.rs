//! A kernel that does the least that it is allowed to: calls come up short, block or fail.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::io::{self, IoSliceMut};
use std::ops::Range;
use std::os::fd::BorrowedFd;

use faro::internals::engine::sys::Kernel;
use faro::internals::shuffle::DiskId;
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

/// The kernel as one connection's loop sees it, or a lane that works for that connection.
pub struct Simulated<'a> {
    world: RefCell<&'a mut World>,
    socket: usize,
    lane: Option<DiskId>,
}

impl<'a> Simulated<'a> {
    pub fn new(world: &'a mut World, socket: usize, lane: Option<DiskId>) -> Self {
        Self { world: RefCell::new(world), socket, lane }
    }

    /// Some of the start of the range, or nothing at the file's end.
    fn load(&self, file: BorrowedFd, range: Range<u64>) -> io::Result<&'static [u8]> {
        let world = &mut **self.world.borrow_mut();
        let (is_troubled, trouble) = (world.is_unlucky(), world.rng.u8(..8));
        let version = world.files.version_of(file);
        assert_eq!(Some(version.disk), self.lane, "a disk was read from outside its lane");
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

    fn fill_pipe(&self, pipe: BorrowedFd, bytes: &[u8]) -> usize {
        self.world.borrow_mut().pipes.entry(inode(pipe)).or_default().extend(bytes);
        bytes.len()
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
    fn read(&self, file: BorrowedFd, into: &mut [IoSliceMut], offset: u64) -> io::Result<usize> {
        let len: usize = into.iter().map(|slice| slice.len()).sum();
        io::Read::read_vectored(&mut self.load(file, offset..offset + len as u64)?, into)
    }

    fn read_cached(
        &self,
        file: BorrowedFd,
        into: &mut [IoSliceMut],
        offset: u64,
    ) -> io::Result<usize> {
        let answer = self.world.borrow_mut().rng.u8(..8);
        match answer {
            0 | 1 => Err(Errno::EAGAIN.into()),
            2 => Err(Errno::EOPNOTSUPP.into()),
            _ => self.read(file, into, offset),
        }
    }

    fn read_ahead(&self, file: BorrowedFd, _: Range<u64>) {
        let disk = self.world.borrow_mut().files.version_of(file).disk;
        assert_eq!(Some(disk), self.lane, "a disk was read ahead from outside its lane");
    }

    fn write_pipe(&self, pipe: BorrowedFd, bytes: &[u8]) -> io::Result<usize> {
        let bytes = self.world.borrow_mut().cut_short(bytes);
        Ok(self.fill_pipe(pipe, bytes))
    }

    fn splice_in(
        &self,
        file: BorrowedFd,
        range: Range<u64>,
        pipe: BorrowedFd,
    ) -> io::Result<usize> {
        Ok(self.fill_pipe(pipe, self.load(file, range)?))
    }

    fn splice_out(&self, pipe: BorrowedFd, len: usize, _: BorrowedFd) -> io::Result<usize> {
        let pipe = inode(pipe);
        let mut held = self.world.borrow_mut().pipes.remove(&pipe).unwrap_or_default();
        assert!(held.len() >= len, "a pipe holds less than its batch");
        let sent = self.transmit(&held.make_contiguous()[..len]);
        held.drain(..*sent.as_ref().unwrap_or(&0));
        self.world.borrow_mut().pipes.insert(pipe, held);
        sent
    }

    fn send(&self, _: BorrowedFd, bytes: &[u8], _: bool) -> io::Result<usize> {
        self.transmit(bytes)
    }

    fn sendfile(&self, file: BorrowedFd, range: Range<u64>, _: BorrowedFd) -> io::Result<usize> {
        match self.load(file, range)? {
            [] => Ok(0),
            bytes => self.transmit(bytes),
        }
    }
}
