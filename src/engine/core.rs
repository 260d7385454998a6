//! One core loop: a thread, its runtime, its ring, and the connections that live on it.

use std::io;
use std::mem::ManuallyDrop;
use std::net::TcpStream;
use std::rc::Rc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, mpsc as blocking};
use std::task::Waker;
use std::time::Instant;

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot};
use tokio::task::spawn_local;
use tracing::Instrument;

use super::lane_wakes::LaneWakes;
use super::loop_state::{Admission, Core, LoopEntry, Succession};
use super::sys::ring;
use super::{Shared, driver};
use crate::connection::{Connection, Handover, Mode};
use crate::limits::{LOOP_PATIENCE, RING_ENTRIES};

pub enum Command {
    Serve {
        socket: TcpStream,
        handover: Option<Handover>,
        admission: Admission,
    },
    SetMode(Mode),
    HandOver(Succession),
    /// Has every connection look at the disks' fences again.
    WakeAll,
    /// Only shows that the loop runs.
    Ping,
    TellWhenQuiet(oneshot::Sender<()>),
    CloseAll(oneshot::Sender<()>),
    Stop,
}

pub struct CoreHandle {
    commands: mpsc::UnboundedSender<Command>,
    load: Arc<AtomicUsize>,
    unanswered_since: Unanswered,
}

/// When the loop was sent a command that it has not taken yet.
type Unanswered = Arc<Mutex<Option<Instant>>>;

impl CoreHandle {
    /// Returns once the loop runs. `alive` is dropped when it has stopped.
    pub fn spawn(
        index: usize,
        shared: Arc<Shared>,
        with_ring: bool,
        alive: blocking::Sender<()>,
    ) -> io::Result<Self> {
        let (commands, inbox) = mpsc::unbounded_channel();
        let (started, start) = blocking::channel();
        let unanswered_since = Unanswered::default();
        let unanswered = unanswered_since.clone();
        std::thread::Builder::new().name(format!("faro-loop-{index}")).spawn(move || {
            let core = Rc::new(Core::new(shared, with_ring));
            let ring_room = core.ring.as_ref().map(|ring| ring.room.clone());
            let serve = async {
                let _ = started.send(Ok(()));
                core.serve(inbox, unanswered).await;
            };
            let ran = match ring_room {
                Some(room) => run_with_ring(serve, &room),
                None => run_plain(serve),
            };
            let _ = started.send(ran);
            drop(alive);
        })?;
        start.recv().map_err(io::Error::other)??;
        Ok(Self { commands, load: Arc::default(), unanswered_since })
    }

    pub fn send(&self, command: Command) {
        self.unanswered_since.lock().get_or_insert_with(Instant::now);
        // A loop that has stopped has nothing left to do.
        let _ = self.commands.send(command);
    }

    pub fn is_stuck(&self) -> bool {
        self.unanswered_since.lock().is_some_and(|since| since.elapsed() > LOOP_PATIENCE)
    }

    /// Its connections.
    pub fn load(&self) -> usize {
        self.load.load(Relaxed)
    }

    pub fn serve(
        &self,
        socket: TcpStream,
        handover: Option<Handover>,
        permit: Option<OwnedSemaphorePermit>,
    ) {
        self.load.fetch_add(1, Relaxed);
        let admission = Admission { load: self.load.clone(), _permit: permit };
        self.send(Command::Serve { socket, handover, admission });
    }
}

fn run_with_ring(serve: impl Future<Output = ()>, room: &Semaphore) -> io::Result<()> {
    // Dropping it frees what the kernel may still be using and waits without a deadline, so it is
    // leaked on a panic, or when an operation is stuck on a disk.
    let runtime =
        ManuallyDrop::new(tokio_uring::Runtime::new(tokio_uring::builder().entries(RING_ENTRIES))?);
    if let Err(error) = ring::confine_workers() {
        tracing::debug!(%error, "the ring's workers may run on any CPU");
    }
    runtime.block_on(serve);
    if let Ok(_every_entry) = room.try_acquire_many(RING_ENTRIES) {
        drop(ManuallyDrop::into_inner(runtime));
    }
    Ok(())
}

fn run_plain(serve: impl Future<Output = ()>) -> io::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    tokio::task::LocalSet::new().block_on(&runtime, serve);
    Ok(())
}

impl Core {
    async fn serve(
        self: Rc<Self>,
        mut inbox: mpsc::UnboundedReceiver<Command>,
        unanswered: Unanswered,
    ) {
        let wakes = Rc::new(LaneWakes::start());
        let is_empty = |core: &Self| core.entries.borrow().is_empty();
        while let Some(command) = inbox.recv().await {
            unanswered.lock().take();
            match command {
                Command::Serve { socket, handover, admission } => {
                    self.admit(socket, handover, admission, wakes.clone());
                    continue;
                }
                Command::SetMode(mode) => self.mode.set(mode),
                Command::HandOver(succession) => {
                    self.mode.set(Mode::HandingOver);
                    self.succession.replace(Some(succession));
                    self.when(is_empty, |core| drop(core.succession.take()));
                }
                Command::WakeAll => {}
                Command::Ping => continue,
                Command::TellWhenQuiet(tell) => {
                    self.when(|core| core.busy_entries.get() == 0, |_| drop(tell));
                }
                Command::CloseAll(tell) => {
                    self.closing.set(true);
                    self.when(is_empty, |_| drop(tell));
                }
                Command::Stop => return,
            }
            self.entries.borrow().iter().flat_map(|(_, waker)| waker).for_each(Waker::wake_by_ref);
        }
    }

    fn when(self: &Rc<Self>, holds: fn(&Self) -> bool, then: impl FnOnce(&Self) + 'static) {
        let core = self.clone();
        spawn_local(async move {
            while !holds(&core) {
                core.emptied.notified().await;
            }
            then(&core);
        });
    }

    fn admit(
        self: &Rc<Self>,
        socket: TcpStream,
        handover: Option<Handover>,
        admission: Admission,
        wakes: Rc<LaneWakes>,
    ) {
        let (node, seed, now) =
            (self.shared.resources.node.clone(), fastrand::u32(..), Instant::now());
        let connection = match handover {
            Some(handover) => Connection::resume(node, handover, seed, now),
            None => Connection::new(node, seed, now),
        };
        let entry = LoopEntry::new(self.clone(), admission);
        let span = tracing::warn_span!(
            "connection",
            peer = socket.peer_addr().ok().map(tracing::field::display)
        );
        spawn_local(driver::drive(self.clone(), entry, socket, connection, wakes).instrument(span));
    }
}
