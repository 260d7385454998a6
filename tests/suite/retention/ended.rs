//! Once an application has ended, all its files go. What faro cannot delete, `status` reports.

use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;
use std::process::Command;

use nix::fcntl::{OFlag, openat};
use nix::sys::stat::{Mode, mkdirat};

use super::evidence::{Idler, outlast_a_lease, report_pods};
use super::{App, BLUE, RED, apps, entry, open_launcher, problems, wait_for_entry};
use crate::operations::{NO, has_dirs, run};
use crate::support::{Faro, NOBODY, wait_until};

fn fence(faro: &Faro, flags: &[&str]) {
    run(faro, &[&["fence", faro.launcher.roots[0].to_str().unwrap()], flags].concat())
        .expect(0, "");
}

#[track_caller]
fn wait_until_all_is_settled(faro: &Faro) {
    wait_until("an empty table", || apps(faro).is_empty() && problems(faro) == "[]");
}

/// Ends an application that has whatever `fill` makes in the directory of its jars and archives.
fn assert_all_goes(faro: &Faro, fill: impl FnOnce(&Path)) {
    RED.start(faro);
    let unpacked = RED.homes(&faro.launcher)[0].join("spark-1");
    fs::create_dir(&unpacked).unwrap();
    fill(&unpacked);
    RED.end(&mut faro.connect()).unwrap();
    RED.wait_until_gone(faro);
    wait_until_all_is_settled(faro);
}

#[test]
fn a_fence_holds_a_removal_up_through_a_restart_and_a_takeover_and_no_longer() {
    let mut faro = open_launcher().start();
    let (_, removed) = (RED.start(&faro), BLUE.start_without_jar(&faro));
    fence(&faro, &[]);
    RED.end(&mut faro.connect()).unwrap();
    run(&faro, &["apps", "remove", BLUE.id]);
    let check = |faro: &Faro| {
        let homes = RED.homes(&faro.launcher);
        wait_until("the other disk to be cleared", || !homes[1].exists());
        assert!(homes[0].exists());
        [RED, BLUE].iter().for_each(|app| wait_for_entry(faro, app.id, "verdict", "ended"));
        wait_until("the report", || problems(faro).contains("fenced"));
        run(faro, &["status"]).expect(NO, RED.id);
    };
    check(&faro);
    faro.kill();
    let restarted = faro.launcher.start();
    let faro = restarted.successor();
    check(&faro);

    fence(&faro, &["--undo"]);
    RED.wait_until_gone(&faro);
    wait_until("the removal to be finished", || !has_dirs(&removed.executor));
    wait_until_all_is_settled(&faro);
}

#[test]
fn a_disk_that_is_away_at_the_end_is_cleared_when_it_returns() {
    let mut faro = open_launcher().start();
    let (root, away) = (faro.launcher.roots[0].clone(), faro.launcher.scratch().join("away"));
    RED.start(&faro);
    fs::rename(&root, &away).unwrap();
    RED.end(&mut faro.connect()).unwrap();
    RED.wait_until_gone(&faro);
    faro.kill();

    // After a reboot the mount point is there, and the disk not yet.
    fs::create_dir(&root).unwrap();
    let faro = faro.launcher.start();
    wait_until("the report", || problems(&faro).contains(RED.id));
    assert_eq!(entry(&faro, RED.id)["verdict"], "ended");
    fs::rename(away, root).unwrap();
    RED.wait_until_gone(&faro);
    wait_until_all_is_settled(&faro);
}

#[test]
fn an_archive_twenty_directories_deep_goes() {
    assert_all_goes(&open_launcher().start(), |top| {
        for dir in (0..20).map(|n| top.join(format!("lib{n}"))).chain([top.join("d/".repeat(20))]) {
            fs::create_dir_all(&dir).and_then(|()| fs::write(dir.join("file"), "")).unwrap();
        }
    });
}

#[test]
fn a_tree_goes_that_is_deeper_than_a_path_is_long_and_than_faro_has_descriptors() {
    assert_all_goes(&open_launcher().rlimit("nofile", 256).start(), |top| {
        let mut dir = OwnedFd::from(File::open(top).unwrap());
        for _ in 0..600 {
            mkdirat(&dir, "directory", Mode::S_IRWXU).unwrap();
            openat(&dir, "file", OFlag::O_CREAT | OFlag::O_CLOEXEC, Mode::S_IRWXU).unwrap();
            dir = openat(&dir, "directory", OFlag::O_CLOEXEC, Mode::empty()).unwrap();
        }
    });
}

#[test]
fn every_kind_of_file_goes_and_no_link_is_followed() {
    let faro = open_launcher().start();
    let precious = faro.launcher.scratch().join("outside/file");
    fs::create_dir(precious.parent().unwrap()).and_then(|()| fs::write(&precious, "x")).unwrap();
    assert_all_goes(&faro, |top| {
        fs::write(top.join(OsStr::from_bytes(b"not \xff text\n")), "").unwrap();
        nix::unistd::mkfifo(&top.join("fifo"), Mode::S_IRWXU).unwrap();
        fs::hard_link(&precious, top.join("hard")).unwrap();
        symlink(precious.parent().unwrap(), top.join("out")).unwrap();
        symlink("loop", top.join("loop")).and_then(|()| symlink("..", top.join("up"))).unwrap();
    });
    assert_eq!(fs::read(precious).unwrap(), b"x");
}

#[test]
fn directories_that_are_read_only_or_closed_go() {
    let faro = open_launcher().unprivileged().start();
    assert_all_goes(&faro, |top| {
        fs::create_dir_all(top.join("a/b"))
            .and_then(|()| fs::write(top.join("a/b/c"), ""))
            .unwrap();
        if nix::unistd::geteuid().is_root() {
            let mut chown = Command::new("chown");
            chown.args(["-R", &NOBODY.to_string()]).args(&faro.launcher.roots);
            assert!(chown.status().unwrap().success());
        }
        for (dir, mode) in [("a/b", 0o555), ("a", 0o000), ("", 0o500)] {
            fs::set_permissions(top.join(dir), Permissions::from_mode(mode)).unwrap();
        }
    });
}

#[test]
fn the_drivers_word_is_final() {
    let (faro, app) = (open_launcher().start(), App::unique());
    let _executor = Idler::executor(app, "1");
    let outputs = app.start(&faro);
    let _reader = Idler::holding(&outputs.executor.path("shuffle_0_0_0.data"));
    outputs.assert_served(&mut faro.connect());
    app.end(&mut faro.connect()).unwrap();
    app.wait_until_gone(&faro);
}

#[test]
fn the_files_of_pods_without_the_jar_go_when_the_pods_have_ended() {
    let faro = open_launcher().start();
    let (outputs, unnamed) = (RED.start_without_jar(&faro), BLUE.start_without_jar(&faro));
    fs::create_dir_all(RED.homes(&faro.launcher)[1].join("spark-1/jars")).unwrap();
    report_pods(&faro, &[RED.id, BLUE.id], &[]);
    wait_for_entry(&faro, RED.id, "alive_by", "pod");
    assert!(has_dirs(&outputs.executor));

    // An idle application in client mode has no pod.
    report_pods(&faro, &[], &[RED.id]);
    RED.wait_until_gone(&faro);
    outlast_a_lease(&faro, || {});
    unnamed.assert_served(&mut faro.connect());
}

#[test]
fn files_that_a_lost_store_leaves_are_reported_and_go_on_proof() {
    let mut faro = open_launcher().args(["--orphans-after", "100ms"]).start();
    [RED, BLUE].iter().for_each(|app| _ = app.start(&faro));
    faro.kill();
    fs::remove_dir_all(&faro.launcher.state_dir).unwrap();
    let faro = faro.launcher.start();
    wait_until("the report", || problems(&faro) != "[]");
    for app in [RED, BLUE] {
        wait_for_entry(&faro, app.id, "verdict", "unknown");
        assert!(app.homes(&faro.launcher).iter().all(|home| home.exists()));
    }
    run(&faro, &["decommission", "--timeout", "0"]).expect(NO, RED.id);

    run(&faro, &["apps", "remove", RED.id]).expect(0, RED.id);
    assert!(!RED.has_files(&faro.launcher) && BLUE.has_files(&faro.launcher));
    report_pods(&faro, &[], &[BLUE.id]);
    BLUE.wait_until_gone(&faro);
    wait_until_all_is_settled(&faro);
}

#[test]
fn an_application_that_claims_again_after_a_lost_store_takes_its_earlier_files_with_it() {
    let mut faro = open_launcher().start();
    RED.start(&faro);
    faro.kill();
    fs::remove_dir_all(&faro.launcher.state_dir).unwrap();
    let faro = faro.launcher.start();
    RED.claim(&faro, &RED.executor(&faro, "2")).unwrap();
    RED.end(&mut faro.connect()).unwrap();
    RED.wait_until_gone(&faro);
    wait_until_all_is_settled(&faro);
}
