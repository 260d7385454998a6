//! The life of the process: start order, drain and takeover.

mod lifecycle;
mod runtime;
mod start;
mod supervisor;
pub mod takeover;

pub use lifecycle::Command;
pub use runtime::runtime;
pub use start::Service;
pub use takeover::Promise;
