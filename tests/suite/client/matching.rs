//! What the client sends, and how it pairs replies with requests.

use std::io::Write;
use std::sync::mpsc;
use std::time::Duration;

use faro::client::{BlockId, Client, ErrorKind};
use faro::internals::wire::{FetchShuffleBlocks, Frame, Message};
use futures_util::future::{join_all, try_join_all};

use super::mock::{Mock, blocks, success};

#[tokio::test]
async fn concurrent_calls_share_a_connection_and_are_matched_by_id() {
    let mock = Mock::start(|listener| {
        let mut peer = listener.accept();
        let requests: Vec<_> = (0..50).map(|_| peer.rpc()).collect();
        peer.reply(i64::MAX, Some(Message::BlocksRemoved { count: 999 }));
        for (id, request) in requests.into_iter().rev() {
            let Message::RemoveBlocks { exec_id, .. } = request else { panic!() };
            peer.reply(id, Some(Message::BlocksRemoved { count: exec_id.parse().unwrap() }));
        }
    });
    let client = mock.client().build().unwrap();
    let calls = (0..50).map(|n| client.remove_blocks(n.to_string(), ["rdd_1_1"]));
    assert_eq!(try_join_all(calls).await.unwrap(), (0..50).collect::<Vec<_>>());
    mock.verify();
}

#[tokio::test]
async fn chunks_may_come_in_any_order_a_byte_at_a_time_and_among_strays() {
    let mock = Mock::start(|listener| {
        let mut peer = listener.accept();
        let (first, second) = (peer.rpc().0, peer.rpc().0);
        let (b, a) = (peer.grant(second, 20, 2), peer.grant(first, 10, 3));
        let stray = |stream_id, chunk_index| Frame::ChunkFetchRequest { stream_id, chunk_index };
        for (request, block) in [
            (&a[2], "a2"),
            (&stray(99, 0), "no such stream"),
            (&b[1], "b1"),
            (&a[2], "a duplicate"),
            (&stray(10, 3), "past the end"),
            (&a[0], ""),
            (&b[0], "b0"),
            (&a[1], "a1"),
        ] {
            let header = peer.0.encode(&success(request, block.len() as u64));
            for byte in header.into_iter().chain(block.bytes()) {
                peer.0.socket.write_all(&[byte]).unwrap();
            }
        }
    });
    let client = mock.client().build().unwrap();
    let (a, b) = (client.fetch("1", blocks(3)), client.fetch("1", blocks(2)));
    let (a, b) = tokio::join!(a.collect(), b.collect());
    assert_eq!(a.unwrap(), [&b""[..], b"a1", b"a2"]);
    assert_eq!(b.unwrap(), [b"b0", b"b1"]);
    mock.verify();
}

#[tokio::test]
async fn each_kind_of_block_gets_the_request_that_spark_would_send() {
    let fetch = |shuffle_id, map_ids: &[i64], reduce_ids: &[&[i32]], batch| {
        Message::FetchShuffleBlocks(FetchShuffleBlocks {
            app_id: "app".into(),
            exec_id: "1".into(),
            shuffle_id,
            map_ids: map_ids.into(),
            reduce_ids: reduce_ids.iter().map(|ids| ids.to_vec()).collect(),
            batch,
        })
    };
    let open = |names: &[&str]| Message::OpenBlocks {
        app_id: "app".into(),
        exec_id: "1".into(),
        block_ids: names.iter().map(|name| name.to_string()).collect(),
    };
    let expected = [
        (fetch(3, &[7, 8, 7], &[&[0, 9], &[1], &[2]], false), 4),
        (fetch(4, &[7], &[&[0]], false), 1),
        (fetch(4, &[7, 7], &[&[2, 5], &[5, 6]], true), 2),
        (open(&["rdd_1_2", "rdd_3_4"]), 2),
        (open(&["shuffle_3_7_0"]), 1),
    ];
    let mock = Mock::start(|listener| {
        let (mut peer, mut served) = (listener.accept(), 0..);
        for (request, chunks) in expected {
            let (id, received) = peer.rpc();
            assert_eq!(received, request);
            for chunk in peer.grant(id, id, chunks) {
                peer.serve(&chunk, &[served.next().unwrap()]);
            }
        }
    });
    let names = "shuffle_3_7_0 shuffle_3_7_9 shuffle_3_8_1 shuffle_3_7_2 shuffle_4_7_0 \
                 shuffle_4_7_2_5 shuffle_4_7_5_6 rdd_1_2 rdd_3_4";
    let ids = names.split(' ').map(|name| name.parse::<BlockId>().unwrap());
    let client = mock.client().build().unwrap();
    assert_eq!(
        client.fetch("1", ids).collect().await.unwrap().concat(),
        [0, 1, 2, 3, 4, 5, 6, 7, 8]
    );
    assert_eq!(client.fetch("1", blocks(1)).old_protocol(true).collect().await.unwrap(), [[9]]);
    assert!(client.fetch("1", []).collect().await.unwrap().is_empty());
    mock.verify();
}

#[tokio::test]
async fn a_pool_takes_requests_in_turn() {
    let mock = Mock::start(|listener| {
        for mut peer in [listener.accept(), listener.accept()] {
            for (id, _) in [peer.rpc(), peer.rpc()] {
                peer.reply(id, Some(Message::BlocksRemoved { count: 1 }));
            }
        }
    });
    let client = mock.client().conf("spark.shuffle.io.numConnectionsPerPeer", "2").build().unwrap();
    let calls = (0..4).map(|_| client.remove_blocks("1", ["rdd_1_1"]));
    assert_eq!(try_join_all(calls).await.unwrap(), [1; 4]);
    mock.verify();
}

#[tokio::test]
async fn a_close_fails_everything_outstanding() {
    let mock = Mock::start(|listener| {
        let mut peer = listener.accept();
        let requests = [peer.rpc(), peer.rpc(), peer.rpc()];
        let is_fetch = |(_, request): &&_| matches!(request, Message::FetchShuffleBlocks(_));
        let chunks = peer.grant(requests.iter().find(is_fetch).unwrap().0, 1, 1);
        peer.serve_part(&chunks[0], b"cut short", 3);
    });
    let client = mock.client().max_retries(0).build().unwrap();
    let fetches = join_all([(); 2].map(|()| client.fetch("1", blocks(1)).collect()));
    let (fetches, call) = tokio::join!(fetches, client.local_dirs(["1"]));
    for error in fetches.into_iter().map(Result::unwrap_err).chain([call.unwrap_err()]) {
        assert_eq!(error.kind(), ErrorKind::Closed, "{error}");
    }
    mock.verify();
}

#[tokio::test]
async fn replies_against_the_protocol_fail_without_a_retry() {
    let swapped = Mock::start(|listener| {
        let mut peer = listener.accept();
        let chunks = peer.open(&[0, 1]);
        peer.serve(&chunks[1], b"second");
    });
    let too_few_chunks = Mock::start(|listener| {
        let mut peer = listener.accept();
        let id = peer.rpc().0;
        peer.reply(id, Some(Message::StreamHandle { stream_id: 1, num_chunks: 1 }));
    });
    let not_spark = Mock::start(|listener| {
        let mut peer = listener.accept();
        peer.rpc();
        peer.0.socket.write_all(b"HTTP/1.1 400 Bad Request\r\n\r\n").unwrap();
    });
    for (mock, cause) in [
        (swapped, "out of order"),
        (too_few_chunks, "1 chunks for 2 blocks"),
        (not_spark, "frame length"),
    ] {
        let fetch = mock.client().build().unwrap().fetch("1", blocks(2)).stream_mode(true);
        let error = fetch.collect().await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Protocol);
        assert!(error.to_string().contains(cause), "{error}");
        mock.verify();
    }
}

/// Sends a block far larger than any buffer until the client stops taking it, and says how far it got.
fn flood(stalled_at: mpsc::Sender<usize>) -> Mock {
    Mock::start(move |listener| {
        let mut peer = listener.accept();
        let chunks = peer.open(&[0]);
        peer.0.send(&success(&chunks[0], FLOOD_BYTES as u64));
        peer.0.socket.set_write_timeout(Some(Duration::from_millis(500))).unwrap();
        let (zeros, mut sent) = (vec![0; 1 << 20], 0);
        while sent < FLOOD_BYTES {
            match peer.0.socket.write(&zeros[..zeros.len().min(FLOOD_BYTES - sent)]) {
                Ok(len) => sent += len,
                Err(error) if error.kind() == std::io::ErrorKind::WouldBlock => {
                    let _ = stalled_at.send(sent);
                }
                Err(_) => return,
            }
        }
        if let Ok((Frame::RpcRequest { request_id, .. }, _)) = peer.0.try_receive() {
            peer.reply(request_id, Some(Message::BlocksRemoved { count: 1 }));
        }
    })
}

const FLOOD_BYTES: usize = 256 << 20;

#[tokio::test]
async fn an_unread_block_stays_with_the_service() {
    let (stalled_at, stall) = mpsc::channel();
    let mock = flood(stalled_at);
    let client = mock.client().build().unwrap();
    let mut fetch = client.fetch("1", blocks(1));
    let mut received = fetch.next().await.unwrap().unwrap().bytes.len();
    let sent = tokio::task::spawn_blocking(move || stall.recv().unwrap()).await.unwrap();
    assert!(sent < FLOOD_BYTES / 2, "the client and the kernel took {sent} bytes");
    while let Some(piece) = fetch.next().await.unwrap() {
        assert_eq!(piece.offset, received as u64);
        received += piece.bytes.len();
    }
    assert_eq!(received, FLOOD_BYTES);
    assert_eq!(client.remove_blocks("1", ["rdd_1_1"]).await.unwrap(), 1);
    mock.verify();
}

#[tokio::test]
async fn a_dropped_fetch_leaves_the_connection_usable() {
    let mock = flood(mpsc::channel().0);
    let client = mock.client().build().unwrap();
    client.fetch("1", blocks(1)).next().await.unwrap();
    assert_eq!(client.remove_blocks("1", ["rdd_1_1"]).await.unwrap(), 1);
    mock.verify();
}

#[tokio::test]
async fn an_unread_fetch_cannot_hold_up_another_for_ever() {
    let mock = flood(mpsc::channel().0);
    let client = mock.client().timeout(Duration::from_secs(3)).max_retries(0).build().unwrap();
    let mut unread = client.fetch("1", blocks(1));
    unread.next().await.unwrap();
    let error = client.fetch("1", blocks(1)).collect().await.unwrap_err();
    assert!(error.to_string().contains("left unread"), "{error}");
}

#[test]
fn wrong_settings_are_named() {
    let builder = || Client::builder("localhost:7337", "app");
    for (builder, cause) in [
        (Client::builder("localhost", "app"), "HOST:PORT"),
        (builder().connections(0), "connections"),
        (builder().conf("spark.shuffle.io.maxRetries", "-1"), "spark.shuffle.io.maxRetries"),
        (builder().conf("spark.authenticate", "true"), "secret"),
        (builder().properties_file("/no/such/file"), "/no/such/file"),
    ] {
        let error = builder.build().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Invalid);
        assert!(error.to_string().contains(cause), "{error}");
    }
    assert!(!format!("{:?}", builder().conf("spark.authenticate.secret", "hush")).contains("hush"));
}
