//! Bounds in the wire client and the bench.

/// A reply that must be held whole, which block data never is. The longest real ones are stack
/// traces and the directories of a host's executors, some tens of KiB.
pub const REPLY_FRAME_BYTES_MAX: usize = 16 << 20;

/// One read from a socket, and so one piece of a block: few system calls, yet within a CPU's cache.
pub const READ_BYTES: usize = 256 << 10;

/// The receive buffer of a reader with a limited rate. Left to grow, it would hide the reader's pace
/// from the service.
pub const PACED_SOCKET_BYTES: usize = 128 << 10;

/// Pieces that wait for the reader of one fetch, 16 MiB at most. Then the socket is left unread.
pub const QUEUED_PIECES_MAX: usize = 64;

/// Blocks named in one request, which keeps its frame to a few MiB. A longer fetch makes several.
pub const BLOCKS_PER_REQUEST_MAX: usize = 100_000;

/// Connections of one client: more than a host has ports for is a typing error.
pub const CONNECTIONS_MAX: usize = 65_535;

/// What an error quotes of a service's text. Spark's service sends whole stack traces.
pub const QUOTED_CHARS_MAX: usize = 500;

/// Blocks in the bench's data set. It keeps an offset for each, so this is 256 MiB.
pub const BENCH_BLOCKS_MAX: u64 = 32 << 20;

/// Map outputs in the bench's data set, two files each: ten times a very large executor's.
pub const BENCH_MAPS_MAX: u64 = 1_000_000;

/// Fetches that the bench has in flight, a few KiB of its memory each.
pub const BENCH_STREAMS_MAX: u64 = 1_000_000;

/// Fetches a second that the bench can be asked for. One thread paces them.
pub const BENCH_RATE_MAX: u64 = 1_000_000;

/// A latency log to plot. A day of one-second intervals takes about 100 MiB.
pub const BENCH_LOG_BYTES_MAX: u64 = 1 << 30;
