//! Spark's control requests that need a disk or the state store: register, remove, diagnose, merge.

mod calls;
mod mailbox;
mod merge;
mod plugin;
mod shared;
mod uncancellable;

pub use calls::run;
pub use mailbox::{Forwarded, Mailbox};
pub use merge::sweep_merges;
pub use shared::Shared;
