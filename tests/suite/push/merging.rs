//! Pushing, finalizing, reading and removing.

use std::fs;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::thread;

use faro::internals::shuffle::merge::IMPLEMENTATION_KEY;
use faro::internals::wire::PushCode;

use super::{App, Report, chunk, merging, receive_code};
use crate::support::{Faro, Launcher, RawConnection, random_bytes, wait_until};

#[test]
fn chunks_read_the_same_from_disk_and_over_the_wire_without_a_copy() {
    let faro = merging(1 << 20).through(["sh", "-c", r#"umask 077; exec "$@""#, "sh"]).start();
    let (merge, connection) = (App::on(&faro, "app").merge(0, 0), &mut faro.connect());
    let blocks: Vec<_> = (0..5).map(|map| random_bytes(map, 300_000)).collect();
    (0..).zip(&blocks).for_each(|(map, block)| merge.merge(connection, map, 7, block));
    assert!(merge.meta(connection, 7).unwrap_err().contains("not merged and finalized"));
    assert!(connection.fetch(&merge.chunks(7, 1)).is_err());

    assert_eq!(merge.finalize(connection), Ok([(7, ((0..5).collect(), 1_500_000))].into()));
    let expected = vec![(vec![0, 1, 2, 3], blocks[..4].concat()), (vec![4], blocks[4].clone())];
    assert!(merge.fetch(connection, 7).unwrap() == expected);
    assert!(merge.read(7).unwrap() == expected);
    faro.wait_for_metric("faro_served_bytes_total", 1_500_000.0);
    assert_eq!(faro.metric(r#"faro_served_bytes_total{path="gather"}"#), 0.0);
    assert_eq!(faro.metric("faro_merged_bytes_total"), 1_500_000.0);
    for extension in ["data", "index", "meta"] {
        let mode = merge.path(7, extension).metadata().unwrap().permissions().mode();
        assert_eq!(mode & 0o777, 0o644);
    }
}

#[test]
fn racing_pushers_of_the_same_blocks_merge_each_once() {
    let faro = merging(1000).start();
    let (merge, address) = (&App::on(&faro, "app").merge(0, 0), faro.shuffle);
    thread::scope(|scope| {
        for version in 0..4 {
            scope.spawn(move || {
                let mut connection = RawConnection::connect(address);
                for map in 0..50 {
                    let push =
                        |reduce| merge.upload(map, reduce, &merge.block(map, reduce, version));
                    connection
                        .socket
                        .write_all(&(0..8).flat_map(push).collect::<Vec<_>>())
                        .unwrap();
                    (0..8).for_each(|_| {
                        assert_eq!(receive_code(&mut connection), Ok(PushCode::Merged))
                    });
                }
            });
        }
    });
    let connection = &mut faro.connect();
    let report = merge.finalize(connection).unwrap();
    for reduce in 0..8 {
        assert_eq!(report[&reduce].0.len(), 50);
        merge.assert_holds(reduce, &merge.fetch(connection, reduce).unwrap(), &report[&reduce]);
    }
    assert_eq!(faro.metric(r#"faro_pushed_blocks_total{outcome="duplicate"}"#), 1200.0);
}

#[test]
fn a_push_that_is_cut_off_leaves_nothing() {
    let faro = merging(100).start();
    let (merge, connection) = (App::on(&faro, "app").merge(0, 0), &mut faro.connect());
    let (upload, mut cut) = (merge.upload(0, 0, b"never whole"), faro.connect());
    cut.socket.write_all(&upload[..upload.len() - 1]).unwrap();
    wait_until("the block to be let in", || faro.metric("faro_push_buffer_bytes") > 0.0);
    merge.merge(connection, 1, 0, b"whole");
    drop(cut);
    faro.wait_for_metric("faro_push_buffer_bytes", 0.0);
    merge.finalize(connection).unwrap();
    assert_eq!(merge.read(0).unwrap(), [chunk(&[1], "whole")]);
}

#[test]
fn a_higher_merge_id_deletes_a_finalized_merge_and_fails_its_open_stream() {
    let faro = merging(1).start();
    let (app, connection) = (App::on(&faro, "app"), &mut faro.connect());
    let (old, new) = (app.merge(0, 0), app.merge(0, 1));
    (0..2).for_each(|map| old.merge(connection, map, 0, b"old"));
    old.finalize(connection).unwrap();
    let (stream, _) = connection.open(&old.chunks(0, 2)).unwrap();
    assert_eq!(connection.chunk(stream, 0).unwrap(), b"old");

    new.merge(connection, 0, 0, b"new");
    assert!(connection.chunk(stream, 1).unwrap_err().contains("stale shuffle block fetch"));
    app.wait_for_files(1);
    new.finalize(connection).unwrap();
    assert_eq!(new.fetch(connection, 0).unwrap(), [chunk(&[0], "new")]);
}

#[test]
fn removing_an_open_merge_deletes_it_and_keeps_pushes_out() {
    let faro = merging(1).start();
    let (app, connection) = (App::on(&faro, "app"), &mut faro.connect());
    let (removed, kept) = (app.merge(1, 0), app.merge(10, 0));
    removed.merge(connection, 0, 0, b"a");
    kept.merge(connection, 0, 0, b"b");
    connection.send(&app.merge(1, -1).removal());
    app.wait_for_files(1);
    assert_eq!(removed.push(connection, 1, 0, b"c"), PushCode::TooLate);
    assert_eq!(kept.finalize(connection).unwrap().len(), 1);
    faro.wait_for_metric("faro_merge_open_partitions", 0.0);
}

#[test]
fn merges_end_with_their_applications_last_executor() {
    let mut faro = merging(1).args(["--expiry-interval", "20ms"]).start();
    let (app, connection) = (App::on(&faro, "app"), &mut faro.connect());
    (0..2).for_each(|shuffle| app.merge(shuffle, 0).merge(connection, 0, 0, b"a"));
    app.merge(0, 0).finalize(connection).unwrap();
    app.executor.delete();
    app.wait_for_files(0);
    faro.wait_for_metric("faro_merge_state_bytes", 0.0);
    faro.stop();
    let store = rusqlite::Connection::open(faro.launcher.state_dir.join("state.db")).unwrap();
    // The executor's own record stays for a while, in case its directories come back.
    let count = "SELECT count(*) FROM records WHERE value NOT LIKE '%absent_since%'";
    assert_eq!(store.query_one(count, [], |row| row.get(0)), Ok(0));
}

#[test]
fn a_damaged_meta_or_index_file_is_a_failure_and_not_fewer_rows() {
    let faro = merging(1).start();
    let (merge, connection) = (App::on(&faro, "app").merge(0, 0), &mut faro.connect());
    (0..6).for_each(|n| merge.merge(connection, n / 3, n % 3, b"block"));
    merge.finalize(connection).unwrap();
    let cut = |reduce, extension, len| {
        let file = fs::File::options().write(true).open(merge.path(reduce, extension));
        file.unwrap().set_len(len).unwrap();
    };
    cut(0, "meta", 18);
    cut(1, "index", 16);
    cut(2, "data", 7);
    for reduce in 0..3 {
        assert!(merge.fetch(connection, reduce).unwrap_err().contains("is damaged"));
    }
}

#[test]
fn merging_is_off_until_sparks_setting_turns_it_on() {
    let faro = Faro::start();
    let (app, connection) = (App::on(&faro, "app"), &mut faro.connect());
    let merge = app.merge(0, 0);
    assert!(merge.finalize(connection).unwrap_err().contains(IMPLEMENTATION_KEY));
    assert_eq!(merge.push(connection, 0, 0, b"a"), PushCode::Collision);
    faro.wait_for_log(IMPLEMENTATION_KEY);
    assert!(app.files().is_empty());

    let refusal = Launcher::default().conf(IMPLEMENTATION_KEY, "my.Merger").refusal();
    assert!(refusal.contains("RemoteBlockPushResolver"), "{refusal}");
}

#[test]
fn a_shuffle_that_was_never_pushed_finalizes_empty() {
    let faro = merging(1).start();
    let (merge, connection) = (App::on(&faro, "app").merge(3, 2), &mut faro.connect());
    assert_eq!(merge.finalize(connection), Ok(Report::new()));
    assert_eq!(merge.push(connection, 0, 0, b"late"), PushCode::TooLate);
}
