//! Limits, and disks that fail.

use std::fs;
use std::io::Write;

use faro::internals::limits::push::BLOCK_BYTES_MAX;
use faro::internals::wire::PushCode;
use serde_json::json;

use super::{App, chunk, merging, receive_code};
use crate::support::wait_until;

#[test]
fn a_block_that_is_empty_or_too_large_is_shed_and_the_connection_goes_on() {
    let faro = merging(1).start();
    let (merge, connection) = (App::on(&faro, "app").merge(0, 0), &mut faro.connect());
    for len in [0, BLOCK_BYTES_MAX as usize + 1] {
        assert_eq!(merge.push(connection, 0, 0, &vec![7; len]), PushCode::Collision);
    }
    merge.merge(connection, 0, 0, b"fits");
    merge.finalize(connection).unwrap();
    assert_eq!(merge.read(0).unwrap(), [chunk(&[0], "fits")]);

    connection.socket.write_all(&merge.upload(-1, 0, b"a")).unwrap();
    assert!(receive_code(connection).unwrap_err().contains("negative"));
}

#[test]
fn a_block_is_charged_for_what_has_arrived_of_it() {
    let faro = merging(1).start();
    let merge = App::on(&faro, "app").merge(0, 0);
    let stall = |_| {
        let mut stalled = faro.connect();
        stalled.send(&merge.header(0, 0, BLOCK_BYTES_MAX));
        stalled.socket.write_all(&[0; 1024]).unwrap();
        stalled
    };
    let stalled: Vec<_> = (0..64).map(stall).collect();
    faro.wait_for_metric("faro_push_buffer_bytes", 64.0 * 2048.0);
    merge.merge(&mut faro.connect(), 1, 0, b"a");
    drop(stalled);
    faro.wait_for_metric("faro_push_buffer_bytes", 0.0);
}

#[test]
fn open_partitions_need_no_descriptors_and_little_memory() {
    const PARTITIONS: i32 = 10_000;
    let faro = merging(1 << 20).rlimit("nofile", 128).start();
    let (merge, connection) = (App::on(&faro, "app").merge(0, 0), &mut faro.connect());
    for first in (0..PARTITIONS).step_by(500) {
        let uploads = (first..first + 500).flat_map(|reduce| merge.upload(0, reduce, b"a"));
        connection.socket.write_all(&uploads.collect::<Vec<_>>()).unwrap();
        (0..500).for_each(|_| assert_eq!(receive_code(connection), Ok(PushCode::Merged)));
    }
    assert_eq!(faro.metric("faro_merge_open_partitions"), f64::from(PARTITIONS));
    assert!(faro.metric("faro_merge_state_bytes") < 1024.0 * f64::from(PARTITIONS));
    let is_merged = |file: &String| file.contains("shuffleMerged");
    wait_until("the cached files to close", || !faro.descriptors().iter().any(is_merged));
}

#[test]
fn a_write_that_fails_part_of_the_way_drops_its_partition_alone() {
    let faro = merging(1).rlimit("fsize", 1 << 20).start();
    let (app, connection) = (App::on(&faro, "app"), &mut faro.connect());
    let (merge, large) = (app.merge(0, 0), vec![1; 700_000]);
    merge.merge(connection, 0, 0, &large);
    merge.merge(connection, 0, 1, b"small");
    assert_eq!(merge.push(connection, 1, 0, &large), PushCode::Collision);
    assert_eq!(merge.push(connection, 2, 0, b"would fit"), PushCode::Collision);

    assert_eq!(merge.finalize(connection), Ok([(1, (vec![0], 5))].into()));
    assert_eq!(faro.metric(r#"faro_finalized_partitions_total{outcome="dropped"}"#), 1.0);
    app.wait_for_files(3);
    faro.wait_for_log("dropping merged partitions");
}

#[test]
fn a_partition_is_left_out_unless_all_three_of_its_files_are_written() {
    let faro = merging(1).start();
    let (app, connection) = (App::on(&faro, "app"), &mut faro.connect());
    let merge = app.merge(0, 0);
    (0..40).for_each(|reduce| merge.merge(connection, 0, reduce, &merge.block(0, reduce, 0)));
    let lost = app.dirs[0].join("01");
    fs::remove_dir_all(&lost).unwrap();

    let report = merge.finalize(connection).unwrap();
    let is_spared =
        |r: &i32| ["data", "index", "meta"].iter().all(|e| !merge.path(*r, e).starts_with(&lost));
    assert!(report.keys().copied().eq((0..40).filter(is_spared)) && report.len() < 40);
    for (reduce, status) in &report {
        merge.assert_holds(*reduce, &merge.read(*reduce).unwrap(), status);
    }
    app.wait_for_files(3 * report.len());
}

#[test]
fn a_fenced_disk_takes_no_blocks_and_reports_no_partitions() {
    let faro = merging(1).start();
    let (app, connection) = (App::on(&faro, "app"), &mut faro.connect());
    let merge = app.merge(0, 0);
    let reduce = (0..).find(|r| merge.path(*r, "data").starts_with(&app.dirs[0])).unwrap();
    merge.merge(connection, 0, reduce, b"a");
    let fenced = faro.control(json!({"op": "fence", "dir": faro.launcher.roots[0]}));
    assert_eq!(fenced["ok"], true, "{fenced}");
    assert_eq!(merge.push(connection, 1, reduce, b"b"), PushCode::Collision);
    assert!(merge.finalize(connection).unwrap().is_empty());
}
