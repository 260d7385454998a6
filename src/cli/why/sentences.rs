//! A diagnosis in plain sentences.

use super::diagnosis::{Diagnosis, History, SlowDisk, SlowNode, Verdict};
use crate::bench::units;
use crate::cli::output::{clip, counted, mean_time, node_problems, sum};
use crate::cli::top::{Cause, flow};

const WIDTH: usize = 100;
/// Nodes that get a paragraph each, and nodes that are named in a list. `--json` has them all.
const PARAGRAPHS_MAX: usize = 3;
const NAMES_MAX: usize = 5;

pub fn explain(diagnosis: &Diagnosis) -> Vec<String> {
    let mut paragraphs = vec![summary(diagnosis)];
    let slow = &diagnosis.slow_nodes;
    paragraphs.extend(slow.iter().take(PARAGRAPHS_MAX).map(slow_node));
    if let Some(rest) = slow.get(PARAGRAPHS_MAX..).filter(|rest| !rest.is_empty()) {
        let names = rest.iter().map(|each| format!("{} ({})", each.node, each.cause.name()));
        paragraphs.push(format!("It also waits for {}.", list(names)));
    }
    if !diagnosis.slowed_in_turn.is_empty() {
        paragraphs.push(format!(
            "Some fetches from {} also wait for the network, although little is sent from there. \
             They most likely come from reducers behind the full link.",
            list(diagnosis.slowed_in_turn.iter().cloned())
        ));
    }
    let all_wait_for_network = slow.len() as u64 == diagnosis.nodes
        && slow.iter().all(|each| each.cause == Cause::Network);
    if slow.len() > 1 && all_wait_for_network {
        let hint = "Every node waits for the network, so look also at the links of the hosts that \
                    run its reducers, and at the switches between them.";
        paragraphs.push(hint.into());
    }
    paragraphs.extend(failures(diagnosis));
    paragraphs.extend(problems(diagnosis));
    paragraphs.extend(silences(diagnosis));
    let wrap =
        |text: &String| flow(text.split(' ').map(Into::into), " ", WIDTH).collect::<Vec<_>>();
    paragraphs.iter().map(wrap).collect::<Vec<_>>().join(&String::new())
}

fn time(seconds: f64) -> String {
    mean_time(seconds, 1)
}

fn rate(bytes_per_second: f64) -> String {
    units::bytes(bytes_per_second.round()) + "/s"
}

fn percent(share: f64) -> String {
    format!("{:.0}%", 100.0 * share)
}

fn list(names: impl Iterator<Item = String>) -> String {
    let mut names: Vec<_> = names.collect();
    if names.len() > NAMES_MAX {
        let rest = names.split_off(NAMES_MAX - 1).len();
        names.push(format!("{rest} more"));
    }
    match names.split_last() {
        Some((last, others)) if !others.is_empty() => format!("{} and {last}", others.join(", ")),
        _ => names.concat(),
    }
}

fn summary(diagnosis: &Diagnosis) -> String {
    let (app, watched) = (clip(&diagnosis.app), time(diagnosis.seconds));
    let (nodes, rate) = (counted(diagnosis.nodes, "node"), rate(diagnosis.bytes_per_second));
    let traffic = match diagnosis.nodes {
        0 => format!("In the last {watched} it fetched nothing."),
        _ => format!("In the last {watched} it fetched {rate} from {nodes}."),
    };
    let others = |place: &str| {
        let longest = diagnosis.longest_other_wait_seconds.map(time);
        longest.map_or(String::new(), |t| format!(" On {place} a fetch waited {t} on average."))
    };
    match diagnosis.verdict {
        Verdict::SlowNodes => {
            let slow = list(diagnosis.slow_nodes.iter().map(|each| each.node.clone()));
            let others = others("the slowest of the other nodes");
            format!("{app} is slowed by {slow}. {traffic}{others}")
        }
        Verdict::FailingRequests => format!("Requests of {app} are failing. {traffic}"),
        Verdict::NodeProblems => {
            let nodes = list(diagnosis.problems.iter().map(|each| each.node.clone()));
            format!("A problem on {nodes} may be slowing {app}. {traffic}")
        }
        Verdict::Incomplete => format!("No node that answered slows {app}. {traffic}"),
        Verdict::SlowReaders => format!(
            "faro is not what slows {app}. {traffic} Most of that time faro was waiting for the \
             executors to read what it had sent. Look at their CPU and their garbage collection."
        ),
        Verdict::NotFaro => format!(
            "faro is not what slows {app}. {traffic}{} Look in Spark's UI for skewed tasks, \
             spills and garbage collection.",
            others("the slowest node")
        ),
        Verdict::NotFetching | Verdict::NeverFetched => format!(
            "faro is not what slows {app} now. {traffic}{} Ask again while a stage is reading its \
             shuffle.",
            diagnosis.slowest_so_far.as_ref().map_or(String::new(), history)
        ),
    }
}

fn history(History { node, mean_fetch_seconds, cause }: &History) -> String {
    let waited = cause.map_or(String::new(), |c| format!(", mostly waiting for the {}", c.name()));
    let mean = time(*mean_fetch_seconds);
    format!(" Earlier, its fetches took longest on {node}: {mean} on average{waited}.")
}

fn slow_node(slow: &SlowNode) -> String {
    let (node, share) = (&slow.node, percent(slow.cause_share));
    let pace = match slow.mean_fetch_seconds {
        Some(_) => format!("On {node} a fetch waits {}", time(slow.mean_wait_seconds)),
        None => format!("On {node} no fetch has ended"),
    };
    let resource = match (slow.cause, &slow.disk, &slow.budget) {
        (Cause::Disk, Some(disk), _) => format!("the disk {}", clip(&disk.dir)),
        (Cause::Disk, None, _) => "a disk".into(),
        (Cause::Queue, _, Some(name)) => format!("room in faro's {} budget", clip(name)),
        (Cause::Queue, _, None) => "a turn in faro's queue".into(),
        (Cause::Network | Cause::Reader, ..) => format!("the {}", slow.cause.name()),
    };
    let load = match &slow.disk {
        Some(disk) => trips(disk),
        None => format!("The node sends {} in all.", rate(slow.node_bytes_per_second)),
    };
    format!(
        "{pace}, and {share} of the wait is for {resource}. {load} {} {}",
        company(slow),
        advice(slow)
    )
}

/// The trips that ended may be only the quick ones.
fn trips(SlowDisk { mean_trip_seconds, longest_trip_seconds: longest, .. }: &SlowDisk) -> String {
    match *mean_trip_seconds {
        Some(mean) if mean >= *longest => format!("A trip to that disk takes {}.", time(mean)),
        _ if *longest > 0.0 => {
            format!("A trip to that disk has been under way for {}.", time(*longest))
        }
        _ => "No trip to that disk has ended.".into(),
    }
}

fn company(slow: &SlowNode) -> String {
    let whole = if slow.disk.is_some() { "the disk's time" } else { "that" };
    let shares = slow
        .neighbours
        .iter()
        .map(|each| format!("{} takes {} of {whole}", clip(&each.id), percent(each.share)));
    match slow.neighbours.is_empty() {
        true => format!("No other application takes much of {whole}."),
        false => list(shares) + ".",
    }
}

fn advice(slow: &SlowNode) -> String {
    let neighbour = slow.neighbours.first().map(|neighbour| clip(&neighbour.id));
    let remedy = match (slow.cause, &slow.disk) {
        (_, Some(disk)) if disk.state == "stuck" => {
            return format!("If the disk is dead, run there: faro fence {}", clip(&disk.dir));
        }
        (Cause::Disk, _) => {
            "check the disk's health, its limits on IOPS and throughput, and what else is using it"
        }
        (Cause::Queue, _) if slow.budget.is_some() => "give faro more memory on that node",
        (Cause::Queue, _) => "give faro more CPU on that node",
        (Cause::Network | Cause::Reader, _) => {
            "check the speed of the node's link, its lost packets, and what else is using it"
        }
    };
    match neighbour {
        Some(id) => format!("Give {id} fewer executors or run it later, or {remedy}."),
        None => format!("To speed it up, {remedy}."),
    }
}

fn failures(Diagnosis { failures, .. }: &Diagnosis) -> Option<String> {
    let count = counted(sum(failures.iter().map(|each| each.count)), "request");
    let nodes = list(failures.iter().map(|each| each.node.clone()));
    (!failures.is_empty()).then(|| {
        format!(
            "{count} failed on {nodes}, and a failed fetch makes Spark rerun map tasks. faro's log \
             there says why."
        )
    })
}

fn problems(Diagnosis { problems, .. }: &Diagnosis) -> impl Iterator<Item = String> {
    let (shown, rest) = problems.split_at(problems.len().min(PARAGRAPHS_MAX));
    let names = list(rest.iter().map(|each| each.node.clone()));
    let more = (!rest.is_empty()).then(|| format!("There are also problems on {names}."));
    shown.iter().flat_map(|each| node_problems(&each.node, &each.problems)).chain(more)
}

fn silences(Diagnosis { not_answering, .. }: &Diagnosis) -> Option<String> {
    let first = not_answering.first()?;
    let nodes = list(not_answering.iter().map(|each| each.node.clone()));
    Some(format!(
        "{nodes} did not answer, and may be a cause if the application has data there. From {}: {}",
        first.node, first.error
    ))
}
