//! `--stand-by`: two pods share a node, and either may be the one that is left.

use super::Job;
use crate::support::{Faro, Launcher, wait_until};

/// Starts a faro as the chart does, and checks that it has said so once it serves.
fn pod(node: &Launcher, name: &str) -> Faro {
    let file = node.scratch().join(name);
    let faro = node.clone().args(["--takeover", "--stand-by"]).args([&file]).start();
    assert!(file.exists());
    faro
}

#[test]
fn the_old_process_keeps_the_port_and_serves_whenever_a_successor_ends() {
    let node = Launcher::default();
    let old = pod(&node, "old");
    for (round, name) in ["killed", "stopped"].into_iter().enumerate() {
        let mut new = pod(&node, name);
        wait_until("the stand-by", || old.log().matches("standing by").count() > round);
        let job = Job::on(&new, name);
        new.wait_for_metric("faro_store_degraded", 0.0);
        if name == "killed" {
            new.kill()
        } else {
            new.stop()
        }
        job.assert_served(&mut old.connect());
        assert_eq!(old.get("/readyz").0, 200);
    }
}

#[test]
fn a_process_that_stands_by_stops_without_disturbing_its_successor() {
    let node = Launcher::default();
    let mut old = pod(&node, "old");
    let job = Job::on(&old, "1");
    let mut new = pod(&node, "new");
    old.wait_for_log("standing by");
    old.stop();
    job.assert_served(&mut new.connect());
    new.stop();
}

#[test]
fn a_successor_that_is_refused_does_not_say_that_it_serves() {
    let node = Launcher::default();
    let old = node.clone().args(["--leases"]).start();
    let file = node.scratch().join("new");
    let said = node.clone().args(["--takeover", "--stand-by"]).args([&file]).refusal();
    assert!(said.contains("--leases is dropped") && !file.exists(), "{said}");
    assert_eq!(old.get("/readyz").0, 200);
}
