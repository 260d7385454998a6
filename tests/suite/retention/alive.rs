//! Any sign of life protects all of an application's files, whatever else says that it has ended.

use std::time::SystemTime;

use serde_json::json;

use super::evidence::{Idler, Master, outlast_a_lease, report_pods, with_list, write_list};
use super::{App, entry, open_launcher, status, wait_for_entry};
use crate::operations::{NO, has_dirs, page, run};
use crate::support::{Faro, Launcher, Outputs, wait_until};

/// In a directory of Spark's that no executor registers, on the last disk alone.
fn hold_a_jar(app: App, launcher: &Launcher) -> Idler {
    Idler::holding(&app.homes(launcher)[1].join("spark-1/job.jar"))
}

fn work_in_its_home(app: App, launcher: &Launcher) -> Idler {
    Idler::working_in(&app.homes(launcher)[1].join("spark-1"))
}

#[track_caller]
fn assert_only_force_removes(faro: &Faro, app: App, outputs: &Outputs) {
    run(faro, &["apps", "remove", app.id]).expect(1, "--force");
    outputs.assert_served(&mut faro.connect());
    run(faro, &["apps", "remove", app.id, "--force"]).expect(0, app.id);
    assert!(!has_dirs(&outputs.executor));
}

#[test]
fn an_executor_that_has_not_registered_keeps_its_directories_while_it_runs() {
    let faro = open_launcher().args(["--orphans-after", "5s"]).start();
    let (launcher, running) = (&faro.launcher, [(); 3].map(|()| App::unique()));
    let processes = [
        Idler::executor(running[0], "1"),
        hold_a_jar(running[1], launcher),
        work_in_its_home(running[2], launcher),
    ];
    let executors = running.map(|app| app.executor(&faro, "1"));
    let dead = App::unique();
    dead.executor(&faro, "1");
    dead.wait_until_gone(&faro);
    outlast_a_lease(&faro, || {});
    for dir in executors.iter().flat_map(|executor| &executor.registration.local_dirs) {
        assert!(std::fs::exists(dir).unwrap(), "{dir} has gone");
    }
    drop(processes);
    running.iter().for_each(|app| app.wait_until_gone(&faro));
}

#[test]
fn a_lease_outweighs_a_list_that_lacks_the_application() {
    let faro = with_list(open_launcher()).args(["--sweep-after", "0"]).start();
    let (leased, plain) = (App::unique(), App::unique());
    let (outputs, witness) = (leased.start(&faro), plain.start_without_jar(&faro));
    wait_until("the application without a lease to go", || {
        write_list(&faro.launcher, "none\n", SystemTime::now());
        !has_dirs(&witness.executor)
    });
    assert_eq!(leased.renew(&mut faro.connect()), Ok(true));
    outputs.assert_served(&mut faro.connect());
}

#[test]
fn a_list_outweighs_a_lease_that_has_run_out_until_it_drops_the_application() {
    let (launcher, app) = (with_list(open_launcher()), App::unique().brief());
    write_list(&launcher, app.id, SystemTime::now());
    let faro = launcher.clone().args(["--sweep-after", "0"]).start();
    let outputs = app.start(&faro);
    outlast_a_lease(&faro, || write_list(&launcher, app.id, SystemTime::now()));
    assert!(has_dirs(&outputs.executor));
    wait_for_entry(&faro, app.id, "alive_by", "list");
    launcher.clock.run_until("the files to go", || {
        write_list(&launcher, "none\n", SystemTime::now());
        !app.has_files(&launcher)
    });
}

#[test]
fn a_process_outweighs_a_lease_that_has_run_out_also_after_a_restart_and_a_takeover() {
    let mut faro = open_launcher().start();
    let apps = [(); 3].map(|()| App::unique().brief());
    let processes = [
        Idler::executor(apps[0], "1"),
        hold_a_jar(apps[1], &faro.launcher),
        work_in_its_home(apps[2], &faro.launcher),
    ];
    let outputs = apps.map(|app| app.start(&faro));
    faro.kill();
    let restarted = faro.launcher.start();
    let faro = restarted.successor();
    outlast_a_lease(&faro, || {});
    assert!(outputs.iter().all(|outputs| has_dirs(&outputs.executor)));
    for (app, sign) in apps.iter().zip(["executor", "open_file", "open_file"]) {
        wait_for_entry(&faro, app.id, "alive_by", sign);
    }
    drop(processes);
    apps.iter().for_each(|app| app.wait_until_gone(&faro));
}

#[test]
fn a_driver_that_comes_back_renews_a_lease_that_its_executor_has_outlasted() {
    let (faro, app) = (open_launcher().start(), App::unique().brief());
    let _executor = Idler::executor(app, "1");
    let outputs = app.start(&faro);
    outlast_a_lease(&faro, || {});
    assert_eq!(app.renew(&mut faro.connect()), Ok(true));
    outputs.assert_served(&mut faro.connect());
}

/// Each application has one sign of life, and all other sources say that it has ended.
#[test]
fn one_sign_of_life_outweighs_all_the_other_sources_together() {
    let signs = ["lease", "list", "master", "pod", "executor", "open_file", "none"];
    let apps = signs.map(|_| App::unique());
    let [leased, listed, active, scheduled, running, reading, dead] = apps;
    let all_but = |one: App| Vec::from_iter(apps.iter().map(|a| a.id).filter(|id| *id != one.id));
    let master = Master::start();
    let flags = ["--sweep-after", "0", "--master", &master.url];
    let faro = with_list(open_launcher()).args(flags).start();
    let outputs = apps.map(|app| match app.id == leased.id {
        true => app.start(&faro),
        false => app.start_without_jar(&faro),
    });
    let spill = outputs[5].executor.path("temp_local_1");
    let _processes = [Idler::executor(running, "1"), Idler::holding(&spill)];
    report_pods(&faro, &[scheduled.id], &[]);
    master.says("ALIVE", &[active.id], &[]);
    for (app, sign) in [(active, "master"), (running, "executor"), (reading, "open_file")] {
        wait_for_entry(&faro, app.id, "alive_by", sign);
    }

    write_list(&faro.launcher, listed.id, SystemTime::now());
    wait_for_entry(&faro, listed.id, "alive_by", "list");
    master.says("ALIVE", &[active.id], &all_but(active));
    report_pods(&faro, &[scheduled.id], &all_but(scheduled));
    master.wait_until_read();
    outlast_a_lease(&faro, || write_list(&faro.launcher, listed.id, SystemTime::now()));
    wait_until("the one without a sign to go", || entry(&faro, dead.id).is_null());
    wait_until("its files to go", || !has_dirs(&outputs[6].executor));
    for ((app, sign), outputs) in apps.iter().zip(signs).zip(&outputs).take(6) {
        let entry = entry(&faro, app.id);
        assert_eq!([&entry["verdict"], &entry["alive_by"]], ["alive", sign], "{entry}");
        assert_only_force_removes(&faro, *app, outputs);
    }
}

#[test]
fn fetches_outweigh_the_other_sources_for_as_long_as_they_come() {
    let (master, app) = (Master::start(), App::unique());
    let flags = ["--leases", "--expiry-interval", "1s", "--master", &master.url];
    let faro = Launcher::default().args(flags).start();
    let (outputs, mut reducer) = (app.start_without_jar(&faro), faro.connect());
    master.says("ALIVE", &[], &[app.id]);
    report_pods(&faro, &[], &[app.id]);
    outlast_a_lease(&faro, || outputs.assert_served(&mut reducer));
    outputs.assert_served(&mut reducer);
    app.wait_until_gone(&faro);
}

#[test]
fn an_application_that_the_list_names_is_removed_only_by_force() {
    let (faro, app) = (with_list(open_launcher()).start(), App::unique());
    let outputs = app.start_without_jar(&faro);
    write_list(&faro.launcher, app.id, SystemTime::now());
    wait_for_entry(&faro, app.id, "alive_by", "list");
    assert_only_force_removes(&faro, app, &outputs);
}

/// With default flags, the next look at the processes is half a minute away.
#[test]
fn a_removal_is_refused_for_a_process_that_faro_has_not_seen_yet() {
    let faro = Launcher::default().disks(2).start();
    let [running, reading] = [(); 2].map(|()| App::unique());
    let outputs = [running, reading].map(|app| app.start_without_jar(&faro));
    let _executor = Idler::executor(running, "1");
    assert_only_force_removes(&faro, running, &outputs[0]);
    let _reader = Idler::holding(&outputs[1].executor.path("shuffle_0_0_0.data"));
    assert_only_force_removes(&faro, reading, &outputs[1]);
}

#[test]
fn an_application_that_yarn_runs_is_removed_only_by_force() {
    let (faro, app) = (Launcher::default().args(["--yarn"]).start(), App::unique());
    let running = json!({app.id: ""});
    let report = json!({
        "op": "yarn_report", "local_dirs": [], "demands": [], "site": {},
        "running": running, "ended": [],
    });
    assert_eq!(faro.control(report)["ok"], true);
    let cache = faro.launcher.roots[0].join("usercache/alice/appcache").join(app.id);
    let executor = crate::support::ExecutorDirs::create(app.id, "1", &[cache]);
    faro.connect().register(&executor.registration).unwrap();
    let outputs = Outputs::write(executor, [[100]]);
    run(&faro, &["apps", "remove", app.id]).expect(1, "");
    outputs.assert_served(&mut faro.connect());
    assert_eq!(entry(&faro, app.id)["verdict"], "alive");
}

#[test]
fn every_command_gives_the_same_verdict_and_reason() {
    let faro = open_launcher().start();
    let [alive, unknown] = [(); 2].map(|()| App::unique());
    alive.start(&faro);
    unknown.start_without_jar(&faro);
    wait_for_entry(&faro, unknown.id, "verdict", "unknown");
    let entries = [alive, unknown].map(|app| entry(&faro, app.id));
    assert_eq!([&entries[0]["verdict"], &entries[0]["alive_by"]], ["alive", "lease"]);
    assert!(entries[1]["alive_by"].is_null());

    let reason = entries[1]["reason"].as_str().unwrap();
    assert!(!reason.is_empty() && entries[0]["reason"] != reason);
    let named = json!([{"id": unknown.id, "verdict": "unknown", "reason": reason}]);
    let retention = json!({"alive": 1, "unknown": 1, "ended": 0, "apps": named});
    assert_eq!(run(&faro, &["status", "--json"]).json()["retention"], retention);
    assert_eq!(status(&faro)["retention"], retention);
    assert_eq!(page(&faro, "/apps")["apps"], run(&faro, &["apps", "--json"]).json()["apps"]);
    run(&faro, &["apps"]).expect(0, reason);
    run(&faro, &["decommission", "--timeout", "0"]).expect(NO, reason);
}

#[test]
fn a_fetch_shows_life_across_a_takeover() {
    let (faro, app) = (Launcher::default().start(), App::unique());
    let outputs = app.start_without_jar(&faro);
    outputs.assert_served(&mut faro.connect());
    assert_only_force_removes(&faro.successor(), app, &outputs);
}
