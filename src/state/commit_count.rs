//! The number of commits, kept beside the store as well as in it.
//!
//! SQLite takes a damaged frame for the end of its log, and drops the later commits without a word.
//! A deleted file, or an older copy, looks just as healthy. Only a count that is kept elsewhere can
//! tell. It is written after each commit and not synced, so a loss of power can only leave it
//! behind, which raises no alarm.

use std::fs::File;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;

const FILE_NAME: &str = "state.commits";

/// Zero for a store that was never counted. It wraps around, as it must fit SQLite's header.
#[derive(Clone, Copy, Default)]
pub struct CommitCount(pub i32);

impl CommitCount {
    /// The field of SQLite's header that holds it. A release that does not count leaves it alone.
    pub const PRAGMA: &str = "application_id";

    /// The count beside the store in `dir`. It is followed by its complement, to show damage.
    pub fn read(dir: &Path) -> Self {
        let mut bytes = [0; 8];
        let _ = File::open(dir.join(FILE_NAME)).and_then(|file| file.read_exact_at(&mut bytes, 0));
        let both = i64::from_be_bytes(bytes);
        let (count, complement) = ((both >> 32) as i32, both as i32);
        Self(if count == !complement { count } else { 0 })
    }

    /// A failure leaves the count behind, which costs only the alarm.
    pub fn write(self, dir: &Path) {
        let bytes = [self.0.to_be_bytes(), (!self.0).to_be_bytes()].concat();
        let mut options = File::options();
        let file = options.write(true).create(true).truncate(false).mode(0o600);
        let _ = file.open(dir.join(FILE_NAME)).and_then(|file| file.write_all_at(&bytes, 0));
    }

    pub fn next(self) -> Self {
        Self(if self.0 == -1 { 1 } else { self.0.wrapping_add(1) })
    }

    /// Whether a store with the count `stored` lacks commits that this one has seen.
    pub fn is_ahead_of(self, stored: Self) -> bool {
        self.0 != 0 && (stored.0 == 0 || self.0.wrapping_sub(stored.0) > 0)
    }
}
