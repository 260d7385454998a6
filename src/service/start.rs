//! The start order: settings, ports, the lock, the state, the engine, and only then clients.

use std::os::fd::OwnedFd;
use std::sync::Arc;

use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use futures_util::stream::SelectAll;
use tokio::net::{TcpListener, TcpStream, UnixListener};
use tokio::sync::{Semaphore, mpsc, watch};
use tokio::task::JoinSet;
use tracing::{info, warn};

use super::admin_port::AdminConnections;
use super::control::Control;
use super::lifecycle::{Command, Running};
use super::listen::{Listeners, Seats};
use super::settings::{Options, Settings};
use super::state_dir::StateDir;
use super::supervisor::Supervisor;
use super::takeover::{Inheritance, Predecessor};
use super::yarn::Yarn;
use super::{Node, Phase, ServiceError, Status};

/// Answers one connection to the admin port.
pub type Admin = fn(TcpStream, watch::Receiver<Status>) -> BoxFuture<'static, ()>;

/// A faro that has not started yet.
pub struct Service {
    base: Base,
    commands: mpsc::UnboundedReceiver<Command>,
}

/// What lasts as long as the process, whichever node runs.
pub(super) struct Base {
    pub settings: Arc<Settings>,
    pub state_dir: StateDir,
    pub supervisor: Supervisor,
    pub status: watch::Sender<Status>,
    pub admin_seats: AdminConnections,
    control_seats: Seats,
    control: Arc<Control>,
    admin: Admin,
}

impl Service {
    pub fn new(options: Options, admin: Admin) -> Result<Self, ServiceError> {
        let settings = Arc::new(Settings::resolve(options)?);
        let status = watch::Sender::default();
        let (sender, commands) = mpsc::unbounded_channel();
        let control = Arc::new(Control {
            access: settings.access.clone(),
            status: status.subscribe(),
            commands: sender,
            takeovers: Arc::new(Semaphore::new(1)),
        });
        let base = Base {
            state_dir: StateDir::prepare(&settings)?,
            supervisor: Supervisor { is_ours: settings.options.is_daemon },
            admin_seats: AdminConnections::default(),
            control_seats: Seats::default(),
            settings,
            status,
            control,
            admin,
        };
        Ok(Self { base, commands })
    }

    pub fn commands(&self) -> mpsc::UnboundedSender<Command> {
        self.base.control.commands.clone()
    }

    pub fn status(&self) -> watch::Receiver<Status> {
        self.base.status.subscribe()
    }

    /// Serves until it has drained or given way. Dropping the future frees the ports and the lock.
    pub async fn run(self) -> Result<(), ServiceError> {
        let Self { base, mut commands } = self;
        // Nothing is open yet, so a stop need not wait for a start that hangs on a disk.
        let stop = async { while !matches!(commands.recv().await, Some(Command::Drain) | None) {} };
        let running = tokio::select! {
            running = base.start() => running?,
            () = stop => return Ok(()),
        };
        running.run(&mut commands).await
    }
}

impl Base {
    async fn start(&self) -> Result<Running<'_>, ServiceError> {
        let activated = self.supervisor.activated_sockets().map_err(ServiceError::Activation)?;
        if self.settings.options.takeover {
            match Predecessor::ask(&self.state_dir.path).await.map_err(ServiceError::Takeover)? {
                Some(predecessor) => return self.take_over(predecessor).await,
                None => info!("no faro is running, so there is nothing to take over"),
            }
        }
        let mut listeners = Listeners::bind(&self.settings, activated)?;
        let lock = self.state_dir.lock().await?;
        listeners.control = self.state_dir.bind_control()?;
        let doors = self.open_doors(&listeners)?;
        let node = self.start_node().await?;
        node.become_writer(Vec::new()).await;
        Ok(self.running(node, lock, listeners, doors))
    }

    async fn take_over(&self, mut predecessor: Predecessor) -> Result<Running<'_>, ServiceError> {
        let node = self.start_node().await?;
        node.yarn.as_ref().map_or(Ok(()), Yarn::serves_all).map_err(ServiceError::Takeover)?;
        let Inheritance { lock, mut listeners, journal } =
            predecessor.inherit(&node.shuffle.disks).await.map_err(ServiceError::Takeover)?;
        node.become_writer(journal).await;
        if listeners.control.is_none() {
            listeners.control = self.state_dir.bind_control()?;
        }
        let port = listeners.shuffle.local_addr()?.port();
        if self.settings.options.port.is_some_and(|asked| ![0, port].contains(&asked)) {
            warn!(port, "a takeover keeps the running faro's addresses; restart to change them");
        }
        let doors = self.open_doors(&listeners)?;
        let mut running = self.running(node, lock, listeners, doors);
        let (parcels, farewell) = predecessor.connections();
        running.arrivals.push(parcels.boxed());
        running.farewell = Some(farewell);
        info!("took over from the running faro");
        Ok(running)
    }

    fn running(
        &self,
        node: Arc<Node>,
        lock: OwnedFd,
        listeners: Listeners,
        doors: JoinSet<()>,
    ) -> Running<'_> {
        Running {
            base: self,
            node,
            lock: Some(lock),
            listeners: Some(listeners),
            doors,
            arrivals: SelectAll::new(),
            farewell: None,
        }
    }

    pub async fn start_node(&self) -> Result<Arc<Node>, ServiceError> {
        let (settings, state_dir) = (self.settings.clone(), self.state_dir.path.clone());
        let started = tokio::task::spawn_blocking(move || Node::start(&settings, &state_dir)).await;
        Ok(Arc::new(started.map_err(std::io::Error::other)??))
    }

    /// Accepts on the admin port and the control socket until the result is dropped.
    pub fn open_doors(&self, listeners: &Listeners) -> Result<JoinSet<()>, ServiceError> {
        let mut doors = JoinSet::new();
        let listener = TcpListener::from_std(listeners.admin.try_clone()?)?;
        let (seats, admin, status) =
            (self.admin_seats.clone(), self.admin, self.status.subscribe());
        doors.spawn(async move {
            seats.serve(listener, move |socket| admin(socket, status.clone())).await;
        });
        if let Some(listener) = &listeners.control {
            self.state_dir.share_control(self.settings.access.names_anyone());
            listener.set_nonblocking(true)?;
            let listener = UnixListener::from_std(listener.try_clone()?)?;
            let (seats, control) = (self.control_seats.clone(), self.control.clone());
            doors.spawn(async move {
                seats
                    .serve(|| async { Ok(control.clone().serve(listener.accept().await?.0)) })
                    .await;
            });
        }
        Ok(doors)
    }

    pub fn enter(&self, phase: Phase) {
        self.status.send_modify(|status| status.phase = phase);
    }
}
