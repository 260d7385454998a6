//! Bounds of the merger. A push that would pass one is shed, which is always safe: its reducer
//! fetches that block from the executor that wrote it.

use std::time::Duration;

use super::{KIB, MIB};

/// One pushed block. Spark pushes none above `spark.shuffle.push.maxBlockSizeToPush`, 1 MiB.
pub const BLOCK_BYTES_MAX: u64 = 16 << 20;
/// Blocks received and not yet written.
pub const BUFFER_BYTES_MAX: usize = 512 * MIB;
/// One disk's queue may take one part in this many, so that one that hangs leaves room for the others.
pub const DISK_BUFFER_FRACTION: usize = 4;
/// How far one connection reads ahead of the disks. Past this, reading pauses.
pub const CONNECTION_BUFFER_BYTES_MAX: usize = MIB;
/// Blocks in one trip to a disk's lane, which spreads that trip's cost.
pub const JOB_BYTES: usize = 512 * KIB;
/// How long a write may pause its connection's reading, which other requests wait behind.
pub const PAUSE_MAX: Duration = Duration::from_millis(250);
/// How long pushes wait for a disk before they are answered as shed.
pub const WRITE_DEADLINE: Duration = Duration::from_secs(10);

/// Partitions that are being merged. Their files are only cached, as those of reads are.
pub const OPEN_PARTITIONS_MAX: usize = 1 << 20;
/// Their bitmaps and offsets, and the marks of finalized shuffles.
pub const STATE_BYTES_MAX: usize = 1024 * MIB;
/// A meta file, which is sent as one reply. A partition stops growing at half of this, some 200 GiB
/// of 2 MiB chunks. A peer that has left this much unread is refused further ones.
pub const META_BYTES_MAX: usize = 4 * MIB;
/// An application id that leaves room, in a file name of 255 bytes, for the rest of the name.
pub const APP_ID_BYTES_MAX: usize = 180;

/// Files in one job of a finalization, so that it does not keep a lane's control thread.
pub const FINALIZE_JOB_FILES_MAX: usize = 64;
/// A disk that takes longer for one such job is left out. The driver waits 10 s for the reply.
pub const FINALIZE_JOB_DEADLINE: Duration = Duration::from_secs(4);
/// How long a takeover waits for writes to merged files. One that is stuck on its disk for longer
/// cannot change a file that the successor reports.
pub const WRITERS_DEADLINE: Duration = Duration::from_secs(2);
