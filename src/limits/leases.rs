//! Bounds on the claims and leases of applications that use `faro-spark.jar`.

use std::time::Duration;

/// The longest lease. A crashed driver's files stay for this long.
pub const LEASE_SECONDS_MAX: u32 = 7 * 24 * 3600;

/// An executor's proof, which lists its directories. One for a dozen disks takes 2 KiB.
pub const PROOF_BYTES_MAX: u64 = 64 << 10;

/// The memory for all claims. A claim on one directory takes under 1 KiB.
pub const CLAIM_BYTES_MAX: usize = 64 << 20;

/// One tenant's part of that.
pub const TENANT_CLAIM_BYTES_MAX: usize = CLAIM_BYTES_MAX / 4;

/// What an application's first claim costs beyond the others: its lease and the longest secret,
/// both in memory and in the store's copy.
pub const LEASE_BYTES: usize = 2 * (CLAIMED_SECRET_BYTES_MAX + 1024);

/// Leases run down in steps of this. Time in which faro does not run is therefore not counted.
pub const LEASE_TICK: Duration = Duration::from_millis(250);

/// The pause after an ended application's files could not be deleted.
pub const LEASE_REMOVAL_RETRY: Duration = Duration::from_secs(10);

/// Entries of one disk that are looked at in a search for orphans, in its root and in each
/// directory there.
pub const ORPHAN_SEARCH_ENTRIES_MAX: usize = 10_000;

/// A secret that comes with a claim. Spark generates 64 characters.
pub const CLAIMED_SECRET_BYTES_MAX: usize = 4 << 10;
