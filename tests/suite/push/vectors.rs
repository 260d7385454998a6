//! Bytes that Spark's own classes and its merger produced.

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::io::Write;
use std::path::Path;

use bytes::BytesMut;
use faro::internals::wire::{
    FetchChunks, Frame, MergeDir, MergeRef, MergeStatus, MergeStatuses, Message, PushBlock,
    PushCode, PushMessage, Writer, decode_chunk_maps,
};
use roaring::RoaringBitmap;
use serde_json::Value;

use super::{files_under, merging};
use crate::support::wait_until;

fn section(name: &str, count: usize) -> Vec<Value> {
    let mut all: Value = serde_json::from_str(include_str!("../../vectors/push.json")).unwrap();
    let entries: Vec<Value> = serde_json::from_value(all[name].take()).unwrap();
    assert_eq!(entries.len(), count);
    entries
}

fn unhex(value: &Value) -> Vec<u8> {
    hex::decode(value.as_str().unwrap()).unwrap()
}

fn get<T: serde::de::DeserializeOwned>(value: &Value) -> T {
    serde_json::from_value(value.clone()).unwrap()
}

fn optimized(maps: impl IntoIterator<Item = u32>) -> RoaringBitmap {
    let mut bitmap = RoaringBitmap::from_iter(maps);
    bitmap.optimize();
    bitmap
}

fn message(kind: &str, f: &Value) -> PushMessage {
    let (shuffle_id, merge_id) = (|| get(&f["shuffleId"]), || get(&f["shuffleMergeId"]));
    let merge = || MergeRef {
        app_id: get(&f["appId"]),
        attempt: get(&f["appAttemptId"]),
        shuffle_id: shuffle_id(),
        merge_id: merge_id(),
    };
    match kind {
        "PushBlockStream" => PushMessage::Block(PushBlock {
            merge: merge(),
            map_index: get(&f["mapIndex"]),
            reduce_id: get(&f["reduceId"]),
            index: get(&f["index"]),
        }),
        "BlockPushReturnCode" => PushMessage::ReturnCode {
            code: [PushCode::Merged, PushCode::TooLate, PushCode::Collision]
                [get::<usize>(&f["code"])],
            block_id: get(&f["blockId"]),
        },
        "FinalizeShuffleMerge" => PushMessage::Finalize(merge()),
        "RemoveShuffleMerge" => PushMessage::Remove(merge()),
        "MergeStatuses" => {
            let status = |at: usize| MergeStatus {
                reduce_id: get(&f["reduceIds"][at]),
                maps: optimized(get::<Vec<u32>>(&f["bitmaps"][at])),
                bytes: get(&f["sizes"][at]),
            };
            let partitions = (0..f["sizes"].as_array().unwrap().len()).map(status).collect();
            PushMessage::Statuses(MergeStatuses {
                shuffle_id: shuffle_id(),
                merge_id: merge_id(),
                partitions,
            })
        }
        "FetchShuffleBlockChunks" => PushMessage::FetchChunks(FetchChunks {
            app_id: get(&f["appId"]),
            exec_id: get(&f["execId"]),
            shuffle_id: shuffle_id(),
            merge_id: merge_id(),
            reduce_ids: get(&f["reduceIds"]),
            chunk_ids: get(&f["chunkIds"]),
        }),
        other => panic!("unknown message {other}"),
    }
}

#[test]
fn messages_encode_and_decode_byte_for_byte() {
    for vector in section("messages", 7) {
        let message = Message::Push(message(vector["type"].as_str().unwrap(), &vector["fields"]));
        let bytes = unhex(&vector["hex"]);
        assert_eq!(message.encode(), bytes);
        assert_eq!(Message::decode(&bytes), Ok(message));
        assert!((0..bytes.len()).all(|cut| Message::decode(&bytes[..cut]).is_err()));
    }
}

#[test]
fn bitmaps_have_both_of_sparks_forms() {
    let spread = (0..4).flat_map(|k| (0..10).map(move |j| k * 65_536 + j)).collect();
    let sets =
        [vec![], vec![0, 2], vec![1, 70_000], (0..10).collect(), (0..1000).collect(), spread];
    for (vector, set) in section("bitmaps", 6).iter().zip(sets) {
        let forms = [
            ("in_merge_statuses", optimized(set.clone())),
            ("in_meta_file", RoaringBitmap::from_iter(&set)),
        ];
        for (form, bitmap) in forms.iter().filter(|(form, _)| !vector[form].is_null()) {
            let mut bytes = Vec::new();
            bytes.put_bitmap(bitmap);
            assert_eq!(bytes, unhex(&vector[form]), "{vector}");
            let twice = decode_chunk_maps(&bytes.repeat(2)).unwrap();
            assert!(twice.len() == 2 && twice[1].iter().eq(set.iter().copied()));
        }
    }
}

#[test]
fn a_shuffle_managers_suffix_is_read_as_spark_reads_it() {
    let parse = |suffix: &str| MergeDir::parse(&format!("SortShuffleManager{suffix}"));
    let dir = |name: &str, attempt| Ok(Some(MergeDir { name: name.into(), attempt }));
    assert_eq!(parse(r#":{"mergeDir":"merge_manager"}}}"#), dir("merge_manager", -1));
    assert_eq!(parse(r#":{"mergeDir":"m_1","attemptId":"1"}}}"#), dir("m_1", 1));
    for without_push in ["", ":", ":{", ":not json"] {
        assert_eq!(parse(without_push), Ok(None));
    }
    assert!(parse(":{}").is_err());
    for name in ["", ".", "..", "a/b", r"a\\b", r"a\u0000"] {
        assert!(parse(&format!(r#":{{"mergeDir":"{name}"}}"#)).is_err(), "{name}");
    }
}

fn replace(bytes: &mut [u8], from: &[u8], to: &[u8]) {
    for at in 0..bytes.len() {
        if bytes[at..].starts_with(from) {
            bytes[at..][..from.len()].copy_from_slice(to);
        }
    }
}

fn listing(root: &Path) -> Option<BTreeMap<String, String>> {
    let name = |path: &Path| path.strip_prefix(root).unwrap().to_str().unwrap().to_owned();
    files_under(root)
        .iter()
        .map(|path| Some((name(path), hex::encode(fs::read(path).ok()?))))
        .collect()
}

fn stream_id(frame: &[u8]) -> Option<i64> {
    let Ok(Some(Frame::RpcResponse { body, .. })) = Frame::decode(&mut frame.into(), 1024) else {
        return None;
    };
    match Message::decode(&body) {
        Ok(Message::StreamHandle { stream_id, .. }) => Some(stream_id),
        _ => None,
    }
}

/// faro differs twice, by design. It merges the block that collides in Spark, so that one is sent
/// to another shuffle here, and it leaves no files for a partition that has no whole block.
#[test]
fn a_conversation_with_sparks_merger_gets_the_same_replies_and_files() {
    const RECORDED_ROOT: &[u8] = b"/data/example";
    let root = tempfile::Builder::new().prefix("").rand_bytes(8).tempdir_in("/tmp").unwrap();
    let root = root.path();
    let faro = merging(10).disks(0).root(root.join("d0")).root(root.join("d1")).start();
    let (mut connections, mut streams) = (HashMap::new(), (i64::MAX, i64::MAX));
    let localize = |value: &Value, (recorded, ours): (i64, i64)| {
        let mut bytes = unhex(value);
        replace(&mut bytes, RECORDED_ROOT, root.as_os_str().as_encoded_bytes());
        replace(&mut bytes, &recorded.to_be_bytes(), &ours.to_be_bytes());
        bytes
    };
    for step in section("scenario", 47) {
        let note = step["note"].as_str().unwrap();
        if step["files"].is_object() {
            let mut expected: BTreeMap<String, String> = get(&step["files"]);
            expected.retain(|name, _| !name.contains("_0_0_2."));
            wait_until(note, || listing(root).as_ref() == Some(&expected));
            continue;
        }
        if let Some((_, rest)) = note.split_once(", attempt ") {
            for n in 0..8 {
                let dir = format!("d{}/merge_manager_{}/0{}", n / 4, &rest[..1], n % 4);
                fs::create_dir_all(root.join(dir)).unwrap();
            }
        }
        let name = step["conn"].as_str().unwrap().to_owned();
        let connection = connections.entry(name).or_insert_with(|| faro.connect());
        let mut request = localize(&step["send"], streams);
        if note.contains("collision") {
            // The last byte of the shuffle id.
            request[38] = 9;
            connection.socket.write_all(&request).unwrap();
            let reply = connection.receive_rpc(7).unwrap();
            assert_eq!(hex::encode(reply), "120000000000");
            let merge = MergeRef { app_id: "app-1".into(), attempt: 1, shuffle_id: 9, merge_id: 0 };
            connection.send(&Frame::OneWayMessage {
                body: Message::Push(PushMessage::Remove(merge)).encode(),
            });
            continue;
        }
        connection.socket.write_all(&request).unwrap();
        if note.starts_with("push for an unregistered app") {
            // faro declines it with the collision code.
            assert_eq!(connection.receive_rpc(30).unwrap()[..2], [18, PushCode::Collision as u8]);
        } else if let Some(expected) = step["reply_type"].as_str() {
            let reply = format!("{:?}", connection.receive().0);
            assert!(reply.starts_with(expected), "{note}: {reply}");
            let recorded = step["error_first_line"].as_str().unwrap();
            let words = recorded.find("stale shuffle block fetch").map(|at| &recorded[at..]);
            assert!(words.is_none_or(|words| reply.contains(words)), "{note}: {reply}");
        } else if !step["reply"].is_null() {
            let ((frame, body), mut reply) = (connection.receive(), Vec::new());
            frame.encode(&mut reply);
            reply.extend(body);
            streams = stream_id(&unhex(&step["reply"])).zip(stream_id(&reply)).unwrap_or(streams);
            assert_eq!(BytesMut::from(&reply[..]), localize(&step["reply"], streams), "{note}");
        }
        // Where Spark's merger closes, faro serves on.
        if step["then_closed"] == true {
            let error = connection.rpc(&Message::BlocksRemoved { count: 0 }).unwrap_err();
            assert!(error.contains("not a request"), "{note}: {error}");
        }
    }
    wait_until("the first attempt's directories to go", || {
        !root.join("d0/merge_manager_1").exists()
    });
}
