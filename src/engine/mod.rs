//! The acceptor, the core loops and their rings: what gives each connection a socket and a thread.

mod acceptor;
mod core;
mod crash;
mod driver;
mod housekeeping;
mod lane_wakes;
mod loop_host;
mod loop_state;
mod shortages;
pub mod sys;
mod wait_timer;

use std::io;
use std::sync::{Arc, Weak, mpsc as blocking};
use std::time::{Duration, Instant};

use nix::sys::resource::{Resource, getrlimit};
use parking_lot::Mutex;
use tokio::sync::{Semaphore, mpsc, oneshot};

use self::core::{Command, CoreHandle};
pub use self::crash::crash_point;
pub use self::loop_state::PassedConnection;
use self::loop_state::Succession;
use crate::auth::ServerAuth;
use crate::connection::{Mode, Node};
pub use crate::fetch::Transfer;
use crate::fetch::{FetchOptions, Resources};
use crate::lanes::Lanes;
use crate::limits::{Descriptors, LOOPS_MAX};
use crate::metrics::{DiskSample, Metrics};
use crate::rpc::{Mailbox, Shared};
use crate::shuffle::Shuffle;
use crate::state::Store;

/// What the loops run on.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Io {
    /// io_uring where the host allows it, else epoll
    #[default]
    Auto,
    /// Rings read cached blocks, splice larger ones into pipes, and send
    Uring,
    /// No ring: the same work, with a system call for each step
    Epoll,
}

impl Io {
    pub fn name(self) -> &'static str {
        match self {
            Self::Auto => "auto",
            Self::Uring => "uring",
            Self::Epoll => "epoll",
        }
    }
}

pub fn probe_uring() -> Result<(), EngineError> {
    sys::ring::probe().map_err(no_uring)
}

fn no_uring(error: io::Error) -> EngineError {
    let hint = match error.raw_os_error() {
        Some(libc::EPERM | libc::EACCES) => {
            "a seccomp profile or kernel.io_uring_disabled forbids it"
        }
        Some(libc::ENOSYS) => "the kernel is older than 5.1, or a seccomp profile hides it",
        Some(libc::ENOMEM) => "the limit on locked memory, ulimit -l, may be too low",
        Some(libc::EMFILE) => "the limit on open files, ulimit -n, is too low",
        _ => "the kernel may be too old",
    };
    EngineError::NoUring { error, hint }
}

#[derive(Debug, thiserror::Error)]
pub enum EngineError {
    #[error("io_uring is not available: {error}; {hint}")]
    NoUring { error: io::Error, hint: &'static str },
    #[error("cannot start the core loops: {0}")]
    Start(#[from] io::Error),
}

#[derive(Debug, Clone)]
pub struct EngineOptions {
    pub threads: usize,
    pub io: Io,
    pub transfer: Transfer,
    pub read_ahead: bool,
    pub idle_timeout: Duration,
}

pub struct Parts {
    pub shuffle: Arc<Shuffle>,
    pub lanes: Lanes,
    pub store: Store,
    pub auth: Arc<ServerAuth>,
    pub metrics: Arc<Metrics>,
}

struct Running {
    shared: Arc<Shared>,
    cores: Vec<CoreHandle>,
    connection_room: Arc<Semaphore>,
    io: Io,
    /// Disconnects when every loop has stopped.
    loops_alive: Mutex<blocking::Receiver<()>>,
    /// Housekeeping goes on until this is dropped.
    housekeeping: Mutex<Option<blocking::Sender<()>>>,
}

struct Loops {
    cores: Vec<CoreHandle>,
    io: Io,
    alive: blocking::Receiver<()>,
}

impl Loops {
    /// The probe's ring does not promise one for every loop: they share the limits on memory.
    fn start(count: usize, asked: Io, shared: &Arc<Shared>) -> Result<Self, EngineError> {
        let spawn = |io| Self::spawn(count, io, shared);
        let with_rings = || probe_uring().and_then(|()| spawn(Io::Uring).map_err(no_uring));
        let (loops, why) = match (asked != Io::Epoll).then(with_rings) {
            None => (spawn(Io::Epoll)?, "it was asked for".into()),
            Some(Ok(loops)) => (loops, "a ring can be created".into()),
            Some(Err(error)) if asked == Io::Uring => return Err(error),
            Some(Err(error)) => (spawn(Io::Epoll)?, error.to_string()),
        };
        tracing::info!(io = %loops.io.name(), "using {}: {why}", loops.io.name());
        Ok(loops)
    }

    /// If one cannot start, returns once the others have stopped and given back what they held.
    fn spawn(count: usize, io: Io, shared: &Arc<Shared>) -> io::Result<Self> {
        let (living, alive) = blocking::channel();
        let spawn =
            move |index| CoreHandle::spawn(index, shared.clone(), io == Io::Uring, living.clone());
        let cores = (0..count).map(spawn).collect::<Result<_, _>>();
        Ok(Self { cores: cores.inspect_err(|_| _ = alive.recv())?, io, alive })
    }
}

#[derive(Clone)]
pub struct Engine(Arc<Running>);

impl Engine {
    /// Sizes itself by the descriptor limit, so raise that first.
    pub fn start(options: EngineOptions, parts: Parts) -> Result<Self, EngineError> {
        let loops = options.threads.clamp(1, LOOPS_MAX);
        let (limit, _) = getrlimit(Resource::RLIMIT_NOFILE).map_err(io::Error::from)?;
        let descriptors = Descriptors::within(limit as usize, loops, &parts.shuffle.memory);
        parts.shuffle.disks.open_files.set_max(descriptors.cached_files, descriptors.held_files);

        let node = Arc::new(Node::new(parts.shuffle, parts.auth, parts.metrics));
        let fetch_options = FetchOptions {
            transfer: options.transfer,
            read_ahead: options.read_ahead,
            idle_timeout: options.idle_timeout,
            buffer_bytes: node.shuffle.memory.buffers,
            pipes: descriptors.pipes,
        };
        let resources = Resources::new(node, fetch_options);
        let (lanes, store) = (parts.lanes, parts.store);
        let shared = Arc::new(Shared { resources, lanes, store, mailbox: Mailbox::default() });

        let Loops { cores, io, alive } = Loops::start(loops, options.io, &shared)?;
        let engine = Arc::new(Running {
            cores,
            connection_room: Arc::new(Semaphore::new(descriptors.connections)),
            io,
            loops_alive: Mutex::new(alive),
            housekeeping: Mutex::default(),
            shared,
        });
        let weak = Arc::downgrade(&engine);
        let round = move || weak.upgrade().map(|e| housekeeping::go_round(&e.shared, &e.cores));
        *engine.housekeeping.lock() = Some(housekeeping::spawn(round)?);
        let (weak, metrics) = (Arc::downgrade(&engine), engine.shared.metrics());
        metrics.set_io(io.name());
        metrics.connections_max.set(descriptors.connections as i64);
        metrics.pipes_max.set(descriptors.pipes as i64);
        metrics.on_scrape(move |metrics| sample(&weak, metrics));
        Ok(Self(engine))
    }

    /// The back end in use; never `Auto`.
    pub fn io(&self) -> Io {
        self.0.io
    }

    fn tell_all(&self, command: impl Fn() -> Command) {
        self.0.cores.iter().for_each(|core| core.send(command()));
    }

    async fn ask_all(&self, command: fn(oneshot::Sender<()>) -> Command) {
        let ask = |core: &CoreHandle| {
            let (tell, told) = oneshot::channel();
            core.send(command(tell));
            told
        };
        futures_util::future::join_all(self.0.cores.iter().map(ask)).await;
    }

    /// Holds new fetches unanswered. Open streams and control requests go on.
    pub fn drain(&self) {
        self.tell_all(|| Command::SetMode(Mode::Draining));
    }

    /// Returns when no connection has an open stream or anything unsent.
    pub async fn quiet(&self) {
        self.ask_all(Command::TellWhenQuiet).await;
    }

    /// Yields each connection when its streams end, or closes it once they have stood still for
    /// `grace`. The channel ends when no connection is left, so stop accepting first.
    pub fn hand_over(&self, grace: Duration) -> mpsc::UnboundedReceiver<PassedConnection> {
        let (successor, connections) = mpsc::unbounded_channel();
        let succession = Succession { successor, began: Instant::now(), grace };
        self.tell_all(|| Command::HandOver(succession.clone()));
        connections
    }

    /// Sends what can be sent at once, and closes every connection.
    pub async fn close(&self) {
        self.ask_all(Command::CloseAll).await;
    }

    /// Blocks. Stops the loops, then the lanes, leaving behind any thread that outlasts `deadline`.
    pub fn stop(&self, deadline: Duration) {
        let deadline = Instant::now() + deadline;
        self.0.housekeeping.lock().take();
        self.tell_all(|| Command::Stop);
        let _ = self
            .0
            .loops_alive
            .lock()
            .recv_timeout(deadline.saturating_duration_since(Instant::now()));
        self.0.shared.lanes.stop(deadline);
    }

    /// Has every connection look again at what it waits for, as after a disk was fenced.
    pub fn wake_all(&self) {
        self.tell_all(|| Command::WakeAll);
    }

    pub fn shared(&self) -> &Arc<Shared> {
        &self.0.shared
    }

    /// Closes the cached files and pipes that are not in use, for a caller that met `EMFILE`.
    pub fn free_descriptors(&self) {
        self.0.shared.shed();
    }

    pub fn connections(&self) -> usize {
        self.0.cores.iter().map(CoreHandle::load).sum()
    }

    pub fn stuck_loops(&self) -> usize {
        self.0.cores.iter().filter(|core| core.is_stuck()).count()
    }

    pub fn disks(&self) -> impl Iterator<Item = DiskSample<'_>> {
        self.0.shared.shuffle().disks.iter().map(|disk| {
            let load = self.0.shared.lanes.load(disk.id());
            DiskSample {
                root: disk.path(),
                meter: &disk.meter,
                queued: load.queued,
                longest_job: load.longest_wait,
                fenced: disk.is_fenced(),
            }
        })
    }
}

fn sample(engine: &Weak<Running>, metrics: &Metrics) {
    let Some(engine) = engine.upgrade().map(Engine) else { return };
    let (resources, shuffle) = (&engine.0.shared.resources, engine.0.shared.shuffle());
    metrics.connections.set(engine.connections() as i64);
    metrics.data_path.stuck_loops.set(engine.stuck_loops() as i64);
    metrics.data_path.read_ahead_unused_bytes.set(resources.prefetcher.unused_bytes() as i64);
    metrics.pipes_in_use.set(resources.pipes.in_use() as i64);
    metrics.buffer_bytes.set(resources.buffers.bytes_in_use() as i64);
    metrics.open_files.set(shuffle.disks.open_files.get() as i64);
    metrics.executors.set(shuffle.registry.executor_count() as i64);
    metrics.index_cache_bytes.set(shuffle.indexes.bytes() as i64);
    metrics.index_cache_max_bytes.set(shuffle.indexes.budget() as i64);
    metrics.index_cache_loads.inc_by(shuffle.indexes.loads() - metrics.index_cache_loads.get());
    shuffle.merger.sample(&metrics.push);
    metrics.budgets.update(&shuffle.memory, &engine.node().budgets());
    let apps = shuffle.registry.apps();
    metrics.applications.set(apps.len() as i64);
    metrics.set_apps(apps.iter().map(|app| (app.id.as_str(), &app.meter)));
    engine.disks().for_each(|disk| metrics.set_disk(disk));
}
