//! Reading an index file, and deciding whether it describes a given data file.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use super::index_cache::Index;
use super::{ReadError, Stamp, beneath};

/// How long files must have lain unchanged before they are taken for a pair.
///
/// Spark renames an index into place before its data file, so for a moment a new index lies beside
/// old data, possibly of the same length. Waiting out that moment is the only way to tell.
#[derive(Debug, Clone, Copy)]
pub struct Settling {
    /// For files that changed within this time of each other, as those of one commit do.
    pub together: Duration,
    /// For files that did not, where one may still be waiting for its partner.
    pub apart: Duration,
    /// The clock that change times come from.
    pub clock: fn() -> SystemTime,
}

impl Default for Settling {
    fn default() -> Self {
        let (together, apart) = (Duration::from_millis(20), Duration::from_secs(1));
        Self { together, apart, clock: SystemTime::now }
    }
}

impl Settling {
    /// For files that are never replaced.
    pub const NONE: Self =
        Self { together: Duration::ZERO, apart: Duration::ZERO, clock: SystemTime::now };

    fn is_over(&self, index: &Stamp, data: Option<&Stamp>) -> bool {
        let between = |a: i64, b: i64| Duration::from_nanos(a.abs_diff(b));
        let data_changed = data.map_or(index.changed_ns, |data| data.changed_ns);
        let together = between(index.changed_ns, data_changed) <= self.together;
        let now = (self.clock)().duration_since(UNIX_EPOCH).unwrap_or_default();
        let age = between(now.as_nanos() as i64, index.changed_ns.max(data_changed));
        age >= if together { self.together } else { self.apart }
    }
}

/// An open index whose last offset is the length of the data file that it was opened for.
pub struct IndexFile<'a> {
    path: &'a Path,
    file: File,
    entries: u64,
    data_len: u64,
}

impl<'a> IndexFile<'a> {
    /// `data` must have been taken before this call, and be confirmed after it. `None` stands for a
    /// data file that does not exist, which is in order when every partition is empty.
    pub fn open(
        path: &'a Path,
        data: Option<&Stamp>,
        settling: Settling,
    ) -> Result<Self, ReadError> {
        let (file, stamp) = beneath::open_regular(path)?;
        if !settling.is_over(&stamp, data) {
            return Err(ReadError::Unsettled);
        }
        let len = stamp.identity.len;
        let data_len = data.map_or(0, |data| data.identity.len);
        let index = Self { path, file, entries: len / 8, data_len };
        if len == 0 || len % 8 != 0 {
            return Err(index.damaged(format!("{len} bytes are not a list of offsets")));
        }
        Ok(index)
    }

    pub fn bytes(&self) -> u64 {
        self.entries * 8
    }

    fn damaged(&self, why: String) -> ReadError {
        ReadError::Damaged { path: self.path.into(), why }
    }

    fn read(&self, buffer: &mut [u8], offset: u64) -> Result<(), ReadError> {
        self.file.read_exact_at(buffer, offset).map_err(|error| ReadError::of(self.path, error))
    }

    fn entry(&self, at: u64) -> Result<u64, ReadError> {
        let mut entry = [0; 8];
        self.read(&mut entry, at * 8)?;
        Ok(u64::from_be_bytes(entry))
    }

    fn check_end(&self, last: u64) -> Result<(), ReadError> {
        if last == self.data_len {
            return Ok(());
        }
        Err(self.damaged(format!(
            "the index describes {last} bytes, but the data file has {}",
            self.data_len
        )))
    }

    fn disordered(&self) -> ReadError {
        self.damaged("its offsets do not rise from 0".into())
    }

    pub fn read_all(&self, data: &Stamp) -> Result<Index, ReadError> {
        let mut offsets = vec![[0; 8]; self.entries as usize].into_boxed_slice();
        self.read(offsets.as_flattened_mut(), 0)?;
        let values = offsets.iter().copied().map(u64::from_be_bytes);
        self.check_end(values.clone().next_back().unwrap_or(0))?;
        if offsets.first() != Some(&[0; 8]) || !values.is_sorted() {
            return Err(self.disordered());
        }
        Ok(Index { data: data.identity, offsets })
    }

    /// Reads one range alone, from an index that is not worth keeping or too large to keep.
    pub fn read_range(&self, partitions: Range<i32>) -> Result<Range<u64>, ReadError> {
        self.check_end(self.entry(self.entries - 1)?)?;
        let (start, end) = check_bounds(partitions, self.entries)?;
        let range = self.entry(start)?..self.entry(end)?;
        if range.start > range.end || range.end > self.data_len {
            return Err(self.disordered());
        }
        Ok(range)
    }
}

impl Index {
    pub fn range(&self, partitions: Range<i32>) -> Result<Range<u64>, ReadError> {
        let (start, end) = check_bounds(partitions, self.offsets.len() as u64)?;
        let offset = |at: u64| u64::from_be_bytes(self.offsets[at as usize]);
        Ok(offset(start)..offset(end))
    }
}

fn check_bounds(Range { start, end }: Range<i32>, entries: u64) -> Result<(u64, u64), ReadError> {
    match (u64::try_from(start), u64::try_from(end)) {
        (Ok(start), Ok(end)) if start <= end && end < entries => Ok((start, end)),
        _ => Err(ReadError::OutOfBounds { start, end, partitions: entries.saturating_sub(1) }),
    }
}
