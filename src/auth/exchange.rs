//! Spark's AuthEngine: one round trip in which each side sends an X25519 public key, sealed with the
//! secret. Both then derive the keys for a [`Cipher`].

use aws_lc_rs::aead::{Aad, LessSafeKey, NONCE_LEN, Nonce};
use aws_lc_rs::agreement::{PrivateKey, UnparsedPublicKey, X25519, agree};

use super::Secret;
use super::cipher::{Cipher, Kind};
use super::ctr::Ctr;
use super::gcm::Gcm;
use super::primitives::{AesKey, hkdf, random};
use crate::wire::{DecodeError, Reader, Writer};

pub const TAG: u8 = 0xFB;
/// The exchange of Spark 3.1.2 and older, which leaks the key (CVE-2021-38296).
pub const LEGACY_TAG: u8 = 0xFA;

/// What follows the exchange. It is not negotiated: each side takes it from its own settings.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Suite {
    pub version: Version,
    pub mode: Mode,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Version {
    /// AES-256, keyed with the shared X25519 value itself.
    One,
    /// AES-128, keyed with a value derived from it.
    Two,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    Ctr,
    Gcm,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum ExchangeError {
    #[error("the key exchange is malformed: {0}")]
    Malformed(#[from] DecodeError),
    #[error("the secrets differ")]
    WrongSecret,
    #[error("the peer's public key is not valid")]
    BadPublicKey,
}

/// One side's random values, for one exchange.
pub struct Ephemeral {
    pub private_key: [u8; 32],
    pub salt: [u8; 16],
    pub nonce: [u8; NONCE_LEN],
}

impl Ephemeral {
    pub fn random() -> Self {
        Self { private_key: random(), salt: random(), nonce: random() }
    }

    fn key(&self) -> PrivateKey {
        PrivateKey::from_private_key(&X25519, &self.private_key).expect("any 32 bytes are a key")
    }

    /// Our message. `earlier` is the request if this is the response, and empty otherwise.
    fn message(&self, secret: &Secret, app_id: &str, earlier: &[u8]) -> Vec<u8> {
        let (key, context) = sealing_key(secret, app_id, &self.salt, earlier);
        let public = self.key().compute_public_key().expect("a private key has a public one");
        let mut sealed = self.nonce.to_vec();
        let nonce = Nonce::assume_unique_for_key(self.nonce);
        key.seal_out_of_place_append(nonce, Aad::from(context), public.as_ref(), &[], &mut sealed)
            .expect("AES-GCM can seal 32 bytes");
        let mut body = vec![TAG];
        body.put_string(app_id);
        body.put_byte_array(&self.salt);
        body.put_byte_array(&sealed);
        body
    }

    /// The library refuses a peer's key that would make the shared value zero.
    fn agree(&self, peer: &[u8]) -> Result<[u8; 32], ExchangeError> {
        let peer = UnparsedPublicKey::new(&X25519, peer);
        agree(&self.key(), peer, ExchangeError::BadPublicKey, |shared| {
            shared.try_into().map_err(|_| ExchangeError::BadPublicKey)
        })
    }
}

/// A request or a response: they have the same layout.
pub struct Message<'a> {
    pub app_id: String,
    salt: &'a [u8],
    sealed: &'a [u8],
    body: &'a [u8],
}

impl<'a> Message<'a> {
    pub fn decode(body: &'a [u8]) -> Result<Self, DecodeError> {
        let mut reader = Reader::new(body);
        let tag = reader.u8("tag")?;
        let (app_id, salt) = (reader.string("appId")?, reader.bytes("salt")?);
        let sealed = reader.bytes("ciphertext")?;
        if tag != TAG || !reader.rest().is_empty() {
            return Err(DecodeError::Invalid("the message's layout"));
        }
        Ok(Self { app_id, salt, sealed, body })
    }

    fn public_key(&self, secret: &Secret, earlier: &[u8]) -> Result<Vec<u8>, ExchangeError> {
        let (nonce, sealed) =
            self.sealed.split_first_chunk().ok_or(DecodeError::Truncated("ciphertext"))?;
        let (key, context) = sealing_key(secret, &self.app_id, self.salt, earlier);
        key.open_in_place(
            Nonce::assume_unique_for_key(*nonce),
            Aad::from(context),
            &mut sealed.to_vec(),
        )
        .map(|public| public.to_vec())
        .map_err(|_| ExchangeError::WrongSecret)
    }
}

fn sealing_key(
    secret: &Secret,
    app_id: &str,
    salt: &[u8],
    earlier: &[u8],
) -> (LessSafeKey, Vec<u8>) {
    let context = [app_id.as_bytes(), salt, earlier].concat();
    let key = AesKey::Bits128(hkdf(secret.expose().as_bytes(), salt, &context));
    (key.for_gcm(), context)
}

/// The client's side, between its request and the response.
pub struct Initiator {
    ours: Ephemeral,
    request: Vec<u8>,
}

impl Initiator {
    pub fn new(secret: &Secret, app_id: &str, ours: Ephemeral) -> Self {
        Self { request: ours.message(secret, app_id, &[]), ours }
    }

    pub fn request(&self) -> &[u8] {
        &self.request
    }

    pub fn finish(
        self,
        secret: &Secret,
        response: &[u8],
        suite: Suite,
    ) -> Result<Cipher, ExchangeError> {
        let peer = Message::decode(response)?.public_key(secret, &self.request)?;
        let transcript = [&self.request, response].concat();
        Ok(suite.cipher(self.ours.agree(&peer)?, &transcript, TO_SERVER, TO_CLIENT))
    }
}

/// The server's side: its response, which is sent in the clear, and the cipher for all that follows.
pub fn respond(
    secret: &Secret,
    request: &Message,
    ours: Ephemeral,
    suite: Suite,
) -> Result<(Vec<u8>, Cipher), ExchangeError> {
    let shared = ours.agree(&request.public_key(secret, &[])?)?;
    let response = ours.message(secret, &request.app_id, request.body);
    let transcript = [request.body, &response].concat();
    Ok((response, suite.cipher(shared, &transcript, TO_CLIENT, TO_SERVER)))
}

/// The labels that derive each direction's counter.
const TO_SERVER: &[u8] = b"outputIv";
const TO_CLIENT: &[u8] = b"inputIv";

impl Suite {
    fn cipher(
        self,
        shared: [u8; 32],
        transcript: &[u8],
        sending: &[u8],
        receiving: &[u8],
    ) -> Cipher {
        let derive = |label| hkdf::<16>(&shared, transcript, label);
        let key = match self.version {
            Version::One => AesKey::Bits256(shared),
            Version::Two => AesKey::Bits128(derive(b"derivedKey")),
        };
        Cipher::new(match self.mode {
            Mode::Ctr => Kind::Ctr(Ctr::new(&key, derive(sending), derive(receiving))),
            Mode::Gcm => Kind::Gcm(Gcm::new(key)),
        })
    }
}
