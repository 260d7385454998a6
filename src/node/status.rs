//! How far the process is in its life, for logs, probes and the operator's commands.

use std::net::SocketAddr;
use std::sync::Arc;

use serde::Serialize;

use super::Node;

#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    /// Loading the state. Clients wait in the listener's backlog.
    #[default]
    Starting,
    Serving,
    /// Finishing the open streams before a stop.
    Draining,
    /// Finishing the open streams while a successor serves.
    HandingOver,
    Stopping,
}

impl Phase {
    pub const ALL: [Self; 5] =
        [Self::Starting, Self::Serving, Self::Draining, Self::HandingOver, Self::Stopping];

    pub fn name(self) -> &'static str {
        match self {
            Self::Starting => "starting",
            Self::Serving => "serving",
            Self::Draining => "draining",
            Self::HandingOver => "handing_over",
            Self::Stopping => "stopping",
        }
    }
}

#[derive(Default, Clone)]
pub struct Status {
    pub phase: Phase,
    /// Absent until the state is loaded.
    pub node: Option<Arc<Node>>,
    /// The shuffle and admin addresses, once they are bound.
    pub addresses: Option<(SocketAddr, SocketAddr)>,
    /// Whether systemd holds the admin socket, so that `--admin` does not apply.
    pub admin_is_activated: bool,
    /// Once a drain is over: the streams that were still open when its grace period ended.
    pub cut_streams: Option<u64>,
}
