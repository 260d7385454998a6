//! What no fetch can name goes when its executor has ended, as with Spark's own service.

use std::path::PathBuf;

use faro::internals::wire::Message;

use super::evidence::{Idler, outlast_a_lease};
use super::{App, open_launcher, wait_for_entry};
use crate::operations::{has_dirs, run};
use crate::support::{ExecutorDirs, Faro, Launcher, Outputs, wait_until};

const SCRAPS: [&str; 6] = [
    "temp_local_0b1c7a52-6f0e-4d0a-9c43-5d8e2f1a7b90",
    "temp_shuffle_0b1c7a52-6f0e-4d0a-9c43-5d8e2f1a7b90",
    "broadcast_3_piece0",
    "taskresult_17",
    "shuffle_0_9_0.data.0b1c7a52-6f0e-4d0a-9c43-5d8e2f1a7b90",
    "shuffle_0_9_0.index.0b1c7a52-6f0e-4d0a-9c43-5d8e2f1a7b90",
];

fn spill(executor: &ExecutorDirs) -> Vec<PathBuf> {
    SCRAPS.iter().map(|name| executor.write(name, b"spilled")).collect()
}

#[track_caller]
fn wait_until_deleted(files: &[PathBuf]) {
    wait_until("the spills to go", || !files.iter().any(|file| file.exists()));
}

/// Starts these executors, and waits until faro has seen them all.
fn running<const N: usize>(faro: &Faro, app: App, ids: [&str; N]) -> [(Idler, ExecutorDirs); N] {
    let started = ids.map(|id| (Idler::executor(app, id), faro.executor(app.id, id)));
    // The look that finds the first witness may have begun before they registered.
    for witness in [App::unique(), App::unique()] {
        let _process = Idler::executor(witness, "1");
        faro.executor(witness.id, "1");
        wait_for_entry(faro, witness.id, "alive_by", "executor");
    }
    started
}

fn watchful() -> Launcher {
    Launcher::default().disks(2).args(["--expiry-interval", "100ms"])
}

#[test]
fn an_executors_spills_go_with_it_and_its_blocks_and_its_neighbours_spills_stay() {
    let (faro, app) = (watchful().start(), App::unique());
    let [(process, executor), (_same_app, longer_id)] = running(&faro, app, ["1", "11"]);
    let [(_other_app, same_id)] = running(&faro, App::unique(), ["1"]);
    let never_seen = faro.executor(app.id, "2");
    let outputs = Outputs::write(executor, [[100, 70_000]]);
    let checksums = outputs.executor.write("shuffle_0_0_0.checksum.ADLER32", &[0; 16]);
    outputs.executor.write("rdd_4_2", b"cached");
    let spills = spill(&outputs.executor);
    let kept = [longer_id, same_id, never_seen].map(|executor| spill(&executor)).concat();

    drop(process);
    wait_until_deleted(&spills);
    assert!(kept.iter().all(|file| file.exists()) && checksums.exists());
    outputs.assert_served(&mut faro.connect());
    let block_ids = ["rdd_4_2"].into_iter().collect();
    let cached = Message::OpenBlocks { app_id: app.id.into(), exec_id: "1".into(), block_ids };
    assert_eq!(faro.connect().fetch(&cached).unwrap(), [b"cached"]);
}

#[test]
fn an_executor_without_blocks_is_forgotten_unless_it_is_the_last() {
    let (faro, app) = (watchful().start(), App::unique());
    let [(first, forgotten), (second, last)] = running(&faro, app, ["1", "2"]);
    let spills = [spill(&forgotten), spill(&last)];
    drop(first);
    wait_until("its directories to go", || !has_dirs(&forgotten));
    assert!(spills[1].iter().all(|file| file.exists()));
    drop(second);
    wait_until_deleted(&spills[1]);
    wait_until("one executor to be left", || super::entry(&faro, app.id)["executors"] == 1);
    assert!(has_dirs(&last));
}

#[test]
fn spills_go_after_a_fence_and_after_a_takeover() {
    let (mut faro, app) = (watchful().start(), App::unique());
    let [(process, executor)] = running(&faro, app, ["1"]);
    let (outputs, root) = (Outputs::write(executor, [[100]]), faro.launcher.roots[0].clone());
    let (fenced, free): (Vec<_>, _) =
        spill(&outputs.executor).into_iter().partition(|file| file.starts_with(&root));
    assert!(!fenced.is_empty() && !free.is_empty());
    let successor = faro.successor();
    assert!(faro.wait().success());
    running(&successor, app, []);

    let fence =
        |undo| successor.control(serde_json::json!({"op": "fence", "dir": root, "undo": undo}));
    fence(false);
    drop(process);
    wait_until_deleted(&free);
    assert!(fenced.iter().all(|file| file.exists()));
    fence(true);
    wait_until_deleted(&fenced);
    outputs.assert_served(&mut successor.connect());
}

/// A script that starts an executor may have the same arguments.
#[test]
fn an_executor_runs_for_as_long_as_any_of_its_processes() {
    let (faro, app) = (open_launcher().start(), App::unique());
    let [(launcher, executor)] = running(&faro, app, ["1"]);
    let (process, spills) = (Idler::executor(app, "1"), spill(&executor));
    running(&faro, app, []);
    drop(launcher);
    outlast_a_lease(&faro, || {});
    assert!(spills.iter().all(|file| file.exists()));
    drop(process);
    wait_until_deleted(&spills);
}

#[test]
fn the_directory_that_a_killed_worker_made_goes_with_the_application() {
    let (faro, app) = (watchful().start(), App::unique());
    let homes = |uuid: char| {
        let home = format!("spark-1/executor-{}", uuid.to_string().repeat(36));
        Vec::from_iter(faro.launcher.roots.iter().map(|root| root.join(&home)))
    };
    let [(process, old), (_running, _)] = [("1", 'a'), ("2", 'b')].map(|(id, uuid)| {
        let executor = ExecutorDirs::create(app.id, id, &homes(uuid));
        let process = Idler::executor(app, id);
        faro.connect().register(&executor.registration).unwrap();
        (process, executor)
    });
    std::fs::create_dir(homes('a')[0].join("spark-jars")).unwrap();
    running(&faro, app, []);
    let spills = spill(&old);
    drop(process);
    wait_until_deleted(&spills);
    running(&faro, app, []);
    run(&faro, &["apps", "remove", app.id, "--force"]).expect(0, app.id);
    assert!(!homes('a').iter().chain(&homes('b')).any(|home| home.exists()));
}
