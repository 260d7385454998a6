//! faro's side of the control socket.

use std::io;
use std::path::Path;
use std::sync::Arc;

use serde_json::{Value, json};
use tokio::net::UnixStream;
use tokio::net::unix::UCred;
use tokio::sync::{Semaphore, mpsc, watch};
use tokio::time::timeout;
use tracing::warn;

use super::shares::{Peer, Share, Shares};
use super::{Access, Caller, Request, operator};
use crate::auth::Secret;
use crate::daemon::Command;
use crate::daemon::takeover::{Successor, Takeover};
use crate::limits::ID_BYTES_MAX;
use crate::limits::service::{CONTROL_LINE_BYTES_MAX, OPERATOR_DEADLINE};
use crate::node::{Node, Phase, Status};
use crate::operator::channel;
use crate::operator::reports::{Activity, NodeReport};
use crate::state::{Change, FenceRecord, SecretRecord, StoreClosed};
use crate::yarn::Yarn;

pub enum Refusal {
    Because(String),
    /// The same request, on a new connection, reaches the faro that serves now.
    Retry,
}

impl From<StoreClosed> for Refusal {
    fn from(_: StoreClosed) -> Self {
        Self::Retry
    }
}

fn refuse<T>(why: impl ToString) -> Result<T, Refusal> {
    Err(Refusal::Because(why.to_string()))
}

/// A success is an object, to which this adds `ok`.
pub(super) fn reply(outcome: Result<Value, Refusal>) -> Value {
    match outcome {
        Ok(mut fields) => {
            fields["ok"] = true.into();
            fields
        }
        Err(Refusal::Because(why)) => json!({"ok": false, "error": why}),
        Err(Refusal::Retry) => {
            json!({"ok": false, "error": StoreClosed.to_string(), "retry": true})
        }
    }
}

pub struct Control {
    pub access: Access,
    pub shares: Shares,
    pub status: watch::Receiver<Status>,
    pub commands: mpsc::UnboundedSender<Command>,
    /// One permit: one takeover at a time.
    pub takeovers: Arc<Semaphore>,
}

impl Control {
    pub async fn serve(self: Arc<Self>, socket: UnixStream) {
        if let Err(error) = self.converse(socket).await {
            tracing::debug!(%error, "a control connection ended");
        }
    }

    async fn converse(&self, socket: UnixStream) -> io::Result<()> {
        let peer = socket.peer_cred()?;
        let (sender, mut receiver) = channel::split(socket);
        // Before anything is read, so that a peer that is turned away holds nothing.
        let _share = match self.admit(&peer).await {
            Ok(share) => share,
            Err(why) => {
                warn!(uid = peer.uid(), why, "refused a peer on the control socket");
                self.status.borrow().node.as_ref().inspect(|n| n.metrics.error("control_refused"));
                return timeout(OPERATOR_DEADLINE, sender.send(&reply(refuse(why)))).await?;
            }
        };
        loop {
            let next = receiver.receive::<Request>(CONTROL_LINE_BYTES_MAX);
            let request = timeout(OPERATOR_DEADLINE, next).await?;
            let kind = request.as_ref().err().map(io::Error::kind);
            let goes_on = kind.is_none_or(|kind| kind == io::ErrorKind::InvalidData);
            let outcome = match request {
                Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => return Ok(()),
                Err(error) => refuse(format_args!("bad request: {error}")),
                Ok(Request::Takeover { versions }) => {
                    match self.begin_takeover(&peer, &versions).await {
                        Ok(takeover) => {
                            sender.send(&reply(Ok(json!(takeover.terms)))).await?;
                            let ready =
                                Successor::await_ready(takeover, peer.pid(), sender, receiver);
                            if let Some(successor) = ready.await {
                                let _ = self.commands.send(Command::GiveWay(Box::new(successor)));
                            }
                            return Ok(());
                        }
                        Err(refusal) => Err(refusal),
                    }
                }
                Ok(Request::Drain) => self.drain(&sender).await?,
                Ok(request) => self.handle(request, Caller::of(&peer)).await,
            };
            timeout(OPERATOR_DEADLINE, sender.send(&reply(outcome))).await??;
            if !goes_on {
                return Ok(());
            }
        }
    }

    async fn admit(&self, credentials: &UCred) -> Result<Share, &'static str> {
        let caller = Caller::of(credentials);
        let peer = match caller.is_owner() {
            true => Peer::Owner { pid: credentials.pid() },
            false => Peer::Guest { uid: credentials.uid() },
        };
        // First, since finding a user's groups may take a while.
        let share = self.shares.take(peer);
        let share =
            share.ok_or("too many connections to the control socket are open; close some")?;
        if !self.access.admits(caller).await {
            return Err("this user may not control faro; see --control-user and --control-group");
        }
        Ok(share)
    }

    /// Waits until the state is loaded.
    pub(super) async fn node(&self) -> Result<Arc<Node>, Refusal> {
        let mut status = self.status.clone();
        let loaded = status.wait_for(|status| status.phase != Phase::Starting).await;
        loaded.ok().and_then(|status| status.node.clone()).ok_or(Refusal::Retry)
    }

    async fn handle(&self, request: Request, caller: Caller) -> Result<Value, Refusal> {
        let node = self.node().await?;
        let status = self.status.borrow().clone();
        let change = match request {
            Request::Status => {
                return operator::report(move || NodeReport::of(&node, &status)).await;
            }
            Request::Activity => {
                return operator::report(move || Activity::of(&node, &status)).await;
            }
            Request::Apps => return operator::apps(&node).await,
            Request::Shuffles => return operator::shuffles(&node).await,
            Request::RemoveApp { app_id, dry_run, force } => {
                return operator::remove_app(&node, app_id, dry_run, force).await;
            }
            Request::Evacuate(order) => {
                let (address, _) = status.addresses.ok_or(Refusal::Retry)?;
                return Ok(json!(node.evacuation.follow(order, address).or_else(refuse)?));
            }
            Request::CancelEvacuation => {
                return Ok(json!({"was_leaving": node.evacuation.cancel(&node)}));
            }
            Request::Fence { dir, undo } => fence(&node, &dir, undo)?,
            Request::SetSecret { app_id, secret } => {
                if app_id.len() > ID_BYTES_MAX {
                    return refuse(format_args!("app_id is longer than {ID_BYTES_MAX} bytes"));
                }
                Secret::new(&secret).or_else(refuse)?;
                Change::put(&SecretRecord { app: app_id, secret })
            }
            Request::RemoveSecret { app_id } => {
                Change::remove(&SecretRecord { app: app_id, secret: String::new() })
            }
            Request::YarnReport(report) => {
                let yarn = Yarn::of(&node)?;
                *yarn.reporter.lock() = Some(caller);
                return yarn.take_report(&node, report).await.map(|()| json!({}));
            }
            Request::YarnCheck => return Yarn::of(&node)?.check().map(|()| json!({})),
            Request::Takeover { .. } | Request::Drain => {
                return refuse("it needs its own connection");
            }
        };
        node.commit(vec![change]).await?;
        Ok(json!({"degraded": node.store.degraded()}))
    }

    async fn begin_takeover(&self, peer: &UCred, versions: &[u32]) -> Result<Takeover, Refusal> {
        if !Caller::of(peer).is_owner() {
            return refuse("only faro's own user or root may take over");
        }
        let node = self.node().await?;
        let status = self.status.borrow().clone();
        if status.phase != Phase::Serving {
            return refuse("the running faro is already on its way out");
        }
        let Ok(permit) = self.takeovers.clone().try_acquire_owned() else {
            return refuse("another takeover is under way");
        };
        Takeover::begin(&node, &status, permit, versions).or_else(refuse)
    }
}

/// Judges the path by its text, since the disk may hang.
fn fence(node: &Node, dir: &Path, undo: bool) -> Result<Change, Refusal> {
    let disks = &node.shuffle.disks;
    let Some(disk) = disks.find(dir) else {
        let roots: Vec<_> = disks.iter().map(|disk| disk.path()).collect();
        return refuse(format_args!("{dir:?} is not one of faro's local directories: {roots:?}"));
    };
    let Some(root) = disks[disk].path().to_str() else {
        return refuse("a directory whose name is not UTF-8 cannot be fenced");
    };
    // Without a trailing slash, so that the record has one key however the root was spelled.
    let record = FenceRecord { dir: Path::new(root).components().collect() };
    Ok(if undo { Change::remove(&record) } else { Change::put(&record) })
}
