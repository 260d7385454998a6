//! Spark's AES-GCM records. Each has a key of its own, and segments that are verified one by one:
//!
//! `u64 record length | u8 header length | salt, as long as the key | nonce prefix | segments`

use std::mem;

use aws_lc_rs::aead::{Aad, NONCE_LEN, Nonce};
use bytes::{Buf, BufMut, BytesMut};
use serde::{Deserialize, Serialize};

use super::CipherError;
pub use super::primitives::AesKey;
use super::primitives::random;
use crate::limits::auth::{GCM_RECEIVED_RECORD_BYTES_MAX, GCM_SENT_RECORD_BYTES_MAX};

const LENGTH_BYTES: usize = 8;
/// The two lengths, which are checked before any more is awaited.
const LEAD_BYTES: usize = LENGTH_BYTES + 1;
const SALT_BYTES_MAX: usize = 32;
const PREFIX_BYTES: usize = 7;
const TAG_BYTES: usize = 16;
/// Every segment but a record's last, with its tag.
const SEGMENT_BYTES: usize = 32 << 10;

#[derive(Serialize, Deserialize)]
pub struct Gcm {
    key: AesKey,
    expected: Expected,
    /// The start of what is expected, when it arrives in pieces.
    partial: Vec<u8>,
    /// Once the peer has sent a good segment, a fault is damage rather than a difference in settings.
    verified: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Expected {
    Lead,
    Seed { record_len: u64 },
    Segment { segments: Segments, left: u64 },
}

/// The key and the nonces of one record.
#[derive(Serialize, Deserialize)]
struct Segments {
    key: AesKey,
    nonce: [u8; NONCE_LEN],
    next: u32,
}

impl Segments {
    /// `seed` is the salt and the nonce prefix.
    fn new(key: &AesKey, record_len: u64, seed: &[u8]) -> Self {
        let (salt, prefix) = seed.split_at(key.bytes().len());
        let mut nonce = [0; NONCE_LEN];
        nonce[..PREFIX_BYTES].copy_from_slice(prefix);
        Self { key: key.derive(salt, &record_len.to_be_bytes()), nonce, next: 0 }
    }

    fn next_nonce(&mut self, is_last: bool) -> Nonce {
        let mut suffix = &mut self.nonce[PREFIX_BYTES..];
        suffix.put_u32(self.next);
        suffix.put_u8(is_last.into());
        self.next += 1;
        Nonce::assume_unique_for_key(self.nonce)
    }
}

fn seed_len(key: &AesKey) -> usize {
    key.bytes().len() + PREFIX_BYTES
}

/// Appends one record. `seed` is its salt and nonce prefix, and must never be used again.
pub fn seal_record(
    key: &AesKey,
    seed: &[u8],
    plain: &[u8],
    wire: &mut Vec<u8>,
) -> Result<(), CipherError> {
    let pieces = plain.chunks(SEGMENT_BYTES - TAG_BYTES);
    let count = pieces.len();
    let record_len = LEAD_BYTES + seed.len() + plain.len() + count * TAG_BYTES;
    wire.reserve(record_len);
    wire.put_u64(record_len as u64);
    wire.put_u8(1 + seed.len() as u8);
    wire.put_slice(seed);
    let mut segments = Segments::new(key, record_len as u64, seed);
    let key = segments.key.for_gcm();
    for (index, piece) in pieces.enumerate() {
        let nonce = segments.next_nonce(index + 1 == count);
        key.seal_out_of_place_append(nonce, Aad::empty(), piece, &[], wire)?;
    }
    Ok(())
}

impl Gcm {
    pub fn new(key: AesKey) -> Self {
        Self { key, expected: Expected::Lead, partial: Vec::new(), verified: false }
    }

    pub fn seal(&self, plain: &[u8], wire: &mut Vec<u8>) -> Result<(), CipherError> {
        plain.chunks(GCM_SENT_RECORD_BYTES_MAX).try_for_each(|record| {
            let seed = random::<{ SALT_BYTES_MAX + PREFIX_BYTES }>();
            seal_record(&self.key, &seed[..seed_len(&self.key)], record, wire)
        })
    }

    pub fn open(&mut self, mut wire: &[u8], plain: &mut BytesMut) -> Result<(), CipherError> {
        loop {
            let wanted = match self.expected {
                Expected::Lead => LEAD_BYTES,
                Expected::Seed { .. } => seed_len(&self.key),
                Expected::Segment { left, .. } => left.min(SEGMENT_BYTES as u64) as usize,
            };
            let piece;
            (piece, wire) = wire.split_at(wire.len().min(wanted - self.partial.len()));
            if piece.len() == wanted {
                self.accept(piece, plain)?;
                continue;
            }
            self.partial.extend_from_slice(piece);
            if self.partial.len() < wanted {
                return Ok(());
            }
            let whole = mem::take(&mut self.partial);
            self.accept(&whole, plain)?;
        }
    }

    /// Takes exactly what was expected.
    fn accept(&mut self, bytes: &[u8], plain: &mut BytesMut) -> Result<(), CipherError> {
        match &mut self.expected {
            Expected::Lead => {
                self.expected = Expected::Seed { record_len: self.check_lead(bytes)? }
            }
            &mut Expected::Seed { record_len } => {
                self.expected = match record_len - (LEAD_BYTES + bytes.len()) as u64 {
                    0 => Expected::Lead,
                    left => Expected::Segment {
                        segments: Segments::new(&self.key, record_len, bytes),
                        left,
                    },
                }
            }
            Expected::Segment { segments, left } => {
                let is_last = *left == bytes.len() as u64;
                let (at, nonce) = (plain.len(), segments.next_nonce(is_last));
                plain.extend_from_slice(bytes);
                let opened =
                    segments.key.for_gcm().open_in_place(nonce, Aad::empty(), &mut plain[at..]);
                let len = opened.ok().map(|opened| opened.len());
                plain.truncate(at + len.unwrap_or(0));
                len.ok_or(CipherError::Altered)?;
                self.verified = true;
                *left -= bytes.len() as u64;
                if is_last {
                    self.expected = Expected::Lead;
                }
            }
        }
        Ok(())
    }

    fn check_lead(&self, mut lead: &[u8]) -> Result<u64, CipherError> {
        let (record_len, header_len) = (lead.get_u64(), usize::from(lead[0]));
        let lengths = (LENGTH_BYTES + header_len) as u64..=GCM_RECEIVED_RECORD_BYTES_MAX;
        match (lengths.contains(&record_len), header_len == 1 + seed_len(&self.key)) {
            (true, true) => Ok(record_len),
            _ if self.verified => Err(CipherError::Altered),
            (true, false) => Err(CipherError::OtherVersion),
            (false, _) => Err(CipherError::OtherCipher("AES-CTR")),
        }
    }
}
