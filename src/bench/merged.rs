//! The end of a pass of pushes: what the server merged is read back, and every byte checked.

use std::collections::VecDeque;

use super::Result;
use super::content::Content;
use super::layout::Layout;
use crate::client::{MapSet, Merge, MergedPartition};

/// Returns the number of blocks that were merged.
pub async fn check(
    merge: &Merge,
    partitions: &[MergedPartition],
    layout: &Layout,
    content: &Content,
) -> Result<u64> {
    for &MergedPartition { reduce_id, ref maps, bytes } in partitions {
        let wrong = |why| format!("wrong data: merged partition {reduce_id} {why}");
        let chunks = merge.chunks(reduce_id).await?;
        let mut in_chunks: Vec<_> = chunks.iter().flat_map(MapSet::iter).collect();
        in_chunks.sort_unstable();
        let is_known = |id: i32, count| usize::try_from(id).is_ok_and(|id| id < count);
        if !maps.iter().eq(in_chunks)
            || !is_known(reduce_id, layout.partitions)
            || !maps.iter().all(|map| is_known(map, layout.maps))
        {
            return Err(wrong("names other maps than its chunks or the data set").into());
        }
        let mut received = 0;
        for (number, maps) in (0..).zip(&chunks) {
            let chunk = merge.fetch(reduce_id, [number]).collect().await?.concat();
            received += chunk.len() as u64;
            let maps = maps.iter().map(|map| map as usize).collect();
            if !holds(&chunk, maps, reduce_id as usize, layout, content) {
                return Err(wrong("has a chunk that is not the blocks of its maps").into());
            }
        }
        if received != bytes {
            return Err(wrong("is not of the size that was reported").into());
        }
    }
    Ok(partitions.iter().map(|partition| partition.maps.count()).sum())
}

/// Whether a chunk is the blocks of those maps, each once, in any order. Taking the first block
/// that fits is enough, since all have one size.
fn holds(
    mut chunk: &[u8],
    mut maps: VecDeque<usize>,
    partition: usize,
    layout: &Layout,
    content: &Content,
) -> bool {
    while let Some(&any) = maps.front() {
        let (start, end) = (layout.index(any)[partition], layout.index(any)[partition + 1]);
        let Some(block) = chunk.split_off(..(end - start) as usize) else { return false };
        let fits = |map: &usize| content.first_wrong(*map, start, block).is_none();
        let Some(found) = maps.iter().position(fits) else { return false };
        maps.remove(found);
    }
    chunk.is_empty()
}
