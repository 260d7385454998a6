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

pub struct Tls(Connection);

impl Tls {
    pub fn cipher(session: impl Into<Connection>) -> Cipher {
        let mut session = session.into();
        // Each call hands over all that it produced, so the caller's own bounds apply.
        session.set_buffer_limit(None);
        Cipher::new(Kind::Tls(Box::new(Self(session))))
    }

    pub fn is_handshaking(&self) -> bool {
        self.0.is_handshaking()
    }

    pub fn open(
        &mut self,
        wire: &[u8],
        plain: &mut BytesMut,
        reply: &mut Vec<u8>,
    ) -> Result<(), CipherError> {
        let was_handshaking = self.is_handshaking();
        let result = self.receive(wire, plain);
        // Whatever else the peer prompts, a key update for one, can wait for the next `seal`.
        if was_handshaking || result.is_err() {
            self.flush(reply);
        }
        result
    }

    fn receive(&mut self, mut wire: &[u8], plain: &mut BytesMut) -> Result<(), CipherError> {
        // Nothing is read after the peer's closing alert.
        while !wire.is_empty() && self.0.read_tls(&mut wire).map_err(failed)? > 0 {
            self.0.process_new_packets().map_err(|error| self.explain(error))?;
            let mut reader = self.0.reader();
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
            self.0.writer().write_all(record).map_err(failed)?;
            self.flush(wire);
        }
        Ok(())
    }

    pub fn close(&mut self, wire: &mut Vec<u8>) {
        self.0.send_close_notify();
        self.flush(wire);
    }

    fn flush(&mut self, wire: &mut Vec<u8>) {
        // A `Vec` takes everything and never fails.
        while self.0.wants_write() && self.0.write_tls(wire).is_ok() {}
    }
}

fn failed(error: io::Error) -> CipherError {
    CipherError::Tls(error.to_string())
}
