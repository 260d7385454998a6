//! Bounds on settings, the state store, the control socket and the stages of start and stop.

/// Real `spark-defaults.conf` files are a few KiB. This stops a wrong path, such as a device.
pub const PROPERTIES_FILE_BYTES_MAX: u64 = 4 << 20;
