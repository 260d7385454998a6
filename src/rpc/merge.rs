//! Carries the merger's work to the disks' lanes and to the state store.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::time::Instant;

use futures_util::future::join_all;

use super::{Shared, uncancellable};
use crate::connection::{CallOutcome, Failure, MergeCall, Push};
use crate::lanes::{Class, IfFenced, Work};
use crate::limits::push::{FINALIZE_JOB_DEADLINE, FINALIZE_JOB_FILES_MAX, WRITE_DEADLINE};
use crate::metrics::PushOutcome;
use crate::shuffle::merge::{AppMerger, Finalizing, Sealed};
use crate::shuffle::placement::{FileName, MergedPart};
use crate::shuffle::{DiskId, ReadError, Shuffle};
use crate::state::{Change, StoreClosed};
use crate::wire::{Message, PushMessage};

pub async fn run(shared: &Arc<Shared>, call: MergeCall) -> CallOutcome {
    // A change of phase goes on to its end, even if its connection closes.
    let change = match call {
        MergeCall::Append(disk, pushes) => {
            return CallOutcome::Appended(disk, append(shared, disk, pushes).await);
        }
        MergeCall::Meta { app, shuffle_id, merge_id, reduce_id } => {
            let file = |part| FileName::Merged { shuffle_id, merge_id, reduce_id, part };
            let meta = meta(shared, app, file(MergedPart::Index), file(MergedPart::Meta)).await;
            return meta.unwrap_or_else(|error| CallOutcome::Failed(error.into()));
        }
        MergeCall::Finalize { app, shuffle_id, merge_id } => {
            uncancellable::run(finalize(shared.clone(), app, shuffle_id, merge_id)).await
        }
        MergeCall::Remove { app, shuffle_id, merge_id } => {
            uncancellable::run(remove(shared.clone(), app, shuffle_id, merge_id)).await
        }
    };
    match change {
        Some(outcome) => outcome.unwrap_or(CallOutcome::ForSuccessor),
        None => CallOutcome::Failed(Failure::new("merge_refused", "the merger panicked")),
    }
}

/// Starts to delete whatever merges, or an earlier process, have left behind.
pub async fn sweep_merges(shared: &Arc<Shared>) {
    shared.shuffle().merger.apps().iter().for_each(|app| tidy(shared, app));
    let _ = tidy_retired(shared).await;
}

pub(super) async fn tidy_retired(shared: &Arc<Shared>) -> Result<(), StoreClosed> {
    for app in shared.shuffle().merger.take_retired() {
        tidy(shared, &app);
        shared.store.save(|| app.forget_if_superseded()).await?;
    }
    Ok(())
}

async fn append(shared: &Arc<Shared>, disk: DiskId, pushes: Vec<Push>) -> Option<Vec<PushOutcome>> {
    let owner = pushes.first()?.merge.executor.app.clone();
    let (disks, store) = (shared.shuffle().disks.clone(), shared.store.clone());
    let bytes = pushes.iter().map(|push| push.weight() as u64).sum();
    let job = move || {
        let append = |push: &Push| push.append(&disks, &File::write_all_at);
        let outcomes = store.writing().map(|_writing| pushes.iter().map(append).collect());
        // The blocks go back to be freed by the thread that allocated them.
        Ok((outcomes, pushes))
    };
    let work =
        Work { bytes, deadline: WRITE_DEADLINE, ..Work::asked(Class::Data { app: owner.key }) };
    let outcomes = shared.lanes.run(disk, work, job).await.ok()?.0?;
    // A push may have superseded a merge.
    if let Ok(app) = shared.shuffle().merger.app(&owner.id) {
        tidy(shared, &app);
    }
    Some(outcomes)
}

async fn meta(
    shared: &Shared,
    app: Arc<AppMerger>,
    index: FileName,
    meta: FileName,
) -> Result<CallOutcome, ReadError> {
    let (executor, counted) = (app.executor.clone(), app.clone());
    let class = Class::Data { app: executor.app.key };
    let count = move |shuffle: &Shuffle| counted.count_chunks(index, &shuffle.disks);
    let chunks = shared.on_disk(executor.disk_of(&index), class, count).await?;
    let read = move |shuffle: &Shuffle| app.read_meta(meta, chunks, &shuffle.disks);
    let bitmaps = shared.on_disk(executor.disk_of(&meta), class, read).await?;
    Ok(CallOutcome::Meta { chunks: chunks as i32, bitmaps: bitmaps.into() })
}

async fn finalize(
    shared: Arc<Shared>,
    app: Arc<AppMerger>,
    shuffle_id: i32,
    merge_id: i32,
) -> Result<CallOutcome, StoreClosed> {
    let started = Instant::now();
    shared.store.writable().await?;
    let finalizing = match app.clone().finalize(shuffle_id, merge_id) {
        Ok(finalizing) => finalizing,
        Err(error) => return Ok(CallOutcome::Failed(error.into())),
    };
    let (mut partitions, mut silent_disks) = (finalizing.take_partitions(), Vec::new());
    for part in Finalizing::PARTS {
        let mut by_disk = BTreeMap::<_, Vec<_>>::new();
        for partition in partitions.drain(..) {
            by_disk.entry(partition.disk_of(part)).or_default().push(partition);
        }
        by_disk.retain(|disk, _| !silent_disks.contains(disk));
        let disks: Vec<_> = by_disk.keys().copied().collect();
        let writes = by_disk.into_iter().map(|(disk, own)| write_part(&shared, disk, part, own));
        for (disk, written) in disks.into_iter().zip(join_all(writes).await) {
            match written? {
                Some(written) => partitions.extend(written),
                None => silent_disks.push(disk),
            }
        }
    }
    let statuses = finalizing.finish(partitions, &shared.metrics().push);
    save_mark(&shared, &app, shuffle_id).await?;
    shared.metrics().push.finalize_time.observe(started.elapsed());
    Ok(match statuses {
        Ok(statuses) => CallOutcome::Reply(Message::Push(PushMessage::Statuses(statuses)).encode()),
        Err(error) => CallOutcome::Failed(error.into()),
    })
}

/// On the control threads, so never behind pushes. `None` if the disk is fenced or does not answer.
async fn write_part(
    shared: &Shared,
    disk: DiskId,
    part: MergedPart,
    mut partitions: Vec<Sealed>,
) -> Result<Option<Vec<Sealed>>, StoreClosed> {
    let mut written = Vec::with_capacity(partitions.len());
    while !partitions.is_empty() {
        let (disks, writing) = (shared.shuffle().disks.clone(), shared.store.writable().await?);
        let some = partitions.split_off(partitions.len().saturating_sub(FINALIZE_JOB_FILES_MAX));
        let job = move || {
            let _writing = writing;
            let write = |partition: Sealed| partition.write(part, &disks, &File::write_all_at);
            Ok(some.into_iter().filter_map(write).collect::<Vec<_>>())
        };
        let (deadline, if_fenced) = (FINALIZE_JOB_DEADLINE, IfFenced::Refuse);
        let work = Work { deadline, if_fenced, ..Work::asked(Class::Control) };
        match shared.lanes.run(disk, work, job).await {
            Ok(some) => written.extend(some),
            Err(error) => {
                tracing::warn!(error = ?error.to_string(), "finalizing without a disk");
                return Ok(None);
            }
        }
    }
    Ok(Some(written))
}

async fn remove(
    shared: Arc<Shared>,
    app: Arc<AppMerger>,
    shuffle_id: i32,
    merge_id: i32,
) -> Result<CallOutcome, StoreClosed> {
    shared.store.writable().await?;
    if let Err(error) = app.remove(shuffle_id, merge_id) {
        return Ok(CallOutcome::Failed(error.into()));
    }
    save_mark(&shared, &app, shuffle_id).await?;
    Ok(CallOutcome::Unanswered)
}

async fn save_mark(
    shared: &Arc<Shared>,
    app: &Arc<AppMerger>,
    shuffle_id: i32,
) -> Result<(), StoreClosed> {
    shared
        .store
        .save(|| app.finalized_record(shuffle_id).iter().map(Change::put).collect())
        .await?;
    tidy(shared, app);
    Ok(())
}

/// Deletes the application's garbage in the background, if it may have any.
fn tidy(shared: &Arc<Shared>, app: &Arc<AppMerger>) {
    if app.take_untidy() {
        for dir_index in 0..app.executor.dirs().len() {
            tokio::spawn(tidy_dir(shared.clone(), app.clone(), dir_index));
        }
    }
}

async fn tidy_dir(shared: Arc<Shared>, app: Arc<AppMerger>, dir_index: usize) {
    let Some(_turn) = app.tidy_turn(dir_index).await else { return };
    let Ok(_writing) = shared.store.writable().await else { return };
    let (disk, owner) = (app.executor.dirs()[dir_index].disk, app.clone());
    let job = move |shuffle: &Shuffle| owner.tidy(dir_index, shuffle);
    match shared.on_disk(disk, Class::Data { app: app.executor.app.key }, job).await {
        Ok(()) => {}
        Err(ReadError::Fenced(_)) => shared.shuffle().merger.tidy_later(&app),
        Err(error) => tracing::warn!(error = ?error.to_string(), "merged files were not deleted"),
    }
}
