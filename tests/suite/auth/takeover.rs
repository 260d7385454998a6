//! What becomes of authenticated and encrypted connections in a takeover.

use std::io::Write;

use faro::internals::auth::{Secret, sasl};
use faro::internals::wire::{Frame, Message};

use super::{APP, Certificate, SECRET, Session, Settings, assert_says};
use crate::support::{Faro, RawConnection};

fn encrypted(certificate: &Certificate) -> [Settings; 3] {
    [Settings::aes("CTR", 1), Settings::aes("GCM", 2), Settings::sasl().with_tls(certificate)]
}

/// Starts a successor, and returns once the old process has closed a connection that was idle.
/// Whatever has been silent for longer is then past its patience too.
fn take_over(old: &Faro, settings: &Settings) -> Faro {
    let mut idle = Session::start(old, settings, "idle");
    let new = old.successor();
    idle.connection.expect_closed();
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
fn an_encrypted_connection_finishes_its_streams_and_then_closes() {
    let certificate = Certificate::self_signed();
    for settings in encrypted(&certificate) {
        let mut old = patient(&settings);
        let mut busy = Session::with_blocks(&old, &settings, APP, &[8 << 20, 100]);
        let request = busy.request();
        let (stream, _) = busy.connection.open(&request).unwrap();
        busy.connection.request_chunk(stream, 0);

        let new = take_over(&old, &settings);
        assert!(busy.connection.receive_chunk(stream, 0).unwrap() == busy.blocks[0]);
        busy.assert_fetches();
        assert!(busy.connection.chunk(stream, 1).unwrap() == busy.blocks[1]);
        busy.connection.expect_closed();
        busy.connection = settings.connect(&new, APP).unwrap();
        busy.assert_fetches();
        assert!(old.wait().success());
    }
}

#[test]
fn an_encrypted_connection_gets_the_answers_that_only_the_successor_has() {
    let certificate = Certificate::self_signed();
    for settings in encrypted(&certificate) {
        let mut old = patient(&settings);
        let [mut registering, mut asking, mut fetching, mut other] =
            [APP, APP, APP, "other"].map(|app| settings.connect(&old, app).unwrap());
        let new = take_over(&old, &settings);
        let late = Session::with_blocks(&new, &settings, APP, &[100, 70_000, 3 << 20]);

        registering.register(&new.launcher.executor(APP, "2").registration).unwrap();
        let exec_ids = vec!["1".into(), "2".into()];
        asking.rpc(&Message::GetLocalDirsForExecutors { app_id: APP.into(), exec_ids }).unwrap();
        assert!(fetching.fetch(&late.request()).unwrap() == late.blocks);

        for mut connection in [registering, asking, fetching] {
            connection.expect_closed();
        }
        // The registration starts the relay, so the fetch meets the successor's own check.
        let registration = new.launcher.executor("other", "1").registration;
        let requests = [(1, Message::RegisterExecutor(registration)), (2, late.request())];
        let wire = requests.map(|(request_id, request)| {
            other.encode(&Frame::RpcRequest { request_id, body: request.encode() })
        });
        other.socket.write_all(&wire.concat()).unwrap();
        let replies = format!("{:?}", [other.receive().0, other.receive().0]);
        assert_says(&replies, "RpcResponse { request_id: 1");
        assert_says(&replies, "not authorized");
        drop(other);
        assert!(old.wait().success());
    }
}

#[test]
fn an_encrypted_connection_is_not_closed_in_the_middle_of_a_request() {
    let certificate = Certificate::self_signed();
    for settings in encrypted(&certificate) {
        let old = patient(&settings);
        let mut session = Session::start(&old, &settings, APP);
        let request = Frame::RpcRequest { request_id: 9, body: session.request().encode() };
        let wire = session.connection.encode(&request);
        session.connection.socket.write_all(&wire[..20]).unwrap();

        let _new = take_over(&old, &settings);
        session.connection.socket.write_all(&wire[20..]).unwrap();
        assert_eq!(session.connection.receive_stream(9).unwrap().1, 2);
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
