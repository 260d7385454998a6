//! Peers that cannot help, takeovers, deadlines, and what cannot be moved.

use std::fs;
use std::time::Duration;

use super::{
    Driver, Evacuation, NO, PEER_SECRET, command, copied_files, copied_indexes, node,
    node_with_secret, wait_until_clean,
};
use crate::support::{Faro, Launcher, Signal, random_bytes, wait_until};

fn full_node() -> Faro {
    node_with_secret(Launcher::default(), PEER_SECRET).args(["--keep-free", "100"]).start()
}

#[test]
fn the_next_peer_is_asked_when_one_is_full_fills_up_or_falls_silent() {
    let (a, full, good) = (node().start(), full_node(), node().start());
    let (filling, silent) = (node().rlimit("fsize", 1 << 20).start(), node().start());
    let driver = Driver::start(None);
    let outputs = driver.executor(&a, "1", &[&[1000], &[3 << 20]]);
    Evacuation::start(&a, &[&a, &full], &["--dry-run"]).expect(NO, "it is short of space");

    silent.signal(Signal::SIGSTOP);
    Evacuation::start(&a, &[&full, &filling, &silent, &good], &[]).succeeds();
    driver.assert_reads_from(&good, &outputs);
    for cause in ["it is short of space", "File too large", "did not answer"] {
        assert!(a.log().contains(cause), "{cause}");
    }
    [&full, &filling].into_iter().for_each(wait_until_clean);
}

#[test]
fn a_takeover_on_either_side_goes_on_with_what_was_copied() {
    let (mut a, mut b, driver) = (node().start(), node().start(), Driver::start(None));
    driver.knows().busy.insert("1".into());
    let mut outputs = driver.executor(&a, "1", &[&[1000]]);
    let evacuation = Evacuation::start(&a, &[&b], &[]);
    for round in 1..=4 {
        a.launcher
            .clock
            .hurry(|| wait_until("the copy to catch up", || copied_indexes(&b) == round));
        outputs.maps.push(vec![random_bytes(round as u64, 6 << 20)]);
        outputs.executor.write_map(0, round as i64, &outputs.maps[round]);
        let side = if round % 2 == 0 { &mut a } else { &mut b };
        let successor = side.successor();
        assert!(std::mem::replace(side, successor).wait().success());
    }
    driver.knows().busy.clear();
    evacuation.succeeds();
    driver.assert_reads_from(&b, &outputs);
    assert!(a.metric("faro_evacuated_bytes_total") <= f64::from(12 << 20));
}

#[test]
fn at_the_deadline_the_driver_is_told_what_is_left_and_no_file_is_deleted() {
    let (a, full, driver) = (node().start(), full_node(), Driver::start(None));
    let outputs = driver.executor(&a, "1", &[&[1000]]);
    let evacuation = Evacuation::start(&a, &[&full], &[]);
    evacuation.wait_for_progress("short of space");
    evacuation.skip_to_deadline(Duration::ZERO);
    a.wait_for_log("Spark no longer looks for some executors here");
    let said = evacuation.expect(NO, "left to Spark");
    assert!(
        said.contains("short of space") && said.contains("could not move 1 executor"),
        "{said}"
    );
    assert_eq!(driver.node_of(&outputs), None);
    outputs.assert_served(&mut a.connect());
    a.wait_for_metric("faro_evacuations_failed_total", 1.0);
}

#[test]
fn what_saves_the_most_map_tasks_for_each_byte_goes_first() {
    let (a, b, driver) = (node().start(), node().start(), Driver::start(None));
    let sizes: [&[&[usize]]; 3] = [&[&[50_000]], &[&[1000][..]; 60], &[&[9000], &[9000]]];
    let all = [0, 1, 2].map(|id| {
        let maps = sizes[id].iter().map(|lens| lens.iter().copied());
        crate::support::Outputs::write(a.executor(super::APP, &id.to_string()), maps)
    });
    driver.knows().nodes.extend(["0", "1", "2"].map(|id| (id.into(), Some(a.shuffle))));
    let evacuation = Evacuation::start(&a, &[&b], &[]);
    // On the real clock, so that the driver has its second to speak.
    wait_until("the first move", || driver.node_of(&all[1]) == Some(b.shuffle));
    evacuation.succeeds();
    all.iter().for_each(|outputs| driver.assert_reads_from(&b, outputs));
    let log = b.log();
    assert!([1, 2, 0].map(|id| log.find(&format!("executor=\"{id}\"")).unwrap()).is_sorted());
}

#[test]
fn an_application_without_the_jar_is_named_and_waited_for() {
    let (a, b, driver) = (node().start(), node().start(), Driver::start(None));
    let plain = a.executor("plain\x1b[2J", "1");
    plain.write_map(0, 0, &[[1; 10]]);
    let evacuation = Evacuation::start(&a, &[&b], &[]);
    evacuation.wait_for_progress("lacks faro-spark.jar");
    evacuation.skip_to_deadline(Duration::ZERO);
    let said = evacuation.expect(NO, "could not move 1 executor");
    assert!(!said.contains('\x1b'));
    assert_eq!(command(&a, &["decommission", "--timeout", "0"]).wait().code(), Some(NO));

    // It keeps no other application from moving.
    let outputs = driver.executor(&a, "1", &[&[1000]]);
    let evacuation = Evacuation::start(&a, &[&b], &[]);
    evacuation.wait_for_progress("lacks faro-spark.jar");
    wait_until("the move", || driver.node_of(&outputs) == Some(b.shuffle));
    driver.assert_reads_from(&b, &outputs);
    plain.delete();
    evacuation.succeeds();
}

#[test]
fn an_output_that_is_damaged_here_is_not_served_there() {
    let (a, b, driver) = (node().start(), node().start(), Driver::start(None));
    let outputs = driver.executor(&a, "1", &[&[1000], &[1000], &[1000], &[1000]]);
    let path = |name| outputs.executor.path(name);
    outputs.executor.write("shuffle_0_1_0.data", &[0; 999]);
    fs::remove_file(path("shuffle_0_2_0.data")).unwrap();
    fs::remove_file(path("shuffle_0_3_0.data")).unwrap();
    std::os::unix::fs::symlink(path("shuffle_0_0_0.data"), path("shuffle_0_3_0.data")).unwrap();
    outputs.executor.write("shuffle_0_0_0.checksum.CRC32", &[0; 1000]);
    Evacuation::start(&a, &[&b], &[]).expect(0, "without 3 that this node cannot serve either");
    assert_eq!(copied_files(&b).len(), 2);
    assert_eq!(b.connect().fetch(&outputs.request(0)).unwrap(), outputs.maps[0]);
    assert!((1..4).all(|map| b.connect().fetch(&outputs.request(map)).is_err()));
}

#[test]
fn an_earlier_version_is_not_served_when_the_last_cannot_be_copied() {
    let (a, b, driver) = (node().start(), node().start(), Driver::start(None));
    driver.knows().busy.insert("1".into());
    let outputs = driver.executor(&a, "1", &[&[1000], &[1000]]);
    let evacuation = Evacuation::start(&a, &[&b], &[]);
    wait_until("the first copies", || copied_indexes(&b) == 2);
    outputs.executor.write("shuffle_0_1_0.index", &[0, 2000].map(u64::to_be_bytes).concat());
    driver.knows().busy.clear();
    evacuation.succeeds();
    assert_eq!(b.connect().fetch(&outputs.request(0)).unwrap(), outputs.maps[0]);
    assert!(b.connect().fetch(&outputs.request(1)).is_err());
}

#[test]
fn a_peer_that_dies_after_adopting_fails_the_evacuation_at_the_earliest_deadline() {
    let (a, mut b, driver) = (node().start(), node().start(), Driver::start(None));
    let (outputs, plain) = (driver.executor(&a, "1", &[&[1000]]), a.executor("plain", "1"));
    plain.write_map(0, 0, &[[1; 10]]);
    let patient = Evacuation::start(&a, &[&b], &[]);
    wait_until("the move", || driver.node_of(&outputs) == Some(b.shuffle));
    b.kill();
    patient.wait_for_progress(&format!("Peer {}", b.shuffle));
    plain.delete();
    Evacuation::start(&a, &[&b], &["--deadline", "2s"]).expect(NO, "no longer answers");
    patient.expect(NO, "no longer answers");
}

#[test]
fn a_root_that_is_away_is_not_taken_for_an_empty_one() {
    let (a, b, driver) = (node().start(), node().start(), Driver::start(None));
    let outputs = driver.executor(&a, "1", &[&[1000]]);
    let (root, away) = (&a.launcher.roots[0], a.launcher.scratch().join("away"));
    fs::rename(root, &away).unwrap();
    let evacuation = Evacuation::start(&a, &[&b], &[]);
    evacuation.wait_for_progress("does not exist");
    fs::rename(away, root).unwrap();
    evacuation.succeeds();
    driver.assert_reads_from(&b, &outputs);
}
