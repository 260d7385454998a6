//! Files whose names or times change while their bytes stay.

use std::cell::Cell;
use std::fs::{self, File, Permissions};
use std::io::Read;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use faro::internals::limits::STALL_PATIENCE;
use faro::internals::shuffle::{
    Block, Locator, Lookup, ReadError, Settling, Shuffle, ShuffleOptions,
};
use faro::internals::wire::Frame;

use super::{APP, EXECUTOR, TRANSFERS};
use crate::support::{ExecutorDirs, Faro, Launcher, random_bytes, wait_until};

const INDEX: &str = "shuffle_0_0_0.index";

fn chmod(path: &Path) {
    fs::set_permissions(path, Permissions::from_mode(0o644)).unwrap();
}

fn touch(path: &Path) {
    File::open(path).unwrap().set_modified(SystemTime::now()).unwrap();
}

fn link(path: &Path) {
    fs::hard_link(path, path.with_extension("link")).unwrap();
    fs::remove_file(path.with_extension("link")).unwrap();
}

#[test]
fn maps_whose_times_never_come_to_rest_are_served() {
    let faro = Faro::start();
    let (executor, changes) = (faro.executor(APP, EXECUTOR), [chmod, touch, link, touch]);
    (0..3).for_each(|map| _ = executor.write_map(0, map, &["first", "second"]));
    // An index that is too wide to be cached whole.
    executor.write_map(0, 3, &["second"; 10_000]);
    let change_all = || {
        for kind in ["index", "data"] {
            thread::sleep(Duration::from_millis(100));
            for (map, change) in changes.iter().enumerate() {
                change(&executor.path(&format!("shuffle_0_{map}_0.{kind}")));
            }
        }
    };
    change_all();
    let is_served = AtomicBool::new(false);
    thread::scope(|scope| {
        scope.spawn(|| wait_until("the blocks", || (change_all(), is_served.load(Relaxed)).1));
        let fetched = faro.connect().fetch(&executor.column(0, 0..4, 1));
        is_served.store(true, Relaxed);
        assert_eq!(fetched.unwrap(), [b"second"; 4]);
    });
}

thread_local! {
    static NOW: Cell<(SystemTime, Instant)> = Cell::new((UNIX_EPOCH, Instant::now()));
}

#[test]
fn no_change_of_times_pairs_a_new_index_with_old_data() {
    let launcher = Launcher::default();
    let options = ShuffleOptions { roots: launcher.roots.clone(), index_cache_bytes: 0 };
    let (clock, steady_clock) = (|| NOW.get().0, || NOW.get().1);
    let shuffle =
        Shuffle::with_settling(options, Settling { clock, steady_clock, ..Settling::default() });
    let dirs = ExecutorDirs::create(APP, EXECUTOR, &launcher.roots);
    let data = dirs.write_map(0, 0, &["a", "bbb"]);
    File::open(&data).unwrap().set_modified(UNIX_EPOCH).unwrap();
    let executor = shuffle.registry.register(dirs.registration.clone()).unwrap();
    // Each look comes 100 ms after a `chmod` of the data, and `millis` after the look before it.
    let look = |millis| {
        chmod(&data);
        let [fresh, later] = [100, millis].map(Duration::from_millis);
        NOW.set((SystemTime::now() + fresh, NOW.get().1 + later));
        let (block, mut lookup) =
            (Block::Map { shuffle_id: 0, map_id: 0, start: 0, end: 1 }, Lookup::Fresh);
        match Locator::new(&shuffle, lookup.disk(&executor, block)).locate(
            &executor,
            block,
            &mut lookup,
        ) {
            Err(ReadError::Unsettled) => None,
            located => Some(located.unwrap().unwrap().range),
        }
    };
    assert_eq!([0, 999, 1].map(look), [None, None, Some(0..1)]);
    let index = |middle| [0, middle, 4].map(u64::to_be_bytes).concat();
    dirs.write(INDEX, &index(3));
    assert_eq!([500, 999, 1].map(look), [None, None, Some(0..3)]);
    // In place, which keeps the inode.
    fs::write(dirs.path(INDEX), index(2)).unwrap();
    File::open(dirs.path(INDEX))
        .unwrap()
        .set_modified(UNIX_EPOCH + Duration::from_secs(9))
        .unwrap();
    assert_eq!([500, 999, 1].map(look), [None, None, Some(0..2)]);
    // The same file may have been away for as long as nobody looked.
    let changed = || fs::metadata(dirs.path(INDEX)).unwrap().ctime_nsec();
    let before = changed();
    wait_until("a new change time", || (link(&dirs.path(INDEX)), changed() != before).1);
    assert_eq!([5000, 999, 1].map(look), [None, None, Some(0..2)]);
}

#[test]
fn a_block_that_has_begun_is_finished_whatever_becomes_of_its_name() {
    // Far more than the sockets and faro can hold.
    let block = random_bytes(1, 1 << 20).repeat(16);
    let changes: [fn(&Path); 3] = [
        |path| fs::remove_file(path).unwrap(),
        |path| fs::rename(path, path.with_extension("away")).unwrap(),
        |path| fs::remove_file(path).and_then(|()| fs::write(path, "another")).unwrap(),
    ];
    let faros =
        TRANSFERS.map(|transfer| Launcher::default().args(["--transfer", transfer]).start());
    let mut readers = Vec::new();
    for (faro, (map, change)) in faros.iter().flat_map(|f| (0..).zip(changes).map(move |c| (f, c)))
    {
        let (executor, mut connection) = (faro.executor(APP, &map.to_string()), faro.connect());
        let data = executor.write_map(0, map, &[&block]);
        connection.request_all(&executor.blocks(0, map, [0]));
        assert!(matches!(connection.receive_header().unwrap(), Frame::ChunkFetchSuccess { .. }));
        change(&data);
        readers.push(connection);
    }
    // Long enough for faro to take back what it has prepared.
    thread::sleep(STALL_PATIENCE * 3 / 2);
    for connection in &mut readers {
        let mut received = vec![0; block.len()];
        connection.read_exact(&mut received).unwrap();
        assert!(received == block);
    }
}
