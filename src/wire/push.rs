//! The messages of push-based shuffle.

use roaring::RoaringBitmap;
use serde::Deserialize;

use super::codec::{DecodeError, Reader, Writer};
use super::schema::{Field, wire};

/// Stands for the merger wherever the protocol wants an executor's id.
pub const MERGER_ID: &str = "shuffle-push-merger";

wire! {
    #[derive(Debug, Clone, PartialEq, Eq)]
    pub enum PushMessage {
        /// The meta of an `UploadStream`, whose body is the block.
        Block(PushBlock) = 12,
        Finalize(MergeRef) = 13,
        Statuses(MergeStatuses) = 14,
        FetchChunks(FetchChunks) = 15,
        /// `block_id` is empty on success, and never otherwise.
        ReturnCode { code: PushCode, block_id: String } = 18,
        /// A merge id of -1 means the current one.
        Remove(MergeRef) = 19,
    }
}

wire! {
    /// One merge of one shuffle. The merge id rises when a stage's rerun may give other output.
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
}

wire! {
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
        /// Another attempt of the application is registered. Spark stops pushing that map's output.
        OtherAttempt = 4,
    }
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

/// The partitions travel as three arrays, one for each of their fields.
impl Field for MergeStatuses {
    fn read(r: &mut Reader, _: &'static str) -> Result<Self, DecodeError> {
        let (shuffle_id, merge_id) = (r.i32("shuffle_id")?, r.i32("merge_id")?);
        let (bitmaps, reduce_ids) = (Vec::read(r, "bitmaps")?, Vec::read(r, "reduce_ids")?);
        let sizes = Vec::read(r, "sizes")?;
        if bitmaps.len() != reduce_ids.len() || bitmaps.len() != sizes.len() {
            return Err(DecodeError::Invalid("the number of reduce_ids or sizes"));
        }
        let status = |((maps, reduce_id), bytes)| MergeStatus { reduce_id, maps, bytes };
        let partitions = bitmaps.into_iter().zip(reduce_ids).zip(sizes).map(status).collect();
        Ok(Self { shuffle_id, merge_id, partitions })
    }

    fn write(&self, out: &mut Vec<u8>) {
        (self.shuffle_id, self.merge_id).write(out);
        out.put_count(self.partitions.len());
        self.partitions.iter().for_each(|status| status.maps.write(out));
        Vec::from_iter(self.partitions.iter().map(|status| status.reduce_id)).write(out);
        Vec::from_iter(self.partitions.iter().map(|status| status.bytes)).write(out);
    }
}

impl PushMessage {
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
