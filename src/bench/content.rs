//! The bytes of the data files, as a function of where they are.
//!
//! Each page of each file is a window into one random pattern, at a start that is a hash of the
//! file and the page. Checking a reply is then a `memcmp` against memory that stays in the CPU's
//! cache, and bytes from another place, file or data set do not match.

use std::ops::Range;

const PAGE_BYTES: u64 = 4096;
const WINDOW_STARTS: usize = 256 << 10;

pub struct Content {
    pattern: Vec<u8>,
}

impl Content {
    /// Data sets with different names have unrelated bytes.
    pub fn new(name: &str) -> Self {
        let mut pattern = vec![0; WINDOW_STARTS + PAGE_BYTES as usize];
        fastrand::Rng::with_seed(crc32fast::hash(name.as_bytes()).into()).fill(&mut pattern);
        Self { pattern }
    }

    /// A range of a map's data file, a page or less at a time.
    pub fn slices(&self, map: usize, mut range: Range<u64>) -> impl Iterator<Item = &[u8]> {
        std::iter::from_fn(move || {
            let (page, within) = (range.start / PAGE_BYTES, range.start % PAGE_BYTES);
            let len = (PAGE_BYTES - within).min(range.end - range.start);
            range.start += len;
            let window = fastrand::Rng::with_seed((map as u64) << 40 | page).usize(..WINDOW_STARTS);
            (len > 0).then(|| &self.pattern[window + within as usize..][..len as usize])
        })
    }

    /// The position in `bytes` of the first that the file does not hold from `offset` on.
    pub fn first_wrong(&self, map: usize, offset: u64, bytes: &[u8]) -> Option<usize> {
        let mut at = 0;
        for expected in self.slices(map, offset..offset + bytes.len() as u64) {
            let received = &bytes[at..][..expected.len()];
            if received != expected {
                return received.iter().zip(expected).position(|(a, b)| a != b).map(|n| at + n);
            }
            at += expected.len();
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_right_bytes_in_the_right_place_pass() {
        let content = Content::new("a");
        let mut block = content.slices(7, 5000..15_000).collect::<Vec<_>>().concat();
        assert_eq!(content.first_wrong(7, 5000, &block), None);
        assert_eq!(content.first_wrong(7, 5100, &block[100..]), None);
        for (map, offset) in [(6, 5000), (7, 5001), (7, 5000 + PAGE_BYTES)] {
            assert!(content.first_wrong(map, offset, &block).is_some());
        }
        assert!(Content::new("b").first_wrong(7, 5000, &block).is_some());
        block[9999] ^= 1;
        assert_eq!(content.first_wrong(7, 5000, &block), Some(9999));
    }
}
