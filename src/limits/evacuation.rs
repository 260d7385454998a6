//! Bounds on an evacuation, on the node that leaves and on its peers.

use std::time::Duration;

/// Whoever records a handshake can try secrets against it at leisure.
pub const PEER_SECRET_BYTES_MIN: usize = 16;

/// Peers that one evacuation asks. Further addresses are passed over.
pub const PEERS_MAX: usize = 32;

/// Executors that are copied at once, each to another peer. With few at a time, a deadline finds
/// most of them whole or untouched.
pub const TRANSFERS_MAX: usize = 3;

/// Batches of one executor under way, so that reading, sending and writing overlap.
pub const BATCHES_IN_FLIGHT: usize = 4;
/// A batch ends at this much data, at this many map outputs, or at this many bytes of indexes.
pub const BATCH_BYTES: u64 = 32 << 20;
pub const BATCH_MAPS: usize = 256;
pub const BATCH_INDEX_BYTES: u64 = 256 << 10;

/// Map outputs that a peer is asked about at once. The answer is within a connection's allowance.
pub const COMPARED_MAPS_MAX: usize = 1000;

/// An index or a checksum file, which travels in a message: a million partitions.
pub const INDEX_BYTES_MAX: u64 = (8 << 20) + 8;

/// Files of one executor, shared evenly by its directories. Each takes under 100 bytes while it is
/// listed.
pub const LISTED_FILES_MAX: usize = 1_000_000;

/// Map outputs that an evacuation keeps track of, at 48 bytes each, and one application's part.
pub const OUTPUTS_MAX: usize = 4_000_000;
pub const APP_OUTPUTS_MAX: usize = OUTPUTS_MAX / 4;

/// Shuffles that a driver says it still needs.
pub const SHUFFLES_MAX: usize = 100_000;

/// Batches that a peer pulls at once, each on a thread with up to 20 MiB. Further ones wait.
pub const PULLS_MAX: usize = 12;

/// What one turn on a disk's lane reads or writes for a copy.
pub const COPY_TURN_BYTES: usize = 2 << 20;

/// Executors that a peer holds for other nodes, whole or in part.
pub const ADOPTIONS_MAX: usize = 10_000;

/// How long a peer keeps a copy that no driver has taken up, so that a repetition can go on with it.
pub const UNFINISHED_COPY_AGE_MAX: Duration = Duration::from_secs(600);

/// A peer that leaves a ping unanswered for this long is given up for now.
pub const PEER_PATIENCE: Duration = Duration::from_secs(5);

/// A peer that answers pings has this long for any other request, and a second more for every
/// [`PEER_BYTES_PER_SECOND_MIN`] that it is to copy.
pub const PEER_REQUEST_PATIENCE: Duration = Duration::from_secs(30);
pub const PEER_BYTES_PER_SECOND_MIN: u64 = 1 << 20;

/// Failures in a row after which the next peer is asked. A takeover causes one or two.
pub const PEER_FAULTS_MAX: u8 = 4;

/// How long a peer that declined or failed is left alone.
pub const PEER_REST: Duration = Duration::from_secs(2);

/// How long an executor without files waits for a driver that may not have the jar, and for one
/// that is known to have it.
pub const UNKNOWN_DRIVER_PATIENCE: Duration = Duration::from_secs(3);
pub const KNOWN_DRIVER_PATIENCE: Duration = Duration::from_secs(15);

/// Executors that still run tasks are stopped this long before the deadline, or with a quarter of
/// the time left if that is later.
pub const HURRY_MARGIN: Duration = Duration::from_secs(20);

/// After the deadline, how long the drivers have to confirm what they were told.
pub const CONFIRMATION_PATIENCE: Duration = Duration::from_secs(5);

/// An executor asks its driver again after two seconds, so by then none is sent here.
pub const REDIRECT_LINGER: Duration = Duration::from_secs(3);
