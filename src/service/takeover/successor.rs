//! The old process's side of a takeover: its dealings with its successor.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use futures_util::{FutureExt, Stream, StreamExt};
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::timeout;
use tracing::{info, warn};

use super::{ADMIN, CONTROL, LOCK, SHUFFLE, Step, Terms, VERSIONS, next_step, out_of_order};
use crate::engine::PassedConnection;
use crate::limits::service::{TAKEOVER_LOAD_DEADLINE, TAKEOVER_OFFER_DEADLINE};
use crate::service::Node;
use crate::service::channel::{Receiver, Sender};
use crate::service::listen::Listeners;
use crate::shuffle::store::{Change, Store};

/// The right to take over. While it lasts the store keeps a journal; when it ends, a store that was
/// only paused goes on.
pub struct Turn {
    pub terms: Terms,
    store: Store,
    _permit: OwnedSemaphorePermit,
}

impl Turn {
    pub fn begin(
        node: &Node,
        permit: OwnedSemaphorePermit,
        offered: &[u32],
    ) -> Result<Self, String> {
        let Some(version) = VERSIONS.into_iter().filter(|ours| offered.contains(ours)).max() else {
            return Err(format!(
                "no hand-over version in common: the running faro speaks {VERSIONS:?} and the new \
                 one {offered:?}; stop the one and start the other instead"
            ));
        };
        let mut by_disk = BTreeMap::new();
        for executor in node.shuffle.registry.executors() {
            for (dir, text) in executor.dirs().iter().zip(&executor.registration.local_dirs) {
                by_disk.entry(dir.disk).or_insert_with(|| text.clone());
            }
        }
        let terms = Terms { version, dirs: by_disk.into_values().collect() };
        node.store.start_journal();
        Ok(Self { terms, store: node.store.clone(), _permit: permit })
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        self.store.end_journal();
        self.store.resume();
    }
}

pub struct Successor {
    turn: Turn,
    /// Unknown if it runs in another PID namespace.
    pub pid: Option<u32>,
    sender: Sender,
    receiver: Receiver,
    /// What it was told beyond the file, which is needed again if it dies before writing that.
    pub journal: Vec<Change>,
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
        turn: Turn,
        pid: Option<i32>,
        sender: Sender,
        mut receiver: Receiver,
    ) -> Option<Self> {
        let pid = pid.and_then(|pid| pid.try_into().ok()).filter(|pid| *pid != 0);
        info!(pid, version = turn.terms.version, "a successor is loading the state");
        let ready = async {
            match timeout(TAKEOVER_LOAD_DEADLINE, next_step(&mut receiver)).await?? {
                Step::Ready => Ok(()),
                _ => out_of_order(),
            }
        };
        ready.await.inspect_err(log_failure).ok()?;
        Some(Self { turn, pid, sender, receiver, journal: Vec::new() })
    }

    /// Passes the lock and the listeners. On `Some` the store is closed, and the successor serves.
    pub async fn offer(mut self, lock: &OwnedFd, listeners: &Listeners) -> Option<Self> {
        let offered = timeout(TAKEOVER_OFFER_DEADLINE, self.exchange(lock, listeners)).await;
        offered.unwrap_or_else(|late| Err(late.into())).inspect_err(log_failure).ok()?;
        self.turn.store.close();
        Some(self)
    }

    async fn exchange(&mut self, lock: &OwnedFd, listeners: &Listeners) -> io::Result<()> {
        // Writes to merged files come to rest with the store.
        self.turn.store.pause().await;
        let journal = self.turn.store.end_journal();
        let journal = journal.ok_or(io::Error::other("too many changes are not on disk"))?;
        self.journal = journal.into_iter().map(Arc::unwrap_or_clone).collect();
        for change in &self.journal {
            self.sender.send(&Step::Change { change: change.clone() }).await?;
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
        parcels: &mut (impl Stream<Item = PassedConnection> + Unpin),
        unsent: &mut Option<PassedConnection>,
    ) -> Outcome {
        let Self { sender, receiver, .. } = self;
        let sending = async {
            while let Some(parcel) = parcels.next().await {
                let PassedConnection { socket, held, app_id } = unsent.insert(parcel);
                let held = BASE64_STANDARD.encode(held);
                let step = Step::Connection { held, app_id: app_id.clone() };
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
