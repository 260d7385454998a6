//! A secured faro through its life: start, reload and restart.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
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
}

#[test]
fn a_secret_keeps_the_spaces_that_spark_keeps() {
    let launcher = Settings::without_secret().launcher();
    let file = launcher.scratch().join("spark-defaults.conf");
    fs::write(&file, "spark.authenticate.secret  made-up\u{a0}\\n \t\r\n").unwrap();
    let variable = OsStr::from_bytes(b" made-up\xff\n");
    for (launcher, secret) in [
        (launcher.clone().args(["--properties-file"]).args([&file]), "made-up\u{a0}\n"),
        (launcher.clone().conf("spark.authenticate.secret", " made-up "), " made-up "),
        (launcher.env("_SPARK_AUTH_SECRET", variable), " made-up\u{fffd}\n"),
    ] {
        let faro = launcher.start();
        set_secret(&faro, "own", secret);
        for app in [APP, "own"] {
            let admits = |secret| Settings::sasl().with_secret(secret).connect(&faro, app).is_ok();
            assert!(admits(secret) && !admits(secret.trim()), "{secret:?}");
        }
    }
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
