//! The checksums that Spark records for each partition.

use std::os::unix::fs::FileExt;

use nix::sys::uio::pread;

use super::{Executor, ReadError, Segment, Shuffle, beneath};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Algorithm {
    Adler32,
    Crc32,
    Crc32c,
}

impl Algorithm {
    pub fn parse(name: &str) -> Option<Self> {
        [Self::Adler32, Self::Crc32, Self::Crc32c].into_iter().find(|known| known.name() == name)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Adler32 => "ADLER32",
            Self::Crc32 => "CRC32",
            Self::Crc32c => "CRC32C",
        }
    }

    pub fn file_name(self, shuffle_id: i32, map_id: i64) -> String {
        format!("shuffle_{shuffle_id}_{map_id}_0.checksum.{}", self.name())
    }

    /// The checksum of no bytes.
    pub fn initial(self) -> u32 {
        (self == Self::Adler32).into()
    }

    pub fn update(self, checksum: u32, bytes: &[u8]) -> u32 {
        match self {
            Self::Adler32 => {
                let mut adler = adler2::Adler32::from_checksum(checksum);
                adler.write_slice(bytes);
                adler.checksum()
            }
            Self::Crc32 => {
                let mut crc = crc32fast::Hasher::new_with_initial(checksum);
                crc.update(bytes);
                crc.finalize()
            }
            Self::Crc32c => crc32c::crc32c_append(checksum, bytes),
        }
    }

    /// Blocks. Continues `checksum` over the segment; `None` if it cannot be read to its end.
    pub fn update_from(self, mut checksum: u32, segment: &Segment) -> Option<u32> {
        let mut buffer = vec![0; 256 << 10];
        let mut offset = segment.range.start;
        while offset < segment.range.end {
            let len = (segment.range.end - offset).min(buffer.len() as u64) as usize;
            let read = pread(segment.file.as_deref()?, &mut buffer[..len], offset as i64);
            let read = read.ok().filter(|read| *read > 0)?;
            checksum = self.update(checksum, &buffer[..read]);
            offset += read as u64;
        }
        Some(checksum)
    }
}

impl Shuffle {
    /// Blocks on the disk that holds the checksum file `name`.
    pub fn recorded_checksum(
        &self,
        executor: &Executor,
        name: &str,
        reduce_id: u32,
    ) -> Result<i64, ReadError> {
        let path = executor.path_of(&name, &self.disks)?;
        let (file, _) = beneath::open_regular(&path)?;
        let mut entry = [0; 8];
        file.read_exact_at(&mut entry, u64::from(reduce_id) * 8)
            .map_err(|error| ReadError::of(&path, error))?;
        Ok(i64::from_be_bytes(entry))
    }
}
