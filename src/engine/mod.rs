//! The acceptor, the loops and their rings: what gives each connection a socket and a thread.

mod acceptor;
mod core;
mod crash;
mod errand;
mod host;
mod housekeeping;
mod inbox;
mod linger;
mod link;
mod loops;
mod mail;
mod peer;
mod round;
mod shortages;
pub mod sys;
mod thread;
mod thread_host;
mod turns;
mod wait_timer;
mod watchdog;

use std::io;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use nix::sys::resource::{Resource, getrlimit};
use tokio::sync::{Semaphore, mpsc, oneshot};

pub use self::crash::crash_point;
use self::housekeeping::Housekeeping;
pub use self::link::Link;
use self::loops::Loops;
pub use self::mail::{Admission, Mail, PassedConnection, Succession};
#[cfg(feature = "internals")]
pub use self::{core::Core, errand::*, host::*, watchdog::Watch};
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
use crate::sync::Mutex;

/// What the loops run on.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Io {
    /// io_uring where the host allows it, else epoll
    #[default]
    Auto,
    /// Each loop waits, receives, reads small blocks and sends through its ring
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
    loops: Loops,
    link: Arc<Link>,
    connection_room: Arc<Semaphore>,
    io: Io,
    housekeeping: Mutex<Option<Housekeeping>>,
}

/// The probe's ring does not promise one for every loop: they share the limits on memory.
fn start_loops(
    asked: Io,
    start: impl Fn(bool) -> io::Result<Loops>,
) -> Result<(Loops, Io), EngineError> {
    let with_rings = || probe_uring().and_then(|()| start(true).map_err(no_uring));
    let (loops, io, why) = match (asked != Io::Epoll).then(with_rings) {
        None => (start(false)?, Io::Epoll, "it was asked for".into()),
        Some(Ok(loops)) => (loops, Io::Uring, "a ring can be created".into()),
        Some(Err(error)) if asked == Io::Uring => return Err(error),
        Some(Err(error)) => (start(false)?, Io::Epoll, error.to_string()),
    };
    tracing::info!(io = %io.name(), "using {}: {why}", io.name());
    Ok((loops, io))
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
            pipe_bytes: descriptors.pipe_bytes,
            loops,
        };
        let resources = Resources::new(node, fetch_options);
        let (lanes, store) = (parts.lanes, parts.store);
        let shared = Arc::new(Shared { resources, lanes, store, mailbox: Mailbox::default() });

        let (housekeeping, link) = (Housekeeping::start()?, Link::new(Instant::now()));
        let start =
            |with_ring| Loops::start(&shared, &link, with_ring, housekeeping.runtime.clone());
        let (loops, io) = start_loops(options.io, start)?;
        let connection_room = Arc::new(Semaphore::new(descriptors.connections));
        let engine = Arc::new(Running {
            shared,
            loops,
            link,
            connection_room,
            io,
            housekeeping: Mutex::default(),
        });
        let weak = Arc::downgrade(&engine);
        housekeeping.repeat(move || {
            let engine = weak.upgrade()?;
            housekeeping::go_round(&engine.shared);
            engine.loops.handles.iter().for_each(|handle| handle.inbox.send_sweep());
            Some(())
        });
        *engine.housekeeping.lock() = Some(housekeeping);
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

    async fn ask_all(&self, mail: fn(oneshot::Sender<()>) -> Mail) {
        let answers = self.0.loops.handles.iter().map(|handle| {
            let (tell, told) = oneshot::channel();
            handle.inbox.send(mail(tell));
            told
        });
        futures_util::future::join_all(answers).await;
    }

    /// Holds new fetches unanswered. Open streams and control requests go on.
    pub fn drain(&self) {
        self.0.loops.tell_all(|| Mail::SetMode(Mode::Draining));
    }

    /// Returns when no connection has an open stream or anything unsent.
    pub async fn quiet(&self) {
        self.ask_all(Mail::TellWhenQuiet).await;
    }

    /// Yields each connection when its streams end, or closes it once they have stood still for
    /// `grace`. The channel ends when no connection is left, so stop accepting first.
    pub fn hand_over(&self, grace: Duration) -> mpsc::UnboundedReceiver<PassedConnection> {
        let (successor, connections) = mpsc::unbounded_channel();
        let succession = Succession { successor, began: Instant::now(), grace };
        self.0.loops.tell_all(|| Mail::HandOver(succession.clone()));
        connections
    }

    /// Sends what can be sent at once, and closes every connection.
    pub async fn close(&self) {
        self.ask_all(Mail::CloseAll).await;
    }

    /// Blocks. Stops the loops, then the lanes, leaving behind any thread that outlasts `deadline`.
    pub fn stop(&self, deadline: Duration) {
        let deadline = Instant::now() + deadline;
        self.0.loops.stop();
        let _ = self
            .0
            .loops
            .alive
            .lock()
            .recv_timeout(deadline.saturating_duration_since(Instant::now()));
        self.0.housekeeping.lock().take();
        self.0.shared.lanes.stop(deadline);
    }

    /// Has every connection look again at what it waits for, as after a disk was fenced.
    pub fn wake_all(&self) {
        self.0.loops.tell_all(|| Mail::WakeAll);
    }

    pub fn shared(&self) -> &Arc<Shared> {
        &self.0.shared
    }

    /// Closes the cached files and pipes that are not in use, for a caller that met `EMFILE`.
    pub fn free_descriptors(&self) {
        self.0.shared.shed();
    }

    pub fn connections(&self) -> usize {
        self.0.loops.handles.iter().map(|handle| handle.load.load(Relaxed)).sum()
    }

    pub fn stuck_loops(&self) -> usize {
        self.0.loops.handles.iter().filter(|handle| handle.inbox.is_stuck()).count()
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
    metrics.data_path.paced_apps.set(engine.0.link.held_apps() as i64);
    metrics.data_path.read_ahead_unused_bytes.set(resources.prefetcher.unused_bytes() as i64);
    metrics.pipes_in_use.set(resources.pipes_in_use() as i64);
    metrics.buffer_bytes.set(resources.buffer_bytes_in_use() as i64);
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
