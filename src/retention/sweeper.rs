//! Removes the applications that the operator's list no longer names. Idleness never counts.

use std::collections::HashMap;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use tokio::task::spawn_blocking;
use tokio::time::sleep;
use tracing::{info, warn};

use super::removal::{Plan, Removal};
use super::{LiveList, newest_of};
use crate::node::Node;
use crate::node::settings::Settings;
use crate::operator::reports::SweeperReport;
use crate::shuffle::Shuffle;

#[derive(Clone)]
pub struct SweeperOptions {
    pub list: PathBuf,
    pub max_age: Duration,
    pub after: Duration,
    pub dry_run: bool,
}

/// What changes only while an application runs: its newest executor, and the blocks fetched.
type Pulse = (Option<u64>, u64);

/// Since when each application has been missing from the list, with no sign of life.
#[derive(Default)]
struct Absences(HashMap<String, (SystemTime, Pulse)>);

impl Absences {
    /// Returns those that a list written `after` their absence began still does not name. It goes
    /// by the list's time, so a list from before an application's start never condemns it.
    fn update(&mut self, shuffle: &Shuffle, list: &LiveList, after: Duration) -> Vec<String> {
        let before = std::mem::take(&mut self.0);
        let mut due = Vec::new();
        for app in shuffle.registry.apps().iter().filter(|app| !list.is_live(&app.id)) {
            let newest = newest_of(&shuffle.registry.executors_of(&app.id));
            let pulse = (newest, app.meter.served.blocks());
            let unbroken = before.get(&app.id).filter(|(_, last)| *last == pulse);
            let since = unbroken.map_or_else(SystemTime::now, |(since, _)| *since);
            if list.written.duration_since(since).is_ok_and(|absence| absence >= after) {
                due.push(app.id.clone());
            }
            self.0.insert(app.id.clone(), (since, pulse));
        }
        due.sort();
        due
    }
}

/// Returns at once if the operator gave no list, and otherwise never.
pub async fn run(node: &Node, settings: &Settings) {
    let Some(options) = &settings.options.sweeper else { return };
    let list = options.list.to_string_lossy().into_owned();
    let blank = SweeperReport { list, dry_run: options.dry_run, ..SweeperReport::default() };
    let (mut absences, mut last) = (Absences::default(), blank.clone());
    loop {
        let mut report = blank.clone();
        let has_more = round(node, options, &mut absences, &mut report).await;
        log_changes(&last, &report);
        node.metrics.sweeper_blocked.set(report.problem.is_some().into());
        *node.upkeep.sweeper.lock() = Some(report.clone());
        last = report;
        if !has_more {
            sleep(settings.expiry_interval).await;
        }
    }
}

/// Returns whether a removal ran out of time, and should go on at once.
async fn round(
    node: &Node,
    options: &SweeperOptions,
    absences: &mut Absences,
    report: &mut SweeperReport,
) -> bool {
    // A list that cannot be used drops the absences, so that they must be unbroken.
    let (shuffle, owned, mut taken) =
        (node.shuffle.clone(), options.clone(), std::mem::take(absences));
    let planning = spawn_blocking(move || {
        let list = LiveList::read(&owned.list, owned.max_age)?;
        let due = taken.update(&shuffle, &list, owned.after);
        let apps = shuffle.registry.apps();
        let listed = apps.iter().filter(|app| list.is_live(&app.id)).map(|app| app.key).collect();
        Ok((taken, listed, (!due.is_empty()).then(|| Plan::new(&shuffle, &due))))
    });
    let (listed, plan);
    (*absences, listed, plan) = match planning.await.unwrap_or_else(|error| Err(error.to_string()))
    {
        Ok(planned) => planned,
        Err(problem) => {
            report.problem = Some(problem);
            node.upkeep.listed.lock().clear();
            return false;
        }
    };
    *node.upkeep.listed.lock() = listed;
    report.unlisted = absences.0.len() as u64;
    let Some(plan) = plan else { return false };
    if options.dry_run {
        report.would_remove = plan.removals.into_iter().map(|removal| removal.id).collect();
        return false;
    }
    let removals = plan.carry_out(node).await.unwrap_or_default();
    report.unlisted -= removals.iter().filter(|removal| removal.removed).count() as u64;
    report.problem = removals.iter().find_map(|Removal { id, error, .. }| {
        Some(format!("cannot remove {id}: {}", error.as_ref()?))
    });
    removals.iter().any(|removal| !removal.removed && removal.error.is_none())
}

fn log_changes(last: &SweeperReport, report: &SweeperReport) {
    if report.problem != last.problem {
        match &report.problem {
            Some(problem) => warn!(?problem, "the sweeper is held up"),
            None => info!("the sweeper is at work again"),
        }
    }
    for app in report.would_remove.iter().filter(|id| last.would_remove.binary_search(id).is_err())
    {
        info!(?app, "dry run: the sweeper would remove an application");
    }
}
