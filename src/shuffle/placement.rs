//! Where Spark's block manager puts a file: a function of the file's name alone.

use std::fmt;
use std::fmt::{Display, Write};
use std::path::{Path, PathBuf};

use crate::wire::BlockId;

/// A file that faro serves. Names are rebuilt from numbers, never taken from a client's text.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum FileName {
    Data {
        shuffle_id: i32,
        map_id: i64,
    },
    Index {
        shuffle_id: i32,
        map_id: i64,
    },
    Rdd {
        rdd_id: i32,
        split: i32,
    },
    /// It prints as the end of its name. The start is its executor's `file_prefix`.
    Merged {
        shuffle_id: i32,
        merge_id: i32,
        reduce_id: i32,
        part: MergedPart,
    },
}

/// The three files of a merged partition.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum MergedPart {
    Data,
    Index,
    Meta,
}

impl Display for FileName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Data { shuffle_id, map_id } => write!(f, "shuffle_{shuffle_id}_{map_id}_0.data"),
            Self::Index { shuffle_id, map_id } => {
                write!(f, "shuffle_{shuffle_id}_{map_id}_0.index")
            }
            Self::Rdd { rdd_id, split } => write!(f, "rdd_{rdd_id}_{split}"),
            Self::Merged { shuffle_id, merge_id, reduce_id, part } => {
                let extension = ["data", "index", "meta"][*part as usize];
                write!(f, "_{shuffle_id}_{merge_id}_{reduce_id}.{extension}")
            }
        }
    }
}

impl FileName {
    pub fn parse(name: &str) -> Option<Self> {
        let (stem, extension) = name.split_once('.').unwrap_or((name, ""));
        match (stem.parse().ok()?, extension) {
            (BlockId::Shuffle { shuffle_id, map_id, reduce_id: 0 }, "data") => {
                Some(Self::Data { shuffle_id, map_id })
            }
            (BlockId::Shuffle { shuffle_id, map_id, reduce_id: 0 }, "index") => {
                Some(Self::Index { shuffle_id, map_id })
            }
            (BlockId::Rdd { rdd_id, split }, "") => Some(Self::Rdd { rdd_id, split }),
            _ => None,
        }
    }
}

/// One of an executor's directories, and a sub-directory of it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Placement {
    pub dir: usize,
    pub sub_dir: u32,
}

impl Placement {
    /// Both counts must be positive.
    pub fn of(name: &impl Display, dirs: usize, sub_dirs: u32) -> Self {
        let hash = java_hash(name).checked_abs().unwrap_or(0) as usize;
        Self { dir: hash % dirs, sub_dir: (hash / dirs) as u32 % sub_dirs }
    }

    /// The file's path, given the directory that `self.dir` chose.
    pub fn path(self, dir: &Path, name: &impl Display) -> PathBuf {
        dir.join(format!("{:02x}/{name}", self.sub_dir))
    }
}

/// Java's `String.hashCode`, computed as the name is formatted so that nothing is allocated.
pub fn java_hash(name: &impl Display) -> i32 {
    struct Hash(i32);
    impl Write for Hash {
        fn write_str(&mut self, text: &str) -> fmt::Result {
            for unit in text.encode_utf16() {
                self.0 = self.0.wrapping_mul(31).wrapping_add(unit.into());
            }
            Ok(())
        }
    }
    let mut hash = Hash(0);
    let _ = write!(hash, "{name}");
    hash.0
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct DiskId(pub(super) u16);

impl DiskId {
    pub fn index(self) -> usize {
        self.0.into()
    }
}
