//! `BlockTransferMessage`: what the body of an RPC says.

use bytes::{BufMut, Bytes};

use super::codec::{DecodeError, Reader, Writer};
use super::{Names, PeerRequest, PluginMessage, PushMessage, Watch};
use crate::limits::ID_BYTES_MAX;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Message {
    OpenBlocks { app_id: String, exec_id: String, block_ids: Names },
    UploadBlock { app_id: String, exec_id: String, block_id: String, metadata: Bytes, data: Bytes },
    RegisterExecutor(RegisterExecutor),
    StreamHandle { stream_id: i64, num_chunks: i32 },
    RegisterDriver { app_id: String, heartbeat_timeout_ms: i64 },
    ShuffleServiceHeartbeat { app_id: String },
    UploadBlockStream { block_id: String, metadata: Bytes },
    RemoveBlocks { app_id: String, exec_id: String, block_ids: Names },
    BlocksRemoved { count: i32 },
    FetchShuffleBlocks(FetchShuffleBlocks),
    GetLocalDirsForExecutors { app_id: String, exec_ids: Vec<String> },
    LocalDirsForExecutors { exec_ids: Vec<String>, dir_counts: Vec<i32>, dirs: Vec<String> },
    DiagnoseCorruption(DiagnoseCorruption),
    CorruptionCause(CorruptionCause),
    Push(PushMessage),
    Plugin(PluginMessage),
    Watch(Watch),
    Peer(PeerRequest),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct RegisterExecutor {
    pub app_id: String,
    pub exec_id: String,
    pub local_dirs: Vec<String>,
    pub sub_dirs_per_local_dir: i32,
    pub shuffle_manager: String,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct FetchShuffleBlocks {
    pub app_id: String,
    pub exec_id: String,
    pub shuffle_id: i32,
    pub map_ids: Vec<i64>,
    /// For each map, its reduce ids; or with `batch`, exactly a start and an exclusive end.
    pub reduce_ids: Vec<Vec<i32>>,
    pub batch: bool,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct DiagnoseCorruption {
    pub app_id: String,
    pub exec_id: String,
    pub shuffle_id: i32,
    pub map_id: i64,
    pub reduce_id: i32,
    pub checksum: i64,
    pub algorithm: String,
}

/// Why a block that a reader could not decode was damaged.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum CorruptionCause {
    /// The stored bytes no longer match the checksum that their writer recorded.
    Disk = 0,
    /// The stored bytes are intact, and the reader received others.
    Network = 1,
    /// The checksum file or the data file could not be read.
    Unknown = 2,
    /// The writer, the disk and the reader all agree.
    ChecksumVerified = 3,
    /// The service does not know the checksum algorithm.
    UnsupportedAlgorithm = 4,
}

impl Message {
    /// Bytes after the last field are ignored, as they are in Spark.
    pub fn decode(body: &[u8]) -> Result<Self, DecodeError> {
        let r = &mut Reader::new(body);
        Ok(match r.u8("the message type")? {
            0 => Self::OpenBlocks {
                app_id: r.string("appId")?,
                exec_id: r.string("execId")?,
                block_ids: Names::decode(r, "blockIds")?,
            },
            1 => Self::UploadBlock {
                app_id: r.string("appId")?,
                exec_id: r.string("execId")?,
                block_id: r.string("blockId")?,
                metadata: Bytes::copy_from_slice(r.bytes("metadata")?),
                data: Bytes::copy_from_slice(r.bytes("blockData")?),
            },
            2 => Self::RegisterExecutor(RegisterExecutor {
                app_id: r.string("appId")?,
                exec_id: r.string("execId")?,
                local_dirs: r.array("localDirs", Reader::string)?,
                sub_dirs_per_local_dir: r.i32("subDirsPerLocalDir")?,
                shuffle_manager: r.string("shuffleManager")?,
            }),
            3 => Self::StreamHandle {
                stream_id: r.i64("streamId")?,
                num_chunks: r.i32("numChunks")?,
            },
            4 => Self::RegisterDriver {
                app_id: r.string("appId")?,
                heartbeat_timeout_ms: r.i64("heartbeatTimeoutMs")?,
            },
            5 => Self::ShuffleServiceHeartbeat { app_id: r.string("appId")? },
            6 => Self::UploadBlockStream {
                block_id: r.string("blockId")?,
                metadata: Bytes::copy_from_slice(r.bytes("metadata")?),
            },
            7 => Self::RemoveBlocks {
                app_id: r.string("appId")?,
                exec_id: r.string("execId")?,
                block_ids: Names::decode(r, "blockIds")?,
            },
            8 => Self::BlocksRemoved { count: r.i32("numRemovedBlocks")? },
            9 => Self::FetchShuffleBlocks(FetchShuffleBlocks {
                app_id: r.string("appId")?,
                exec_id: r.string("execId")?,
                shuffle_id: r.i32("shuffleId")?,
                map_ids: r.array("mapIds", Reader::i64)?,
                reduce_ids: r.array("reduceIds", |r, field| r.array(field, Reader::i32))?,
                batch: r.u8("batchFetchEnabled")? != 0,
            }),
            10 => Self::GetLocalDirsForExecutors {
                app_id: r.string("appId")?,
                exec_ids: r.array("execIds", Reader::string)?,
            },
            11 => Self::LocalDirsForExecutors {
                exec_ids: r.array("execIds", Reader::string)?,
                dir_counts: r.array("numLocalDirsByExec", Reader::i32)?,
                dirs: r.array("allLocalDirs", Reader::string)?,
            },
            16 => Self::DiagnoseCorruption(DiagnoseCorruption {
                app_id: r.string("appId")?,
                exec_id: r.string("execId")?,
                shuffle_id: r.i32("shuffleId")?,
                map_id: r.i64("mapId")?,
                reduce_id: r.i32("reduceId")?,
                checksum: r.i64("checksum")?,
                algorithm: r.string("algorithm")?,
            }),
            17 => Self::CorruptionCause(match r.u8("cause")? {
                0 => CorruptionCause::Disk,
                1 => CorruptionCause::Network,
                2 => CorruptionCause::Unknown,
                3 => CorruptionCause::ChecksumVerified,
                4 => CorruptionCause::UnsupportedAlgorithm,
                _ => return Err(DecodeError::Invalid("cause")),
            }),
            kind @ (12..=15 | 18 | 19) => Self::Push(PushMessage::decode(kind, r)?),
            kind @ PluginMessage::FIRST..=PluginMessage::LAST => {
                Self::Plugin(PluginMessage::decode(kind, r)?)
            }
            Watch::KIND => Self::Watch(Watch::decode(r)?),
            kind @ PeerRequest::FIRST..=PeerRequest::LAST => {
                Self::Peer(PeerRequest::decode(kind, r)?)
            }
            kind => return Err(DecodeError::UnknownMessage(kind)),
        })
    }

    /// The most memory that a frame of `len` bytes takes until it has been acted on, given the start
    /// of its body. That is the frame, its copy as a message, and what the message is turned into.
    pub fn memory_bytes_max(body: &[u8], len: usize) -> usize {
        match body.first() {
            // `Names` do not expand. One that is not UTF-8 triples while it is looked at.
            Some(0 | 7) => 5 * len,
            // An array element of five bytes can become a `String` and its heap block, 56 bytes.
            _ => 13 * len,
        }
    }

    /// The application's id from the start of a request's body, where every request has it.
    pub fn peek_app_id(body: &[u8]) -> Option<&str> {
        let id = Reader::new(body.get(1..)?).bytes("appId").ok()?;
        str::from_utf8(id).ok().filter(|_| id.len() <= ID_BYTES_MAX)
    }

    pub fn encode(&self) -> Bytes {
        let mut body = Vec::new();
        self.encode_into(&mut body);
        body.into()
    }

    fn encode_into(&self, out: &mut Vec<u8>) {
        let start = |out: &mut Vec<u8>, kind, ids: &[&String]| {
            out.put_u8(kind);
            ids.iter().for_each(|id| out.put_string(id));
        };
        match self {
            Self::OpenBlocks { app_id, exec_id, block_ids } => {
                start(out, 0, &[app_id, exec_id]);
                block_ids.encode(out);
            }
            Self::UploadBlock { app_id, exec_id, block_id, metadata, data } => {
                start(out, 1, &[app_id, exec_id, block_id]);
                out.put_byte_array(metadata);
                out.put_byte_array(data);
            }
            Self::RegisterExecutor(m) => {
                start(out, 2, &[&m.app_id, &m.exec_id]);
                out.put_strings(&m.local_dirs);
                out.put_i32(m.sub_dirs_per_local_dir);
                out.put_string(&m.shuffle_manager);
            }
            Self::StreamHandle { stream_id, num_chunks } => {
                start(out, 3, &[]);
                out.put_i64(*stream_id);
                out.put_i32(*num_chunks);
            }
            Self::RegisterDriver { app_id, heartbeat_timeout_ms } => {
                start(out, 4, &[app_id]);
                out.put_i64(*heartbeat_timeout_ms);
            }
            Self::ShuffleServiceHeartbeat { app_id } => start(out, 5, &[app_id]),
            Self::UploadBlockStream { block_id, metadata } => {
                start(out, 6, &[block_id]);
                out.put_byte_array(metadata);
            }
            Self::RemoveBlocks { app_id, exec_id, block_ids } => {
                start(out, 7, &[app_id, exec_id]);
                block_ids.encode(out);
            }
            Self::BlocksRemoved { count } => {
                start(out, 8, &[]);
                out.put_i32(*count);
            }
            Self::FetchShuffleBlocks(m) => {
                start(out, 9, &[&m.app_id, &m.exec_id]);
                out.put_i32(m.shuffle_id);
                out.put_array(&m.map_ids, |out, id| out.put_i64(*id));
                out.put_array(&m.reduce_ids, |out, ids| out.put_i32s(ids));
                out.put_u8(m.batch.into());
            }
            Self::GetLocalDirsForExecutors { app_id, exec_ids } => {
                start(out, 10, &[app_id]);
                out.put_strings(exec_ids);
            }
            Self::LocalDirsForExecutors { exec_ids, dir_counts, dirs } => {
                start(out, 11, &[]);
                out.put_strings(exec_ids);
                out.put_i32s(dir_counts);
                out.put_strings(dirs);
            }
            Self::DiagnoseCorruption(m) => {
                start(out, 16, &[&m.app_id, &m.exec_id]);
                out.put_i32(m.shuffle_id);
                out.put_i64(m.map_id);
                out.put_i32(m.reduce_id);
                out.put_i64(m.checksum);
                out.put_string(&m.algorithm);
            }
            Self::CorruptionCause(cause) => {
                start(out, 17, &[]);
                out.put_u8(*cause as u8);
            }
            Self::Push(message) => message.encode_into(out),
            Self::Plugin(message) => message.encode_into(out),
            Self::Watch(watch) => watch.encode_into(out),
            Self::Peer(request) => request.encode_into(out),
        }
    }

    /// The application that a request speaks for.
    pub fn app_id_mut(&mut self) -> Option<&mut String> {
        match self {
            Self::OpenBlocks { app_id, .. }
            | Self::UploadBlock { app_id, .. }
            | Self::RegisterExecutor(RegisterExecutor { app_id, .. })
            | Self::RegisterDriver { app_id, .. }
            | Self::ShuffleServiceHeartbeat { app_id }
            | Self::RemoveBlocks { app_id, .. }
            | Self::FetchShuffleBlocks(FetchShuffleBlocks { app_id, .. })
            | Self::GetLocalDirsForExecutors { app_id, .. }
            | Self::Watch(Watch { app_id, .. })
            | Self::DiagnoseCorruption(DiagnoseCorruption { app_id, .. }) => Some(app_id),
            Self::Push(message) => message.app_id_mut(),
            Self::Plugin(message) => message.app_id_mut(),
            Self::StreamHandle { .. }
            | Self::UploadBlockStream { .. }
            | Self::BlocksRemoved { .. }
            | Self::LocalDirsForExecutors { .. }
            | Self::Peer(_)
            | Self::CorruptionCause(_) => None,
        }
    }
}
