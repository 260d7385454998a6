//! Bounds on the commands that read many nodes, any of which may answer with anything.

use std::time::Duration;

use super::MIB;

/// All are asked at once, if there are descriptors enough, so that those that are down cost one
/// timeout together.
pub const NODES_MAX: usize = 10_000;
pub const NODES_FILE_BYTES_MAX: usize = 4 * MIB;

/// For a node's whole answer, from the lookup of its name on, without its wait for other nodes.
pub const NODE_DEADLINE: Duration = Duration::from_secs(3);

/// The list of 10,000 applications takes 4 MiB.
pub const PAGE_BYTES_MAX: usize = 16 * MIB;

/// All the pages that are being read. What each is parsed into is kept, within the bounds below.
pub const PAGES_BYTES_MAX: usize = 128 * MIB;

/// Three bytes of JSON can stand for 24 in memory, so a page's values are counted before it is
/// parsed. A real page of the largest size has about this many.
pub const PAGE_COMMAS_MAX: usize = 1_000_000;

/// Of one node's problems, and of any text that a node or a client chose, in a view of many nodes.
pub const NODE_PROBLEMS_SHOWN_MAX: usize = 5;
pub const TEXT_WIDTH_MAX: usize = 240;
