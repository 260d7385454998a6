//! What other threads tell a loop.

use std::net::TcpStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use tokio::sync::{OwnedSemaphorePermit, mpsc, oneshot};

use super::host::Token;
use crate::connection::{Handover, Mode};
use crate::fetch::SendfileOutcome;

pub enum Mail {
    Serve {
        socket: TcpStream,
        handover: Option<Box<Handover>>,
        /// Starts its stream ids.
        seed: u32,
        admission: Admission,
    },
    /// Some of this connection's work may be done.
    Woken(Token),
    /// From a thread that lost its loop in the middle of this connection's `sendfile`.
    Sent(Token, SendfileOutcome),
    SetMode(Mode),
    HandOver(Succession),
    /// Has every connection look at the disks' fences again.
    WakeAll,
    /// Has the loop let go of what is idle, which also shows that it runs.
    Sweep,
    TellWhenQuiet(oneshot::Sender<()>),
    CloseAll(oneshot::Sender<()>),
    Stop,
}

/// A quiet connection on its way to another process.
pub struct PassedConnection {
    pub socket: TcpStream,
    pub handover: Handover,
}

/// A hand-over that is under way.
#[derive(Clone)]
pub struct Succession {
    /// Each connection goes here as it falls quiet.
    pub successor: mpsc::UnboundedSender<PassedConnection>,
    pub began: Instant,
    pub grace: Duration,
}

/// A connection's place in its loop's load, and within the limit on connections.
pub struct Admission {
    load: Arc<AtomicUsize>,
    _permit: Option<OwnedSemaphorePermit>,
}

impl Admission {
    pub fn new(load: Arc<AtomicUsize>, permit: Option<OwnedSemaphorePermit>) -> Self {
        load.fetch_add(1, Relaxed);
        Self { load, _permit: permit }
    }
}

impl Drop for Admission {
    fn drop(&mut self) {
        self.load.fetch_sub(1, Relaxed);
    }
}
