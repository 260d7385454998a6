//! The files that hold keys and certificates: PEM, JKS and PKCS#12. No I/O.
//!
//! The libraries' errors may quote a file, and with it a private key, so none is passed on.

use aws_lc_rs::digest::{SHA1_FOR_LEGACY_USE_ONLY, SHA1_OUTPUT_LEN, digest};
use jks::common::{MAGIC, TRUSTED_CERT_TAG, VERSION_01, WHITENER_MESSAGE};
use p12_keystore::Pkcs12Archive;
use p12_keystore::error::Error as Pkcs12Error;
use pkcs8::AlgorithmIdentifierRef;
use pkcs8::der::{self, AnyRef, Decode, Encode, Tag, TagNumber, oid::ObjectIdentifier};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

pub type Certificates = Vec<CertificateDer<'static>>;

/// Why a file cannot be used.
pub type Flaw = &'static str;

const WRONG_PASSWORD: Flaw = "its password is wrong or not set, or it is damaged";

#[derive(Default)]
pub struct KeyStore {
    /// In the order in which Java tries them.
    pub keys: Vec<KeyEntry>,
    /// What Java trusts: the trusted entries, and each key's own certificate.
    pub trusted: Certificates,
}

pub struct KeyEntry {
    pub alias: String,
    /// A trust store is of use even if its keys stay locked.
    pub key: Result<PrivateKeyDer<'static>, Flaw>,
    /// The key's chain is among them.
    pub certificates: Certificates,
}

impl KeyStore {
    /// Spark passes over `keyStoreType`, and Java tells the two formats apart by their first bytes.
    pub fn open(bytes: &[u8], password: &str, key_password: &str) -> Result<Self, Flaw> {
        let mut store = if bytes.starts_with(&MAGIC.to_be_bytes()) {
            Self::jks(bytes, password, key_password).ok_or(WRONG_PASSWORD)?
        } else {
            Self::pkcs12(bytes, if password.is_empty() { key_password } else { password })?
        };
        store.keys.sort_by_key(|entry| java_bucket(&entry.alias));
        Ok(store)
    }

    fn jks(bytes: &[u8], password: &str, key_password: &str) -> Option<Self> {
        // As in Java, there is no check without a password.
        let (mut body, stored) = bytes.split_last_chunk::<SHA1_OUTPUT_LEN>()?;
        let keyed = [&utf16(password), WHITENER_MESSAGE, body].concat();
        if !password.is_empty() && digest(&SHA1_FOR_LEGACY_USE_ONLY, &keyed).as_ref() != stored {
            return None;
        }
        let mut decoder = jks::decoder::Decoder::new(&mut body);
        let [_magic, version, count] = [(); 3].map(|()| decoder.read_u32().ok());
        let mut store = Self::default();
        // The library's `read_entry` would allocate by a count that nothing has checked.
        for _ in 0..count? {
            let (tag, alias) = (decoder.read_u32().ok()?, decoder.read_string().ok()?);
            if tag == TRUSTED_CERT_TAG {
                let entry = decoder.read_trusted_certificate_entry(version?).ok()?;
                store.trusted.push(entry.certificate.content.into());
                continue;
            }
            let _created = decoder.read_u64().ok()?;
            // A key is framed as a certificate of the first version is.
            let locked = decoder.read_certificate(VERSION_01).ok()?.content;
            let certificates = (0..decoder.read_u32().ok()?)
                .map(|_| Some(decoder.read_certificate(version?).ok()?.content.into()))
                .collect::<Option<Certificates>>()?;
            // The library panics on a key that is not DER.
            let [algorithm, _] = Vec::<AnyRef>::from_der(&locked).ok()?.try_into().ok()?;
            algorithm.decode_as::<AlgorithmIdentifierRef>().ok()?;
            let key = jks::keyprotector::decrypt(&locked, &utf16(key_password), <[u8]>::to_vec)
                .map(|der| PrivateKeyDer::Pkcs8(der.into()))
                .or(Err("keyPassword, or else keyStorePassword, does not open it"));
            store.trusted.extend(certificates.first().cloned());
            store.keys.push(KeyEntry { alias, key, certificates });
        }
        Some(store)
    }

    fn pkcs12(bytes: &[u8], password: &str) -> Result<Self, Flaw> {
        let Pkcs12Archive { keys, mut certs, .. } = Pkcs12Archive::from_pkcs12(bytes, password)
            .map_err(|error| match error {
                _ if AnyRef::from_der(bytes).is_err() => "it is not a whole JKS or PKCS#12 file",
                Pkcs12Error::UnsupportedEncryptionScheme
                | Pkcs12Error::UnsupportedMacAlgorithm
                | Pkcs12Error::InvalidParameters => "faro cannot read its kind of encryption",
                _ => WRONG_PASSWORD,
            })?;
        let der = |bag: &p12_keystore::CertificateBag| bag.cert.as_der().to_vec().into();
        // A file of OpenSSL's marks no certificate as trusted.
        let is_bundle = keys.is_empty() && !certs.iter().any(|bag| bag.trusted);
        let trusted = certs.iter().filter(|b| b.trusted || b.local_key_id.is_some() || is_bundle);
        let trusted = trusted.map(der).collect();
        let keys = keys.into_iter().map(|bag| {
            // A renewed key has several certificates, and its own is the one with its id.
            let id = bag.local_key_id.map(|id| id.0);
            certs.sort_by_key(|certificate| certificate.local_key_id != id);
            KeyEntry {
                alias: bag.friendly_name.unwrap_or_default(),
                key: Ok(PrivateKeyDer::Pkcs8(bag.key.as_der().to_vec().into())),
                certificates: certs.iter().map(der).collect(),
            }
        });
        Ok(Self { keys: keys.collect(), trusted })
    }
}

fn utf16(text: &str) -> Vec<u8> {
    text.encode_utf16().flat_map(u16::to_be_bytes).collect()
}

/// Of several keys that suit a client, Java serves the first in a hash table of their aliases.
/// Clients may trust only that one.
fn java_bucket(alias: &str) -> u32 {
    let add = |hash: u32, unit| hash.wrapping_mul(31).wrapping_add(u32::from(unit));
    let hash = alias.to_lowercase().encode_utf16().fold(0, add);
    (hash ^ (hash >> 16)) % 16
}

pub fn pem_certificates(bytes: &[u8]) -> Result<Certificates, Flaw> {
    CertificateDer::pem_slice_iter(pem_lines(bytes).as_bytes())
        .collect::<Result<Certificates, _>>()
        .ok()
        .filter(|certificates| !certificates.is_empty())
        .ok_or("it holds no PEM certificate, or a damaged one")
}

pub fn pem_key(bytes: &[u8], password: &str) -> Result<PrivateKeyDer<'static>, Flaw> {
    let text = pem_lines(bytes);
    let relabelled = text.replace("ENCRYPTED PRIVATE KEY", "PRIVATE KEY");
    let key = PrivateKeyDer::from_pem_slice(relabelled.as_bytes())
        .map_err(|_| "it holds no PEM private key, or an encrypted one that is not PKCS#8")?;
    if relabelled == text {
        return Ok(key);
    }
    let store = KeyStore::pkcs12(&in_pkcs12(key.secret_der()).or(Err(WRONG_PASSWORD))?, password)?;
    store.keys.into_iter().next().ok_or(WRONG_PASSWORD)?.key
}

/// Java finds a PEM block behind a byte order mark, indented, or glued to the block before it.
fn pem_lines(bytes: &[u8]) -> String {
    let text = String::from_utf8_lossy(bytes).replace("-----BEGIN ", "\n-----BEGIN ");
    text.lines().flat_map(|line| [line.trim(), "\n"]).collect()
}

/// An encrypted PKCS#8 key as the only entry of a PKCS#12 file. Keys for Java often have that
/// format's own ciphers, which the PKCS#8 library lacks.
fn in_pkcs12(key: &[u8]) -> der::Result<Vec<u8>> {
    const DATA: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.2.840.113549.1.7.1");
    const KEY_BAG: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.2.840.113549.1.12.10.1.2");
    const EXPLICIT: Tag = Tag::ContextSpecific { constructed: true, number: TagNumber(0) };
    let wrap = |tag, content: &[u8]| AnyRef::new(tag, content)?.to_der();
    let typed = |kind: ObjectIdentifier, content: &[u8]| {
        wrap(Tag::Sequence, &[kind.to_der()?, wrap(EXPLICIT, content)?].concat())
    };
    let data = |item: &[u8]| typed(DATA, &wrap(Tag::OctetString, &wrap(Tag::Sequence, item)?)?);
    wrap(Tag::Sequence, &[3_u8.to_der()?, data(&data(&typed(KEY_BAG, key)?)?)?].concat())
}
