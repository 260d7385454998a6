//! Bounds on the claims and leases of applications that use `faro-spark.jar`.

/// The longest lease. A crashed driver's files stay for this long.
pub const LEASE_SECONDS_MAX: u32 = 7 * 24 * 3600;

/// An executor's proof, which lists its directories. One for a dozen disks takes 2 KiB.
pub const PROOF_BYTES_MAX: u64 = 64 << 10;

/// What an application's first claim costs beyond the others: its lease and the longest secret,
/// both in memory and in the store's copy.
pub const LEASE_BYTES: usize = 2 * (CLAIMED_SECRET_BYTES_MAX + 1024);

/// A secret that comes with a claim. Spark generates 64 characters.
pub const CLAIMED_SECRET_BYTES_MAX: usize = 4 << 10;
