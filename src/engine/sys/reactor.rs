//! How a loop's thread learns that its sockets are ready: from its ring, or from epoll.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Instant;

use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};

use super::ring::Ring;
use super::watch_readable;
use crate::engine::host::{Directions, Event, Token};
use crate::limits::{RETRY_DELAY, ROUND_CONNECTIONS_MAX};

pub enum Reactor {
    Ring(Box<Ring>),
    /// Edge-triggered, so a socket is registered once.
    Epoll(Epoll),
}

impl Reactor {
    /// `bell` can be watched for reading, as a socket that was added can.
    pub fn new(with_ring: bool, (token, bell): (Token, BorrowedFd)) -> io::Result<Self> {
        if with_ring {
            return Ok(Self::Ring(Ring::new()?.into()));
        }
        let epoll = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
        epoll.add(bell, EpollEvent::new(EpollFlags::EPOLLIN | EpollFlags::EPOLLET, token.0))?;
        Ok(Self::Epoll(epoll))
    }

    pub fn ring(&self) -> Option<&Ring> {
        match self {
            Self::Ring(ring) => Some(ring),
            Self::Epoll(_) => None,
        }
    }

    pub fn add(&self, token: Token, socket: BorrowedFd) -> io::Result<()> {
        let Self::Epoll(epoll) = self else { return Ok(()) };
        let flags = EpollFlags::EPOLLIN | EpollFlags::EPOLLOUT | EpollFlags::EPOLLRDHUP;
        Ok(epoll.add(socket, EpollEvent::new(flags | EpollFlags::EPOLLET, token.0))?)
    }

    pub fn watch(&self, token: Token, socket: BorrowedFd, directions: Directions) {
        self.ring().inspect(|ring| ring.watch(token, socket, directions));
    }

    pub fn remove(&self, token: Token, socket: BorrowedFd, watched: Directions) {
        match self {
            Self::Ring(ring) => ring.unwatch(token, watched),
            Self::Epoll(epoll) => drop(epoll.delete(socket)),
        }
    }

    /// Blocks until there are events, or about `until`.
    pub fn wait(&self, until: Instant, now: Instant, events: &mut Vec<Event>) {
        let epoll = match self {
            Self::Ring(ring) => return ring.wait(until, now, events),
            Self::Epoll(epoll) => epoll,
        };
        let millis = (until - now).as_micros().div_ceil(1000).min(u16::MAX.into()) as u16;
        let mut found = [EpollEvent::empty(); 2 * ROUND_CONNECTIONS_MAX];
        let count = epoll.wait(&mut found, EpollTimeout::from(millis)).unwrap_or(0);
        events.extend(found[..count].iter().map(|event| {
            let has = |flags| {
                event.events().intersects(flags | EpollFlags::EPOLLHUP | EpollFlags::EPOLLERR)
            };
            let ready =
                Directions { read: has(EpollFlags::EPOLLIN), write: has(EpollFlags::EPOLLOUT) };
            Event { token: Token(event.data()), ready, is_hung_up: has(EpollFlags::EPOLLRDHUP) }
        }));
    }

    /// The same for a loop that is idle, which leaves the waiting to its runtime.
    pub async fn sleep(&self, until: Option<Instant>, now: Instant, events: &mut Vec<Event>) {
        self.wait(now, now, events);
        if !events.is_empty() {
            return;
        }
        let stirs = async {
            match self {
                Self::Ring(ring) => ring.stirs().await,
                Self::Epoll(epoll) => match watch_readable(epoll.0.as_fd()) {
                    Ok(watched) => drop(watched.readable().await),
                    Err(_) => tokio::time::sleep(RETRY_DELAY).await,
                },
            }
        };
        match until {
            Some(until) => drop(tokio::time::timeout_at(until.into(), stirs).await),
            None => stirs.await,
        }
        self.wait(now, now, events);
    }
}
