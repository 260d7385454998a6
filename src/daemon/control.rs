//! faro's side of the control socket.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::net::UnixStream;
use tokio::net::unix::UCred;
use tokio::sync::{Semaphore, mpsc, watch};
use tokio::time::timeout;
use tracing::warn;

use super::command::Command;
use super::takeover::{Successor, Takeover};
use crate::limits::service::{CONTROL_LINE_BYTES_MAX, OPERATOR_DEADLINE};
use crate::node::access::{Access, Caller};
use crate::node::{Node, Phase, Status};
use crate::operator::channel::{self, Sender};
use crate::operator::control::{Peer, Refusal, Request, Share, Shares, answer, refuse};
use crate::operator::reports::DrainReport;
use crate::state::StoreClosed;

const DRAIN_PROGRESS_INTERVAL: Duration = Duration::from_secs(1);

/// A success is an object, to which this adds `ok`.
fn reply(outcome: Result<Value, Refusal>) -> Value {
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
    async fn node(&self) -> Result<Arc<Node>, Refusal> {
        let mut status = self.status.clone();
        let loaded = status.wait_for(|status| status.phase != Phase::Starting).await;
        loaded.ok().and_then(|status| status.node.clone()).ok_or(Refusal::Retry)
    }

    async fn handle(&self, request: Request, caller: Caller) -> Result<Value, Refusal> {
        let node = self.node().await?;
        let status = self.status.borrow().clone();
        answer(node, status, request, caller).await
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

    /// Starts a drain and reports on it until it is over. The result is the last line.
    async fn drain(&self, sender: &Sender) -> io::Result<Result<Value, Refusal>> {
        let node = match self.node().await {
            Ok(node) => node,
            Err(refusal) => return Ok(Err(refusal)),
        };
        let mut status = self.status.clone();
        if status.borrow().phase == Phase::Serving {
            let _ = self.commands.send(Command::Drain);
            let _ = status.wait_for(|status| status.phase != Phase::Serving).await;
        }
        loop {
            let now = status.borrow_and_update().clone();
            let line = json!(DrainReport {
                pid: std::process::id(),
                phase: now.phase.name().into(),
                open_streams: node.metrics.open_streams.get() as u64,
                cut_streams: now.cut_streams.unwrap_or_default(),
            });
            match now.phase {
                Phase::Draining => {}
                Phase::Stopping if now.cut_streams.is_some() => return Ok(Ok(line)),
                // The node is now its successor's to drain.
                _ => return Ok(Err(Refusal::Retry)),
            }
            timeout(OPERATOR_DEADLINE, sender.send(&reply(Ok(line)))).await??;
            if let Ok(Err(_)) = timeout(DRAIN_PROGRESS_INTERVAL, status.changed()).await {
                return Ok(Err(Refusal::Retry));
            }
        }
    }
}
