//! Bounds on metrics, logs and the operator's commands.

use std::time::Duration;

/// Applications with series of their own in `/metrics`. The rest share one, so that the number of
/// series does not depend on what clients send.
pub const APP_LABELS_MAX: usize = 20;

/// Of an application's id, in a label. Spark's own ids are under 40 characters.
pub const APP_LABEL_CHARS_MAX: usize = 128;

/// Log lines that wait for standard error. Later ones are dropped and counted.
pub const LOG_BACKLOG_BYTES_MAX: usize = 4 << 20;

/// For the last lines at exit, should nobody be reading standard error.
pub const LOG_FLUSH_DEADLINE: Duration = Duration::from_secs(2);

/// Warnings and errors of one kind in each [`LOG_WINDOW`]. The rest become one line with their count.
pub const LOG_REPEATS_MAX: u64 = 50;
pub const LOG_WINDOW: Duration = Duration::from_secs(10);

/// Kinds that are told apart by their cause within a window. Further ones are told apart by their
/// message alone.
pub const LOG_KINDS_MAX: usize = 256;
