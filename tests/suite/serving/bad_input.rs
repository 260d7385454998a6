//! A wrong request gets a failure and its connection serves on. A broken frame closes its own.

use std::io::Write;

use bytes::Bytes;
use faro::internals::limits::FRAME_BYTES_MAX;
use faro::internals::wire::{FetchShuffleBlocks, Frame, Message, RegisterExecutor};

use super::{APP, EXECUTOR};
use crate::support::{ExecutorDirs, Faro, RawConnection};

struct Served {
    faro: Faro,
    executor: ExecutorDirs,
    connection: RawConnection,
}

impl Served {
    fn start() -> Self {
        let faro = Faro::start();
        let executor = faro.executor(APP, EXECUTOR);
        executor.write_map(0, 0, &["aa", "bb"]);
        Self { connection: faro.connect(), faro, executor }
    }

    #[track_caller]
    fn assert_serves_on(&mut self) {
        let blocks = self.connection.fetch(&self.executor.blocks(0, 0, [0, 1]));
        assert_eq!(blocks.unwrap(), [b"aa", b"bb"]);
    }

    #[track_caller]
    fn assert_refused<T>(
        &mut self,
        cause: &str,
        ask: impl FnOnce(&mut RawConnection) -> Result<T, String>,
    ) {
        let error = ask(&mut self.connection).err().unwrap_or_else(|| panic!("accepted: {cause}"));
        assert!(error.contains(cause), "expected {cause:?} in {error:?}");
        self.assert_serves_on();
    }
}

fn open(exec_id: &str, names: &[&str]) -> Message {
    let block_ids = names.iter().collect();
    Message::OpenBlocks { app_id: APP.into(), exec_id: exec_id.into(), block_ids }
}

fn listed(map_ids: &[i64], reduce_ids: &[&[i32]], batch: bool) -> Message {
    Message::FetchShuffleBlocks(FetchShuffleBlocks {
        app_id: APP.into(),
        exec_id: EXECUTOR.into(),
        shuffle_id: 0,
        map_ids: map_ids.into(),
        reduce_ids: reduce_ids.iter().map(|ids| ids.to_vec()).collect(),
        batch,
    })
}

#[test]
fn wrong_fetches() {
    let mut served = Served::start();
    for (request, cause) in [
        (open(EXECUTOR, &[]), "no blocks"),
        (open(EXECUTOR, &["../../etc/hostname"]), "Unexpected block id format"),
        (open(EXECUTOR, &["shuffle_0_0_0", "rdd_0_0"]), "same kind and shuffle"),
        (open(EXECUTOR, &["shuffle_0_0_0", "shuffle_1_0_0"]), "same kind and shuffle"),
        (listed(&[0, 0], &[&[0]], false), "2 mapIds"),
        (listed(&[0], &[&[0, 1, 2]], true), "a start and an end"),
        (open("nobody", &["shuffle_0_0_0"]), "Executor is not registered"),
        (open(EXECUTOR, &["shuffle_0_1_0"]), "shuffle_0_1_0.index"),
        (open(EXECUTOR, &["rdd_1_2"]), "rdd_1_2"),
        (listed(&[0], &[&[2]], false), "out of bounds"),
        (listed(&[0], &[&[-1]], false), "out of bounds"),
        (listed(&[0], &[&[i32::MAX]], false), "out of bounds"),
        (listed(&[0], &[&[2, 1]], true), "out of bounds"),
    ] {
        served.assert_refused(cause, |connection| connection.fetch(&request));
    }
    served.faro.wait_for_metric("faro_open_streams", 0.0);
}

#[test]
fn wrong_registrations_leave_the_earlier_one() {
    let mut served = Served::start();
    let good = served.executor.registration.clone();
    let root = served.faro.launcher.roots[0].display().to_string();
    let at = |dir: &str| RegisterExecutor { local_dirs: vec![dir.into()], ..good.clone() };
    for (registration, cause) in [
        (at(served.faro.launcher.scratch().to_str().unwrap()), "not under any"),
        (at(&format!("{root}-sibling")), "not under any"),
        (at(&format!("{root}/../state")), "absolute path"),
        (RegisterExecutor { local_dirs: Vec::new(), ..good.clone() }, "localDirs"),
        (RegisterExecutor { sub_dirs_per_local_dir: 0, ..good.clone() }, "subDirsPerLocalDir"),
    ] {
        served.assert_refused(cause, |connection| connection.register(&registration));
    }
}

#[test]
fn bodies_that_are_no_request_or_not_for_this_service() {
    let mut served = Served::start();
    let finalize_merge = [&[13, 0, 0, 0, 3][..], APP.as_bytes(), &[0; 12]].concat();
    let register_driver = Message::RegisterDriver { app_id: APP.into(), heartbeat_timeout_ms: 1 };
    for (body, cause) in [
        (Bytes::new(), "cut short"),
        (open(EXECUTOR, &["shuffle_0_0_0"]).encode().slice(..20), "cut short"),
        (vec![99].into(), "Unknown message type"),
        (Message::BlocksRemoved { count: 1 }.encode(), "Unexpected message"),
        (register_driver.encode(), "Unexpected message"),
        (finalize_merge.into(), "Cannot handle shuffle block merge"),
    ] {
        served.assert_refused(cause, |connection| {
            connection.send(&Frame::OneWayMessage { body: body.clone() });
            connection.send(&Frame::RpcRequest { request_id: -5, body });
            connection.receive_rpc(-5)
        });
    }
    served.assert_refused("Cannot handle shuffle block merge", |connection| {
        connection.send(&Frame::MergedBlockMetaRequest {
            request_id: 7,
            app_id: APP.into(),
            shuffle_id: 0,
            shuffle_merge_id: 0,
            reduce_id: 0,
        });
        connection.receive_rpc(7)
    });

    served.connection.send(&Frame::RpcFailure { request_id: 1, error: "ignored".into() });
    served.assert_serves_on();
}

#[test]
fn chunks_go_in_order_once_and_on_their_own_connection() {
    let mut served = Served::start();
    let request = listed(&[0, 5, 0], &[&[0], &[0], &[1]], false);
    let (stream, _) = served.connection.open(&request).unwrap();
    let error = served.faro.connect().chunk(stream, 0).unwrap_err();
    assert!(error.contains("Unknown stream"), "{error}");
    served.assert_refused("out-of-order", |connection| connection.chunk(stream, 1));
    assert_eq!(served.connection.chunk(stream, 0).unwrap(), b"aa");
    served.assert_refused("out-of-order", |connection| connection.chunk(stream, 0));
    served.assert_refused("shuffle_0_5_0.index", |connection| connection.chunk(stream, 1));
    assert_eq!(served.connection.chunk(stream, 2).unwrap(), b"bb");
    served.assert_refused("Unknown stream", |connection| connection.chunk(stream, 3));
}

#[test]
fn stream_replies_keep_their_order_among_failures() {
    let Served { faro: _faro, executor, mut connection } = Served::start();
    let (stream, _) = connection.open(&executor.blocks(0, 0, [0, 7, 1])).unwrap();
    let name = |chunk: &str| format!("{stream}_{chunk}");
    let script = [("0", "aa"), ("x", ""), ("1", ""), ("2", "bb"), ("3", "")];
    for (chunk, _) in script {
        connection.send(&Frame::StreamRequest { stream_id: name(chunk) });
    }
    for (chunk, expected) in script {
        let (frame, body) = connection.receive();
        let (Frame::StreamResponse { stream_id, .. } | Frame::StreamFailure { stream_id, .. }) =
            &frame
        else {
            panic!("got {frame:?}");
        };
        assert_eq!((stream_id, &body[..]), (&name(chunk), expected.as_bytes()));
        assert_eq!(matches!(frame, Frame::StreamFailure { .. }), expected.is_empty());
    }
}

#[test]
fn a_broken_frame_closes_only_its_connection() {
    let mut served = Served::start();
    let frame = |len: i64, rest: &[u8]| [&len.to_be_bytes(), rest].concat();
    // Nothing is sent after these, so faro must decide without waiting for what they claim.
    for bytes in [
        frame(0, &[]),
        frame(-1, &[]),
        frame(i64::MAX, &[]),
        frame(FRAME_BYTES_MAX as i64 + 1, &[3]),
        frame(i32::MAX.into(), &[3]),
        frame(100, &[77]),
        frame(12, &[0, 1, 2, 3]),
        frame(13, &[6, 127, 255, 255, 255]),
        b"GET / HTTP/1.1\r\n\r\n".to_vec(),
    ] {
        let mut broken = served.faro.connect();
        broken.open(&served.executor.blocks(0, 0, [0])).unwrap();
        broken.socket.write_all(&bytes).unwrap();
        broken.expect_closed();
        served.assert_serves_on();
    }
    served.faro.wait_for_metric("faro_open_streams", 0.0);
    served.faro.wait_for_metric("faro_connections", 1.0);
}

#[test]
fn an_upload_is_refused_and_its_body_is_dropped() {
    let mut served = Served::start();
    let block = Message::UploadBlockStream { block_id: "rdd_4_0".into(), metadata: Bytes::new() };
    for (meta, cause) in [(block.encode(), "not a pushed block"), (Bytes::new(), "cut short")] {
        served.assert_refused(cause, |connection| {
            connection.send(&Frame::UploadStream { request_id: 1, meta, body_len: 1 << 20 });
            connection.socket.write_all(&vec![0; 1 << 20]).unwrap();
            connection.receive_rpc(1)
        });
    }
}

#[test]
fn a_request_may_arrive_a_byte_at_a_time() {
    let Served { faro: _faro, executor, mut connection } = Served::start();
    let body = executor.blocks(0, 0, [1]).encode();
    for byte in connection.encode(&Frame::RpcRequest { request_id: 1, body }) {
        connection.socket.write_all(&[byte]).unwrap();
        std::thread::sleep(std::time::Duration::from_millis(1));
    }
    let (stream, _) = connection.receive_stream(1).unwrap();
    assert_eq!(connection.chunk(stream, 0).unwrap(), b"bb");
}
