//! Block names, as `OpenBlocks` spells them.

use std::fmt;
use std::str::FromStr;

/// A block that a shuffle service can serve. It parses from, and prints as, Spark's name for it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum BlockId {
    /// `shuffle_<shuffle>_<map>_<reduce>`: one partition of one map's output.
    Shuffle { shuffle_id: i32, map_id: i64, reduce_id: i32 },
    /// `shuffle_<shuffle>_<map>_<start>_<end>`: adjacent partitions, up to but not including `end`.
    ShuffleBatch { shuffle_id: i32, map_id: i64, start: i32, end: i32 },
    /// `rdd_<rdd>_<split>`: a partition that was persisted to disk.
    Rdd { rdd_id: i32, split: i32 },
    /// `shuffleChunk_<shuffle>_<merge>_<reduce>_<chunk>`: several maps' blocks of one partition, as
    /// push-based shuffle merged them.
    ShuffleChunk { shuffle_id: i32, merge_id: i32, reduce_id: i32, chunk: i32 },
}

/// Text that is not a [`BlockId`].
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("Unexpected block id format: {0:?}")]
pub struct ParseBlockIdError(String);

impl FromStr for BlockId {
    type Err = ParseBlockIdError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const QUOTED_CHARS_MAX: usize = 100;
        parse(text).ok_or_else(|| ParseBlockIdError(text.chars().take(QUOTED_CHARS_MAX).collect()))
    }
}

fn parse(text: &str) -> Option<BlockId> {
    let mut parts = text.split('_');
    let int = |part: &str| part.parse::<i32>().ok();
    Some(match std::array::from_fn(|_| parts.next()) {
        [Some("shuffle"), Some(shuffle), Some(map), Some(reduce), None, None] => BlockId::Shuffle {
            shuffle_id: int(shuffle)?,
            map_id: map.parse().ok()?,
            reduce_id: int(reduce)?,
        },
        [Some("shuffle"), Some(shuffle), Some(map), Some(start), Some(end), None] => {
            BlockId::ShuffleBatch {
                shuffle_id: int(shuffle)?,
                map_id: map.parse().ok()?,
                start: int(start)?,
                end: int(end)?,
            }
        }
        [Some("shuffleChunk"), Some(shuffle), Some(merge), Some(reduce), Some(chunk), None] => {
            BlockId::ShuffleChunk {
                shuffle_id: int(shuffle)?,
                merge_id: int(merge)?,
                reduce_id: int(reduce)?,
                chunk: int(chunk)?,
            }
        }
        [Some("rdd"), Some(rdd), Some(split), None, ..] => {
            BlockId::Rdd { rdd_id: int(rdd)?, split: int(split)? }
        }
        _ => return None,
    })
}

impl fmt::Display for BlockId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Shuffle { shuffle_id, map_id, reduce_id } => {
                write!(f, "shuffle_{shuffle_id}_{map_id}_{reduce_id}")
            }
            Self::ShuffleBatch { shuffle_id, map_id, start, end } => {
                write!(f, "shuffle_{shuffle_id}_{map_id}_{start}_{end}")
            }
            Self::Rdd { rdd_id, split } => write!(f, "rdd_{rdd_id}_{split}"),
            Self::ShuffleChunk { shuffle_id, merge_id, reduce_id, chunk } => {
                write!(f, "shuffleChunk_{shuffle_id}_{merge_id}_{reduce_id}_{chunk}")
            }
        }
    }
}
