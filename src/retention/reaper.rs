//! Acts on the table's verdicts: it commits each end, and deletes the directories that have ended.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::sync::mpsc;
use tokio::time::sleep;
use tracing::{info, warn};

use super::leftovers::Leftover;
use super::owners::{Retention, Scope};
use super::processes;
use super::table::{Judgement, Part};
use super::verdict::{End, Verdict};
use crate::clock;
use crate::lanes::Work;
use crate::limits::retention::{REMOVAL_DEADLINE, REMOVAL_RETRY, REMOVAL_SLICE, REVIEW_INTERVAL};
use crate::shuffle::walk::{Step, Walked};
use crate::shuffle::{DiskId, ReadError, Shuffle};
use crate::state::Change;

type Doomed = HashMap<DiskId, Vec<Arc<Leftover>>>;

/// Never returns. Each disk deletes by itself, so one that hangs holds up no other.
pub(super) async fn run(retention: &Retention) {
    let (sender, mut rounds) = mpsc::channel(1);
    let reviewing = async {
        let (mut last, mut last_full, mut spared) = (clock::now(), clock::now(), HashSet::new());
        loop {
            let before = std::mem::replace(&mut last, clock::now());
            retention.table.lock().advance(last - before);
            let mut ids = retention.restless_ids();
            if retention.has_news.swap(false, Relaxed)
                || last - last_full >= retention.options.interval
            {
                (ids, last_full) = (retention.ids(), last);
                retention.table.lock().retain(|id| ids.contains(id));
                spared.retain(|id| ids.contains(id));
            }
            let _ = sender.send(review(retention, ids, &mut spared).await).await;
            sleep(REVIEW_INTERVAL.min(retention.options.interval)).await;
        }
    };
    let deleting = async {
        let (mut slices, mut busy) = (FuturesUnordered::new(), HashSet::new());
        loop {
            tokio::select! {
                Some(disk) = slices.next() => drop(busy.take(&disk)),
                Some(doomed) = rounds.recv() => {
                    let for_idle_disks = doomed.into_iter().filter(|(disk, _)| busy.insert(*disk));
                    slices.extend(for_idle_disks.map(|(disk, dirs)| delete_on(retention, disk, dirs)));
                }
            }
        }
    };
    tokio::join!(reviewing, deleting);
}

/// Commits the ends that have come, and returns the directories that can be deleted.
async fn review(
    retention: &Retention,
    ids: BTreeSet<String>,
    spared: &mut HashSet<String>,
) -> Doomed {
    let (mut due, mut ending, mut is_inferred) = (Vec::new(), Vec::new(), false);
    for id in ids {
        let judgement = retention.review(&id);
        if judgement.verdict == Verdict::Spared && spared.insert(id.clone()) {
            info!(app = ?id, "dry run: the sweeper would remove an application");
        }
        let ends = new_ends(retention, &judgement);
        is_inferred |= ends.iter().any(|(_, end)| !end.is_final());
        due.extend((!ends.is_empty()).then(|| id.clone()));
        ending.extend(
            judgement.parts.iter().any(|part| matches!(part.1, Verdict::Ended(_))).then_some(id),
        );
    }
    // Only the word of whoever ended it needs no last look for a sign of life.
    let has_looked = is_inferred && processes::look(retention).await.is_some();
    let decide = || due.iter().flat_map(|id| condemn(retention, id, has_looked)).collect();
    if !due.is_empty() && retention.shared.store.save(decide).await.is_err() {
        return Doomed::new();
    }

    let (mut doomed, retry) = (Doomed::new(), REMOVAL_RETRY.min(retention.options.interval));
    for id in ending {
        let parts: HashMap<_, _> = retention.review(&id).parts.into_iter().collect();
        for leftover in retention.leftovers.of_app(&id) {
            let has_ended =
                matches!(parts.get(&Part::Dir(leftover.dir.clone())), Some(Verdict::Ended(_)));
            let is_resting =
                leftover.failure.lock().as_ref().is_some_and(|f| f.1.elapsed() < retry);
            if has_ended && leftover.end().is_some() && !is_resting {
                doomed.entry(leftover.place.0).or_default().push(leftover);
            }
        }
    }
    doomed
}

/// The parts that have ended, and are not yet stored as such.
fn new_ends(retention: &Retention, judgement: &Judgement) -> Vec<(Part, End)> {
    let new_end = |(part, verdict): &(Part, Verdict)| match (part, verdict) {
        (Part::Dir(dir), _) if retention.leftovers.has_ended(dir) => None,
        (_, Verdict::Ended(end)) => Some((part.clone(), *end)),
        _ => None,
    };
    judgement.parts.iter().filter_map(new_end).collect()
}

/// It judges again, since only within the commit can nothing register between verdict and effect.
fn condemn(retention: &Retention, app: &str, has_looked: bool) -> Vec<Change> {
    let mut ends = new_ends(retention, &retention.review(app));
    ends.retain(|(_, end)| has_looked || end.is_final());
    let own = ends.iter().find(|(part, _)| *part == Part::Own);
    let Some(&(_, by)) = own.or(ends.first()) else { return Vec::new() };
    let parts: Vec<_> = ends.iter().filter(|end| end.1 == by).map(|end| end.0.clone()).collect();
    let ending =
        retention.ending(app, by, if own.is_some() { Scope::All } else { Scope::Only(&parts) });
    retention.shared.metrics().removed_applications.inc_by(own.is_some().into());
    let (what, left_alone) =
        (if own.is_some() { "the files" } else { "some files" }, ending.left_alone);
    info!(?app, ?left_alone, "deleting {what} of an application, since {}", by.reason());
    ending.changes
}

/// Deletes for one slice of time, and forgets the directories that are gone.
async fn delete_on(retention: &Retention, disk: DiskId, dirs: Vec<Arc<Leftover>>) -> DiskId {
    let (shuffle, own) = (retention.shuffle.clone(), dirs.clone());
    let slice = move || {
        let until = Instant::now() + REMOVAL_SLICE;
        let in_time = own.iter().take_while(|_| Instant::now() < until);
        Ok(in_time.map(|leftover| delete(&shuffle, leftover, until)).collect::<Vec<_>>())
    };
    let outcomes =
        match retention.shared.lanes.run(disk, Work::upkeep(REMOVAL_DEADLINE), slice).await {
            Ok(outcomes) => outcomes,
            Err(ReadError::Fenced(_)) => Vec::new(),
            Err(error) => vec![(0, Err(error)); dirs.len()],
        };
    let mut gone = Vec::new();
    for (leftover, (bytes, outcome)) in dirs.iter().zip(outcomes) {
        retention.shared.metrics().removed_bytes.inc_by(bytes);
        let add = |sum: &mut u64| *sum = sum.saturating_add(bytes);
        retention.tallies.lock().get_mut(&leftover.app).map(add);
        let failure = outcome.as_ref().err().map(|error| (error.to_string(), Instant::now()));
        let last = std::mem::replace(&mut *leftover.failure.lock(), failure.clone());
        if let Some((error, _)) = failure.filter(|_| last.is_none()) {
            warn!(app = ?leftover.app, ?error, "cannot delete a directory for now");
        }
        if matches!(outcome, Ok(Walked::Whole | Walked::Missing)) {
            gone.extend(leftover.end().map(|by| Change::remove(&leftover.record(by))));
        }
    }
    let _ = retention.shared.store.save(|| gone).await;
    disk
}

/// Blocks. Also returns the bytes that it has deleted.
fn delete(
    shuffle: &Shuffle,
    leftover: &Leftover,
    until: Instant,
) -> (u64, Result<Walked, ReadError>) {
    let (place, mut bytes) = (&leftover.place, 0_u64);
    let walked = shuffle.disks[place.0].walk(&place.1, |entry| {
        // An application that comes back to life claims or registers the same home again.
        if Instant::now() >= until || shuffle.is_in_use(place) {
            return Step::Stop;
        }
        bytes = bytes.saturating_add(entry.file_bytes().unwrap_or(0));
        Step::Delete
    });
    (bytes, walked)
}
