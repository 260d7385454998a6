//! The new process's side of a takeover: its dealings with its predecessor.

use std::collections::HashMap;
use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use futures_util::{Stream, stream};
use tokio::time::timeout;
use tracing::{info, warn};

use super::{ADMIN, CONTROL, LOCK, SHUFFLE, Step, Terms, VERSIONS, next_step, out_of_order};
use crate::engine::PassedConnection;
use crate::limits::service::{CONTROL_LINE_BYTES_MAX, STOP_STAGE_DEADLINE, TAKEOVER_LOAD_DEADLINE};
use crate::service::channel::{self, Receiver, Sender};
use crate::service::control::{Request, into_result};
use crate::service::listen::Listeners;
use crate::service::state_dir::connect_control;
use crate::shuffle::Disks;
use crate::shuffle::store::Change;

pub struct Predecessor {
    sender: Sender,
    receiver: Receiver,
    terms: Terms,
}

pub struct Inheritance {
    pub lock: OwnedFd,
    pub listeners: Listeners,
    pub journal: Vec<Change>,
}

/// Tells the predecessor, if it is still there, that this process is stopping on purpose.
pub struct Farewell(Sender);

impl Farewell {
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
        sender.send(&Request::Takeover { versions: VERSIONS.into() }).await?;
        let reply = timeout(TAKEOVER_LOAD_DEADLINE, receiver.receive(CONTROL_LINE_BYTES_MAX));
        let reply = into_result(reply.await??).map_err(io::Error::other)?;
        let terms: Terms = serde_json::from_value(reply)?;
        if !VERSIONS.contains(&terms.version) {
            return Err(io::Error::other("the running faro chose a version that was not offered"));
        }
        Ok(Some(Self { sender, receiver, terms }))
    }

    /// Says that this process is ready. On success it alone may write and accept.
    pub async fn inherit(&mut self, disks: &Disks) -> io::Result<Inheritance> {
        // A forgotten flag would otherwise fail every job on the node.
        let is_outside = |dir: &&String| disks.containing(dir.as_ref()).is_none();
        if let Some(dir) = self.terms.dirs.iter().find(is_outside) {
            return Err(io::Error::other(format!(
                "the running faro serves {dir:?}, which is under none of this one's roots; add its \
                 root with --local-dir"
            )));
        }
        timeout(TAKEOVER_LOAD_DEADLINE, self.exchange()).await?
    }

    async fn exchange(&mut self) -> io::Result<Inheritance> {
        self.sender.send(&Step::Ready).await?;
        let mut journal = Vec::new();
        let names = loop {
            match next_step(&mut self.receiver).await? {
                Step::Change { change } => journal.push(change),
                Step::Offer { descriptors } => break descriptors,
                _ => return out_of_order(),
            }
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
            control: take(CONTROL).ok().map(Into::into),
        };
        self.sender.send(&Step::Accept).await?;
        match next_step(&mut self.receiver).await? {
            Step::Go => Ok(Inheritance { lock, listeners, journal }),
            _ => out_of_order(),
        }
    }

    /// The connections that follow, each when its streams have ended.
    pub fn connections(self) -> (impl Stream<Item = PassedConnection> + Send, Farewell) {
        let farewell = Farewell(self.sender.clone());
        let parcels = stream::unfold(self, |mut this| async {
            match next_parcel(&mut this.receiver).await {
                Ok(Some(parcel)) => return Some((parcel, this)),
                Ok(None) => {
                    let _ = this.sender.send(&Step::Done).await;
                    info!("the predecessor has passed its last connection");
                }
                Err(error) => warn!(%error, "the predecessor ended with connections left"),
            }
            // The farewell shares the socket, and must not leave the predecessor waiting to write.
            this.receiver.shut_down();
            None
        });
        (parcels, farewell)
    }
}

async fn next_parcel(receiver: &mut Receiver) -> io::Result<Option<PassedConnection>> {
    match next_step(receiver).await? {
        Step::Connection { held, app_id } => {
            let socket = receiver.descriptor()?.into();
            let held = BASE64_STANDARD.decode(held).map_err(io::Error::other)?;
            Ok(Some(PassedConnection { socket, held, app_id }))
        }
        Step::End => Ok(None),
        _ => out_of_order(),
    }
}
