//! Closing a connection without losing its last replies.
//!
//! Closing with unread input would reset it, and discard what was just sent. So the write side is
//! shut down, and input is discarded until the peer has everything or the deadline passes.

use std::io::ErrorKind;
use std::net::{Shutdown, TcpStream};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Instant;

use super::mail::Admission;
use crate::fetch::{Incoming, Kernel};
use crate::limits::LINGER;

pub struct Lingering {
    socket: Arc<TcpStream>,
    until: Instant,
    _admission: Admission,
}

impl Lingering {
    pub fn new(
        socket: Arc<TcpStream>,
        admission: Admission,
        kernel: &dyn Kernel,
        now: Instant,
    ) -> Self {
        kernel.shut_down(socket.as_fd(), Shutdown::Write);
        Self { socket, until: now + LINGER, _admission: admission }
    }

    /// Says whether it must be called again in a while.
    pub fn goes_on(&self, kernel: &dyn Kernel, scratch: &mut [u8], now: Instant) -> bool {
        let socket = self.socket.as_fd();
        let read = kernel.receive_all(&mut [Incoming { socket, into: scratch }]).pop();
        now < self.until
            && match read.map(|read| read.map_err(|error| error.kind())) {
                Some(Ok(1..)) => true,
                // The FIN counts as a byte, and its acknowledgement may be delayed.
                Some(Err(ErrorKind::WouldBlock)) => kernel.unacknowledged_bytes(socket) > 1,
                _ => false,
            }
    }
}
