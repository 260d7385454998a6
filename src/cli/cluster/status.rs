//! `faro status` for many nodes: those that need attention come first, then the slowest.

use std::time::Duration;

use super::{Answer, Answers, Cluster};
use crate::cli::Outcome;
use crate::cli::output::{
    Format, Table, answer, bytes, clip, count, mean_time, node_problems, shorten, sum, uptime,
};
use crate::operator::reports::NodeReport;

pub async fn run(cluster: &Cluster, format: Format) -> Outcome {
    let mut answers = cluster.get::<NodeReport>("/status", Duration::ZERO).await;
    let mean_fetch = |report: &NodeReport| report.fetch_seconds / report.fetches.max(1) as f64;
    answers.nodes.sort_by(|Answer { page: a, .. }, Answer { page: b, .. }| {
        let sicker = a.problems.is_empty().cmp(&b.problems.is_empty());
        sicker.then(mean_fetch(b).total_cmp(&mean_fetch(a)))
    });
    format.print(&answers, || describe(&answers))?;
    let all_well = answers.nodes.iter().all(|each| each.page.problems.is_empty());
    Ok(answer(all_well && answers.not_answering.is_empty()))
}

fn describe(answers: &Answers<NodeReport>) -> Vec<String> {
    let mut lines: Vec<_> = [answers.headline()].into_iter().chain(answers.silences()).collect();
    let titles =
        ["NODE", "STATE", "VERSION", "UP", "APPS", "SERVED", "MEAN FETCH", "ERRORS", "LEAST FREE"];
    let mut table = Table::new(&titles);
    for Answer { node, page } in &answers.nodes {
        lines.extend(node_problems(node, &page.problems));
        table.push([
            node.clone(),
            match page.problems.is_empty() {
                true => shorten(&clip(&page.phase), 12).replace('_', " "),
                false => "PROBLEM".into(),
            },
            shorten(&clip(&page.version), 16),
            uptime(page),
            count(page.applications),
            bytes(page.served_bytes),
            mean_time(page.fetch_seconds, page.fetches),
            count(sum(page.errors.values().copied())),
            page.disks.iter().filter_map(|disk| disk.free_bytes).min().map_or("?".into(), bytes),
        ]);
    }
    if !answers.nodes.is_empty() {
        lines.push(String::new());
        lines.extend(table.lines());
    }
    lines
}
