//! The store's file: its format, and how much of it survives damage.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use faro::internals::state::{Change, ExecutorRecord, FenceRecord, SecretRecord, Store};
use faro::internals::wire::RegisterExecutor;

use crate::support::{Launcher, random_bytes};

const PAGE: usize = 4096;

fn registration(n: usize) -> RegisterExecutor {
    RegisterExecutor {
        app_id: format!("app-{}", n / 100),
        exec_id: n.to_string(),
        local_dirs: (0..2).map(|disk| format!("/mnt/disk{disk}/blockmgr-{n}")).collect(),
        sub_dirs_per_local_dir: 64,
        shuffle_manager: "org.apache.spark.shuffle.sort.SortShuffleManager".into(),
    }
}

fn put(n: usize) -> Change {
    Change::put(&ExecutorRecord::from(&registration(n)))
}

/// Opens the store as a start does, makes changes and closes it. Returns what it held before.
pub fn reopen(
    dir: &Path,
    changes: impl IntoIterator<Item = Change>,
) -> (Vec<Change>, Option<String>) {
    let mut records = Vec::new();
    let store = Store::load(dir, |record| records.push(record)).unwrap();
    let degraded = store.degraded();
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
        store.resume();
        store.save(|| changes.into_iter().collect()).await.unwrap();
        store.pause().await;
    });
    store.close();
    (records, degraded)
}

/// The numbers of the executors, each checked to be exactly what was written.
fn numbers(records: &[Change]) -> BTreeSet<usize> {
    let number = |record: &Change| {
        let read = RegisterExecutor::from(record.puts::<ExecutorRecord>().unwrap());
        let n = read.exec_id.parse().unwrap();
        assert_eq!(read, registration(n));
        n
    };
    records.iter().map(number).collect()
}

#[test]
fn the_first_format_opens_whole() {
    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join("state.db"), include_bytes!("../../fixtures/state-1.db")).unwrap();
    for _ in ["as it was written", "as this release left it"] {
        let (records, degraded) = reopen(dir.path(), []);
        assert_eq!((records.len(), degraded), (4, None));
        assert_eq!(numbers(&records[..2]), [1, 2].into());
        let SecretRecord { app, secret } = records[2].puts().unwrap();
        assert_eq!((&*app, &*secret), ("app-0", "not a real secret"));
        assert_eq!(records[3].puts::<FenceRecord>().unwrap().dir, Path::new("/mnt/disk1"));
    }
}

#[test]
fn damage_costs_only_the_records_that_it_touches() {
    let intact = tempfile::tempdir().unwrap();
    reopen(intact.path(), (0..1000).map(put));
    let bytes = fs::read(intact.path().join("state.db")).unwrap();
    let offset_of = |n| {
        let text = format!("disk0/blockmgr-{n}\"");
        bytes.windows(text.len()).position(|window| window == text.as_bytes()).unwrap()
    };
    let without_pages_of = |executors: &[usize]| {
        let mut bytes = bytes.clone();
        for start in executors.iter().map(|n| offset_of(*n) / PAGE * PAGE) {
            bytes[start..start + PAGE].copy_from_slice(&random_bytes(start as u64, PAGE));
        }
        bytes
    };
    let mut flipped = bytes.clone();
    flipped[offset_of(500)] ^= 1;
    // A page holds about twenty.
    let cases = [
        (flipped, 999),
        (without_pages_of(&[500]), 970),
        (without_pages_of(&[0, 300, 700, 999]), 880),
        (bytes[..offset_of(600)].to_vec(), 570),
    ];
    for (damaged, at_least) in cases {
        let dir = tempfile::tempdir().unwrap();
        fs::write(dir.path().join("state.db"), &damaged).unwrap();
        let (records, degraded) = reopen(dir.path(), [put(5000)]);
        let mut salvaged = numbers(&records);
        assert!((at_least..1000).contains(&salvaged.len()), "{} < {at_least}", salvaged.len());
        assert!(degraded.is_some());
        assert!(fs::read(dir.path().join("state.damaged-1.db")).unwrap() == damaged);

        salvaged.insert(5000);
        let (records, degraded) = reopen(dir.path(), []);
        assert_eq!((numbers(&records), degraded), (salvaged, None));
    }
}

#[test]
fn random_damage_never_yields_a_wrong_record() {
    let intact = tempfile::tempdir().unwrap();
    reopen(intact.path(), (0..100).map(put));
    let bytes = fs::read(intact.path().join("state.db")).unwrap();
    for seed in 0..100 {
        let (mut rng, mut damaged) = (fastrand::Rng::with_seed(seed), bytes.clone());
        for _ in 0..rng.usize(1..8) {
            // Mostly the heads of pages, where the structure is.
            let within = if rng.bool() { 32 } else { PAGE };
            damaged[rng.usize(..bytes.len() / PAGE) * PAGE + rng.usize(..within)] = rng.u8(..);
        }
        let dir = tempfile::tempdir().unwrap();
        fs::write(dir.path().join("state.db"), damaged).unwrap();
        let mut records = Vec::new();
        let store = Store::load(dir.path(), |record| records.push(record));
        store.unwrap_or_else(|error| panic!("seed {seed}: {error}")).close();
        assert!(numbers(&records).iter().all(|n| *n < 100), "seed {seed}");
    }
}

#[test]
fn removing_an_application_leaves_no_trace_of_its_secret() {
    let dir = tempfile::tempdir().unwrap();
    let secret = |app: &str| Change::put(&SecretRecord { app: app.into(), secret: "hush!".into() });
    let fence = Change::put(&FenceRecord { dir: "/mnt/disk0".into() });
    let unwritten = [Change::KeepInMemory { app: "app-2".into() }, secret("app-2"), put(200)];
    reopen(dir.path(), [put(1), put(100), secret("app-0"), secret(""), fence.clone()]);
    let ended = ["app-0", ""].map(|app| Change::RemoveApp { app: app.into() });
    reopen(dir.path(), ended.into_iter().chain(unwritten));

    assert!(reopen(dir.path(), []).0 == [put(100), fence]);
    for file in fs::read_dir(dir.path()).unwrap() {
        let bytes = fs::read(file.unwrap().path()).unwrap();
        assert!(!bytes.windows(5).any(|window| window == b"hush!"));
    }
}

/// `tools/soak.py restart` has 100,000.
#[test]
fn starts_with_ten_thousand_registrations() {
    let launcher = Launcher::default().root("/mnt/disk0").root("/mnt/disk1");
    fs::create_dir(&launcher.state_dir).unwrap();
    reopen(&launcher.state_dir, (0..10_000).map(put));
    assert_eq!(launcher.start().metric("faro_executors"), 10_000.0);
}
