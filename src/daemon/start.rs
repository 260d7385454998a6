//! The start order: settings, ports, the lock, the state, the engine, and only then clients.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use futures_util::stream::SelectAll;
use tokio::sync::{Semaphore, mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};
use tracing::{info, warn};

use super::command::Command;
use super::control::Control;
use super::lifecycle::Running;
use super::parts::Daemon;
use super::supervisor::Supervisor;
use super::takeover::{Offer, Predecessor};
use crate::limits::RETRY_DELAY;
use crate::limits::service::LOCK_DEADLINE;
use crate::node::effective::EffectiveSettings;
use crate::node::listen::{Activated, ConnectionLimit, Listeners};
use crate::node::settings::Settings;
use crate::node::{Node, Options, ServiceError, Status};
use crate::operator::admin;
use crate::operator::admin::AdminPort;
use crate::operator::control::Shares;
use crate::state::StoreError;
use crate::state::dir::StateDir;

/// A faro that has not started yet.
pub struct Service {
    daemon: Daemon,
    commands: mpsc::UnboundedReceiver<Command>,
    http: BoxFuture<'static, io::Result<()>>,
}

impl Service {
    pub fn new(options: Options) -> Result<Self, ServiceError> {
        let settings = Arc::new(Settings::resolve(options)?);
        let effective = EffectiveSettings::foreseen(&settings)?;
        info!("faro {} is starting with {effective}", env!("CARGO_PKG_VERSION"));
        let status = watch::Sender::default();
        let (sender, commands) = mpsc::unbounded_channel();
        let control = Arc::new(Control {
            access: settings.access.clone(),
            shares: Shares::default(),
            status: status.subscribe(),
            commands: sender,
            takeovers: Arc::new(Semaphore::new(1)),
        });
        let (admin_port, http) = AdminPort::new(admin::routes(status.subscribe()));
        let daemon = Daemon {
            state_dir: Arc::new(StateDir::prepare(settings.state_dir.clone(), settings.port)?),
            supervisor: Supervisor { is_ours: settings.options.is_daemon },
            admin_port,
            control_limit: ConnectionLimit::default(),
            settings,
            status,
            control,
        };
        Ok(Self { daemon, commands, http: Box::pin(http) })
    }

    pub fn commands(&self) -> mpsc::UnboundedSender<Command> {
        self.daemon.control.commands.clone()
    }

    pub fn status(&self) -> watch::Receiver<Status> {
        self.daemon.status.subscribe()
    }

    /// Serves until it has drained or given way. Dropping the future frees the ports and the lock.
    pub async fn run(self) -> Result<(), ServiceError> {
        let Self { daemon, mut commands, http } = self;
        let _answering = JoinSet::from_iter([http]);
        let mut spare = None;
        loop {
            // Nothing is open yet, so a stop need not wait for a start that hangs on a disk.
            let stop =
                async { while !matches!(commands.recv().await, Some(Command::Drain) | None) {} };
            let running = tokio::select! {
                running = daemon.start(spare) => running?,
                () = stop => return Ok(()),
            };
            spare = running.run(&mut commands).await?;
            if spare.is_none() {
                return Ok(());
            }
        }
    }
}

impl Daemon {
    async fn start(&self, spare: Option<Listeners>) -> Result<Running<'_>, ServiceError> {
        if let Some(listeners) = spare {
            return self.stand_by(listeners).await;
        }
        let activated = self.supervisor.activated_sockets().map_err(ServiceError::Activation)?;
        if self.settings.options.takeover {
            match self.take_over().await {
                Ok(Some(running)) => return Ok(running),
                Ok(None) => {
                    let state_dir = &self.state_dir.path;
                    info!(?state_dir, "no faro has this state directory; starting as usual");
                }
                Err(ServiceError::Takeover(error)) if is_disconnection(&error) => {
                    // Only the lock tells a process that has died from one that has given up.
                    let lock =
                        self.state_dir.lock().await.or(Err(ServiceError::Takeover(error)))?;
                    warn!("the running faro ended during the takeover; starting as usual");
                    return self.start_alone(self.bind_when_free(&activated).await?, lock).await;
                }
                Err(error) => return Err(error),
            }
        }
        let listeners = Listeners::bind(&self.settings, activated)?;
        self.start_alone(listeners, self.state_dir.lock().await?).await
    }

    /// Keeps the ports open, so that clients wait in the backlog if the successor ends.
    async fn stand_by(&self, listeners: Listeners) -> Result<Running<'_>, ServiceError> {
        self.status.send_replace(Status::default());
        info!("standing by");
        let lock = loop {
            match self.state_dir.lock().await {
                Err(StoreError::Locked(_)) => {}
                lock => break lock?,
            }
        };
        warn!("the successor has ended; serving again");
        listeners.reopen_admin();
        self.start_alone(listeners, lock).await
    }

    /// A dying process may let go of its ports a little later than of its lock.
    async fn bind_when_free(&self, activated: &Activated) -> Result<Listeners, ServiceError> {
        let deadline = Instant::now() + LOCK_DEADLINE;
        loop {
            match Listeners::bind(&self.settings, activated.try_clone()?) {
                Err(_) if Instant::now() < deadline => sleep(RETRY_DELAY).await,
                bound => return bound,
            }
        }
    }

    async fn start_alone(
        &self,
        mut listeners: Listeners,
        lock: OwnedFd,
    ) -> Result<Running<'_>, ServiceError> {
        listeners.control = self.state_dir.bind_control()?;
        let acceptors = self.spawn_acceptors(&listeners)?;
        self.state_dir.import_former_store();
        let node = self.start_node(None).await?;
        node.become_writer(Vec::new());
        Ok(self.running(node, lock, listeners, acceptors))
    }

    /// `None` if no faro is running.
    async fn take_over(&self) -> Result<Option<Running<'_>>, ServiceError> {
        let (settings, dir) = (&self.settings, &self.state_dir.path);
        let Some(mut predecessor) = Predecessor::ask(dir).await.map_err(ServiceError::Takeover)?
        else {
            return Ok(None);
        };
        let records = predecessor.records().await.map_err(ServiceError::Takeover)?;
        let node = self.start_node(Some(records)).await?;
        let exchange = async {
            let offer = predecessor.negotiate(&node, settings).await;
            let mut offer = offer.map_err(ServiceError::Takeover)?;
            let admin_to_move = offer.listeners.adapt_to(settings)?;
            predecessor.accept().await.map_err(ServiceError::Takeover)?;
            admin_to_move.inspect(|address| offer.listeners.move_admin(*address));
            Ok(offer)
        };
        let Offer { lock, mut listeners, journal } = match exchange.await {
            Ok(offer) => offer,
            Err(error) => {
                // First, since the old process may be holding registrations back.
                drop(predecessor);
                node.stop().await;
                return Err(error);
            }
        };
        node.become_writer(journal);
        if listeners.control.is_none() {
            listeners.control = self.state_dir.bind_control()?;
        }
        let acceptors = self.spawn_acceptors(&listeners)?;
        let (connections, stop_notice) = predecessor.connections(&node);
        let mut running = self.running(node, lock, listeners, acceptors);
        running.arrivals.push(connections.boxed());
        running.stop_notice = Some(stop_notice);
        info!("took over from the running faro");
        Ok(Some(running))
    }

    fn running(
        &self,
        node: Arc<Node>,
        lock: OwnedFd,
        listeners: Listeners,
        acceptors: JoinSet<()>,
    ) -> Running<'_> {
        Running {
            daemon: self,
            node,
            lock: Some(lock),
            listeners: Some(listeners),
            spare: None,
            acceptors,
            arrivals: SelectAll::new(),
            stop_notice: None,
        }
    }
}

fn is_disconnection(error: &io::Error) -> bool {
    use io::ErrorKind::{BrokenPipe, ConnectionReset, UnexpectedEof};
    matches!(error.kind(), BrokenPipe | ConnectionReset | UnexpectedEof)
}
