//! Spark's TLS settings, turned into rustls configurations.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::verify_server_cert_signed_by_trust_anchor;
use rustls::crypto::{CryptoProvider, WebPkiSupportedAlgorithms, aws_lc_rs};
use rustls::crypto::{verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::{NoServerSessionStorage, ParsedCertificate};
use rustls::version::{TLS12, TLS13};
use rustls::{ClientConfig, DigitallySignedStruct, Error, RootCertStore, ServerConfig};
use rustls::{SignatureScheme, SupportedCipherSuite, SupportedProtocolVersion};

use super::secret::read_bounded;
use super::settings::TLS;
use crate::conf::{ConfError, SparkConf};
use crate::limits::auth::PEM_FILE_BYTES_MAX;

const CONVERT_KEY_STORE: &str = "faro reads PEM files, not Java key stores. Convert it with \
    `keytool -importkeystore -srckeystore KEYSTORE -destkeystore store.p12 -deststoretype PKCS12 \
    && openssl pkcs12 -in store.p12 -nokeys -out chain.pem \
    && openssl pkcs12 -in store.p12 -nocerts -nodes -out key.pem`, \
    and set spark.ssl.rpc.certChain=chain.pem and spark.ssl.rpc.privateKey=key.pem";
const CONVERT_TRUST_STORE: &str = "faro reads PEM files, not Java key stores. Convert it with \
    `keytool -list -rfc -keystore KEYSTORE > chain.pem`, and set spark.ssl.rpc.certChain=chain.pem";

/// A certificate or key file that cannot be used.
#[derive(Debug, thiserror::Error)]
#[error("cannot use {path:?}: {why}")]
pub struct TlsError {
    key: String,
    path: PathBuf,
    why: String,
}

impl TlsError {
    pub(super) fn in_conf(self, conf: &SparkConf) -> ConfError {
        conf.invalid(&self.key, self.to_string())
    }
}

/// The key that is in force for a setting, and its value. `spark.ssl.*` supplies the defaults.
fn setting<'a>(conf: &'a SparkConf, name: &str) -> Option<(String, &'a str)> {
    [format!("spark.ssl.rpc.{name}"), format!("spark.ssl.{name}")]
        .into_iter()
        .find_map(|key| conf.get(&key).map(|value| (key, value)))
}

struct PemFile {
    key: String,
    path: PathBuf,
}

impl PemFile {
    /// The file that the setting `name` gives, or else advice on the Java `stores` that are set.
    fn from_conf(
        conf: &SparkConf,
        name: &str,
        stores: &[&str],
        advice: &str,
    ) -> Result<Self, ConfError> {
        if let Some((key, path)) = setting(conf, name) {
            return Ok(Self { key, path: Path::new(path).to_owned() });
        }
        Err(match stores.iter().find_map(|store| setting(conf, store)) {
            Some((key, _)) => conf.invalid(&key, advice),
            None => conf.invalid(TLS, format!("TLS needs a PEM file in spark.ssl.rpc.{name}")),
        })
    }

    fn error(&self, why: impl ToString) -> TlsError {
        TlsError { key: self.key.clone(), path: self.path.clone(), why: why.to_string() }
    }

    fn read(&self) -> Result<Vec<u8>, TlsError> {
        read_bounded(&self.path, PEM_FILE_BYTES_MAX).map_err(|error| self.error(error))
    }

    // The parser's errors quote the file, which may hold a private key, so they are not passed on.
    fn certificates(&self) -> Result<Vec<CertificateDer<'static>>, TlsError> {
        CertificateDer::pem_slice_iter(&self.read()?)
            .collect::<Result<Vec<_>, _>>()
            .ok()
            .filter(|certificates| !certificates.is_empty())
            .ok_or_else(|| self.error("it holds no PEM certificate, or a damaged one"))
    }

    fn private_key(&self) -> Result<PrivateKeyDer<'static>, TlsError> {
        PrivateKeyDer::from_pem_slice(&self.read()?).map_err(|_| {
            self.error(
                "it holds no unencrypted PEM private key. \
                 To remove a password: openssl pkey -in KEY -out key.pem",
            )
        })
    }
}

/// The protocol versions and cipher suites that the settings allow. There is at least one pair.
struct Policy {
    provider: Arc<CryptoProvider>,
    versions: Vec<&'static SupportedProtocolVersion>,
}

impl Policy {
    fn from_conf(conf: &SparkConf) -> Result<Self, ConfError> {
        let versions = match setting(conf, "protocol") {
            None => vec![&TLS13, &TLS12],
            Some((key, name)) => match name.to_ascii_lowercase().as_str() {
                "tls" => vec![&TLS13, &TLS12],
                "tlsv1.3" => vec![&TLS13],
                "tlsv1.2" => vec![&TLS12],
                _ => return Err(conf.invalid(&key, "expected TLSv1.2 or TLSv1.3")),
            },
        };
        let mut provider = aws_lc_rs::default_provider();
        let suites = &mut provider.cipher_suites;
        suites.retain(|suite| versions.contains(&suite.version()));
        if let Some((key, names)) =
            setting(conf, "enabledAlgorithms").filter(|(_, names)| !names.is_empty())
        {
            let supported = suites.iter().map(standard_name).collect::<Vec<_>>().join(", ");
            suites.retain(|suite| {
                names.split(',').any(|name| name.trim().eq_ignore_ascii_case(&standard_name(suite)))
            });
            if suites.is_empty() {
                return Err(conf.invalid(&key, format!("expected one or more of {supported}")));
            }
        }
        Ok(Self { provider: Arc::new(provider), versions })
    }
}

fn standard_name(suite: &SupportedCipherSuite) -> String {
    suite.suite().as_str().unwrap_or_default().replace("TLS13_", "TLS_")
}

/// Where a server's certificate and key are, so that they can be read again.
pub(super) struct Identity {
    chain: PemFile,
    key: PemFile,
    policy: Policy,
}

impl Identity {
    pub fn from_conf(conf: &SparkConf) -> Result<Self, ConfError> {
        let file = |name| PemFile::from_conf(conf, name, &["keyStore"], CONVERT_KEY_STORE);
        Ok(Self {
            chain: file("certChain")?,
            key: file("privateKey")?,
            policy: Policy::from_conf(conf)?,
        })
    }

    /// Reads the files, so it blocks.
    pub fn load(&self) -> Result<Arc<ServerConfig>, TlsError> {
        let (chain, key) = (self.chain.certificates()?, self.key.private_key()?);
        let mut config = ServerConfig::builder_with_provider(self.policy.provider.clone())
            .with_protocol_versions(&self.policy.versions)
            .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, key))
            .map_err(|error| match error {
                Error::InconsistentKeys(_) => self.key.error(format!(
                    "it is not the key of the first certificate in {:?}",
                    self.chain.path
                )),
                Error::InvalidCertificate(_) => self.chain.error(error),
                _ => self.key.error(error),
            })?;
        // Spark keeps its connections, so resuming sessions would save nothing.
        config.session_storage = Arc::new(NoServerSessionStorage {});
        config.send_tls13_tickets = 0;
        Ok(Arc::new(config))
    }
}

pub(super) fn client_config(conf: &SparkConf) -> Result<Arc<ClientConfig>, ConfError> {
    let file =
        PemFile::from_conf(conf, "certChain", &["trustStore", "keyStore"], CONVERT_TRUST_STORE)?;
    let certificates = file.certificates().map_err(|error| error.in_conf(conf))?;
    let Policy { provider, versions } = Policy::from_conf(conf)?;
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(certificates.iter().cloned());
    let algorithms = provider.signature_verification_algorithms;
    let mut config = ClientConfig::builder_with_provider(provider)
        .with_protocol_versions(&versions)
        .map_err(|error| conf.invalid(TLS, error.to_string()))?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(Trusted { certificates, roots, algorithms }))
        .with_no_client_auth();
    config.resumption = rustls::client::Resumption::disabled();
    Ok(Arc::new(config))
}

/// Trusts as Spark does: a listed certificate or one that it signed, whatever host it names.
#[derive(Debug)]
struct Trusted {
    certificates: Vec<CertificateDer<'static>>,
    roots: RootCertStore,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Trusted {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer,
        intermediates: &[CertificateDer],
        _name: &ServerName,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if !self.certificates.contains(certificate) {
            let parsed = ParsedCertificate::try_from(certificate)?;
            let algorithms = self.algorithms.all;
            verify_server_cert_signed_by_trust_anchor(
                &parsed,
                &self.roots,
                intermediates,
                now,
                algorithms,
            )?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
