//! AES-CTR: one keystream for each direction, with no framing and no integrity.

use aws_lc_rs::cipher::{
    AES_128, AES_256, EncryptionContext, StreamingEncryptingKey, UnboundCipherKey,
};
use bytes::BytesMut;

use super::CipherError;
use super::primitives::AesKey;

/// The library wants initialised room for its output, and a block more. Clearing that room a piece
/// at a time leaves it in the first-level cache for the cipher to overwrite.
const PIECE_BYTES: usize = 16 << 10;
const BLOCK_BYTES: usize = 16;
/// A stream starts with a frame's 64-bit length, whose upper half is zero.
const LEADING_ZEROS: usize = 4;

pub struct Ctr {
    sending: StreamingEncryptingKey,
    receiving: StreamingEncryptingKey,
    /// The first bytes received, as they came and decrypted. They show a peer with other settings.
    start: Vec<(u8, u8)>,
}

impl Ctr {
    pub fn new(key: &AesKey, sending: [u8; 16], receiving: [u8; 16]) -> Self {
        let algorithm = match key {
            AesKey::Bits128(_) => &AES_128,
            AesKey::Bits256(_) => &AES_256,
        };
        let keystream = |counter: [u8; 16]| {
            let counter = EncryptionContext::Iv128(counter.into());
            UnboundCipherKey::new(algorithm, key.bytes())
                .and_then(|key| StreamingEncryptingKey::less_safe_ctr(key, counter))
                .expect("the lengths fit")
        };
        Self { sending: keystream(sending), receiving: keystream(receiving), start: Vec::new() }
    }

    pub fn seal(&mut self, plain: &[u8], wire: &mut Vec<u8>) -> Result<(), CipherError> {
        wire.reserve(plain.len() + BLOCK_BYTES);
        for piece in plain.chunks(PIECE_BYTES) {
            let at = wire.len();
            wire.resize(at + piece.len() + BLOCK_BYTES, 0);
            let applied = self.sending.update(piece, &mut wire[at..]).is_ok();
            wire.truncate(at + piece.len());
            applied.then_some(()).ok_or(CipherError::Library)?;
        }
        Ok(())
    }

    pub fn open(&mut self, wire: &[u8], plain: &mut BytesMut) -> Result<(), CipherError> {
        let at = plain.len();
        plain.resize(at + wire.len() + BLOCK_BYTES, 0);
        let result = match self.receiving.update(wire, &mut plain[at..]) {
            Ok(output) => self.check_start(wire, output.written()),
            Err(_) => Err(CipherError::Library),
        };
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
