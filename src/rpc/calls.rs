//! Control requests that need a disk or the state store.

use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::join_all;

use super::{Shared, merge, plugin};
use crate::connection::{Call, CallOutcome, Failure};
use crate::lanes::{Class, Lanes};
use crate::limits::{FENCE_PATIENCE, RETRY_DELAY, SENDFILE_JOB_BYTES_MAX};
use crate::shuffle::checksum::Algorithm;
use crate::shuffle::{Block, Disk, DiskId, Executor, Locator, Lookup, ReadError, Segment, Shuffle};
use crate::wire::{CorruptionCause, DiagnoseCorruption, Message, Names};

/// Deletions in one job, so that a long list does not keep the lane's control threads.
const REMOVALS_PER_JOB: usize = 64;

pub async fn run(shared: &Arc<Shared>, call: Call) -> CallOutcome {
    let reply = match call {
        Call::Register(executor) => return save(shared, &executor).await,
        Call::Merge(call) => return merge::run(shared, call).await,
        Call::Claim(dir) => {
            return plugin::claim(shared, dir).await.unwrap_or_else(CallOutcome::Failed);
        }
        Call::EndLease(app_id) => return plugin::end(shared, app_id).await,
        Call::Evacuation(call) => return shared.mailbox.ask(call).await,
        Call::Remove(executor, names) => remove(shared, executor, names).await,
        Call::Diagnose(executor, request) => {
            diagnose(shared, executor, request).await.map(Message::CorruptionCause)
        }
    };
    reply.map_or_else(CallOutcome::Failed, |reply| CallOutcome::Reply(reply.encode()))
}

async fn save(shared: &Arc<Shared>, executor: &Executor) -> CallOutcome {
    let is_saved = shared.store.save_executor(&executor.registration).await.is_ok();
    if is_saved && merge::save_merger(shared, &executor.app.id).await.is_ok() {
        CallOutcome::Reply(Bytes::new())
    } else {
        CallOutcome::ForSuccessor
    }
}

/// Runs `job` on the disk's lane, again and again while it meets trouble that passes.
pub(super) async fn on_disk<T: Send + 'static>(
    shared: &Shared,
    disk: DiskId,
    class: Class,
    job: impl Fn(&Shuffle) -> Result<T, ReadError> + Clone + Send + 'static,
) -> Result<T, ReadError> {
    loop {
        let shuffle = shared.shuffle().clone();
        let job = job.clone();
        let on = &shared.shuffle().disks[disk];
        match run_once(&shared.lanes, on, class, move || job(&shuffle)).await? {
            Err(ReadError::Scarce) => shared.shed(),
            result => return result,
        }
        tokio::time::sleep(RETRY_DELAY).await;
    }
}

/// A job that panics would panic again, so that is an error that does not pass.
async fn run_once<T: Send + 'static>(
    lanes: &Lanes,
    disk: &Disk,
    class: Class,
    job: impl FnOnce() -> T + Send + 'static,
) -> Result<T, ReadError> {
    let lost = || ReadError::Io {
        path: disk.path().into(),
        cause: "the work panicked, or faro is stopping".into(),
    };
    unless_fenced(disk, lanes.run(disk.id(), class, job)).await?.ok_or_else(lost)
}

/// Gives up on `work` once its disk is fenced and has left it unfinished for a while.
async fn unless_fenced<T>(disk: &Disk, work: impl Future<Output = T>) -> Result<T, ReadError> {
    let mut work = pin!(work);
    loop {
        match tokio::time::timeout(FENCE_PATIENCE, &mut work).await {
            Ok(result) => return Ok(result),
            Err(_) if disk.is_fenced() => return Err(ReadError::Fenced(disk.path().into())),
            Err(_) => {}
        }
    }
}

async fn remove(
    shared: &Shared,
    executor: Arc<Executor>,
    names: Names,
) -> Result<Message, Failure> {
    let mut by_disk = BTreeMap::<_, Names>::new();
    for name in names.iter().filter(|name| Shuffle::is_removable(name)) {
        by_disk.entry(executor.disk_of(&name)).or_default().push(&name);
    }
    drop(names);
    let removals = by_disk.iter().map(|(disk, names)| remove_on(shared, *disk, &executor, names));
    let counts: Result<Vec<_>, _> = join_all(removals).await.into_iter().collect();
    Ok(Message::BlocksRemoved { count: counts?.iter().sum() })
}

/// Deletes what it can, and returns how many. A lack of permission is an error, since a count would
/// hide from the operator that space is not coming back.
async fn remove_on(
    shared: &Shared,
    disk: DiskId,
    executor: &Arc<Executor>,
    names: &Names,
) -> Result<i32, ReadError> {
    let (mut rest, mut count, mut denied, mut failed) = (names.iter(), 0, None, None);
    loop {
        let some: Arc<Names> = Arc::new(rest.clone().take(REMOVALS_PER_JOB).collect());
        if some.count() == 0 {
            break;
        }
        let executor = executor.clone();
        let job = move |shuffle: &Shuffle| {
            let removals = some.iter().map(|name| shuffle.remove_file(&executor, &name));
            let done: Vec<_> =
                removals.take_while(|r| !matches!(r, Err(ReadError::Scarce))).collect();
            shuffle.disks[disk].files.close_unused();
            if done.is_empty() { Err(ReadError::Scarce) } else { Ok(done) }
        };
        let done = on_disk(shared, disk, Class::Control, job).await;
        let Ok(done) = done.map_err(|error| failed = Some(error)) else { break };
        for (result, _name) in done.into_iter().zip(&mut rest) {
            match result {
                Ok(()) => count += 1,
                Err(ReadError::Missing(_)) => {}
                Err(error @ ReadError::Denied { .. }) => denied = Some(error),
                Err(error) => failed = Some(error),
            }
        }
    }
    if let Some(error) = failed {
        tracing::warn!(error = ?error.to_string(), "a block was not removed");
    }
    denied.map_or(Ok(count), Err)
}

async fn diagnose(
    shared: &Shared,
    executor: Arc<Executor>,
    request: DiagnoseCorruption,
) -> Result<CorruptionCause, Failure> {
    let DiagnoseCorruption { shuffle_id, map_id, reduce_id, .. } = request;
    let block = Block::Map { shuffle_id, map_id, start: reduce_id, end: reduce_id.wrapping_add(1) };
    let segment = locate(shared, &executor, block).await?;
    let Some(algorithm) = Algorithm::parse(&request.algorithm) else {
        return Ok(CorruptionCause::UnsupportedAlgorithm);
    };
    let Some(segment) = segment else { return Ok(CorruptionCause::Unknown) };

    let (name, writer) = (algorithm.file_name(shuffle_id, map_id), executor.clone());
    let disk = executor.disk_of(&name);
    let read = move |shuffle: &Shuffle| shuffle.recorded_checksum(&writer, &name, reduce_id as u32);
    let Ok(recorded) = on_disk(shared, disk, Class::Control, read).await else {
        return Ok(CorruptionCause::Unknown);
    };
    Ok(match checksum(shared, &executor, block, algorithm, segment).await {
        None => CorruptionCause::Unknown,
        Some(stored) if i64::from(stored) != recorded => CorruptionCause::Disk,
        Some(_) if request.checksum != recorded => CorruptionCause::Network,
        Some(_) => CorruptionCause::ChecksumVerified,
    })
}

/// Trouble with the index is an error; a data file that cannot be read is `None`.
async fn locate(
    shared: &Shared,
    executor: &Arc<Executor>,
    block: Block,
) -> Result<Option<Segment>, ReadError> {
    let mut lookup = Lookup::Fresh;
    loop {
        let (disk, executor) = (lookup.disk(executor, block), executor.clone());
        let step = move |shuffle: &Shuffle| {
            let mut lookup = lookup.clone();
            match Locator::new(shuffle, disk).locate(&executor, block, &mut lookup) {
                Err(ReadError::Scarce) => Err(ReadError::Scarce),
                located => Ok((located, lookup)),
            }
        };
        lookup = match on_disk(shared, disk, Class::Control, step).await? {
            (Ok(Some(segment)), _) => return Ok(Some(segment)),
            (Ok(None), next) => next,
            (Err(ReadError::Unsettled), _) => {
                tokio::time::sleep(RETRY_DELAY).await;
                Lookup::Fresh
            }
            (Err(error @ ReadError::OutOfBounds { .. }), _)
            | (Err(error), Lookup::NeedsIndex { .. }) => {
                return Err(error);
            }
            (Err(_), _) => return Ok(None),
        };
    }
}

/// Reads the block in the application's own share of the disk, since it may be gigabytes.
async fn checksum(
    shared: &Shared,
    executor: &Executor,
    block: Block,
    algorithm: Algorithm,
    Segment { file, range }: Segment,
) -> Option<u32> {
    let (disk, class) =
        (executor.disk_of(&block.data_file()), Class::Data { app: executor.app.key });
    let mut checksum = algorithm.initial();
    for start in range.clone().step_by(SENDFILE_JOB_BYTES_MAX as usize) {
        let end = range.end.min(start + SENDFILE_JOB_BYTES_MAX);
        let slice = Segment { file: file.clone(), range: start..end };
        let job = move || algorithm.update_from(checksum, &slice);
        let running = shared.lanes.submit(disk, class, job);
        let (updated, mut permit) =
            unless_fenced(&shared.shuffle().disks[disk], running).await.ok()?.ok()?;
        permit.bytes = end - start;
        checksum = updated?;
    }
    Some(checksum)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::shuffle::ShuffleOptions;

    #[tokio::test]
    async fn a_job_that_panics_fails_its_request_and_spares_the_lane() {
        let roots = vec![std::env::temp_dir()];
        let disks = Shuffle::new(ShuffleOptions { roots, index_cache_bytes: 0 }).disks.clone();
        let (lanes, disk) = (Lanes::new(disks.clone(), 1), disks.iter().next().unwrap());
        let lost = run_once::<()>(&lanes, disk, Class::Control, || panic!("on purpose")).await;
        assert!(lost.unwrap_err().to_string().contains("panicked"));
        assert_eq!(run_once(&lanes, disk, Class::Control, || 7).await.unwrap(), 7);
    }
}
