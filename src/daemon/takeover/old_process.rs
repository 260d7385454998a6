//! The old process's side of a takeover.

use std::collections::BTreeMap;
use std::io;
use std::mem::take;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;

use futures_util::{FutureExt, Stream, StreamExt};
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::timeout;
use tracing::{info, warn};

use super::promises::Promises;
use super::protocol::{
    ADMIN, CONTROL, LOCK, RELEASE, SHUFFLE, Step, Terms, VERSION, next_step, out_of_order,
};
use crate::engine::PassedConnection;
use crate::limits::service::{TAKEOVER_LOAD_DEADLINE, TAKEOVER_OFFER_DEADLINE};
use crate::node::listen::Listeners;
use crate::node::{Node, Status};
use crate::operator::channel::{Receiver, Sender};
use crate::state::{Snapshot, Store};

/// A takeover that is under way. While it lasts the store keeps a journal; when it ends, a store
/// that was only paused goes on.
pub struct Takeover {
    pub terms: Terms,
    store: Store,
    /// The records when the journal began, until they are sent.
    records: Snapshot,
    _permit: OwnedSemaphorePermit,
}

impl Takeover {
    pub fn begin(
        node: &Node,
        status: &Status,
        permit: OwnedSemaphorePermit,
        offered: &[u32],
    ) -> Result<Self, String> {
        if !offered.contains(&VERSION) {
            return Err(format!(
                "the running faro {RELEASE} hands over in version {VERSION}, and the new one speaks \
                 {offered:?}; stop the one and start the other instead"
            ));
        }
        let mut by_disk = BTreeMap::new();
        for executor in node.shuffle.registry.executors() {
            for (index, dir) in executor.dirs().iter().enumerate() {
                let text = || executor.registration().local_dirs.swap_remove(index);
                by_disk.entry(dir.disk).or_insert_with(text);
            }
        }
        let terms = Terms {
            version: VERSION,
            dirs: by_disk.into_values().collect(),
            promises: Promises::of(node),
            admin_is_activated: status.admin_is_activated,
            node_manager: *node.node_manager.lock(),
            fetched: Some(node.retention.fetched()),
        };
        let records = node.store.start_journal();
        Ok(Self { terms, store: node.store.clone(), records, _permit: permit })
    }
}

impl Drop for Takeover {
    fn drop(&mut self) {
        self.store.end_journal();
        self.store.resume();
    }
}

/// The new process, as the old one sees it.
pub struct Successor {
    takeover: Takeover,
    /// Unknown if it runs in another PID namespace.
    pub pid: Option<u32>,
    sender: Sender,
    receiver: Receiver,
}

/// How the passing of connections ended.
#[derive(PartialEq)]
pub enum Outcome {
    Done,
    /// The successor is stopping on purpose.
    Left,
    /// The successor has probably died.
    Lost,
}

impl Successor {
    pub async fn await_ready(
        mut takeover: Takeover,
        pid: Option<i32>,
        sender: Sender,
        mut receiver: Receiver,
    ) -> Option<Self> {
        let pid = pid.and_then(|pid| pid.try_into().ok()).filter(|pid| *pid != 0);
        info!(pid, "a successor is loading the state");
        let ready = async {
            let Step::SendRecords = next_step(&mut receiver).await? else { return out_of_order() };
            // Registrations go on meanwhile.
            for change in take(&mut takeover.records).all() {
                sender.send(&Step::Change { change }).await?;
            }
            sender.send(&Step::EndOfRecords).await?;
            let Step::Ready = next_step(&mut receiver).await? else { return out_of_order() };
            Ok(())
        };
        let ready = timeout(TAKEOVER_LOAD_DEADLINE, ready).await;
        ready.unwrap_or_else(|late| Err(late.into())).inspect_err(log_failure).ok()?;
        Some(Self { takeover, pid, sender, receiver })
    }

    /// Passes the lock and the listeners. On `Some` the store is closed, and the successor serves.
    pub async fn offer(mut self, lock: &OwnedFd, listeners: &Listeners) -> Option<Self> {
        let offered = timeout(TAKEOVER_OFFER_DEADLINE, self.exchange(lock, listeners)).await;
        offered.unwrap_or_else(|late| Err(late.into())).inspect_err(log_failure).ok()?;
        self.takeover.store.close();
        Some(self)
    }

    async fn exchange(&mut self, lock: &OwnedFd, listeners: &Listeners) -> io::Result<()> {
        // Writes to merged files come to rest with the store.
        self.takeover.store.pause().await;
        let journal = self.takeover.store.end_journal();
        let journal = journal.ok_or(io::Error::other("too much changed while it loaded"))?;
        for change in journal.into_iter().map(Arc::unwrap_or_clone) {
            self.sender.send(&Step::Change { change }).await?;
        }

        let mut passed = vec![
            (LOCK, lock.as_fd()),
            (SHUFFLE, listeners.shuffle.as_fd()),
            (ADMIN, listeners.admin.as_fd()),
        ];
        passed.extend(listeners.control.as_ref().map(|listener| (CONTROL, listener.as_fd())));
        let (descriptors, passed): (_, Vec<_>) =
            passed.into_iter().map(|(name, descriptor)| (name.to_owned(), descriptor)).unzip();
        self.sender.send_with(&Step::Offer { descriptors }, &passed).await?;
        match next_step(&mut self.receiver).await? {
            Step::Accept => self.sender.send(&Step::Go).await,
            _ => out_of_order(),
        }
    }

    /// Passes connections until there are no more. One that could not be passed goes to `unsent`.
    pub async fn pass(
        &mut self,
        connections: &mut (impl Stream<Item = PassedConnection> + Unpin),
        unsent: &mut Option<PassedConnection>,
    ) -> Outcome {
        let Self { sender, receiver, .. } = self;
        let sending = async {
            while let Some(connection) = connections.next().await {
                let PassedConnection { socket, handover } = unsent.insert(connection);
                let step = Step::Connection(handover.clone());
                sender.send_with(&step, &[socket.as_fd()]).await?;
                *unsent = None;
            }
            sender.send(&Step::End).await
        };
        // A send fails when the other side has closed, so its last word decides in every case.
        tokio::select! {
            biased;
            step = next_step(receiver) => match step {
                Ok(Step::Done) => Outcome::Done,
                Ok(Step::Leaving) => Outcome::Left,
                _ => Outcome::Lost,
            },
            never = sending.then(|_: io::Result<()>| std::future::pending()) => never,
        }
    }
}

fn log_failure(error: &io::Error) {
    warn!(%error, "the takeover failed; serving on");
}
