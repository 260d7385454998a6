//! The commands' side of the control socket.

use std::io;
use std::path::{Path, PathBuf};

use serde::Serialize;
use serde_json::Value;
use tokio::time::timeout;

use crate::limits::service::{CONTROL_LINE_BYTES_MAX, OPERATOR_DEADLINE};
use crate::service::channel;
use crate::service::state_dir::{CONTROL_SOCKET, connect_control, usual_places};

#[derive(Debug, thiserror::Error)]
pub enum ControlError {
    #[error("found no running faro in {0:?}; name its --state-dir or its --port")]
    NotFound(Vec<PathBuf>),
    #[error("cannot reach faro at {}: {error}{}", socket.display(), advice(error))]
    Unreachable { socket: PathBuf, error: io::Error },
    #[error("{0}")]
    Refused(String),
}

fn advice(error: &io::Error) -> &'static str {
    match error.kind() {
        io::ErrorKind::PermissionDenied => "; run this as faro's user or as root",
        io::ErrorKind::NotFound | io::ErrorKind::ConnectionRefused => "; is it running?",
        _ => "",
    }
}

/// The state directory of the faro on `port`, if that was started without `--state-dir`.
pub async fn find_state_dir(port: u16) -> Result<PathBuf, ControlError> {
    let places = usual_places(port);
    for dir in &places {
        match connect_control(dir).await {
            Err(error) if error.kind() != io::ErrorKind::PermissionDenied => {}
            _ => return Ok(dir.clone()),
        }
    }
    Err(ControlError::NotFound(places))
}

/// Sends one request, and returns the reply if it is a success.
pub async fn call(state_dir: &Path, request: &impl Serialize) -> Result<Value, ControlError> {
    let exchange = async {
        loop {
            let (sender, mut receiver) = channel::split(connect_control(state_dir).await?);
            sender.send(request).await?;
            let reply: Value = receiver.receive(CONTROL_LINE_BYTES_MAX).await?;
            // That faro has just given way, and the socket now leads to its successor.
            if reply["retry"] != true {
                return Ok(reply);
            }
        }
    };
    match timeout(OPERATOR_DEADLINE, exchange).await.unwrap_or_else(|late| Err(late.into())) {
        Ok(reply) => into_result(reply).map_err(ControlError::Refused),
        Err(error) => {
            Err(ControlError::Unreachable { socket: state_dir.join(CONTROL_SOCKET), error })
        }
    }
}

pub fn into_result(reply: Value) -> Result<Value, String> {
    if reply["ok"] == true {
        return Ok(reply);
    }
    Err(reply["error"].as_str().unwrap_or("faro's reply is not understood").into())
}
