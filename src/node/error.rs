//! Why faro did not start, or stopped against its will.

use std::io;
use std::net::SocketAddr;

use crate::conf::ConfError;
use crate::engine::EngineError;
use crate::state::StoreError;

#[derive(Debug, thiserror::Error)]
pub enum ServiceError {
    #[error(transparent)]
    Conf(#[from] ConfError),
    #[error("{0}")]
    Setting(String),
    #[error("cannot bind {address}: {error}; {}", bind_advice(error, flag))]
    Bind { address: SocketAddr, flag: &'static str, error: io::Error },
    #[error("cannot use the sockets that systemd passed: {0}")]
    Activation(io::Error),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Engine(#[from] EngineError),
    #[error("cannot take over: {0}")]
    Takeover(io::Error),
    #[error("stopped with records that the state store lacks, so their jobs may fail: {0}")]
    Unsaved(String),
    #[error(transparent)]
    Io(#[from] io::Error),
}

fn bind_advice(error: &io::Error, flag: &str) -> String {
    match error.kind() {
        io::ErrorKind::AddrInUse => format!(
            "choose another {flag}, or stop what has it. To replace a running faro, give --takeover \
             and the same --port or --state-dir that it has"
        ),
        io::ErrorKind::AddrNotAvailable => "this host has no such address".into(),
        _ => format!("see {flag}"),
    }
}
