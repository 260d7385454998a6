//! Runs the applications' leases down, and removes those that have ended or run out.

use std::time::Duration;

use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep};
use tracing::warn;

use super::orphans;
use super::removal::{Plan, Removal};
use crate::limits::leases::{LEASE_REMOVAL_RETRY, LEASE_TICK};
use crate::node::Node;
use crate::node::settings::Settings;

#[derive(Clone)]
pub struct LeaseOptions {
    pub orphans_after: Duration,
}

/// Returns at once without `--leases`, and otherwise never.
pub async fn run(node: &Node, settings: &Settings) {
    let Some(options) = &settings.options.leases else { return };
    let orphans = orphans::run(node, settings.expiry_interval, options.orphans_after);
    tokio::join!(run_down(node), remove_ended(node), orphans);
}

async fn run_down(node: &Node) {
    let since_last_fetch = |app_id: &str| {
        let at = node.shuffle.registry.app(app_id)?.meter.last_fetch()?;
        Some(at.elapsed().unwrap_or_default())
    };
    let mut last = Instant::now();
    loop {
        sleep(LEASE_TICK).await;
        // No driver can renew while faro is frozen, so a long step counts as a short one.
        let step = std::mem::replace(&mut last, Instant::now()).elapsed().min(2 * LEASE_TICK);
        for app in node.shuffle.app_leases.run_down(step, since_last_fetch) {
            warn!(?app, "an application's lease has run out; deleting its files");
        }
    }
}

async fn remove_ended(node: &Node) {
    loop {
        let (shuffle, ended) = (node.shuffle.clone(), node.shuffle.app_leases.ended());
        let mut removals = Vec::new();
        if !ended.is_empty()
            && let Ok(plan) = spawn_blocking(move || Plan::new(&shuffle, &ended)).await
        {
            removals = plan.carry_out(node).await.unwrap_or_default();
        }
        let problem = removals.iter().find_map(|Removal { id, error, .. }| {
            Some(format!("cannot delete the files of {id:?}, which has ended: {}", error.as_ref()?))
        });
        let last = std::mem::replace(&mut *node.upkeep.lease_problem.lock(), problem.clone());
        if let Some(problem) = problem.as_ref().filter(|_| problem != last) {
            warn!(?problem, "an application's removal is held up");
        }
        let is_out_of_time = removals.iter().any(|r| !r.removed && r.error.is_none());
        sleep(if problem.is_some() && !is_out_of_time { LEASE_REMOVAL_RETRY } else { LEASE_TICK })
            .await;
    }
}
