//! What `faro-spark.jar` adds to Spark's protocol. As in Spark, bytes after the last field are
//! ignored, so a later release can add fields.

use bytes::BufMut;

use super::codec::{DecodeError, Reader, Writer};

const HELLO: u8 = 100;
const CLAIM: u8 = 101;
const RENEW: u8 = 102;
const END: u8 = 103;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum PluginMessage {
    /// The reply is three bytes: whether faro takes leases, whether it authenticates, and whether
    /// its node is leaving. Its version follows.
    Hello,
    /// Names a directory that holds a [`Proof`]. The reply is empty.
    Claim { dir: String },
    /// The reply is one byte: whether the application has a lease.
    Renew { app_id: String },
    /// The reply is empty. Where nobody authenticates, `token` must be the proofs' secret.
    End { app_id: String, token: String },
}

impl PluginMessage {
    pub(super) const FIRST: u8 = HELLO;
    pub(super) const LAST: u8 = END;

    /// Whether this is the body of a request that an executor makes before it can authenticate.
    pub fn precedes_handshake(body: &[u8]) -> bool {
        matches!(body, [HELLO | CLAIM, ..])
    }

    pub(super) fn decode(kind: u8, r: &mut Reader) -> Result<Self, DecodeError> {
        Ok(match kind {
            HELLO => Self::Hello,
            CLAIM => Self::Claim { dir: r.string("dir")? },
            RENEW => Self::Renew { app_id: r.string("appId")? },
            END => Self::End {
                app_id: r.string("appId")?,
                token: r.string("token").unwrap_or_default(),
            },
            _ => return Err(DecodeError::UnknownMessage(kind)),
        })
    }

    pub(super) fn encode_into(&self, out: &mut Vec<u8>) {
        let (kind, texts) = match self {
            Self::Hello => (HELLO, vec![]),
            Self::Claim { dir } => (CLAIM, vec![dir]),
            Self::Renew { app_id } => (RENEW, vec![app_id]),
            Self::End { app_id, token } => (END, vec![app_id, token]),
        };
        out.put_u8(kind);
        texts.into_iter().for_each(|text| out.put_string(text));
    }

    pub(super) fn app_id_mut(&mut self) -> Option<&mut String> {
        match self {
            Self::Hello | Self::Claim { .. } => None,
            Self::Renew { app_id } | Self::End { app_id, .. } => Some(app_id),
        }
    }
}

/// The file that an executor leaves in each of its directories. It has no `Debug`, for the secret.
#[derive(Clone, PartialEq, Eq)]
pub struct Proof {
    pub app_id: String,
    /// If the application does not authenticate, the token that ends its lease.
    pub secret: String,
    pub lease_seconds: u32,
    pub dirs: Vec<String>,
}

impl Proof {
    pub const FILE_NAME: &str = "faro-proof";
    const FORMAT: u8 = 1;

    pub fn decode(bytes: &[u8]) -> Result<Self, DecodeError> {
        let r = &mut Reader::new(bytes);
        if r.u8("the format")? != Self::FORMAT {
            return Err(DecodeError::Invalid("the format"));
        }
        Ok(Self {
            app_id: r.string("appId")?,
            secret: r.string("secret")?,
            lease_seconds: r.i32("lease")?.try_into().or(Err(DecodeError::Invalid("lease")))?,
            dirs: r.array("dirs", Reader::string)?,
        })
    }

    #[cfg(any(test, feature = "internals"))]
    pub fn encode(&self) -> Vec<u8> {
        let mut out = vec![Self::FORMAT];
        out.put_string(&self.app_id);
        out.put_string(&self.secret);
        out.put_u32(self.lease_seconds);
        out.put_strings(&self.dirs);
        out
    }
}
