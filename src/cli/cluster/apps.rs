//! `faro apps` for many nodes: the applications and the nodes that hold the most come first.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::Serialize;

use super::{Answer, Answers, Cluster};
use crate::cli::Outcome;
use crate::cli::output::{
    Format, Table, ago, alive, answer, bytes, clip, count, node_problems, sum,
};
use crate::limits::operations::COUNT_DEADLINE;
use crate::operator::reports::AppsReport;

#[derive(Serialize)]
struct ClusterApps {
    apps: Vec<AppTotal>,
    #[serde(flatten)]
    answers: Answers<AppsReport>,
}

/// One application, over the nodes that answered.
#[derive(Default, Serialize)]
struct AppTotal {
    id: String,
    nodes: u64,
    executors: u64,
    /// Of the directories that could be counted.
    held_bytes: u64,
    /// The node that holds the most of them.
    most_on: String,
    #[serde(skip)]
    most_bytes: Option<u64>,
    served_bytes: u64,
    last_fetch: Option<u64>,
    /// On any node.
    alive_by: Option<String>,
}

fn held_bytes(report: &AppsReport) -> u64 {
    sum(report.apps.iter().filter_map(|app| app.held_bytes))
}

pub async fn run(cluster: &Cluster, format: Format) -> Outcome {
    let mut answers = cluster.get::<AppsReport>("/apps", COUNT_DEADLINE).await;
    answers.nodes.sort_by_cached_key(|each| Reverse(held_bytes(&each.page)));
    let all_counted = answers.nodes.iter().all(|each| each.page.problems.is_empty());
    let is_whole = all_counted && answers.not_answering.is_empty();
    let report = ClusterApps { apps: totals(&answers), answers };
    format.print(&report, || describe(&report))?;
    Ok(answer(is_whole))
}

fn totals(answers: &Answers<AppsReport>) -> Vec<AppTotal> {
    let mut by_id = BTreeMap::<&str, AppTotal>::new();
    for Answer { node, page } in &answers.nodes {
        for app in &page.apps {
            let total = by_id.entry(&app.id).or_default();
            let held = app.held_bytes.unwrap_or_default();
            total.nodes += 1;
            total.executors = total.executors.saturating_add(app.executors);
            total.held_bytes = total.held_bytes.saturating_add(held);
            total.served_bytes = total.served_bytes.saturating_add(app.served_bytes);
            total.last_fetch = total.last_fetch.max(app.last_fetch);
            total.alive_by = total.alive_by.take().or_else(|| app.alive_by.clone());
            if Some(held) > total.most_bytes {
                (total.most_bytes, total.most_on) = (Some(held), node.clone());
            }
        }
    }
    let mut totals: Vec<_> =
        by_id.into_iter().map(|(id, total)| AppTotal { id: id.into(), ..total }).collect();
    totals.sort_by_key(|total| Reverse(total.held_bytes));
    totals
}

fn describe(ClusterApps { apps, answers }: &ClusterApps) -> Vec<String> {
    let mut lines: Vec<_> = [answers.headline()].into_iter().chain(answers.silences()).collect();
    let titles =
        ["APPLICATION", "NODES", "EXECUTORS", "HELD", "MOST ON", "SERVED", "LAST FETCH", "ALIVE"];
    let mut by_app = Table::new(&titles);
    for app in apps {
        by_app.push([
            clip(&app.id),
            count(app.nodes),
            count(app.executors),
            bytes(app.held_bytes),
            app.most_on.clone(),
            bytes(app.served_bytes),
            ago(app.last_fetch),
            alive(app.alive_by.as_deref()),
        ]);
    }
    let mut by_node = Table::new(&["NODE", "APPLICATIONS", "HELD"]);
    for Answer { node, page } in &answers.nodes {
        lines.extend(node_problems(node, &page.problems));
        by_node.push([node.clone(), count(page.apps.len() as u64), bytes(held_bytes(page))]);
    }
    if !answers.nodes.is_empty() {
        lines.extend(
            [vec![String::new()], by_app.lines(), vec![String::new()], by_node.lines()].concat(),
        );
    }
    lines
}
