//! The control socket, `faro fence` and applications' secrets.

use std::fs::File;
use std::io::{BufRead, BufReader, IoSlice, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::path::Path;

use nix::sys::socket::{ControlMessage, MsgFlags, sendmsg};
use serde_json::json;

use super::Job;
use crate::support::{ExecutorDirs, Faro, Launcher, Process, wait_until};

/// Runs `faro fence` as `user`'s user. Either way it gives what the command said.
fn fence(user: &Launcher, faro: &Faro, dir: &Path, flags: &[&str]) -> Result<String, String> {
    let mut command = user.command();
    command.arg("fence").arg(dir).args(flags).arg("--state-dir").arg(&faro.launcher.state_dir);
    let mut process = Process::spawn(&mut command);
    if process.wait().success() { Ok(process.log()) } else { Err(process.log()) }
}

#[test]
fn a_fence_outlasts_restart_and_takeover_until_it_is_undone() {
    let mut launcher = Launcher::default().disks(2);
    // Far too long for a socket's address.
    launcher.state_dir.push("long".repeat(50));
    let mut faro = launcher.start();
    let [healthy, fenced] = [0, 1].map(|disk| {
        let dirs = ExecutorDirs::create("app", &disk.to_string(), &launcher.roots[disk..=disk]);
        faro.connect().register(&dirs.registration).unwrap();
        Job::unregistered(dirs)
    });
    let assert_fenced = |faro: &Faro| {
        assert_eq!(faro.metric(&format!("faro_disk_fenced{{disk={:?}}}", launcher.roots[1])), 1.0);
        // A fence fails only what its disk leaves unanswered.
        fenced.assert_served(&mut faro.connect());
        healthy.assert_served(&mut faro.connect());
    };
    fenced.assert_served(&mut faro.connect());

    fence(&launcher, &faro, &launcher.roots[1].join(""), &[]).unwrap();
    assert_fenced(&faro);
    faro.stop();
    assert!(
        fence(&launcher, &faro, &launcher.roots[1], &[]).unwrap_err().contains("is it running")
    );
    let restarted = launcher.start();
    assert_fenced(&restarted);
    let mut faro = restarted.successor();
    assert_fenced(&faro);

    let said = fence(&launcher, &faro, launcher.scratch(), &[]).unwrap_err();
    assert!(said.contains("is not one of faro's local directories"), "{said}");
    fence(&launcher, &faro, &launcher.roots[1], &["--undo"]).unwrap();
    assert_eq!(faro.metric("faro_disk_fenced"), 0.0);
    faro.stop();
    assert_eq!(launcher.start().metric("faro_disk_fenced"), 0.0);
}

#[test]
fn a_secret_outlasts_restart_and_takeover_until_it_is_removed() {
    const SECRET: &str = "not a real secret";
    let launcher = Launcher::default().conf("spark.authenticate", "true");
    let register = |faro: &Faro| {
        let mut command = launcher.command();
        command.args(["register", "--server", &faro.shuffle.to_string(), "--app", "app"]);
        command.args(["--executor", "1", "--conf", "spark.authenticate=true"]);
        command.args(["--conf", "spark.shuffle.io.maxRetries=0"]).arg(&launcher.roots[0]);
        Process::spawn(command.env("_SPARK_AUTH_SECRET", SECRET)).wait().success()
    };
    let mut first = launcher.start();
    assert!(!register(&first));
    let reply = first.control(json!({"op": "set_secret", "app_id": "app", "secret": SECRET}));
    assert_eq!(reply["ok"], true);
    assert!(register(&first));
    first.stop();
    let second = launcher.start();
    assert!(register(&second));
    let mut third = second.successor();
    assert!(register(&third));

    assert_eq!(third.control(json!({"op": "remove_secret", "app_id": "app"}))["ok"], true);
    assert!(!register(&third));
    third.stop();
    assert!(!register(&launcher.start()));
    assert!([first, second, third].iter().all(|faro| !faro.log().contains(SECRET)));
}

#[test]
fn a_bad_line_is_answered_without_its_values_and_the_connection_goes_on() {
    let faro = Faro::start();
    let socket = UnixStream::connect(faro.launcher.state_dir.join("control.sock")).unwrap();
    let mut replies = BufReader::new(&socket).lines();
    let mut ask = |line: &str| {
        // A line that is too long is refused before all of it is written.
        let _ = (&socket).write_all(format!("{line}\n").as_bytes());
        replies.next().unwrap().unwrap()
    };
    assert!(ask("hello").contains("bad request"));
    assert!(ask(r#"{"op":"explode"}"#).contains("unknown variant `explode`"));
    assert!(ask(r#"{"op":"fence"}"#).contains("missing field `dir`"));
    assert!(ask(r#"{"op":"set_secret","app_id":"a","secret":""}"#).contains(r#""ok":false"#));
    let reply = ask(r#"{"op":"set_secret","app_id":"a","secret":987654321}"#);
    assert!(reply.contains("expected a string") && !reply.contains("987654321"), "{reply}");
    assert!(ask(r#"{"op":"remove_secret","app_id":"a"}"#).contains(r#""ok":true"#));
    assert!(ask(&"x".repeat(9 << 20)).contains("longer than"));
}

#[test]
fn descriptors_that_do_not_fit_are_not_left_open() {
    // First more than a line may carry, and then more than the process may open.
    for spare in [500, 10] {
        let faro = Faro::start();
        faro.set_soft_limit("nofile", &(faro.descriptors().len() + spare).to_string());
        let file = File::create(faro.launcher.scratch().join("passed")).unwrap();
        let socket = UnixStream::connect(faro.launcher.state_dir.join("control.sock")).unwrap();
        let rights = [ControlMessage::ScmRights(&[file.as_raw_fd(); 200])];
        let bytes = [IoSlice::new(b"{")];
        sendmsg::<()>(socket.as_raw_fd(), &bytes, &rights, MsgFlags::empty(), None).unwrap();
        let reply = BufReader::new(&socket).lines().next().unwrap().unwrap();
        assert!(reply.to_lowercase().contains("too many"), "{reply}");
        wait_until("faro to close them", || {
            !faro.descriptors().iter().any(|path| path.ends_with("/passed"))
        });
    }
}

/// Other users are in `tests/privileged/state_dir.rs`.
#[test]
fn one_process_gets_only_its_share_of_the_connections() {
    let faro = Faro::start();
    let socket = faro.launcher.state_dir.join("control.sock");
    assert_eq!(socket.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    let idle: Vec<_> = (0..100).map(|_| UnixStream::connect(&socket).unwrap()).collect();
    let refusal = BufReader::new(&idle[99]).lines().next().unwrap().unwrap();
    assert!(refusal.contains("too many connections"), "{refusal}");
    faro.wait_for_metric(r#"faro_errors_total{cause="control_refused"}"#, 84.0);
    fence(&faro.launcher, &faro, &faro.launcher.roots[0], &[]).unwrap();
    faro.successor();
}
