//! Passing a connection to another process, and continuing one.

use std::sync::Arc;
use std::time::Instant;

use super::{CloseReason, Connection, Mode, Node};
use crate::wire::Frame;

impl Connection {
    /// Continues a plain connection from what [`Self::into_handover`] gave in another process.
    pub fn resume(node: Arc<Node>, handover: Handover, seed: u32, now: Instant) -> Self {
        // One that has not spoken yet is as good as new, and may still be about to start TLS.
        let mut connection = match handover.app_id {
            None => Self::new(node, seed, now),
            app_id => Self::with(node.clone(), node.auth.resume(app_id), None, seed, now),
        };
        if connection.gate.app_id().is_some() && connection.node.auth.requires_encryption() {
            connection.close(CloseReason::Unencrypted);
        }
        connection.handle_bytes(&handover.unread);
        connection
    }

    /// Whether the next frame is for the successor's merger, which gets it with the connection.
    /// Behind open streams it cannot wait, since their chunk requests are still to be read.
    pub(super) fn leaves_input_to_successor(&self) -> bool {
        self.mode == Mode::HandingOver
            && self.streams.is_empty()
            && self.is_portable()
            && Frame::starts_push_request(&self.channel.input)
    }

    /// Whether another process could continue it, once it is quiet.
    pub fn is_portable(&self) -> bool {
        !self.channel.has_cipher_state() && !self.gate.is_mid_handshake() && !self.is_mid_body()
    }

    /// Whether the next bytes are not the start of a frame, which another process could not know.
    pub(super) fn is_mid_body(&self) -> bool {
        self.bytes_to_skip > 0 || self.pushes.is_receiving()
    }

    pub fn into_handover(mut self) -> Handover {
        self.gate.shut_if_revoked();
        let mut unread = Vec::new();
        self.held.into_iter().for_each(|held| held.request.into_frame().encode(&mut unread));
        unread.extend_from_slice(&self.channel.input);
        Handover { unread, app_id: self.gate.app_id().map(String::from) }
    }
}

/// All that a quiet, portable connection consists of, beside its socket.
pub struct Handover {
    /// Bytes that were received and not acted on.
    pub unread: Vec<u8>,
    /// The application that it authenticated as.
    pub app_id: Option<String>,
}
