//! The gate and the client, face to face.

use std::sync::Arc;

use faro::internals::auth::{ClientStep, Gate, HandshakeError, Secret, ServerAuth, Step, sasl};
use faro::internals::limits::auth::HANDSHAKE_STEPS_MAX;

use super::{APP, Certificate, FALLBACK, SECRET, Settings, assert_says, handshake};

/// Whether the connection is encrypted, or why there is none.
fn connect(client: &Settings, server: &Arc<ServerAuth>, app: &str) -> Result<bool, HandshakeError> {
    let mut gate = server.gate();
    let outcome = handshake(&client.client(), &mut gate, app);
    assert_eq!(gate.app_id(), outcome.is_ok().then_some(app));
    assert_eq!(gate.is_open(), outcome.is_ok());
    outcome.map(|pair| pair.is_some())
}

fn first_request(client: &Settings) -> Vec<u8> {
    let ClientStep::Send { request, .. } = client.client().start(APP) else { panic!() };
    request
}

fn failed() -> Result<bool, HandshakeError> {
    Err(HandshakeError::Refused("Authentication failed.".into()))
}

#[test]
fn an_applications_own_secret_replaces_the_clusters() {
    for (settings, encrypted) in [(Settings::sasl(), false), (Settings::aes("GCM", 2), true)] {
        let (server, own) = (settings.server(), settings.clone().with_secret("own"));
        assert_eq!(connect(&settings, &server, APP), Ok(encrypted));
        assert_eq!(connect(&own, &server, APP), failed());

        server.set_app_secret(APP, Secret::new("own").unwrap());
        assert_eq!(connect(&own, &server, APP), Ok(encrypted));
        assert_eq!(connect(&settings, &server, APP), failed());
        assert_eq!(connect(&own, &server, "other"), failed());

        assert!(server.remove_app_secret(APP));
        assert_eq!(connect(&own, &server, APP), failed());
    }
}

#[test]
fn an_unknown_application_looks_like_a_wrong_secret() {
    for settings in [Settings::sasl(), Settings::aes("CTR", 1)] {
        let server = Arc::new(ServerAuth::without_cluster_secret(&settings.conf()).unwrap());
        server.set_app_secret(APP, Secret::new("own").unwrap());
        assert_eq!(connect(&settings, &server, APP), failed());
        assert_eq!(connect(&settings, &server, "unknown"), failed());
    }
}

#[test]
fn sasl_is_refused_beside_encryption_unless_the_setting_allows_it() {
    let server = Settings::aes("GCM", 2);
    for refusing in [server.clone(), server.clone().with(FALLBACK, "false")] {
        let error = connect(&Settings::sasl(), &refusing.server(), APP).unwrap_err();
        assert_says(error, "spark.network.crypto.saslFallback=true");
    }
    assert_eq!(connect(&Settings::sasl(), &server.with(FALLBACK, "true").server(), APP), Ok(false));
}

#[test]
fn the_client_falls_back_to_sasl_unless_the_setting_forbids_it() {
    let (client, certificate) = (Settings::aes("CTR", 1), Certificate::self_signed());
    for server in [Settings::sasl().server(), client.clone().with_tls(&certificate).server()] {
        assert_eq!(connect(&client, &server, APP), Ok(false));
        let error = connect(&client.clone().with(FALLBACK, "false"), &server, APP).unwrap_err();
        assert_says(error, "spark.network.crypto.enabled");
    }
}

#[test]
fn sasl_encryption_beside_aes_rules_out_the_fallback() {
    for key in ["spark.authenticate.enableSaslEncryption", "spark.network.sasl.serverAlwaysEncrypt"]
    {
        let both = Settings::aes("GCM", 2).with(key, "true");
        assert_eq!(connect(&both, &both.server(), APP), Ok(true));
        assert!(connect(&Settings::sasl(), &both.server(), APP).is_err());
        assert!(connect(&both, &Settings::sasl().server(), APP).is_err());
        let refusal = ServerAuth::from_conf(&both.with(FALLBACK, "true").conf()).err().unwrap();
        assert_says(refusal, "3DES");
    }
}

#[test]
fn the_client_refuses_a_server_that_lacks_the_secret() {
    let next = |step, reply: &[u8]| match step {
        ClientStep::Send { handshake, .. } => handshake.handle_response(reply),
        ClientStep::Done(_) => panic!("done early"),
    };
    let step = next(Settings::sasl().client().start(APP), sasl::challenge("n").as_bytes()).unwrap();
    assert!(next(step, format!("rspauth={:032}", 0).as_bytes()).is_err());

    let step = Settings::aes("GCM", 1).client().start(APP);
    let ClientStep::Send { request: reflected, .. } = &step else { panic!() };
    let reflected = reflected.clone();
    assert!(next(step, &reflected).is_err());
}

#[test]
fn attempts_run_out_for_good() {
    let mut gate = Settings::sasl().server().gate();
    for attempt in 1..=HANDSHAKE_STEPS_MAX {
        let Step::Refuse { close, .. } = gate.handle_rpc(&[0xFA]) else { panic!() };
        assert_eq!(close, attempt == HANDSHAKE_STEPS_MAX);
    }
    assert!(handshake(&Settings::sasl().client(), &mut gate, APP).is_err());
}

#[test]
fn a_wrong_secret_gets_no_second_try() {
    let mut gate = Settings::sasl().server().gate();
    assert!(handshake(&Settings::sasl().with_secret("wrong").client(), &mut gate, APP).is_err());
    assert!(handshake(&Settings::sasl().client(), &mut gate, APP).is_err());
}

/// A gate that has sent its challenge, and the right answer to that as `app`.
fn challenged(server: &Arc<ServerAuth>, app: &str) -> (Gate, Vec<u8>) {
    let mut gate = server.gate();
    let Step::Reply(challenge) = gate.handle_rpc(&sasl::Request::encode(APP, &[])) else {
        panic!()
    };
    assert!(gate.is_mid_handshake());
    let answer = sasl::answer(&Secret::new(SECRET).unwrap(), &challenge, "c").unwrap();
    (gate, sasl::Request::encode(app, answer.token.as_bytes()))
}

#[test]
fn a_sasl_answer_counts_only_for_its_own_challenge_and_application() {
    let server = Settings::sasl().server();
    let (mut gate, answer) = challenged(&server, APP);
    let (mut other_gate, other_answer) = challenged(&server, "other");
    for (gate, answer) in [
        (&mut server.gate(), &answer),
        (&mut challenged(&server, APP).0, &answer),
        (&mut other_gate, &other_answer),
    ] {
        assert!(matches!(gate.handle_rpc(answer), Step::Refuse { close: true, .. }));
    }
    assert!(matches!(gate.handle_rpc(&answer), Step::Done { cipher: None, .. }));
}

#[test]
fn a_step_cut_or_altered_at_any_byte_opens_nothing() {
    let settings = Settings::aes("GCM", 2);
    let (server, request) = (settings.server(), first_request(&settings));
    for at in 0..request.len() {
        let mut altered = request.clone();
        altered[at] ^= 0x40;
        for body in [&request[..at], &altered] {
            assert!(matches!(server.gate().handle_rpc(body), Step::Refuse { .. }), "at {at}");
        }
    }
    let server = Settings::sasl().server();
    // What follows the digest only repeats a default.
    for at in 0..challenged(&server, APP).1.len() - ",qop=auth".len() {
        let (mut gate, answer) = challenged(&server, APP);
        assert!(matches!(gate.handle_rpc(&answer[..at]), Step::Refuse { .. }), "at {at}");
    }
}

#[test]
fn a_resumed_gate_is_open_only_if_it_was_bound() {
    let server = Settings::sasl().server();
    assert_eq!(server.resume(Some(APP.into()), false).app_id(), Some(APP));
    assert!(!server.resume(None, false).is_open());
    assert!(Arc::new(ServerAuth::disabled()).resume(None, false).is_open());
}
