//! Bounds on settings, the state store, the control socket and the stages of start and stop.

use std::time::Duration;

/// Real `spark-defaults.conf` files are a few KiB. This stops a wrong path, such as a device.
pub const PROPERTIES_FILE_BYTES_MAX: u64 = 4 << 20;

/// How long a reply waits for its record to be durable. Spark gives a registration 5 s, and an
/// executor that is refused does not start, so after this faro answers from memory.
pub const STORE_WAIT_MAX: Duration = Duration::from_secs(1);

/// The pause between attempts to write to a store that fails.
pub const STORE_RETRY_INTERVAL: Duration = Duration::from_secs(1);

/// Changes that wait for a full or hung disk, or for a successor: some 200,000 registrations.
/// Later ones stay in memory only, and faro reports itself degraded.
pub const STORE_BACKLOG_BYTES_MAX: usize = 128 << 20;

/// Damaged stores that are kept for inspection. The newest replaces the last.
pub const DAMAGED_STORES_MAX: u32 = 8;
