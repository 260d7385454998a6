//! The library calls that several mechanisms share.
//!
//! They fail only on a length that is wrong for the algorithm, and no length here comes from a peer.

use aws_lc_rs::aead::{AES_128_GCM, AES_256_GCM, LessSafeKey, UnboundKey};
use aws_lc_rs::hkdf::{HKDF_SHA256, KeyType, Salt};
use serde::{Deserialize, Serialize};

pub fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    aws_lc_rs::rand::fill(&mut bytes).expect("the system supplies random bytes");
    bytes
}

/// How many bytes HKDF is to derive.
pub struct Length(pub usize);

impl KeyType for Length {
    fn len(&self) -> usize {
        self.0
    }
}

/// HKDF-SHA256, extract then expand.
pub fn hkdf<const N: usize>(key: &[u8], salt: &[u8], info: &[u8]) -> [u8; N] {
    let mut derived = [0; N];
    Salt::new(HKDF_SHA256, salt)
        .extract(key)
        .expand(&[info], Length(N))
        .and_then(|material| material.fill(&mut derived))
        .expect("HKDF can derive a key's length");
    derived
}

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AesKey {
    Bits128([u8; 16]),
    Bits256([u8; 32]),
}

impl AesKey {
    pub fn bytes(&self) -> &[u8] {
        match self {
            Self::Bits128(bytes) => bytes,
            Self::Bits256(bytes) => bytes,
        }
    }

    /// Another key of the same length.
    pub fn derive(&self, salt: &[u8], info: &[u8]) -> Self {
        match self {
            Self::Bits128(key) => Self::Bits128(hkdf(key, salt, info)),
            Self::Bits256(key) => Self::Bits256(hkdf(key, salt, info)),
        }
    }

    pub fn for_gcm(&self) -> LessSafeKey {
        let algorithm = match self {
            Self::Bits128(_) => &AES_128_GCM,
            Self::Bits256(_) => &AES_256_GCM,
        };
        LessSafeKey::new(UnboundKey::new(algorithm, self.bytes()).expect("the length fits"))
    }
}
