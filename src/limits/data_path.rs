//! Batches, loops, lanes, indexes and read-ahead.

use std::time::Duration;

use super::{KIB, MIB};

// Batches

/// Blocks in one load, which spreads the cost of a send, and of a trip to a lane.
pub const BATCH_BLOCKS_MAX: usize = 128;
/// Bytes in one batch, and so the size of a pooled buffer, of a pipe and of the largest window.
pub const BATCH_BYTES_MAX: usize = MIB;
/// The smallest window.
pub const BATCH_BYTES_MIN: usize = 32 * KIB;
/// A reply up to this size is loaded whole, even if the window is smaller.
pub const WHOLE_REPLY_BYTES_MAX: u64 = 129 * 1024;
/// What a load costs its thread beyond its bytes, in bytes' worth of time.
pub const LOAD_COST_BYTES: u64 = 32 * 1024;
/// Batches whose blocks average less than this are copied: splicing them costs more.
pub const GATHER_BELOW_BYTES: u64 = 24 * 1024;
/// Blocks from this size go by `sendfile`, which saves the trip through a pipe.
pub const SENDFILE_FROM_BYTES: u64 = 512 * 1024;
/// Bytes in one `sendfile` job, so that a huge block does not keep a lane's thread.
pub const SENDFILE_JOB_BYTES_MAX: u64 = 8 << 20;
/// A loop sends this much of such a block on the word of three tries.
pub const SENDFILE_STRETCH_BYTES: u64 = 1 << 20;
/// How long a lane that is sending waits for room in the socket, before it gives that back.
pub const DRAIN_PATIENCE: Duration = Duration::from_millis(2);
/// Buffers in use, which the loops divide. Past its part, a loop's batches shrink to
/// `SCARCE_BUFFER_BYTES` rather than wait.
pub const BUFFER_BYTES_MAX: usize = 64 * MIB;
pub const SCARCE_BUFFER_BYTES: usize = 16 * KIB;
/// Pipes; fewer if descriptors are short. They take three quarters of the 64 MiB that Linux allows
/// an unprivileged user by default. Without a pipe, a batch is copied.
pub const PIPES_MAX: usize = 48;
/// Where that leaves a loop fewer than this, there are more pipes and smaller ones, down to the next.
pub const LOOP_PIPES_WANTED: usize = 4;
pub const PIPE_BYTES_MIN: usize = BATCH_BYTES_MAX / 4;
/// How long a reader that takes nothing keeps its prepared batches.
pub const STALL_PATIENCE: Duration = Duration::from_secs(1);

// Loops

/// Core loops.
pub const LOOPS_MAX: usize = 1024;
/// A loop that leaves a command unanswered for this long gets no new connections.
pub const LOOP_PATIENCE: Duration = Duration::from_secs(2);
/// Connections that a loop listens to in one round, and the bytes that it receives from them all.
pub const ROUND_CONNECTIONS_MAX: usize = 64;
pub const ROUND_RECEIVE_BYTES: usize = 256 * KIB;
/// What one round loads for an application that has the node to itself, and for one that has not.
pub const ROUND_BYTES: (u64, u64) = (1 << 20, 256 << 10);
/// What a connection's turn costs a loop beyond its bytes.
pub const TURN_COST_BYTES: u64 = 4 * 1024;
/// Entries in the loops' tables of blocks together, at about 150 bytes each, and the least for one.
pub const TABLE_ENTRIES: (usize, usize) = (64 * KIB, 4 * KIB);
/// Executors and applications that a loop remembers by name.
pub const RECENT_EXECUTORS_MAX: usize = 512;
/// How long a loop keeps from read-ahead which blocks it has sent, and leaves a closing socket alone.
pub const LOOP_TICK: Duration = Duration::from_millis(10);
/// A loop that has had nothing to do for this long goes to sleep in its runtime.
pub const LOOP_IDLE_AFTER: Duration = Duration::from_millis(100);
/// How often the watchdog looks at the loops. A round takes about a millisecond.
pub const WATCHDOG_INTERVAL: Duration = Duration::from_millis(20);
/// A thread that it finds blocked in the same errand so many times in a row has met a disk.
pub const WATCHDOG_LOOKS: u32 = 4;
/// An errand that ends after this long, and whose thread read and slept, has waited for a disk.
pub const SLOW_ERRAND: Duration = Duration::from_millis(20);
/// Threads that have lost their loop and still wait. A disk that stops one is kept from the others.
pub const STUCK_THREADS_MAX: usize = 1024;
/// Operations in one submission to a loop's ring, and completions that it holds.
pub const RING_ENTRIES: (u32, u32) = (256, 2048);
/// How often the applications' shares of the link are measured, while several are sending.
pub const LINK_PERIOD: Duration = Duration::from_millis(100);

// Lanes

/// A disk's lane has as many threads as there are loops, within these bounds, and some for control.
pub const LANE_THREADS_MIN: usize = 4;
pub const LANE_THREADS_MAX: usize = 32;
pub const LANE_CONTROL_THREADS: usize = 2;
/// One that counts, one that deletes, and one for short looks.
pub const LANE_UPKEEP_THREADS: usize = 3;
/// Loads of one connection that may go from disk to disk at once. Others go by way of its loop.
pub const TRAVELLING_LOADS_MAX: usize = 16;
/// How long a fenced disk may leave a read unanswered before its blocks fail.
pub const FENCE_PATIENCE: Duration = Duration::from_secs(2);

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
