//! Spark's retry rules, and each byte exactly once however often a connection is cut.

use std::time::Duration;

use faro::client::{Error, ErrorKind, Fetch, Registration};
use proptest::collection::vec;
use proptest::prelude::*;

use super::mock::{Mock, blocks, failure};
use crate::support::{random_bytes, seeded};

/// What was handed out before the end, checking that each block's pieces join up.
async fn read(mut fetch: Fetch, count: usize) -> (Vec<Vec<u8>>, Result<(), Error>) {
    let mut bodies = vec![Vec::new(); count];
    loop {
        match fetch.next().await {
            Ok(Some(piece)) => {
                assert_eq!(piece.offset, bodies[piece.index].len() as u64);
                bodies[piece.index].extend(piece.bytes);
            }
            end => return (bodies, end.map(drop)),
        }
    }
}

#[tokio::test]
async fn a_retry_asks_only_for_what_is_missing() {
    let mock = Mock::start(|listener| {
        let mut peer = listener.accept();
        let chunks = peer.open(&[0, 1, 2, 3]);
        peer.serve(&chunks[2], b"two");
        peer.serve(&chunks[0], b"zero");
        drop(peer);
        let mut peer = listener.accept();
        let chunks = peer.open(&[1, 3]);
        peer.serve(&chunks[0], b"one");
        peer.serve(&chunks[1], b"three");
    });
    let bodies = mock.client().build().unwrap().fetch("1", blocks(4)).collect().await.unwrap();
    assert_eq!(bodies, [&b"zero"[..], b"one", b"two", b"three"]);
    mock.verify();
}

#[tokio::test]
async fn progress_does_not_reset_the_count() {
    let mock = Mock::start(|listener| {
        for first in 0..4 {
            let mut peer = listener.accept();
            let chunks = peer.open(&Vec::from_iter(first..5));
            peer.serve(&chunks[0], b"x");
        }
    });
    let (bodies, end) = read(mock.client().build().unwrap().fetch("1", blocks(5)), 5).await;
    assert_eq!(bodies.concat(), b"xxxx");
    assert_eq!(end.unwrap_err().kind(), ErrorKind::Closed);
    mock.verify();
}

#[tokio::test]
async fn a_failure_reply_is_final_and_quoted_on_one_line() {
    const TRACE: &str = "java.io.IOException: \x1b[2Jgone\n\tat org.apache.spark.Somewhere";
    let mock = Mock::start(|listener| {
        let mut peer = listener.accept();
        for _ in ["chunk mode", "stream mode"] {
            let chunks = peer.open(&[0, 1]);
            peer.serve(&chunks[0], b"fine");
            peer.0.send(&failure(&chunks[1], TRACE));
        }
        for _ in ["fetch", "registration"] {
            let request = peer.0.receive().0;
            peer.0.send(&failure(&request, TRACE));
        }
    });
    let client = mock.client().build().unwrap();
    for (stream_mode, what) in
        [(false, "shuffle_3_7_1"), (true, "shuffle_3_7_1"), (false, "the request")]
    {
        let fetch = client.fetch("1", blocks(2)).stream_mode(stream_mode);
        let error = fetch.collect().await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Refused);
        let expected = format!("the service refused {what}: java.io.IOException: \u{fffd}[2Jgone");
        assert_eq!(error.to_string(), expected);
    }
    let error = client.register(Registration::new("1", ["/dir"])).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Refused);
    mock.verify();
}

#[tokio::test]
async fn silence_times_out_and_is_retried() {
    let mock = Mock::start(|listener| {
        for _ in 0..2 {
            let mut peer = listener.accept();
            peer.rpc();
            peer.0.expect_closed();
        }
    });
    let client = mock.client().timeout(Duration::from_secs(1)).max_retries(1).build().unwrap();
    let error = client.fetch("1", blocks(1)).collect().await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::TimedOut);
    mock.verify();
}

#[tokio::test]
async fn a_registration_is_retried_and_a_removal_is_not() {
    let mock = Mock::start(|listener| {
        let (_, first) = listener.accept().rpc();
        let mut peer = listener.accept();
        let (id, second) = peer.rpc();
        assert_eq!(first, second);
        peer.reply(id, None);
        peer.rpc();
    });
    let client = mock.client().build().unwrap();
    client.register(Registration::new("1", ["/dir"])).await.unwrap();
    assert_eq!(client.remove_blocks("1", ["rdd_1_1"]).await.unwrap_err().kind(), ErrorKind::Closed);
    mock.verify();
}

#[tokio::test]
async fn a_block_that_changes_between_attempts_is_never_mixed() {
    for replacement in [&b"aXcdefgh"[..], b"abcdefghi", b"ab", b""] {
        let mock = Mock::start(move |listener| {
            for (block, len) in [(&b"abcdefgh"[..], 4), (replacement, replacement.len())] {
                let mut peer = listener.accept();
                let chunks = peer.open(&[0]);
                peer.serve_part(&chunks[0], block, len);
            }
        });
        let (bodies, end) = read(mock.client().build().unwrap().fetch("1", blocks(1)), 1).await;
        assert_eq!(bodies, [b"abcd"]);
        assert_eq!(end.unwrap_err().kind(), ErrorKind::BlockChanged);
        mock.verify();
    }
}

/// Each connection but the last is cut after its budget of block bytes.
fn cutting(bodies: Vec<Vec<u8>>, budgets: Vec<usize>, reorder: Option<u64>) -> Mock {
    Mock::start(move |listener| {
        let mut random = reorder.map(fastrand::Rng::with_seed);
        let mut missing: Vec<i32> = (0..).take(bodies.len()).collect();
        for mut budget in budgets.into_iter().chain([usize::MAX]) {
            let mut peer = listener.accept();
            let mut chunks: Vec<_> = peer.open(&missing).into_iter().zip(missing.clone()).collect();
            random.iter_mut().for_each(|random| random.shuffle(&mut chunks));
            for (request, reduce_id) in chunks {
                let body = &bodies[reduce_id as usize];
                peer.serve_part(&request, body, body.len().min(budget));
                let Some(left) = budget.checked_sub(body.len()) else { break };
                budget = left;
                missing.retain(|&each| each != reduce_id);
            }
            if missing.is_empty() {
                return;
            }
        }
    })
}

proptest! {
    #![proptest_config(seeded(48))]

    #[test]
    fn cuts_anywhere_give_each_byte_once(
        lens in vec(prop_oneof![0..20_usize, 0..600_000_usize], 1..5),
        budgets in vec(prop_oneof![0..40_usize, 0..700_000_usize], 0..=3),
        reorder in any::<Option<u64>>(),
    ) {
        let bodies: Vec<_> = (0..).zip(lens).map(|(seed, len)| random_bytes(seed, len)).collect();
        let mock = cutting(bodies.clone(), budgets, reorder);
        let fetch = mock.client().build().unwrap().fetch("1", blocks(bodies.len() as i32));
        // Only chunk replies may be reordered.
        let fetch = fetch.stream_mode(reorder.is_none());
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let (received, end) = runtime.block_on(read(fetch, bodies.len()));
        prop_assert!(end.is_ok(), "{end:?}");
        prop_assert!(received == bodies);
        mock.verify();
    }
}
