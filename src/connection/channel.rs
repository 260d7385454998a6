//! A connection's bytes in both directions, and the cipher between them and the socket.

use bytes::BytesMut;

use super::node::Accounts;
use crate::auth::{Cipher, CipherError};
use crate::limits::{CONNECTION_ALLOWANCE_BYTES, Reservation};
use crate::wire::Frame;

/// An idle connection keeps buffers up to this size.
const KEPT_BYTES_MAX: usize = CONNECTION_ALLOWANCE_BYTES;

pub struct Channel {
    pub(super) cipher: Option<Cipher>,
    /// Plain bytes received and not yet decoded.
    pub(super) input: BytesMut,
    /// For the most that `input` has held since it was allocated.
    input_memory: Reservation,
    /// The last bytes received gave no plain ones, so the cipher holds the start of a record.
    mid_record: bool,
    /// Whole plain frames, waiting for a gap between the frames of the data.
    replies: Vec<u8>,
    /// For those, and for the ones that are in `output`.
    reply_memory: Reservation,
    /// Bytes for the socket, ahead of anything else.
    output: Vec<u8>,
    output_sent: usize,
}

impl Channel {
    pub(super) fn new(cipher: Option<Cipher>, accounts: &Accounts) -> Self {
        Self {
            cipher,
            input: BytesMut::new(),
            input_memory: accounts.requests.reserve(0),
            mid_record: false,
            replies: Vec::new(),
            reply_memory: accounts.replies.reserve(0),
            output: Vec::new(),
            output_sent: 0,
        }
    }

    pub(super) fn charge_to(&mut self, accounts: &Accounts) {
        self.input_memory = accounts.requests.reserve(self.input_memory.bytes());
        self.reply_memory = accounts.replies.reserve(self.reply_memory.bytes());
    }

    pub fn is_encrypted(&self) -> bool {
        self.cipher.is_some()
    }

    pub(super) fn is_handshaking(&self) -> bool {
        self.cipher.as_ref().is_some_and(Cipher::is_handshaking)
    }

    pub(super) fn is_mid_handshake(&self) -> bool {
        self.cipher.as_ref().is_some_and(Cipher::is_mid_handshake)
    }

    pub(super) fn is_mid_frame(&self) -> bool {
        self.mid_record || !self.input.is_empty()
    }

    pub(super) fn receive(&mut self, bytes: &[u8]) -> Result<(), CipherError> {
        let known = self.input.len();
        match &mut self.cipher {
            Some(cipher) => cipher.open(bytes, &mut self.input, &mut self.output)?,
            None => self.input.extend_from_slice(bytes),
        }
        self.mid_record = !bytes.is_empty() && self.input.len() == known;
        self.input_memory.resize(self.input.len().max(self.input_memory.bytes()));
        Ok(())
    }

    pub(super) fn input_bytes_charged(&self) -> usize {
        self.input_memory.bytes()
    }

    /// Gives back the memory of the input that has been decoded, once that is most of it.
    pub(super) fn release_input(&mut self) {
        if self.input.len() <= self.input_memory.bytes() / 2 {
            if self.input_memory.bytes() > KEPT_BYTES_MAX {
                self.input = BytesMut::from(&self.input[..]);
            }
            self.input_memory.resize(self.input.len());
        }
    }

    pub(super) fn queue_reply(&mut self, reply: &Frame) {
        let queued = self.replies.len();
        reply.encode(&mut self.replies);
        self.reply_memory.resize(self.reply_memory.bytes() + self.replies.len() - queued);
    }

    /// The replies so far go out as they are. All else in both directions is ciphertext.
    pub(super) fn start_cipher(&mut self, cipher: Cipher) -> Result<(), CipherError> {
        self.commit_replies()?;
        self.cipher = Some(cipher);
        let early = self.input.split();
        self.receive(&early)
    }

    /// Call only between frames.
    pub fn commit_replies(&mut self) -> Result<(), CipherError> {
        if self.replies.is_empty() {
            return Ok(());
        }
        let mut replies = std::mem::take(&mut self.replies);
        let committed = self.commit(&replies);
        replies.clear();
        replies.shrink_to(KEPT_BYTES_MAX);
        self.replies = replies;
        committed
    }

    pub fn commit(&mut self, plain: &[u8]) -> Result<(), CipherError> {
        match &mut self.cipher {
            Some(cipher) => cipher.seal(plain, &mut self.output)?,
            None => self.output.extend_from_slice(plain),
        }
        Ok(())
    }

    /// Tells the peer that nothing more will come, if the cipher has a word for it.
    pub fn commit_end(&mut self) {
        if let Some(cipher) = &mut self.cipher {
            cipher.close(&mut self.output);
        }
    }

    pub fn output(&self) -> &[u8] {
        &self.output[self.output_sent..]
    }

    pub fn consume_output(&mut self, bytes: usize) {
        self.output_sent += bytes;
        if self.output_sent == self.output.len() {
            self.output.clear();
            self.output_sent = 0;
            if self.reply_memory.bytes() - self.replies.len() > KEPT_BYTES_MAX {
                self.output.shrink_to(KEPT_BYTES_MAX);
            }
            self.reply_memory.resize(self.replies.len());
        }
    }

    pub fn is_flushed(&self) -> bool {
        self.output.is_empty() && self.replies.is_empty()
    }

    /// Gives back what a burst made the buffers grow to.
    pub fn trim(&mut self) {
        self.release_input();
        self.output.shrink_to(KEPT_BYTES_MAX);
    }
}
