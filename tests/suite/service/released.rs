//! This build beside the released one. `.ci/run released` runs these, and `FARO_RELEASED_BIN`
//! names a released binary that need not be built.

use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::LazyLock;

use serde_json::json;

use super::lost_files::delete_store;
use super::promises::{assert_promises_are_kept, authenticating};
use super::takeover::assert_takeovers_under_load_lose_nothing;
use super::{Job, health};
use crate::evacuation::{Driver, Evacuation, node};
use crate::support::{Faro, Launcher};

static BINARY: LazyLock<PathBuf> = LazyLock::new(|| {
    let mut build = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/.ci/build-released"));
    let built = build.stderr(Stdio::inherit()).output().unwrap();
    assert!(built.status.success(), "cannot build the released commit");
    String::from_utf8(built.stdout).unwrap().trim_end().into()
});

fn released(launcher: &Launcher) -> Launcher {
    launcher.clone().program(&*BINARY)
}

fn take_over(launcher: &Launcher) -> Faro {
    Faro::listening(launcher.clone().args(["--takeover"]).spawn(), launcher.clone())
}

#[test]
#[ignore = "needs the released binary: .ci/run released"]
fn takeovers_under_load_go_from_it_and_back_to_it() {
    let ours = Launcher::default().args(["--grace", "1h"]);
    assert_takeovers_under_load_lose_nothing(&[released(&ours), ours]);
}

#[test]
#[ignore = "needs the released binary: .ci/run released"]
fn each_opens_the_others_store_whole() {
    for is_killed in [false, true] {
        let ours = Launcher::default().disks(2);
        let (mut jobs, secret) =
            (Vec::new(), json!({"op": "set_secret", "app_id": "a", "secret": "s"}));
        for (round, launcher) in [released(&ours), ours.clone()].iter().cycle().take(5).enumerate()
        {
            let mut faro = launcher.start();
            let status = faro.control(json!({"op": "status"}));
            assert_eq!(status["settings"].is_null(), round % 2 == 0, "it is the wrong program");
            assert_eq!(status["executors"], jobs.len());
            assert_eq!(status["disks"][1]["state"] == "fenced", round > 0);
            let fence = |undo| json!({"op": "fence", "dir": ours.roots[1], "undo": undo});
            faro.control(fence(true));
            jobs.extend((0..20).map(|n| Job::on(&faro, &format!("{round}-{n}"))));
            jobs.iter().for_each(|job| job.assert_served(&mut faro.connect()));
            faro.control(secret.clone());
            faro.control(fence(false));
            faro.wait_for_metric("faro_store_degraded", 0.0);
            if is_killed {
                faro.kill()
            } else {
                faro.stop()
            }
            assert!(!faro.log().contains("rebuilt"));
        }
    }
}

#[test]
#[ignore = "needs the released binary: .ci/run released"]
fn it_opens_the_stores_that_an_evacuation_leaves_and_serves_what_was_adopted() {
    let ([mut from, mut to], driver) = ([(); 2].map(|()| node().start()), Driver::start(None));
    let outputs = driver.executor(&from, "1", &[&[1000, 70_000]]);
    Evacuation::start(&from, &[&to], &[]).succeeds();
    for faro in [&mut from, &mut to] {
        faro.stop();
        let mut earlier = released(&Launcher::default().disks(0).root(&faro.launcher.roots[0]));
        earlier.state_dir = faro.launcher.state_dir.clone();
        outputs.assert_served(&mut earlier.start().connect());
    }
    driver.assert_reads_from(&to.launcher.start(), &outputs);
}

#[test]
#[ignore = "needs the released binary: .ci/run released"]
fn a_takeover_from_it_keeps_its_promises() {
    assert_promises_are_kept(released);
}

#[test]
#[ignore = "needs the released binary: .ci/run released"]
fn a_takeover_by_it_is_said_to_go_unchecked() {
    let launcher = authenticating(Launcher::default(), "secret");
    let mut old = launcher.start();
    let _new = take_over(&released(&launcher));
    assert!(old.wait().success());
    assert!(old.log().contains("compares no settings; see that it too has authentication on"));
}

#[test]
#[ignore = "needs the released binary: .ci/run released"]
fn it_is_told_all_that_the_store_lacks() {
    let mut old = Faro::start();
    let jobs: Vec<_> = (0..20).map(|n| Job::on(&old, &n.to_string())).collect();
    // So that the old process cannot write the store anew.
    old.set_soft_limit("fsize", "0");
    delete_store(&old);
    let new = take_over(&released(&old.launcher));
    assert!(old.wait().success());
    jobs.iter().for_each(|job| job.assert_served(&mut new.connect()));
}

#[test]
#[ignore = "needs the released binary: .ci/run released"]
fn what_only_its_memory_holds_is_not_lost_silently() {
    let ours = Launcher::default();
    let old = released(&ours).start();
    let jobs: Vec<_> = (0..20).map(|n| Job::on(&old, &n.to_string())).collect();
    delete_store(&old);
    let said = ours.clone().args(["--takeover"]).refusal();
    assert!(said.contains("lacks 20 of the running faro's 20 executors"), "{said}");
    old.wait_for_log("serving on");
    jobs.iter().for_each(|job| job.assert_served(&mut old.connect()));

    let new = take_over(&ours.args(["--allow-change", "executors"]));
    assert!(new.log().contains("lacks 20") && health(&new)["phase"] == "serving");
}
