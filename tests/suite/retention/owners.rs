//! Nobody is locked out by executors that have gone, or by what another tenant does.

use std::process::Command;
use std::time::Duration;

use faro::internals::retention::verdict::End;
use faro::internals::retention::{EndRecord, Leftovers};
use faro::internals::shuffle::{Settling, Shuffle, ShuffleOptions};
use faro::internals::state::Change;
use faro::internals::wire::{Message, Proof};

use super::evidence::Idler;
use super::{App, BLUE, RED, apps, assert_refused, launcher, open_launcher, problems};
use crate::operations::run;
use crate::support::{ExecutorDirs, Faro, Launcher, Outputs, wait_until};

/// Of another tenant, with the same id.
const NAMESAKE: App = App { tenant: "others", secret: BLUE.secret, ..RED };

fn registered_bytes(faro: &Faro) -> f64 {
    faro.metric(r#"faro_budget_used_bytes{budget="registrations"}"#)
}

/// Long paths make up for a small number of executors.
#[test]
fn executors_that_have_gone_cost_their_application_nothing() {
    let mut launcher = open_launcher().disks(12);
    let long = format!("{}/", "d".repeat(250)).repeat(14);
    launcher.roots.iter_mut().for_each(|root| root.push(long.trim_end_matches('/')));
    launcher.roots.iter().for_each(|root| std::fs::create_dir_all(root).unwrap());
    let faro = launcher.start();
    let outputs = RED.start(&faro);
    let mut connection = faro.connect();
    for number in 2..120 {
        let executor = RED.executor(&faro, &number.to_string());
        RED.claim(&faro, &executor).unwrap();
        connection.register(&executor.registration).unwrap();
        executor.delete();
    }
    BLUE.start(&faro);
    faro.wait_for_metric("faro_executors", 2.0);
    assert_eq!(problems(&faro), "[]");
    outputs.assert_served(&mut connection);
}

#[test]
fn claims_are_charged_once_for_an_applications_directory_and_given_back() {
    let faro = open_launcher().start();
    let before = registered_bytes(&faro);
    let claim = |id: u32| RED.claim(&faro, &RED.executor(&faro, &id.to_string())).unwrap();
    claim(0);
    let charged = registered_bytes(&faro);
    assert!(charged > before);
    (1..20).for_each(claim);
    assert!(registered_bytes(&faro) <= charged);
    RED.end(&mut faro.connect()).unwrap();
    wait_until("the room to return", || registered_bytes(&faro) == before);
}

#[test]
fn two_tenants_have_the_same_id_also_after_a_crash_and_a_takeover() {
    let mut faro = launcher().start();
    let first = NAMESAKE.start(&faro);
    let second = Outputs::write(RED.start(&faro).executor, [[7, 300]]);
    let only_the_first = NAMESAKE.executor(&faro, "2");
    NAMESAKE.claim(&faro, &only_the_first).unwrap();
    NAMESAKE.connect(&faro).unwrap().register(&only_the_first.registration).unwrap();
    only_the_first.write_map(0, 0, &[b"block"]);
    let check = |faro: &Faro| {
        first.assert_served(&mut NAMESAKE.connect(faro).unwrap());
        let mut connection = RED.connect(faro).unwrap();
        second.assert_served(&mut connection);
        assert_refused(connection.fetch(&only_the_first.blocks(0, 0, [0])), "not registered");
        assert!(connection.register(&only_the_first.registration).is_err());
        assert_eq!(RED.renew(&mut connection), Ok(true));
        let mut ids: Vec<_> = apps(faro).iter().map(|app| app["id"].to_string()).collect();
        ids.sort();
        assert_eq!(ids, [r#""spark-red""#, r#""team/spark-red""#]);
    };
    check(&faro);
    faro.kill();
    let restarted = faro.launcher.start();
    check(&restarted);
    let faro = restarted.successor();
    check(&faro);

    NAMESAKE.end(&mut NAMESAKE.connect(&faro).unwrap()).unwrap();
    NAMESAKE.wait_until_gone(&faro);
    let later = RED.executor(&faro, "3");
    RED.claim(&faro, &later).unwrap();
    let mut connection = RED.connect(&faro).unwrap();
    connection.register(&later.registration).unwrap();
    second.assert_served(&mut connection);
    RED.end(&mut connection).unwrap();
    RED.wait_until_gone(&faro);
}

#[test]
fn the_operator_removes_one_tenants_application_and_not_its_namesake() {
    let faro = launcher().start();
    let (first, _) = (NAMESAKE.start(&faro), RED.start(&faro));
    run(&faro, &["apps", "remove", "team/spark-red", "--force"]).expect(0, RED.id);
    assert!(!RED.has_files(&faro.launcher) && RED.connect(&faro).is_err());
    first.assert_served(&mut NAMESAKE.connect(&faro).unwrap());
}

#[test]
fn an_id_that_is_spelt_like_a_tenants_application_does_not_lock_it_out() {
    let faro = launcher().start();
    NAMESAKE.start(&faro);
    let squatter = App { id: "team/spark-red", ..NAMESAKE };
    let dirs = faro.launcher.roots.iter().map(|root| root.join(NAMESAKE.tenant));
    let _ = squatter.claim(&faro, &ExecutorDirs::create(squatter.id, "1", &Vec::from_iter(dirs)));
    let outputs = RED.start(&faro);
    outputs.assert_served(&mut RED.connect(&faro).unwrap());
    let mut disguised = outputs.executor.clone();
    disguised.registration.app_id = squatter.id.into();
    if let Ok(mut connection) = squatter.connect(&faro) {
        assert!(connection.fetch(&disguised.blocks(0, 0, [0])).is_err());
    }
}

#[test]
fn an_id_whose_files_cannot_be_deleted_yet_locks_no_other_tenant_out() {
    let faro = launcher().start();
    NAMESAKE.start(&faro);
    run(&faro, &["fence", faro.launcher.roots[0].to_str().unwrap()]).expect(0, "fenced");
    NAMESAKE.end(&mut NAMESAKE.connect(&faro).unwrap()).unwrap();
    let outputs = RED.start(&faro);
    run(&faro, &["fence", faro.launcher.roots[0].to_str().unwrap(), "--undo"]).expect(0, "");
    NAMESAKE.wait_until_gone(&faro);
    outputs.assert_served(&mut RED.connect(&faro).unwrap());
}

/// The least processor time that faro takes for a claim, over a few rounds.
fn cost_of_a_claim(faro: &Faro) -> Duration {
    let round = |_| {
        let (executor, before) = (RED.executor(faro, "1"), faro.cpu_time());
        RED.claim(faro, &executor).unwrap();
        faro.cpu_time() - before
    };
    (0..30).map(round).min().unwrap()
}

#[test]
fn a_claim_costs_the_same_beside_thousands_of_executors() {
    let faro = Launcher::default().args(["--leases"]).start();
    let alone = cost_of_a_claim(&faro);
    let mut connection = faro.connect();
    for app in 0..300 {
        let executor = |id: u32| faro.launcher.executor(&format!("app-{app}"), &id.to_string());
        let mut send =
            |id| connection.send_rpc(&Message::RegisterExecutor(executor(id).registration));
        for _ in Vec::from_iter((0..10).map(&mut send)) {
            let (reply, _) = connection.receive();
            assert!(matches!(reply, faro::internals::wire::Frame::RpcResponse { .. }), "{reply:?}");
        }
    }
    // What faro does meanwhile for the newcomers counts too, until it has caught up.
    wait_until("a claim to cost what it did alone", || cost_of_a_claim(&faro) < 2 * alone);
}

#[test]
fn an_end_takes_nothing_that_another_tenant_has_left_under_the_same_id() {
    // With the default interval it searches its disks only at its start.
    let mut faro =
        Launcher::default().args(["--leases"]).conf("spark.authenticate", "true").start();
    RED.start(&faro);
    faro.kill();
    std::fs::remove_dir_all(&faro.launcher.state_dir).unwrap();
    let faro = faro.launcher.start();
    wait_until("the search", || problems(&faro).contains(RED.id));
    NAMESAKE.start(&faro);
    NAMESAKE.end(&mut NAMESAKE.connect(&faro).unwrap()).unwrap();
    wait_until("the namesake to go", || !NAMESAKE.has_files(&faro.launcher));
    super::wait_for_entry(&faro, RED.id, "verdict", "unknown");
    assert!(RED.homes(&faro.launcher).iter().all(|home| home.exists()));
}

#[test]
fn a_new_run_with_the_same_id_does_not_keep_the_lease_that_it_waits_for() {
    let (faro, first) = (launcher().start(), App::unique().brief());
    first.start(&faro);
    let second = App { secret: BLUE.secret, ..first };
    let _process = Idler::executor(second, "1");
    let outputs = Outputs::write(second.executor(&faro, "1"), [[100]]);
    let is_taken = || second.claim(&faro, &outputs.executor).is_ok();
    assert!(!is_taken());
    faro.launcher.clock.run_until("the first lease to run out", is_taken);
    let mut connection = second.connect(&faro).unwrap();
    connection.register(&outputs.executor.registration).unwrap();
    outputs.assert_served(&mut connection);
}

#[test]
fn what_a_tenant_leaves_behind_counts_against_its_own_share() {
    let roots = vec!["/".into()];
    let options = ShuffleOptions { roots, index_cache_bytes: 0 };
    let shuffle = Shuffle::within(128 << 20, options, Settling::default());
    let leftovers = Leftovers::new(shuffle.clone());
    let claim = |tenant: &str, number: usize| {
        let (app_id, secret) = (format!("spark-{number}"), String::new());
        let dirs = vec![format!("/{tenant}/blockmgr-{number}{}", "x".repeat(4000))];
        let proof = Proof { app_id, secret, lease_seconds: 10, dirs };
        shuffle.claims.claim(&proof.app_id, &proof, "").map(|_| proof)
    };
    for Proof { app_id: app, mut dirs, .. } in (0..).map_while(|n| claim("greedy", n).ok()) {
        let end = EndRecord { app, dir: dirs.remove(0), by: End::Driver };
        leftovers.apply(&Change::put(&end)).unwrap();
    }
    claim("other", 0).map(drop).unwrap();
}

#[test]
fn a_directorys_name_stays_text_in_the_command_that_status_gives() {
    let faro = open_launcher().start();
    let home = faro.launcher.roots[0].join("team/faro-app---force x; echo 'ran'");
    std::fs::create_dir_all(home.join("blockmgr-1/0c")).unwrap();
    wait_until("the report", || problems(&faro) != "[]");
    let problem = super::status(&faro)["problems"][0].as_str().unwrap().to_owned();
    let words = problem.split_once("run: faro ").unwrap().1;
    let script = format!("printf '%s\\n' {words}");
    let printed = Command::new("sh").args(["-c", &script]).output().unwrap().stdout;
    assert_eq!(String::from_utf8(printed).unwrap(), "apps\nremove\n--\n--force x; echo 'ran'\n");
}
