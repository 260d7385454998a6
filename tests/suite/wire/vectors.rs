//! Values that Spark's own classes produced.

use std::path::Path;

use bytes::{Bytes, BytesMut};
use faro::internals::shuffle::checksum::Algorithm;
use faro::internals::shuffle::placement::{Placement, java_hash};
use faro::internals::wire::{
    CorruptionCause, DiagnoseCorruption, FetchShuffleBlocks, Frame, Message, RegisterExecutor,
};
use serde::de::DeserializeOwned;
use serde_json::Value;

pub struct Vector(Value);

/// One section of the file, which must have `count` entries.
pub fn section(name: &str, count: usize) -> Vec<Vector> {
    let mut all: Value = serde_json::from_str(include_str!("../../vectors/core.json")).unwrap();
    let entries: Vec<Value> = serde_json::from_value(all[name].take()).unwrap();
    assert_eq!(entries.len(), count);
    entries.into_iter().map(Vector).collect()
}

impl Vector {
    fn get<T: DeserializeOwned>(&self, key: &str) -> T {
        let value = self.0["fields"].get(key).unwrap_or(&self.0[key]);
        serde_json::from_value(value.clone()).unwrap_or_else(|_| panic!("{key} in {}", self.0))
    }

    fn text(&self, key: &str) -> String {
        self.get(key)
    }

    /// JSON numbers cannot hold 64 bits, so these are strings.
    fn long(&self, key: &str) -> i64 {
        self.text(key).parse().unwrap()
    }

    pub fn bytes(&self, key: &str) -> Bytes {
        hex::decode(self.text(key)).unwrap().into()
    }

    /// The frame, and the raw bytes that follow it.
    fn frame(&self) -> (Frame, Bytes) {
        let (stream_id, request_id) = (|| self.long("streamId"), || self.long("requestId"));
        let (chunk_index, error) = (|| self.get("chunkIndex"), || self.text("error"));
        let body = || self.bytes("bodyHex");
        let mut raw = Bytes::new();
        let frame = match self.text("message").as_str() {
            "ChunkFetchRequest" => {
                Frame::ChunkFetchRequest { stream_id: stream_id(), chunk_index: chunk_index() }
            }
            "ChunkFetchSuccess" => {
                raw = body();
                let (stream_id, chunk_index) = (stream_id(), chunk_index());
                Frame::ChunkFetchSuccess { stream_id, chunk_index, body_len: raw.len() as u64 }
            }
            "ChunkFetchFailure" => {
                let (stream_id, chunk_index) = (stream_id(), chunk_index());
                Frame::ChunkFetchFailure { stream_id, chunk_index, error: error() }
            }
            "RpcRequest" => Frame::RpcRequest { request_id: request_id(), body: body() },
            "RpcResponse" => Frame::RpcResponse { request_id: request_id(), body: body() },
            "RpcFailure" => Frame::RpcFailure { request_id: request_id(), error: error() },
            "StreamRequest" => Frame::StreamRequest { stream_id: self.text("streamId") },
            "StreamResponse" => {
                raw = self.bytes("trailingBodyHex");
                let body_len = self.long("byteCount") as u64;
                Frame::StreamResponse { stream_id: self.text("streamId"), body_len }
            }
            "StreamFailure" => {
                Frame::StreamFailure { stream_id: self.text("streamId"), error: error() }
            }
            "OneWayMessage" => Frame::OneWayMessage { body: body() },
            "UploadStream" => {
                raw = self.bytes("trailingBodyHex");
                let (meta, body_len) = (self.bytes("metaHex"), self.long("bodyByteCount") as u64);
                Frame::UploadStream { request_id: request_id(), meta, body_len }
            }
            "MergedBlockMetaRequest" => Frame::MergedBlockMetaRequest {
                request_id: request_id(),
                app_id: self.text("appId"),
                shuffle_id: self.get("shuffleId"),
                shuffle_merge_id: self.get("shuffleMergeId"),
                reduce_id: self.get("reduceId"),
            },
            "MergedBlockMetaSuccess" => {
                let (request_id, num_chunks) = (request_id(), self.get("numChunks"));
                Frame::MergedBlockMetaSuccess { request_id, num_chunks, body: body() }
            }
            other => panic!("unknown frame {other}"),
        };
        (frame, raw)
    }

    fn message(&self) -> Message {
        let (app_id, exec_id) = (|| self.text("appId"), || self.text("execId"));
        let block_ids = || self.get::<Vec<String>>("blockIds").iter().collect();
        match self.text("message").as_str() {
            "OpenBlocks" => {
                Message::OpenBlocks { app_id: app_id(), exec_id: exec_id(), block_ids: block_ids() }
            }
            "UploadBlock" => Message::UploadBlock {
                app_id: app_id(),
                exec_id: exec_id(),
                block_id: self.text("blockId"),
                metadata: self.bytes("metadataHex"),
                data: self.bytes("blockDataHex"),
            },
            "RegisterExecutor" => Message::RegisterExecutor(RegisterExecutor {
                app_id: app_id(),
                exec_id: exec_id(),
                local_dirs: self.get("localDirs"),
                sub_dirs_per_local_dir: self.get("subDirsPerLocalDir"),
                shuffle_manager: self.text("shuffleManager"),
            }),
            "StreamHandle" => Message::StreamHandle {
                stream_id: self.long("streamId"),
                num_chunks: self.get("numChunks"),
            },
            "RegisterDriver" => Message::RegisterDriver {
                app_id: app_id(),
                heartbeat_timeout_ms: self.long("heartbeatTimeoutMs"),
            },
            "ShuffleServiceHeartbeat" => Message::ShuffleServiceHeartbeat { app_id: app_id() },
            "UploadBlockStream" => Message::UploadBlockStream {
                block_id: self.text("blockId"),
                metadata: self.bytes("metadataHex"),
            },
            "RemoveBlocks" => Message::RemoveBlocks {
                app_id: app_id(),
                exec_id: exec_id(),
                block_ids: block_ids(),
            },
            "BlocksRemoved" => Message::BlocksRemoved { count: self.get("numRemovedBlocks") },
            "FetchShuffleBlocks" => Message::FetchShuffleBlocks(FetchShuffleBlocks {
                app_id: app_id(),
                exec_id: exec_id(),
                shuffle_id: self.get("shuffleId"),
                map_ids: self
                    .get::<Vec<String>>("mapIds")
                    .iter()
                    .flat_map(|id| id.parse())
                    .collect(),
                reduce_ids: self.get("reduceIds"),
                batch: self.get("batchFetchEnabled"),
            }),
            "GetLocalDirsForExecutors" => Message::GetLocalDirsForExecutors {
                app_id: app_id(),
                exec_ids: self.get("execIds"),
            },
            "LocalDirsForExecutors" => Message::LocalDirsForExecutors {
                exec_ids: self.get("execIds"),
                dir_counts: self.get("numLocalDirsByExec"),
                dirs: self.get("allLocalDirs"),
            },
            "DiagnoseCorruption" => Message::DiagnoseCorruption(DiagnoseCorruption {
                app_id: app_id(),
                exec_id: exec_id(),
                shuffle_id: self.get("shuffleId"),
                map_id: self.long("mapId"),
                reduce_id: self.get("reduceId"),
                checksum: self.long("checksum"),
                algorithm: self.text("algorithm"),
            }),
            "CorruptionCause" => Message::CorruptionCause(match self.text("cause").as_str() {
                "DISK_ISSUE" => CorruptionCause::Disk,
                "NETWORK_ISSUE" => CorruptionCause::Network,
                "UNKNOWN_ISSUE" => CorruptionCause::Unknown,
                "CHECKSUM_VERIFY_PASS" => CorruptionCause::ChecksumVerified,
                "UNSUPPORTED_CHECKSUM_ALGORITHM" => CorruptionCause::UnsupportedAlgorithm,
                other => panic!("unknown cause {other}"),
            }),
            other => panic!("unknown message {other}"),
        }
    }
}

pub fn payloads() -> Vec<Vector> {
    section("payloads", 24)
}

#[test]
fn frames_encode_and_decode_byte_for_byte() {
    for vector in section("frames", 18) {
        let (frame, raw) = vector.frame();
        let mut encoded = Vec::new();
        frame.encode(&mut encoded);
        assert_eq!(hex::encode([&encoded[..], &raw].concat()), vector.text("hex"));

        let mut input = BytesMut::from(vector.bytes("hex"));
        assert_eq!(Frame::decode(&mut input, 1024), Ok(Some(frame)));
        assert_eq!(input, raw);
    }
}

#[test]
fn messages_encode_and_decode_byte_for_byte() {
    for vector in payloads() {
        assert_eq!(hex::encode(vector.message().encode()), vector.text("hex"));
        assert_eq!(Message::decode(&vector.bytes("hex")), Ok(vector.message()));
    }
}

#[test]
fn files_are_where_spark_puts_them() {
    for vector in section("paths", 28) {
        let (name, dirs) = (vector.text("fileName"), vector.get::<Vec<String>>("localDirs"));
        let placement = Placement::of(&name, dirs.len(), vector.get("subDirsPerLocalDir"));
        assert_eq!(java_hash(&name), vector.get::<i32>("hashCode"), "{name}");
        assert_eq!(placement.dir, vector.get::<usize>("localDirIndex"), "{name}");
        // Paths compare by their components, so repeated slashes do not matter.
        let path = placement.path(Path::new(&dirs[placement.dir]), &name);
        assert_eq!(path, Path::new(&vector.text("path")));
    }
}

#[test]
fn checksums_are_sparks_however_the_bytes_are_split() {
    for vector in section("checksums", 6) {
        let algorithm = Algorithm::parse(&vector.text("algorithm")).unwrap();
        let data = vector.bytes("dataHex");
        for (head, tail) in (0..=data.len()).map(|at| data.split_at(at)) {
            let sum = algorithm.update(algorithm.update(algorithm.initial(), head), tail);
            assert_eq!(i64::from(sum), vector.long("value"));
            assert_eq!(u64::from(sum).to_be_bytes(), &vector.bytes("hex")[..]);
        }
    }
}
