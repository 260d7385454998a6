//! What becomes of single executors, so that a long application's cost does not grow with them.
//!
//! One whose process has ended loses its spills, and is forgotten once it has no block left. One
//! whose directories are all gone becomes absent. Any doubt keeps an executor.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Instant, UNIX_EPOCH};

use futures_util::future::join_all;
use tokio::time::sleep;
use tracing::{info, warn};

use super::leftovers::EndRecord;
use super::owners::Retention;
use super::processes;
use super::verdict::{End, Sign};
use crate::lanes::Work;
use crate::limits::retention::*;
use crate::rpc::sweep_merges;
use crate::shuffle::claims::ClaimRecord;
use crate::shuffle::layout::{is_block_dir, is_block_file, is_deletable, is_scratch_file};
use crate::shuffle::walk::Step;
use crate::shuffle::{Executor, Place, ReadError, Shuffle};
use crate::state::{Change, ExecutorRecord};

type Executors = Vec<Arc<Executor>>;

/// Never returns.
pub(super) async fn run(retention: &Retention) {
    let registry = &retention.shuffle.registry;
    let by_directories = async {
        let mut suspects = HashSet::new();
        loop {
            let newest = registry.newest_key();
            suspects = review_directories(retention, suspects).await;
            // Sooner after a burst, and so at a cost that is in proportion to the registrations.
            let burst = BURST_EXECUTORS_MIN.max(registry.executor_count() as u64 / 4);
            rest(retention, newest + burst).await;
        }
    };
    let by_processes = async {
        let mut swept = HashMap::new();
        loop {
            let newest = registry.newest_key();
            let has_more = review_processes(retention, &mut swept).await;
            // A new executor is looked for at once, since only one that was seen can be seen to end.
            rest(retention, newest + u64::from(!has_more)).await;
        }
    };
    tokio::join!(by_directories, by_processes);
}

/// Until the next round, or until an executor with this key has registered.
async fn rest(retention: &Retention, until_key: u64) {
    let (began, interval) = (Instant::now(), retention.options.interval);
    loop {
        sleep(REVIEW_INTERVAL.min(interval)).await;
        if began.elapsed() >= interval || retention.shuffle.registry.newest_key() >= until_key {
            return;
        }
    }
}

/// Two rounds must agree, so that a directory that is just being made or moved is safe. Returns the
/// keys of the executors that only this one has missed.
async fn review_directories(retention: &Retention, suspects: HashSet<u64>) -> HashSet<u64> {
    let (shuffle, now) = (&retention.shuffle, UNIX_EPOCH.elapsed().unwrap_or_default().as_secs());
    let is_there = |shuffle: &Shuffle, _: &Executor, (disk, dir): &Place| {
        let path = shuffle.disks[*disk].resolve()?.join(dir);
        path.try_exists().map_err(|error| ReadError::of(&path, error))
    };
    let search =
        async |executors, dirs| ask(retention, executors, dirs, LOOKS_PER_JOB_MAX, is_there).await;
    // The first directory alone, so that a live executor costs one call.
    let candidates = search(shuffle.registry.executors(), 1).await.none;
    let (gone, fresh): (Vec<_>, Vec<_>) = search(candidates, usize::MAX)
        .await
        .none
        .into_iter()
        .partition(|e| suspects.contains(&e.key));
    let back = search(shuffle.registry.absent(), usize::MAX).await.some;
    if !gone.is_empty() {
        info!(executors = gone.len(), "no longer counting executors whose directories are gone");
    }
    for executor in &back {
        let (app, executor) = (&executor.app.id, &executor.id);
        warn!(?app, ?executor, "an executor's directories were gone, and are back");
    }
    change(retention, gone, |e| vec![e.marked(|marks| marks.absent_since = Some(now))]).await;
    change(retention, back, |e| vec![e.marked(|marks| marks.absent_since = None)]).await;
    // Absent executors are charged like any, and must not crowd out the live ones.
    let bytes_max = ABSENT_EXECUTORS_BYTES_MAX.min(shuffle.registry.budget().limit() / 8);
    change(retention, overdue(shuffle.registry.absent(), bytes_max, now), |e| forget(retention, e))
        .await;

    // Outside YARN merge directories can be shared, so they say nothing of their application.
    let is_over = |id: &str| {
        shuffle.registry.app(id).is_none() && retention.review(id).verdict.sign().is_none()
    };
    let mergers = shuffle.merger.apps();
    let ended = || {
        mergers
            .iter()
            .filter(|app| is_over(&app.executor.app.id))
            .flat_map(|app| app.forget())
            .collect()
    };
    let _ = retention.shared.store.save(ended).await;
    sweep_merges(&retention.shared).await;
    shuffle.drop_retired_indexes();
    fresh.iter().map(|executor| executor.key).collect()
}

/// The absent executors that are too old to keep, or do not fit beside the more recent ones.
fn overdue(mut absent: Executors, bytes_max: usize, now: u64) -> Executors {
    absent.sort_by_cached_key(|executor| Reverse((executor.marks().absent_since, executor.key)));
    let mut bytes = 0;
    absent.retain(|executor| {
        bytes += executor.memory_bytes();
        let age = now.saturating_sub(executor.marks().absent_since.unwrap_or(now));
        bytes > bytes_max || age > ABSENT_EXECUTOR_AGE_MAX.as_secs()
    });
    absent
}

/// `swept` says when each ended executor was last looked into, and whether its spills are gone.
/// Returns whether some have not been looked into yet.
async fn review_processes(
    retention: &Retention,
    swept: &mut HashMap<u64, (Instant, bool)>,
) -> bool {
    let (Shuffle { registry, claims, .. }, interval) =
        (&*retention.shuffle, retention.options.interval);
    let Some(processes) = processes::look(retention).await else { return false };
    let mut executors = registry.executors();
    executors.retain(|executor| executor.copy_name().is_none());
    let (mut running, mut ended): (Vec<_>, Vec<_>) =
        executors.into_iter().partition(|e| processes.runs(e));
    let view = Some(processes.view);
    running.retain(|executor| executor.marks().seen_from != view);
    change(retention, running, |e| vec![e.marked(|marks| marks.seen_from = view)]).await;

    ended.retain(|executor| executor.marks().seen_from == view);
    *swept = ended.iter().filter_map(|e| Some((e.key, *swept.get(&e.key)?))).collect();
    ended
        .retain(|executor| swept.get(&executor.key).is_none_or(|(at, _)| at.elapsed() >= interval));
    ended.sort_by_key(|executor| swept.get(&executor.key).map(|(at, _)| *at));
    let has_more =
        ended.get(SWEEPS_PER_ROUND_MAX).is_some_and(|next| !swept.contains_key(&next.key));
    ended.truncate(SWEEPS_PER_ROUND_MAX);
    let is_clean = |executor: &&Arc<Executor>| swept.get(&executor.key).is_some_and(|last| last.1);
    let clean: Arc<HashSet<_>> = Arc::new(ended.iter().filter(is_clean).map(|e| e.key).collect());
    swept.extend(ended.iter().map(|executor| (executor.key, (Instant::now(), true))));
    let job = move |shuffle: &Shuffle, e: &Executor, place: &Place| {
        sweep(shuffle, place, clean.contains(&e.key))
    };
    let Answers { none: empty, failed, .. } = ask(retention, ended, usize::MAX, 1, job).await;

    swept.extend(failed.keys().map(|key| (*key, (Instant::now(), false))));
    // Under YARN they are another user's, and go with the application.
    let error =
        failed.values().find(|e| !matches!(e, ReadError::Fenced(_)) && !registry.is_under_yarn());
    if error.is_some() || swept.values().all(|(_, is_clean)| *is_clean) {
        let problem = error.map(|error| {
            format!("cannot delete the spills of an executor that has ended: {error}")
        });
        retention.set_problem(Sign::Executor, problem);
    }
    let mut left = HashMap::new();
    let retire = |executor: &Executor| {
        // The last one in a Worker's directory, or else of its application, stays to show where the
        // rest of the files are.
        let (disk, dir) = executor.place(0);
        let home = dir.parent().map(|home| (disk, home.to_owned()));
        let home = home.filter(|home| is_deletable(&home.1) && !claims.is_claimed(home));
        let left =
            left.entry((executor.app.key, home)).or_insert_with_key(|(_, home)| match home {
                Some(home) => registry.users(home) as usize,
                None => registry.extent(&executor.app.id).0,
            });
        if *left <= 1 {
            return Vec::new();
        }
        *left -= 1;
        let end = |place| {
            let (app, dir) = (executor.app.id.clone(), retention.shuffle.disks.text_of(&place));
            Change::put(&EndRecord { app, dir, by: End::Executor })
        };
        let ends = executor.places().filter(|_| !registry.is_under_yarn()).map(end);
        ends.chain(forget(retention, executor)).collect()
    };
    change(retention, empty, retire).await;
    has_more
}

/// Blocks. Deletes what only the executor could use, and returns whether there is anything to keep.
fn sweep(shuffle: &Shuffle, place: &Place, is_clean: bool) -> Result<bool, ReadError> {
    if !is_block_dir(&place.1) || shuffle.registry.users(place) > 1 {
        return Ok(true);
    }
    let mut has_blocks = false;
    shuffle.disks[place.0].walk(&place.1, |entry| match entry.name() {
        _ if has_blocks && is_clean => Step::Stop,
        _ if entry.is_dir() => Step::Keep,
        name if is_scratch_file(name) => Step::Delete,
        name => {
            has_blocks |= is_block_file(name);
            Step::Skip
        }
    })?;
    Ok(has_blocks)
}

/// Its record, and the claims that are for its directories alone.
fn forget(retention: &Retention, executor: &Executor) -> Vec<Change> {
    let registration = executor.registration();
    let record = Change::remove(&ExecutorRecord::from(&registration));
    let dirs = registration.local_dirs.into_iter().zip(executor.places());
    let claimed =
        dirs.filter(|(_, at)| is_block_dir(&at.1) && retention.shuffle.claims.is_claimed(at));
    let claims = claimed.map(|(dir, _)| ClaimRecord { app: executor.app.id.clone(), dir });
    claims.map(|claim| Change::remove(&claim)).chain([record]).collect()
}

/// Commits the changes for each executor that has not been removed or registered anew meanwhile.
async fn change(
    retention: &Retention,
    executors: Executors,
    mut changes: impl FnMut(&Executor) -> Vec<Change>,
) {
    for some in executors.chunks(LOOKS_PER_JOB_MAX) {
        let current =
            some.iter().filter(|executor| retention.shuffle.registry.is_current(executor));
        let _ = retention.shared.store.save(|| current.flat_map(|e| changes(e)).collect()).await;
    }
}

#[derive(Default)]
struct Answers {
    /// The executors for which some directory has said yes.
    some: Executors,
    /// Those for which every one has said no.
    none: Executors,
    /// By the executor's key.
    failed: HashMap<u64, ReadError>,
}

/// Puts a question to the first `dirs` directories of each executor, on their own disks.
async fn ask(
    retention: &Retention,
    executors: Executors,
    dirs: usize,
    per_job: usize,
    question: impl Fn(&Shuffle, &Executor, &Place) -> Result<bool, ReadError> + Clone + Send + 'static,
) -> Answers {
    let mut by_disk = HashMap::<_, Vec<_>>::new();
    for executor in &executors {
        for (index, dir) in executor.dirs().iter().enumerate().take(dirs) {
            by_disk.entry(dir.disk).or_default().push((executor.clone(), index));
        }
    }
    let asking = by_disk.into_iter().map(async |(disk, all)| {
        let mut answers = Vec::new();
        for batch in all.chunks(per_job) {
            let (shuffle, batch, question) =
                (retention.shuffle.clone(), batch.to_vec(), question.clone());
            let job = move || {
                let answers =
                    batch.iter().map(|(e, index)| question(&shuffle, e, &e.place(*index)));
                let answers: Vec<_> = answers.collect();
                shuffle.disks[disk].check_mounted().map(|()| answers)
            };
            match retention.shared.lanes.run(disk, Work::upkeep(LOOK_DEADLINE), job).await {
                Ok(more) => answers.extend(more),
                Err(error) => answers.resize(all.len(), Err(error)),
            }
            if answers.len() == all.len() {
                break;
            }
        }
        all.into_iter().map(|(executor, _)| executor.key).zip(answers)
    });
    let (mut answers, mut yes) = (Answers::default(), HashSet::new());
    for (key, answer) in join_all(asking).await.into_iter().flatten() {
        match answer {
            Ok(is_yes) => yes.extend(is_yes.then_some(key)),
            Err(error) => _ = answers.failed.insert(key, error),
        }
    }
    (answers.some, answers.none) = executors.into_iter().partition(|e| yes.contains(&e.key));
    answers.none.retain(|executor| !answers.failed.contains_key(&executor.key));
    answers
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::shuffle::ShuffleOptions;
    use crate::wire::RegisterExecutor;

    #[test]
    fn the_oldest_absent_executors_are_overdue_by_age_or_for_room() {
        let shuffle =
            Shuffle::new(ShuffleOptions { roots: vec!["/".into()], index_cache_bytes: 0 });
        let registry = &shuffle.registry;
        for since in [10_002, 10_000, 10_001] {
            let (app_id, exec_id, local_dirs) =
                ("app".into(), since.to_string(), vec!["/d".into()]);
            let (sub_dirs_per_local_dir, shuffle_manager) = (64, String::new());
            let r = RegisterExecutor {
                app_id,
                exec_id,
                local_dirs,
                sub_dirs_per_local_dir,
                shuffle_manager,
            };
            let absence = registry.register(r).unwrap().marked(|m| m.absent_since = Some(since));
            shuffle.apply(&absence, false).unwrap();
        }
        let each = registry.absent()[0].memory_bytes();
        let overdue = |room, now| -> Vec<_> {
            overdue(registry.absent(), room * each, now).iter().map(|e| e.id.clone()).collect()
        };
        assert!(overdue(3, 20_000).is_empty() && registry.executor_count() == 0);
        assert_eq!(overdue(3, 10_001 + ABSENT_EXECUTOR_AGE_MAX.as_secs()), ["10000"]);
        assert_eq!(overdue(2, 20_000), ["10000"]);
    }
}
