//! Bounds on judging applications and deleting their files.

use std::time::Duration;

/// How often leases and terms are looked at. The table's clock moves in steps of about this.
pub const REVIEW_INTERVAL: Duration = Duration::from_millis(500);

/// An application that was fetched from this recently is removed only with `--force`.
pub const FETCH_SHOWS_LIFE_FOR: Duration = Duration::from_secs(60);

/// How long a report counts: the NodeManager's, which comes every second, and the node marker's.
pub const YARN_REPORT_LASTS: Duration = Duration::from_secs(10);
pub const POD_REPORT_LASTS: Duration = Duration::from_secs(120);

/// A disk deletes for this long at a time, and `faro apps remove` waits as long before it asks again.
pub const REMOVAL_SLICE: Duration = Duration::from_secs(5);

/// For a disk to finish such a slice. After it, the disk counts as not answering.
pub const REMOVAL_DEADLINE: Duration = Duration::from_secs(20);

/// The longest pause after a directory could not be deleted.
pub const REMOVAL_RETRY: Duration = Duration::from_secs(10);

/// Directories that one job on a disk looks for, and executors that one commit changes.
pub const LOOKS_PER_JOB_MAX: usize = 256;

/// For such a job, and for a look at the host's processes.
pub const LOOK_DEADLINE: Duration = Duration::from_secs(5);

/// Ended executors whose directories are walked in one round.
pub const SWEEPS_PER_ROUND_MAX: usize = 256;

/// So many registrations, or a quarter of all, bring the next look at the directories forward.
pub const BURST_EXECUTORS_MIN: u64 = 128;

/// Executors whose directories are all gone are remembered in case those come back: some 1,300 with
/// 12 disks each. Past this, or an eighth of the registrations' budget, the oldest are forgotten.
pub const ABSENT_EXECUTORS_BYTES_MAX: usize = 4 << 20;

/// How long they are remembered at most.
pub const ABSENT_EXECUTOR_AGE_MAX: Duration = Duration::from_secs(24 * 60 * 60);

/// Directories without a record that faro keeps track of on one disk, and of one tenant there.
/// Further ones are found as these go.
pub const STRAYS_MAX: usize = 500;
pub const TENANT_STRAYS_MAX: usize = 50;

/// Directories that processes other than executors are found to have open.
pub const OPEN_DIRS_MAX: usize = 10_000;

/// Applications whose files `faro status` names as left over, and that it lists as not alive.
pub const PROBLEMS_SHOWN_MAX: usize = 5;
pub const VERDICTS_SHOWN_MAX: usize = 20;

/// For a Master's page, which takes under 1 KiB for each Worker and each application.
pub const MASTER_DEADLINE: Duration = Duration::from_secs(10);
pub const MASTER_PAGE_BYTES_MAX: usize = 16 << 20;

/// The list of live applications. A cluster's ids take a few hundred KiB, or some MiB inside JSON.
pub const LIVE_LIST_BYTES_MAX: u64 = 64 << 20;

/// How far ahead of this host's clock the list's modification time may be.
pub const LIVE_LIST_SKEW_MAX: Duration = Duration::from_secs(5);
