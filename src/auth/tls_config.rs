//! Spark's TLS settings, turned into rustls configurations.

use std::path::PathBuf;
use std::sync::Arc;
use std::{env, fmt};

use rustls::crypto::{CryptoProvider, aws_lc_rs};
use rustls::server::NoServerSessionStorage;
use rustls::version::{TLS12, TLS13};
use rustls::{ClientConfig, ServerConfig, SupportedCipherSuite, SupportedProtocolVersion};

use super::certificates::{Served, Trusted, certify};
use super::key_files::{Certificates, Flaw, KeyStore, pem_certificates, pem_key};
use super::settings::TLS;
use crate::conf::{ConfError, SparkConf, read_bounded};
use crate::limits::auth::KEY_FILE_BYTES_MAX;
use crate::sync::RwLock;

type Load<T> = Box<dyn Fn() -> Result<T, ConfError> + Send + Sync>;

/// A configuration whose files can be read again.
pub struct Reloadable<T> {
    load: Load<T>,
    current: RwLock<Arc<T>>,
}

impl<T> Reloadable<T> {
    fn new(load: Load<T>) -> Result<Self, ConfError> {
        Ok(Self { current: RwLock::new(load()?.into()), load })
    }

    pub fn current(&self) -> Arc<T> {
        self.current.read().clone()
    }

    /// This blocks. After an error the old configuration stays in use.
    pub fn reload(&self) -> Result<(), ConfError> {
        (self.load)().map(|config| *self.current.write() = config.into())
    }
}

impl<T> fmt::Debug for Reloadable<T> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("Reloadable(..)")
    }
}

pub fn server_config(conf: &SparkConf) -> Result<Reloadable<ServerConfig>, ConfError> {
    let settings = TlsSettings::new(conf)?;
    let keys: Load<_> = match ["certChain", "privateKey", "keyStore"].map(|n| settings.file(n)) {
        [Some(chain), Some(key), _] => Box::new(move || {
            let certificates = chain.read(pem_certificates)?;
            let key = key.read(|bytes| certify(&pem_key(bytes, &key.password)?, &certificates))?;
            Ok(vec![key.into()])
        }),
        [.., Some(store)] => Box::new(move || {
            // A key that no client could use does not stop Spark either.
            let mut flaw = store.error("it holds no private key");
            let usable = store.open()?.keys.into_iter().filter_map(|entry| {
                let key = entry.key.and_then(|key| certify(&key, &entry.certificates));
                let failed = |why| flaw = store.error(format!("key {:?}: {why}", entry.alias));
                key.map(Arc::new).map_err(failed).ok()
            });
            Some(usable.collect::<Vec<_>>()).filter(|keys| !keys.is_empty()).ok_or(flaw)
        }),
        _ => {
            let why = "TLS needs spark.ssl.rpc.keyStore, or else spark.ssl.rpc.certChain and \
                       spark.ssl.rpc.privateKey";
            return Err(conf.invalid(TLS, why));
        }
    };
    let (provider, versions) = settings.policy()?;
    let builder = ServerConfig::builder_with_provider(provider).with_protocol_versions(&versions);
    let builder = builder.map_err(|error| conf.invalid(TLS, error))?.with_no_client_auth();
    Reloadable::new(Box::new(move || {
        let mut config = builder.clone().with_cert_resolver(Arc::new(Served(keys()?)));
        // Spark keeps its connections, so resuming sessions would save nothing.
        config.session_storage = Arc::new(NoServerSessionStorage {});
        config.send_tls13_tickets = 0;
        Ok(config)
    }))
}

pub fn client_config(conf: &SparkConf) -> Result<Reloadable<ClientConfig>, ConfError> {
    let settings = TlsSettings::new(conf)?;
    let files = ["certChain", "privateKey", "trustStore", "keyStore"].map(|n| settings.file(n));
    let trusted: Load<Certificates> = match files {
        [Some(chain), Some(_), ..] | [Some(chain), _, None, _] => {
            Box::new(move || chain.read(pem_certificates))
        }
        [chain, _, Some(store), _] => Box::new(move || {
            let chain = chain.as_ref().map(|chain| chain.read(pem_certificates)).transpose()?;
            Ok([store.open()?.trusted, chain.unwrap_or_default()].concat())
        }),
        // Spark would accept any server. The cluster's own authorities are the nearest safe thing.
        [.., Some(store)] => Box::new(move || {
            let KeyStore { keys, trusted } = store.open()?;
            Ok(keys.into_iter().flat_map(|entry| entry.certificates).chain(trusted).collect())
        }),
        _ => {
            let why = "a TLS client needs spark.ssl.rpc.trustStore or spark.ssl.rpc.certChain";
            return Err(conf.invalid(TLS, why));
        }
    };
    let (provider, versions) = settings.policy()?;
    let algorithms = provider.signature_verification_algorithms;
    let builder = ClientConfig::builder_with_provider(provider).with_protocol_versions(&versions);
    let builder = builder.map_err(|error| conf.invalid(TLS, error))?;
    Reloadable::new(Box::new(move || {
        let verifier = Arc::new(Trusted { certificates: trusted()?, algorithms });
        let builder = builder.clone().dangerous().with_custom_certificate_verifier(verifier);
        let mut config = builder.with_no_client_auth();
        config.resumption = rustls::client::Resumption::disabled();
        Ok(config)
    }))
}

/// `spark.ssl.rpc.*`, for which `spark.ssl.*` supplies the defaults.
struct TlsSettings<'a> {
    conf: &'a SparkConf,
    inherits: bool,
}

type Versions = Vec<&'static SupportedProtocolVersion>;

impl<'a> TlsSettings<'a> {
    fn new(conf: &'a SparkConf) -> Result<Self, ConfError> {
        // Without spark.ssl.enabled Spark takes no defaults, so they must not spoil its key store.
        let has_store = conf.get("spark.ssl.rpc.keyStore").is_some();
        Ok(Self { conf, inherits: !has_store || conf.bool("spark.ssl.enabled")? == Some(true) })
    }

    /// The key that is in force for a setting, and its value.
    fn get(&self, name: &str) -> Option<(String, &'a str)> {
        [format!("spark.ssl.rpc.{name}"), format!("spark.ssl.{name}")]
            .into_iter()
            .take(if self.inherits { 2 } else { 1 })
            .find_map(|key| self.conf.get(&key).map(|value| (key, value)))
    }

    /// The environment comes after a setting's own key, and before its default.
    fn password(&self, name: &str, variable: &str) -> Option<String> {
        let name = format!("{name}Password");
        let own = self.conf.get(&format!("spark.ssl.rpc.{name}")).map(String::from);
        let variable = env::var_os(format!("_SPARK_SSL_RPC_{variable}_PASSWORD"));
        let variable = variable.map(|text| text.to_string_lossy().into_owned());
        own.or(variable.filter(|text| !text.trim_ascii().is_empty()))
            .or(self.get(&name).map(|(_, text)| text.into()))
    }

    fn file(&self, name: &str) -> Option<KeyFile> {
        let (key, path) = self.get(name)?;
        let (password, key_password) = match name {
            "keyStore" => (self.password(name, "KEY_STORE"), self.password("key", "KEY")),
            "trustStore" => (self.password(name, "TRUST_STORE"), None),
            "privateKey" => (self.password(name, "PRIVATE_KEY"), None),
            _ => (None, None),
        };
        let unusable = self.conf.invalid(&key, format_args!("cannot use {path:?}"));
        let password = password.unwrap_or_default();
        Some(KeyFile { path: path.into(), password, key_password, unusable })
    }

    /// The cipher suites and protocol versions that are allowed. There is at least one pair.
    fn policy(&self) -> Result<(Arc<CryptoProvider>, Versions), ConfError> {
        let (key, protocol) = self.get("protocol").unwrap_or_default();
        let versions = match protocol.trim().to_ascii_lowercase().as_str() {
            "" | "tls" | "ssl" => vec![&TLS13, &TLS12],
            "tlsv1.3" => vec![&TLS13],
            "tlsv1.2" => vec![&TLS12],
            _ => return Err(self.conf.invalid(&key, "expected TLSv1.2 or TLSv1.3")),
        };
        let mut provider = aws_lc_rs::default_provider();
        let suites = &mut provider.cipher_suites;
        suites.retain(|suite| versions.contains(&suite.version()));
        let supported = suites.iter().map(standard_name).collect::<Vec<_>>().join(", ");
        let (key, names) = self.get("enabledAlgorithms").unwrap_or_default();
        let names = names.split(',').map(|name| name.trim().to_ascii_uppercase());
        let names: Vec<_> = names.filter(|name| !name.is_empty()).collect();
        suites.retain(|suite| names.is_empty() || names.contains(&standard_name(suite)));
        if suites.is_empty() {
            return Err(self.conf.invalid(&key, format!("expected one or more of {supported}")));
        }
        Ok((Arc::new(provider), versions))
    }
}

fn standard_name(suite: &SupportedCipherSuite) -> String {
    suite.suite().as_str().unwrap_or_default().replace("TLS13_", "TLS_")
}

struct KeyFile {
    path: PathBuf,
    password: String,
    key_password: Option<String>,
    /// How each of its errors begins.
    unusable: ConfError,
}

impl KeyFile {
    fn error(&self, why: impl fmt::Display) -> ConfError {
        self.unusable.because(why)
    }

    fn read<T>(&self, decode: impl FnOnce(&[u8]) -> Result<T, Flaw>) -> Result<T, ConfError> {
        let bytes = read_bounded(&self.path, KEY_FILE_BYTES_MAX).map_err(|why| self.error(why))?;
        decode(&bytes).map_err(|why| self.error(why))
    }

    fn open(&self) -> Result<KeyStore, ConfError> {
        let key_password = self.key_password.as_ref().unwrap_or(&self.password);
        self.read(|bytes| KeyStore::open(bytes, &self.password, key_password))
    }
}
