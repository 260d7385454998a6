//! The new process's side of a takeover.

use std::collections::HashMap;
use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::Arc;

use futures_util::{Stream, stream};
use serde_json::Value;
use tokio::time::{sleep, timeout};
use tracing::{info, warn};

use super::promises::{Difference, Promises, objection};
use super::protocol::{
    ADMIN, CONTROL, LOCK, RELEASE, SHUFFLE, Step, Terms, VERSIONS_TAKEN, next_step, out_of_order,
};
use crate::engine::PassedConnection;
use crate::limits::RETRY_DELAY;
use crate::limits::service::{CONTROL_LINE_BYTES_MAX, STOP_STAGE_DEADLINE, TAKEOVER_LOAD_DEADLINE};
use crate::node::listen::Listeners;
use crate::node::settings::Settings;
use crate::node::{Node, Promise};
use crate::operator::channel::{self, Receiver, Sender};
use crate::operator::control::{Request, ask, into_result};
use crate::state::Change;
use crate::state::dir::connect_control;
use crate::yarn::Yarn;

/// The old process, as the new one sees it.
pub struct Predecessor {
    sender: Sender,
    receiver: Receiver,
    terms: Terms,
}

/// What the old process offers. None of it may be used before [`Predecessor::accept`].
pub struct Offer {
    pub lock: OwnedFd,
    pub listeners: Listeners,
    pub journal: Vec<Change>,
}

/// Tells the predecessor, if it is still there, that this process is stopping on purpose.
pub struct StopNotice(Sender);

impl StopNotice {
    pub async fn send(self) {
        let _ = timeout(STOP_STAGE_DEADLINE, self.0.send(&Step::Leaving)).await;
    }
}

impl Predecessor {
    /// Asks to take over, or returns `None` if no faro is running. Load the state only after this.
    pub async fn ask(state_dir: &Path) -> io::Result<Option<Self>> {
        use io::ErrorKind::{ConnectionRefused, NotFound};
        let (sender, mut receiver) = match connect_control(state_dir).await {
            Ok(socket) => channel::split(socket),
            Err(error) if matches!(error.kind(), NotFound | ConnectionRefused) => return Ok(None),
            Err(error) => return Err(error),
        };
        info!("asking the running faro to hand over");
        // A refusal may come before the request is read.
        let _ = sender.send(&Request::Takeover { versions: VERSIONS_TAKEN.into() }).await;
        let reply = timeout(TAKEOVER_LOAD_DEADLINE, receiver.receive(CONTROL_LINE_BYTES_MAX));
        let hangs = |_| io::Error::other("the running faro hangs. Kill it, and start faro again");
        let reply = into_result(reply.await.map_err(hangs)??).map_err(io::Error::other)?;
        let version = reply["version"].clone();
        match serde_json::from_value::<Terms>(reply) {
            Ok(terms) if VERSIONS_TAKEN.contains(&terms.version) => {
                Ok(Some(Self { sender, receiver, terms }))
            }
            _ => {
                let status = ask::<Value>(state_dir, &Request::Status).await.unwrap_or_default();
                let running = status["version"].as_str().unwrap_or("of an unknown release");
                Err(io::Error::other(format!(
                    "the running faro {running} speaks a form of hand-over version {version} that \
                     this faro {RELEASE} does not; stop the one and start the other instead"
                )))
            }
        }
    }

    /// All that the old process knows.
    pub async fn records(&mut self) -> io::Result<Vec<Change>> {
        self.sender.send(&Step::SendRecords).await?;
        match self.changes().await? {
            (records, Step::EndOfRecords) => Ok(records),
            _ => out_of_order(),
        }
    }

    /// Also returns the step that follows them.
    async fn changes(&mut self) -> io::Result<(Vec<Change>, Step)> {
        let receiving = async {
            let mut changes = Vec::new();
            loop {
                match next_step(&mut self.receiver).await? {
                    Step::Change { change } => changes.push(change),
                    other => return Ok((changes, other)),
                }
            }
        };
        timeout(TAKEOVER_LOAD_DEADLINE, receiving).await?
    }

    /// Checks that `node` keeps the old process's promises, and then says that it is ready.
    pub async fn negotiate(
        &mut self,
        node: &Node,
        Settings { options, access, .. }: &Settings,
    ) -> io::Result<Offer> {
        node.yarn.as_deref().map_or(Ok(()), Yarn::serves_all)?;
        let has_apps = !self.terms.dirs.is_empty();
        let mut differences = self.terms.promises.differences(&Promises::of(node), has_apps);
        let is_outside = |dir: &&String| node.shuffle.disks.containing(dir.as_ref()).is_none();
        let outside: Vec<_> = self.terms.dirs.iter().filter(is_outside).collect();
        differences.extend(Difference::dropped_roots(&outside));
        if let Some(caller) = node.yarn.as_ref().and(self.terms.node_manager) {
            if access.admits(caller).await {
                // The next takeover may come before the next report.
                *node.node_manager.lock() = Some(caller);
            } else {
                differences.push(Difference::shut_out_node_manager(caller.uid));
            }
        }
        node.retention.note_fetches(self.terms.fetched.take().unwrap_or_default());
        judge(&differences, &options.allowed_changes)?;
        self.receive_offer().await
    }

    async fn receive_offer(&mut self) -> io::Result<Offer> {
        self.sender.send(&Step::Ready).await?;
        let (journal, Step::Offer { descriptors: names }) = self.changes().await? else {
            return out_of_order();
        };
        let passed = names.into_iter().map(|name| Ok((name, self.receiver.descriptor()?)));
        let mut passed = passed.collect::<io::Result<HashMap<_, _>>>()?;
        let mut take = |name| {
            passed.remove(name).ok_or_else(|| io::Error::other(format!("no {name} was passed")))
        };
        let lock = take(LOCK)?;
        let listeners = Listeners {
            shuffle: take(SHUFFLE)?.into(),
            admin: take(ADMIN)?.into(),
            admin_is_activated: self.terms.admin_is_activated,
            control: take(CONTROL).ok().map(Into::into),
        };
        Ok(Offer { lock, listeners, journal })
    }

    /// On success, this process alone may write and accept.
    pub async fn accept(&mut self) -> io::Result<()> {
        self.sender.send(&Step::Accept).await?;
        match timeout(TAKEOVER_LOAD_DEADLINE, next_step(&mut self.receiver)).await?? {
            Step::Go => Ok(()),
            _ => out_of_order(),
        }
    }

    /// The connections that follow, each when its streams have ended.
    pub fn connections(
        self,
        node: &Arc<Node>,
    ) -> (impl Stream<Item = PassedConnection> + Send + use<>, StopNotice) {
        let notice = StopNotice(self.sender.clone());
        let connections = stream::unfold((self, node.clone()), |(mut this, node)| async {
            loop {
                match next_connection(&mut this.receiver).await {
                    Ok(Some(connection)) => return Some((connection, (this, node))),
                    Ok(None) => {
                        let _ = this.sender.send(&Step::Done).await;
                        info!("the predecessor has passed its last connection");
                    }
                    // The connection waits in the socket, even past the old process's exit.
                    Err(error) if error.raw_os_error() == Some(libc::EMFILE) => {
                        node.engine.free_descriptors();
                        sleep(RETRY_DELAY).await;
                        continue;
                    }
                    Err(error) => warn!(%error, "the predecessor ended with connections left"),
                }
                // The notice shares the socket, and must not leave the predecessor waiting to write.
                this.receiver.shut_down();
                return None;
            }
        });
        (connections, notice)
    }
}

fn judge(differences: &[Difference], allowed: &[Promise]) -> io::Result<()> {
    if let Some(objection) = objection(differences, allowed) {
        return Err(io::Error::other(objection));
    }
    for Difference { text, breach } in differences {
        match breach {
            Some((_, harm)) => warn!("{text}, which {harm}; --allow-change allows it"),
            None => info!("{text}"),
        }
    }
    Ok(())
}

async fn next_connection(receiver: &mut Receiver) -> io::Result<Option<PassedConnection>> {
    match next_step(receiver).await? {
        Step::Connection(handover) => {
            Ok(Some(PassedConnection { socket: receiver.descriptor()?.into(), handover }))
        }
        Step::End => Ok(None),
        _ => out_of_order(),
    }
}
