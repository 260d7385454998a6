//! The copying's turns on the disks.

use crate::engine::{Engine, crash_point};
use crate::lanes::{Class, IfFenced, Work};
use crate::shuffle::{DiskId, ReadError, Shuffle};

/// All copying together gets one application's share of a disk. No application has this key.
const COPYING: Work =
    Work { if_fenced: IfFenced::Refuse, ..Work::asked(Class::Data { app: u64::MAX }) };

/// What a turn counts for at least, since opening a file takes a disk's time too.
const TURN_BYTES_MIN: u64 = 16 << 10;

/// Runs a job that reads or writes about `bytes`.
pub(super) async fn copy_on<T: Send + 'static>(
    engine: &Engine,
    disk: DiskId,
    bytes: u64,
    job: impl FnOnce(&Shuffle) -> Result<T, ReadError> + Send + 'static,
) -> Result<T, ReadError> {
    let (shared, work) = (engine.shared(), Work { bytes: bytes.max(TURN_BYTES_MIN), ..COPYING });
    let shuffle = shared.shuffle().clone();
    let result = shared.lanes.run(disk, work, move || job(&shuffle)).await;
    crash_point();
    if matches!(result, Err(ReadError::Scarce)) {
        shared.shed();
    }
    result
}
