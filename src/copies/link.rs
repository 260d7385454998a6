//! Asking a peer, and what can go wrong with that.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::Peering;
use crate::auth::{ClientAuth, PEER_ID};
use crate::client::{Client, Error, ErrorKind};
use crate::engine::crash_point;
use crate::limits::client::QUOTED_CHARS_MAX;
use crate::limits::evacuation::{PEER_BYTES_PER_SECOND_MIN, PEER_PATIENCE, PEER_REQUEST_PATIENCE};
use crate::shuffle::ReadError;
use crate::wire::{Message, PeerReply, PeerRequest};

pub const WRONG_SECRET: &str = "it does not accept this node: check that both have the same \
                                --peer-secret-file, and the same settings for TLS";

const PING_INTERVAL: Duration = Duration::from_secs(1);

/// Why an executor was not copied, this time.
#[derive(Debug, PartialEq, Eq)]
pub enum Setback {
    /// This node cannot read it.
    Here(String),
    /// The peer does not want it.
    Declined(String),
    /// Another try with the same peer may succeed.
    Failed(String),
    /// The peer takes no executor at all.
    Down(String),
}

impl From<ReadError> for Setback {
    fn from(error: ReadError) -> Self {
        Self::Here(error.to_string())
    }
}

impl From<Error> for Setback {
    fn from(error: Error) -> Self {
        match error.kind() {
            ErrorKind::Authentication => Self::Down(WRONG_SECRET.into()),
            ErrorKind::Closed | ErrorKind::Refused => Self::Failed(error.to_string()),
            _ => Self::Down(error.to_string()),
        }
    }
}

/// A client that tries nothing twice. With no `patience`, its caller bounds each wait.
pub fn client(
    address: SocketAddr,
    app_id: &str,
    auth: ClientAuth,
    patience: Option<Duration>,
) -> Result<Client, Error> {
    let builder = Client::builder(address.to_string(), app_id).auth(auth).max_retries(0);
    builder.timeout(patience.unwrap_or_default()).build()
}

pub struct Link {
    requests: Client,
    /// A connection of their own, so that they do not queue behind large requests.
    pings: Client,
    replies: AtomicU64,
    own_id: u64,
}

impl Link {
    pub fn new(peering: &Peering, address: SocketAddr) -> Result<Self, Setback> {
        let requests =
            client(address, PEER_ID, peering.auth.as_peer(peering.secret.clone()), None)?;
        Ok(Self {
            pings: requests.with_own_pool(),
            requests,
            replies: AtomicU64::new(0),
            own_id: peering.id,
        })
    }

    pub async fn ping(&self) -> Result<(), Setback> {
        ask(&self.pings, PeerRequest::Ping { sender: self.own_id }, PEER_PATIENCE).await.map(drop)
    }

    /// Returns when the peer has stopped answering. One that is being replaced has not.
    pub async fn lost(&self) -> Setback {
        loop {
            // On a link that the copy itself saturates, a ping can be slow.
            let replies = self.replies.load(Relaxed);
            if let Err(setback @ Setback::Down(_)) = self.ping().await
                && replies == self.replies.load(Relaxed)
            {
                return setback;
            }
            sleep(PING_INTERVAL).await;
        }
    }

    /// `bytes` is how much the request has the peer copy.
    pub async fn ask(&self, request: PeerRequest, bytes: u64) -> Result<PeerReply, Setback> {
        let patience =
            PEER_REQUEST_PATIENCE + Duration::from_secs(bytes / PEER_BYTES_PER_SECOND_MIN);
        let reply = ask(&self.requests, request, patience).await;
        self.replies.fetch_add(1, Relaxed);
        crash_point();
        reply
    }

    /// For a request whose only good answer is that it is done.
    pub async fn have_done(&self, request: PeerRequest, bytes: u64) -> Result<(), Setback> {
        (self.ask(request, bytes).await? == PeerReply::Done).then_some(()).ok_or_else(misfit)
    }
}

pub fn misfit() -> Setback {
    Setback::Down("its reply does not answer the request".into())
}

async fn ask(
    client: &Client,
    request: PeerRequest,
    patience: Duration,
) -> Result<PeerReply, Setback> {
    let reply = timeout(patience, client.call(&Message::Peer(request))).await;
    let reply =
        reply.map_err(|_| Setback::Down(format!("it did not answer in {patience:?}")))??;
    match PeerReply::decode(&reply).map_err(|_| misfit())? {
        PeerReply::Declined(why) => {
            Err(Setback::Declined(why.chars().take(QUOTED_CHARS_MAX).collect()))
        }
        reply => Ok(reply),
    }
}
