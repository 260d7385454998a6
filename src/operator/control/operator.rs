//! The answers to `faro status`, `apps`, `top` and `drain`.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use serde_json::{Value, json};
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use super::server::{Control, Refusal, reply};
use crate::daemon::Command;
use crate::limits::operations::REMOVAL_QUIET_MIN;
use crate::limits::service::OPERATOR_DEADLINE;
use crate::metrics::printable;
use crate::node::{Node, Phase};
use crate::operator::channel::Sender;
use crate::operator::reports::{AppsReport, DrainReport};
use crate::retention::removal::Plan;
use crate::retention::shuffles::ShufflesReport;

const DRAIN_PROGRESS_INTERVAL: Duration = Duration::from_secs(1);

/// For work that grows with the applications. The caller's thread also accepts Spark's connections.
async fn aside<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T, Refusal> {
    spawn_blocking(work).await.map_err(|error| Refusal::Because(error.to_string()))
}

pub async fn report<T: Serialize>(
    make: impl FnOnce() -> T + Send + 'static,
) -> Result<Value, Refusal> {
    aside(|| json!(make())).await
}

pub async fn apps(node: &Arc<Node>) -> Result<Value, Refusal> {
    report(AppsReport::prepare(node, Duration::ZERO).await).await
}

pub async fn shuffles(node: &Node) -> Result<Value, Refusal> {
    report(ShufflesReport::prepare(node, Duration::ZERO).await).await
}

pub async fn remove_app(
    node: &Arc<Node>,
    id: String,
    dry_run: bool,
    force: bool,
) -> Result<Value, Refusal> {
    let shuffle = node.shuffle.clone();
    let planning = move || {
        let registered = shuffle.registry.apps().into_iter().map(|app| app.id.clone());
        let leased = shuffle.app_leases.ids().into_iter().map(|id| id.to_string());
        let known: Vec<_> = registered.chain(leased).collect();
        // An id with invisible characters can also be given the way that tables show it.
        let exact = known.iter().find(|each| **each == id);
        let app_id = exact.or_else(|| known.iter().find(|each| printable(each) == id));
        let app_id =
            app_id.ok_or_else(|| format!("there is no application {id}; see faro apps"))?;
        if !force && !dry_run && shuffle.app_leases.is_running(app_id) {
            return Err(format!(
                "{id} holds a lease, so it is probably running. faro removes it when the lease \
                 ends; to remove it now, add --force"
            ));
        }
        let last_fetch = shuffle.registry.app(app_id).and_then(|app| app.meter.last_fetch());
        let quiet = last_fetch.map(|at| at.elapsed().unwrap_or_default());
        if let Some(quiet) = quiet.filter(|quiet| !force && !dry_run && *quiet < REMOVAL_QUIET_MIN)
        {
            return Err(format!(
                "{id} was fetched from {} s ago and may still be running; if it has ended, add \
                 --force",
                quiet.as_secs()
            ));
        }
        Ok(Plan::new(&shuffle, std::slice::from_ref(app_id)))
    };
    let plan = aside(planning).await?.map_err(Refusal::Because)?;
    let removals = if dry_run { plan.removals } else { plan.carry_out(node).await? };
    Ok(json!({"removal": removals.first()}))
}

impl Control {
    /// Starts a drain and reports on it until it is over. The result is the last line.
    pub(super) async fn drain(&self, sender: &Sender) -> io::Result<Result<Value, Refusal>> {
        let node = match self.node().await {
            Ok(node) => node,
            Err(refusal) => return Ok(Err(refusal)),
        };
        let mut status = self.status.clone();
        if status.borrow().phase == Phase::Serving {
            let _ = self.commands.send(Command::Drain);
            let _ = status.wait_for(|status| status.phase != Phase::Serving).await;
        }
        loop {
            let now = status.borrow_and_update().clone();
            let line = json!(DrainReport {
                pid: std::process::id(),
                phase: now.phase.name().into(),
                open_streams: node.metrics.open_streams.get() as u64,
                cut_streams: now.cut_streams.unwrap_or_default(),
            });
            match now.phase {
                Phase::Draining => {}
                Phase::Stopping if now.cut_streams.is_some() => return Ok(Ok(line)),
                // The node is now its successor's to drain.
                _ => return Ok(Err(Refusal::Retry)),
            }
            timeout(OPERATOR_DEADLINE, sender.send(&reply(Ok(line)))).await??;
            if let Ok(Err(_)) = timeout(DRAIN_PROGRESS_INTERVAL, status.changed()).await {
                return Ok(Err(Refusal::Retry));
            }
        }
    }
}
