//! Defaults, settings, and refusing to start.

use std::fs;
use std::net::{Ipv4Addr, Ipv6Addr, TcpListener};
use std::os::unix::fs::{PermissionsExt, symlink};

use faro::Server;

use super::{Job, health};
use crate::support::{
    ExecutorDirs, Faro, Launcher, Process, RawConnection, has_ipv6_or_skips, wait_until,
};

#[test]
fn needs_no_flags_but_a_free_port() {
    let launcher = Launcher::default();
    let home = launcher.scratch().join("home");
    fs::create_dir(&home).unwrap();
    let command = |name| {
        let mut command = launcher.command();
        command.arg(name).env("HOME", &home).env_remove("XDG_STATE_HOME");
        command.env("SPARK_LOCAL_DIRS", &launcher.roots[0]);
        command
    };
    // Below the range that the kernel hands to the other tests.
    let is_free = |port| TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_ok();
    let mut ports = std::iter::repeat_with(|| fastrand::u16(20_000..30_000));
    let port = ports.find(|port| is_free(*port) && is_free(port + 1)).unwrap();
    let setting = format!("spark.shuffle.service.port={port}");
    let process = Process::spawn(command("serve").args(["--conf", &setting]));
    let faro = Faro::listening(process, launcher.clone());
    assert_eq!(faro.admin, (Ipv4Addr::LOCALHOST, port + 1).into());
    assert_eq!(health(&faro), serde_json::json!({"phase": "serving", "degraded": null}));
    assert_eq!(faro.get("/readyz").0, 200);

    let job = Job::unregistered(launcher.executor("app", "1"));
    let mut over_ipv4 = RawConnection::connect((Ipv4Addr::LOCALHOST, port).into());
    over_ipv4.register(&job.executor.registration).unwrap();
    job.assert_served(&mut over_ipv4);
    if has_ipv6_or_skips("serving over IPv6 by default") {
        job.assert_served(&mut RawConnection::connect((Ipv6Addr::LOCALHOST, port).into()));
    }

    let state_dir = home.join(format!(".local/state/faro/{port}"));
    let mode = |name| fs::metadata(state_dir.join(name)).unwrap().permissions().mode() & 0o777;
    assert_eq!(mode("."), 0o700);
    assert_eq!(["state.db", "state.db-wal", "control.sock"].map(mode), [0o600; 3]);
    let mut fence = command("fence");
    fence.args(["--port", &port.to_string()]).arg(&launcher.roots[0]);
    assert!(fence.output().unwrap().status.success());
}

#[test]
fn a_taken_port_or_state_directory_is_named() {
    let faro = Faro::start();
    let port = faro.shuffle.port().to_string();
    let said = Launcher::default().args(["--port", &port]).refusal();
    assert!(
        said.contains(&format!("cannot bind {}: Address already in use", faro.shuffle)),
        "{said}"
    );
    let said = Launcher::default().args(["--admin", &faro.admin.to_string()]).refusal();
    assert!(said.contains("choose another --admin"), "{said}");
    let said = faro.launcher.refusal();
    assert!(said.contains("another faro holds the state directory"), "{said}");

    Job::on(&faro, "1").assert_served(&mut faro.connect());
    assert_eq!(faro.control(serde_json::json!({"op": "remove_secret", "app_id": "a"}))["ok"], true);
}

#[test]
fn a_wrong_setting_is_named_on_one_line() {
    let cases: [(&[&str], &str); 10] = [
        (&["--threads", "0"], "--threads is 0"),
        (&["--port", "70000"], "--port"),
        (&["--grace", "soon"], "--grace"),
        (&["--io", "aio"], "--io"),
        (&["--conf", "no-equals-sign"], "KEY=VALUE"),
        (&["--conf", "spark.shuffle.service.index.cache.size=big"], "size (--conf): \"big\""),
        (&["--conf", "spark.network.timeout=never"], "spark.network.timeout"),
        (&["--conf", "spark.authenticate=yes"], "spark.authenticate"),
        (&["--properties-file", "/dev/zero"], "/dev/zero: it is longer"),
        (&["--control-group", "no such group"], "no group \"no such group\""),
    ];
    for (args, cause) in cases {
        let said = Launcher::default().args(args).refusal();
        assert!(said.contains(cause) && said.lines().count() == 1, "{args:?}: {said}");
    }
    let launcher = Launcher::default();
    fs::write(&launcher.state_dir, "a file").unwrap();
    assert!(launcher.refusal().contains("cannot use the state directory"));
}

#[test]
fn reads_spark_defaults_as_saved_on_windows_and_logs_what_it_ignores() {
    let mut launcher = Launcher::default();
    let job = Job::unregistered(launcher.executor("app", "1"));
    let root = launcher.roots.remove(0);
    let file = launcher.scratch().join("spark-defaults.conf");
    let text = format!(
        "\u{feff}spark.local.dir\t{} \r\n# a note\r\nspark.shuffle.service.enabled TRUE\r\n\
         spark.shuffle.service.db.backend = ROCKSDB\r\nspark.executor.memory 4g\r\n\
         spark.shuffle.service.index.cache.size wrong\r\n",
        root.display()
    );
    fs::write(&file, text).unwrap();
    let launcher = launcher.args(["--properties-file"]).args([&file]);
    assert!(launcher.refusal().contains("spark-defaults.conf line 6"));

    let faro = launcher.conf("spark.shuffle.service.index.cache.size", "1M").start();
    faro.connect().register(&job.executor.registration).unwrap();
    let elsewhere = ExecutorDirs::create("app", "2", &[root.with_file_name("x")]);
    assert!(faro.connect().register(&elsewhere.registration).is_err());
    let log = faro.log();
    let ignored: Vec<_> = log.lines().filter(|line| line.contains("ignoring a setting")).collect();
    assert!(matches!(ignored[..], [line] if line.contains("db.backend")), "{ignored:?}");
}

#[test]
fn an_embedded_server_serves_stops_and_starts_again() {
    let dirs = Launcher::default();
    let builder = || {
        let builder = Server::builder().bind(Ipv4Addr::LOCALHOST).port(0).threads(1);
        builder.state_dir(&dirs.state_dir).local_dir(&dirs.roots[0])
    };
    let job = Job::unregistered(dirs.executor("app", "1"));
    let server = builder().start().unwrap();
    RawConnection::connect(server.local_addr()).register(&job.executor.registration).unwrap();
    assert!(builder().start().unwrap_err().to_string().contains("another faro holds"));
    server.stop().unwrap();

    let server = builder().start().unwrap();
    job.assert_served(&mut RawConnection::connect(server.local_addr()));
}

/// Executors spell their directories with the links resolved.
#[test]
fn a_root_may_appear_under_a_link_after_the_start() {
    let launcher = Launcher::default();
    let (disk, link) = (launcher.roots[0].canonicalize().unwrap(), launcher.scratch().join("link"));
    let launcher = launcher.disks(0).root(link.join("spark"));
    symlink(&disk, &link).unwrap();
    let mut faro = launcher.start();
    let job = Job::unregistered(ExecutorDirs::create("app", "1", &[disk.join("spark")]));
    faro.connect().register(&job.executor.registration).unwrap();
    job.assert_served(&mut faro.connect());
    faro.stop();

    // Now the link itself comes late, and the stored executor with it.
    fs::remove_file(&link).unwrap();
    let faro = launcher.start();
    symlink(&disk, &link).unwrap();
    wait_until("the executor", || faro.metric("faro_executors") == 1.0);
    job.assert_served(&mut faro.connect());
}
