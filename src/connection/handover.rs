//! Passing a connection to another process, and continuing one.

use std::sync::Arc;
use std::time::Instant;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};

use super::{CloseReason, Connection, Mode, Node};
use crate::auth::Cipher;
use crate::wire::Frame;

/// All that a quiet connection consists of, beside its socket. It has no `Debug`, since it holds keys.
#[derive(Clone, Serialize, Deserialize)]
pub struct Handover {
    /// The Base64 of the plain bytes that were received and not acted on.
    held: String,
    /// The application that it authenticated as, and the secret that it proved.
    app_id: Option<String>,
    secret_digest: Option<String>,
    cipher: Option<serde_json::Value>,
    /// In version 1 the old process keeps the cipher, and passes a Unix socket in place of the peer's.
    #[serde(skip)]
    pub is_relayed: bool,
}

impl Connection {
    /// Continues from what [`Self::into_handover`] gave in another process.
    pub fn resume(node: Arc<Node>, handover: Handover, seed: u32, now: Instant) -> Self {
        let is_encrypted = handover.cipher.is_some() || handover.is_relayed;
        let gate = node.auth.resume(handover.app_id.clone(), is_encrypted);
        let mut connection = Self::with(node, gate, None, seed, now);
        if let Err(reason) = connection.restore(handover, is_encrypted) {
            connection.close(reason);
        }
        connection
    }

    fn restore(&mut self, handover: Handover, is_encrypted: bool) -> Result<(), CloseReason> {
        let Handover { held, app_id, secret_digest, cipher, .. } = handover;
        let held = BASE64_STANDARD.decode(held).or(Err(CloseReason::Garbled))?;
        if secret_digest.is_some() && secret_digest != self.gate.secret_digest() {
            return Err(CloseReason::Revoked);
        } else if is_encrypted {
            self.channel.receive(&held)?;
            self.channel.cipher = cipher.map(Cipher::import).transpose()?;
        } else if app_id.is_some() && self.node.auth.requires_encryption() {
            return Err(CloseReason::Unencrypted);
        } else {
            // One that has not spoken yet is as good as new, and may be about to start TLS.
            self.channel.cipher = self.node.auth.tls();
            self.channel.receive(&held)?;
        }
        Ok(())
    }

    /// From now on new fetches wait for the successor, even behind one from before the hand-over.
    pub fn forget_early_fetches(&mut self) {
        self.early_fetches = Arc::default();
    }

    /// Whether the next frame is for the successor's merger, which gets it with the connection.
    /// Behind open streams it cannot wait, since their chunk requests are still to be read.
    pub(super) fn leaves_input_to_successor(&self) -> bool {
        self.mode == Mode::HandingOver
            && self.streams.is_empty()
            && self.is_portable()
            && Frame::starts_push_request(&self.channel.input)
    }

    /// Whether another process could continue it, once it is quiet: it is in no handshake, and its
    /// next bytes start a frame.
    pub fn is_portable(&self) -> bool {
        !self.channel.is_mid_handshake()
            && !self.gate.is_mid_handshake()
            && self.bytes_to_skip == 0
            && !self.pushes.is_receiving()
    }

    pub fn into_handover(self) -> Handover {
        let mut unread = Vec::new();
        self.held.into_iter().for_each(|held| held.request.into_frame().encode(&mut unread));
        unread.extend_from_slice(&self.channel.input);
        Handover {
            held: BASE64_STANDARD.encode(unread),
            app_id: self.gate.app_id().map(String::from),
            secret_digest: self.gate.secret_digest(),
            cipher: self.channel.cipher.and_then(Cipher::export),
            is_relayed: false,
        }
    }
}
