//! Bounds on the commands that read many nodes, any of which may answer with anything.

use std::time::Duration;

use super::{KIB, MIB};

pub const NODES_MAX: usize = 10_000;
pub const NODES_FILE_BYTES_MAX: u64 = 4 << 20;

/// Nodes that are asked at once, if there are descriptors enough. A node that is down takes its
/// whole timeout, so all the nodes of a large cluster should be waited for together.
pub const NODES_AT_ONCE_MAX: usize = 1024;

/// For a node's whole answer, from the lookup of its name on.
pub const NODE_DEADLINE: Duration = Duration::from_secs(3);

/// The list of 10,000 applications takes 4 MiB.
pub const PAGE_BYTES_MAX: usize = 16 * MIB;

/// Only so many pages may grow past the small size at once, which bounds the memory for them all.
pub const SMALL_PAGE_BYTES: usize = 128 * KIB;
pub const LARGE_PAGES_MAX: usize = 8;

/// Entries in one list of a page. Three bytes of JSON can stand for 200 in memory.
pub const PAGE_ENTRIES_MAX: usize = 100_000;

/// Of one node's problems, and of any text that a node or a client chose, in a view of many nodes.
pub const NODE_PROBLEMS_SHOWN_MAX: usize = 5;
pub const TEXT_WIDTH_MAX: usize = 240;
