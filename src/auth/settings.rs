//! The security settings that a server and a client both read.

use tracing::warn;

use super::exchange::{Mode, Suite, Version};
use crate::conf::{ConfError, SparkConf};

pub const AUTHENTICATE: &str = "spark.authenticate";
pub const CRYPTO: &str = "spark.network.crypto.enabled";
pub const SASL_FALLBACK: &str = "spark.network.crypto.saslFallback";
pub const TLS: &str = "spark.ssl.rpc.enabled";
const VERSION: &str = "spark.network.crypto.authEngineVersion";
const CIPHER: &str = "spark.network.crypto.cipher";
const SASL_ENCRYPTION: [&str; 2] =
    ["spark.authenticate.enableSaslEncryption", "spark.network.sasl.serverAlwaysEncrypt"];

#[derive(Default)]
pub struct Settings {
    pub authenticate: bool,
    /// Set when the key exchange is in use.
    pub suite: Option<Suite>,
    /// The default depends on the side.
    pub sasl_fallback: Option<bool>,
    pub tls: bool,
}

impl Settings {
    pub fn from_conf(conf: &SparkConf) -> Result<Self, ConfError> {
        let is_on = |key| conf.bool(key).map(|value| value.unwrap_or(false));
        let (authenticate, tls) = (is_on(AUTHENTICATE)?, is_on(TLS)?);
        if !authenticate {
            for key in SASL_ENCRYPTION.into_iter().chain([CRYPTO]) {
                is_on(key)?;
            }
            idle_encryption(conf).for_each(|why| warn!("{why}"));
            return Ok(Self { tls, ..Self::default() });
        }
        let crypto = is_on(CRYPTO)?;
        if crypto && tls {
            warn!("{CRYPTO} is ignored, since TLS encrypts the connection");
        }
        let suite = (crypto && !tls).then(|| suite(conf)).transpose()?;
        let mut sasl_fallback = conf.bool(SASL_FALLBACK)?;
        for key in SASL_ENCRYPTION {
            if !is_on(key)? {
                continue;
            }
            if suite.is_none() || sasl_fallback == Some(true) {
                let why = format!(
                    "faro does not support SASL's own encryption (3DES and RC4). \
                     Turn it off, and encrypt with {CRYPTO} or {TLS}"
                );
                return Err(conf.invalid(key, why));
            }
            // Beside AES the setting governs only the fallback, so having none honours it.
            sasl_fallback = Some(false);
        }
        Ok(Self { authenticate, suite, sasl_fallback, tls })
    }

    /// Unlike Spark's service, faro gives up encryption only where the operator has said so.
    pub fn serves_sasl(&self) -> bool {
        self.suite.is_none() || self.sasl_fallback == Some(true)
    }
}

/// A line for each kind of encryption that is on and has no effect.
pub fn idle_encryption(conf: &SparkConf) -> impl Iterator<Item = String> {
    let is_on = |key| conf.bool(key) == Ok(Some(true));
    let keys = SASL_ENCRYPTION.into_iter().chain([CRYPTO]);
    keys.filter(move |key| is_on(key) && !is_on(AUTHENTICATE))
        .map(|key| format!("{key} encrypts nothing without {AUTHENTICATE}"))
}

fn suite(conf: &SparkConf) -> Result<Suite, ConfError> {
    let version = match conf.int(VERSION)? {
        None | Some(1) => Version::One,
        Some(2) => Version::Two,
        Some(_) => return Err(conf.invalid(VERSION, "expected 1 or 2")),
    };
    let mode = match conf.get(CIPHER).map(|name| name.trim().to_ascii_lowercase()).as_deref() {
        None | Some("aes/ctr/nopadding") => Mode::Ctr,
        Some("aes/gcm/nopadding") => Mode::Gcm,
        Some(_) => {
            return Err(conf.invalid(CIPHER, "expected AES/CTR/NoPadding or AES/GCM/NoPadding"));
        }
    };
    Ok(Suite { version, mode })
}
