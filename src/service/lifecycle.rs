//! From serving to stopped, by a drain or by giving way to a successor.

use std::os::fd::OwnedFd;
use std::pin::Pin;
use std::sync::Arc;

use futures_util::future::join;
use futures_util::stream::{self, BoxStream, SelectAll, StreamExt};
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::sync::oneshot;
use tokio::task::JoinSet;
use tokio::time::{Sleep, sleep, timeout};
use tracing::{info, warn};

use super::listen::Listeners;
use super::start::Base;
use super::takeover::{Farewell, Outcome, Successor};
use super::upkeep::sweeper;
use super::{Node, Phase, ServiceError, expiry};
use crate::engine::PassedConnection;
use crate::limits::service::ADMIN_LINGER;
use crate::shuffle::store::Change;

pub enum Command {
    /// Finish the open streams, then stop.
    Drain,
    ReloadTls,
    /// A successor is ready.
    GiveWay(Box<Successor>),
}

type Commands = UnboundedReceiver<Command>;
type Parcels = SelectAll<BoxStream<'static, PassedConnection>>;

pub(super) struct Running<'a> {
    pub base: &'a Base,
    pub node: Arc<Node>,
    /// Absent once a successor has it.
    pub lock: Option<OwnedFd>,
    /// Absent once this process can no longer come to serve.
    pub listeners: Option<Listeners>,
    pub doors: JoinSet<()>,
    /// Connections that another engine has finished with.
    pub arrivals: Parcels,
    pub farewell: Option<Farewell>,
}

impl Running<'_> {
    pub async fn run(mut self, commands: &mut Commands) -> Result<(), ServiceError> {
        let outcome = self.serve_to_the_end(commands).await;
        self.stop().await;
        outcome
    }

    async fn serve_to_the_end(&mut self, commands: &mut Commands) -> Result<(), ServiceError> {
        while let Some(successor) = self.serve(commands).await? {
            if !self.give_way(successor, commands).await? {
                break;
            }
        }
        Ok(())
    }

    /// Returns after a drain, or with a successor that has taken the listeners.
    async fn serve(&mut self, commands: &mut Commands) -> Result<Option<Successor>, ServiceError> {
        let Self { base, node, arrivals, farewell, .. } = self;
        let (Some(lock), Some(listeners)) = (&self.lock, &self.listeners) else { return Ok(None) };
        let (shuffle, admin) = (listeners.shuffle.local_addr()?, listeners.admin.local_addr()?);
        base.status.send_modify(|status| {
            status.phase = Phase::Serving;
            status.node = Some(node.clone());
            status.addresses = Some((shuffle, admin));
        });
        base.supervisor.ready();
        info!(%shuffle, %admin, "listening");

        let adopting = arrivals.for_each(async |parcel| node.engine.adopt(parcel));
        let background = async {
            let expiring = expiry::run(node, base.settings.expiry_interval);
            let relieving = node.engine.relieve_shortages(&listeners.shuffle);
            let accepting = join(node.engine.accept(&listeners.shuffle), relieving);
            let sweeping = sweeper::run(node, &base.settings);
            tokio::join!(accepting, adopting, expiring, sweeping, node.warn_of_missing_roots())
        };
        let obeying = async {
            loop {
                match commands.recv().await {
                    Some(Command::ReloadTls) => node.reload_tls(),
                    Some(Command::GiveWay(successor)) => {
                        if let Some(successor) = successor.offer(lock, listeners).await {
                            return Some(successor);
                        }
                    }
                    Some(Command::Drain) | None => break,
                }
            }
            if let Some(farewell) = farewell.take() {
                farewell.send().await;
            }
            drain(base, node, commands).await;
            None
        };
        tokio::select! {
            successor = obeying => Ok(successor),
            _ = background => unreachable!("expiry never ends"),
        }
    }

    /// Passes each connection on when its streams have ended. Returns whether the successor died
    /// meanwhile, so that this process serves again.
    async fn give_way(
        &mut self,
        mut successor: Successor,
        commands: &mut Commands,
    ) -> Result<bool, ServiceError> {
        info!(successor = successor.pid, "handing over");
        self.base.enter(Phase::HandingOver);
        successor.pid.inspect(|pid| self.base.supervisor.succeeded_by(*pid));
        self.lock = None;
        self.doors.abort_all();

        // Those that are still to come from a predecessor go straight on.
        let mut parcels = std::mem::take(&mut self.arrivals);
        let mut own = self.node.engine.hand_over();
        parcels.push(stream::poll_fn(move |context| own.poll_recv(context)).boxed());
        let mut grace = Box::pin(sleep(self.base.settings.grace));
        let mut unsent = None;
        let outcome = tokio::select! {
            outcome = successor.pass(&mut parcels, &mut unsent) => outcome,
            () = &mut grace => {
                warn!("the grace period is over; closing the connections that are left");
                Outcome::Done
            }
        };
        let journal = std::mem::take(&mut successor.journal);
        drop(successor);

        let mut missed = std::iter::from_fn(|| commands.try_recv().ok());
        let must_stop = missed.any(|command| matches!(command, Command::Drain));
        // The lock is free only if nobody else serves: the successor may itself have given way.
        if outcome == Outcome::Lost
            && !must_stop
            && let Ok(lock) = self.base.state_dir.lock().await
        {
            warn!("the successor died; serving again");
            self.lock = Some(lock);
            parcels.push(stream::iter(unsent).boxed());
            self.resume(journal, parcels, grace).await?;
            return Ok(true);
        }
        if outcome != Outcome::Done {
            (self.listeners, _) = (None, unsent);
            tokio::select! {
                _ = parcels.count() => {}
                () = grace => {}
            }
        }
        Ok(false)
    }

    /// Takes over from this process's own engine, with the state as the successor left it.
    async fn resume(
        &mut self,
        journal: Vec<Change>,
        parcels: Parcels,
        grace: Pin<Box<Sleep>>,
    ) -> Result<(), ServiceError> {
        self.base.enter(Phase::Starting);
        let old = std::mem::replace(&mut self.node, self.base.start_node().await?);
        self.node.become_writer(journal).await;
        if let Some(listeners) = &self.listeners {
            self.doors = self.base.open_doors(listeners)?;
        }
        let (over, when_over) = oneshot::channel::<()>();
        self.arrivals.push(parcels.take_until(when_over).boxed());
        tokio::spawn(async move {
            grace.await;
            old.stop().await;
            drop(over);
        });
        Ok(())
    }

    async fn stop(mut self) {
        self.base.enter(Phase::Stopping);
        if let Some(farewell) = self.farewell.take() {
            farewell.send().await;
        }
        // First, since a thread that is stuck on a disk keeps open whatever the process has at exit.
        self.doors.shutdown().await;
        (self.listeners, self.arrivals) = Default::default();
        let answered = timeout(ADMIN_LINGER, self.base.admin_seats.all_empty());
        let _ = tokio::join!(self.node.stop(), answered);
        self.lock = None;
        info!("stopped");
    }
}

/// The listener stays open and control requests are answered, while new fetches are held.
async fn drain(base: &Base, node: &Node, commands: &mut Commands) {
    let grace = base.settings.grace;
    node.engine.drain();
    base.enter(Phase::Draining);
    base.supervisor.stopping();
    info!(?grace, "draining");
    // Dropping a successor that became ready too late tells it so.
    let refusing = async { while commands.recv().await.is_some() {} };
    tokio::select! {
        () = node.engine.quiet() => {}
        () = refusing => {}
        () = sleep(grace) => warn!("the grace period is over; closing the streams that are left"),
    }
    let cut = node.metrics.open_streams.get() as u64;
    base.status.send_modify(|status| status.cut_streams = Some(cut));
}
