//! AES-CTR: one keystream for each direction, with no framing and no integrity.

use aws_lc_rs::cipher::{
    AES_128, AES_256, EncryptionContext, StreamingEncryptingKey, UnboundCipherKey,
};
use aws_lc_rs::error::Unspecified;
use bytes::BytesMut;
use serde::{Deserialize, Serialize};

use super::CipherError;
use super::primitives::AesKey;

/// The library wants initialised room for its output, and a block more. Clearing that room a piece
/// at a time leaves it in the first-level cache for the cipher to overwrite.
const PIECE_BYTES: usize = 16 << 10;
const BLOCK_BYTES: usize = 16;
/// A stream starts with a frame's 64-bit length, whose upper half is zero.
const LEADING_ZEROS: usize = 4;

#[derive(Serialize, Deserialize)]
struct Keystream {
    key: AesKey,
    first_counter: [u8; 16],
    used_bytes: u64,
    #[serde(skip)]
    stream: Option<StreamingEncryptingKey>,
}

impl Keystream {
    fn seek(&self) -> Result<StreamingEncryptingKey, Unspecified> {
        let algorithm = match self.key {
            AesKey::Bits128(_) => &AES_128,
            AesKey::Bits256(_) => &AES_256,
        };
        let blocks = self.used_bytes / BLOCK_BYTES as u64;
        let counter = u128::from_be_bytes(self.first_counter).wrapping_add(blocks.into());
        let counter = EncryptionContext::Iv128(counter.to_be_bytes().into());
        let key = UnboundCipherKey::new(algorithm, self.key.bytes())?;
        let mut stream = StreamingEncryptingKey::less_safe_ctr(key, counter)?;
        let used = &[0; BLOCK_BYTES][..self.used_bytes as usize % BLOCK_BYTES];
        stream.update(used, &mut [0; 2 * BLOCK_BYTES])?;
        Ok(stream)
    }

    fn apply(&mut self, input: &[u8], output: &mut [u8]) -> Result<(), CipherError> {
        let stream = self.stream.take().map_or_else(|| self.seek(), Ok)?;
        self.used_bytes += input.len() as u64;
        self.stream.insert(stream).update(input, output)?;
        Ok(())
    }
}

#[derive(Serialize, Deserialize)]
pub struct Ctr {
    sending: Keystream,
    receiving: Keystream,
    /// The first bytes received, as they came and decrypted. They show a peer with other settings.
    start: Vec<(u8, u8)>,
}

impl Ctr {
    pub fn new(key: &AesKey, sending: [u8; 16], receiving: [u8; 16]) -> Self {
        let keystream =
            |first_counter| Keystream { key: *key, first_counter, used_bytes: 0, stream: None };
        Self { sending: keystream(sending), receiving: keystream(receiving), start: Vec::new() }
    }

    pub fn seal(&mut self, plain: &[u8], wire: &mut Vec<u8>) -> Result<(), CipherError> {
        wire.reserve(plain.len() + BLOCK_BYTES);
        for piece in plain.chunks(PIECE_BYTES) {
            let at = wire.len();
            wire.resize(at + piece.len() + BLOCK_BYTES, 0);
            let applied = self.sending.apply(piece, &mut wire[at..]);
            wire.truncate(at + piece.len());
            applied?;
        }
        Ok(())
    }

    pub fn open(&mut self, wire: &[u8], plain: &mut BytesMut) -> Result<(), CipherError> {
        let at = plain.len();
        plain.resize(at + wire.len() + BLOCK_BYTES, 0);
        let applied = self.receiving.apply(wire, &mut plain[at..]);
        let result = applied.and_then(|()| self.check_start(wire, &plain[at..]));
        plain.truncate(if result.is_ok() { at + wire.len() } else { at });
        result
    }

    fn check_start(&mut self, wire: &[u8], plain: &[u8]) -> Result<(), CipherError> {
        let missing = LEADING_ZEROS - self.start.len();
        self.start.extend(wire.iter().copied().zip(plain.iter().copied()).take(missing));
        if self.start.len() < LEADING_ZEROS || self.start.iter().all(|&(_, plain)| plain == 0) {
            Ok(())
        } else if self.start.iter().all(|&(wire, _)| wire == 0) {
            // An AES-GCM record has its length in the clear.
            Err(CipherError::OtherCipher("AES-GCM"))
        } else {
            Err(CipherError::OtherVersion)
        }
    }
}
