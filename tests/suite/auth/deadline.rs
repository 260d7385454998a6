//! A handshake on a session whose clock the test sets, and which has no lanes.

use std::time::{Duration, Instant};

use faro::internals::auth::{ClientStep, sasl};
use faro::internals::connection::{CloseReason, Connection, Node};
use faro::internals::engine::session::Session;
use faro::internals::engine::transfer::{Resources, Transfer};
use faro::internals::limits::auth::HANDSHAKE_DEADLINE;
use faro::internals::metrics::Metrics;
use faro::internals::shuffle::{Shuffle, ShuffleOptions};
use faro::internals::wire::Frame;

use super::{APP, Certificate, Settings};

fn session(settings: &Settings, now: Instant) -> Session {
    let shuffle = Shuffle::new(ShuffleOptions { roots: Vec::new(), index_cache_bytes: 1 << 20 });
    let node = std::sync::Arc::new(Node::new(shuffle, settings.server(), Metrics::new()));
    let resources = Resources::new(node.clone(), Transfer::Auto, 0);
    Session::new(Connection::new(node, 0, now), resources, Duration::from_secs(3600), now)
}

/// Delivers one step, which must be answered with no work for a disk.
fn step(session: &mut Session, body: Vec<u8>, now: Instant) {
    let mut bytes = Vec::new();
    Frame::RpcRequest { request_id: 1, body: body.into() }.encode(&mut bytes);
    session.connection.handle_bytes(&bytes);
    assert!(session.poll_work(now).is_none());
    assert!(!session.connection.channel.is_flushed());
}

#[test]
fn an_unfinished_handshake_is_closed_at_the_deadline_however_lately_it_spoke() {
    let (start, certificate) = (Instant::now(), Certificate::self_signed());
    let (end, nearly) = (start + HANDSHAKE_DEADLINE, start + HANDSHAKE_DEADLINE * 99 / 100);
    let mut challenged = session(&Settings::sasl(), start);
    step(&mut challenged, sasl::Request::encode(APP, &[]), nearly);
    let silent = [Settings::sasl(), Settings::default().with_tls(&certificate)];
    for mut session in silent.iter().map(|each| session(each, start)).chain([challenged]) {
        assert_eq!(session.deadline(nearly), Some(end));
        session.handle_time(nearly);
        assert!(session.connection.close_reason().is_none());
        session.handle_time(end);
        assert!(matches!(session.connection.close_reason(), Some(CloseReason::HandshakeTimeout)));
    }
}

#[test]
fn a_finished_handshake_has_no_deadline() {
    let (start, settings) = (Instant::now(), Settings::aes("GCM", 2));
    let mut session = session(&settings, start);
    let ClientStep::Send { request, .. } = settings.client().start(APP) else { panic!() };
    step(&mut session, request, start);
    session.handle_time(start + 2 * HANDSHAKE_DEADLINE);
    assert!(session.connection.close_reason().is_none());
}
