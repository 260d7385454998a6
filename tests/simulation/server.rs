//! Stands in for the task that drives a session. Like that task, it runs only when something wakes
//! it, so a session that forgets to ask for a wake-up is left waiting.

use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::LazyLock;

use faro::internals::connection::Mode;
use faro::internals::engine::session::{Done, Session};

use crate::kernel::Simulated;
use crate::world::{Event, Owner, Ticket, World};

/// The simulated kernel knows each caller's socket, so any descriptor will do.
pub fn any_socket() -> BorrowedFd<'static> {
    static STDIN: LazyLock<io::Stdin> = LazyLock::new(io::stdin);
    STDIN.as_fd()
}

pub struct Server {
    pub owner: Owner,
    pub session: Session,
    pub mode: Mode,
    pub done: Vec<Done>,
    pub is_woken: bool,
    timer: Option<Ticket>,
}

impl Server {
    pub fn new(owner: Owner, session: Session) -> Self {
        Self { owner, session, mode: Mode::Serving, done: Vec::new(), is_woken: false, timer: None }
    }

    pub fn wake(&mut self, world: &mut World) {
        if !std::mem::replace(&mut self.is_woken, true) {
            world.soon(Event::Turn(self.owner.socket));
        }
    }

    /// Whether its socket has an event that it waits for.
    pub fn is_socket_ready(&self, world: &World) -> bool {
        let socket = &world.sockets[self.owner.socket];
        (self.session.wants_bytes() && (socket.is_closed || !socket.to_server.is_empty()))
            || (self.session.awaits_writable() && (socket.is_closed || socket.writable))
    }

    pub fn turn(&mut self, world: &mut World) -> io::Result<()> {
        let (session, now) = (&mut self.session, world.instant());
        self.is_woken = false;
        session.connection.set_mode(self.mode);
        self.done.drain(..).for_each(|done| session.handle_done(done, now));
        let socket = &mut world.sockets[self.owner.socket];
        if session.awaits_writable() && (std::mem::take(&mut socket.writable) || socket.is_closed) {
            session.handle_writable();
        }
        if session.wants_bytes() {
            if socket.is_closed {
                return Err(ErrorKind::ConnectionReset.into());
            }
            session.connection.handle_bytes(socket.to_server.make_contiguous());
            socket.to_server.clear();
        }
        loop {
            self.flush(world)?;
            while let Some(work) = self.session.poll_work(now) {
                world.soon(Event::Lane(self.owner, work));
            }
            if !self.flush(world)? && !self.session.has_sendfile() {
                break;
            }
        }
        if world.one_in(20) {
            self.session.trim();
        }
        self.set_timer(world);
        Ok(())
    }

    fn flush(&mut self, world: &mut World) -> io::Result<bool> {
        let now = world.instant();
        self.session.flush(&Simulated::new(world, self.owner.socket, None), any_socket(), now)
    }

    fn set_timer(&mut self, world: &mut World) {
        let now = world.instant();
        self.timer.take().and_then(|ticket| world.events.remove(&ticket));
        match self.session.deadline(now) {
            Some(deadline) if deadline <= now => {
                self.session.handle_time(now);
                self.wake(world);
            }
            Some(deadline) => {
                self.timer = Some(world.schedule(deadline - now, Event::Timer(self.owner.socket)));
            }
            None => {}
        }
    }
}
