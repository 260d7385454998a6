//! What all of a server's connections share: its settings, secrets and certificate.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use rustls::ServerConfig;
use tracing::warn;

use super::exchange::Mode;
use super::secret::SECRET_SOURCES;
use super::settings::{AUTHENTICATE, SASL_FALLBACK, Settings};
use super::tls::Tls;
use super::tls_config::{Reloadable, server_config};
use super::{Cipher, PEER_ID, Secret};
use crate::conf::{ConfError, SparkConf};
use crate::sync::RwLock;

pub struct ServerAuth {
    pub(super) settings: Settings,
    pub(super) cluster_secret: Option<Secret>,
    peer_secret: Option<Secret>,
    /// By the name that clients give, which several tenants may use, and then by the id.
    app_secrets: RwLock<BTreeMap<(String, String), Secret>>,
    /// Whether a connection loses its rights with the secret that it proved.
    pub(super) revokes: bool,
    secret_changes: AtomicU64,
    tls: Option<Reloadable<ServerConfig>>,
}

impl ServerAuth {
    pub fn disabled() -> Self {
        Self {
            settings: Settings::default(),
            cluster_secret: None,
            peer_secret: None,
            app_secrets: RwLock::default(),
            revokes: false,
            secret_changes: AtomicU64::new(0),
            tls: None,
        }
    }

    /// Reads the secret file and the key files, so it blocks.
    pub fn from_conf(conf: &SparkConf) -> Result<Self, ConfError> {
        let auth = Self::without_cluster_secret(conf)?;
        if !auth.is_required() {
            return Ok(auth);
        }
        let cluster_secret = Secret::from_conf(conf)?;
        if cluster_secret.is_none() {
            warn!(
                "{AUTHENTICATE} is on with no secret in {SECRET_SOURCES}: \
                 only applications whose secrets come through the control socket can connect"
            );
        }
        Ok(Self { cluster_secret, ..auth })
    }

    /// For a faro that takes secrets from claims. Somebody could claim an id, give it up, and keep
    /// a connection open until the application that really has that id arrives. So connections
    /// are shut when their secret goes.
    pub fn for_claims(conf: &SparkConf) -> Result<Self, ConfError> {
        let auth = Self::without_cluster_secret(conf)?;
        let cluster_secret = if auth.is_required() { Secret::from_conf(conf)? } else { None };
        Ok(Self { cluster_secret, revokes: true, ..auth })
    }

    /// For YARN, where every application has a secret of its own and no other may open it.
    pub fn without_cluster_secret(conf: &SparkConf) -> Result<Self, ConfError> {
        let mut auth = Self { settings: Settings::from_conf(conf)?, ..Self::disabled() };
        auth.tls = auth.settings.tls.then(|| server_config(conf)).transpose()?;
        auth.warn_of_weaknesses();
        Ok(auth)
    }

    /// Lets other faros in that have this secret.
    pub fn with_peer_secret(self, peer_secret: Option<Secret>) -> Self {
        Self { peer_secret, ..self }
    }

    fn warn_of_weaknesses(&self) {
        let Settings { authenticate, suite, sasl_fallback, tls } = &self.settings;
        if *tls && !authenticate {
            warn!("TLS authenticates no client: without {AUTHENTICATE}, anyone can connect");
        }
        if suite.is_some_and(|suite| suite.mode == Mode::Ctr) {
            warn!(
                "AES-CTR does not detect altered traffic (CVE-2025-55039): prefer AES-GCM or TLS"
            );
        }
        if suite.is_some() && *sasl_fallback == Some(true) {
            warn!("{SASL_FALLBACK} is on: clients may connect without encryption");
        }
    }

    /// Whether a peer must authenticate.
    pub fn is_required(&self) -> bool {
        self.settings.authenticate
    }

    /// Whether no connection may be served in the clear, not even one from a predecessor.
    pub fn requires_encryption(&self) -> bool {
        self.settings.tls || !self.settings.serves_sasl()
    }

    /// Gives an application a secret of its own. The cluster's secret then no longer opens it.
    pub fn set_app_secret(&self, app_id: &str, secret: Secret) {
        self.app_secrets.write().insert(key(app_id), secret);
        self.secret_changes.fetch_add(1, SeqCst);
    }

    /// Returns whether there was one. Connections that have proved it stay open, except under
    /// [`Self::for_claims`].
    pub fn remove_app_secret(&self, app_id: &str) -> bool {
        let had_one = self.app_secrets.write().remove(&key(app_id)).is_some();
        self.secret_changes.fetch_add(1, SeqCst);
        had_one
    }

    pub fn has_app_secret(&self, app_id: &str) -> bool {
        self.app_secrets.read().contains_key(&key(app_id))
    }

    /// What Spark calls the application. Where two tenants use one name, faro knows the second as
    /// `TENANT/NAME`, and only the secret tells which of them a client means.
    pub fn name_of<'a>(&self, app_id: &'a str) -> &'a str {
        app_id.rsplit_once('/').filter(|_| self.has_app_secret(app_id)).map_or(app_id, |id| id.1)
    }

    /// The ids and secrets of the applications that a client may mean by this name.
    pub(super) fn named(&self, name: &str) -> Vec<(String, Secret)> {
        let plain = self.secret_of(name).map(|secret| (name.to_owned(), secret));
        let secrets = self.app_secrets.read();
        let same =
            secrets.range((name.into(), String::new())..).take_while(|(key, _)| key.0 == name);
        let tenants =
            same.filter(|(key, _)| key.1 != name).map(|(key, s)| (key.1.clone(), s.clone()));
        plain.into_iter().chain(tenants).collect()
    }

    /// The id of the application that has this name and this secret.
    pub fn identify(&self, name: &str, secret: &Secret) -> Option<String> {
        self.named(name).into_iter().find(|(_, own)| own == secret).map(|(id, _)| id)
    }

    /// Whether a peer with this secret could authenticate as the application.
    pub fn opens(&self, app_id: &str, secret: &Secret) -> bool {
        self.secret_of(app_id).as_ref() == Some(secret)
    }

    pub(super) fn secret_changes(&self) -> u64 {
        self.secret_changes.load(SeqCst)
    }

    pub fn secret_of(&self, app_id: &str) -> Option<Secret> {
        if app_id == PEER_ID {
            return self.peer_secret.clone();
        }
        self.app_secrets.read().get(&key(app_id)).or(self.cluster_secret.as_ref()).cloned()
    }

    /// The TLS session for a new connection, when TLS is on.
    pub fn tls(&self) -> Option<Cipher> {
        Some(Tls::server(&self.tls.as_ref()?.current()).into())
    }

    /// Reads the certificate and key again for new connections, so it blocks. Returns whether TLS is
    /// on. After an error the old ones stay in use.
    pub fn reload_tls(&self) -> Result<bool, ConfError> {
        self.tls.as_ref().map_or(Ok(false), |config| config.reload().map(|()| true))
    }
}

fn key(app_id: &str) -> (String, String) {
    (app_id.rsplit('/').next().unwrap_or_default().into(), app_id.into())
}
