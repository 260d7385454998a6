//! faro as an ordinary user, beside jobs that run as another.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::thread::sleep;
use std::time::Duration;

use faro::internals::wire::Message;
use nix::sys::stat::Mode;
use nix::unistd::mkfifo;

use crate::support::{Launcher, NOBODY, Outputs, Process, wait_until};

const JOB_USER: u32 = 64_001;

#[test]
fn a_closed_directory_is_named_with_both_users_and_the_fix_works() {
    let faro = Launcher::default().unprivileged().start();
    let outputs = Outputs::write(faro.executor("app", "1"), [[10]]);
    let dir = Path::new(&outputs.executor.registration.local_dirs[0]);
    let data = outputs.executor.path("shuffle_0_0_0.data");
    let sub_dir = data.parent().unwrap();
    let give = |path: &Path, group, mode| {
        chown(path, Some(JOB_USER), Some(group)).unwrap();
        fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
    };
    let assert_blames = |error: String, path: &Path| {
        let path = format!("{},", path.display());
        for part in [&path, &JOB_USER.to_string(), &NOBODY.to_string(), "give a group"] {
            assert!(error.contains(part), "no {part} in {error}");
        }
    };
    let block_ids = ["shuffle_0_0_0.data"].iter().collect();
    let removal = Message::RemoveBlocks { app_id: "app".into(), exec_id: "1".into(), block_ids };
    let mut connection = faro.connect();

    give(dir, JOB_USER, 0o700);
    give(sub_dir, NOBODY, 0o750);
    give(&data, JOB_USER, 0o600);
    assert_blames(connection.fetch(&outputs.request(0)).unwrap_err(), dir);
    assert_blames(connection.rpc(&removal).unwrap_err(), dir);

    give(dir, NOBODY, 0o710);
    assert_blames(connection.fetch(&outputs.request(0)).unwrap_err(), &data);
    give(&data, NOBODY, 0o640);
    outputs.assert_served(&mut connection);

    assert_blames(connection.rpc(&removal).unwrap_err(), sub_dir);
    give(sub_dir, NOBODY, 0o770);
    assert_eq!(connection.rpc(&removal).unwrap(), Message::BlocksRemoved { count: 1 }.encode());
    assert!(!data.exists());
}

/// Starts a process of `user` that holds all the pipe memory that the kernel allows a user.
fn use_up_pipes(user: u32, dir: &Path) -> Process {
    const PAGES_OF_A_PIPE: usize = 16;
    let pages = fs::read_to_string("/proc/sys/fs/pipe-user-pages-soft").unwrap();
    fs::create_dir(dir).unwrap();
    for n in 0..=pages.trim().parse::<usize>().unwrap() / PAGES_OF_A_PIPE {
        let fifo = dir.join(n.to_string());
        mkfifo(&fifo, Mode::S_IRWXU).unwrap();
        chown(&fifo, Some(user), None).unwrap();
    }
    let hold = r#"ulimit -n hard; for f in *; do exec {fd}<>"$f"; done; echo held; exec sleep 600"#;
    let holder =
        Process::spawn(Command::new("bash").args(["-ec", hold]).current_dir(dir).uid(user));
    holder.wait_for_log("held");
    holder
}

#[test]
fn with_the_users_pipes_used_up_blocks_are_copied_until_there_are_some_again() {
    // A user of its own, since the budget is shared by all of a user's processes.
    const USER: u32 = 64_002;
    let faro = Launcher::default().user(USER).args(["--transfer", "splice"]).start();
    let outputs = Outputs::for_each_path(faro.executor("app", "1"), 2 << 20);
    let spliced = || faro.metric(r#"faro_served_bytes_total{path="splice"}"#);

    let holder = use_up_pipes(USER, &faro.launcher.scratch().join("fifos"));
    outputs.assert_served(&mut faro.connect());
    assert_eq!(spliced(), 0.0);

    drop(holder);
    wait_until("faro to splice again", || {
        sleep(Duration::from_millis(250));
        outputs.assert_served(&mut faro.connect());
        spliced() > 0.0
    });
}

#[test]
fn pages_are_served_at_the_limit_on_threads() {
    let mut faro = Launcher::default().unprivileged().start();
    faro.set_soft_limit("nproc", "1");
    // The runtime would by default have let its idle threads go by then.
    sleep(Duration::from_secs(11));
    for page in ["/metrics", "/status", "/apps"] {
        assert_eq!(faro.get(page).0, 200, "{page}");
    }
    faro.stop();
    assert!(!faro.log().contains("panicked"));
}
