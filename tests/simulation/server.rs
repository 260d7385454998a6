//! Hosts a sender as a core loop does. Like the loop's task, it runs only when something wakes it,
//! so a sender that forgets to ask for a wake-up is left waiting.

use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::LazyLock;

use faro::internals::connection::{Connection, Mode};
use faro::internals::fetch::{Done, Host, Kernel, Sender, Work};

use crate::kernel::Simulated;
use crate::lanes::Permit;
use crate::world::{Event, Owner, Ticket, World};

/// The simulated kernel knows each caller's socket, so any descriptor will do.
pub fn any_socket() -> BorrowedFd<'static> {
    static STDIN: LazyLock<io::Stdin> = LazyLock::new(io::stdin);
    STDIN.as_fd()
}

pub struct Server {
    pub owner: Owner,
    pub sender: Sender,
    pub mode: Mode,
    done: VecDeque<Done>,
    permits: Vec<Permit>,
    is_woken: bool,
    timer: Option<Ticket>,
}

impl Server {
    pub fn new(owner: Owner, sender: Sender) -> Self {
        let (done, permits) = Default::default();
        Self { owner, sender, mode: Mode::Serving, done, permits, is_woken: false, timer: None }
    }

    pub fn wake(&mut self, world: &mut World) {
        if !std::mem::replace(&mut self.is_woken, true) {
            world.soon(Event::Turn(self.owner.socket));
        }
    }

    pub fn deliver(&mut self, done: Done, permit: Option<Permit>, world: &mut World) {
        self.done.push_back(done);
        self.permits.extend(permit);
        self.wake(world);
    }

    /// Whether its socket has an event that it waits for.
    pub fn is_socket_ready(&self, world: &World) -> bool {
        let socket = &world.sockets[self.owner.socket];
        (self.sender.wants_bytes() && (socket.is_closed || !socket.to_server.is_empty()))
            || (self.sender.awaits_writable() && (socket.is_closed || socket.writable))
    }

    pub fn turn(&mut self, world: &mut World) -> io::Result<()> {
        let (owner, now) = (self.owner, world.instant());
        self.is_woken = false;
        self.sender.connection.set_mode(self.mode);
        let kernel = Simulated::new(world, owner.socket, None);
        let more =
            self.sender.turn(&mut SimulatedHost { kernel, owner, done: &mut self.done }, now);
        self.permits.drain(..).for_each(|permit| world.release(permit));
        if world.one_in(20) {
            self.sender.trim();
        }
        self.timer.take().and_then(|ticket| world.events.remove(&ticket));
        match (more?, self.sender.deadline(now)) {
            (true, _) => self.wake(world),
            (false, Some(at)) => {
                self.timer = Some(world.schedule(at - now, Event::Timer(owner.socket)))
            }
            (false, None) => {}
        }
        Ok(())
    }
}

struct SimulatedHost<'a> {
    kernel: Simulated<'a>,
    owner: Owner,
    done: &'a mut VecDeque<Done>,
}

impl Host for SimulatedHost<'_> {
    fn kernel(&self) -> &dyn Kernel {
        &self.kernel
    }

    fn socket(&self) -> BorrowedFd<'_> {
        any_socket()
    }

    fn take_writable(&mut self) -> io::Result<bool> {
        let socket = &mut self.kernel.world().sockets[self.owner.socket];
        Ok(std::mem::take(&mut socket.writable) || socket.is_closed)
    }

    fn receive(&mut self, connection: &mut Connection) -> io::Result<bool> {
        let socket = &mut self.kernel.world().sockets[self.owner.socket];
        if socket.is_closed {
            return Err(ErrorKind::ConnectionReset.into());
        }
        connection.handle_bytes(socket.to_server.make_contiguous());
        socket.to_server.clear();
        Ok(false)
    }

    fn start(&mut self, work: Work) {
        self.kernel.world().submit(self.owner, work);
    }

    fn take_done(&mut self) -> io::Result<Option<Done>> {
        Ok(self.done.pop_front())
    }

    fn check_cache_lane(&mut self) {
        self.kernel.world().write_off_stuck_loads();
    }
}
