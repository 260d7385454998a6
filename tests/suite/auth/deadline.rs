//! A handshake on a sender whose clock the test sets, and which has no lanes.

use std::time::{Duration, Instant};

use faro::internals::auth::{ClientStep, sasl};
use faro::internals::connection::{CloseReason, Connection, Node};
use faro::internals::fetch::{FetchOptions, Resources, Sender, Transfer};
use faro::internals::limits::auth::HANDSHAKE_DEADLINE;
use faro::internals::metrics::Metrics;
use faro::internals::shuffle::{Shuffle, ShuffleOptions};
use faro::internals::wire::Frame;

use super::{APP, Certificate, Settings};

fn sender(settings: &Settings, now: Instant) -> Sender {
    let shuffle = Shuffle::new(ShuffleOptions { roots: Vec::new(), index_cache_bytes: 1 << 20 });
    let node = std::sync::Arc::new(Node::new(shuffle, settings.server(), Metrics::new()));
    let options = FetchOptions {
        transfer: Transfer::Auto,
        read_ahead: false,
        idle_timeout: Duration::from_secs(3600),
        buffer_bytes: 0,
        pipes: 0,
        pipe_bytes: 0,
        loops: 1,
    };
    Sender::new(Connection::new(node.clone(), 0, now), Resources::new(node, options), 0, now)
}

fn turn(sender: &mut Sender, now: Instant) {
    sender.take_requests(now);
    sender.handle_time(now);
}

/// Delivers one step, which must be answered.
fn step(sender: &mut Sender, body: Vec<u8>, now: Instant) {
    let mut bytes = Vec::new();
    Frame::RpcRequest { request_id: 1, body: body.into() }.encode(&mut bytes);
    sender.connection.handle_bytes(&bytes);
    turn(sender, now);
    assert!(sender.prepare_output(now).unwrap());
}

#[test]
fn an_unfinished_handshake_is_closed_at_the_deadline_however_lately_it_spoke() {
    let (start, certificate) = (Instant::now(), Certificate::self_signed());
    let (end, nearly) = (start + HANDSHAKE_DEADLINE, start + HANDSHAKE_DEADLINE * 99 / 100);
    let mut challenged = sender(&Settings::sasl(), start);
    step(&mut challenged, sasl::Request::encode(APP, &[]), nearly);
    let silent = [Settings::sasl(), Settings::default().with_tls(&certificate)];
    for mut sender in silent.iter().map(|each| sender(each, start)).chain([challenged]) {
        assert_eq!(sender.deadline(nearly), Some(end));
        turn(&mut sender, nearly);
        assert!(sender.connection.close_reason().is_none());
        turn(&mut sender, end);
        assert!(matches!(sender.connection.close_reason(), Some(CloseReason::HandshakeTimeout)));
    }
}

#[test]
fn a_finished_handshake_has_no_deadline() {
    let (start, settings) = (Instant::now(), Settings::aes("GCM", 2));
    let mut sender = sender(&settings, start);
    let ClientStep::Send { request, .. } = settings.client().start(APP) else { panic!() };
    step(&mut sender, request, start);
    turn(&mut sender, start + 2 * HANDSHAKE_DEADLINE);
    assert!(sender.connection.close_reason().is_none());
}
