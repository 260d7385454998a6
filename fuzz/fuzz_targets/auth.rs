//! Handshakes and ciphers. Nothing passes the gate without the secret, no result depends on how the
//! bytes arrive, and a cipher that verifies gives out no byte that its peer did not send.
#![no_main]

use std::process::Command;
use std::sync::{Arc, LazyLock};
use std::time::Instant;

use bytes::BytesMut;
use faro::internals::auth::exchange::{self, Ephemeral, Initiator, Mode, Suite, Version};
use faro::internals::auth::{Cipher, ClientAuth, ClientStep, Secret, ServerAuth, Step, sasl};
use faro::internals::conf::SparkConf;
use faro::internals::connection::{Connection, Node};
use faro::internals::metrics::Metrics;
use faro::internals::shuffle::{Shuffle, ShuffleOptions};

const APP: &str = "app-20260101000000-0001";
/// The secret of the recorded handshakes that the corpus starts with, and the first one's nonce.
const RECORDED_SECRET: &str = "faro-test-secret";
const RECORDED_NONCE: &str = "ZEPGIivb6ZDXHKulFmKHO1Ow3hi9sFnbBk8RLo6r";

const SUITES: [Suite; 4] = [
    Suite { version: Version::One, mode: Mode::Ctr },
    Suite { version: Version::Two, mode: Mode::Ctr },
    Suite { version: Version::One, mode: Mode::Gcm },
    Suite { version: Version::Two, mode: Mode::Gcm },
];

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [kind, variant, bytes @ ..] = input else { return };
    let variant = usize::from(*variant);
    match kind % 5 {
        0 => check_gate(variant, bytes),
        1 => check_server_steps(variant, bytes),
        2 => check_client_steps(variant, bytes),
        3 => check_foreign_records(variant, bytes),
        _ => check_altered_records(variant, bytes),
    }
});

/// Both sides of one way to secure a connection, with a secret that the fuzzer has never seen used.
struct Setup {
    node: Arc<Node>,
    client: ClientAuth,
}

/// SASL, the key exchange with its fallback, TLS 1.2 and TLS 1.3.
static SETUPS: LazyLock<[Setup; 4]> = LazyLock::new(|| {
    let dir = tempfile::tempdir().unwrap();
    let request = "req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=fuzz \
                   -keyout key.pem -out chain.pem";
    let openssl = Command::new("openssl").current_dir(&dir).args(request.split(' ')).output();
    assert!(openssl.expect("openssl").status.success());
    let [chain, key] = ["chain", "key"].map(|name| format!("{}/{name}.pem", dir.path().display()));
    let tls = |protocol| {
        vec![
            ("ssl.rpc.enabled", "true"),
            ("ssl.rpc.certChain", &*chain),
            ("ssl.rpc.privateKey", &*key),
            ("ssl.protocol", protocol),
        ]
    };
    let aes = vec![("network.crypto.enabled", "true"), ("network.crypto.saslFallback", "true")];
    [vec![], aes, tls("TLSv1.2"), tls("TLSv1.3")].map(|mut settings| {
        settings.extend([("authenticate", "true"), ("authenticate.secret", "another secret")]);
        let conf: SparkConf = settings
            .iter()
            .map(|(key, value)| (format!("spark.{key}"), value.to_string()))
            .collect();
        let shuffle = Shuffle::new(ShuffleOptions { roots: Vec::new(), index_cache_bytes: 0 });
        let node = Node::new(shuffle, ServerAuth::from_conf(&conf).unwrap().into(), Metrics::new());
        Setup { node: node.into(), client: ClientAuth::from_conf(&conf).unwrap() }
    })
});

fn setup(variant: usize) -> &'static Setup {
    &SETUPS[variant % SETUPS.len()]
}

fn recorded_secret() -> Secret {
    Secret::new(RECORDED_SECRET).unwrap()
}

fn ephemeral(byte: u8) -> Ephemeral {
    Ephemeral { private_key: [byte; 32], salt: [byte; 16], nonce: [byte; 12] }
}

fn check_gate(variant: usize, bytes: &[u8]) {
    let now = Instant::now();
    let mut connection = Connection::new(setup(variant).node.clone(), 0, now);
    for part in bytes.chunks(variant + 1) {
        connection.handle_bytes(part);
        assert!(connection.poll_action(now).is_none() && connection.is_handshaking());
    }
}

fn check_server_steps(variant: usize, body: &[u8]) {
    let mut gate = setup(variant).node.auth.gate();
    if variant & 4 != 0 {
        gate.handle_rpc(&sasl::Request::encode(APP, &[]));
    }
    assert!(!matches!(gate.handle_rpc(body), Step::Done { .. }) && !gate.is_open());

    // With the recorded secret and nonce, the checks that come last are reached as well.
    if let Ok(request) = sasl::Request::decode(body) {
        let _ = sasl::verify(&recorded_secret(), RECORDED_NONCE, request.token);
    }
    if let Ok(request) = exchange::Message::decode(body) {
        let _ = exchange::respond(&recorded_secret(), &request, ephemeral(1), SUITES[variant % 4]);
    }
}

fn check_client_steps(variant: usize, reply: &[u8]) {
    let mut step = setup(variant).client.start(APP);
    let mut is_refusal = variant & 4 != 0;
    loop {
        let ClientStep::Send { handshake, .. } = step else { panic!("a stranger was trusted") };
        let next = match std::mem::take(&mut is_refusal) {
            true => handshake.handle_failure(&String::from_utf8_lossy(reply)),
            false => handshake.handle_response(reply),
        };
        let Ok(next) = next else { return };
        step = next;
    }
}

/// A client's cipher and a server's: each AES suite with fixed keys, then both versions of TLS.
fn connect(variant: usize) -> (Cipher, Cipher) {
    if let Some(&suite) = SUITES.get(variant % 6) {
        let (secret, initiator) =
            (recorded_secret(), Initiator::new(&recorded_secret(), APP, ephemeral(1)));
        let request = exchange::Message::decode(initiator.request()).unwrap();
        let (reply, server) = exchange::respond(&secret, &request, ephemeral(2), suite).unwrap();
        return (initiator.finish(&secret, &reply, suite).unwrap(), server);
    }
    let Setup { node, client } = setup(variant % 6 - 2);
    let (mut client, mut server) = (client.tls().unwrap().unwrap(), node.auth.tls().unwrap());
    let mut to_server = Vec::new();
    client.seal(&[], &mut to_server).unwrap();
    while client.is_handshaking() || server.is_handshaking() {
        let mut to_client = Vec::new();
        server.open(&std::mem::take(&mut to_server), &mut BytesMut::new(), &mut to_client).unwrap();
        client.open(&to_client, &mut BytesMut::new(), &mut to_server).unwrap();
    }
    (client, server)
}

fn verifies(variant: usize) -> bool {
    SUITES.get(variant % 6).is_none_or(|suite| suite.mode != Mode::Ctr)
}

/// What came out, and whether it ended without an error.
fn open(mut cipher: Cipher, wire: &[u8], step: usize) -> (BytesMut, bool) {
    let mut plain = BytesMut::new();
    let opened =
        wire.chunks(step).all(|part| cipher.open(part, &mut plain, &mut Vec::new()).is_ok());
    (plain, opened)
}

fn check_foreign_records(variant: usize, wire: &[u8]) {
    let (plain, opened) = open(connect(variant).1, wire, variant / 6 + 1);
    if verifies(variant) {
        assert!(plain.is_empty());
    } else if opened {
        assert_eq!(open(connect(variant).1, wire, usize::MAX), (plain, true));
    }
}

/// The input gives the length of a genuine stream and of its reads, then the bits to flip in it.
fn check_altered_records(variant: usize, input: &[u8]) {
    // It starts as a frame does, with four zeros.
    static SENT: LazyLock<Vec<u8>> =
        LazyLock::new(|| (0..1 << 16).map(|at| (at / 4 % 251) as u8).collect());
    let number = |high: &u8, low: &u8| usize::from(u16::from_be_bytes([*high, *low]));
    let [a, b, c, d, flips @ ..] = input else { return };
    let sent = &SENT[..number(a, b) + 1];
    let (mut client, server) = connect(variant);
    let mut genuine = Vec::new();
    sent.chunks(40_000).for_each(|write| client.seal(write, &mut genuine).unwrap());
    let mut wire = genuine.clone();
    for [high, low, bits] in flips.as_chunks().0 {
        wire[number(high, low) % genuine.len()] ^= bits;
    }
    let (plain, opened) = open(server, &wire, number(c, d).max(sent.len() / 256) + 1);
    if wire == genuine {
        assert!(opened && plain == sent);
    } else if verifies(variant) {
        assert!(sent.starts_with(&plain));
    }
}
