//! How far an evacuation has come. As JSON it is promised, like the other reports.

use serde::{Deserialize, Serialize};

#[derive(Default, Serialize, Deserialize)]
pub struct EvacuationReport {
    pub id: String,
    pub dry_run: bool,
    pub is_over: bool,
    /// Whether it is over, and the node can go without a map task being rerun. After a dry run,
    /// whether the peers would take everything.
    pub can_go: bool,
    /// Why it ended before its work was done.
    pub stopped_by: Option<String>,
    pub seconds: f64,
    /// Without what the peers had from an earlier attempt.
    pub copied_bytes: u64,
    pub executors: Vec<ExecutorReport>,
    pub peers: Vec<PeerReport>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct ExecutorReport {
    pub app: String,
    pub executor: String,
    pub state: State,
    /// The map outputs that are still needed, and their data.
    pub maps: u64,
    pub bytes: u64,
    pub bytes_on_peer: u64,
    /// Those of `maps` that this node could not serve either, and that were left out.
    pub damaged_maps: u64,
    pub peer: Option<String>,
    /// Why it has not moved.
    pub reason: Option<String>,
}

#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    /// Spark still looks for its outputs on this node.
    #[default]
    Here,
    Copying,
    Moved,
    /// A dry run found a peer for it.
    Movable,
    /// It has no output that is still needed.
    Unneeded,
    /// Spark has been told to rerun its maps, or the peer that took it no longer answers.
    Lost,
}

impl State {
    pub fn lets_node_go(self) -> bool {
        matches!(self, Self::Moved | Self::Movable | Self::Unneeded)
    }
}

#[derive(Default, Serialize, Deserialize)]
pub struct PeerReport {
    pub address: String,
    /// Why it could not be used, when it was last asked.
    pub problem: Option<String>,
}
