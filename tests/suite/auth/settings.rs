//! Security settings, and the files that they name.

use std::fs;

use faro::internals::auth::{ClientAuth, ServerAuth};

use super::{APP, Certificate, Pair, SECRET, Settings, assert_says, handshake, openssl};

fn refusal(settings: &Settings) -> String {
    ServerAuth::from_conf(&settings.conf()).err().expect("a refusal").to_string()
}

#[test]
fn a_secret_file_counts_as_the_base64_of_its_bytes_and_yields_to_the_setting() {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, "secret\n").unwrap();
    let from_file = Settings::without_secret()
        .with("spark.authenticate.secret.file", file.path().to_str().unwrap());
    for (server, secret) in
        [(from_file.clone(), "c2VjcmV0Cg=="), (from_file.with_secret("set"), "set")]
    {
        let client = Settings::sasl().with_secret(secret).client();
        assert!(handshake(&client, &mut server.server().gate(), APP).is_ok());
    }
}

#[test]
fn a_bad_setting_is_named() {
    let tls = Settings::default().with("spark.ssl.rpc.enabled", "true");
    let certificate = Certificate::self_signed();
    let pem = Settings::default().with_tls(&certificate);
    for (settings, key, value, why) in [
        (&Settings::sasl(), "spark.authenticate.secret", "", "empty"),
        (&Settings::without_secret(), "spark.authenticate.secret.file", "/dev/null", "empty"),
        (&Settings::without_secret(), "spark.authenticate.secret.file", "/dev/zero", "longer than"),
        (&Settings::without_secret(), "spark.authenticate.secret.file", "/", "cannot read"),
        (&Settings::aes("CTR", 1), "spark.network.crypto.cipher", "DES", "AES/GCM/NoPadding"),
        (&Settings::aes("CTR", 1), "spark.network.crypto.authEngineVersion", "3", "1 or 2"),
        (&tls, "spark.ssl.rpc.enabled", "true", "spark.ssl.rpc.certChain"),
        (&tls, "spark.ssl.keyStore", "a.jks", "cannot use \"a.jks\""),
        (&pem, "spark.ssl.rpc.protocol", "TLSv1.1", "TLSv1.3"),
        (
            &pem,
            "spark.ssl.rpc.enabledAlgorithms",
            "TLS_RSA_WITH_AES_128_CBC_SHA",
            "TLS_AES_128_GCM",
        ),
        (&pem, "spark.ssl.rpc.certChain", "/dev/null", "no PEM certificate"),
    ] {
        let refusal = refusal(&settings.clone().with(key, value));
        assert!(refusal.starts_with(key), "{refusal}");
        assert_says(refusal, why);
    }
}

#[test]
fn a_key_that_cannot_serve_is_explained() {
    let certificate = Certificate::self_signed();
    let settings = Settings::default().with_tls(&certificate);
    fs::copy(Certificate::self_signed().key(), certificate.key()).unwrap();
    assert_says(refusal(&settings), "not the key of any of its certificates");

    let encrypt = "pkey -in key.pem -traditional -aes128 -passout pass:word -out locked.pem";
    openssl(certificate.0.path(), encrypt.split(' '));
    fs::rename(certificate.0.path().join("locked.pem"), certificate.key()).unwrap();
    assert_says(refusal(&settings), "an encrypted one that is not PKCS#8");
}

#[test]
fn only_the_client_needs_a_secret_to_start() {
    let settings = Settings::without_secret();
    assert!(settings.server().is_required());
    assert_says(ClientAuth::from_conf(&settings.conf()).unwrap_err(), "_SPARK_AUTH_SECRET");
    assert!(!format!("{:?}", Settings::sasl().client()).contains(SECRET));
}

#[test]
fn the_client_trusts_its_certificates_and_those_that_they_signed() {
    let authority = Certificate::self_signed();
    let (worker, stranger) = (Certificate::signed_by(&authority), Certificate::self_signed());
    let connect = |trusted, served| {
        let [client, server] = [trusted, served].map(|each| Settings::default().with_tls(each));
        Pair::tls(&client.client(), &server.server()).is_ok()
    };
    assert!(connect(&authority, &authority) && connect(&authority, &worker));
    assert!(connect(&worker, &worker));
    assert!(!connect(&stranger, &worker) && !connect(&authority, &stranger));
}

#[test]
fn protocols_and_cipher_suites_restrict_tls() {
    let certificate = Certificate::self_signed();
    for (key, one, another) in [
        ("spark.ssl.rpc.protocol", "tlsv1.2", "TLSv1.3"),
        ("spark.ssl.enabledAlgorithms", "OLD, TLS_AES_128_GCM_SHA256", "TLS_AES_256_GCM_SHA384"),
    ] {
        let settings = |value| Settings::default().with_tls(&certificate).with(key, value);
        assert!(Pair::tls(&settings(one).client(), &settings(one).server()).is_ok());
        assert!(Pair::tls(&settings(another).client(), &settings(one).server()).is_err());
    }
}
