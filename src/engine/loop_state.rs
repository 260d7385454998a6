//! What the connections on one core loop share.

use std::cell::{Cell, RefCell};
use std::net::TcpStream;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::Waker;
use std::time::{Duration, Instant};

use slab::Slab;
use tokio::sync::{Notify, OwnedSemaphorePermit, mpsc};

use super::sys::ring::Ring;
use crate::connection::{Handover, Mode};
use crate::limits::SMALL_FRAME_BYTES_MAX;
use crate::rpc::Shared;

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
    pub load: Arc<AtomicUsize>,
    pub _permit: Option<OwnedSemaphorePermit>,
}

impl Drop for Admission {
    fn drop(&mut self) {
        self.load.fetch_sub(1, Relaxed);
    }
}

pub struct Core {
    pub shared: Arc<Shared>,
    pub ring: Option<Rc<Ring>>,
    /// Every connection reads into this, so that an idle one holds no buffer.
    pub scratch: RefCell<Box<[u8]>>,
    pub mode: Cell<Mode>,
    pub closing: Cell<bool>,
    pub succession: RefCell<Option<Succession>>,
    pub entries: RefCell<Slab<Option<Waker>>>,
    pub busy_entries: Cell<usize>,
    /// The last busy connection has fallen quiet, or the last connection has left.
    pub emptied: Notify,
}

impl Core {
    pub fn new(shared: Arc<Shared>, with_ring: bool) -> Self {
        Self {
            shared,
            ring: with_ring.then(Ring::new),
            scratch: RefCell::new(vec![0; SMALL_FRAME_BYTES_MAX].into()),
            mode: Cell::new(Mode::Serving),
            closing: Cell::new(false),
            succession: RefCell::default(),
            entries: RefCell::default(),
            busy_entries: Cell::new(0),
            emptied: Notify::new(),
        }
    }
}

/// One connection, as its loop sees it.
pub struct LoopEntry {
    core: Rc<Core>,
    slot: usize,
    busy: bool,
    _admission: Admission,
}

impl LoopEntry {
    pub fn new(core: Rc<Core>, admission: Admission) -> Self {
        let slot = core.entries.borrow_mut().insert(None);
        Self { core, slot, busy: false, _admission: admission }
    }

    pub fn set_waker(&self, waker: &Waker) {
        self.core.entries.borrow_mut()[self.slot].get_or_insert_with(|| waker.clone());
    }

    pub fn set_busy(&mut self, busy: bool) {
        let others = self.core.busy_entries.get() - usize::from(self.busy);
        self.core.busy_entries.set(others + usize::from(busy));
        if std::mem::replace(&mut self.busy, busy) && !busy && others == 0 {
            self.core.emptied.notify_waiters();
        }
    }
}

impl Drop for LoopEntry {
    fn drop(&mut self) {
        self.set_busy(false);
        let mut entries = self.core.entries.borrow_mut();
        entries.remove(self.slot);
        if entries.is_empty() {
            self.core.emptied.notify_waiters();
        }
    }
}
