//! A kernel that does the least that it is allowed to: calls come up short, block or fail.

use std::cell::{RefCell, RefMut};
use std::collections::VecDeque;
use std::io;
use std::net::Shutdown;
use std::ops::Range;
use std::os::fd::{BorrowedFd, RawFd};
use std::time::Duration;

use faro::internals::engine::{Directions, Event, Token};
use faro::internals::fetch::{CachedRead, Incoming, Kernel, Outgoing, SendTimes, SocketRoom};
use faro::internals::shuffle::{Caching, DiskId};
use nix::errno::Errno;
use nix::sys::resource::{Resource, getrlimit, setrlimit};

use crate::world::World;

/// One connection's socket, in both directions.
#[derive(Default)]
pub struct Socket {
    pub capacity: usize,
    pub to_peer: VecDeque<u8>,
    pub to_server: VecDeque<u8>,
    pub acknowledged: u64,
    /// One side has closed or reset it.
    pub is_closed: bool,
    /// faro has shut it down, and the run has yet to judge whether with cause.
    pub is_shut: bool,
    /// A real one, which stands for it.
    pub descriptor: RawFd,
    /// Its loop, and its name there.
    pub owner: Option<(usize, Token)>,
    pub watched: Directions,
}

impl Socket {
    fn is_writable(&self) -> bool {
        self.is_closed || self.capacity - self.to_peer.len() > self.capacity / 3
    }

    pub fn event_for(&self, the_loop: usize) -> Option<Event> {
        let (_, token) = self.owner.filter(|(at, _)| *at == the_loop)?;
        let read = self.watched.read && (self.is_closed || !self.to_server.is_empty());
        let ready = Directions { read, write: self.watched.write && self.is_writable() };
        (ready.read || ready.write).then_some(Event { token, ready, is_hung_up: false })
    }
}

#[derive(Default)]
pub struct Pipe {
    bytes: VecDeque<u8>,
    /// On some kernels, a write to it could then land in that file's cached page.
    has_held_a_page: bool,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Caller {
    /// A loop, where the watchdog could not help it.
    Round,
    /// A loop's errands.
    Loads,
    Sendfile,
    Lane(DiskId),
}

pub struct Simulated<'a> {
    world: RefCell<&'a mut World>,
    caller: Caller,
}

impl<'a> Simulated<'a> {
    pub fn new(world: &'a mut World, caller: Caller) -> Self {
        Self { world: RefCell::new(world), caller }
    }

    pub fn world(&self) -> RefMut<'_, &'a mut World> {
        self.world.borrow_mut()
    }

    /// Some of the start of the range, or nothing at the file's end.
    fn load(&self, file: BorrowedFd, range: Range<u64>) -> io::Result<&'static [u8]> {
        let world = &mut **self.world.borrow_mut();
        let (is_troubled, trouble) = (world.is_unlucky(), world.rng.u8(..8));
        let version = world.files.version_of(file);
        let may_read = [Caller::Lane(version.disk), Caller::Loads, Caller::Sendfile];
        assert!(may_read.contains(&self.caller), "a disk was read outside an errand and its lane");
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

    fn transmit(&self, socket: BorrowedFd, bytes: &[u8]) -> io::Result<usize> {
        assert_ne!(self.caller, Caller::Loads, "what may be thrown away has touched a socket");
        let world = &mut **self.world.borrow_mut();
        if world.is_unlucky() && world.rng.u8(..4) == 0 {
            return Err(Errno::EINTR.into());
        }
        let bytes = world.cut_short(bytes);
        let socket = world.socket(socket);
        match socket.capacity - socket.to_peer.len() {
            _ if socket.is_closed || socket.is_shut => Err(Errno::ECONNRESET.into()),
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
        assert_eq!(self.caller, Caller::Lane(disk), "a call waits for a disk outside its lane");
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

    fn request_bytes(&self, _: BorrowedFd) -> u64 {
        128 << 10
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

    fn splice_in(
        &self,
        file: BorrowedFd,
        range: Range<u64>,
        pipe: BorrowedFd,
    ) -> io::Result<usize> {
        let bytes = self.load(file, range.clone())?;
        let is_short = (bytes.len() as u64) < range.end - range.start;
        self.world().seen.extend(is_short.then_some("a short splice"));
        Ok(self.fill_pipe(pipe, bytes, true))
    }

    fn splice_out(&self, pipe: BorrowedFd, len: usize, to: BorrowedFd) -> io::Result<usize> {
        self.drain_pipe(pipe, len, |bytes| match self.caller {
            Caller::Round => self.transmit(to, bytes),
            _ => {
                let bytes = self.world().cut_short(bytes);
                Ok(self.fill_pipe(to, bytes, false))
            }
        })
    }

    /// Now and then it is far off, as an estimate may be.
    fn socket_room(&self, socket: BorrowedFd) -> Option<SocketRoom> {
        let world = &mut **self.world();
        let error = if world.is_unlucky() { world.rng.u64(..1 << 20) } else { 0 };
        let socket = world.socket(socket);
        let free = (socket.capacity - socket.to_peer.len()) as u64;
        let room = SocketRoom { free: free + error, is_drained: socket.to_peer.is_empty() };
        socket.is_writable().then_some(room)
    }

    fn await_room(&self, socket: BorrowedFd, _: Duration) -> bool {
        assert!(matches!(self.caller, Caller::Lane(_)), "a loop waits for one socket");
        self.world().socket(socket).is_writable()
    }

    fn send_times(&self, socket: BorrowedFd) -> Option<SendTimes> {
        let acknowledged_bytes = self.world().socket(socket).acknowledged;
        Some(SendTimes { acknowledged_bytes, ..SendTimes::default() })
    }

    fn unacknowledged_bytes(&self, _: BorrowedFd) -> usize {
        0
    }

    fn cork(&self, _: BorrowedFd) -> bool {
        false
    }

    fn uncork(&self, _: BorrowedFd) {}

    fn shut_down(&self, socket: BorrowedFd, how: Shutdown) {
        let mut world = self.world();
        let socket = world.socket(socket);
        assert!(how == Shutdown::Write || socket.is_closed, "a sound socket was given up");
        socket.is_shut = true;
    }

    fn receive_all(&self, receives: &mut [Incoming]) -> Vec<io::Result<usize>> {
        let mut world = self.world();
        let receive = |Incoming { socket, into }: &mut Incoming| match world.socket(*socket) {
            Socket { is_closed: true, .. } => Err(Errno::ECONNRESET.into()),
            Socket { to_server, .. } if to_server.is_empty() => Err(Errno::EAGAIN.into()),
            Socket { to_server, .. } => io::Read::read(to_server, into),
        };
        receives.iter_mut().map(receive).collect()
    }

    fn send_all(&self, sends: &[Outgoing]) -> Vec<io::Result<usize>> {
        sends.iter().map(|send| self.transmit(send.socket, send.bytes)).collect()
    }

    fn send(&self, socket: BorrowedFd, bytes: &[u8], _: bool) -> io::Result<usize> {
        self.transmit(socket, bytes)
    }

    fn sendfile(
        &self,
        file: BorrowedFd,
        range: Range<u64>,
        socket: BorrowedFd,
    ) -> io::Result<usize> {
        match self.load(file, range)? {
            [] => Ok(0),
            bytes => self.transmit(socket, bytes),
        }
    }
}
