//! The messages of push-based shuffle.

use bytes::BufMut;
use roaring::RoaringBitmap;
use serde::Deserialize;

use super::codec::{DecodeError, Reader, Writer};

/// Stands for the merger wherever the protocol wants an executor's id.
pub const MERGER_ID: &str = "shuffle-push-merger";

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum PushMessage {
    /// The meta of an `UploadStream`, whose body is the block.
    Block(PushBlock),
    /// `block_id` is empty on success, and never otherwise.
    ReturnCode {
        code: PushCode,
        block_id: String,
    },
    Finalize(MergeRef),
    Statuses(MergeStatuses),
    FetchChunks(FetchChunks),
    /// A merge id of -1 means the current one.
    Remove(MergeRef),
}

/// One merge of one shuffle. The merge id rises when a rerun of the stage may give other output.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct MergeRef {
    pub app_id: String,
    pub attempt: i32,
    pub shuffle_id: i32,
    pub merge_id: i32,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PushBlock {
    pub merge: MergeRef,
    /// The map's partition number, which is not the map id in a block's name.
    pub map_index: i32,
    pub reduce_id: i32,
    /// Its place in the sender's batch. No merger uses it.
    pub index: i32,
}

/// A merger's answer to a pushed block.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum PushCode {
    /// The block is merged, by this push or by an earlier one.
    Merged = 0,
    /// The shuffle is finalized. Spark stops pushing that map's output.
    TooLate = 1,
    /// The merger dropped this block. Spark goes on with the next.
    Collision = 2,
    /// The shuffle has a higher merge id by now.
    Stale = 3,
    /// The application is registered with another attempt. Spark stops pushing that map's output.
    OtherAttempt = 4,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct MergeStatuses {
    pub shuffle_id: i32,
    pub merge_id: i32,
    pub partitions: Vec<MergeStatus>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct MergeStatus {
    pub reduce_id: i32,
    pub maps: RoaringBitmap,
    pub bytes: u64,
}

impl Eq for MergeStatus {}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct FetchChunks {
    pub app_id: String,
    pub exec_id: String,
    pub shuffle_id: i32,
    pub merge_id: i32,
    pub reduce_ids: Vec<i32>,
    /// One list for each reduce id.
    pub chunk_ids: Vec<Vec<i32>>,
}

impl MergeRef {
    fn decode(r: &mut Reader) -> Result<Self, DecodeError> {
        Ok(Self {
            app_id: r.string("appId")?,
            attempt: r.i32("appAttemptId")?,
            shuffle_id: r.i32("shuffleId")?,
            merge_id: r.i32("shuffleMergeId")?,
        })
    }

    fn encode(&self, kind: u8, out: &mut Vec<u8>) {
        out.put_u8(kind);
        out.put_string(&self.app_id);
        [self.attempt, self.shuffle_id, self.merge_id].into_iter().for_each(|id| out.put_i32(id));
    }
}

impl MergeStatuses {
    fn decode(r: &mut Reader) -> Result<Self, DecodeError> {
        let (shuffle_id, merge_id) = (r.i32("shuffleId")?, r.i32("shuffleMergeId")?);
        let bitmaps = r.array("bitmaps", Reader::bitmap)?;
        let reduce_ids = r.array("reduceIds", Reader::i32)?;
        let sizes = r.array("sizes", Reader::byte_count)?;
        if bitmaps.len() != reduce_ids.len() || bitmaps.len() != sizes.len() {
            return Err(DecodeError::Invalid("the number of reduceIds or sizes"));
        }
        let status = |((maps, reduce_id), bytes)| MergeStatus { reduce_id, maps, bytes };
        let partitions = bitmaps.into_iter().zip(reduce_ids).zip(sizes).map(status).collect();
        Ok(Self { shuffle_id, merge_id, partitions })
    }
}

impl PushMessage {
    pub(super) fn decode(kind: u8, r: &mut Reader) -> Result<Self, DecodeError> {
        use PushCode::*;
        Ok(match kind {
            12 => Self::Block(PushBlock {
                merge: MergeRef::decode(r)?,
                map_index: r.i32("mapIndex")?,
                reduce_id: r.i32("reduceId")?,
                index: r.i32("index")?,
            }),
            13 => Self::Finalize(MergeRef::decode(r)?),
            14 => Self::Statuses(MergeStatuses::decode(r)?),
            15 => Self::FetchChunks(FetchChunks {
                app_id: r.string("appId")?,
                exec_id: r.string("execId")?,
                shuffle_id: r.i32("shuffleId")?,
                merge_id: r.i32("shuffleMergeId")?,
                reduce_ids: r.array("reduceIds", Reader::i32)?,
                chunk_ids: r.array("chunkIds", |r, field| r.array(field, Reader::i32))?,
            }),
            18 => Self::ReturnCode {
                code: *[Merged, TooLate, Collision, Stale, OtherAttempt]
                    .get(usize::from(r.u8("returnCode")?))
                    .ok_or(DecodeError::Invalid("returnCode"))?,
                block_id: r.string("blockId")?,
            },
            19 => Self::Remove(MergeRef::decode(r)?),
            kind => return Err(DecodeError::UnknownMessage(kind)),
        })
    }

    pub(super) fn encode_into(&self, out: &mut Vec<u8>) {
        match self {
            Self::Block(m) => {
                m.merge.encode(12, out);
                [m.map_index, m.reduce_id, m.index].into_iter().for_each(|id| out.put_i32(id));
            }
            Self::Finalize(merge) => merge.encode(13, out),
            Self::Statuses(m) => {
                out.put_u8(14);
                out.put_i32(m.shuffle_id);
                out.put_i32(m.merge_id);
                out.put_array(&m.partitions, |out, status| out.put_bitmap(&status.maps));
                out.put_array(&m.partitions, |out, status| out.put_i32(status.reduce_id));
                out.put_array(&m.partitions, |out, status| out.put_u64(status.bytes));
            }
            Self::FetchChunks(m) => {
                out.put_u8(15);
                out.put_string(&m.app_id);
                out.put_string(&m.exec_id);
                out.put_i32(m.shuffle_id);
                out.put_i32(m.merge_id);
                out.put_i32s(&m.reduce_ids);
                out.put_array(&m.chunk_ids, |out, ids| out.put_i32s(ids));
            }
            Self::ReturnCode { code, block_id } => {
                out.put_u8(18);
                out.put_u8(*code as u8);
                out.put_string(block_id);
            }
            Self::Remove(merge) => merge.encode(19, out),
        }
    }

    pub(super) fn app_id_mut(&mut self) -> Option<&mut String> {
        match self {
            Self::Block(PushBlock { merge, .. }) | Self::Finalize(merge) | Self::Remove(merge) => {
                Some(&mut merge.app_id)
            }
            Self::FetchChunks(request) => Some(&mut request.app_id),
            Self::ReturnCode { .. } | Self::Statuses(_) => None,
        }
    }
}

/// The maps of each chunk, from a meta file or from the reply that carries one.
pub fn decode_chunk_maps(meta: &[u8]) -> Result<Vec<RoaringBitmap>, DecodeError> {
    let mut r = Reader::new(meta);
    std::iter::from_fn(|| (!r.rest().is_empty()).then(|| r.bitmap("a chunk's bitmap"))).collect()
}

/// What an executor that pushes appends to the name of its shuffle manager.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct MergeDir {
    /// One plain name, for a sibling of each of the executor's directories.
    pub name: String,
    /// -1 if the application has no attempts.
    pub attempt: i32,
}

impl MergeDir {
    /// `None` for an executor that does not push.
    pub fn parse(shuffle_manager: &str) -> Result<Option<Self>, DecodeError> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Fields {
            merge_dir: Option<String>,
            attempt_id: Option<String>,
        }
        let Some((_, json)) = shuffle_manager.split_once(':') else { return Ok(None) };
        // Spark sends two stray braces after the value.
        let Ok(fields) = Fields::deserialize(&mut serde_json::Deserializer::from_str(json)) else {
            return Ok(None);
        };
        let is_plain = |name: &String| {
            !matches!(name.as_str(), "" | "." | "..") && !name.contains(['/', '\\', '\0'])
        };
        let attempt = fields.attempt_id.map_or(Ok(-1), |id| id.parse());
        Ok(Some(Self {
            name: fields.merge_dir.filter(is_plain).ok_or(DecodeError::Invalid("mergeDir"))?,
            attempt: attempt.map_err(|_| DecodeError::Invalid("attemptId"))?,
        }))
    }

    pub fn append_to(&self, class_name: &str) -> String {
        let mut fields = serde_json::json!({ "mergeDir": self.name });
        if self.attempt != -1 {
            fields["attemptId"] = self.attempt.to_string().into();
        }
        format!("{class_name}:{fields}}}}}")
    }
}
