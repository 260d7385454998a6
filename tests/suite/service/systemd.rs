//! Socket activation and notifications, with the test in systemd's place.

use std::net::TcpListener;
use std::os::unix::net::UnixDatagram;

use super::Job;
use crate::support::{Launcher, PATIENCE, RawConnection};

#[test]
fn a_client_waits_out_a_crash_and_is_answered_only_once_the_state_is_loaded() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    let launcher = Launcher::default().socket_activated(listener);
    let mut faro = launcher.start();
    assert_eq!(faro.shuffle, address);
    let job = Job::on(&faro, "1");
    faro.wait_for_metric("faro_store_degraded", 0.0);
    faro.kill();

    let mut early = RawConnection::connect(address);
    let request = early.send_rpc(&job.request());
    let _restarted = launcher.spawn();
    let (stream, _) = early.receive_stream(request).unwrap();
    assert_eq!(early.chunk(stream, 0).unwrap(), job.blocks[0]);
}

#[test]
fn the_main_pid_follows_a_takeover() {
    let launcher = Launcher::default();
    let path = launcher.scratch().join("notify");
    let systemd = UnixDatagram::bind(&path).unwrap();
    systemd.set_read_timeout(Some(PATIENCE)).unwrap();
    let next = || {
        let mut buffer = [0; 256];
        let len = systemd.recv(&mut buffer).unwrap();
        String::from_utf8(buffer[..len].into()).unwrap()
    };
    let mut old = launcher.env("NOTIFY_SOCKET", &path).start();
    assert_eq!(next(), format!("MAINPID={}\nREADY=1\n", old.pid()));

    let mut new = old.successor();
    assert!(old.wait().success());
    let mut from_both = [next(), next()];
    from_both.sort();
    let main_pid = format!("MAINPID={}\n", new.pid());
    assert_eq!(from_both, [main_pid.clone(), main_pid + "READY=1\n"]);
    new.stop();
    assert_eq!(next(), "STOPPING=1\n");
}

#[test]
fn a_port_that_gives_way_to_the_passed_socket_is_named() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port().to_string();
    let launcher = Launcher::default().socket_activated(listener);
    let log = |port| launcher.clone().args(["--port", port]).start().log();
    assert!(log("1").contains("ignoring --port, since systemd passed a socket on 127.0.0.1"));
    assert!(!log(&port).contains("ignoring"));
}
