//! The blocks that a fetch names, as sixteen bytes each.

use crate::limits::FETCH_BLOCKS_MAX;
use crate::shuffle::Block;
use crate::wire::{BlockId, FetchChunks, FetchShuffleBlocks, Names, ParseBlockIdError};

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum BlocksError {
    #[error("the request names no blocks")]
    Empty,
    #[error("the request names {0} blocks; the limit is {FETCH_BLOCKS_MAX}")]
    TooMany(usize),
    #[error(transparent)]
    Name(#[from] ParseBlockIdError),
    #[error("{0} is not of the same kind and shuffle as the first block")]
    Mixed(BlockId),
    #[error("there are {maps} mapIds but {lists} lists of reduceIds")]
    Lopsided { maps: usize, lists: usize },
    #[error("there are {reduces} reduceIds but {lists} lists of chunkIds")]
    LopsidedChunks { reduces: usize, lists: usize },
    #[error("a batch needs a start and an end, but map {map_id} has {ids} reduceIds")]
    Batch { map_id: i64, ids: usize },
}

#[derive(Debug)]
struct Partitions {
    map_id: i64,
    start: i32,
    end: i32,
}

impl Partitions {
    fn one(map_id: i64, reduce_id: i32) -> Self {
        // Wrapping makes the range backwards, which every index refuses.
        Self { map_id, start: reduce_id, end: reduce_id.wrapping_add(1) }
    }
}

#[derive(Debug)]
enum Kind {
    Maps {
        shuffle_id: i32,
        partitions: Box<[Partitions]>,
    },
    Rdds(Box<[(i32, i32)]>),
    /// Each is a reduce id and a chunk.
    Merged {
        shuffle_id: i32,
        merge_id: i32,
        chunks: Box<[(i32, i32)]>,
    },
}

#[derive(Debug)]
pub struct Blocks(Kind);

impl Blocks {
    /// From `OpenBlocks`.
    pub fn named(names: &Names) -> Result<Self, BlocksError> {
        check_count(names.count())?;
        let ids = names.iter().map(|name| Ok::<BlockId, BlocksError>(name.parse()?));
        Ok(Self(match ids.clone().next().ok_or(BlocksError::Empty)?? {
            BlockId::Shuffle { shuffle_id: first, .. }
            | BlockId::ShuffleBatch { shuffle_id: first, .. } => {
                let partitions = ids.map(|id| match id? {
                    BlockId::Shuffle { shuffle_id, map_id, reduce_id } if shuffle_id == first => {
                        Ok(Partitions::one(map_id, reduce_id))
                    }
                    BlockId::ShuffleBatch { shuffle_id, map_id, start, end }
                        if shuffle_id == first =>
                    {
                        Ok(Partitions { map_id, start, end })
                    }
                    other => Err(BlocksError::Mixed(other)),
                });
                Kind::Maps { shuffle_id: first, partitions: partitions.collect::<Result<_, _>>()? }
            }
            BlockId::Rdd { .. } => {
                let splits = ids.map(|id| match id? {
                    BlockId::Rdd { rdd_id, split } => Ok((rdd_id, split)),
                    other => Err(BlocksError::Mixed(other)),
                });
                Kind::Rdds(splits.collect::<Result<_, _>>()?)
            }
            BlockId::ShuffleChunk { shuffle_id, merge_id, .. } => {
                let first = (shuffle_id, merge_id);
                let chunks = ids.map(|id| match id? {
                    BlockId::ShuffleChunk { shuffle_id, merge_id, reduce_id, chunk }
                        if (shuffle_id, merge_id) == first =>
                    {
                        Ok((reduce_id, chunk))
                    }
                    other => Err(BlocksError::Mixed(other)),
                });
                Kind::Merged { shuffle_id, merge_id, chunks: chunks.collect::<Result<_, _>>()? }
            }
        }))
    }

    /// From `FetchShuffleBlocks`.
    pub fn listed(request: &FetchShuffleBlocks) -> Result<Self, BlocksError> {
        let (maps, lists) = (request.map_ids.len(), request.reduce_ids.len());
        if maps != lists {
            return Err(BlocksError::Lopsided { maps, lists });
        }
        let count =
            if request.batch { maps } else { request.reduce_ids.iter().map(Vec::len).sum() };
        check_count(count)?;
        let mut partitions = Vec::with_capacity(count);
        for (&map_id, ids) in request.map_ids.iter().zip(&request.reduce_ids) {
            match (request.batch, ids.as_slice()) {
                (false, _) => partitions.extend(ids.iter().map(|id| Partitions::one(map_id, *id))),
                (true, &[start, end]) => partitions.push(Partitions { map_id, start, end }),
                (true, _) => return Err(BlocksError::Batch { map_id, ids: ids.len() }),
            }
        }
        Ok(Self(Kind::Maps { shuffle_id: request.shuffle_id, partitions: partitions.into() }))
    }

    /// From `FetchShuffleBlockChunks`.
    pub fn chunks(request: &FetchChunks) -> Result<Self, BlocksError> {
        let &FetchChunks { shuffle_id, merge_id, ref reduce_ids, ref chunk_ids, .. } = request;
        let (reduces, lists) = (reduce_ids.len(), chunk_ids.len());
        if reduces != lists {
            return Err(BlocksError::LopsidedChunks { reduces, lists });
        }
        check_count(chunk_ids.iter().map(Vec::len).sum())?;
        let lists = reduce_ids.iter().zip(chunk_ids);
        let chunks = lists.flat_map(|(reduce_id, ids)| ids.iter().map(|id| (*reduce_id, *id)));
        Ok(Self(Kind::Merged { shuffle_id, merge_id, chunks: chunks.collect() }))
    }

    pub fn are_merged(&self) -> bool {
        matches!(self.0, Kind::Merged { .. })
    }

    /// At least one.
    pub fn count(&self) -> u32 {
        match &self.0 {
            Kind::Maps { partitions, .. } => partitions.len() as u32,
            Kind::Rdds(splits) => splits.len() as u32,
            Kind::Merged { chunks, .. } => chunks.len() as u32,
        }
    }

    pub fn bytes(&self) -> usize {
        self.count() as usize * size_of::<Partitions>()
    }

    pub fn get(&self, chunk: u32) -> Option<Block> {
        match &self.0 {
            &Kind::Maps { shuffle_id, ref partitions } => {
                let &Partitions { map_id, start, end } = partitions.get(chunk as usize)?;
                Some(Block::Map { shuffle_id, map_id, start, end })
            }
            Kind::Rdds(splits) => {
                splits.get(chunk as usize).map(|&(rdd_id, split)| Block::Rdd { rdd_id, split })
            }
            &Kind::Merged { shuffle_id, merge_id, ref chunks } => {
                let &(reduce_id, chunk) = chunks.get(chunk as usize)?;
                Some(Block::Merged { shuffle_id, merge_id, reduce_id, chunk })
            }
        }
    }
}

fn check_count(count: usize) -> Result<(), BlocksError> {
    match count {
        0 => Err(BlocksError::Empty),
        1..=FETCH_BLOCKS_MAX => Ok(()),
        _ => Err(BlocksError::TooMany(count)),
    }
}
