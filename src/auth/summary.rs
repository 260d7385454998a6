//! A server's security settings, in the terms that operators and other processes are told.

use super::exchange::{Mode, Suite, Version};
use super::primitives::hkdf;
use super::{Secret, ServerAuth};

impl ServerAuth {
    pub const NO_CIPHER: &str = "none";
    pub const TLS: &str = "TLS";

    /// A client that one name fits does not fit another.
    pub fn cipher_name(&self) -> &'static str {
        match self.settings.suite {
            _ if self.settings.tls => Self::TLS,
            None => Self::NO_CIPHER,
            Some(Suite { mode: Mode::Ctr, version: Version::One }) => "AES-CTR-v1",
            Some(Suite { mode: Mode::Ctr, version: Version::Two }) => "AES-CTR-v2",
            Some(Suite { mode: Mode::Gcm, version: Version::One }) => "AES-GCM-v1",
            Some(Suite { mode: Mode::Gcm, version: Version::Two }) => "AES-GCM-v2",
        }
    }

    pub fn cluster_secret_digest(&self) -> Option<String> {
        self.cluster_secret.as_ref().map(Secret::digest)
    }
}

impl Secret {
    /// Tells whether two processes have the same secret. A weak secret can be guessed from it, so it
    /// is only for those who could read the secret itself.
    pub(super) fn digest(&self) -> String {
        hex::encode(hkdf::<16>(self.expose().as_bytes(), b"", b"faro takeover"))
    }
}
