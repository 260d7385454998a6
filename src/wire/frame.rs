//! Transport frames: `i64 length | i8 type | fields | body`, where the length counts itself.

use bytes::{Buf, BufMut, Bytes, BytesMut};

use super::codec::{DecodeError, Reader, Writer};

const LENGTH_BYTES: usize = 8;
const CHUNK_HEADER_BYTES: usize = 21;
/// Spark's receiver demands that a frame, less its length field, be below `i32::MAX`.
const FRAME_BYTES_MAX: u64 = i32::MAX as u64 - 1 + LENGTH_BYTES as u64;
/// The largest block that a `ChunkFetchSuccess` can carry.
pub const CHUNK_BODY_BYTES_MAX: u64 = FRAME_BYTES_MAX - CHUNK_HEADER_BYTES as u64;

const CHUNK_FETCH_SUCCESS: u8 = 1;
const RPC_REQUEST: u8 = 3;
const ONE_WAY_MESSAGE: u8 = 9;
const UPLOAD_STREAM: u8 = 10;
const MERGED_BLOCK_META_REQUEST: u8 = 11;
const LAST_TYPE: u8 = 12;

/// One frame. Block data is never part of it: a variant with a `body_len` is followed by that many
/// raw bytes, which the caller moves itself.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Frame {
    ChunkFetchRequest {
        stream_id: i64,
        chunk_index: i32,
    },
    ChunkFetchSuccess {
        stream_id: i64,
        chunk_index: i32,
        body_len: u64,
    },
    ChunkFetchFailure {
        stream_id: i64,
        chunk_index: i32,
        error: String,
    },
    RpcRequest {
        request_id: i64,
        body: Bytes,
    },
    RpcResponse {
        request_id: i64,
        body: Bytes,
    },
    RpcFailure {
        request_id: i64,
        error: String,
    },
    StreamRequest {
        stream_id: String,
    },
    StreamResponse {
        stream_id: String,
        body_len: u64,
    },
    StreamFailure {
        stream_id: String,
        error: String,
    },
    OneWayMessage {
        body: Bytes,
    },
    UploadStream {
        request_id: i64,
        meta: Bytes,
        body_len: u64,
    },
    MergedBlockMetaRequest {
        request_id: i64,
        app_id: String,
        shuffle_id: i32,
        shuffle_merge_id: i32,
        reduce_id: i32,
    },
    MergedBlockMetaSuccess {
        request_id: i64,
        num_chunks: i32,
        body: Bytes,
    },
}

/// A frame that cannot be read. The byte stream cannot be trusted after one.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum FrameError {
    #[error("frame length {0} is not valid")]
    BadLength(i64),
    #[error("a frame of {len} bytes exceeds the limit of {max}")]
    TooLong { len: u64, max: usize },
    #[error("unknown frame type {0}")]
    UnknownType(u8),
    #[error("malformed frame: {0}")]
    Malformed(#[from] DecodeError),
}

impl Frame {
    /// The length that the frame at the start of `input` claims, once its length field is there.
    pub fn claimed_len(input: &[u8]) -> Result<Option<u64>, FrameError> {
        let Some(len) = input.first_chunk().copied().map(i64::from_be_bytes) else {
            return Ok(None);
        };
        match u64::try_from(len) {
            Ok(len) if len > LENGTH_BYTES as u64 && len <= FRAME_BYTES_MAX => Ok(Some(len)),
            _ => Err(FrameError::BadLength(len)),
        }
    }

    /// Whether the frame at the start of `input` is of a type that only a merger is sent.
    pub fn starts_push_request(input: &[u8]) -> bool {
        matches!(input.get(LENGTH_BYTES), Some(&(UPLOAD_STREAM | MERGED_BLOCK_META_REQUEST)))
    }

    /// The id and the start of the body of an RPC or a one-way message that is still arriving.
    pub fn peek_request(input: &[u8]) -> Option<(Option<i64>, &[u8])> {
        let mut r = Reader::new(input.get(LENGTH_BYTES..)?);
        let request_id = match r.u8("type").ok()? {
            RPC_REQUEST => Some(r.i64("requestId").ok()?),
            ONE_WAY_MESSAGE => None,
            _ => return None,
        };
        r.i32("bodyLength").ok().map(|_| (request_id, r.rest()))
    }

    /// Takes one frame off `input`, or returns `None` until enough of it has arrived.
    /// `max` bounds what must be buffered, so the body of a `ChunkFetchSuccess` does not count.
    pub fn decode(input: &mut BytesMut, max: usize) -> Result<Option<Self>, FrameError> {
        let (Some(len), Some(&kind)) = (Self::claimed_len(input)?, input.get(LENGTH_BYTES)) else {
            return Ok(None);
        };
        let buffered = match kind {
            CHUNK_FETCH_SUCCESS => len.min(CHUNK_HEADER_BYTES as u64),
            ..=LAST_TYPE => len,
            _ => return Err(FrameError::UnknownType(kind)),
        };
        if buffered > max as u64 {
            return Err(FrameError::TooLong { len, max });
        }
        let Some(fields) = input.get(LENGTH_BYTES + 1..buffered as usize) else {
            return Ok(None);
        };
        let frame = Self::decode_fields(kind, &mut Reader::new(fields), len - buffered)?;
        input.advance(buffered as usize);
        Ok(Some(frame))
    }

    fn decode_fields(kind: u8, r: &mut Reader, unbuffered: u64) -> Result<Self, FrameError> {
        // Like Spark, take the rest of the frame whatever length the sender wrote before it.
        let body = |r: &mut Reader| r.i32("bodyLength").map(|_| Bytes::copy_from_slice(r.rest()));
        Ok(match kind {
            0 => Self::ChunkFetchRequest {
                stream_id: r.i64("streamId")?,
                chunk_index: r.i32("chunkIndex")?,
            },
            1 => Self::ChunkFetchSuccess {
                stream_id: r.i64("streamId")?,
                chunk_index: r.i32("chunkIndex")?,
                body_len: unbuffered,
            },
            2 => Self::ChunkFetchFailure {
                stream_id: r.i64("streamId")?,
                chunk_index: r.i32("chunkIndex")?,
                error: r.string("error")?,
            },
            3 => Self::RpcRequest { request_id: r.i64("requestId")?, body: body(r)? },
            4 => Self::RpcResponse { request_id: r.i64("requestId")?, body: body(r)? },
            5 => Self::RpcFailure { request_id: r.i64("requestId")?, error: r.string("error")? },
            6 => Self::StreamRequest { stream_id: r.string("streamId")? },
            7 => Self::StreamResponse {
                stream_id: r.string("streamId")?,
                body_len: r.byte_count("byteCount")?,
            },
            8 => {
                Self::StreamFailure { stream_id: r.string("streamId")?, error: r.string("error")? }
            }
            9 => Self::OneWayMessage { body: body(r)? },
            10 => Self::UploadStream {
                request_id: r.i64("requestId")?,
                meta: Bytes::copy_from_slice(r.bytes("meta")?),
                body_len: r.byte_count("bodyByteCount")?,
            },
            11 => Self::MergedBlockMetaRequest {
                request_id: r.i64("requestId")?,
                app_id: r.string("appId")?,
                shuffle_id: r.i32("shuffleId")?,
                shuffle_merge_id: r.i32("shuffleMergeId")?,
                reduce_id: r.i32("reduceId")?,
            },
            12 => Self::MergedBlockMetaSuccess {
                request_id: r.i64("requestId")?,
                num_chunks: r.i32("numChunks")?,
                body: Bytes::copy_from_slice(r.rest()),
            },
            _ => return Err(FrameError::UnknownType(kind)),
        })
    }

    /// Appends the frame, without the raw bytes that a `body_len` announces.
    pub fn encode(&self, out: &mut Vec<u8>) {
        let start = out.len();
        out.put_u64(0);
        self.encode_fields(out);
        let mut len = (out.len() - start) as u64;
        if let Self::ChunkFetchSuccess { body_len, .. } = self {
            len += body_len;
        }
        out[start..start + LENGTH_BYTES].copy_from_slice(&len.to_be_bytes());
    }

    fn encode_fields(&self, out: &mut Vec<u8>) {
        let chunk = |out: &mut Vec<u8>, kind, stream_id: &i64, chunk_index: &i32| {
            out.put_u8(kind);
            out.put_i64(*stream_id);
            out.put_i32(*chunk_index);
        };
        let request = |out: &mut Vec<u8>, kind, request_id: &i64| {
            out.put_u8(kind);
            out.put_i64(*request_id);
        };
        let stream = |out: &mut Vec<u8>, kind, stream_id: &str| {
            out.put_u8(kind);
            out.put_string(stream_id);
        };
        match self {
            Self::ChunkFetchRequest { stream_id, chunk_index } => {
                chunk(out, 0, stream_id, chunk_index);
            }
            Self::ChunkFetchSuccess { stream_id, chunk_index, .. } => {
                chunk(out, 1, stream_id, chunk_index);
            }
            Self::ChunkFetchFailure { stream_id, chunk_index, error } => {
                chunk(out, 2, stream_id, chunk_index);
                out.put_string(error);
            }
            Self::RpcRequest { request_id, body } => {
                request(out, 3, request_id);
                out.put_byte_array(body);
            }
            Self::RpcResponse { request_id, body } => {
                request(out, 4, request_id);
                out.put_byte_array(body);
            }
            Self::RpcFailure { request_id, error } => {
                request(out, 5, request_id);
                out.put_string(error);
            }
            Self::StreamRequest { stream_id } => stream(out, 6, stream_id),
            Self::StreamResponse { stream_id, body_len } => {
                stream(out, 7, stream_id);
                out.put_u64(*body_len);
            }
            Self::StreamFailure { stream_id, error } => {
                stream(out, 8, stream_id);
                out.put_string(error);
            }
            Self::OneWayMessage { body } => {
                out.put_u8(9);
                out.put_byte_array(body);
            }
            Self::UploadStream { request_id, meta, body_len } => {
                request(out, 10, request_id);
                out.put_byte_array(meta);
                out.put_u64(*body_len);
            }
            Self::MergedBlockMetaRequest {
                request_id,
                app_id,
                shuffle_id,
                shuffle_merge_id,
                reduce_id,
            } => {
                request(out, 11, request_id);
                out.put_string(app_id);
                out.put_i32(*shuffle_id);
                out.put_i32(*shuffle_merge_id);
                out.put_i32(*reduce_id);
            }
            Self::MergedBlockMetaSuccess { request_id, num_chunks, body } => {
                request(out, 12, request_id);
                out.put_i32(*num_chunks);
                out.put_slice(body);
            }
        }
    }
}
