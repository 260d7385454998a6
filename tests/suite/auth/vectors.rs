//! Bytes recorded from Spark's own classes, reproduced as the server and as the client.

use aws_lc_rs::digest::{SHA256, digest};
use bytes::{Bytes, BytesMut};
use faro::internals::auth::exchange::{self, Ephemeral, Initiator, Message, Mode, Suite, Version};
use faro::internals::auth::gcm::{AesKey, seal_record};
use faro::internals::auth::sasl::{self, SaslError};
use faro::internals::auth::{Cipher, Secret};
use faro::internals::wire::Frame;
use serde_json::Value;

use super::{Pair, open, seal};

fn vectors(group: &str, count: usize) -> Vec<Value> {
    let all: Value = serde_json::from_str(include_str!("../../vectors/security.json")).unwrap();
    let vectors = all[group].as_array().unwrap().clone();
    assert_eq!(vectors.len(), count);
    vectors
}

fn text<'a>(vector: &'a Value, field: &str) -> &'a str {
    vector[field].as_str().unwrap()
}

fn bytes(vector: &Value, field: &str) -> Vec<u8> {
    hex::decode(text(vector, field)).unwrap()
}

fn secret(vector: &Value) -> Secret {
    Secret::new(text(vector, "secret")).unwrap()
}

fn bodies(vector: &Value) -> Vec<Bytes> {
    let body = |frame| match Frame::decode(&mut BytesMut::from(&*bytes(frame, "hex")), 4096) {
        Ok(Some(Frame::RpcRequest { body, .. } | Frame::RpcResponse { body, .. })) => body,
        other => panic!("{other:?}"),
    };
    vector["frames"].as_array().unwrap().iter().map(body).collect()
}

fn quoted<'a>(token: &'a str, name: &str) -> &'a str {
    token.split_once(&format!(",{name}=\"")).unwrap().1.split('"').next().unwrap()
}

#[test]
fn sasl_passwords_break_lines_as_sparks_do() {
    for vector in vectors("sasl_passwords", 6) {
        assert_eq!(sasl::password(&secret(&vector)), text(&vector, "password").as_bytes());
    }
}

#[test]
fn sasl_server() {
    for vector in vectors("sasl", 4) {
        let bodies = bodies(&vector);
        let [first, second] = [0, 2].map(|index| sasl::Request::decode(&bodies[index]).unwrap());
        assert_eq!((&*first.app_id, first.token), (text(&vector, "app_id"), &[][..]));
        let nonce = quoted(text(&vector, "challenge"), "nonce");
        let expected = match text(&vector, "name").starts_with("auth_conf") {
            true => Err(SaslError::EncryptionDemanded),
            false => Ok(text(&vector, "rspauth").to_owned()),
        };
        assert_eq!(sasl::verify(&secret(&vector), nonce, second.token), expected);
        let replayed = sasl::verify(&secret(&vector), &sasl::nonce(), second.token);
        assert_eq!(replayed, Err(SaslError::Unexpected("nonce")));
    }
}

#[test]
fn sasl_client() {
    for vector in &vectors("sasl", 4)[..2] {
        let (bodies, app_id) = (bodies(vector), text(vector, "app_id"));
        assert_eq!(sasl::Request::encode(app_id, &[]), bodies[0]);
        let client_nonce = quoted(text(vector, "response"), "cnonce");
        let answer = sasl::answer(&secret(vector), &bodies[1], client_nonce).unwrap();
        assert_eq!(sasl::Request::encode(app_id, answer.token.as_bytes()), bodies[2]);
        assert!(answer.is_confirmed_by(&bodies[3]));
        assert!(!answer.is_confirmed_by(&bodies[3][..bodies[3].len() - 1]));
    }
}

fn suite(vector: &Value) -> Suite {
    Suite {
        version: if vector["version"] == 1 { Version::One } else { Version::Two },
        mode: if vector["cipher"] == "AES/CTR/NoPadding" { Mode::Ctr } else { Mode::Gcm },
    }
}

/// Repeats the recorded exchange with its random values, and checks both messages.
fn exchange_keys(vector: &Value) -> Pair {
    let ephemeral = |key, message: &[u8]| Ephemeral {
        private_key: bytes(vector, key).try_into().unwrap(),
        salt: message[message.len() - 80..][..16].try_into().unwrap(),
        nonce: message[message.len() - 60..][..12].try_into().unwrap(),
    };
    let (secret, suite) = (secret(vector), suite(vector));
    let [request, response] = bodies(vector).try_into().unwrap();

    let ours = ephemeral("client_private", &request);
    let initiator = Initiator::new(&secret, text(vector, "app_id"), ours);
    assert_eq!(initiator.request(), request);
    let ours = ephemeral("server_private", &response);
    let (reply, server) =
        exchange::respond(&secret, &Message::decode(&request).unwrap(), ours, suite).unwrap();
    assert_eq!(reply, response);
    Pair { client: initiator.finish(&secret, &response, suite).unwrap(), server }
}

/// Seals as Spark did. A GCM record's random values are taken from the start of the recorded one.
fn seal_like(vector: &Value, sender: &mut Cipher, plain: &[u8], recorded: &[u8]) -> Vec<u8> {
    if suite(vector).mode == Mode::Ctr {
        return seal(sender, plain);
    }
    let key = match bytes(vector, "transport_key") {
        key if key.len() == 16 => AesKey::Bits128(key.try_into().unwrap()),
        key => AesKey::Bits256(key.try_into().unwrap()),
    };
    let mut wire = Vec::new();
    seal_record(&key, &recorded[9..][..key.bytes().len() + 7], plain, &mut wire).unwrap();
    wire
}

#[test]
fn key_exchange_and_records() {
    for vector in vectors("auth_engine", 4) {
        let Pair { mut client, mut server } = exchange_keys(&vector);
        for record in vector["records"].as_array().unwrap() {
            let (sender, receiver) = match text(record, "dir") {
                "c2s" => (&mut client, &mut server),
                _ => (&mut server, &mut client),
            };
            let (plain, wire) = (bytes(record, "plain"), bytes(record, "wire"));
            assert_eq!(seal_like(&vector, sender, &plain, &wire), wire);
            assert_eq!(open(receiver, &wire), Ok(plain));
        }
        for record in vector["long_records"].as_array().unwrap() {
            let len = record["plain_len"].as_u64().unwrap();
            let plain: Vec<u8> = (0..len).map(|index| (index % 251) as u8).collect();
            let wire = seal_like(&vector, &mut server, &plain, &bytes(record, "wire_first_64"));
            assert_eq!(digest(&SHA256, &wire).as_ref(), bytes(record, "wire_sha256"));
            assert!(open(&mut client, &wire) == Ok(plain));
        }
    }
}

#[test]
fn recorded_streams_split_at_every_byte() {
    for vector in vectors("auth_engine", 4) {
        let stream = |field| -> Vec<u8> {
            let records = vector["records"].as_array().unwrap().iter();
            records
                .filter(|each| each["dir"] == "s2c")
                .flat_map(|each| bytes(each, field))
                .collect()
        };
        let (wire, plain) = (stream("wire"), stream("plain"));
        for at in 0..=wire.len() {
            let mut client = exchange_keys(&vector).client;
            let pieces = [&wire[..at], &wire[at..]].map(|piece| open(&mut client, piece).unwrap());
            assert_eq!(pieces.concat(), plain, "{} split at {at}", vector["name"]);
        }
    }
}
