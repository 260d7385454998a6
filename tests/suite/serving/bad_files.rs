//! Files that are replaced, damaged, shrinking, or not files at all.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::symlink;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

use faro::internals::wire::Frame;
use nix::sys::stat::Mode;
use nix::unistd::mkfifo;

use super::{APP, EXECUTOR, TRANSFERS};
use crate::support::{Faro, Launcher, random_bytes, side_by_side, wait_until};

fn truncate(path: &Path, len: u64) {
    File::options().write(true).open(path).unwrap().set_len(len).unwrap();
}

fn each_transfer(test: impl Fn(Faro) + Sync) {
    side_by_side(TRANSFERS, |way| test(Launcher::default().args(["--transfer", way]).start()));
}

#[test]
fn a_replaced_output_is_served_with_its_own_index() {
    each_transfer(|faro| {
        let (executor, mut connection) = (faro.executor(APP, EXECUTOR), faro.connect());
        // The same length each time, in quick succession, and with inode numbers free for reuse.
        for output in [["aaaa", "bbbb"], ["cc", "dddddd"], ["eeeeeee", "f"]].iter().cycle().take(30)
        {
            executor.write_map(0, 0, output);
            assert_eq!(
                connection.fetch(&executor.blocks(0, 0, [1])).unwrap(),
                [output[1].as_bytes()]
            );
        }
    });
}

#[test]
fn a_data_file_shorter_than_its_index_is_a_failure_reply() {
    each_transfer(|faro| {
        let (executor, mut connection) = (faro.executor(APP, EXECUTOR), faro.connect());
        let blocks = [random_bytes(1, 300_000), random_bytes(2, 300_000)];
        executor.write_map(0, 9, &["intact"]);
        for (map, was_cached) in [(0, false), (1, true)] {
            let data = executor.write_map(0, map, &blocks);
            if was_cached {
                assert!(connection.fetch(&executor.blocks(0, map, [0, 1])).unwrap() == blocks);
            }
            truncate(&data, 400_000);
            let error = connection.fetch(&executor.blocks(0, map, [1])).unwrap_err();
            assert!(error.contains("600000") && error.contains("400000"), "{error}");
            assert_eq!(connection.fetch(&executor.blocks(0, 9, [0])).unwrap(), [b"intact"]);
        }
    });
}

#[test]
fn a_file_that_shrinks_after_the_header_closes_the_connection() {
    // Far more than the sockets and faro can hold, so the end is unread when it goes.
    let block = random_bytes(3, 1 << 20).repeat(64);
    let kept = block.len() - (8 << 20);
    each_transfer(|faro| {
        let (executor, mut connection) = (faro.executor(APP, EXECUTOR), faro.connect());
        let data = executor.write_map(0, 0, &[&block]);
        let (stream, _) = connection.open(&executor.blocks(0, 0, [0])).unwrap();
        connection.request_chunk(stream, 0);
        assert!(matches!(connection.receive_header().unwrap(), Frame::ChunkFetchSuccess { .. }));
        truncate(&data, kept as u64);

        let mut received = Vec::new();
        if let Err(error) = connection.read_to_end(&mut received) {
            assert_eq!(error.kind(), io::ErrorKind::ConnectionReset);
        }
        assert!(block[..kept].starts_with(&received), "{} bytes, some wrong", received.len());
        for gauge in ["faro_open_streams", "faro_pipes_in_use"] {
            faro.wait_for_metric(gauge, 0.0);
        }
    });
}

#[test]
fn a_damaged_index_is_a_failure_reply() {
    let faro = Faro::start();
    let (executor, mut connection) = (faro.executor(APP, EXECUTOR), faro.connect());
    let index = |offsets: &[i64]| offsets.iter().flat_map(|offset| offset.to_be_bytes()).collect();
    let damaged: [Vec<u8>; 6] = [
        Vec::new(),
        vec![0; 21],
        index(&[0, 9, 8]),
        index(&[0, -4, 8]),
        index(&[0, i64::MAX, 8]),
        index(&[0, 2, 4]),
    ];
    for (map, index) in (0..).zip(damaged) {
        executor.write_map(0, map, &["aaaa", "bbbb"]);
        executor.write(&format!("shuffle_0_{map}_0.index"), &index);
        let error = connection.fetch(&executor.blocks(0, map, [0, 1])).unwrap_err();
        assert!(error.contains("is damaged"), "{index:?}: {error}");
    }
}

#[test]
fn pages_of_zeros_in_a_wide_index_are_a_failure_reply() {
    const PAGE_ENTRIES: usize = 512;
    let faro = Faro::start();
    let (executor, mut connection) = (faro.executor(APP, EXECUTOR), faro.connect());
    for (map, pages) in (0..).zip([3..4, 2..5]) {
        executor.write_map(0, map, &vec!["x"; 20_000]);
        let name = format!("shuffle_0_{map}_0.index");
        let mut index = fs::read(executor.path(&name)).unwrap();
        let zeroed = pages.start * PAGE_ENTRIES..pages.end * PAGE_ENTRIES;
        index[8 * zeroed.start..8 * zeroed.end].fill(0);
        executor.write(&name, &index);
        for reduce in [zeroed.start - 1, zeroed.start, zeroed.end - 2, zeroed.end - 1] {
            let error = connection.fetch(&executor.blocks(0, map, [reduce as i32])).unwrap_err();
            assert!(error.contains("is damaged"), "{pages:?}, {reduce}: {error}");
        }
    }
}

#[test]
fn only_regular_files_beneath_the_directory_are_opened() {
    let faro = Faro::start();
    let outside = faro.launcher.scratch().join("outside");
    let plant_link = |path: &Path| {
        fs::rename(path, &outside).unwrap();
        symlink(&outside, path).unwrap();
    };
    let plants: [&dyn Fn(&Path); 5] = [
        &plant_link,
        &|file| plant_link(file.parent().unwrap()),
        &|file| plant_link(file.parent().unwrap().parent().unwrap()),
        &|file| fs::remove_file(file).map(|()| mkfifo(file, Mode::S_IRWXU).unwrap()).unwrap(),
        &|file| fs::remove_file(file).and_then(|()| fs::create_dir(file)).unwrap(),
    ];
    let mut connection = faro.connect();
    for (number, plant) in plants.iter().enumerate() {
        for name in ["shuffle_0_0_0.data", "shuffle_0_0_0.index"] {
            let executor = faro.executor(APP, &format!("{number}-{name}"));
            executor.write_map(0, 0, &["private"]);
            plant(&executor.path(name));
            let error = connection.fetch(&executor.blocks(0, 0, [0])).unwrap_err();
            assert!(error.contains("not a regular file"), "plant {number} at {name}: {error}");
            let _ = fs::remove_dir_all(&outside).or_else(|_| fs::remove_file(&outside));
        }
    }
}

#[test]
fn a_directory_that_is_swapped_is_served_from_its_new_files() {
    let faro = Faro::start();
    let (executor, mut connection) = (faro.executor(APP, EXECUTOR), faro.connect());
    executor.write_map(0, 0, &["old"]);
    let mut fetch = || connection.fetch(&executor.blocks(0, 0, [0])).unwrap();
    assert_eq!(fetch(), [b"old"]);
    let dir = Path::new(&executor.registration.local_dirs[0]);
    fs::rename(dir, dir.with_extension("away")).unwrap();
    executor.write_map(0, 0, &["new"]);
    // These fetches keep the old file in use.
    wait_until("the new bytes", || fetch() == [b"new"]);
}

#[test]
fn the_index_of_a_swapped_directory_is_not_used_on_the_old_data() {
    let faro = Launcher::default().conf("spark.shuffle.service.index.cache.size", "1k").start();
    let (executor, mut connection) = (faro.executor(APP, EXECUTOR), faro.connect());
    executor.write_map(0, 0, &["a", "bbb"]);
    let mut fetch = || connection.fetch(&executor.blocks(0, 0, [0])).unwrap().concat();
    assert_eq!(fetch(), b"a");
    let dir = Path::new(&executor.registration.local_dirs[0]);
    fs::rename(dir, dir.with_extension("away")).unwrap();
    executor.write_map(0, 0, &["ccc", "d"]);
    wait_until("the new bytes", || {
        let fetched = fetch();
        assert!(fetched == b"a" || fetched == b"ccc", "{fetched:?}");
        fetched == b"ccc"
    });
}

#[test]
fn an_output_that_is_being_replaced_holds_up_no_other_block() {
    let faro = Faro::start();
    let (executor, mut connection) = (faro.executor(APP, EXECUTOR), faro.connect());
    executor.write_map(0, 0, &["unsettled"]);
    executor.write_map(0, 1, &["settled"]);
    assert_eq!(connection.fetch(&executor.blocks(0, 1, [0])).unwrap(), [b"settled"]);
    let index = executor.path("shuffle_0_0_0.index");
    let entries = fs::read(&index).unwrap();
    let is_done = AtomicBool::new(false);
    let rewrite = || _ = executor.write("shuffle_0_0_0.index", &entries);
    rewrite();
    let stream = thread::scope(|scope| {
        scope.spawn(|| wait_until("the other block", || (rewrite(), is_done.load(Relaxed)).1));
        let (stream, _) = connection.request_all(&executor.column(0, 0..2, 0));
        let settled = connection.receive_chunk(stream, 1);
        is_done.store(true, Relaxed);
        assert_eq!(settled.unwrap(), b"settled");
        stream
    });
    assert_eq!(connection.receive_chunk(stream, 0).unwrap(), b"unsettled");
}
