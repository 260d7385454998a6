//! The shape of the data set, and which blocks each fetch asks for. The same flags give the same
//! layout, so two servers can be given the same work.

use std::ops::Range;

use super::{Result, Sizes, Workload};
use crate::limits::client::BENCH_BLOCKS_MAX;
use crate::wire::{BlockId, CHUNK_BODY_BYTES_MAX};

pub const SHUFFLE_ID: i32 = 0;

pub struct Layout {
    pub maps: usize,
    pub partitions: usize,
    pub batch: usize,
    chunks_per_fetch: usize,
    /// Each map's index, one after another.
    offsets: Vec<u64>,
    /// The first partition of each reducer, in the order in which reducers come.
    reducers: Vec<usize>,
}

/// What one reply should hold.
pub struct Chunk {
    pub id: BlockId,
    pub map: usize,
    pub range: Range<u64>,
}

impl Layout {
    pub fn new(workload: &Workload) -> Result<Self> {
        let &Workload { block_bytes, maps, batch, .. } = workload;
        let blocks = workload.data_bytes.div_ceil(block_bytes).max(workload.blocks_per_fetch);
        let partitions = blocks.div_ceil(maps * batch).saturating_mul(batch);
        if partitions.saturating_mul(maps) > BENCH_BLOCKS_MAX {
            return Err(format!(
                "the data set would have over {BENCH_BLOCKS_MAX} blocks: lower --data-size or \
                 raise --block-size"
            )
            .into());
        }
        let (maps, partitions, batch) = (maps as usize, partitions as usize, batch as usize);
        let mut random = fastrand::Rng::with_seed(0);
        let mut offsets = Vec::with_capacity(maps * (partitions + 1));
        for _ in 0..maps {
            let mut end = 0u64;
            offsets.push(end);
            for _ in 0..partitions {
                end = end.saturating_add(match workload.sizes {
                    Sizes::Fixed => block_bytes,
                    Sizes::Skewed => log_normal(block_bytes, &mut random),
                });
                offsets.push(end);
            }
        }
        let mut reducers: Vec<_> = (0..partitions).step_by(batch).collect();
        match workload.wave {
            // Reducers start in order, and each reaches this node at some point of its life.
            Some(wave) => reducers.sort_by_cached_key(|&first| {
                ((first / batch) as u64).saturating_add(random.u64(..wave))
            }),
            None => random.shuffle(&mut reducers),
        }
        let chunks_per_fetch = workload.blocks_per_fetch as usize / batch;
        let layout = Self { maps, partitions, batch, chunks_per_fetch, offsets, reducers };

        let too_long = |Chunk { range, .. }| range.end - range.start > CHUNK_BODY_BYTES_MAX;
        if !workload.stream_mode && (0..layout.chunks()).map(|n| layout.chunk(n)).any(too_long) {
            return Err("blocks or batches of 2 GiB and more need --stream".into());
        }
        Ok(layout)
    }

    pub fn index(&self, map: usize) -> &[u64] {
        &self.offsets[map * (self.partitions + 1)..][..=self.partitions]
    }

    pub fn file_bytes(&self, map: usize) -> u64 {
        self.index(map)[self.partitions]
    }

    pub fn total_bytes(&self) -> u64 {
        (0..self.maps).fold(0, |sum, map| sum.saturating_add(self.file_bytes(map)))
    }

    /// This many consecutive fetches read no block twice.
    pub fn fetches_per_pass(&self) -> u64 {
        self.chunks() / self.chunks_per_fetch as u64
    }

    /// As in a real shuffle, a reducer takes its partition from one map after another.
    pub fn fetch(&self, number: u64) -> impl Iterator<Item = Chunk> {
        let first = number * self.chunks_per_fetch as u64;
        (first..).take(self.chunks_per_fetch).map(|n| self.chunk(n % self.chunks()))
    }

    /// As in a real shuffle, a map pushes one partition after another. Gives the partition too.
    pub fn push(&self, number: u64) -> impl Iterator<Item = (i32, Chunk)> {
        let first = number * self.chunks_per_fetch as u64;
        (first..).take(self.chunks_per_fetch).map(|n| {
            let n = (n % self.chunks()) as usize;
            let (map, place) = (n / self.partitions, n % self.partitions);
            (self.reducers[place] as i32, self.chunk((place * self.maps + map) as u64))
        })
    }

    fn chunks(&self) -> u64 {
        (self.maps * self.reducers.len()) as u64
    }

    fn chunk(&self, number: u64) -> Chunk {
        let (map, start) =
            (number as usize % self.maps, self.reducers[number as usize / self.maps]);
        let end = start + self.batch;
        let range = self.index(map)[start]..self.index(map)[end];
        let (shuffle_id, map_id, start, end) = (SHUFFLE_ID, map as i64, start as i32, end as i32);
        let id = match self.batch {
            1 => BlockId::Shuffle { shuffle_id, map_id, reduce_id: start },
            _ => BlockId::ShuffleBatch { shuffle_id, map_id, start, end },
        };
        Chunk { id, map, range }
    }
}

/// The median is a third of the mean, and one block in a hundred is over ten times the mean.
fn log_normal(mean: u64, random: &mut fastrand::Rng) -> u64 {
    const SIGMA: f64 = 1.5;
    const FACTOR_MAX: f64 = 256.0;
    let radius = (-2.0 * (1.0 - random.f64()).ln()).sqrt();
    let normal = radius * (std::f64::consts::TAU * random.f64()).cos();
    let factor = (SIGMA * normal - SIGMA * SIGMA / 2.0).exp().min(FACTOR_MAX);
    // Spark never asks for an empty block.
    ((mean as f64 * factor) as u64).max(1)
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    fn layout(sizes: Sizes, batch: u64, wave: Option<u64>) -> Layout {
        let workload = Workload {
            block_bytes: 1000,
            sizes,
            maps: 37,
            data_bytes: 50_000_000,
            blocks_per_fetch: 60,
            batch,
            wave,
            ..Workload::default()
        };
        Layout::new(&workload).unwrap()
    }

    #[test]
    fn a_pass_reads_nearly_every_block_and_none_twice() {
        for (batch, wave) in [(1, None), (3, None), (3, Some(50))] {
            let layout = layout(Sizes::Fixed, batch, wave);
            let pass = (5..5 + layout.fetches_per_pass()).flat_map(|n| layout.fetch(n));
            let ids: Vec<_> = pass.map(|chunk| chunk.id).collect();
            assert_eq!(ids.iter().collect::<HashSet<_>>().len(), ids.len());
            assert!(layout.chunks() - (ids.len() as u64) < 60 / batch);
        }
    }

    #[test]
    fn a_wave_moves_from_front_to_back_and_is_mixed_within() {
        let furthest_from_its_turn = |wave| {
            let reducers = layout(Sizes::Fixed, 2, wave).reducers.into_iter().enumerate();
            reducers.map(|(turn, first)| turn.abs_diff(first / 2)).max().unwrap()
        };
        assert_eq!(furthest_from_its_turn(Some(1)), 0);
        assert!((25..100).contains(&furthest_from_its_turn(Some(100))));
        assert!(furthest_from_its_turn(None) > 500);
    }

    #[test]
    fn skewed_sizes_keep_the_mean() {
        let layout = layout(Sizes::Skewed, 1, None);
        let mut sizes: Vec<_> =
            (0..layout.chunks()).map(|n| layout.chunk(n).range.count()).collect();
        sizes.sort_unstable();
        assert!((950..1050).contains(&(layout.total_bytes() / layout.chunks())));
        assert!((300..360).contains(&sizes[sizes.len() / 2]));
        assert!(sizes[0] > 0 && sizes[sizes.len() * 99 / 100] > 10_000);
    }
}
