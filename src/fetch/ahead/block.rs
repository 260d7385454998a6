//! A requested block, and where it lies among the regions of its file.

use std::ops::Range;

use super::region::{self, GRANULES, Region};
use crate::limits::{PREFETCH_BYTES_MAX, READ_AHEAD_WINDOW_BYTES};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct AccountKey {
    pub app: u64,
    pub shuffle_id: i32,
    pub disk: usize,
}

/// A block, or a batch of neighbouring blocks, that a reducer has asked for. Never empty.
#[derive(Debug, Clone)]
pub struct BlockRead {
    pub account: AccountKey,
    pub file: u64,
    pub file_len: u64,
    pub range: Range<u64>,
    /// The most that its disk reads in one request.
    pub request_bytes: u64,
}

impl BlockRead {
    pub(super) fn len(&self) -> u64 {
        self.range.end - self.range.start
    }

    /// What to read for it with no window.
    pub fn alone(&self) -> Range<u64> {
        self.range.start..self.range.end.min(self.range.start + PREFETCH_BYTES_MAX)
    }

    /// The largest window. Files are divided into regions of this size.
    pub(super) fn region_bytes(&self) -> u64 {
        let (least, most) = READ_AHEAD_WINDOW_BYTES;
        1 << self.request_bytes.clamp(least, most).ilog2()
    }

    /// What one more request costs a disk, as the bytes that it could have read meanwhile.
    pub fn seek_bytes(&self) -> u64 {
        self.region_bytes() / 2
    }

    /// What a window costs beyond the block itself.
    pub(super) fn window_cost(&self, part: &Part, region: &Region, window: u64) -> u64 {
        let ahead = window & !part.touched;
        part.bytes(ahead) + region.cuts(ahead, part.owned) * self.seek_bytes() / 2
    }

    /// Such a block makes a long read by itself.
    pub(super) fn is_large(&self) -> bool {
        self.len() > self.seek_bytes()
    }

    /// The regions in which it starts and ends, and its granules in each.
    pub(super) fn parts(&self) -> impl Iterator<Item = Part> + use<> {
        let (size, range) = (self.region_bytes(), self.range.clone());
        let (first, last) = (range.start / size, (range.end - 1) / size);
        let (granule, file_len) = (size / GRANULES, self.file_len);
        [first].into_iter().chain((last > first).then_some(last)).map(move |index| {
            let within = |at: u64| at.clamp(index * size, (index + 1) * size) - index * size;
            let (start, end) = (within(range.start), within(range.end).div_ceil(granule));
            Part {
                index,
                granule,
                touched: region::mask(start / granule..end),
                owned: region::mask(start.div_ceil(granule)..end),
                in_file: region::mask(0..within(file_len).div_ceil(granule)),
            }
        })
    }
}

/// A block's place in one region.
pub(super) struct Part {
    pub index: u64,
    pub granule: u64,
    pub touched: u64,
    /// The granules that start within it. Each granule has one owner.
    pub owned: u64,
    pub in_file: u64,
}

impl Part {
    pub(super) fn bytes(&self, granules: u64) -> u64 {
        u64::from(granules.count_ones()) * self.granule
    }

    pub(super) fn range_of(&self, granules: u64) -> Range<u64> {
        let offset = |granule: u64| (self.index * GRANULES + granule) * self.granule;
        let Range { start, end } = region::span(granules);
        offset(start)..offset(end)
    }

    pub(super) fn granules_of(&self, range: &Range<u64>) -> u64 {
        let granule =
            |at: u64| (at / self.granule).saturating_sub(self.index * GRANULES).min(GRANULES);
        region::mask(granule(range.start)..granule(range.end))
    }
}
