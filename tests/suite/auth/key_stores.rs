//! Key stores as `keytool` writes them, and PEM files as Java takes them.

use std::fs;
use std::path::Path;

use faro::internals::auth::ServerAuth;

use super::{APP, Certificate, Pair, Session, Settings, assert_says, openssl};
use crate::support::Signal;

const KEY_PASSWORD: &str = "clé 鍵 key";

fn fixture(name: &str) -> String {
    format!("{}/tests/fixtures/key-stores/{name}", env!("CARGO_MANIFEST_DIR"))
}

fn tls() -> Settings {
    Settings::default().with("spark.ssl.rpc.enabled", "true")
}

impl Settings {
    fn rpc(self, name: &str, value: &str) -> Self {
        self.with(&format!("spark.ssl.rpc.{name}"), value)
    }

    pub(super) fn with_store(self, kind: &str, name: &str) -> Self {
        let settings = self.rpc("enabled", "true").rpc(kind, &fixture(name));
        settings.rpc(&format!("{kind}Password"), "password")
    }

    fn reaches(&self, server: &Self) -> bool {
        Pair::tls(&self.client(), &server.server()).is_ok()
    }

    fn refusal(&self) -> String {
        ServerAuth::from_conf(&self.conf()).err().expect("a refusal").to_string()
    }
}

fn serving(name: &str) -> Settings {
    tls().with_store("keyStore", name)
}

fn trusting(name: &str) -> Settings {
    tls().with_store("trustStore", name)
}

fn rsa() -> Settings {
    serving("rsa.jks").rpc("keyPassword", KEY_PASSWORD)
}

#[test]
fn key_stores_serve_those_who_trust_their_authority() {
    // Spark passes over the type, so a wrong one does no harm.
    for server in [rsa(), serving("ec.p12").rpc("keyStoreType", "JKS")] {
        for protocol in ["TLSv1.2", "TLSv1.3"] {
            assert!(trusting("trust.jks").rpc("protocol", protocol).reaches(&server));
            assert!(!trusting("several.jks").rpc("protocol", protocol).reaches(&server));
        }
        assert!(trusting("trust.p12").reaches(&server));
        assert!(tls().rpc("trustStore", &fixture("trust.jks")).reaches(&server));
    }
}

#[test]
fn a_key_store_with_the_encryption_of_java_8_serves() {
    assert!(trusting("trust.jks").reaches(&serving("legacy.p12")));
}

#[test]
fn a_client_without_a_trust_store_trusts_its_key_store() {
    assert!(serving("ec.p12").reaches(&rsa()));
    assert!(!serving("ec.p12").reaches(&serving("several.jks")));
}

#[test]
fn of_several_keys_the_one_is_served_that_java_serves() {
    let server = serving("several.jks");
    assert!(tls().rpc("certChain", &fixture("previous.pem")).reaches(&server));
    assert!(trusting("several.jks").reaches(&server));
}

#[test]
fn pem_files_beat_stores_only_as_a_pair() {
    let pem = Certificate::self_signed();
    let both = rsa().with_store("trustStore", "trust.jks").with_tls(&pem);
    assert!(tls().with_tls(&pem).reaches(&both));
    assert!(!both.reaches(&rsa()));
    let half = rsa().rpc("certChain", pem.chain().to_str().unwrap());
    assert!(half.clone().with_store("trustStore", "trust.jks").reaches(&half));
}

#[test]
fn the_settings_of_web_pages_are_defaults_only_where_spark_takes_them() {
    let inherited = tls()
        .with("spark.ssl.keyStore", &fixture("rsa.jks"))
        .with("spark.ssl.keyStorePassword", "password")
        .with("spark.ssl.keyPassword", KEY_PASSWORD);
    assert!(trusting("trust.jks").reaches(&inherited));
    let unused = serving("several.jks").with("spark.ssl.keyPassword", "another");
    assert!(trusting("several.jks").reaches(&unused));
    assert_says(unused.with("spark.ssl.enabled", "true").refusal(), "does not open it");
}

#[test]
fn a_store_that_cannot_serve_is_explained() {
    for (settings, why) in [
        (rsa().rpc("keyStorePassword", "hunter2"), "its password is wrong"),
        (serving("ec.p12").rpc("keyStorePassword", "hunter2"), "its password is wrong"),
        (rsa().rpc("keyPassword", "hunter2"), r#"key "localhost": keyPassword"#),
        (serving("trust.p12"), "no private key"),
        (serving("dsa.jks"), r#"key "dsa": it is not an RSA key"#),
        (serving("previous.pem"), "not a whole JKS or PKCS#12 file"),
        (serving("missing"), "No such file"),
    ] {
        let refusal = settings.refusal();
        assert!(refusal.starts_with("spark.ssl.rpc.keyStore (") && !refusal.contains("hunter2"));
        assert_says(refusal, why);
    }
}

#[test]
fn a_damaged_store_is_refused() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let settings = rsa().rpc("keyStore", file.path().to_str().unwrap());
    let mut random = fastrand::Rng::with_seed(7);
    for name in ["rsa.jks", "ec.p12"] {
        let whole = fs::read(fixture(name)).unwrap();
        for _ in 0..100 {
            let (mut flipped, at) = (whole.clone(), random.usize(..whole.len() - 100));
            flipped[at] ^= 0x80;
            for bytes in [&flipped, &whole[..at]] {
                fs::write(&file, bytes).unwrap();
                assert_says(settings.refusal(), "cannot use");
            }
        }
    }
}

#[test]
fn damage_to_a_store_without_a_password_is_refused_or_harmless() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let settings = rsa().rpc("keyStore", file.path().to_str().unwrap()).rpc("keyStorePassword", "");
    let whole = fs::read(fixture("rsa.jks")).unwrap();
    // Lengths and counts begin with a zero, and the key's own framing follows its alias.
    let alias = whole.windows(9).position(|bytes| bytes == b"localhost").unwrap();
    let mut outcomes = [0; 2];
    for at in (0..whole.len()).filter(|at| whole[*at] == 0 || (alias..alias + 50).contains(at)) {
        let mut damaged = whole.clone();
        damaged[at] ^= 0x70;
        fs::write(&file, damaged).unwrap();
        let refusal = ServerAuth::from_conf(&settings.conf()).err();
        outcomes[usize::from(refusal.is_some())] += 1;
        refusal.inspect(|refusal| assert_says(refusal, "cannot use"));
    }
    assert!(!outcomes.contains(&0));
}

#[test]
fn passwords_come_from_the_environment_and_sighup_reads_the_store_again() {
    let dir = tempfile::tempdir().unwrap();
    let store = dir.path().join("store");
    fs::copy(fixture("rsa.jks"), &store).unwrap();
    let faro = (tls().with("spark.ssl.keyStore", store.to_str().unwrap()))
        .with("spark.ssl.keyStorePassword", "comes after the variable")
        .launcher()
        .env("_SPARK_SSL_RPC_KEY_STORE_PASSWORD", "password")
        .env("_SPARK_SSL_RPC_KEY_PASSWORD", KEY_PASSWORD)
        .start();
    Session::start(&faro, &trusting("rsa.jks"), APP).assert_fetches();

    let renewed = Certificate::self_signed();
    let export = "pkcs12 -export -in chain.pem -inkey key.pem -passout pass:password -out";
    openssl(renewed.0.path(), export.split(' ').chain(store.to_str()));
    faro.signal(Signal::SIGHUP);
    faro.wait_for_log("reloaded the TLS certificate");
    Session::start(&faro, &tls().with_tls(&renewed), "second").assert_fetches();
    assert!(!faro.log().contains(KEY_PASSWORD));
}

#[test]
fn a_pem_key_may_have_a_password() {
    let certificate = Certificate::self_signed();
    let locked = certificate.0.path().join("locked.pem");
    let settings = tls().with_tls(&certificate).rpc("privateKey", locked.to_str().unwrap());
    for cipher in ["-v2 aes256", "-v2 des3", "-v1 PBE-SHA1-3DES"] {
        let lock = format!("pkcs8 -topk8 -in key.pem -out locked.pem -passout pass:word {cipher}");
        openssl(certificate.0.path(), lock.split(' '));
        assert!(settings.reaches(&settings.clone().rpc("privateKeyPassword", "word")), "{cipher}");
        assert_says(settings.refusal(), "its password is wrong or not set");
    }
}

fn text(path: &Path) -> String {
    fs::read_to_string(path).unwrap()
}

/// Its certificate has no extensions, unless `more` adds them.
fn issued_by(authority: &Certificate, name: &str, more: &str) -> Certificate {
    let issued = Certificate::self_signed();
    let (chain, key) = (authority.chain(), authority.key());
    fs::write(issued.0.path().join("ca"), "basicConstraints=CA:TRUE").unwrap();
    let request = format!("req -new -key key.pem -subj /CN={name} -out request.pem");
    let (chain, key) = (chain.display(), key.display());
    let sign = format!("x509 -req -in request.pem -out chain.pem -CA {chain} -CAkey {key} {more}");
    for command in [request, sign] {
        openssl(issued.0.path(), command.split_whitespace());
    }
    issued
}

#[test]
fn a_chain_may_be_in_any_order_and_saved_in_any_way() {
    let root = Certificate::self_signed();
    let middle = issued_by(&root, "middle", "-extfile ca");
    let marked = issued_by(&middle, "worker", "-extfile ca");
    for worker in [Certificate::signed_by(&middle), issued_by(&middle, "worker", ""), marked] {
        let [root_pem, own, middle] = [&root, &worker, &middle].map(|each| text(&each.chain()));
        let chain = format!("\u{feff}{}{}{middle}", own.trim(), root_pem.replace('\n', "\r\n  "));
        for chain in [chain, format!("{root_pem}{middle}{own}")] {
            fs::write(worker.chain(), chain).unwrap();
            assert!(tls().with_tls(&root).reaches(&tls().with_tls(&worker)));
        }
    }
}

#[test]
fn an_old_kind_of_certificate_needs_a_valid_chain_too() {
    let [root, namesake] = [(); 2].map(|()| Certificate::self_signed());
    let trusts = |served: &Certificate, issuer: &Certificate| {
        fs::write(served.chain(), text(&served.chain()) + &text(&issuer.chain())).unwrap();
        tls().with_tls(&root).reaches(&tls().with_tls(served))
    };
    assert!(trusts(&issued_by(&root, "worker", ""), &root));
    assert!(!trusts(&issued_by(&root, "expired", "-days -1"), &root));
    assert!(!trusts(&issued_by(&namesake, "worker", ""), &namesake));
    for no_authority in [Certificate::signed_by(&root), issued_by(&root, "worker", "")] {
        assert!(!trusts(&issued_by(&no_authority, "other", ""), &no_authority));
    }
}
