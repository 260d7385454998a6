//! What signals and the control socket ask of the running process.

use super::takeover::Successor;

pub enum Command {
    /// Finish the open streams, then stop.
    Drain,
    ReloadTls,
    /// A successor is ready.
    GiveWay(Box<Successor>),
}
