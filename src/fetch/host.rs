//! What a sender needs from whatever runs it: a core loop, or the simulation.

use std::io;
use std::os::fd::BorrowedFd;

use super::path::{Sendfile, SendfileOutcome};
use super::{Kernel, Load, Loaded};
use crate::connection::{Call, CallOutcome, Connection, Pending};

/// What must happen off the loop. Work may finish in any order, at any time.
pub enum Work {
    Call(Call, Pending),
    Load(Load),
    Sendfile(Sendfile),
}

pub enum Done {
    Call(Pending, CallOutcome),
    Load(Loaded),
    Sendfile(SendfileOutcome),
}

pub trait Host {
    fn kernel(&self) -> &dyn Kernel;
    fn socket(&self) -> BorrowedFd<'_>;
    /// Whether the socket has become writable since the last call.
    fn take_writable(&mut self) -> io::Result<bool>;
    /// Gives the connection what has arrived, and says whether more may be waiting.
    fn receive(&mut self, connection: &mut Connection) -> io::Result<bool>;
    fn start(&mut self, work: Work);
    fn take_done(&mut self) -> io::Result<Option<Done>>;
    /// A load has been on the cache lane for long, so the lane may have a thread to replace.
    fn check_cache_lane(&mut self);
}
