//! What becomes of authenticated and encrypted connections in a takeover.

use std::io::Write;

use faro::internals::auth::{Secret, sasl};
use faro::internals::wire::{Frame, Message};
use serde_json::json;

use super::{APP, Certificate, SECRET, Session, Settings, assert_says, set_secret};
use crate::support::{Faro, RawConnection, wait_until};

fn encrypted(certificate: &Certificate) -> [Settings; 4] {
    let tls =
        |protocol| Settings::sasl().with_tls(certificate).with("spark.ssl.protocol", protocol);
    [Settings::aes("CTR", 1), Settings::aes("GCM", 2), tls("TLSv1.2"), tls("TLSv1.3")]
}

/// Starts a successor, and returns once the old process's loops are passing connections to it.
fn take_over(old: &Faro, settings: &Settings) -> Faro {
    let _idle = settings.connect(old, "idle").unwrap();
    let new = old.successor();
    wait_until("the first connection", || new.metric("faro_connections") > 0.0);
    new
}

fn patient(settings: &Settings) -> Faro {
    settings.launcher().args(["--grace", "10m"]).start()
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
        old.launcher = settings.apply_to(old.launcher.clone()).args(["--allow-change", "cipher"]);
        let new = old.successor();
        session.connection.expect_closed();
        new.wait_for_log("encryption that is now required");
        session.connection = settings.connect(&new, APP).unwrap();
        session.assert_fetches();
    }
}

#[test]
fn an_encrypted_connection_finishes_its_streams_and_follows_every_successor() {
    let certificate = Certificate::self_signed();
    for settings in encrypted(&certificate) {
        let mut old = patient(&settings);
        let mut busy = Session::with_blocks(&old, &settings, APP, &[8 << 20, 100]);
        let request = busy.request();
        let (stream, _) = busy.connection.open(&request).unwrap();
        busy.connection.request_chunk(stream, 0);

        let mut second = take_over(&old, &settings);
        let mut third = second.successor();
        assert!(busy.connection.receive_chunk(stream, 0).unwrap() == busy.blocks[0]);
        busy.assert_fetches();
        assert!(busy.connection.chunk(stream, 1).unwrap() == busy.blocks[1]);
        assert!(old.wait().success() && second.wait().success());
        busy.assert_fetches();
        let _fourth = third.successor();
        assert!(third.wait().success());
        busy.assert_fetches();
    }
}

#[test]
fn requests_that_wait_for_the_successor_are_answered_under_the_same_cipher() {
    let certificate = Certificate::self_signed();
    for settings in encrypted(&certificate) {
        let mut old = patient(&settings);
        let mut session = Session::start(&old, &settings, APP);
        let request = session.request();
        let (stream, _) = session.connection.open(&request).unwrap();
        let new = take_over(&old, &settings);
        let other = Session::start(&new, &settings, "other");

        let connection = &mut session.connection;
        let registration = new.launcher.executor(APP, "2").registration;
        let registering = connection.send_rpc(&Message::RegisterExecutor(registration));
        let prying = connection.send_rpc(&other.request());
        (0..2).for_each(|chunk| connection.request_chunk(stream, chunk));
        let replies = format!("{:?}", [(); 4].map(|()| connection.receive().0));
        assert_says(&replies, &format!("RpcResponse {{ request_id: {registering}"));
        assert_says(&replies, &format!("RpcFailure {{ request_id: {prying}"));
        assert!(old.wait().success());
    }
}

#[test]
fn an_encrypted_connection_follows_in_the_middle_of_a_request() {
    let certificate = Certificate::self_signed();
    for settings in encrypted(&certificate) {
        let mut old = patient(&settings);
        let mut session = Session::start(&old, &settings, APP);
        let request = Frame::RpcRequest { request_id: 9, body: session.request().encode() };
        let wire = session.connection.encode(&request);
        session.connection.socket.write_all(&wire[..20]).unwrap();

        let _new = old.successor();
        assert!(old.wait().success());
        session.connection.socket.write_all(&wire[20..]).unwrap();
        assert_eq!(session.connection.receive_stream(9).unwrap().1, 2);
    }
}

#[test]
fn a_connection_whose_secret_goes_during_a_takeover_does_not_live_on() {
    for settings in [Settings::sasl(), Settings::aes("GCM", 2)] {
        let mut old = patient(&settings);
        let own = settings.clone().with("spark.authenticate.secret", "its own");
        let sessions = ["replaced", "removed", "kept"].map(|app| {
            set_secret(&old, app, "its own");
            let mut session = Session::start(&old, &own, app);
            let request = session.request();
            // It keeps the connection in the old process.
            (session.connection.open(&request).unwrap().0, session)
        });
        let new = take_over(&old, &settings);
        set_secret(&new, "replaced", "another's");
        new.control(json!({"op": "remove_secret", "app_id": "removed"}));
        let [mut replaced, mut removed, mut kept] = sessions.map(|(stream, mut session)| {
            (0..2).for_each(|chunk| _ = session.connection.chunk(stream, chunk).unwrap());
            session
        });
        assert!(old.wait().success());
        replaced.connection.expect_closed();
        removed.connection.expect_closed();
        kept.assert_fetches();
    }
}

#[test]
fn a_handshake_that_has_begun_may_finish() {
    let settings = Settings::aes("GCM", 2).with(super::FALLBACK, "true");
    let mut old = patient(&settings);
    let mut session = Session::start(&old, &settings, APP);
    let step = |connection: &mut RawConnection, token: &[u8]| {
        let body = sasl::Request::encode(APP, token).into();
        connection.send(&Frame::RpcRequest { request_id: 0, body });
        connection.receive_rpc(0).unwrap()
    };
    session.connection = old.connect();
    let challenge = step(&mut session.connection, &[]);

    let _new = take_over(&old, &settings);
    let answer = sasl::answer(&Secret::new(SECRET).unwrap(), &challenge, "c").unwrap();
    assert!(answer.is_confirmed_by(&step(&mut session.connection, answer.token.as_bytes())));
    assert!(old.wait().success());
    session.assert_fetches();
}

#[test]
fn a_connection_that_has_not_begun_tls_passes_to_the_successor() {
    let certificate = Certificate::self_signed();
    let settings = Settings::sasl().with_tls(&certificate);
    let mut old = patient(&settings);
    let silent = old.connect();
    let mut session = Session::start(&old, &settings, APP);

    let _new = old.successor();
    assert!(old.wait().success());
    session.connection = silent.secure(&settings.client(), APP).unwrap();
    session.assert_fetches();
}
