//! How much each shuffle holds. Spark deletes a shuffle only once the driver has collected it as
//! garbage, so a long session may keep thousands.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::ops::AddAssign;

use serde::{Deserialize, Serialize};

use crate::limits::operations::SHUFFLES_COUNTED_MAX;

/// As JSON it is promised, like the other reports.
#[derive(Default, Serialize, Deserialize)]
pub struct ShufflesReport {
    /// Why some files could not be counted.
    pub problems: Vec<String>,
    /// The largest first.
    pub shuffles: Vec<ShuffleReport>,
    /// Of spills, of persisted blocks, and of the shuffles that the list has no room for.
    pub other_bytes: u64,
}

#[derive(Default, Clone, Serialize, Deserialize)]
pub struct ShuffleReport {
    pub app: String,
    pub shuffle_id: u32,
    #[serde(flatten)]
    pub files: ShuffleFiles,
}

#[derive(Default, Clone, Copy, Serialize, Deserialize)]
pub struct ShuffleFiles {
    pub held_bytes: u64,
    /// The part of them that push-based shuffle has merged.
    pub merged_bytes: u64,
    /// In seconds since the Unix epoch.
    pub last_write: u64,
}

impl AddAssign for ShuffleFiles {
    fn add_assign(&mut self, other: Self) {
        self.held_bytes = self.held_bytes.saturating_add(other.held_bytes);
        self.merged_bytes = self.merged_bytes.saturating_add(other.merged_bytes);
        self.last_write = self.last_write.max(other.last_write);
    }
}

/// By the application's key and the shuffle's id.
#[derive(Default)]
pub(super) struct Shuffles(HashMap<(u64, u32), ShuffleFiles>);

impl Shuffles {
    /// An application names its own files, so it must not push the others out with empty ones.
    pub fn add(&mut self, key: (u64, u32), files: ShuffleFiles) {
        if self.0.len() >= 2 * SHUFFLES_COUNTED_MAX {
            self.0 = std::mem::take(self).into_largest().into_iter().collect();
        }
        *self.0.entry(key).or_default() += files;
    }

    /// The largest first.
    pub fn into_largest(self) -> Vec<((u64, u32), ShuffleFiles)> {
        let mut all: Vec<_> = self.0.into_iter().collect();
        all.sort_unstable_by_key(|(key, files)| (Reverse(files.held_bytes), *key));
        all.truncate(SHUFFLES_COUNTED_MAX);
        all.shrink_to_fit();
        all
    }

    /// `last_write` is in seconds since the Unix epoch.
    pub fn add_file(&mut self, app: u64, name: &str, held_bytes: u64, last_write: u64) {
        if let Some((id, is_merged)) = shuffle_of(name) {
            let merged_bytes = if is_merged { held_bytes } else { 0 };
            self.add((app, id), ShuffleFiles { held_bytes, merged_bytes, last_write });
        }
    }
}

/// The shuffle that a file belongs to, and whether it is a merged file.
fn shuffle_of(name: &str) -> Option<(u32, bool)> {
    match name.split_once('_')? {
        ("shuffle", rest) => Some((rest.split('_').next()?.parse().ok()?, false)),
        // The application's id comes first, and may have underscores of its own.
        ("shuffleMerged", rest) => Some((rest.rsplit('_').nth(2)?.parse().ok()?, true)),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_files_name_tells_its_shuffle() {
        assert_eq!(shuffle_of("shuffle_7_12_0.checksum.ADLER32"), Some((7, false)));
        assert_eq!(shuffle_of("shuffleMerged_application_17_0003_7_0_5.meta"), Some((7, true)));
        for name in ["temp_shuffle_7", "rdd_7_0", "shuffle_-1_0_0.data", "shuffleMerged_7", ""] {
            assert_eq!(shuffle_of(name), None, "{name}");
        }
    }

    #[test]
    fn a_flood_of_small_shuffles_leaves_a_large_one_in_sight() {
        let of_size = |held_bytes| ShuffleFiles { held_bytes, ..ShuffleFiles::default() };
        let mut shuffles = Shuffles::default();
        for id in 0..5 * SHUFFLES_COUNTED_MAX as u32 {
            shuffles.add((1, id), of_size(1));
            shuffles.add((2, 0), of_size(2));
            assert!(shuffles.0.len() <= 2 * SHUFFLES_COUNTED_MAX);
        }
        let largest = shuffles.into_largest();
        assert_eq!(largest.len(), SHUFFLES_COUNTED_MAX);
        assert_eq!(largest[0].1.held_bytes, 10 * SHUFFLES_COUNTED_MAX as u64);
    }
}
