//! `faro status`, `faro top`, `faro drain`, and how commands find the running faro.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use super::{BLOCK, NO, Said, application, command, fetch, page, run};
use crate::support::{Faro, Launcher, Process, RawConnection, wait_for, wait_until};

#[test]
fn the_command_and_the_page_report_traffic_errors_and_disks() {
    let faro = Launcher::default().disks(2).start();
    let executor = application(&faro, "app");
    fetch(&faro, &executor);
    faro.connect().fetch(&executor.blocks(0, 9, [0])).unwrap_err();
    run(&faro, &["fence", faro.launcher.roots[1].to_str().unwrap()]).expect(0, "fenced");

    for report in [run(&faro, &["status", "--json"]).json(), page(&faro, "/status")] {
        assert_eq!(report["pid"], faro.pid());
        assert_eq!(report["shuffle_address"], faro.shuffle.to_string());
        assert_eq!(report["served_bytes"], BLOCK.len());
        assert_eq!(report["errors"], json!({"file_missing": 1}));
        assert_eq!([0, 1].map(|at| &report["disks"][at]["state"]), ["ok", "fenced"]);
    }
    run(&faro, &["status"]).expect(0, "is serving").expect(0, "1 application, 1 executor");
}

#[test]
fn a_port_picks_the_faro_that_serves_on_it() {
    let mut under_systemd = Faro::start();
    let wanted = Faro::start();
    let (home, port) = (wanted.launcher.scratch(), wanted.shuffle.port().to_string());
    fs::create_dir(home.join("faro")).unwrap();
    std::os::unix::fs::symlink(&wanted.launcher.state_dir, home.join("faro").join(&port)).unwrap();
    let finder = Launcher::default()
        .env("STATE_DIRECTORY", &under_systemd.launcher.state_dir)
        .env("XDG_STATE_HOME", home);
    let pid = |flags: &[&str]| {
        Said::by(finder.command().args(["status", "--json"]).args(flags)).json()["pid"].clone()
    };
    assert_eq!(pid(&[]), under_systemd.pid());
    assert_eq!(pid(&["--port", &port]), wanted.pid());

    under_systemd.stop();
    for name in ["status", "apps", "top", "drain", "decommission"] {
        run(&under_systemd, &[name]).expect(1, "is it running?");
    }
}

#[test]
fn top_puts_the_busiest_application_first() {
    let faro = Faro::start();
    let [earlier, busy] = ["earlier", "busy"].map(|id| application(&faro, id));
    fetch(&faro, &earlier);
    let mut connection = faro.connect();
    let rates = wait_for("a view with traffic in it", || {
        let mut top =
            Process::spawn(&mut command(&faro, &["top", "--json", "--interval", "100ms"]));
        while top.is_running() {
            connection.fetch(&busy.blocks(0, 0, [0])).unwrap();
        }
        let rates: serde_json::Value = serde_json::from_str(&top.log()).unwrap();
        (rates["disks"][0]["bytes_per_second"] != 0.0).then_some(rates)
    });
    assert_eq!([0, 1].map(|at| &rates["apps"][at]["id"]), ["busy", "earlier"]);
    assert_eq!(rates["apps"][1]["bytes_per_second"], 0.0);
    run(&faro, &["top", "--interval", "0"]).expect(2, "at least 100ms");
}

fn open_stream(faro: &Faro) -> (RawConnection, i64) {
    let mut connection = faro.connect();
    let (stream, _) = connection.open(&application(faro, "app").blocks(0, 0, [0])).unwrap();
    (connection, stream)
}

#[test]
fn drain_waits_for_the_open_stream_and_for_the_exit() {
    let mut faro = Launcher::default().args(["--grace", "1h"]).start();
    let (mut connection, stream) = open_stream(&faro);
    run(&faro, &["drain", "--no-wait"]).expect(0, "is draining");
    run(&faro, &["status"]).expect(NO, "PROBLEM: faro is on its way out");
    let mut drain = Process::spawn(&mut command(&faro, &["drain"]));
    drain.wait_for_log("Waiting for 1 open stream.");

    assert_eq!(connection.chunk(stream, 0).unwrap(), BLOCK);
    drop(connection);
    assert!(drain.wait().success() && drain.log().contains("No stream was cut"));
    // The state directory is free by then.
    fs::File::open(&faro.launcher.state_dir).unwrap().try_lock().unwrap();
    assert!(faro.wait().success());
}

#[test]
fn drain_says_when_the_grace_period_cut_a_stream() {
    let faro = Launcher::default().args(["--grace", "100ms"]).start();
    let _open = open_stream(&faro);
    let report = run(&faro, &["drain", "--json"]).expect(NO, "stopped").json();
    assert_eq!(report["cut_streams"], 1);
}

#[test]
fn a_root_that_is_away_or_closed_is_a_problem_and_never_counts_as_empty() {
    let faro = Launcher::default().unprivileged().start();
    fetch(&faro, &application(&faro, "app"));
    let (root, away) = (&faro.launcher.roots[0], faro.launcher.scratch().join("away"));
    let wait_for_state = |state: &str| {
        wait_until(state, || page(&faro, "/status")["disks"][0]["state"] == state);
    };
    let assert_reported = |state, problem| {
        wait_for_state(state);
        run(&faro, &["status"]).expect(NO, problem);
        let apps = run(&faro, &["apps", "--json"]).expect(NO, root.to_str().unwrap()).json();
        assert!(apps["apps"][0]["held_bytes"].is_null() && apps["apps_with_data"] == 1, "{apps}");
    };
    fs::rename(root, &away).unwrap();
    assert_reported("missing", "does not exist");

    fs::rename(&away, root).unwrap();
    fs::set_permissions(root, Permissions::from_mode(0o000)).unwrap();
    assert_reported("unreadable", "cannot enter");

    fs::set_permissions(root, Permissions::from_mode(0o755)).unwrap();
    wait_for_state("ok");
    run(&faro, &["status"]).expect(0, "is serving");
}
