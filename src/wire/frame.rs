//! Transport frames: `i64 length | i8 type | fields | body`, where the length counts itself.

use bytes::{Buf, BufMut, Bytes, BytesMut};

use super::codec::{DecodeError, Reader};
use super::schema::{Field, wire};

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
const MERGED_BLOCK_META_SUCCESS: u8 = 12;

wire! {
    /// One frame. Block data is never part of it: a variant with a `body_len` is followed by that
    /// many raw bytes, which the caller moves itself.
    #[derive(Debug, Clone, PartialEq, Eq)]
    pub enum Frame {
        ChunkFetchRequest { stream_id: i64, chunk_index: i32 } = 0,
        /// Only the frame's length tells its `body_len`.
        ChunkFetchSuccess {
            stream_id: i64,
            chunk_index: i32,
            body_len: u64 [|_, _| Ok(0), |_, _| ()],
        } = CHUNK_FETCH_SUCCESS,
        ChunkFetchFailure { stream_id: i64, chunk_index: i32, error: String } = 2,
        RpcRequest { request_id: i64, body: Bytes [counted_rest] } = RPC_REQUEST,
        RpcResponse { request_id: i64, body: Bytes [counted_rest] } = 4,
        RpcFailure { request_id: i64, error: String } = 5,
        StreamRequest { stream_id: String } = 6,
        StreamResponse { stream_id: String, body_len: u64 } = 7,
        StreamFailure { stream_id: String, error: String } = 8,
        OneWayMessage { body: Bytes [counted_rest] } = ONE_WAY_MESSAGE,
        UploadStream { request_id: i64, meta: Bytes, body_len: u64 } = UPLOAD_STREAM,
        MergedBlockMetaRequest {
            request_id: i64,
            app_id: String,
            shuffle_id: i32,
            shuffle_merge_id: i32,
            reduce_id: i32,
        } = MERGED_BLOCK_META_REQUEST,
        MergedBlockMetaSuccess {
            request_id: i64,
            num_chunks: i32,
            body: Bytes [|r, _| Ok(Bytes::copy_from_slice(r.rest())), Vec::extend_from_slice],
        } = MERGED_BLOCK_META_SUCCESS,
    }
}

/// Like Spark, takes the rest of the frame whatever length the sender wrote before it.
fn counted_rest(r: &mut Reader, name: &'static str) -> Result<Bytes, DecodeError> {
    r.i32(name).map(|_| Bytes::copy_from_slice(r.rest()))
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
            ..=MERGED_BLOCK_META_SUCCESS => len,
            _ => return Err(FrameError::UnknownType(kind)),
        };
        if buffered > max as u64 {
            return Err(FrameError::TooLong { len, max });
        }
        let Some(fields) = input.get(LENGTH_BYTES + 1..buffered as usize) else {
            return Ok(None);
        };
        let mut frame = Self::read_kind(kind, &mut Reader::new(fields))?;
        if let Some(Self::ChunkFetchSuccess { body_len, .. }) = &mut frame {
            *body_len = len - buffered;
        }
        input.advance(buffered as usize);
        Ok(frame)
    }

    /// Appends the frame, without the raw bytes that a `body_len` announces.
    pub fn encode(&self, out: &mut Vec<u8>) {
        let start = out.len();
        out.put_u64(0);
        self.write(out);
        let mut len = (out.len() - start) as u64;
        if let Self::ChunkFetchSuccess { body_len, .. } = self {
            len += body_len;
        }
        out[start..start + LENGTH_BYTES].copy_from_slice(&len.to_be_bytes());
    }
}
