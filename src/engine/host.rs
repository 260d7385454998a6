//! What a loop needs from whatever runs it: a thread, or the simulation.

use std::net::TcpStream;
use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::task::Waker;

use futures_util::future::BoxFuture;

use crate::fetch::{Done, Kernel, Work};

/// Names a connection on its loop. The high half tells it from earlier ones in the same slot.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Token(pub u64);

impl Token {
    pub(super) fn slot(self) -> usize {
        self.0 as u32 as usize
    }
}

/// The directions of a socket.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Directions {
    pub read: bool,
    pub write: bool,
}

#[derive(Debug, Clone, Copy)]
pub struct Event {
    pub token: Token,
    pub ready: Directions,
    /// The peer has closed, which may be told only this once.
    pub is_hung_up: bool,
}

/// A job's claim on its lane, which ends when this is dropped.
pub type Claim = Box<dyn Send>;

/// `None` if the work was lost to a panic or to a lane that has stopped.
pub type Outcome = Option<(Done, Option<Claim>)>;

pub trait Host {
    fn kernel(&self) -> &dyn Kernel;
    /// Before any other call for this socket.
    fn add(&self, token: Token, socket: BorrowedFd) -> std::io::Result<()>;
    /// Asks for one event when the socket is next ready in each direction. It was not, just now.
    fn watch(&self, token: Token, socket: BorrowedFd, directions: Directions);
    /// `watched` are the directions whose events have not come.
    fn remove(&self, token: Token, socket: BorrowedFd, watched: Directions);
    fn start(&self, work: Work, socket: &Arc<TcpStream>) -> BoxFuture<'static, Outcome>;
    /// Any thread may use it to have the loop look at this connection's work.
    fn waker(&self, token: Token) -> Waker;
    /// Has the lanes close the files that nobody uses any more.
    fn close_unused_files(&self);
}
