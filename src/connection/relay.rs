//! A connection that a successor cannot continue is closed once it is idle, or relayed.

use std::sync::Arc;
use std::time::Instant;

use super::{Connection, Handover, Node};
use crate::auth::Cipher;

impl Connection {
    /// Continues a connection that another process still encrypts and decrypts.
    pub fn resume_relayed(node: Arc<Node>, handover: Handover, seed: u32, now: Instant) -> Self {
        let gate = node.auth.resume(handover.app_id);
        let mut connection = Self::with(node, gate, None, seed, now);
        connection.handle_bytes(&handover.unread);
        connection
    }

    /// Whether a close would cut a request short, given that the connection is quiet. A peer that
    /// has made none yet connected in order to make one.
    pub fn expects_more(&self) -> bool {
        !self.has_asked
            || !self.held.is_empty()
            || self.is_mid_body()
            || self.channel.is_mid_frame()
    }

    /// Whether it holds requests for a successor that could not decrypt what follows them.
    pub fn needs_relay(&self) -> bool {
        self.channel.has_cipher_state() && !self.held.is_empty() && !self.is_mid_body()
    }

    pub fn into_relay(mut self) -> Option<(Handover, Cipher)> {
        let cipher = self.channel.take_cipher()?;
        Some((self.into_handover(), cipher))
    }
}
