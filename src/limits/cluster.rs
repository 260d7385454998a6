//! Bounds on the commands that read many nodes, any of which may answer with anything.

use std::time::Duration;

use super::{KIB, MIB};

pub const NODES_MAX: usize = 10_000;
pub const NODES_FILE_BYTES_MAX: u64 = 4 << 20;

/// Nodes that are asked at once, if there are descriptors enough. A node that is down takes its
/// whole timeout, so all the nodes of a large cluster should be waited for together.
pub const NODES_AT_ONCE_MAX: usize = 1024;

/// For a node's whole answer, from the lookup of its name on, without its wait for other nodes.
pub const NODE_DEADLINE: Duration = Duration::from_secs(3);

/// The list of 10,000 applications takes 4 MiB.
pub const PAGE_BYTES_MAX: usize = 16 * MIB;

/// Only so many pages may grow past the small size at once, which bounds the memory for those that
/// are being read. What each page is parsed into is kept, within the bounds below.
pub const SMALL_PAGE_BYTES: usize = 128 * KIB;
pub const LARGE_PAGES_MAX: usize = 8;

/// The applications, disks or shuffles of a page.
pub const PAGE_ENTRIES_MAX: usize = 100_000;

/// A page's objects and arrays, and its commas. Three bytes of JSON can stand for 200 in memory, so
/// they are counted before it is parsed. A real page of the largest size has about this many.
pub const PAGE_CONTAINERS_MAX: usize = 250_000;
pub const PAGE_COMMAS_MAX: usize = 1_000_000;

/// Of one node's problems, and of any text that a node or a client chose, in a view of many nodes.
pub const NODE_PROBLEMS_SHOWN_MAX: usize = 5;
pub const TEXT_WIDTH_MAX: usize = 240;
