//! `faro status`, `top`, `apps` and `why` over many nodes, sound and otherwise.

use std::io::Write;
use std::time::Duration;

use faro::internals::limits::cluster::{
    LARGE_PAGES_MAX, PAGE_COMMAS_MAX, PAGE_CONTAINERS_MAX, SMALL_PAGE_BYTES,
};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use serde_json::{Value, json};

use super::labels::{HOSTILE, assert_only_text};
use super::mock_node::{self, OK, node, saying, showing};
use super::{HELD_BYTES, NO, Said, application, fetch};
use crate::support::{Faro, faro_command, refusing_address};

const VIEWS: [&[&str]; 5] = [
    &["status"],
    &["apps"],
    &["apps", "shuffles"],
    &["top", "--interval", "100ms"],
    &["why", "app", "--interval", "1s"],
];

/// With time enough for a sound node on a busy machine.
pub fn over(nodes: &[String], args: &[&str]) -> Said {
    Said::by(faro_command().args(args).args(["--nodes", &nodes.join(","), "--node-timeout", "60s"]))
}

fn names(list: &Value) -> Vec<&str> {
    list.as_array().unwrap().iter().map(|each| each["node"].as_str().unwrap()).collect()
}

#[test]
fn the_views_add_the_nodes_up_and_show_one_that_does_not_answer() {
    let (small, large, (_kept, refusing)) = (Faro::start(), Faro::start(), refusing_address());
    fetch(&small, &application(&small, "app"));
    application(&large, "app").write_map(0, 1, &[super::BLOCK]);
    let mut nodes = vec![small.admin.to_string(), large.admin.to_string()];

    let report = over(&nodes, &["apps", "--json"]).expect(0, "").json();
    assert_eq!(names(&report["nodes"]), [&nodes[1], &nodes[0]]);
    assert_eq!(report["apps"][0]["held_bytes"], 3 * HELD_BYTES);
    assert_eq!(report["apps"][0]["most_on"], nodes[1]);
    VIEWS[..4].iter().for_each(|view| _ = over(&nodes, view).expect(0, "2 of 2 nodes answered"));
    over(&nodes, VIEWS[4]).expect(0, "faro is not what slows app");
    over(&nodes, &["why", "typo", "--interval", "1s"]).expect(1, "Check the id");
    over(&nodes, &["apps", "remove", "app"]).expect(1, "only read");

    nodes.push(refusing.to_string());
    for view in VIEWS {
        over(&nodes, view).expect(NO, &nodes[2]).expect(NO, "refuses");
    }
}

#[test]
fn nodes_come_from_a_file_or_a_dns_name() {
    let faro = Faro::start();
    let (port, file) = (faro.admin.port().to_string(), faro.launcher.scratch().join("workers"));
    let status = |args: &[&str]| {
        let patient = ["status", "--json", "--node-timeout", "60s", "--admin-port", &port];
        Said::by(faro_command().args(patient).args(args))
    };
    std::fs::write(&file, format!("# Workers\r\nspark@127.0.0.1\r\n127.0.0.1:{port}\r\n")).unwrap();
    for args in [["--nodes-file", file.to_str().unwrap()], ["--nodes-dns", "localhost"]] {
        let report = status(&args).json();
        assert_eq!(names(&report["nodes"]), ["127.0.0.1"]);
        assert_eq!(report["nodes"][0]["pid"], faro.pid());
    }
    std::fs::write(&file, "127.0.0.1\nspark://127.0.0.1:7077\n").unwrap();
    status(&["--nodes-file", file.to_str().unwrap()]).expect(1, "line 2");
    status(&["--nodes", "127.0.0.1", "--port", "1"]).expect(2, "cannot be used with");
}

#[test]
fn a_node_with_a_problem_and_then_the_slowest_come_first() {
    let with = |seconds: f64, problems: &[&str]| {
        let report =
            json!({"disks": [], "fetches": 1, "fetch_seconds": seconds, "problems": problems});
        saying(format!("{OK}{report}"))
    };
    let nodes = [with(0.1, &["it is sick"]), with(9.0, &[]), with(0.2, &[])];
    assert_eq!(names(&over(&nodes, &["status", "--json"]).json()["nodes"]), nodes);
    over(&nodes, &["status"]).expect(NO, &format!("PROBLEM: {}: it is sick", nodes[0]));
}

/// None answers before all have been asked, so asking them in turns would never end.
#[test]
fn a_thousand_nodes_are_asked_at_once() {
    let (_, hard) = getrlimit(Resource::RLIMIT_NOFILE).unwrap();
    setrlimit(Resource::RLIMIT_NOFILE, hard, hard).unwrap();
    let (listeners, nodes): (Vec<_>, Vec<_>) = (0..1000).map(|_| mock_node::listener()).unzip();
    std::thread::spawn(move || {
        for mut socket in listeners.iter().map(mock_node::accept).collect::<Vec<_>>() {
            write!(socket, r#"{OK}{{"disks": []}}"#).unwrap();
        }
    });
    over(&nodes, &["status"]).expect(0, "1,000 of 1,000 nodes answered");
}

fn repeating(start: &'static str, bytes: usize, pause: Duration) -> String {
    node(move |mut socket, _| {
        let _ = socket.write_all(start.as_bytes());
        while socket.write_all(&vec![b' '; bytes]).is_ok() {
            std::thread::sleep(pause);
        }
    })
}

#[test]
fn a_node_that_answers_with_junk_counts_as_not_answering() {
    let faro = Faro::start();
    fetch(&faro, &application(&faro, "app"));
    let nodes = [
        faro.admin.to_string(),
        faro.shuffle.to_string(),
        saying(""),
        saying(HOSTILE),
        saying("HTTP/1.1 302 Found\r\nLocation: /\r\n\r\n"),
        saying("HTTP/1.1 200 OK\r\nContent-Length: 999999999999\r\n\r\n{"),
        saying(format!("{OK}<html>")),
        saying(format!("{OK}{{}}")),
        saying(format!("{OK}{}", json!({"apps": HOSTILE.repeat(1000)}))),
        saying(format!("{OK}{}", r#"{"node":"#.repeat(10_000))),
        saying(format!(r#"{OK}{{"apps":[{}{{}}]}}"#, "{},".repeat(100_000))),
        repeating(OK, 1 << 20, Duration::ZERO),
        repeating("HTTP/1.1 200 OK\r\nEndless:", 1 << 20, Duration::ZERO),
    ];
    for view in VIEWS {
        let report = over(&nodes, &[view, &["--json"]].concat()).expect(NO, "").json();
        let silent = names(&report["not_answering"]);
        assert!(silent.len() == nodes.len() - 1 && !silent.contains(&&*nodes[0]), "{report}");
        let said = over(&nodes, view);
        assert!(said.out.len() < 10_000 && !said.out.contains('\x1b'), "{said:?}");
    }
}

#[test]
fn a_node_that_never_finishes_its_answer_is_given_up() {
    let (_never_accepting, mute) = mock_node::listener();
    let nodes = [mute, repeating(OK, 1, Duration::from_millis(10))].join(",");
    for view in VIEWS {
        let flags = ["--json", "--nodes", &nodes, "--node-timeout", "200ms"];
        let report = Said::by(faro_command().args(view).args(flags)).expect(NO, "").json();
        let errors = [0, 1].map(|at| &report["not_answering"][at]["error"]);
        assert_eq!(errors, ["no whole answer within 200ms"; 2]);
    }
}

#[test]
fn the_wait_for_slow_nodes_large_answers_is_not_held_against_a_sound_node() {
    let large = format!(r#"{OK}{{"disks": []}}{}"#, " ".repeat(2 * SMALL_PAGE_BYTES));
    let answering = |delay: Duration, stall: Duration| {
        let large = large.clone();
        node(move |mut socket, _| {
            std::thread::sleep(delay);
            let _ = socket.write_all(large.as_bytes());
            std::thread::sleep(stall);
        })
    };
    // Two rounds of them, so that the sound node's turn comes long after its timeout.
    let stalling = |_| answering(Duration::ZERO, Duration::from_secs(60));
    let mut nodes: Vec<_> = (0..2 * LARGE_PAGES_MAX).map(stalling).collect();
    let sound = answering(Duration::from_millis(300), Duration::ZERO);
    nodes.push(sound.clone());
    let args = ["status", "--json", "--nodes", &nodes.join(","), "--node-timeout", "3s"];
    assert_eq!(names(&Said::by(faro_command().args(args)).json()["nodes"]), [sound]);
}

#[test]
fn every_list_of_an_answer_is_bounded_and_text_does_not_count() {
    let list = |entry: &str, count: usize| format!("[{}]", vec![entry; count].join(","));
    let with = |field: String| saying(format!(r#"{OK}{{"disks":[],{field}}}"#));
    let nodes = [
        with(format!(r#""version":"\"{}""#, "{,".repeat(PAGE_COMMAS_MAX + 1))),
        with(format!(r#""problems":{}"#, list(r#""""#, PAGE_COMMAS_MAX + 1))),
        with(format!(r#""memory":{{"budgets":{}}}"#, list("{}", PAGE_CONTAINERS_MAX))),
        with(format!(r#""memory":{{"budgets":{}}}"#, list("[]", PAGE_CONTAINERS_MAX))),
    ];
    let report = over(&nodes, &["status", "--json"]).json();
    assert_eq!(names(&report["nodes"]), nodes[..1]);
    assert_eq!(report["not_answering"].to_string().matches("too many entries").count(), 3);
}

#[test]
fn hostile_text_and_absurd_numbers_stay_harmless() {
    let long = HOSTILE.repeat(200);
    let page = |count: u64, seconds: f64, uptime: f64| {
        let app = |id: &str| {
            json!({
                "id": id, "executors": count, "held_bytes": count, "served_bytes": count,
                "alive_by": long, "last_fetch": count, "fetches": count, "errors": count, "fetch_seconds": seconds,
                "waits": {"disk_seconds": seconds, "queue_seconds": seconds},
                "disk_waits": [{"dir": long, "disk_seconds": seconds}],
            })
        };
        let mut report = json!({
            "version": long, "phase": long, "problems": [long], "uptime_seconds": uptime,
            "errors": {"a": count, "b": count}, "served_bytes": count, "cpu_seconds": seconds,
            "disks": [{"dir": long, "state": "stuck", "jobs": count, "job_seconds": seconds}],
        });
        report["node"] = report.clone();
        report["apps"] = json!([app("app"), app(HOSTILE), app(&long)]);
        let shuffle = json!({"app": long, "held_bytes": count, "last_write": count});
        (report["shuffles"], report["other_bytes"]) = (json!([shuffle, shuffle]), count.into());
        report
    };
    for view in VIEWS {
        let nodes = [(0.0, 1e300), (-1e308, 1e308), (0.0, 9.0)].map(|(before, after)| {
            showing([page(0, before, 0.0), page(u64::MAX, after, after.min(1e30) / 9.0)])
        });
        for flags in [&[][..], &[], &["--json"]] {
            let said = over(&nodes, &[view, flags].concat());
            assert!(matches!(said.status, 0 | NO) && said.error.is_empty(), "{said:?}");
            assert_only_text(&said.out);
            assert!(!flags.is_empty() || said.out.len() < 30_000, "{}", said.out);
        }
    }
}
