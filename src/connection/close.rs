//! Why faro closes a connection.

use crate::auth::CipherError;
use crate::limits::{HELD_BYTES_MAX, ID_BYTES_MAX};
use crate::wire::FrameError;

#[derive(Debug, thiserror::Error)]
pub enum CloseReason {
    #[error(transparent)]
    Frame(#[from] FrameError),
    #[error(transparent)]
    Cipher(#[from] CipherError),
    #[error("authentication failed")]
    Refused,
    #[error("the previous process served it without the encryption that is now required")]
    Unencrypted,
    #[error("the peer did not finish its handshake in time")]
    HandshakeTimeout,
    #[error("a stream id is longer than the limit of {ID_BYTES_MAX} bytes")]
    LongStreamId,
    #[error("more than {HELD_BYTES_MAX} bytes of requests are waiting")]
    Overloaded,
    #[error("the peer was silent for too long")]
    Idle,
    #[error("a block could not be finished after its header was sent: {0}")]
    Broken(String),
}

impl CloseReason {
    /// The label under which it is counted.
    pub fn cause(&self) -> &'static str {
        match self {
            Self::Frame(_) | Self::LongStreamId => "bad_frame",
            Self::Cipher(_) => "cipher",
            Self::Refused | Self::Unencrypted => "handshake_refused",
            Self::HandshakeTimeout => "handshake_timeout",
            Self::Overloaded => "overloaded",
            Self::Idle => "idle",
            Self::Broken(_) => "block_broken",
        }
    }
}
