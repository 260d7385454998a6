//! Crashes, restarts and takeovers.

use std::fs;
use std::io::Write;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::thread;

use faro::internals::wire::PushCode;

use super::{App, Report, chunk, merging, receive_code};
use crate::support::{Launcher, RawConnection, Signal, wait_until};

#[test]
fn after_a_crash_finalized_merges_are_served_and_open_ones_start_again() {
    let mut faro = merging(1).start();
    let (app, connection) = (App::on(&faro, "app"), &mut faro.connect());
    let (finalized, open) = (app.merge(0, 0), app.merge(1, 0));
    finalized.merge(connection, 0, 0, b"kept");
    open.merge(connection, 0, 0, b"forgotten");
    finalized.finalize(connection).unwrap();
    // On a busy machine the reply may have come from memory.
    faro.wait_for_metric("faro_store_degraded", 0.0);
    faro.kill();

    let faro = faro.launcher.start();
    let connection = &mut faro.connect();
    app.wait_for_files(3);
    assert_eq!(finalized.push(connection, 1, 0, b"late"), PushCode::TooLate);
    assert_eq!(finalized.fetch(connection, 0).unwrap(), [chunk(&[0], "kept")]);
    open.merge(connection, 1, 0, b"new");
    assert_eq!(open.finalize(connection), Ok([(0, (vec![1], 3))].into()));
    assert_eq!(open.read(0).unwrap(), [chunk(&[1], "new")]);
    connection.send(&app.merge(0, -1).removal());
    app.wait_for_files(3);
    assert!(finalized.read(0).is_none());
}

#[test]
fn the_files_of_a_finalization_that_was_cut_short_go_when_it_is_repeated() {
    let mut faro = merging(1).start();
    let app = App::on(&faro, "app");
    let merge = app.merge(0, 0);
    merge.merge(&mut faro.connect(), 0, 1, b"still open");
    faro.stop();
    fs::write(merge.path(0, "data"), "named, and never reported").unwrap();

    let faro = faro.launcher.start();
    app.wait_for_files(1);
    assert_eq!(merge.finalize(&mut faro.connect()), Ok(Report::new()));
    app.wait_for_files(0);
}

#[test]
fn reported_files_do_not_change_even_if_the_store_is_lost() {
    let mut faro = merging(1).start();
    let (app, connection) = (App::on(&faro, "app"), &mut faro.connect());
    let merge = app.merge(0, 0);
    merge.merge(connection, 0, 0, b"reported");
    merge.finalize(connection).unwrap();
    faro.kill();
    fs::remove_dir_all(&faro.launcher.state_dir).unwrap();

    let faro = faro.launcher.start();
    let connection = &mut faro.connect();
    connection.register(app.registration()).unwrap();
    merge.merge(connection, 1, 0, b"late");
    assert_eq!(merge.read(0).unwrap(), [chunk(&[0], "reported")]);
    assert_eq!(merge.finalize(connection), Ok(Report::new()));
}

#[test]
fn what_was_merged_is_still_served_after_merging_is_turned_off() {
    let mut faro = merging(1).start();
    let (merge, connection) = (App::on(&faro, "app").merge(0, 0), &mut faro.connect());
    merge.merge(connection, 0, 0, b"a");
    merge.finalize(connection).unwrap();
    faro.stop();
    let mut off = Launcher::default();
    (off.state_dir, off.roots) = (faro.launcher.state_dir.clone(), faro.launcher.roots.clone());
    let off = off.start();
    assert_eq!(merge.fetch(&mut off.connect(), 0).unwrap(), [chunk(&[0], "a")]);
}

#[test]
fn the_first_releases_store_takes_merges_and_keeps_its_records() {
    let launcher = merging(1);
    let path = launcher.state_dir.join("state.db");
    fs::create_dir_all(&launcher.state_dir).unwrap();
    fs::write(&path, include_bytes!("../../fixtures/state-1.db")).unwrap();
    let rows = || -> Vec<(String, String)> {
        let store = rusqlite::Connection::open(&path).unwrap();
        let mut rows = store.prepare("SELECT kind, value FROM records ORDER BY rowid").unwrap();
        rows.query_map([], |row| row.try_into()).unwrap().map(Result::unwrap).collect()
    };
    let before = rows();
    let mut faro = launcher.start();
    let (merge, connection) = (App::on(&faro, "pushing").merge(0, 0), &mut faro.connect());
    merge.merge(connection, 0, 0, b"a");
    merge.finalize(connection).unwrap();
    faro.stop();

    let after = rows();
    assert!(!before.is_empty() && after.starts_with(&before));
    assert!(after[before.len()..].iter().map(|row| &row.0).eq(["executor", "merger", "finalized"]));
    let faro = launcher.start();
    assert_eq!(merge.fetch(&mut faro.connect(), 0).unwrap(), [chunk(&[0], "a")]);
}

#[test]
fn a_draining_faro_sheds_pushes_and_still_finalizes() {
    let faro = merging(1).args(["--grace", "1h"]).start();
    let (app, connection) = (App::on(&faro, "app"), &mut faro.connect());
    let merge = app.merge(0, 0);
    merge.merge(connection, 0, 0, b"a");
    connection.open(&app.executor.blocks(0, 0, 0..1)).unwrap();
    faro.signal(Signal::SIGTERM);
    wait_until("shedding", || merge.push(connection, 0, 0, b"a") == PushCode::Collision);
    assert_eq!(merge.finalize(connection), Ok([(0, (vec![0], 1))].into()));
}

/// Raw connections never retry, so a takeover may shed pushes but not close or fail anything.
#[test]
fn takeovers_in_the_middle_of_merges_keep_the_invariant_and_the_connection() {
    let mut faro = merging(500).args(["--grace", "1h"]).start();
    let (app, address) = (App::on(&faro, "app"), faro.shuffle);
    let (is_over, rounds) = (AtomicBool::new(false), AtomicUsize::new(0));
    let pushing = || {
        let (connection, mut reports) = (&mut RawConnection::connect(address), Vec::new());
        while !is_over.load(Relaxed) {
            let merge = app.merge(reports.len() as i32, 0);
            for map in 0..10 {
                let push = |reduce| merge.upload(map, reduce, &merge.block(map, reduce, 0));
                connection.socket.write_all(&(0..4).flat_map(push).collect::<Vec<_>>()).unwrap();
                (0..4).for_each(|_| _ = receive_code(connection).unwrap());
            }
            reports.push(merge.finalize(connection).unwrap());
            rounds.fetch_add(1, Relaxed);
        }
        reports
    };
    let reports = thread::scope(|scope| {
        let pusher = scope.spawn(pushing);
        let taking_over = scope.spawn(|| {
            for _ in 0..6 {
                let before = rounds.load(Relaxed);
                wait_until("more merges", || rounds.load(Relaxed) > before + 1);
                let successor = faro.successor();
                assert!(std::mem::replace(&mut faro, successor).wait().success());
            }
        });
        let taken_over = taking_over.join();
        is_over.store(true, Relaxed);
        taken_over.and(pusher.join()).unwrap()
    });
    let (connection, mut partitions) = (&mut faro.connect(), 0);
    for (merge, report) in (0..).map(|shuffle| app.merge(shuffle, 0)).zip(&reports) {
        for (reduce, status) in report {
            merge.assert_holds(*reduce, &merge.fetch(connection, *reduce).unwrap(), status);
            partitions += 1;
        }
    }
    assert!(partitions >= 6 * 4);
    app.wait_for_files(3 * partitions);
}
