//! `faro apps remove`: the operator's word as one more proof of an end.

use std::time::Instant;

use serde::{Deserialize, Serialize};
use tokio::time::sleep;

use super::owners::{Retention, Scope};
use super::verdict::{End, Verdict};
use super::{live_list, master, processes};
use crate::limits::RETRY_DELAY;
use crate::limits::retention::REMOVAL_SLICE;
use crate::metrics::printable;
use crate::state::StoreClosed;

/// How far one application's removal has come. As JSON it is promised, like the other reports.
#[derive(Default, Serialize, Deserialize)]
pub struct Removal {
    pub id: String,
    /// Whether it is done. If not, and nothing failed, time ran out: ask again.
    pub removed: bool,
    pub executors: u64,
    /// The directories to delete.
    pub dirs: Vec<String>,
    pub deleted_bytes: u64,
    /// The directories that faro does not touch, or not yet, each with the reason.
    pub left_alone: Vec<String>,
    pub error: Option<String>,
}

/// Ends the application, and waits for the reaper for a few seconds.
pub async fn remove<E: From<String> + From<StoreClosed>>(
    retention: &Retention,
    asked: &str,
    dry_run: bool,
    force: bool,
) -> Result<Removal, E> {
    let mut ids = retention.ids();
    ids.extend(retention.tallies.lock().keys().cloned());
    // An id with invisible characters can also be given the way that tables show it.
    let id = ids.get(asked).or_else(|| ids.iter().find(|id| printable(id) == asked));
    let id = id.ok_or_else(|| format!("there is no application {asked}; see faro apps"))?;
    if !force && !dry_run {
        tokio::join!(
            processes::look(retention),
            live_list::consult(retention),
            master::consult(retention)
        );
    }
    let mut removal = Removal { id: id.clone(), ..Removal::default() };
    let decide = || {
        if let (Verdict::Alive(sign), false) = (retention.review(id).verdict, force || dry_run) {
            let why = sign.words().1;
            return Err(E::from(format!(
                "{asked} is alive: {why}. To remove it all the same, add --force"
            )));
        }
        let ending =
            retention.ending(id, if force { End::Force } else { End::Operator }, Scope::All);
        removal.executors = retention.shuffle.registry.extent(id).0 as u64;
        (removal.dirs, removal.left_alone) = (ending.dirs, ending.left_alone);
        if dry_run {
            return Ok(Vec::new());
        }
        retention.tallies.lock().entry(id.clone()).or_insert_with(|| {
            tracing::info!(app = ?id, force, "the operator removes an application");
            retention.shared.metrics().removed_applications.inc();
            0
        });
        Ok(ending.changes)
    };
    retention.shared.store.commit(decide).await?;
    if !dry_run {
        await_reaper(retention, &mut removal).await;
    }
    Ok(removal)
}

async fn await_reaper(retention: &Retention, removal: &mut Removal) {
    let (began, id) = (Instant::now(), &removal.id);
    while !removal.removed && removal.error.is_none() && began.elapsed() < REMOVAL_SLICE {
        sleep(RETRY_DELAY).await;
        let mut left = retention.leftovers.of_app(id);
        left.retain(|leftover| leftover.end().is_some());
        let (fenced, left): (Vec<_>, Vec<_>) =
            left.iter().partition(|leftover| retention.shuffle.disks[leftover.place.0].is_fenced());
        let errors: Option<Vec<_>> = left.iter().map(|each| retention.obstacle(each)).collect();
        let Some(errors) = errors else { continue };
        (removal.removed, removal.error) = (errors.is_empty(), errors.into_iter().next());
        removal.left_alone.extend(fenced.iter().filter_map(|each| retention.obstacle(each)));
    }
    let mut tallies = retention.tallies.lock();
    removal.deleted_bytes = tallies.remove(id).unwrap_or(0);
    if !removal.removed && removal.error.is_none() {
        tallies.insert(id.clone(), 0);
    }
}
