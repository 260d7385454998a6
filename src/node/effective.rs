//! The settings that decide what a faro protects and whom it can serve, as they took effect.

use std::fmt;

use serde::{Deserialize, Serialize};
use tracing::subscriber::{NoSubscriber, with_default};

use super::settings::Settings;
use super::{Node, ServiceError};
use crate::auth::ServerAuth;
use crate::engine::{Io, probe_uring};
use crate::limits::MemoryPlan;
use crate::shuffle::merge::Merger;

/// Part of `faro status --json` and of the hand-over: a field may be added, and none renamed.
#[derive(Default, Clone, PartialEq, Serialize, Deserialize)]
pub struct EffectiveSettings {
    pub authentication: bool,
    /// `none`, `TLS`, or a name such as `AES-GCM-v2`.
    pub cipher: String,
    /// Whether a client without the cipher is turned away.
    pub requires_encryption: bool,
    pub merger: bool,
    pub yarn: bool,
    pub io: String,
}

impl EffectiveSettings {
    pub fn of(node: &Node) -> Self {
        Self::new(&node.auth, &node.shuffle.merger, node.yarn.is_some(), node.engine.io())
    }

    /// What a node with these settings is going to have. This blocks. It logs nothing, and leaves
    /// the warnings to the node's start.
    pub fn foreseen(settings: &Settings) -> Result<Self, ServiceError> {
        with_default(NoSubscriber::default(), || {
            let (auth, merger) = (settings.auth()?, Merger::new(&MemoryPlan::within(0, 0)));
            merger.configure(&settings.options.conf)?;
            let io = match settings.options.io {
                Io::Auto => probe_uring().map_or(Io::Epoll, |()| Io::Uring),
                chosen => chosen,
            };
            Ok(Self::new(&auth, &merger, settings.options.yarn, io))
        })
    }

    fn new(auth: &ServerAuth, merger: &Merger, yarn: bool, io: Io) -> Self {
        Self {
            authentication: auth.is_required(),
            cipher: auth.cipher_name().into(),
            requires_encryption: auth.requires_encryption(),
            merger: merger.check_on().is_ok(),
            yarn,
            io: io.name().into(),
        }
    }

    pub fn has_cipher(&self) -> bool {
        self.cipher != ServerAuth::NO_CIPHER
    }

    /// Each setting's name and value, in words.
    pub fn described(&self) -> [(&'static str, String); 5] {
        let switch = |is_on| String::from(if is_on { "on" } else { "off" });
        let is_optional = self.has_cipher() && !self.requires_encryption;
        [
            ("authentication", switch(self.authentication)),
            ("cipher", self.cipher.clone() + if is_optional { " or none" } else { "" }),
            ("merger", switch(self.merger)),
            ("YARN", switch(self.yarn)),
            ("back end", self.io.clone()),
        ]
    }
}

impl fmt::Display for EffectiveSettings {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.described().map(|(name, value)| format!("{name} {value}")).join(", "))
    }
}
