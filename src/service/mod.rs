//! The life of the process: settings, start order, drain and takeover.

mod admin_port;
mod budgets;
mod channel;
pub mod checkup;
pub mod control;
pub mod effective;
mod error;
pub mod evacuation;
mod expiry;
mod lifecycle;
mod listen;
mod node;
pub mod reports;
mod root_watch;
mod runtime;
mod settings;
mod start;
mod state_dir;
mod status;
mod supervisor;
mod takeover;
pub mod upkeep;
pub mod waits;
mod yarn;

pub use error::ServiceError;
pub use lifecycle::Command;
pub use node::Node;
pub use runtime::runtime;
pub use settings::{DEFAULT_PORT, Options};
pub use start::Service;
pub use status::{Phase, Status};
pub use takeover::Promise;
