//! Evacuations in which nothing goes wrong.

use std::fs;
use std::time::Duration;

use faro::internals::limits::evacuation::HURRY_MARGIN;
use faro::internals::wire::{Intent, Message, Notice, PluginMessage, Watch};
use serde_json::json;

use super::{
    APP, Driver, Evacuation, NO, command, copied_files, copied_indexes, node, node_from,
    wait_until_clean,
};
use crate::support::{Faro, LEN_FOR_EACH_PATH, Launcher, Signal, random_bytes, wait_until};

const CHECKSUMS: &str = "shuffle_0_0_0.checksum.ADLER32";

fn is_leaving(faro: &Faro) -> bool {
    faro.connect().rpc(&Message::Plugin(PluginMessage::Hello)).unwrap()[2] == 1
}

#[test]
fn peers_serve_what_is_needed_after_the_node_is_gone_and_delete_it_at_the_end() {
    let (mut a, mut b, c) = (node().disks(2).start(), node().disks(3).start(), node().start());
    let driver = Driver::start(None);
    let large = driver.executor(&a, "1", &[&LEN_FOR_EACH_PATH, &[5 << 20, 0, 1], &[0, 0]]);
    let many = driver.executor(&a, "2", &[&[10, 20][..]; 300]);
    let spent = driver.executor(&a, "3", &[]);
    large.executor.write(CHECKSUMS, &[7; 24]);
    fs::remove_file(large.executor.path("shuffle_0_2_0.data")).unwrap();
    // The driver no longer has shuffle 9.
    [&large, &spent]
        .into_iter()
        .for_each(|outputs| _ = outputs.executor.write_map(9, 0, &[[1; 100]]));

    let report = Evacuation::start(&a, &[&b, &c], &["--json"]).report(0);
    let states = report["executors"].as_array().unwrap().iter().map(|each| &each["state"]);
    assert_eq!(states.collect::<Vec<_>>(), ["moved", "moved", "unneeded"]);
    let bytes: usize = [&large, &many].iter().flat_map(|o| o.maps.concat()).map(|b| b.len()).sum();
    assert_eq!(report["copied_bytes"], bytes);
    assert_eq!(a.metric("faro_served_bytes_total"), bytes as f64);
    assert!(a.metric("faro_served_bytes_total{path=\"sendfile\"}") > f64::from(5 << 20));
    a.wait_for_metric("faro_evacuations_succeeded_total", 1.0);
    assert!(is_leaving(&a));
    a.kill();
    a = a.launcher.start();
    assert!(command(&a, &["decommission", "--timeout", "0"]).wait().success());
    drop(a);

    // What was acknowledged outlasts a crash.
    b.kill();
    b = b.launcher.start();
    let holder = |outputs| if driver.node_of(outputs) == Some(b.shuffle) { &b } else { &c };
    assert_ne!(driver.node_of(&large), driver.node_of(&many));
    [&large, &many]
        .into_iter()
        .for_each(|outputs| driver.assert_reads_from(holder(outputs), outputs));
    let files = copied_files(holder(&large));
    let checksums = files.iter().find(|path| path.ends_with(CHECKSUMS)).unwrap();
    assert_eq!((files.len(), fs::read(checksums).unwrap()), (7, vec![7; 24]));

    let block_ids = ["shuffle_0_0_0.index", "shuffle_0_0_0.data"].into_iter().collect();
    let removal = Message::RemoveBlocks { app_id: APP.into(), exec_id: "1".into(), block_ids };
    holder(&large).connect().rpc(&removal).unwrap();
    assert_eq!(copied_files(holder(&large)).len(), 5);
    driver.end();
    for peer in [&b, &c] {
        wait_until_clean(peer);
        peer.wait_for_metric("faro_executors", 0.0);
    }
}

#[test]
fn it_copies_while_an_executor_writes_and_serves_only_the_whole() {
    let (a, b, driver) = (node().start(), node().start(), Driver::start(None));
    driver.knows().busy.insert("1".into());
    let mut outputs = driver.executor(&a, "1", &[&[1000, 2000], &[3000, 4000]]);
    let evacuation = Evacuation::start(&a, &[&b], &["--json"]);
    wait_until("the first copies", || copied_indexes(&b) == 2);
    assert!(b.connect().fetch(&outputs.request(0)).unwrap_err().contains("not registered"));
    driver.assert_reads_from(&a, &outputs);

    // One output is new, and one is written again with the same length.
    outputs.maps.push(vec![random_bytes(8, 500)]);
    outputs.maps[0] = vec![random_bytes(9, 2000), random_bytes(10, 1000)];
    [0, 2]
        .into_iter()
        .for_each(|map| _ = outputs.executor.write_map(0, map as i64, &outputs.maps[map]));
    driver.knows().busy.clear();
    assert_eq!(evacuation.report(0)["copied_bytes"], 10_000 + 3000 + 500);
    driver.assert_reads_from(&b, &outputs);
}

#[test]
fn an_executor_that_stays_busy_is_stopped_in_time() {
    let (a, b, driver) = (node().start(), node().start(), Driver::start(None));
    driver.knows().busy.insert("1".into());
    let outputs = driver.executor(&a, "1", &[&[1000]]);
    let evacuation = Evacuation::start(&a, &[&b], &[]);
    evacuation.wait_for_progress("it still runs tasks");
    evacuation.skip_to_deadline(HURRY_MARGIN);
    wait_until("the move", || driver.node_of(&outputs) == Some(b.shuffle));
    evacuation.succeeds();
    driver.assert_reads_from(&b, &outputs);
}

#[test]
fn outputs_follow_a_chain_of_moves_and_can_come_back() {
    let ([a, b, c], driver) = ([(); 3].map(|()| node().start()), Driver::start(None));
    let outputs = driver.executor(&a, "1", &[&[1000, 70_000]]);
    Evacuation::start(&a, &[&b], &[]).succeeds();
    // A node that is leaving takes nothing, not even from itself.
    Evacuation::start(&b, &[&b, &a, &c], &[]).succeeds();
    driver.assert_reads_from(&c, &outputs);

    assert!(command(&a, &["evacuate", "--cancel"]).wait().success());
    outputs.executor.delete();
    Evacuation::start(&c, &[&a], &[]).succeeds();
    driver.assert_reads_from(&a, &outputs);
}

#[test]
fn a_dry_run_changes_nothing_and_a_cancelled_evacuation_loses_nothing() {
    let (a, b, driver) = (node().start(), node().start(), Driver::start(None));
    driver.knows().busy.insert("1".into());
    let outputs = driver.executor(&a, "1", &[&[1000], &[2000]]);
    Evacuation::start(&a, &[&b], &["--dry-run"]).expect(0, "(2 map outputs, 2.93 KiB) would move");
    assert!(copied_files(&b).is_empty() && !is_leaving(&a));

    let evacuation = Evacuation::start(&a, &[&b], &[]);
    wait_until("the copies", || {
        copied_indexes(&b) == 2 && a.metric("faro_evacuated_bytes_total") > 0.0
    });
    assert!(is_leaving(&a));
    Evacuation::start(&a, &[&b], &["--dry-run"]).expect(1, "an evacuation is under way");
    evacuation.command.signal(Signal::SIGINT);
    evacuation.expect(NO, "it was cancelled");
    wait_until("the driver to hear", || driver.knows().intents[&a.shuffle] == Intent::Staying);
    driver.assert_reads_from(&a, &outputs);
    assert!(!is_leaving(&a) && a.metric("faro_evacuations_failed_total") == 0.0);

    driver.knows().busy.clear();
    assert_eq!(Evacuation::start(&a, &[&b], &["--json"]).report(0)["copied_bytes"], 0);
    driver.assert_reads_from(&b, &outputs);
    Evacuation::start(&a, &[&b], &[]).succeeds();
}

#[test]
fn the_old_node_never_fails_a_fetch_of_what_has_moved() {
    let (a, b, driver) = (node().start(), node().start(), Driver::start(None));
    let outputs = driver.executor(&a, "1", &[&[1000]]);
    Evacuation::start(&a, &[&b], &[]).succeeds();
    let mut late = a.connect();
    outputs.assert_served(&mut late);
    outputs.executor.delete();
    late.request_all(&outputs.request(0));
    late.expect_closed();
}

#[test]
fn an_idle_driver_is_told_by_the_end_of_its_connection() {
    let (a, b) = (node().start(), node().start());
    a.executor(APP, "1").write_map(0, 0, &[[1; 10]]);
    let watch = Watch { app_id: APP.into(), lease_seconds: 60, ..Watch::default() };
    let ask = |faro: &Faro| {
        let mut connection = faro.connect();
        let reply = connection.rpc(&Message::Watch(watch.clone())).unwrap();
        (Notice::decode(&reply).unwrap().intent, connection)
    };
    // A successor would not know that the connection is a driver's.
    let (_, mut connection) = ask(&a);
    let a = (a.successor(), a).0;
    connection.expect_closed();

    let (intent, mut connection) = ask(&a);
    assert_eq!(intent, Intent::Staying);
    let _evacuation = Evacuation::start(&a, &[&b], &[]);
    connection.expect_closed();
    assert_eq!(ask(&a).0, Intent::Leaving);
    assert_eq!(a.metric("faro_errors_total"), 0.0);
}

#[test]
fn a_copy_stays_while_its_driver_lives_and_no_longer() {
    let (a, driver) = (node().start(), Driver::start(None));
    let b = node().args(["--expiry-interval", "20ms"]).start();
    driver.knows().lease_seconds = 5;
    let outputs = driver.executor(&a, "1", &[&[1000]]);
    Evacuation::start(&a, &[&b], &[]).succeeds();
    for _ in 0..2 * 5 {
        b.launcher.clock.skip(Duration::from_secs(1));
        driver.join(&b, "1");
    }
    driver.assert_reads_from(&b, &outputs);
    drop(driver);
    b.launcher.clock.run_until("the term to run out", || copied_files(&b).is_empty());
    wait_until_clean(&b);
}

#[test]
fn a_yarn_node_adopts_an_application_that_never_ran_there() {
    let (a, driver) = (node().start(), Driver::start(None));
    let mut b = node_from(Launcher::default().args(["--yarn"])).start();
    let outputs = driver.executor(&a, "1", &[&[1000]]);
    Evacuation::start(&a, &[&b], &[]).succeeds();
    b.kill();
    b = b.launcher.start();
    driver.assert_reads_from(&b, &outputs);

    let ended = json!({"op": "yarn_report", "local_dirs": [], "demands": [], "site": {}, "running": {}, "ended": [APP]});
    assert_eq!(b.control(ended)["ok"], true);
    wait_until_clean(&b);
}
