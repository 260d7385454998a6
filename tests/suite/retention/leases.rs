//! An application's files go with its lease, and not before.

use std::fs;
use std::os::unix::fs::symlink;
use std::thread::sleep;
use std::time::Duration;

use super::evidence::{Idler, outlast_a_lease};
use super::{App, BLUE, RED, assert_refused, launcher, problems, status};
use crate::operations::{has_dirs, run};
use crate::support::{ExecutorDirs, Faro, Signal, wait_until};

const BRIEF: App = RED.brief();
const PAST_BRIEF: Duration = Duration::from_secs(60);

#[track_caller]
fn wait_for_leases(faro: &Faro, count: u64) {
    faro.launcher.clock.run_until("the removal", || status(faro)["leases"] == count);
}

#[test]
fn the_end_takes_all_of_an_applications_directories_and_its_secret() {
    let mut faro = launcher().start();
    let (_, blue) = (RED.start(&faro), BLUE.start(&faro));
    let never_claimed = RED.executor(&faro, "2");
    let claimed_elsewhere = faro.launcher.executor(RED.id, "3");
    RED.claim(&faro, &claimed_elsewhere).unwrap();
    never_claimed.write("temp_shuffle_1", b"spilled");

    RED.end(&mut RED.connect(&faro).unwrap()).unwrap();
    // The end was acknowledged, so a crash does not undo it.
    faro.kill();
    let faro = faro.launcher.start();
    wait_for_leases(&faro, 1);
    RED.wait_until_gone(&faro);
    assert!(RED.connect(&faro).is_err());
    wait_until("its other directories to go", || !has_dirs(&claimed_elsewhere));
    blue.assert_served(&mut BLUE.connect(&faro).unwrap());
}

#[test]
fn the_operator_sees_a_lease_and_must_force_its_applications_removal() {
    let faro = launcher().start();
    let outputs = RED.start(&faro);
    let apps = |args: &[&str]| {
        let mut command = faro.launcher.command();
        command.arg("apps").args(args).arg("--state-dir").arg(&faro.launcher.state_dir);
        let output = command.output().unwrap();
        (output.status.code(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
    };
    assert!(apps(&[]).1.contains("yes (lease)"));
    let (status, said) = apps(&["remove", RED.id]);
    assert!(status == Some(1) && said.contains("holds a lease"), "{said}");
    outputs.assert_served(&mut RED.connect(&faro).unwrap());

    assert_eq!(apps(&["remove", RED.id, "--force"]).0, Some(0));
    assert!(!RED.has_files(&faro.launcher));
    wait_for_leases(&faro, 0);
}

#[test]
fn renewals_keep_the_files_and_silence_loses_them() {
    let faro = launcher().start();
    let outputs = BRIEF.start(&faro);
    let mut driver = BRIEF.connect(&faro).unwrap();
    outlast_a_lease(&faro, || assert_eq!(BRIEF.renew(&mut driver), Ok(true)));
    outputs.assert_served(&mut driver);
    wait_for_leases(&faro, 0);
    BRIEF.wait_until_gone(&faro);
}

#[test]
fn fetches_keep_the_files_of_a_driver_that_cannot_reach_the_node() {
    let faro = launcher().start();
    let outputs = BRIEF.start(&faro);
    let mut reducer = BRIEF.connect(&faro).unwrap();
    outlast_a_lease(&faro, || outputs.assert_served(&mut reducer));
    outputs.assert_served(&mut reducer);
    wait_for_leases(&faro, 0);
}

#[test]
fn the_operator_sees_and_removes_an_application_that_has_only_claimed() {
    let faro = launcher().start();
    RED.claim(&faro, &RED.executor(&faro, "1")).unwrap();
    run(&faro, &["apps"]).expect(0, RED.id);
    run(&faro, &["apps", "remove", RED.id]).expect(1, "holds a lease");
    run(&faro, &["apps", "remove", RED.id, "--force"]).expect(0, RED.id);
    assert_eq!(status(&faro)["leases"], 0);
    assert!(!RED.has_files(&faro.launcher) && RED.connect(&faro).is_err());
}

#[test]
fn time_in_which_faro_is_down_or_frozen_does_not_count() {
    let mut faro = launcher().start();
    let outputs = BRIEF.start(&faro);
    let check = |faro: &Faro| {
        // Long enough for a lease that had run out to be noticed.
        sleep(Duration::from_millis(200));
        let mut driver = BRIEF.connect(faro).unwrap();
        assert_eq!(BRIEF.renew(&mut driver), Ok(true));
        outputs.assert_served(&mut driver);
    };
    faro.signal(Signal::SIGSTOP);
    faro.launcher.clock.skip(PAST_BRIEF);
    faro.signal(Signal::SIGCONT);
    check(&faro);
    faro.kill();
    faro.launcher.clock.skip(PAST_BRIEF);
    let faro = faro.launcher.start();
    check(&faro);
    wait_for_leases(&faro, 0);
}

#[test]
fn an_executor_that_comes_after_the_end_does_not_keep_the_files_for_good() {
    let faro = launcher().start();
    let executor = RED.start(&faro).executor;
    let fence = ["fence", faro.launcher.roots[0].to_str().unwrap(), "--undo"];
    run(&faro, &fence[..2]).expect(0, "fenced");
    let mut connection = RED.connect(&faro).unwrap();
    RED.end(&mut connection).unwrap();
    wait_for_leases(&faro, 0);
    assert_refused(connection.register(&executor.registration), "Authentication failed");
    assert!(RED.connect(&faro).is_err());

    BRIEF.claim(&faro, &RED.executor(&faro, "2")).unwrap();
    run(&faro, &fence).expect(0, "");
    RED.wait_until_gone(&faro);
}

#[test]
fn an_orphan_goes_and_nothing_that_only_resembles_one() {
    let faro = launcher().args(["--orphans-after", "5s"]).start();
    let launcher = &faro.launcher;
    // In a container, this shows faro that it would see the orphan's executor if there were one.
    let _visible = Idler::executor(App::unique(), "1");
    RED.claim(&faro, &RED.executor(&faro, "1")).unwrap();
    let with_blocks = App { id: "spark-unknown", ..BLUE };
    with_blocks.executor(&faro, "1").write_map(0, 0, &[b"block"]);
    let between_blocks = App { id: "spark-idle", ..BLUE }.executor(&faro, "1");
    fs::create_dir(format!("{}/0c", between_blocks.registration.local_dirs[0])).unwrap();
    let unregistered = launcher.executor("spark-plain", "1");
    let outside = ExecutorDirs::create("x", "1", &[launcher.scratch().join("faro-app-outside")]);
    symlink(launcher.scratch(), launcher.roots[0].join("link")).unwrap();
    symlink(launcher.scratch().join("faro-app-outside"), launcher.roots[0].join("faro-app-link"))
        .unwrap();

    wait_until("the report", || problems(&faro).contains(with_blocks.id));
    let orphan = BLUE.executor(&faro, "1");
    fs::write(format!("{}/faro-proof", orphan.registration.local_dirs[0]), "left").unwrap();
    fs::create_dir_all(BLUE.homes(launcher)[0].join("spark-1/jars")).unwrap();
    BLUE.wait_until_gone(&faro);
    assert!(
        RED.homes(launcher).iter().all(|home| home.exists()) && with_blocks.has_files(launcher)
    );
    for kept in [between_blocks, unregistered, outside] {
        assert!(fs::exists(&kept.registration.local_dirs[0]).unwrap());
    }
}

#[test]
fn checksums_that_spark_leaves_behind_are_not_data() {
    let faro = launcher().start();
    let executor = RED.executor(&faro, "1");
    RED.claim(&faro, &executor).unwrap();
    RED.connect(&faro).unwrap().register(&executor.registration).unwrap();
    executor.write("shuffle_0_0_0.checksum.ADLER32", &[0; 8]);
    assert!(faro.get("/apps").1.contains(r#""apps_with_data":0"#));
}
