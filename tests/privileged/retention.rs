//! Deleting beside mounts and other users' files.

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::json;

use crate::app::RED;
use crate::mounts::{Mount, make_ext4};
use crate::run;
use crate::support::{Faro, Launcher, NOBODY, wait_until};

fn launcher() -> Launcher {
    Launcher::default().disks(2).args(["--leases", "--expiry-interval", "100ms"])
}

fn problems(faro: &Faro) -> String {
    faro.control(json!({"op": "status"}))["problems"].to_string()
}

#[track_caller]
fn wait_for_report(faro: &Faro) {
    wait_until("the report", || problems(faro).contains(RED.id));
    assert_eq!(faro.control(json!({"op": "apps"}))["apps"][0]["verdict"], "ended");
}

#[track_caller]
fn wait_until_all_has_gone(faro: &Faro) {
    RED.wait_until_gone(faro);
    wait_until("the report to end", || problems(faro) == "[]");
}

fn give_to_faro(dir: &Path) {
    run(Command::new("chown").args(["-R", &NOBODY.to_string()]).arg(dir));
}

/// A bind mount has the device number of the file system around it.
#[test]
fn a_mount_inside_an_ended_application_is_reported_and_not_entered() {
    for is_bound in [false, true] {
        let faro = launcher().start();
        let executor = RED.start(&faro).executor;
        let inside = RED.homes(&faro.launcher)[0].join("spark-1/volume");
        let mount = match is_bound {
            true => Mount::bind(faro.launcher.scratch(), &inside),
            false => Mount::tmpfs("1m", &inside),
        };
        fs::write(inside.join("precious"), "x").unwrap();
        RED.end(&mut faro.connect()).unwrap();
        wait_for_report(&faro);
        let dirs = &executor.registration.local_dirs;
        wait_until("the blocks to go", || !dirs.iter().any(|dir| Path::new(dir).exists()));
        assert!(inside.join("precious").exists());
        drop(mount);
        wait_until_all_has_gone(&faro);
    }
}

#[test]
fn a_disk_that_is_unmounted_at_the_end_is_cleared_when_it_is_mounted_again() {
    let launcher = launcher();
    let (image, root) = (launcher.scratch().join("image"), &launcher.roots[0]);
    make_ext4(&image, root);
    // Something else has written to the bare mount point.
    fs::write(root.join("stray"), "").unwrap();
    let mount = Mount::ext4(&image, "rw", root);
    let elsewhere = launcher.scratch().join("elsewhere");
    let _still_mounted = Mount::bind(root, &elsewhere);
    let mut faro = launcher.start();
    RED.start(&faro);
    drop(mount);
    RED.end(&mut faro.connect()).unwrap();
    wait_for_report(&faro);
    faro.kill();
    // A new process knows a bare mount point only by its being empty.
    fs::remove_file(root.join("stray")).unwrap();
    let faro = launcher.start();
    wait_for_report(&faro);
    let _mount = Mount::bind(&elsewhere, root);
    wait_until_all_has_gone(&faro);
}

#[test]
fn another_users_files_are_reported_keep_nothing_else_and_go_once_faro_may_delete_them() {
    let faro = launcher().unprivileged().start();
    let executor = RED.start(&faro).executor;
    faro.launcher.roots.iter().for_each(|root| give_to_faro(root));
    let foreign = RED.homes(&faro.launcher)[0].join("a-tasks-own");
    fs::create_dir(&foreign).and_then(|()| fs::write(foreign.join("file"), "")).unwrap();
    let mut connection = faro.connect();
    RED.end(&mut connection).unwrap();
    wait_for_report(&faro);
    assert!(problems(&faro).contains("a-tasks-own"));
    let dirs = &executor.registration.local_dirs;
    wait_until("the blocks to go", || !dirs.iter().any(|dir| Path::new(dir).exists()));
    give_to_faro(&foreign);
    wait_until_all_has_gone(&faro);
}
