//! One TLS session, driven with bytes.

use std::io::{self, BufRead, Write};

use bytes::BytesMut;
use rustls::{Connection, Error, InvalidMessage};

use super::cipher::{Cipher, CipherError, Kind};

/// rustls encrypts each record in a buffer of its own. Collecting them one at a time keeps that
/// buffer in the first-level cache, and its memory in the allocator's free list.
const RECORD_BYTES: usize = 16 << 10;
/// A record's header, content type, explicit nonce and tag.
const RECORD_OVERHEAD_BYTES: usize = 30;

/// Whether `bytes` start with a TLS handshake record. No frame does.
pub fn is_tls_greeting(bytes: &[u8]) -> bool {
    bytes.starts_with(&[0x16, 0x03])
}

pub struct Tls {
    session: Connection,
    has_heard_peer: bool,
}

impl Tls {
    pub fn cipher(session: impl Into<Connection>) -> Cipher {
        let mut session = session.into();
        // Each call hands over all that it produced, so the caller's own bounds apply.
        session.set_buffer_limit(None);
        Cipher::new(Kind::Tls(Box::new(Self { session, has_heard_peer: false })))
    }

    pub fn is_handshaking(&self) -> bool {
        self.session.is_handshaking()
    }

    pub fn is_mid_handshake(&self) -> bool {
        self.has_heard_peer && self.is_handshaking()
    }

    pub fn open(
        &mut self,
        wire: &[u8],
        plain: &mut BytesMut,
        reply: &mut Vec<u8>,
    ) -> Result<(), CipherError> {
        let was_handshaking = self.is_handshaking();
        self.has_heard_peer |= !wire.is_empty();
        let result = self.receive(wire, plain);
        // Whatever else the peer prompts, a key update for one, can wait for the next `seal`.
        if was_handshaking || result.is_err() {
            self.flush(reply);
        }
        result
    }

    fn receive(&mut self, mut wire: &[u8], plain: &mut BytesMut) -> Result<(), CipherError> {
        // Nothing is read after the peer's closing alert.
        while !wire.is_empty() && self.session.read_tls(&mut wire).map_err(failed)? > 0 {
            self.session.process_new_packets().map_err(|error| self.explain(error))?;
            let mut reader = self.session.reader();
            while let Ok(chunk @ [_, ..]) = reader.fill_buf() {
                plain.extend_from_slice(chunk);
                let len = chunk.len();
                reader.consume(len);
            }
        }
        Ok(())
    }

    fn explain(&self, error: Error) -> CipherError {
        match error {
            Error::InvalidMessage(InvalidMessage::InvalidContentType) if self.is_handshaking() => {
                CipherError::NotTls
            }
            Error::DecryptError => CipherError::TlsAltered,
            other => CipherError::Tls(other.to_string()),
        }
    }

    pub fn seal(&mut self, plain: &[u8], wire: &mut Vec<u8>) -> Result<(), CipherError> {
        let records = plain.chunks(RECORD_BYTES);
        wire.reserve(plain.len() + records.len() * RECORD_OVERHEAD_BYTES);
        self.flush(wire);
        for record in records {
            self.session.writer().write_all(record).map_err(failed)?;
            self.flush(wire);
        }
        Ok(())
    }

    pub fn close(&mut self, wire: &mut Vec<u8>) {
        self.session.send_close_notify();
        self.flush(wire);
    }

    fn flush(&mut self, wire: &mut Vec<u8>) {
        // A `Vec` takes everything and never fails.
        while self.session.wants_write() && self.session.write_tls(wire).is_ok() {}
    }
}

fn failed(error: io::Error) -> CipherError {
    CipherError::Tls(error.to_string())
}
