//! A secured faro through its life: start, reload, restart and takeover.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use super::{APP, Certificate, SECRET, Session, Settings, assert_says, set_secret};
use crate::support::{Faro, Signal};

#[test]
fn what_faro_cannot_honour_stops_it_at_start() {
    for key in ["spark.authenticate.enableSaslEncryption", "spark.network.sasl.serverAlwaysEncrypt"]
    {
        let refusal = Settings::sasl().with(key, "true").launcher().refusal();
        assert_says(&refusal, key);
        assert_says(&refusal, "3DES");
        assert!(!refusal.contains(SECRET));
    }
    let key_store = Settings::sasl()
        .with("spark.ssl.rpc.enabled", "true")
        .with("spark.ssl.rpc.keyStore", "a.jks");
    assert_says(key_store.launcher().refusal(), "openssl pkcs12 -in store.p12 -nokeys");
}

#[test]
fn the_environments_secret_comes_first() {
    let faro = Settings::sasl().launcher().env("_SPARK_AUTH_SECRET", "first").start();
    assert!(Settings::sasl().connect(&faro, APP).is_err());
    assert!(Settings::sasl().with_secret("first").connect(&faro, APP).is_ok());
}

#[test]
fn sighup_loads_a_new_certificate_and_keeps_the_old_if_that_fails() {
    let [served, old, new] = [(); 3].map(|()| Certificate::self_signed());
    served.overwrite_with(&old);
    let trusting = |certificate| Settings::sasl().with_tls(certificate);
    let faro = trusting(&served).launcher().start();
    let mut earlier = Session::start(&faro, &trusting(&old), APP);

    fs::copy(new.chain(), served.chain()).unwrap();
    faro.signal(Signal::SIGHUP);
    assert_says(faro.wait_for_log("keeping the old TLS certificate"), "not the key");
    Session::start(&faro, &trusting(&old), "second").assert_fetches();

    served.overwrite_with(&new);
    faro.signal(Signal::SIGHUP);
    faro.wait_for_log("reloaded the TLS certificate");
    Session::start(&faro, &trusting(&new), "third").assert_fetches();
    earlier.assert_fetches();
}

#[test]
fn application_secrets_outlive_the_process_and_stay_private() {
    let admits = |faro: &Faro, app| Settings::sasl().connect(faro, app).is_ok();
    let assert_private = |faro: &Faro| {
        let shown =
            [faro.log(), faro.get("/metrics").1, faro.get("/status").1, faro.get("/apps").1];
        assert!(!shown.concat().contains(SECRET));
        let files =
            fs::read_dir(&faro.launcher.state_dir).unwrap().map(|entry| entry.unwrap().path());
        let holders: Vec<_> = files
            .filter(|file| {
                String::from_utf8_lossy(&fs::read(file).unwrap_or_default()).contains(SECRET)
            })
            .collect();
        assert!(!holders.is_empty());
        for file in holders {
            assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600, "{file:?}");
        }
    };
    let permissive = ["sh", "-c", r#"umask 0; exec "$@""#, "sh"];
    let launcher = Settings::without_secret().launcher().through(permissive);
    let mut first = launcher.start();
    for app in [APP, "removed"] {
        set_secret(&first, app, SECRET);
    }
    assert_eq!(first.control(json!({"op": "remove_secret", "app_id": "removed"}))["ok"], true);
    let malformed =
        first.control(json!({"op": "set_secret", "app_id": [SECRET], "secret": [SECRET]}));
    assert!(malformed["ok"] == false && !malformed.to_string().contains(SECRET));
    assert_private(&first);
    first.kill();

    let mut second = launcher.start();
    assert!(admits(&second, APP) && !admits(&second, "removed"));
    set_secret(&second, "later", SECRET);
    let third = second.successor();
    assert!(second.wait().success());
    assert!(admits(&third, APP) && admits(&third, "later") && !admits(&third, "removed"));
    assert!(!second.log().contains(SECRET));
    assert_private(&third);
}

#[test]
fn a_sasl_connection_survives_a_takeover_with_its_application() {
    let mut old = Settings::sasl().launcher().start();
    let mut session = Session::start(&old, &Settings::sasl(), APP);
    let other = Session::start(&old, &Settings::sasl(), "other");
    let mut stranger = old.connect();
    old.wait_for_metric("faro_connections", 3.0);

    let _new = old.successor();
    assert!(old.wait().success());
    session.assert_fetches();
    assert_says(session.connection.rpc(&other.request()).unwrap_err(), "not authorized");
    assert_says(stranger.rpc(&other.request()).unwrap_err(), "Authentication is required");
}

#[test]
fn a_successor_that_requires_encryption_closes_the_plain_connections() {
    let certificate = Certificate::self_signed();
    for settings in [Settings::aes("GCM", 2), Settings::sasl().with_tls(&certificate)] {
        let mut old = Settings::sasl().launcher().start();
        let mut session = Session::start(&old, &Settings::sasl(), APP);
        old.launcher = settings.apply_to(old.launcher.clone());
        let new = old.successor();
        session.connection.expect_closed();
        new.wait_for_log("encryption that is now required");
        session.connection = settings.connect(&new, APP).unwrap();
        session.assert_fetches();
    }
}

#[test]
fn an_encrypted_connection_closes_in_a_takeover_only_when_it_has_nothing_outstanding() {
    let certificate = Certificate::self_signed();
    for settings in [Settings::aes("GCM", 2), Settings::sasl().with_tls(&certificate)] {
        let mut old = settings.launcher().args(["--grace", "10m"]).start();
        let mut busy = Session::with_blocks(&old, &settings, APP, &[8 << 20, 100]);
        let mut idle = Session::start(&old, &settings, "other");
        let request = busy.request();
        let (stream, _) = busy.connection.open(&request).unwrap();
        busy.connection.request_chunk(stream, 0);

        let new = old.successor();
        idle.connection.expect_closed();
        assert!(busy.connection.receive_chunk(stream, 0).unwrap() == busy.blocks[0]);
        assert!(busy.connection.chunk(stream, 1).unwrap() == busy.blocks[1]);
        busy.connection.expect_closed();
        busy.connection = settings.connect(&new, APP).unwrap();
        busy.assert_fetches();
        drop(idle);
        assert!(old.wait().success());
    }
}
