//! The state directory on a disk that is read-only or shared, and its control socket between users.

use std::fs;
use std::io::Write;
use std::net::{Ipv4Addr, TcpListener};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use serde_json::json;

use crate::fuse::FaultyDisk;
use crate::mounts::{Mount, make_ext4};
use crate::run;
use crate::support::{Faro, Launcher, NOBODY, Outputs, Process, wait_until};

#[test]
fn a_read_only_state_disk_serves_what_is_stored() {
    for is_killed in [false, true] {
        let mut launcher = Launcher::default();
        // SQLite is given this as a URI.
        launcher.state_dir.set_file_name("state ?#%41");
        let image = launcher.scratch().join("image");
        make_ext4(&image, &launcher.roots[0]);
        let _mount = Mount::ext4(&image, "rw", &launcher.state_dir);
        let remount = |mode| run(Command::new("mount").args(["-o", mode]).arg(&launcher.state_dir));
        let mut faro = launcher.start();
        let stored = Outputs::write(faro.executor("app", "1"), [[10]]);
        faro.wait_for_metric("faro_store_degraded", 0.0);
        if is_killed {
            faro.kill()
        } else {
            faro.stop()
        }
        remount("remount,ro");

        let mut faro = launcher.start();
        stored.assert_served(&mut faro.connect());
        faro.wait_for_metric("faro_store_degraded", 1.0);
        assert_eq!(faro.get("/readyz").0, 200);
        faro.stop();

        let mut faro = launcher.start();
        let later = Outputs::write(faro.executor("app", "2"), [[10]]);
        remount("remount,rw");
        faro.wait_for_metric("faro_store_degraded", 0.0);
        faro.wait_for_log("made the control socket anew");
        assert_eq!(faro.control(json!({"op": "status"}))["executors"], 2);
        faro.kill();
        let faro = launcher.start();
        [stored, later].iter().for_each(|outputs| outputs.assert_served(&mut faro.connect()));
    }
}

struct RemoveOnDrop(PathBuf);

impl Drop for RemoveOnDrop {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.0);
    }
}

#[test]
fn the_default_leaves_a_home_that_other_hosts_may_share_and_brings_its_store() {
    let mut launcher = Launcher::default();
    let home = launcher.scratch().join("home");
    // Below the range that the kernel hands to the other tests.
    let is_free = |port: &u16| TcpListener::bind((Ipv4Addr::LOCALHOST, *port)).is_ok();
    let port = std::iter::repeat_with(|| fastrand::u16(20_000..30_000)).find(is_free).unwrap();
    launcher.state_dir = home.join(format!("faro/{port}"));
    let mut faro = launcher.start();
    let outputs = Outputs::write(faro.executor("app", "1"), [[10]]);
    faro.stop();
    fs::remove_file(launcher.state_dir.join("control.sock")).unwrap();

    let _shared = FaultyDisk::over(&home);
    let local = RemoveOnDrop(format!("/var/tmp/faro-0-{port}").into());
    let command = |name| {
        let mut command = launcher.command();
        command.args([name, "--port", &port.to_string()]).env("XDG_STATE_HOME", &home);
        command
    };
    let mut serve = command("serve");
    serve.args(["--bind", "127.0.0.1", "--admin", "127.0.0.1:0", "--local-dir"]);
    let faro = Faro::listening(Process::spawn(serve.arg(&launcher.roots[0])), launcher.clone());
    outputs.assert_served(&mut faro.connect());
    assert!(local.0.join("state.db").exists());
    run(&mut command("status"));
}

fn status_as(user: &Launcher, state_dir: &Path) -> Result<(), String> {
    let mut status = Process::spawn(user.command().args(["status", "--state-dir"]).arg(state_dir));
    if status.wait().success() { Ok(()) } else { Err(status.log()) }
}

#[test]
fn other_users_get_in_only_when_named() {
    let (nobody, stranger) = (NOBODY.to_string(), (NOBODY - 1).to_string());
    let cases: [(&[&str], u32, Option<&str>); 5] = [
        (&[], 0o600, Some("Permission denied")),
        (&["--control-user", &stranger], 0o666, Some("may not control faro")),
        (&["--control-group", &stranger], 0o666, Some("may not control faro")),
        (&["--control-user", &nobody], 0o666, None),
        (&["--control-group", &nobody], 0o666, None),
    ];
    let other = Launcher::default().user(NOBODY);
    for (flags, mode, refusal) in cases {
        let faro = Launcher::default().args(flags).start();
        let socket = faro.launcher.state_dir.join("control.sock");
        assert_eq!(socket.metadata().unwrap().permissions().mode() & 0o777, mode);
        match (status_as(&other, &faro.launcher.state_dir), refusal) {
            (Ok(()), None) => {}
            (Err(said), Some(cause)) if said.contains(cause) => {}
            (outcome, _) => panic!("{flags:?}: {outcome:?}"),
        }
    }
}

#[test]
fn idle_connections_of_another_user_leave_the_control_socket_usable() {
    const HOLD: &str = "import socket, sys, time
held = [socket.socket(socket.AF_UNIX) for _ in range(100)]
for each in held: each.connect(sys.argv[1])
print('held', flush=True)
time.sleep(600)";
    // A user who is not admitted gets no connection, and one who is gets a share.
    for (admitted, refused) in [(NOBODY - 1, 100.0), (NOBODY, 84.0)] {
        let faro = Launcher::default().args(["--control-user", &admitted.to_string()]).start();
        let mut hold = Command::new("/usr/bin/python3");
        hold.args(["-c", HOLD]).arg(faro.launcher.state_dir.join("control.sock"));
        let holder = Process::spawn(hold.current_dir("/").uid(NOBODY).gid(NOBODY));
        holder.wait_for_log("held");
        let refusals = || faro.metric(r#"faro_errors_total{cause="control_refused"}"#);
        wait_until("the refusals", || refusals() == refused);
        assert_eq!(faro.control(json!({"op": "status"}))["ok"], true);
        faro.successor();
    }
}

#[test]
fn a_takeover_does_not_shut_the_node_manager_out() {
    let launcher = Launcher::default().args(["--yarn", "--takeover"]);
    let admitting = |flag: &str| launcher.clone().args([flag, &NOBODY.to_string()]);
    let report = json!({
        "op": "yarn_report", "local_dirs": [], "demands": [], "site": {}, "running": {}, "ended": [],
    });
    let node_manager = Launcher::default().user(NOBODY);
    let is_heard = || {
        let mut relay = node_manager.command();
        relay.args(["yarn", "relay", "--state-dir"]).arg(&launcher.state_dir);
        let mut relay = relay.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        writeln!(relay.stdin.take().unwrap(), "{report}").unwrap();
        relay.wait_with_output().unwrap().stdout.starts_with(b"accepted")
    };
    let first = admitting("--control-user").start();
    assert!(is_heard());
    let said = launcher.refusal();
    assert!(said.contains("the NodeManager's user") && said.ends_with("yarn\n"), "{said}");
    first.wait_for_log("serving on");

    let _second = admitting("--control-group").start();
    assert!(is_heard());
    let _third = launcher.clone().args(["--allow-change", "yarn"]).start();
    assert!(!is_heard());
}

#[test]
fn a_takeover_by_another_user_says_so() {
    let launcher = Launcher::default();
    let _old = launcher.clone().user(NOBODY).start();
    let new = launcher.args(["--takeover"]).start();
    assert!(new.log().contains("the user changes from nobody to root"));
}
