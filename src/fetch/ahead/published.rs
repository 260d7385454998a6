//! What the loops may know of the reads ahead, without the policy's lock.
//!
//! It is only a hint. An entry can be overwritten by another's, or be read half changed. A block
//! then takes a needless trip to its lane, or a needless try, after which the lane publishes anew.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::block::BlockRead;
use crate::limits::READ_AHEAD_REGIONS_MAX;

/// In place of a region's index, for the entry that says whether a file is cold.
const WHOLE_FILE: u64 = u64::MAX;

/// Each entry is a key and a value. They take no memory before the first miss.
#[derive(Default)]
pub struct Published(OnceLock<Box<[[AtomicU64; 2]]>>);

/// `file` is a hash already.
fn key_of(file: u64, region: u64) -> u64 {
    file.wrapping_add(region.wrapping_mul(0x9e37_79b9_7f4a_7c15))
}

impl Published {
    fn get(&self, file: u64, region: u64) -> Option<u64> {
        let key = key_of(file, region);
        let [owner, value] = &self.0.get()?[key as usize % READ_AHEAD_REGIONS_MAX];
        (owner.load(Relaxed) == key).then(|| value.load(Relaxed))
    }

    /// Says which granules of the region have been read.
    pub(super) fn set_region(&self, file: u64, region: u64, granules: u64) {
        let all = || (0..READ_AHEAD_REGIONS_MAX).map(|_| Default::default()).collect();
        let key = key_of(file, region);
        let [owner, value] = &self.0.get_or_init(all)[key as usize % READ_AHEAD_REGIONS_MAX];
        value.store(granules, Relaxed);
        owner.store(key, Relaxed);
    }

    pub(super) fn set_file(&self, file: u64, is_cold: bool) {
        self.set_region(file, WHOLE_FILE, is_cold.into());
    }

    /// Whether its file has been missing, and no recent read covered it. Even a try would then start
    /// a short read, which would cut the window around it in two.
    pub fn expects_miss(&self, block: &BlockRead) -> bool {
        let unread = |index, touched| touched & !self.get(block.file, index).unwrap_or(0) != 0;
        self.get(block.file, WHOLE_FILE) == Some(1)
            && (block.is_large() || block.parts().any(|part| unread(part.index, part.touched)))
    }

    /// Whether the policy should hear that the block was sent.
    pub fn knows(&self, block: &BlockRead) -> bool {
        block.parts().any(|part| self.get(block.file, part.index).is_some())
    }
}
