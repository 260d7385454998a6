//! Memory is the truth: whatever becomes of the state directory, a running faro puts it right.

use std::fs;
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;
use std::path::Path;

use faro::internals::state::{Change, Store};
use serde_json::json;

use super::{Job, health};
use crate::support::{Faro, Launcher, Signal, side_by_side, wait_until};

const FILES: [&str; 3] = ["state.db", "state.db-wal", "state.db-shm"];

pub fn delete_store(faro: &Faro) {
    FILES.iter().for_each(|name| _ = fs::remove_file(faro.launcher.state_dir.join(name)));
}

fn flip_a_byte(path: &Path) {
    let (bytes, file) = (fs::read(path).unwrap(), fs::File::options().write(true).open(path));
    let at = bytes.len() / 3;
    file.unwrap().write_all_at(&[bytes[at] ^ 0x55], at as u64).unwrap();
}

fn register(faro: &Faro) -> Vec<Job> {
    let jobs = (0..20).map(|n| Job::on(faro, &n.to_string())).collect();
    faro.wait_for_metric("faro_store_degraded", 0.0);
    jobs
}

fn stored(dir: &Path) -> Vec<Change> {
    let mut records = Vec::new();
    let store = Store::load(dir, |record| records.push(record)).unwrap();
    assert_eq!(store.degraded(), None);
    store.close();
    records
}

/// Each gets the state directory. `older.db` is a copy from before the registrations.
const FAULTS: [fn(&Path); 7] = [
    |dir| FILES.iter().for_each(|name| fs::remove_file(dir.join(name)).unwrap()),
    |dir| fs::remove_file(dir.join("state.db")).unwrap(),
    |dir| fs::remove_file(dir.join("state.db-wal")).unwrap(),
    |dir| flip_a_byte(&dir.join("state.db-wal")),
    |dir| FILES.iter().for_each(|name| fs::write(dir.join(name), "").unwrap()),
    |dir| fs::rename(dir.join("older.db"), dir.join("state.db")).unwrap(),
    |dir| fs::rename(dir, dir.with_extension("away")).unwrap(),
];

/// A faro that knows a kind of record that no release has, and has dropped one that `older.db` has.
fn start_with_history() -> (Faro, Vec<Job>, Change) {
    let launcher = Launcher::default();
    let id = json!({"kind": "of a later release", "app": "app", "key": ""});
    let foreign = json!({"change": "put", "id": id, "value": "[]"});
    let foreign: Change = serde_json::from_value(foreign).unwrap();
    fs::create_dir(&launcher.state_dir).unwrap();
    super::store::reopen(&launcher.state_dir, [foreign.clone()]);
    let fence = |undo| json!({"op": "fence", "dir": launcher.roots[0], "undo": undo});
    let mut earlier = launcher.start();
    earlier.control(fence(false));
    earlier.stop();
    fs::copy(launcher.state_dir.join("state.db"), launcher.state_dir.join("older.db")).unwrap();

    let faro = launcher.start();
    faro.control(fence(true));
    let jobs = register(&faro);
    (faro, jobs, foreign)
}

/// `end` follows each fault at once, and leaves no faro running.
fn assert_nothing_is_lost(end: fn(Faro)) {
    side_by_side(FAULTS.iter().enumerate(), |(number, fault)| {
        let (faro, jobs, foreign) = start_with_history();
        let launcher = faro.launcher.clone();
        // A write within the same tick of the clock as faro's would not change the file's time.
        std::thread::sleep(std::time::Duration::from_millis(20));
        // So that faro does not repair one file while the next is still to be harmed.
        faro.signal(Signal::SIGSTOP);
        fault(&launcher.state_dir);
        faro.signal(Signal::SIGCONT);
        end(faro);
        let records = stored(&launcher.state_dir);
        assert!(records.len() == jobs.len() + 1 && records[0] == foreign, "fault {number}");
        let faro = launcher.start();
        jobs.iter().for_each(|job| job.assert_served(&mut faro.connect()));
    });
}

#[test]
fn a_store_that_is_deleted_damaged_or_replaced_is_written_anew() {
    assert_nothing_is_lost(|mut faro| {
        faro.wait_for_log("rebuilt the state store from memory");
        faro.wait_for_metric("faro_store_degraded", 0.0);
        faro.kill();
    });
}

#[test]
fn a_clean_stop_leaves_all_that_faro_knew() {
    assert_nothing_is_lost(|mut faro| faro.stop());
}

#[test]
fn a_takeover_carries_all_that_faro_knew() {
    assert_nothing_is_lost(|mut old| {
        // The old process can no longer write, so the records have to come from its memory.
        old.set_soft_limit("fsize", "0");
        let socket = old.launcher.state_dir.join("control.sock");
        wait_until("the control socket", || UnixStream::connect(&socket).is_ok());
        let mut new = old.successor();
        assert!(old.wait().success());
        assert_eq!(new.metric("faro_executors"), 20.0);
        new.stop();
    });
}

#[test]
fn the_lock_and_the_control_socket_come_back() {
    let faro = Faro::start();
    let socket = faro.launcher.state_dir.join("control.sock");
    let answers = || {
        wait_until("the control socket", || UnixStream::connect(&socket).is_ok());
        faro.control(json!({"op": "status"}))["pid"] == faro.pid()
    };
    fs::remove_file(&socket).unwrap();
    assert!(answers());
    fs::remove_dir_all(&faro.launcher.state_dir).unwrap();
    assert!(answers() && faro.launcher.refusal().contains("another faro holds"));
}

#[test]
fn a_state_directory_that_another_faro_has_taken_is_left_alone() {
    let mut first = Faro::start();
    register(&first);
    first.signal(Signal::SIGSTOP);
    fs::remove_dir_all(&first.launcher.state_dir).unwrap();
    let mut second = first.launcher.start();
    first.signal(Signal::SIGCONT);
    first.wait_for_log("the state directory was replaced");
    first.signal(Signal::SIGTERM);
    assert_eq!(first.wait().code(), Some(1));
    second.stop();
    assert!(stored(&second.launcher.state_dir).is_empty());
}

#[test]
fn what_is_lost_while_no_faro_runs_is_reported() {
    let faults: [fn(&Path); 3] = [FAULTS[0], FAULTS[2], FAULTS[3]];
    for (number, fault) in faults.iter().enumerate() {
        let mut faro = Faro::start();
        let jobs = register(&faro);
        faro.kill();
        fault(&faro.launcher.state_dir);
        let faro = faro.launcher.start();
        assert!(faro.metric("faro_executors") < jobs.len() as f64, "fault {number}");
        assert!(health(&faro)["degraded"].to_string().contains("missing"), "fault {number}");
        assert!(faro.log().contains("records may be lost"));
        assert!(health(&faro.successor())["degraded"].is_null());
    }
}

#[test]
fn a_successor_that_dies_with_the_store_loses_nothing_of_its_predecessors() {
    let old = Launcher::default().args(["--grace", "1h"]).start();
    let jobs = register(&old);
    let _stream = jobs[0].half_fetch(&old);
    let mut new = old.successor();
    old.wait_for_log("handing over");
    new.signal(Signal::SIGSTOP);
    delete_store(&new);
    new.kill();
    jobs.iter().for_each(|job| job.assert_served(&mut old.connect()));
}
