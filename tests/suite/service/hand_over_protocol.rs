//! The hand-over, with the test playing either side. Its lines are spelled out here because other
//! releases speak them too.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, IoSlice};
use std::net::TcpListener;
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::net::{UnixListener, UnixStream};

use base64::prelude::{BASE64_STANDARD, Engine};
use faro::internals::wire::{Frame, Message};
use nix::sys::socket::{ControlMessage, MsgFlags, sendmsg};
use serde_json::{Value, json};

use super::Job;
use crate::support::{Faro, Launcher, PATIENCE, RawConnection, wait_for};

/// Reading discards the descriptors that a line carries, as dying would.
struct Peer(BufReader<UnixStream>);

impl Peer {
    fn new(socket: UnixStream) -> Self {
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        Self(BufReader::new(socket))
    }

    fn send(&self, line: Value, descriptors: &[RawFd]) {
        let (line, rights) = (format!("{line}\n"), [ControlMessage::ScmRights(descriptors)]);
        let (socket, bytes) = (self.0.get_ref().as_raw_fd(), [IoSlice::new(line.as_bytes())]);
        assert_eq!(sendmsg::<()>(socket, &bytes, &rights, MsgFlags::empty(), None), Ok(line.len()));
    }

    fn say(&self, step: &str) {
        self.send(json!({"step": step}), &[]);
    }

    fn receive(&mut self) -> Value {
        let mut line = String::new();
        self.0.read_line(&mut line).unwrap();
        serde_json::from_str(&line).unwrap()
    }

    /// Reads on to the first line of this step.
    fn skip_to(&mut self, step: &str) -> Value {
        std::iter::repeat_with(|| self.receive()).find(|line| line["step"] == step).unwrap()
    }

    fn ask(faro: &Faro, versions: &[u32]) -> Self {
        let socket = UnixStream::connect(faro.launcher.state_dir.join("control.sock")).unwrap();
        let peer = Self::new(socket);
        peer.send(json!({"op": "takeover", "versions": versions}), &[]);
        peer
    }
}

#[test]
fn whichever_step_the_new_process_dies_at_the_old_one_serves_on() {
    let steps: [fn(&mut Peer); 9] = [
        |_| {},
        |peer| assert_eq!(peer.receive()["version"], 2),
        |peer| peer.say("send_records"),
        |peer| peer.say("ready"),
        |peer| {
            let passed = json!(["lock", "shuffle", "admin", "control"]);
            assert_eq!(peer.skip_to("offer")["descriptors"], passed);
        },
        |peer| peer.say("accept"),
        |peer| assert_eq!(peer.receive(), json!({"step": "go"})),
        |peer| {
            let plain = json!({
                "step": "connection", "held": "", "app_id": null, "secret_digest": null, "cipher": null,
            });
            assert_eq!(peer.receive(), plain);
        },
        |peer| _ = peer.skip_to("end"),
    ];
    for last in 0..steps.len() {
        let mut old = Faro::start();
        let before = Job::on(&old, "before");
        let mut open = old.connect();
        before.assert_served(&mut open);

        let mut successor = Peer::ask(&old, &[2, 7]);
        steps[..=last].iter().for_each(|step| step(&mut successor));
        drop(successor);
        if last > 0 {
            wait_for("the old process to go on", || {
                ["serving on", "serving again"].into_iter().find(|text| old.log().contains(text))
            });
        }
        // A connection that was passed dies with the process that has it.
        if last < 5 {
            before.assert_served(&mut open);
        }
        before.assert_served(&mut old.connect());
        let after = Job::on(&old, "after");
        assert_eq!(old.get("/readyz").0, 200);

        let new = old.successor();
        assert!(old.wait().success(), "step {last}");
        [before, after].iter().for_each(|job| job.assert_served(&mut new.connect()));
    }
}

#[test]
fn a_registration_waits_to_learn_which_process_writes() {
    let old = Faro::start();
    let mut successor = Peer::ask(&old, &[2]);
    successor.receive();
    successor.say("send_records");
    successor.skip_to("end_of_records");
    assert_eq!(Peer::ask(&old, &[2]).receive()["error"], "another takeover is under way");
    let while_it_loads = Job::on(&old, "early");
    successor.say("ready");
    assert_eq!(successor.receive()["change"]["id"]["key"], "early");
    successor.skip_to("offer");

    let job = Job::unregistered(old.launcher.executor("app", "late"));
    let mut connection = old.connect();
    let request =
        connection.send_rpc(&Message::RegisterExecutor(job.executor.registration.clone()));
    // Requests are read in order, so the registration has been by then.
    while_it_loads.assert_served(&mut connection);
    connection.assert_unanswered();
    drop(successor);
    connection.receive_rpc(request).unwrap();
}

#[test]
fn with_no_version_in_common_nothing_changes_hands() {
    let old = Faro::start();
    let reply = Peer::ask(&old, &[1, 8]).receive();
    assert_eq!(reply["ok"], false);
    assert!(reply["error"].as_str().unwrap().contains("version 2, and the new one speaks [1, 8]"));
    Job::on(&old, "1").assert_served(&mut old.connect());
}

/// Starts `faro serve --takeover` against the test, and reads its request.
fn be_asked(launcher: &Launcher) -> (crate::support::Process, UnixListener, Peer) {
    fs::create_dir(&launcher.state_dir).unwrap();
    let control = UnixListener::bind(launcher.state_dir.join("control.sock")).unwrap();
    control.set_nonblocking(true).unwrap();
    let process = launcher.clone().args(["--takeover"]).spawn();
    let mut peer = Peer::new(wait_for("a connection", || control.accept().ok()).0);
    assert_eq!(peer.receive(), json!({"op": "takeover", "versions": [1, 2]}));
    (process, control, peer)
}

#[test]
fn a_refused_successor_exits_with_the_reason() {
    let launcher = Launcher::default();
    let (mut process, _control, peer) = be_asked(&launcher);
    peer.send(json!({"ok": false, "error": "no version in common"}), &[]);
    assert_eq!(process.wait().code(), Some(1));
    assert!(process.log().contains("cannot take over: no version in common"));
    assert!(!launcher.state_dir.join("state.db").exists());
}

#[test]
fn terms_without_promises_are_refused_with_both_releases() {
    let launcher = Launcher::default();
    let (mut process, control, peer) = be_asked(&launcher);
    peer.send(json!({"ok": true, "version": 1, "dirs": []}), &[]);
    let mut asking = Peer::new(wait_for("a connection", || control.accept().ok()).0);
    assert_eq!(asking.receive(), json!({"op": "status"}));
    asking.send(json!({"ok": true, "version": "0.0.7"}), &[]);
    assert_eq!(process.wait().code(), Some(1));
    for release in ["running faro 0.0.7", concat!("this faro ", env!("CARGO_PKG_VERSION"))] {
        assert!(process.log().contains(release), "{}", process.log());
    }
}

#[test]
fn takes_over_from_a_faro_that_speaks_version_1() {
    let launcher = Launcher::default();
    let job = Job::unregistered(launcher.executor("app", "1"));
    let [shuffle, admin] = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
    let mut client = RawConnection::connect(shuffle.local_addr().unwrap());
    let (accepted, _) = shuffle.accept().unwrap();
    [&shuffle, &admin].iter().for_each(|listener| listener.set_nonblocking(true).unwrap());
    accepted.set_nonblocking(true).unwrap();

    let (process, control, mut peer) = be_asked(&launcher);
    let lock = File::open(&launcher.state_dir).unwrap();
    lock.lock().unwrap();
    let settings = json!({
        "authentication": false, "cipher": "none", "requires_encryption": false,
        "merger": false, "yarn": false, "io": "epoll",
    });
    let promises = json!({
        "settings": settings, "secret_digest": null, "uid": 0,
        "takes_leases": false, "has_admin_token": false, "has_peers": false,
    });
    let terms = json!({
        "ok": true, "version": 1, "dirs": launcher.roots, "promises": promises,
        "admin_is_activated": false, "node_manager": null,
    });
    peer.send(terms, &[]);
    assert_eq!(peer.receive(), json!({"step": "send_records"}));
    peer.say("end_of_records");
    assert_eq!(peer.receive(), json!({"step": "ready"}));

    let dirs = &job.executor.registration.local_dirs;
    let executor = json!({"app": "app", "exec": "1", "dirs": dirs, "sub_dirs": 64, "manager": ""});
    for (kind, value) in [("executor", executor), ("of a later release", json!([]))] {
        let id = json!({"kind": kind, "app": "app", "key": "1"});
        let change = json!({"change": "put", "id": id, "value": value.to_string()});
        peer.send(json!({"step": "change", "change": change}), &[]);
    }
    let passed = [lock.as_raw_fd(), shuffle.as_raw_fd(), admin.as_raw_fd(), control.as_raw_fd()];
    let names = ["lock", "shuffle", "admin", "control"];
    peer.send(json!({"step": "offer", "descriptors": names}), &passed);
    assert_eq!(peer.receive(), json!({"step": "accept"}));
    assert!(!launcher.state_dir.join("state.db").exists(), "it wrote before it was told to");
    peer.say("go");

    let mut held = Vec::new();
    Frame::RpcRequest { request_id: 9, body: job.request().encode() }.encode(&mut held);
    let held = BASE64_STANDARD.encode(held);
    peer.send(json!({"step": "connection", "held": held, "app_id": null}), &[accepted.as_raw_fd()]);
    peer.say("end");
    assert_eq!(peer.receive(), json!({"step": "done"}));

    let new = Faro::listening(process, launcher);
    let (stream, _) = client.receive_stream(9).unwrap();
    assert_eq!(client.chunk(stream, 0).unwrap(), job.blocks[0]);
    job.assert_served(&mut new.connect());
}
