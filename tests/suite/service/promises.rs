//! A takeover removes no protection, and fails no application, unless it is told to.

use std::net::{Ipv4Addr, TcpStream};

use faro::internals::auth::ClientAuth;
use serde_json::json;

use super::Job;
use crate::support::{ExecutorDirs, Faro, Launcher, has_ipv6_or_skips, wait_until};

type Conf = Vec<(&'static str, &'static str)>;

fn sasl(secret: &'static str) -> Conf {
    vec![("spark.authenticate", "true"), ("spark.authenticate.secret", secret)]
}

pub fn aes(cipher: &'static str) -> Conf {
    let crypto =
        [("spark.network.crypto.enabled", "true"), ("spark.network.crypto.cipher", cipher)];
    [sasl("secret"), crypto.into()].concat()
}

pub fn with(launcher: &Launcher, conf: &Conf) -> Launcher {
    conf.iter().fold(launcher.clone(), |launcher, (key, value)| launcher.conf(key, value))
}

fn authenticating(launcher: Launcher, secret: &'static str) -> Launcher {
    with(&launcher, &sasl(secret))
}

/// `as_old` picks the program that is taken over from.
pub fn assert_promises_are_kept(as_old: fn(&Launcher) -> Launcher) {
    let (gcm, ctr) = (aes("AES/GCM/NoPadding"), aes("AES/CTR/NoPadding"));
    let optional = [gcm.clone(), vec![("spark.network.crypto.saslFallback", "true")]].concat();
    let merging = vec![(
        "spark.shuffle.push.server.mergedShuffleFileManagerImpl",
        "org.apache.spark.network.shuffle.RemoteBlockPushResolver",
    )];
    // The old settings, the new, and what has to be allowed.
    let cases = [
        (sasl("secret"), vec![], Some("authentication")),
        (vec![], sasl("secret"), Some("authentication")),
        (sasl("secret"), sasl("another"), Some("secret")),
        (gcm.clone(), sasl("secret"), Some("cipher")),
        (gcm.clone(), optional.clone(), Some("cipher")),
        (gcm.clone(), ctr, Some("cipher")),
        (sasl("secret"), gcm.clone(), Some("cipher")),
        (sasl("secret"), optional, None),
        (gcm.clone(), gcm, None),
        (vec![], merging, None),
    ];
    for (before, after, needed) in cases {
        let launcher = Launcher::default();
        let mut old = as_old(&with(&launcher, &before)).start();
        let client = ClientAuth::from_conf(&before.iter().copied().collect()).unwrap();
        let connect = |faro: &Faro| faro.connect().secure(&client, "app").unwrap();
        let job = Job::unregistered(launcher.executor("app", "1"));
        connect(&old).register(&job.executor.registration).unwrap();

        let next = with(&launcher, &after).args(["--takeover"]);
        let Some(needed) = needed else {
            job.assert_served(&mut connect(&next.start()));
            continue;
        };
        let said = next.clone().args(["--allow-change", "yarn"]).refusal();
        assert!(said.ends_with(&format!("--allow-change {needed}\n")), "{after:?}: {said}");
        old.wait_for_log("serving on");
        job.assert_served(&mut connect(&old));
        let new = next.args(["--allow-change", needed]).start();
        assert!(old.wait().success() && new.log().contains("--allow-change allows it"));
    }

    let launcher = Launcher::default();
    let _old = as_old(&launcher.clone().args(["--yarn"])).start();
    let said = launcher.args(["--takeover"]).refusal();
    assert!(said.contains("YARN changes from on to off, which removes a protection"), "{said}");
}

#[test]
fn a_takeover_keeps_the_running_faros_promises() {
    assert_promises_are_kept(Launcher::clone);
}

#[test]
fn an_idle_node_may_gain_a_protection_and_not_lose_one() {
    let launcher = Launcher::default().args(["--takeover"]);
    let _old = launcher.start();
    let new = authenticating(launcher.clone(), "secret").start();
    assert!(new.log().contains("authentication changes from off to on"));
    assert!(launcher.refusal().contains("from on to off, which removes a protection"));
}

#[test]
fn the_first_log_line_and_the_status_show_the_effective_settings() {
    // This cipher also draws a warning, which must come later.
    let launcher = with(&Launcher::default(), &aes("AES/CTR/NoPadding")).args(["--io", "epoll"]);
    let faro = launcher.start();
    let shown = "authentication on, cipher AES-CTR-v1, merger off, YARN off, back end epoll";
    assert!(faro.log().lines().next().unwrap().contains(shown) && faro.log().contains("CVE-"));
    let mut status = launcher.command();
    let said = status.args(["status", "--state-dir"]).arg(&launcher.state_dir).output().unwrap();
    assert!(String::from_utf8(said.stdout).unwrap().contains(shown));
    let expected = json!({
        "authentication": true, "cipher": "AES-CTR-v1", "requires_encryption": true,
        "merger": false, "yarn": false, "io": "epoll",
    });
    assert_eq!(faro.control(json!({"op": "status"}))["settings"], expected);
}

#[test]
fn a_takeover_moves_the_admin_port_and_says_that_it_keeps_the_other() {
    let first = Launcher::default().args(["--grace", "1h"]).start();
    let with_admin =
        |address: &str| first.launcher.clone().args(["--takeover", "--admin", address]);
    let job = Job::on(&first, "1");
    // Keeps the first process, and its copy of the listener, alive.
    let stream = job.half_fetch(&first);
    let said = with_admin(&first.shuffle.to_string()).refusal();
    assert!(said.contains("choose another --admin"), "{said}");
    first.wait_for_log("serving on");

    // The kernel refuses to bind this while the old address listens.
    let has_ipv6 = has_ipv6_or_skips("moving the admin port to an address that overlaps the old");
    let host = if has_ipv6 { "[::ffff:127.0.0.1]" } else { "127.0.0.3" };
    let second =
        with_admin(&format!("{host}:{}", first.admin.port())).args(["--port", "1"]).start();
    assert!(second.admin != first.admin && second.get("/readyz").0 == 200);
    assert!(second.log().contains("restart to change them") && second.shuffle == first.shuffle);

    let third = with_admin("127.0.0.2:0").start();
    assert_eq!(
        (third.admin.ip(), third.get("/readyz").0),
        (Ipv4Addr::new(127, 0, 0, 2).into(), 200)
    );
    drop((stream, second));
    wait_until("the old address to close", || TcpStream::connect(first.admin).is_err());
}

#[test]
fn a_root_in_use_is_dropped_only_on_purpose() {
    let old = Launcher::default().disks(2).start();
    let [kept, dropped] = [0, 1].map(|disk| {
        let roots = &old.launcher.roots[disk..=disk];
        let job = Job::unregistered(ExecutorDirs::create("app", &disk.to_string(), roots));
        old.connect().register(&job.executor.registration).unwrap();
        job
    });
    let next = old.launcher.clone().disks(1).args(["--takeover"]);
    assert!(next.refusal().ends_with("--allow-change roots\n"));
    old.wait_for_log("serving on");
    dropped.assert_served(&mut old.connect());

    let new = next.args(["--allow-change", "roots"]).start();
    kept.assert_served(&mut new.connect());
    assert!(new.log().contains(&dropped.executor.registration.local_dirs[0]));
}
