//! `faro serve --yarn`, with the test in the auxiliary service's place. The real one runs in
//! `tests/spark/test_yarn.py`.

use std::fs::{self, Permissions};
use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::{PermissionsExt, chown, symlink};
use std::path::PathBuf;
use std::process::{Child, Stdio};

use base64::prelude::{BASE64_STANDARD, Engine};
use faro::internals::auth::ClientAuth;
use faro::internals::conf::SparkConf;
use faro::internals::shuffle::merge::{IMPLEMENTATION_KEY, MERGING_IMPLEMENTATION};
use serde_json::{Value, json};

use crate::support::{ExecutorDirs, Faro, Launcher, NOBODY, RawConnection, Signal, faro_command};

const AUTHENTICATE: &str = "spark.authenticate";
const BLOCK: &[u8] = b"the bytes of a block";

/// A faro that has no roots until it gets a report.
fn plain() -> Launcher {
    Launcher::default().disks(0).args(["--yarn"])
}

fn secure() -> Launcher {
    plain().conf(AUTHENTICATE, "true")
}

fn opt_out(secret: &str) -> String {
    json!({"secret": secret, "spark.yarn.shuffle.server.recovery.disabled": true}).to_string()
}

struct NodeManager {
    disk: PathBuf,
    demands: Vec<&'static str>,
}

impl NodeManager {
    fn new(launcher: &Launcher, demands: &[&'static str]) -> Self {
        let disk = launcher.scratch().join("nm-local-dir");
        fs::create_dir_all(&disk).unwrap();
        Self { disk, demands: demands.into() }
    }

    /// `running` pairs each application with its service data.
    fn line(&self, running: &[(&str, &str)], ended: &[&str]) -> Value {
        let running = running.iter().map(|(app, data)| (*app, BASE64_STANDARD.encode(data)));
        json!({
            "op": "yarn_report",
            "local_dirs": [self.disk],
            "demands": self.demands,
            "site": {},
            "running": Value::from_iter(running),
            "ended": ended,
        })
    }

    #[track_caller]
    fn report(&self, faro: &Faro, running: &[(&str, &str)], ended: &[&str]) {
        let reply = faro.control(self.line(running, ended));
        assert_eq!(reply["ok"], true, "{reply}");
    }

    fn app_cache(&self, app: &str) -> PathBuf {
        self.disk.canonicalize().unwrap().join("usercache/alice/appcache").join(app)
    }

    /// An executor with one block. It has not registered yet.
    fn executor(&self, app: &str) -> ExecutorDirs {
        let executor = ExecutorDirs::create(app, "1", &[self.app_cache(app)]);
        executor.write_map(0, 0, &[BLOCK]);
        executor
    }
}

fn log_in(faro: &Faro, app: &str, secret: &str) -> Option<RawConnection> {
    let conf =
        SparkConf::from_iter([(AUTHENTICATE, "true"), ("spark.authenticate.secret", secret)]);
    faro.connect().secure(&ClientAuth::from_conf(&conf).unwrap(), app).ok()
}

fn register(connection: Option<RawConnection>, executor: &ExecutorDirs) {
    connection.unwrap().register(&executor.registration).unwrap();
}

fn read(mut connection: RawConnection, executor: &ExecutorDirs) -> Result<(), String> {
    connection.fetch(&executor.blocks(0, 0, [0])).map(|blocks| assert_eq!(blocks, [BLOCK]))
}

fn restart(mut faro: Faro) -> Faro {
    faro.kill();
    faro.launcher.start()
}

fn state_holds(faro: &Faro, text: &str) -> bool {
    let files = fs::read_dir(&faro.launcher.state_dir).unwrap().flatten();
    let mut contents = files.filter_map(|file| fs::read(file.path()).ok());
    contents.any(|bytes| bytes.windows(text.len()).any(|window| window == text.as_bytes()))
}

/// What `faro yarn check` complains of.
fn check(launcher: &Launcher) -> Result<(), String> {
    let mut command = faro_command();
    command.args(["yarn", "check", "--wait", "0s", "--state-dir"]).arg(&launcher.state_dir);
    let output = command.output().unwrap();
    output.status.success().then_some(()).ok_or(String::from_utf8(output.stderr).unwrap())
}

#[test]
fn an_application_registers_only_once_announced_and_only_in_its_own_directory() {
    let faro = plain().start();
    let node = NodeManager::new(&faro.launcher, &[]);
    let refusal = |executor: &ExecutorDirs| faro.connect().register(&executor.registration);
    let own = node.executor("a");
    node.report(&faro, &[("b", "")], &[]);
    assert!(refusal(&own).unwrap_err().contains("spark.shuffle.service.name"));

    node.report(&faro, &[("a", ""), ("b", "")], &[]);
    for dir in [node.app_cache("b"), node.app_cache("b/a"), node.disk.join("filecache/a")] {
        assert!(refusal(&ExecutorDirs::create("a", "2", &[dir])).unwrap_err().contains("appcache"));
    }
    let elsewhere = faro.launcher.scratch().join("usercache/alice/appcache/a");
    assert!(refusal(&ExecutorDirs::create("a", "2", &[elsewhere])).unwrap_err().contains("roots"));
    register(Some(faro.connect()), &own);
    read(faro.connect(), &own).unwrap();
}

#[test]
fn a_second_application_cannot_read_the_first_ones_blocks() {
    let faro = secure().conf("spark.authenticate.secret", "of the cluster").start();
    let node = NodeManager::new(&faro.launcher, &[AUTHENTICATE]);
    node.report(&faro, &[("a", "of a"), ("b", "of b"), ("none", "")], &[]);
    let first = node.executor("a");
    register(log_in(&faro, "a", "of a"), &first);
    read(log_in(&faro, "a", "of a").unwrap(), &first).unwrap();

    assert!(log_in(&faro, "a", "of b").is_none());
    assert!(log_in(&faro, "none", "of the cluster").is_none());
    assert!(read(log_in(&faro, "b", "of b").unwrap(), &first).unwrap_err().contains("authorized"));

    let linked = ExecutorDirs::create("b", "1", &[node.app_cache("b")]);
    linked.delete();
    symlink(&first.registration.local_dirs[0], &linked.registration.local_dirs[0]).unwrap();
    register(log_in(&faro, "b", "of b"), &linked);
    assert!(read(log_in(&faro, "b", "of b").unwrap(), &linked).is_err());
}

#[test]
fn an_application_is_served_across_restarts_until_it_ends() {
    let faro = secure().start();
    let node = NodeManager::new(&faro.launcher, &[AUTHENTICATE]);
    node.report(&faro, &[("a", "first attempt")], &[]);
    let executor = node.executor("a");
    register(log_in(&faro, "a", "first attempt"), &executor);
    node.report(&faro, &[("a", "s")], &[]);
    assert!(log_in(&faro, "a", "first attempt").is_none());

    // Twice, since the first report to a new process writes to the store again.
    let faro = restart(faro);
    node.report(&faro, &[("a", "s")], &[]);
    let faro = restart(faro);
    read(log_in(&faro, "a", "s").unwrap(), &executor).unwrap();
    // A NodeManager that restarted lists nothing.
    node.report(&faro, &[], &[]);
    read(log_in(&faro, "a", "s").unwrap(), &executor).unwrap();

    node.report(&faro, &[], &["a"]);
    assert!(log_in(&faro, "a", "s").is_none() && faro.metric("faro_executors") == 0.0);
    let faro = restart(faro);
    assert!(log_in(&faro, "a", "s").is_none() && faro.metric("faro_executors") == 0.0);
}

#[test]
fn an_application_that_opts_out_survives_takeovers_and_never_reaches_the_disk() {
    let mut faro = secure().start();
    let node = NodeManager::new(&faro.launcher, &[AUTHENTICATE]);
    let data = opt_out("hidden secret");
    let running = [("private-app", data.as_str()), ("usual-app", "usual secret")];
    node.report(&faro, &running, &[]);
    let executor = node.executor("private-app");
    for _ in 0..2 {
        register(log_in(&faro, "private-app", "hidden secret"), &executor);
        let successor = faro.successor();
        assert!(faro.wait().success());
        faro = successor;
        read(log_in(&faro, "private-app", "hidden secret").unwrap(), &executor).unwrap();
    }
    node.report(&faro, &running, &[]);
    assert!(state_holds(&faro, "usual-app") && state_holds(&faro, "usual secret"));
    assert!(!state_holds(&faro, "private-app") && !state_holds(&faro, "hidden secret"));
    assert!(!faro.log().contains("hidden secret") && !faro.log().contains("usual secret"));

    // A restart loses its output, and its new executors can work again after the next report.
    let faro = restart(faro);
    assert!(log_in(&faro, "private-app", "hidden secret").is_none());
    node.report(&faro, &running, &[]);
    assert!(read(log_in(&faro, "private-app", "hidden secret").unwrap(), &executor).is_err());
    register(log_in(&faro, "private-app", "hidden secret"), &executor);
    assert!(!state_holds(&faro, "private-app"));
}

#[test]
fn nonsense_from_one_application_costs_the_others_nothing() {
    let faro = secure().start();
    let node = NodeManager::new(&faro.launcher, &[AUTHENTICATE]);
    let nonsense = [("b", r#"{"secret":7}"#), ("c", "{}"), ("d", "")];
    let odd = [("a", "{"), ("spaced", " s\u{a0}\r\n"), ("number", "7"), ("good", "s")];
    let mut line = node.line(&[&nonsense[..], &odd].concat(), &["never seen"]);
    line["running"]["binary"] = BASE64_STANDARD.encode([0xff, 0xfe]).into();
    assert_eq!(faro.control(line)["ok"], true);
    for (app, secret) in odd.into_iter().chain([("binary", "\u{fffd}\u{fffd}")]) {
        assert!(log_in(&faro, app, secret).is_some(), "{app}");
    }
    assert!(nonsense.iter().all(|(app, _)| log_in(&faro, app, "7").is_none()));
}

#[test]
fn a_mismatch_is_refused_and_fails_the_health_check() {
    let refusal = |launcher: Launcher, demands| {
        let faro = launcher.start();
        let reply = faro.control(NodeManager::new(&launcher, demands).line(&[], &[]));
        let error = reply["error"].as_str().unwrap().to_owned();
        assert!(check(&launcher).unwrap_err().contains(&error));
        error
    };
    assert!(refusal(Launcher::default(), &[]).contains("without --yarn"));
    assert!(refusal(plain(), &[AUTHENTICATE]).contains(AUTHENTICATE));
    let encrypt = "spark.network.crypto.enabled";
    assert!(refusal(secure(), &[AUTHENTICATE, encrypt]).contains(encrypt));

    let faro = secure().start();
    NodeManager::new(&faro.launcher, &[]).report(&faro, &[], &[]);
    faro.wait_for_log("faro has spark.authenticate on, and the NodeManager does not");
    check(&faro.launcher).unwrap();
}

#[test]
fn a_restart_without_authentication_neither_exposes_nor_loses_output() {
    let unprotected = plain();
    let protected = unprotected.clone().conf(AUTHENTICATE, "true");
    let node = NodeManager::new(&protected, &[AUTHENTICATE]);
    let executor = node.executor("a");
    let faro = protected.start();
    node.report(&faro, &[("a", "s")], &[]);
    register(log_in(&faro, "a", "s"), &executor);
    // What was promised holds even once the NodeManager demands less.
    NodeManager::new(&protected, &[]).report(&faro, &[], &[]);
    assert!(unprotected.clone().args(["--takeover"]).refusal().contains("was promised"));
    read(log_in(&faro, "a", "s").unwrap(), &executor).unwrap();
    drop(faro);

    let faro = unprotected.start();
    assert_eq!(faro.control(node.line(&[("a", "s")], &[]))["ok"], false);
    assert!(read(faro.connect(), &executor).is_err());
    assert!(faro.connect().register(&executor.registration).is_err());
    drop(faro);

    let faro = protected.start();
    read(log_in(&faro, "a", "s").unwrap(), &executor).unwrap();
}

#[test]
fn a_takeover_is_refused_while_the_node_manager_demands_what_the_successor_lacks() {
    let unprotected = plain();
    let mut faro = unprotected.clone().conf(AUTHENTICATE, "true").start();
    // The successor finds no trace of this application in the store.
    let data = opt_out("s");
    NodeManager::new(&unprotected, &[AUTHENTICATE]).report(&faro, &[("a", &data)], &[]);
    let successor = unprotected.clone().args(["--takeover"]);
    assert!(successor.refusal().contains("the NodeManager has spark.authenticate on"));
    assert!(log_in(&faro, "a", "s").is_some());

    NodeManager::new(&unprotected, &[]).report(&faro, &[], &["a"]);
    let _successor = successor.args(["--allow-change", "authentication"]).start();
    assert!(faro.wait().success());
}

#[test]
fn a_local_directory_may_be_a_link_whose_target_appears_after_faro_starts() {
    let launcher = plain();
    let (link, mount) = (launcher.scratch().join("link"), launcher.scratch().join("mount"));
    symlink(&mount, &link).unwrap();
    let node = NodeManager { disk: link, demands: Vec::new() };
    let faro = launcher.start();
    node.report(&faro, &[], &[]);
    let faro = restart(faro);

    fs::create_dir(&mount).unwrap();
    node.report(&faro, &[("a", "")], &[]);
    let executor = node.executor("a");
    register(Some(faro.connect()), &executor);
    read(faro.connect(), &executor).unwrap();
}

/// As root, faro runs as another user, in the NodeManager's group. Otherwise it is the owner.
#[test]
fn search_permission_on_the_application_cache_is_enough() {
    let faro = plain().unprivileged().start();
    let node = NodeManager::new(&faro.launcher, &[]);
    let executor = node.executor("a");
    node.report(&faro, &[("a", "")], &[]);
    let app_cache = node.app_cache("a");
    let set_mode = |mode| {
        for dir in app_cache.ancestors().take(2) {
            if nix::unistd::geteuid().is_root() {
                chown(dir, None, Some(NOBODY)).unwrap();
            }
            fs::set_permissions(dir, Permissions::from_mode(mode)).unwrap();
        }
    };
    set_mode(0o110);
    register(Some(faro.connect()), &executor);
    let outcome = read(faro.connect(), &executor);
    set_mode(0o710);
    outcome.unwrap();
}

fn relayed(relay: &mut Child, line: &Value) -> String {
    writeln!(relay.stdin.as_mut().unwrap(), "{line}").unwrap();
    BufReader::new(relay.stdout.as_mut().unwrap()).lines().next().unwrap().unwrap()
}

#[test]
fn the_relay_answers_whatever_state_faro_is_in_and_ends_with_its_parent() {
    let launcher = plain();
    let line = NodeManager::new(&launcher, &[]).line(&[("a", "")], &[]);
    let mut command = faro_command();
    command.args(["yarn", "relay", "--state-dir"]).arg(&launcher.state_dir);
    let mut relay = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    assert!(relayed(&mut relay, &line).starts_with("down "));
    assert!(check(&launcher).unwrap_err().contains("is it running?"));

    let faro = launcher.start();
    faro.signal(Signal::SIGSTOP);
    assert!(relayed(&mut relay, &line).starts_with("down faro did not answer"));
    faro.signal(Signal::SIGCONT);
    assert_eq!(relayed(&mut relay, &line), "accepted");
    let demanding = NodeManager::new(&launcher, &[AUTHENTICATE]).line(&[], &[]);
    assert!(relayed(&mut relay, &demanding).starts_with("refused the NodeManager has"));

    drop(relay.stdin.take());
    assert!(relay.wait().unwrap().success());
}

#[test]
fn a_merger_or_cipher_that_only_the_node_manager_has_is_a_problem_until_faro_is_told() {
    let site =
        [(IMPLEMENTATION_KEY, MERGING_IMPLEMENTATION), ("spark.network.crypto.cipher", "AES/GCM")];
    let problems = |launcher: Launcher| {
        let faro = launcher.start();
        let mut line = NodeManager::new(&faro.launcher, &[]).line(&[], &[]);
        line["site"] = Value::from_iter(site);
        assert_eq!(faro.control(line)["ok"], true);
        assert_eq!(check(&faro.launcher), Ok(()));
        let status: Value = serde_json::from_str(&faro.get("/status").1).unwrap();
        site.map(|(key, _)| status["problems"].to_string().contains(key))
    };
    assert_eq!(problems(plain()), [true, true]);
    assert_eq!(problems(plain().conf(IMPLEMENTATION_KEY, MERGING_IMPLEMENTATION)), [false, true]);
}

#[test]
fn a_node_manager_that_is_refused_is_a_problem_in_the_status() {
    let faro = plain().start();
    let refused = NodeManager::new(&faro.launcher, &[AUTHENTICATE]).line(&[], &[]);
    assert_eq!(faro.control(refused)["ok"], false);
    assert!(faro.get("/status").1.contains("the NodeManager has spark.authenticate on"));
    NodeManager::new(&faro.launcher, &[]).report(&faro, &[], &[]);
    assert_eq!(faro.control(json!({"op": "status"}))["problems"], json!([]));
}
