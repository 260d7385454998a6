//! The life of the process: start order, drain and takeover.

mod command;
mod control;
mod lifecycle;
mod parts;
mod runtime;
mod start;
mod supervisor;
mod takeover;

pub use command::Command;
pub use runtime::runtime;
pub use start::Service;
