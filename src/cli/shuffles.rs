//! `faro apps shuffles`: the largest shuffles, of this node or of many.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::Serialize;

use super::Outcome;
use super::cluster::{Answer, Answers, Silent, ViewArgs};
use super::output::{Table, ago, answer, bytes, clip, counted, sum};
use crate::limits::cluster::NODE_PROBLEMS_SHOWN_MAX;
use crate::limits::operations::COUNT_DEADLINE;
use crate::metrics::printable;
use crate::operator::control::Request;
use crate::usage::shuffles::{ShuffleFiles, ShuffleReport, ShufflesReport};

/// `--json` has them all.
const ROWS_MAX: usize = 40;

#[derive(clap::Args)]
pub struct ShufflesArgs {
    /// Show only this application's
    id: Option<String>,
}

#[derive(Serialize)]
struct Listing {
    #[serde(flatten)]
    report: ShufflesReport,
    not_answering: Vec<Silent>,
}

pub async fn run(ShufflesArgs { id }: ShufflesArgs, view: ViewArgs) -> Outcome {
    let ViewArgs { control, format, nodes } = view;
    let (mut lines, mut listing) = match nodes.cluster().await? {
        Some(cluster) => {
            let answers = cluster.get("/shuffles", COUNT_DEADLINE).await;
            ([answers.headline()].into_iter().chain(answers.silences()).collect(), add_up(answers))
        }
        None => {
            let report = control.ask(&Request::Shuffles).await?;
            (Vec::new(), Listing { report, not_answering: Vec::new() })
        }
    };
    if let Some(id) = &id {
        listing.report.shuffles.retain(|each| each.app == *id || printable(&each.app) == *id);
    }
    let report = &listing.report;
    lines.extend(report.problems.iter().map(|problem| format!("PROBLEM: {problem}")));
    lines.extend((!lines.is_empty()).then(String::new));
    format.print(&listing, || [lines, describe(report, id.is_none())].concat())?;
    Ok(answer(report.problems.is_empty() && listing.not_answering.is_empty()))
}

fn add_up(Answers { nodes, not_answering }: Answers<ShufflesReport>) -> Listing {
    let (mut report, mut sums) = (ShufflesReport::default(), BTreeMap::<_, ShuffleFiles>::new());
    for Answer { node, page } in nodes {
        let problems = page.problems.iter().take(NODE_PROBLEMS_SHOWN_MAX);
        report.problems.extend(problems.map(|problem| format!("{node}: {}", clip(problem))));
        report.other_bytes = report.other_bytes.saturating_add(page.other_bytes);
        for ShuffleReport { app, shuffle_id, files } in page.shuffles {
            *sums.entry((app, shuffle_id)).or_default() += files;
        }
    }
    let entry = |((app, shuffle_id), files)| ShuffleReport { app, shuffle_id, files };
    report.shuffles = sums.into_iter().map(entry).collect();
    report.shuffles.sort_by_key(|shuffle| Reverse(shuffle.files.held_bytes));
    Listing { report, not_answering }
}

fn describe(report: &ShufflesReport, is_of_all_apps: bool) -> Vec<String> {
    let mut table = Table::new(&["APPLICATION", "SHUFFLE", "HELD", "MERGED", "LAST WRITE"]);
    for ShuffleReport { app, shuffle_id, files } in report.shuffles.iter().take(ROWS_MAX) {
        let [held, merged] = [files.held_bytes, files.merged_bytes].map(bytes);
        table.push([clip(app), shuffle_id.to_string(), held, merged, ago(Some(files.last_write))]);
    }
    let held = bytes(sum(report.shuffles.iter().map(|shuffle| shuffle.files.held_bytes)));
    let shuffles = counted(report.shuffles.len() as u64, "shuffle");
    let mut total = format!("{shuffles}, holding {held}.");
    if report.shuffles.len() > ROWS_MAX {
        total += &format!(" These are the {ROWS_MAX} largest, and --json lists them all.");
    }
    if is_of_all_apps && report.other_bytes > 0 {
        total += &format!(" Other files, such as spills, hold {}.", bytes(report.other_bytes));
    }
    match report.shuffles.is_empty() {
        true => vec![total],
        false => [table.lines(), vec![String::new(), total]].concat(),
    }
}
