//! Hands a node from one faro to the next. `docs/upgrades.md` specifies the exchange.
//!
//! Until it has sent `Go` the old process has given nothing away for good, so whatever fails before
//! that, it serves on. The new process writes and accepts nothing until it has read `Go`.

mod new_process;
mod old_process;
mod probe;
mod promises;

use std::io;

use serde::{Deserialize, Serialize};

pub use new_process::{Offer, Predecessor, StopNotice};
pub use old_process::{Outcome, Successor, Takeover};
pub use promises::Promise;

use crate::limits::service::TAKEOVER_LINE_BYTES_MAX;
use crate::operator::channel::Receiver;
use crate::operator::control::Caller;
use crate::state::Change;

/// The versions that this release speaks. A later one keeps the old entries, so that it can take
/// over from this release and give way to it again.
const VERSIONS: [u32; 1] = [1];

/// The old process's answer to the `takeover` request.
#[derive(Serialize, Deserialize)]
pub struct Terms {
    version: u32,
    /// A registered directory from each root in use. The successor must be able to serve them.
    dirs: Vec<String>,
    /// This and the rest are missing from the first release's answer.
    #[serde(default)]
    promises: Option<promises::Promises>,
    /// Whether it answers `SendRecords`.
    #[serde(default)]
    sends_records: bool,
    #[serde(default)]
    admin_is_activated: bool,
    /// Who sent the NodeManager's last report. The successor must admit that user too.
    #[serde(default)]
    node_manager: Option<Caller>,
}

/// The lines that follow that answer, in their order.
#[derive(Serialize, Deserialize)]
#[serde(tag = "step", rename_all = "snake_case")]
enum Step {
    /// New: it wants the state from the old process's memory, and will not load the file.
    SendRecords,
    /// Old: the changes before this were all its records.
    EndOfRecords,
    /// New: the state is loaded and the engine runs.
    Ready,
    /// Old: one of its records, or what has changed since it sent them.
    Change { change: Change },
    /// Old: it has stopped writing. Carries one descriptor for each name.
    Offer { descriptors: Vec<String> },
    /// New: it has all that it needs.
    Accept,
    /// Old: it will not write or accept again.
    Go,
    /// Old: carries a client's socket. `held` is the Base64 of what was read and not answered.
    Connection { held: String, app_id: Option<String> },
    /// Old: there are no more connections.
    End,
    /// New: it serves, and has them all. The old process may exit.
    Done,
    /// New: it is stopping on purpose, so its exit is no reason to resume.
    Leaving,
}

const LOCK: &str = "lock";
const SHUFFLE: &str = "shuffle";
const ADMIN: &str = "admin";
const CONTROL: &str = "control";

async fn next_step(receiver: &mut Receiver) -> io::Result<Step> {
    receiver.receive(TAKEOVER_LINE_BYTES_MAX).await
}

fn out_of_order<T>() -> io::Result<T> {
    Err(io::Error::other("the other process sent a step out of order"))
}
