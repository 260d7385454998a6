//! What outlives the process, and what faro does when its store is in trouble.

use std::fs;

use super::{Job, health};
use crate::support::{Faro, Launcher, Signal, wait_until};

#[test]
fn a_registration_survives_a_kill_right_after_its_reply() {
    let launcher = Launcher::default();
    let mut jobs = Vec::new();
    for n in 0..5 {
        let job = Job::unregistered(launcher.executor("app", &n.to_string()));
        let mut faro = launcher.start();
        faro.connect().register(&job.executor.registration).unwrap();
        // On a machine so busy that the write took over a second, the reply came from memory.
        if faro.log().contains("slow") {
            faro.wait_for_log("caught up");
        }
        faro.kill();
        jobs.push(job);
    }
    let faro = launcher.start();
    jobs.iter().for_each(|job| job.assert_served(&mut faro.connect()));
    assert!(health(&faro)["degraded"].is_null());
}

#[test]
fn a_damaged_store_is_kept_aside_and_faro_stays_ready() {
    let launcher = Launcher::default();
    let garbage = b"this is no database".repeat(1000);
    fs::create_dir(&launcher.state_dir).unwrap();
    fs::write(launcher.state_dir.join("state.db"), &garbage).unwrap();

    let mut faro = launcher.start();
    let job = Job::on(&faro, "1");
    job.assert_served(&mut faro.connect());
    assert_eq!(faro.get("/readyz").0, 200);
    faro.wait_for_log("rebuilt");
    assert!(health(&faro)["degraded"].is_string());
    assert_eq!(faro.metric("faro_store_degraded"), 1.0);
    faro.stop();
    assert_eq!(fs::read(launcher.state_dir.join("state.damaged-1.db")).unwrap(), garbage);

    let faro = launcher.start();
    job.assert_served(&mut faro.connect());
    faro.wait_for_metric("faro_store_degraded", 0.0);
}

#[test]
fn a_newer_format_is_refused_untouched() {
    let launcher = Launcher::default();
    launcher.start().stop();
    let path = launcher.state_dir.join("state.db");
    rusqlite::Connection::open(&path).unwrap().pragma_update(None, "user_version", 999).unwrap();
    let before = fs::read(&path).unwrap();
    assert!(launcher.refusal().contains("has format 999"));
    assert_eq!(fs::read(&path).unwrap(), before);
}

/// Registers until the store cannot be written. Few enough to leave room in the log file.
fn fill_the_disk(faro: &Faro) -> Vec<Job> {
    // A limit on the size of files stands in for the disk's, and needs no privilege.
    faro.set_soft_limit("fsize", "65536");
    let mut jobs = Vec::new();
    wait_until("the store to fail", || {
        let mut job = Job::unregistered(faro.launcher.executor("app", &jobs.len().to_string()));
        job.executor.registration.shuffle_manager = "x".repeat(4000);
        faro.connect().register(&job.executor.registration).unwrap();
        jobs.push(job);
        jobs.len() > 20 && health(faro)["degraded"].to_string().contains("cannot be written")
    });
    jobs
}

#[test]
fn a_full_disk_refuses_no_registration_and_the_store_catches_up() {
    let mut faro = Faro::start();
    let jobs = fill_the_disk(&faro);
    assert_eq!((faro.get("/readyz").0, faro.metric("faro_store_degraded")), (200, 1.0));
    jobs.iter().for_each(|job| job.assert_served(&mut faro.connect()));

    faro.set_soft_limit("fsize", "unlimited");
    faro.wait_for_metric("faro_store_degraded", 0.0);
    faro.kill();
    let faro = faro.launcher.start();
    jobs.iter().for_each(|job| job.assert_served(&mut faro.connect()));
}

#[test]
fn a_stop_tries_a_last_write_and_fails_if_that_does() {
    let mut faro = Faro::start();
    let jobs = fill_the_disk(&faro);
    faro.set_soft_limit("fsize", "unlimited");
    faro.stop();
    let faro = faro.launcher.start();
    jobs.iter().for_each(|job| job.assert_served(&mut faro.connect()));

    let mut faro = Faro::start();
    fill_the_disk(&faro);
    faro.signal(Signal::SIGTERM);
    assert_eq!(faro.wait().code(), Some(1));
    assert!(faro.log().contains("stopped with records that the state store lacks"));
}

#[test]
fn registrations_that_could_not_be_written_pass_to_a_successor() {
    let mut old = Faro::start();
    let jobs = fill_the_disk(&old);
    let mut new = old.successor();
    assert!(old.wait().success());
    jobs.iter().for_each(|job| job.assert_served(&mut new.connect()));
    new.stop();
    let restarted = new.launcher.start();
    jobs.iter().for_each(|job| job.assert_served(&mut restarted.connect()));
}

#[test]
fn a_start_with_the_wrong_roots_loses_nothing() {
    let mut faro = Faro::start();
    let job = Job::on(&faro, "1");
    faro.stop();
    let mut wrong = faro.launcher.clone();
    wrong.roots = vec![wrong.scratch().join("typo")];
    let mut misled = wrong.start();
    assert!(misled.log().contains("not serving some stored executors"));
    assert!(misled.wait_for_log("is not there").contains("typo"));
    misled.stop();
    let faro = faro.launcher.start();
    job.assert_served(&mut faro.connect());
}
