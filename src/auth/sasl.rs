//! SASL DIGEST-MD5 (RFC 2831) as Spark uses it, without its encryption layer.
//!
//! The client opens with an empty token, the server sends a [`challenge`], the client [`answer`]s,
//! and the server [`verify`]s that and proves in turn that it holds the secret.

use aws_lc_rs::constant_time::verify_slices_are_equal;
use base64::prelude::{BASE64_STANDARD, Engine};
use md5::{Digest, Md5};

use super::Secret;
use super::primitives::random;
use crate::wire::{DecodeError, Reader, Writer};

pub const TAG: u8 = 0xEA;
/// `sparkSaslUser` in base64.
const USER: &str = "c3BhcmtTYXNsVXNlcg==";
const REALM: &str = "default";
const URI: &str = "null/default";
const COUNT: &str = "00000001";
const BASE64_LINE: usize = 76;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum SaslError {
    #[error("the SASL token is malformed")]
    Malformed,
    #[error("the SASL token has a missing or unexpected {0}")]
    Unexpected(&'static str),
    #[error("the peer demands SASL's own encryption (3DES or RC4), which faro does not support")]
    EncryptionDemanded,
    #[error("the secrets differ")]
    WrongSecret,
}

/// A request's body. A reply's body is a bare token.
pub struct Request<'a> {
    pub app_id: String,
    pub token: &'a [u8],
}

impl<'a> Request<'a> {
    pub fn decode(body: &'a [u8]) -> Result<Self, DecodeError> {
        let mut reader = Reader::new(body);
        reader.u8("tag")?;
        let app_id = reader.string("appId")?;
        // Like Spark, take the rest of the body whatever length the sender wrote before it.
        reader.i32("tokenLength")?;
        Ok(Self { app_id, token: reader.rest() })
    }

    pub fn encode(app_id: &str, token: &[u8]) -> Vec<u8> {
        let mut body = vec![TAG];
        body.put_string(app_id);
        body.put_byte_array(token);
        body
    }
}

pub fn nonce() -> String {
    BASE64_STANDARD.encode(random::<30>())
}

pub fn challenge(nonce: &str) -> String {
    format!(r#"realm="{REALM}",nonce="{nonce}",qop="auth",charset=utf-8,algorithm=md5-sess"#)
}

pub struct Answer {
    pub token: String,
    server_proof: String,
}

impl Answer {
    /// Whether the server's last token shows that it holds the secret too.
    pub fn is_confirmed_by(&self, token: &[u8]) -> bool {
        verify_slices_are_equal(self.server_proof.as_bytes(), token).is_ok()
    }
}

pub fn answer(secret: &Secret, challenge: &[u8], client_nonce: &str) -> Result<Answer, SaslError> {
    let directives = Directives::parse(challenge)?;
    let nonce = directives.get("nonce").ok_or(SaslError::Unexpected("nonce"))?;
    if !directives.protection().split(',').any(|offer| offer.trim() == "auth") {
        return Err(SaslError::EncryptionDemanded);
    }
    let session = Session::new(secret, nonce, client_nonce);
    let token = format!(
        "charset=utf-8,username=\"{USER}\",realm=\"{REALM}\",nonce=\"{nonce}\",nc={COUNT},\
         cnonce=\"{client_nonce}\",digest-uri=\"{URI}\",maxbuf=65536,response={},qop=auth",
        session.client_proof(),
    );
    Ok(Answer { token, server_proof: session.server_proof() })
}

/// Checks the client's answer to the challenge with this `nonce`, and returns the last token.
pub fn verify(secret: &Secret, nonce: &str, answer: &[u8]) -> Result<String, SaslError> {
    let directives = Directives::parse(answer)?;
    let fixed = [
        ("username", USER),
        ("realm", REALM),
        ("digest-uri", URI),
        ("nc", COUNT),
        ("nonce", nonce),
    ];
    for (name, expected) in fixed {
        if directives.get(name) != Some(expected) {
            return Err(SaslError::Unexpected(name));
        }
    }
    if directives.protection() != "auth" {
        return Err(SaslError::EncryptionDemanded);
    }
    let client_nonce = directives.get("cnonce").ok_or(SaslError::Unexpected("cnonce"))?;
    let proof = directives.get("response").ok_or(SaslError::Unexpected("response"))?;
    let session = Session::new(secret, nonce, client_nonce);
    verify_slices_are_equal(session.client_proof().as_bytes(), proof.as_bytes())
        .map_err(|_| SaslError::WrongSecret)?;
    Ok(session.server_proof())
}

/// Spark's encoder breaks lines, which shows once a secret is as long as those that it generates.
pub fn password(secret: &Secret) -> Vec<u8> {
    let encoded = BASE64_STANDARD.encode(secret.expose());
    encoded.as_bytes().chunks(BASE64_LINE).collect::<Vec<_>>().join(&b'\n')
}

/// What both proofs start with: the hash of the secret and the nonces, then the nonces again.
struct Session(String);

impl Session {
    fn new(secret: &Secret, nonce: &str, client_nonce: &str) -> Self {
        let credentials =
            Md5::new_with_prefix(format!("{USER}:{REALM}:")).chain_update(password(secret));
        let key = Md5::new_with_prefix(credentials.finalize())
            .chain_update(format!(":{nonce}:{client_nonce}"));
        Self(format!("{}:{nonce}:{COUNT}:{client_nonce}:auth", hex::encode(key.finalize())))
    }

    fn proof(&self, method: &str) -> String {
        let request = hex::encode(Md5::digest(format!("{method}:{URI}")));
        hex::encode(Md5::digest(format!("{}:{request}", self.0)))
    }

    fn client_proof(&self) -> String {
        self.proof("AUTHENTICATE")
    }

    fn server_proof(&self) -> String {
        format!("rspauth={}", self.proof(""))
    }
}

/// A token's `name=value` list. No value that Spark sends needs an escape, so none is decoded.
struct Directives<'a>(Vec<(&'a str, &'a str)>);

impl<'a> Directives<'a> {
    fn parse(token: &'a [u8]) -> Result<Self, SaslError> {
        let mut rest = str::from_utf8(token).map_err(|_| SaslError::Malformed)?;
        let mut directives = Vec::new();
        loop {
            rest = rest.trim_start_matches(|c: char| c == ',' || c.is_ascii_whitespace());
            if rest.is_empty() {
                return Ok(Self(directives));
            }
            let (name, after) = rest.split_once('=').ok_or(SaslError::Malformed)?;
            let value;
            (value, rest) = match after.trim_start().strip_prefix('"') {
                Some(quoted) => quoted.split_once('"').ok_or(SaslError::Malformed)?,
                None => after.split_once(',').unwrap_or((after, "")),
            };
            directives.push((name.trim(), value.trim()));
        }
    }

    fn get(&self, name: &str) -> Option<&'a str> {
        self.0.iter().find(|(each, _)| each.eq_ignore_ascii_case(name)).map(|&(_, value)| value)
    }

    fn protection(&self) -> &'a str {
        self.get("qop").unwrap_or("auth")
    }
}
