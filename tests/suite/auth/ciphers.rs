//! The ciphers as byte streams: cut anywhere, altered, or met by another cipher.

use std::io::{Read, Write};

use bytes::BytesMut;
use faro::internals::auth::{Cipher, CipherError};
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, ClientConnection, RootCertStore};
use serde_json::json;

use super::{Certificate, Pair, Settings, assert_says, open, seal};

/// Random bytes that start as every stream of frames does.
fn stream(random: &mut fastrand::Rng, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    random.fill(&mut bytes[4..]);
    bytes
}

/// Ways to make a fresh connection whose cipher detects changes.
fn verifying() -> Vec<Box<dyn Fn() -> Pair>> {
    let certificate = Certificate::self_signed();
    let gcm = |version| -> Box<dyn Fn() -> Pair> {
        let settings = Settings::aes("GCM", version);
        Box::new(move || Pair::aes(&settings, &settings))
    };
    let tls = |protocol| -> Box<dyn Fn() -> Pair> {
        let settings = Settings::sasl().with_tls(&certificate).with("spark.ssl.protocol", protocol);
        let (client, server) = (settings.client(), settings.server());
        Box::new(move || Pair::tls(&client, &server).unwrap())
    };
    vec![gcm(1), gcm(2), tls("TLSv1.2"), tls("TLSv1.3")]
}

fn every_pair() -> Vec<Pair> {
    let ctr = [1, 2].map(|version| Settings::aes("CTR", version));
    let ctr = ctr.iter().map(|settings| Pair::aes(settings, settings));
    ctr.chain(verifying().iter().map(|connect| connect())).collect()
}

#[test]
fn any_writes_cut_into_any_reads_arrive_whole() {
    let mut random = fastrand::Rng::with_seed(1);
    // The edges of an AES block, a TLS record and a GCM segment.
    let edges = [0, 16, 16384, 32752, 32768, 65504, 256 << 10];
    let piece_len = |random: &mut fastrand::Rng| match random.bool() {
        true => (random.choice(edges).unwrap() + random.usize(..3)).saturating_sub(1),
        false => random.usize(..100),
    };
    for Pair { mut client, mut server } in every_pair() {
        for _ in 0..4 {
            let sent = stream(&mut random, 1 << 20);
            let (mut wire, mut rest) = (Vec::new(), &sent[..]);
            while !rest.is_empty() {
                let piece = rest.split_off(..piece_len(&mut random).min(rest.len())).unwrap();
                client.seal(piece, &mut wire).unwrap();
            }
            client.seal(&[], &mut wire).unwrap();
            let (mut received, mut rest) = (BytesMut::new(), &wire[..]);
            while !rest.is_empty() {
                let piece = rest.split_off(..piece_len(&mut random).min(rest.len())).unwrap();
                server.open(piece, &mut received, &mut Vec::new()).unwrap();
            }
            assert!(received == sent, "{client:?}");
            std::mem::swap(&mut client, &mut server);
        }
    }
}

/// As a takeover does it.
fn passed_on(cipher: Cipher) -> Cipher {
    Cipher::import(cipher.export().unwrap().to_string().parse().unwrap()).unwrap()
}

#[test]
fn a_server_goes_on_in_another_process_from_any_byte() {
    let mut random = fastrand::Rng::with_seed(5);
    let sent = stream(&mut random, 70_000);
    for Pair { mut client, mut server } in every_pair() {
        let wire = [seal(&mut client, &sent[..100]), seal(&mut client, &sent[100..])].concat();
        let (mut rest, mut echo) = (&wire[..], Vec::new());
        while !rest.is_empty() {
            let len = if wire.len() - rest.len() < 200 { 1 } else { random.usize(..20_000) };
            let plain = open(&mut server, rest.split_off(..len.min(rest.len())).unwrap()).unwrap();
            server = passed_on(server);
            server.seal(&plain, &mut echo).unwrap();
        }
        assert!(open(&mut client, &echo).unwrap() == sent, "{client:?}");
    }
}

/// A later release must still read these.
#[test]
fn the_states_of_hand_over_version_2_are_read() {
    let key = json!({"bits128": vec![1; 16]});
    let keystream = json!({"key": key, "first_counter": vec![2; 16], "used_bytes": 0});
    let segments = json!({"key": key, "nonce": vec![3; 12], "next": 1});
    let direction = json!({
        "is_chacha": false, "key": vec![1; 16], "iv": vec![2; 12], "sequence": 7, "secret": null,
    });
    let gcm = |expected| json!({"gcm": {"key": key, "expected": expected, "partial": [4], "verified": true}});
    for state in [
        json!({"ctr": {"sending": keystream, "receiving": keystream, "start": [[9, 0]]}}),
        gcm(json!("lead")),
        gcm(json!({"seed": {"record_len": 99}})),
        gcm(json!({"segment": {"segments": segments, "left": 99}})),
        json!({"tls_records": {
            "sending": direction, "receiving": direction,
            "partial": [23], "owes_key_update": false, "has_peer_closed": false,
        }}),
    ] {
        assert_eq!(Cipher::import(state.clone()).unwrap().export(), Some(state));
    }
    assert!(Cipher::import(json!({"rot13": {}})).is_err());
}

#[test]
fn every_tls_suite_outlasts_takeovers_and_key_updates() {
    let names = ["-addext", "subjectAltName=DNS:worker", "-addext", "basicConstraints=CA:FALSE"];
    let certificate = Certificate::generate("/CN=worker", &names);
    let auth = Settings::default().with_tls(&certificate).server();
    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from_pem_file(certificate.chain()).unwrap()).unwrap();
    for suite in default_provider().cipher_suites {
        if format!("{suite:?}").contains("RSA") {
            continue;
        }
        let mut provider = default_provider();
        provider.cipher_suites = vec![suite];
        let config = ClientConfig::builder_with_provider(provider.into())
            .with_protocol_versions(&[suite.version()])
            .unwrap()
            .with_root_certificates(roots.clone())
            .with_no_client_auth();
        let mut client =
            ClientConnection::new(config.into(), "worker".try_into().unwrap()).unwrap();
        let exchange = |client: &mut ClientConnection, server: &mut Cipher| {
            let (mut wire, mut plain, mut reply) = (Vec::new(), BytesMut::new(), Vec::new());
            while client.write_tls(&mut wire).unwrap() > 0 {}
            server.open(&wire, &mut plain, &mut reply).unwrap();
            server.seal(&plain, &mut reply).unwrap();
            let mut reply = &reply[..];
            while !reply.is_empty() {
                client.read_tls(&mut reply).unwrap();
                client.process_new_packets().unwrap();
            }
        };
        let mut server = auth.tls().unwrap();
        (0..2).for_each(|_| exchange(&mut client, &mut server));
        for round in 0..4 {
            let mut state = server.export().unwrap();
            let sending = state["tls_records"]["sending"].clone();
            assert_eq!(client.refresh_traffic_keys().is_ok(), suite.tls13().is_some());
            server = Cipher::import(state).unwrap();
            client.writer().write_all(&[round; 100]).unwrap();
            exchange(&mut client, &mut server);
            let mut echo = [9; 100];
            client.reader().read_exact(&mut echo).unwrap();
            assert_eq!(echo, [round; 100], "{suite:?}");
            state = server.export().unwrap();
            let is_renewed = state["tls_records"]["sending"]["key"] != sending["key"];
            assert_eq!(is_renewed, suite.tls13().is_some());
            server = Cipher::import(state).unwrap();
        }
    }
}

#[test]
fn a_worn_tls_key_is_renewed_or_given_up() {
    for (connect, is_tls13) in verifying()[2..].iter().zip([false, true]) {
        let mut state = connect().server.export().unwrap();
        state["tls_records"]["sending"]["sequence"] = (1 << 24).into();
        let mut server = Cipher::import(state).unwrap();
        assert_eq!(server.seal(b"more", &mut Vec::new()).is_ok(), is_tls13);
        let sequence = &server.export().unwrap()["tls_records"]["sending"]["sequence"];
        assert_eq!(sequence == 1, is_tls13);
    }
}

#[test]
fn a_stream_arrives_a_byte_at_a_time() {
    let sent = stream(&mut fastrand::Rng::with_seed(2), 33_000);
    for Pair { mut client, mut server } in every_pair() {
        let wire = seal(&mut client, &sent);
        let received: Vec<_> =
            wire.chunks(1).flat_map(|byte| open(&mut server, byte).unwrap()).collect();
        assert!(received == sent, "{client:?}");
    }
}

#[test]
fn a_tls_handshake_arrives_a_byte_at_a_time_and_releases_what_was_sealed_before() {
    let certificate = Certificate::self_signed();
    let settings = Settings::default().with_tls(&certificate);
    let mut ends = [settings.server().tls().unwrap(), settings.client().tls().unwrap().unwrap()];
    let (mut wire, mut received) = (seal(&mut ends[1], b"early"), BytesMut::new());
    while !wire.is_empty() {
        for byte in std::mem::take(&mut wire) {
            ends[0].open(&[byte], &mut received, &mut wire).unwrap();
        }
        ends.swap(0, 1);
    }
    assert_eq!(received, &b"early"[..]);
}

#[test]
fn no_altered_byte_lets_anything_through() {
    let sent = stream(&mut fastrand::Rng::with_seed(3), 21);
    for connect in verifying() {
        for at in 0..seal(&mut connect().client, &sent).len() {
            let Pair { mut client, mut server } = connect();
            let mut wire = seal(&mut client, &sent);
            // rustls disregards the outer type and version of a TLS 1.3 record.
            if format!("{client:?}") == "TLS" && at < 3 {
                continue;
            }
            wire[at] ^= 1;
            let mut plain = BytesMut::new();
            // A longer length makes the receiver wait instead.
            let _ = server.open(&wire, &mut plain, &mut Vec::new());
            assert!(plain.is_empty(), "{client:?} at {at}");
        }
    }
}

#[test]
fn gcm_segments_cannot_be_reordered_or_dropped() {
    let settings = Settings::aes("GCM", 2);
    let sent = stream(&mut fastrand::Rng::with_seed(4), 3 * 32752);
    let swap = |wire: &mut Vec<u8>| wire[32..][..65536].rotate_left(32768);
    let drop_last = |wire: &mut Vec<u8>| {
        wire.truncate(32 + 65536);
        wire[..8].copy_from_slice(&(32 + 65536u64).to_be_bytes());
    };
    for alter in [swap, drop_last] {
        let Pair { mut client, mut server } = Pair::aes(&settings, &settings);
        let mut wire = seal(&mut client, &sent);
        alter(&mut wire);
        assert_eq!(open(&mut server, &wire), Err(CipherError::Altered));
    }
}

#[test]
fn a_peer_with_other_settings_is_named_as_such() {
    let all = Settings::every_aes();
    for (ours, theirs) in (0..4).flat_map(|ours| (0..4).map(move |theirs| (ours, theirs))) {
        let Pair { mut client, mut server } = Pair::aes(&all[theirs], &all[ours]);
        let outcome = open(&mut server, &seal(&mut client, &[0; 21]));
        match (ours / 2 == theirs / 2, ours == theirs) {
            (true, true) => assert_eq!(outcome, Ok(vec![0; 21])),
            (true, false) => assert_says(outcome.unwrap_err(), "crypto.authEngineVersion"),
            (false, _) => assert_says(outcome.unwrap_err(), "crypto.cipher"),
        }
    }
}

#[test]
fn tls_ignores_what_follows_its_closing_alert() {
    let Pair { mut client, mut server } = verifying()[3]();
    let mut wire = seal(&mut client, b"last");
    client.close(&mut wire);
    assert_eq!(open(&mut server, &wire).unwrap(), b"last");
    assert_eq!(open(&mut server, &[7; 100_000]).unwrap(), b"");
}
