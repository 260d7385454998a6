//! Batches, lanes, rings, indexes and read-ahead.

use std::time::Duration;

use super::{KIB, MIB};

// Batches

/// Blocks in one load, which spreads the cost of its trip to a lane.
pub const BATCH_BLOCKS_MAX: usize = 128;
/// Bytes in one batch, and so the size of a pooled buffer, of a pipe and of the largest window.
pub const BATCH_BYTES_MAX: usize = MIB;
/// The smallest window.
pub const BATCH_BYTES_MIN: usize = 32 * KIB;
/// A reply up to this size is loaded whole, even if the window is smaller.
pub const WHOLE_REPLY_BYTES_MAX: u64 = 129 * 1024;
/// What a load costs its lane beyond its bytes, in bytes' worth of time.
pub const LOAD_COST_BYTES: u64 = 32 * 1024;
/// Batches whose blocks average less than this are copied: splicing them costs more.
pub const GATHER_BELOW_BYTES: u64 = 24 * 1024;
/// Blocks from this size go by `sendfile`, which saves the trip through a pipe.
pub const SENDFILE_FROM_BYTES: u64 = 512 * 1024;
/// Bytes in one `sendfile` job, so that a huge block does not keep a lane's thread.
pub const SENDFILE_JOB_BYTES_MAX: u64 = 8 << 20;
/// Buffers in use. Past this, batches shrink to `SCARCE_BUFFER_BYTES` rather than wait.
pub const BUFFER_BYTES_MAX: usize = 64 * MIB;
pub const SCARCE_BUFFER_BYTES: usize = 16 * KIB;
/// Pipes; fewer if descriptors are short. They take three quarters of the 64 MiB that Linux allows
/// an unprivileged user by default. Without a pipe, a batch is copied.
pub const PIPES_MAX: usize = 48;
/// How long a reader that takes nothing keeps its prepared batches.
pub const STALL_PATIENCE: Duration = Duration::from_secs(1);

// Threads

/// Core loops.
pub const LOOPS_MAX: usize = 1024;
/// A loop that leaves a command unanswered for this long gets no new connections.
pub const LOOP_PATIENCE: Duration = Duration::from_secs(2);
/// A disk's lane has as many threads as there are loops, within these bounds, and some for control.
pub const LANE_THREADS_MIN: usize = 4;
pub const LANE_THREADS_MAX: usize = 32;
pub const LANE_CONTROL_THREADS: usize = 2;
/// One that counts, one that deletes, and one for short looks.
pub const LANE_UPKEEP_THREADS: usize = 3;
/// A load from the cache takes under a millisecond. One that has run this long has met a disk.
pub const CACHE_LANE_PATIENCE: Duration = Duration::from_millis(100);
/// Threads of the cache lane that are replaced. A disk that stops one is kept from the others.
pub const STUCK_THREADS_MAX: usize = 1024;
/// How long a fenced disk may leave a read unanswered before its blocks fail.
pub const FENCE_PATIENCE: Duration = Duration::from_secs(2);

// Rings

/// Splices on one loop's ring. A full queue would cut a linked chain in two, so none are ever added
/// past it; the lane fills the pipe instead.
pub const RING_ENTRIES: u32 = 1024;
const _: () = assert!(2 * BATCH_BLOCKS_MAX < RING_ENTRIES as usize);
/// Reads in one submission to a thread's own ring.
pub const INLINE_RING_ENTRIES: u32 = BATCH_BLOCKS_MAX as u32;

// Indexes

/// An index up to 64 KiB is read and cached whole.
pub const WHOLE_INDEX_ENTRIES_MAX: u32 = 8192;
/// A wider one is read a page at a time, which costs about what one entry would.
pub const INDEX_SLICE_ENTRIES: u32 = 512;
/// How far back a wide index is read to tell leading empty partitions from lost pages: 4 MiB.
pub const INDEX_ZEROS_CHECKED_MAX: u32 = 1 << 19;
/// Indexes that are watched for a second because their times stay fresh, at about 100 bytes each.
pub const WATCHED_PAIRS_MAX: usize = 8 * KIB;
/// Each look at one reads it whole. A wider one, of 250,000 partitions, is judged by its times.
pub const WATCHED_INDEX_BYTES_MAX: u64 = 2 << 20;

// Read-ahead

/// What one load may ask of its disk at once, with each seek counted as half of a window.
pub const PREFETCH_BYTES_MAX: u64 = 8 << 20;
/// The largest window is what the device reads in one request, within these bounds.
pub const READ_AHEAD_WINDOW_BYTES: (u64, u64) = (256 << 10, 1 << 20);
/// Files and window-sized regions that are remembered, at about 100 bytes each.
pub const READ_AHEAD_REGIONS_MAX: usize = 128 * KIB;
/// A read, and a shuffle that has not missed, are forgotten after this many `SWEEP_INTERVAL`s.
pub const READ_AHEAD_IDLE_TICKS: u64 = 150;
