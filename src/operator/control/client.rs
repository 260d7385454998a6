//! The commands' side of the control socket.

use std::io;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::time::timeout;

use super::Request;
use crate::limits::operations::CONTROL_REPLY_BYTES_MAX;
use crate::limits::service::OPERATOR_DEADLINE;
use crate::node::DEFAULT_PORT;
use crate::operator::channel;
use crate::state::dir::{CONTROL_SOCKET, connect_control, usual_places};

#[derive(Debug, thiserror::Error)]
pub enum ControlError {
    #[error(
        "found no running faro in {0:?}; is it running? If it was started with --state-dir or \
         --port, give the same"
    )]
    NotFound(Vec<PathBuf>),
    #[error("cannot reach faro at {}: {error}{}", socket.display(), advice(error))]
    Unreachable { socket: PathBuf, error: io::Error },
    #[error("{0}")]
    Refused(String),
}

impl ControlError {
    /// Whether no faro runs there, as opposed to one that cannot be asked.
    pub fn is_absent(&self) -> bool {
        match self {
            Self::NotFound(_) => true,
            Self::Unreachable { error, .. } => is_absence(error),
            Self::Refused(_) => false,
        }
    }
}

fn is_absence(error: &io::Error) -> bool {
    use io::ErrorKind::{ConnectionRefused, NotADirectory, NotFound};
    matches!(error.kind(), NotFound | NotADirectory | ConnectionRefused)
}

fn advice(error: &io::Error) -> &'static str {
    match error.kind() {
        io::ErrorKind::PermissionDenied => "; run this as faro's user or as root",
        io::ErrorKind::TimedOut => "; it hangs, or its machine is overloaded",
        _ if is_absence(error) => "; is it running?",
        _ => "",
    }
}

/// The state directory of a faro that was started without `--state-dir`. With no `port` it is the
/// one on the default port, or else the packaged service on whatever port it has.
pub async fn find_state_dir(port: Option<u16>) -> Result<PathBuf, ControlError> {
    let places = usual_places(port.unwrap_or(DEFAULT_PORT));
    for dir in &places {
        let is_it = match (connect_control(dir).await, port) {
            (Err(error), _) => error.kind() == io::ErrorKind::PermissionDenied,
            (Ok(_), None) => true,
            (Ok(_), Some(port)) => ask::<Value>(dir, &Request::Status).await?["shuffle_address"]
                .as_str()
                .is_some_and(|address| address.ends_with(&format!(":{port}"))),
        };
        if is_it {
            return Ok(dir.clone());
        }
    }
    Err(ControlError::NotFound(places))
}

/// Sends one request, and returns the reply if it is a success.
pub async fn ask<T: DeserializeOwned>(
    state_dir: &Path,
    request: &impl Serialize,
) -> Result<T, ControlError> {
    Ok(Replies::open(state_dir, request).await?.1)
}

/// The replies to a request that may be answered more than once.
pub struct Replies {
    socket: PathBuf,
    receiver: channel::Receiver,
}

impl Replies {
    /// Also returns the first reply.
    pub async fn open<T: DeserializeOwned>(
        state_dir: &Path,
        request: &impl Serialize,
    ) -> Result<(Self, T), ControlError> {
        let socket = state_dir.join(CONTROL_SOCKET);
        let exchange = async {
            loop {
                let (sender, mut receiver) = channel::split(connect_control(state_dir).await?);
                // A refusal may come before the request is read.
                let _ = sender.send(request).await;
                let reply: Value = receiver.receive(CONTROL_REPLY_BYTES_MAX).await?;
                // That faro has just given way, and the socket now leads to its successor.
                if reply["retry"] != true {
                    return Ok((receiver, reply));
                }
            }
        };
        let (receiver, reply) = in_time(&socket, exchange).await?;
        Ok((Self { socket, receiver }, typed(reply)?))
    }

    pub async fn next<T: DeserializeOwned>(&mut self) -> Result<T, ControlError> {
        typed(in_time(&self.socket, self.receiver.receive(CONTROL_REPLY_BYTES_MAX)).await?)
    }

    /// Waits for faro to close the connection, which a stopping faro does last of all.
    pub async fn ended(mut self) {
        while self.next::<Value>().await.is_ok() {}
    }
}

async fn in_time<T>(
    socket: &Path,
    exchange: impl Future<Output = io::Result<T>>,
) -> Result<T, ControlError> {
    let outcome =
        timeout(OPERATOR_DEADLINE, exchange).await.unwrap_or_else(|late| Err(late.into()));
    outcome.map_err(|error| ControlError::Unreachable { socket: socket.into(), error })
}

fn typed<T: DeserializeOwned>(reply: Value) -> Result<T, ControlError> {
    let reply = into_result(reply).map_err(ControlError::Refused)?;
    T::deserialize(&reply)
        .map_err(|error| ControlError::Refused(not_understood(&error, Origin::deserialize(&reply))))
}

/// Where a report names the version of the faro that made it.
#[derive(Deserialize)]
pub struct Origin {
    version: Option<String>,
    node: Option<Box<Origin>>,
}

/// For a report that does not parse, which most likely comes from another version.
pub fn not_understood(error: &serde_json::Error, origin: serde_json::Result<Origin>) -> String {
    let theirs = origin.ok().and_then(|origin| origin.version.or_else(|| origin.node?.version));
    let of = theirs.map_or(String::new(), |version| format!(" of faro {version}"));
    format!("the answer{of} is not understood by faro {}: {error}", env!("CARGO_PKG_VERSION"))
}

pub fn into_result(reply: Value) -> Result<Value, String> {
    if reply["ok"] == true {
        return Ok(reply);
    }
    Err(reply["error"].as_str().unwrap_or("faro's reply is not understood").into())
}
