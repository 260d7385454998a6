//! Why a cipher cannot go on.

use aws_lc_rs::error::Unspecified;

/// Each message gives the likely cause, for the log.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub enum CipherError {
    #[error(
        "the peer seems to use {0}; spark.network.crypto.cipher must be the same on both sides"
    )]
    OtherCipher(&'static str),
    #[error(
        "the peer seems to use another key; \
         spark.network.crypto.authEngineVersion must be the same on both sides"
    )]
    OtherVersion,
    #[error("an AES-GCM record fails its integrity check: it was altered or damaged on the way")]
    Altered,
    #[error("the peer does not speak TLS; spark.ssl.rpc.enabled must be the same on both sides")]
    NotTls,
    #[error("the peer speaks TLS; spark.ssl.rpc.enabled must be the same on both sides")]
    UnexpectedTls,
    #[error("a TLS record fails its integrity check: it was altered or damaged on the way")]
    TlsAltered,
    #[error("TLS failed: {0}")]
    Tls(String),
    #[error("the encryption library failed")]
    Library,
}

impl From<Unspecified> for CipherError {
    fn from(_: Unspecified) -> Self {
        Self::Library
    }
}
