//! `faro apps`: who has files here, and `faro apps remove`.

use std::process::ExitCode;

use serde::Deserialize;

use super::cluster::ViewArgs;
use super::output::{Table, ago, alive, answer, bytes, count, counted};
use super::shuffles::ShufflesArgs;
use super::{Outcome, block_on, cluster, shuffles};
use crate::metrics::printable;
use crate::operator::control::Request;
use crate::operator::reports::{AppReport, AppsReport};
use crate::retention::removal::Removal;

#[derive(clap::Args)]
pub struct AppsArgs {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    view: ViewArgs,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Delete the files of an application that has ended, and forget it
    Remove(RemoveArgs),
    /// List the shuffles that hold the most bytes
    Shuffles(ShufflesArgs),
}

#[derive(clap::Args)]
struct RemoveArgs {
    /// The application's id, as faro apps shows it
    id: String,
    /// Only show the directories that would be deleted
    #[arg(long)]
    dry_run: bool,
    /// Remove it although it is alive
    #[arg(long)]
    force: bool,
}

pub fn run(AppsArgs { command, view }: AppsArgs) -> Outcome {
    match command {
        None => block_on(list(view)),
        Some(Command::Shuffles(args)) => block_on(shuffles::run(args, view)),
        Some(Command::Remove(_)) if view.nodes.names_any() => {
            Err("the admin ports only read; run faro apps remove on each node".into())
        }
        Some(Command::Remove(args)) => block_on(remove(args, view)),
    }
}

async fn list(ViewArgs { control, format, nodes }: ViewArgs) -> Outcome {
    if let Some(cluster) = nodes.cluster().await? {
        return cluster::apps::run(&cluster, format).await;
    }
    let report: AppsReport = control.ask(&Request::Apps).await?;
    format.print(&report, || {
        if report.apps.is_empty() {
            return vec!["No application has an executor registered here.".into()];
        }
        let held = report.apps.iter().filter_map(|app| app.held_bytes).fold(0, u64::saturating_add);
        let apps = counted(report.apps.len() as u64, "application");
        let at_least = if report.problems.is_empty() { "" } else { "at least " };
        let total = format!("{apps}, holding {at_least}{}", bytes(held));
        [table(report.apps.iter()), vec![String::new(), total], problems(&report)].concat()
    })?;
    Ok(answer(report.problems.is_empty()))
}

pub fn table<'a>(apps: impl Iterator<Item = &'a AppReport>) -> Vec<String> {
    let mut table =
        Table::new(&["APPLICATION", "EXECUTORS", "HELD", "SERVED", "LAST FETCH", "ALIVE"]);
    let mut reasons = vec!["WHY".into()];
    for app in apps {
        reasons.push(printable(&app.reason));
        table.push([
            app.id.clone(),
            count(app.executors),
            app.held_bytes.map_or("?".into(), bytes),
            bytes(app.served_bytes),
            ago(app.last_fetch),
            if app.verdict == "ended" { "no".into() } else { alive(app.alive_by.as_deref()) },
        ]);
    }
    table.lines().iter().zip(reasons).map(|(line, why)| format!("{line}  {why}")).collect()
}

pub fn problems(report: &AppsReport) -> Vec<String> {
    report.problems.iter().map(|problem| format!("PROBLEM: {problem}")).collect()
}

async fn remove(args: RemoveArgs, ViewArgs { control, format, .. }: ViewArgs) -> Outcome {
    #[derive(Deserialize)]
    struct Reply {
        removal: Removal,
    }
    let RemoveArgs { id, dry_run, force } = args;
    let (request, mut deleted) = (Request::RemoveApp { app_id: id, dry_run, force }, 0_u64);
    let removal = loop {
        let Reply { removal } = control.ask(&request).await?;
        deleted = deleted.saturating_add(removal.deleted_bytes);
        if let Some(error) = &removal.error {
            let (id, deleted) = (&removal.id, bytes(deleted));
            return Err(format!("{id} still has files, with {deleted} deleted: {error}").into());
        }
        if removal.removed || dry_run {
            break Removal { deleted_bytes: deleted, ..removal };
        }
        tracing::info!("{} deleted so far", bytes(deleted));
    };
    format.print(&removal, || describe(&removal))?;
    Ok(ExitCode::SUCCESS)
}

fn describe(removal: &Removal) -> Vec<String> {
    let (id, executors) = (&removal.id, counted(removal.executors, "executor"));
    let left = removal.left_alone.iter();
    if removal.removed {
        let deleted = bytes(removal.deleted_bytes);
        let summary = format!("Removed {id}: deleted {deleted} and forgot {executors}.");
        return left.map(|dir| format!("Left {dir}")).chain([summary]).collect();
    }
    let deleted = removal.dirs.iter().map(|dir| format!("Would delete {dir}"));
    let summary = format!("Would forget {executors} of {id}. Nothing was changed.");
    deleted.chain(left.map(|dir| format!("Would leave {dir}"))).chain([summary]).collect()
}
