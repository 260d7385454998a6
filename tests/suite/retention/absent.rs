//! Executors stop counting when their directories are gone, and for no other reason.

use std::fs;

use crate::service::Job;
use crate::support::{ExecutorDirs, Faro, Launcher, wait_until};

fn expiring_often() -> Launcher {
    Launcher::default().disks(2).args(["--expiry-interval", "20ms"])
}

/// Lets an executor on the first disk expire, so that rounds have surely judged all others.
fn wait_for_rounds(faro: &Faro) {
    fs::write(faro.launcher.roots[0].join("other-files"), "").unwrap();
    let canary = ExecutorDirs::create("canary", "1", &faro.launcher.roots[..1]);
    faro.connect().register(&canary.registration).unwrap();
    canary.delete();
    let apps = || faro.control(serde_json::json!({"op": "apps"})).to_string();
    wait_until("the canary to expire", || !apps().contains(r#""canary""#));
}

#[test]
fn an_ended_application_is_forgotten_and_its_space_returns() {
    let mut faro = expiring_often().start();
    let (ended, quiet, half) = (Job::on(&faro, "1"), Job::on(&faro, "2"), Job::on(&faro, "3"));
    ended.assert_served(&mut faro.connect());
    ended.executor.delete();
    fs::remove_dir_all(&half.executor.registration.local_dirs[0]).unwrap();

    faro.wait_for_metric("faro_executors", 2.0);
    wait_until("deleted files to close", || {
        !faro.descriptors().iter().any(|file| file.ends_with(".data (deleted)"))
    });
    wait_for_rounds(&faro);
    quiet.assert_served(&mut faro.connect());
    faro.stop();
    assert!(faro.launcher.start().log().contains("executors=2"));
}

#[test]
fn a_disk_that_is_missing_or_fails_has_not_lost_its_executors() {
    let launcher = expiring_often();
    let (root, away) = (&launcher.roots[1], launcher.scratch().join("away"));
    let job = Job::unregistered(ExecutorDirs::create("app", "1", &launcher.roots[1..]));
    let mut faro = launcher.start();
    faro.connect().register(&job.executor.registration).unwrap();

    fs::rename(root, &away).unwrap();
    wait_for_rounds(&faro);
    // A link to itself makes every call fail.
    std::os::unix::fs::symlink(root, root).unwrap();
    wait_for_rounds(&faro);
    faro.stop();

    // After a reboot the mount point is there, and the disk not yet.
    fs::remove_file(root).unwrap();
    fs::create_dir(root).unwrap();
    let faro = launcher.start();
    wait_for_rounds(&faro);
    assert_eq!(faro.metric("faro_executors"), 1.0);
    fs::rename(&away, root).unwrap();
    job.assert_served(&mut faro.connect());
}

#[test]
fn an_executor_whose_directories_come_back_is_served_again() {
    let launcher = expiring_often();
    launcher.roots.iter().for_each(|root| fs::write(root.join("other-files"), "").unwrap());
    let mut first = launcher.start();
    let job = Job::on(&first, "1");
    let dirs =
        || job.executor.registration.local_dirs.iter().map(|dir| (dir, format!("{dir}.away")));
    dirs().for_each(|(dir, away)| fs::rename(dir, away).unwrap());
    first.wait_for_metric("faro_executors", 0.0);
    first.stop();
    let second = launcher.start();
    let third = second.successor();
    assert_eq!(third.metric("faro_executors"), 0.0);

    // At once, and not only from the next round on.
    dirs().for_each(|(dir, away)| fs::rename(away, dir).unwrap());
    job.assert_served(&mut third.connect());
    third.wait_for_metric("faro_executors", 1.0);
    assert!(third.successor().log().contains("executors=1"));
}
