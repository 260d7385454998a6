//! The control socket: whatever changes state or carries a secret. Each request and each reply is
//! one JSON object on a line. A reply has `"ok": true`, or `"ok": false` and an `"error"`.

mod answers;
mod client;
mod request;
mod shares;

pub use answers::{Refusal, answer, refuse};
pub use client::{ControlError, Replies, ask, find_state_dir, into_result, not_understood};
pub use request::Request;
pub use shares::{Peer, Share, Shares};
