//! Which certificate a server shows, and which ones a client accepts.
//!
//! Java takes two kinds that rustls does not: version 1, which `openssl x509 -req` long made, and
//! a server's certificate that is marked as an authority's. So those are read here.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::verify_server_cert_signed_by_trust_anchor;
use rustls::crypto::aws_lc_rs::sign::any_supported_type;
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls13_signature_with_raw_key};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::{ClientHello, ParsedCertificate, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use rustls::{CertificateError, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};
use x509_parser::prelude::{ASN1Time, FromDer, X509Certificate, X509Version};

use super::key_files::{Certificates, Flaw};
use crate::limits::auth::INTERMEDIATES_MAX;

fn parse<'a>(der: &'a CertificateDer) -> Result<X509Certificate<'a>, CertificateError> {
    X509Certificate::from_der(der).map(|(_, parsed)| parsed).or(Err(CertificateError::BadEncoding))
}

fn names_issuer(certificate: &X509Certificate, issuer: &X509Certificate) -> bool {
    certificate.issuer().to_string().eq_ignore_ascii_case(&issuer.subject().to_string())
}

/// A key with its certificate and that one's issuers, which `certificates` hold in any order.
pub fn certify(key: &PrivateKeyDer, certificates: &Certificates) -> Result<CertifiedKey, Flaw> {
    let key = any_supported_type(key).or(Err(
        "it is not an RSA key of at least 2048 bits, or a P-256, P-384, P-521 or Ed25519 key",
    ))?;
    let mut others: Vec<_> =
        certificates.iter().filter_map(|der| Some((der, parse(der).ok()?))).collect();
    let public = key.public_key();
    let own = others.iter().position(|(_, c)| Some(c.public_key().raw) == public.as_deref());
    let mut chain = vec![others.remove(own.ok_or("it is not the key of any of its certificates")?)];
    while let Some(at) = others.iter().position(|(der, issuer)| {
        chain.iter().all(|(known, _)| known != der)
            && chain.iter().any(|(_, c)| !names_issuer(c, c) && names_issuer(c, issuer))
    }) {
        chain.push(others.remove(at));
    }
    Ok(CertifiedKey::new(chain.into_iter().map(|(der, _)| der.clone()).collect(), key))
}

/// A server's keys. As in Java, the client's order of preference decides between their kinds.
#[derive(Debug)]
pub struct Served(pub Vec<Arc<CertifiedKey>>);

impl ResolvesServerCert for Served {
    fn resolve(&self, hello: ClientHello) -> Option<Arc<CertifiedKey>> {
        let signer = |&scheme| self.0.iter().find(|own| own.key.choose_scheme(&[scheme]).is_some());
        hello.signature_schemes().iter().find_map(signer).or(self.0.first()).cloned()
    }
}

/// Trusts as Spark does: a listed certificate or one that it signed, whatever host it names.
#[derive(Debug)]
pub struct Trusted {
    pub certificates: Certificates,
    pub algorithms: WebPkiSupportedAlgorithms,
}

impl Trusted {
    fn verify(
        &self,
        der: &CertificateDer,
        mut intermediates: Vec<CertificateDer>,
        now: UnixTime,
    ) -> Result<(), Error> {
        if self.certificates.contains(der) {
            return Ok(());
        }
        let certificate = parse(der)?;
        if certificate.version() != X509Version::V1 && !certificate.is_ca() {
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(self.certificates.iter().cloned());
            let (parsed, all) = (ParsedCertificate::try_from(der)?, self.algorithms.all);
            return verify_server_cert_signed_by_trust_anchor(
                &parsed,
                &roots,
                &intermediates,
                now,
                all,
            );
        }
        let time = ASN1Time::from_timestamp(now.as_secs().cast_signed());
        if !time.is_ok_and(|time| certificate.validity().is_valid_at(time)) {
            return Err(CertificateError::Expired.into());
        }
        let is_signer = |issuer: &X509Certificate| {
            let key = &issuer.public_key().subject_public_key.data;
            let (text, signature) = (&certificate.tbs_certificate, &certificate.signature_value);
            let mut all = self.algorithms.all.iter();
            names_issuer(&certificate, issuer)
                && all.any(|a| a.verify_signature(key, text.as_ref(), &signature.data).is_ok())
        };
        if self.certificates.iter().flat_map(parse).any(|trusted| is_signer(&trusted)) {
            return Ok(());
        }
        let is_issuer = |der: &_| parse(der).is_ok_and(|c| c.is_ca() && is_signer(&c));
        let at = intermediates.iter().position(is_issuer).ok_or(CertificateError::UnknownIssuer)?;
        self.verify(&intermediates.remove(at), intermediates, now)
    }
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
        let intermediates = intermediates.iter().take(INTERMEDIATES_MAX).cloned().collect();
        self.verify(certificate, intermediates, now).map(|()| ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let certificate = parse(certificate)?;
        let key = &certificate.public_key().subject_public_key.data;
        (self.algorithms.mapping.iter())
            .filter(|(scheme, _)| *scheme == signed.scheme)
            .flat_map(|(_, algorithms)| *algorithms)
            .any(|algorithm| algorithm.verify_signature(key, message, signed.signature()).is_ok())
            .then(HandshakeSignatureValid::assertion)
            .ok_or(CertificateError::BadSignature.into())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let certificate = parse(certificate)?;
        let key = certificate.public_key().raw.into();
        verify_tls13_signature_with_raw_key(message, &key, signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
