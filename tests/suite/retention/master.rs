//! An application's files go on its Master's word, even if no Worker is left to delete them.

use std::fs;
use std::path::PathBuf;
use std::thread::sleep;
use std::time::Duration;

use super::app::BRIEF_SECONDS;
use super::evidence::{Master, outlast_a_lease};
use super::{App, entry, open_launcher, wait_for_entry};
use crate::operations::{NO, has_dirs, mock_node, run};
use crate::support::{ExecutorDirs, Faro, Launcher, Outputs, refusing_address, wait_until};

const ENDED: &str = "app-20260101000000-0001";
const RUNNING: &str = "app-20260101000000-0002";

/// In the directories that a Worker makes for an application, which are returned too.
fn application(faro: &Faro, id: &str) -> (Outputs, Vec<PathBuf>) {
    let home =
        format!("spark-of-the-worker/executor-0b1c7a52-6f0e-4d0a-9c43-5d8e2f1a{}", &id[19..]);
    let homes: Vec<_> = faro.launcher.roots.iter().map(|root| root.join(&home)).collect();
    homes.iter().for_each(|home| fs::create_dir_all(home.join("spark-1/jars")).unwrap());
    let outputs = Outputs::write(ExecutorDirs::create(id, "0", &homes), [[100]]);
    faro.connect().register(&outputs.executor.registration).unwrap();
    (outputs, homes)
}

#[test]
fn the_files_go_when_the_active_master_has_completed_the_application() {
    let ((_down, down), standby, active) = (refusing_address(), Master::start(), Master::start());
    standby.says("STANDBY", &[], &[]);
    active.says("ALIVE", &[ENDED, RUNNING], &[]);
    let masters = format!("http://{down},{},{}", standby.url, active.url);
    let faro = Launcher::default().disks(2);
    let faro = faro.args(["--expiry-interval", "100ms", "--master", &masters]).start();
    let [(_, homes), (running, other_homes)] = [ENDED, RUNNING].map(|id| application(&faro, id));
    wait_for_entry(&faro, ENDED, "alive_by", "master");
    run(&faro, &["decommission", "--timeout", "0"]).expect(NO, ENDED);

    active.says("ALIVE", &[RUNNING], &[ENDED]);
    wait_until("the files to go", || !homes.iter().any(|home| home.exists()));
    assert!(has_dirs(&running.executor) && other_homes.iter().all(|home| home.exists()));
    active.says("ALIVE", &[], &[ENDED, RUNNING]);
    run(&faro, &["decommission", "--interval", "50ms", "--timeout", "1m"]).expect(0, "can go");
    wait_until("the files to go", || !other_homes.iter().any(|home| home.exists()));
}

#[test]
fn nothing_else_that_a_master_says_is_proof() {
    let completed = format!(r#"{{"status":"ALIVE","completedapps":[{{"id":"{ENDED}"}}],"#);
    let masters = [(); 7].map(|()| Master::start());
    masters[0].says("STANDBY", &[], &[ENDED]);
    masters[1].says("RECOVERING", &[], &[ENDED]);
    masters[2].says("ALIVE", &[], &[&ENDED[..22], RUNNING]);
    masters[3].answers(&format!("{}{completed}", mock_node::OK));
    masters[4].answers(&format!("HTTP/1.1 500 Error\r\n\r\n{completed}\"activeapps\":[]}}"));
    masters[5].answers(&format!("{}<html>Sign in</html>", mock_node::OK));
    let urls = masters.each_ref().map(|master| master.url.as_str()).join(",");
    let faro = open_launcher().args(["--master", &urls]).start();
    let (outputs, _) = application(&faro, ENDED);
    masters.iter().for_each(Master::wait_until_read);
    outlast_a_lease(&faro, || {});
    assert_eq!(entry(&faro, ENDED)["verdict"], "unknown");
    outputs.assert_served(&mut faro.connect());
}

#[test]
fn of_two_masters_that_both_lead_the_one_that_runs_the_application_is_believed() {
    let masters = [(); 3].map(|()| Master::start());
    masters[0].says("ALIVE", &[], &[ENDED]);
    masters[1].says("ALIVE", &[ENDED], &[]);
    masters[2].says("ALIVE", &[], &[ENDED]);
    let urls = masters.each_ref().map(|master| master.url.as_str()).join(",");
    let faro = open_launcher().args(["--master", &urls]).start();
    let (outputs, _) = application(&faro, ENDED);
    masters.iter().for_each(Master::wait_until_read);
    outlast_a_lease(&faro, || {});
    outputs.assert_served(&mut faro.connect());
}

#[test]
fn an_address_that_is_no_web_ui_is_refused_at_the_start() {
    let said = Launcher::default().args(["--master", "spark://127.0.0.1:7077"]).refusal();
    assert!(said.contains("--master") && said.contains("http"), "{said}");
}

#[test]
fn a_master_that_stops_answering_still_vouches_for_what_it_was_running() {
    let master = Master::start();
    master.says("ALIVE", &[RUNNING], &[]);
    let faro = open_launcher().args(["--master", &master.url]).start();
    let (outputs, _) = application(&faro, RUNNING);
    wait_for_entry(&faro, RUNNING, "alive_by", "master");
    master.answers("");
    run(&faro, &["apps", "remove", RUNNING]).expect(1, "--force");
    outputs.assert_served(&mut faro.connect());
}

#[test]
fn a_new_process_ends_nothing_before_the_master_has_answered() {
    let (master, app) = (Master::start(), App::unique().brief());
    master.says("ALIVE", &[app.id], &[]);
    let mut faro = open_launcher().args(["--master", &master.url]).start();
    let outputs = app.start(&faro);
    faro.kill();
    let slowness = master.hold();
    let faro = faro.launcher.start();
    // Six leases, which take less than the ten real seconds that a Master has.
    faro.launcher.clock.hurry(|| sleep(Duration::from_secs(BRIEF_SECONDS.into()) * 6 / 20));
    drop(slowness);
    wait_for_entry(&faro, app.id, "alive_by", "master");
    outputs.assert_served(&mut faro.connect());
}

#[test]
fn an_end_takes_the_files_of_an_executor_whose_root_was_dropped_for_a_while() {
    let mut faro = open_launcher().start();
    let (_, homes) = application(&faro, ENDED);
    let (whole, mut partial) = (faro.launcher.clone(), faro.launcher.clone());
    partial.roots.truncate(1);
    faro.kill();
    let mut faro = partial.start();
    faro.executor(ENDED, "1");
    run(&faro, &["apps", "remove", ENDED]).expect(0, ENDED);
    assert!(!homes[0].exists() && homes[1].exists());
    faro.kill();
    let _faro = whole.start();
    wait_until("the rest to go", || !homes[1].exists());
}
