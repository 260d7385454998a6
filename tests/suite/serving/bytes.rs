//! Served bytes are the bytes that a plain read gives, on every path.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;

use faro::client::BlockId;
use futures_util::future::try_join_all;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::TestRunner;

use super::{APP, EXECUTOR, TRANSFERS, block, client, refusal};
use crate::support::{ExecutorDirs, Faro, Launcher, random_bytes, seeded};

const PARTITIONS: i32 = 12;
/// The longest block of each map: around a header, a page, and each threshold between paths.
const SCALES: [usize; 6] = [40, 5000, 30_000, 150_000, 700_000, 1_300_000];

fn write_maps(executor: &ExecutorDirs) {
    let mut random = fastrand::Rng::with_seed(1);
    for (map, scale) in (0..).zip(SCALES) {
        let mut block = || match random.u8(..8) {
            0 => Vec::new(),
            1 => random_bytes(random.u64(..), random.usize(..scale).next_multiple_of(4096)),
            _ => random_bytes(random.u64(..), random.usize(..scale)),
        };
        executor.write_map(0, map, &Vec::from_iter((0..PARTITIONS).map(|_| block())));
    }
}

fn plain_read(executor: &ExecutorDirs, block: BlockId) -> Vec<u8> {
    let (map, start, end) = match block {
        BlockId::Shuffle { map_id, reduce_id, .. } => (map_id, reduce_id, reduce_id + 1),
        BlockId::ShuffleBatch { map_id, start, end, .. } => (map_id, start, end),
        _ => unreachable!(),
    };
    let index = fs::read(executor.path(&format!("shuffle_0_{map}_0.index"))).unwrap();
    let offset = |n: i32| u64::from_be_bytes(index.as_chunks().0[n as usize]);
    let mut bytes = vec![0; (offset(end) - offset(start)) as usize];
    let data = File::open(executor.path(&format!("shuffle_0_{map}_0.data"))).unwrap();
    data.read_exact_at(&mut bytes, offset(start)).unwrap();
    bytes
}

/// Blocks, whether in stream mode, and whether by the old protocol.
fn fetch() -> impl Strategy<Value = (Vec<BlockId>, bool, bool)> {
    let ranges =
        (1..=SCALES.len() as i64).prop_flat_map(|maps| vec((0..maps, 0..PARTITIONS, 0..4), 1..8));
    (ranges, any::<[bool; 3]>()).prop_map(|(ranges, [batch, stream_mode, old_protocol])| {
        let blocks = ranges.into_iter().flat_map(|(map_id, start, len)| {
            let (shuffle_id, end) = (0, PARTITIONS.min(start + len));
            let single = |reduce_id| BlockId::Shuffle { shuffle_id, map_id, reduce_id };
            match batch {
                true => vec![BlockId::ShuffleBatch { shuffle_id, map_id, start, end }],
                false => (start..end).map(single).collect(),
            }
        });
        (blocks.collect(), stream_mode, old_protocol)
    })
}

/// Returns the paths that served any bytes.
fn compare_random_ranges(transfer: &str) -> Vec<&'static str> {
    let faro = Launcher::default().disks(3).args(["--transfer", transfer]).start();
    let executor = faro.executor(APP, EXECUTOR);
    write_maps(&executor);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let client = client(&faro);
    let compare = |fetches: Vec<(Vec<BlockId>, bool, bool)>| {
        let started = fetches.iter().map(|(blocks, stream_mode, old_protocol)| {
            let fetch = client.fetch(EXECUTOR, blocks.clone());
            fetch.stream_mode(*stream_mode).old_protocol(*old_protocol).collect()
        });
        let served = runtime.block_on(try_join_all(started))?.concat();
        for (&block, served) in fetches.iter().flat_map(|fetch| &fetch.0).zip(served) {
            prop_assert!(served == plain_read(&executor, block), "{block} differs");
        }
        Ok(())
    };
    TestRunner::new(seeded(64)).run(&vec(fetch(), 1..5), compare).unwrap();
    faro.wait_for_metric("faro_open_streams", 0.0);
    let served = |path: &&str| faro.metric(&format!("faro_served_bytes_total{{path=\"{path}\"}}"));
    ["gather", "splice", "sendfile"].into_iter().filter(|path| served(path) > 0.0).collect()
}

#[test]
fn random_ranges_by_the_chosen_path() {
    assert_eq!(compare_random_ranges("auto"), ["gather", "splice", "sendfile"]);
}

#[test]
fn random_ranges_by_splice() {
    assert_eq!(compare_random_ranges("splice"), ["splice"]);
}

#[test]
fn random_ranges_by_copy() {
    assert_eq!(compare_random_ranges("copy"), ["gather"]);
}

#[tokio::test]
async fn a_fetch_of_very_many_tiny_blocks_keeps_their_order() {
    const BLOCKS: i32 = 110_000;
    let faro = Faro::start();
    let bodies: Vec<_> = (0..BLOCKS).map(i32::to_be_bytes).collect();
    faro.executor(APP, EXECUTOR).write_map(0, 0, &bodies);
    let blocks =
        (0..BLOCKS).map(|reduce_id| BlockId::Shuffle { shuffle_id: 0, map_id: 0, reduce_id });
    assert!(client(&faro).fetch(EXECUTOR, blocks).collect().await.unwrap() == bodies);
}

#[tokio::test]
async fn rdd_blocks_are_whole_files() {
    for transfer in TRANSFERS {
        let faro = Launcher::default().disks(2).args(["--transfer", transfer]).start();
        let executor = faro.executor(APP, EXECUTOR);
        let names = ["rdd_4_0", "rdd_9_11", "rdd_4_1", "rdd_4_2"];
        let bodies = [10, 2_000_001, 0, 70_000].map(|len| random_bytes(len as u64, len));
        for (name, body) in names.iter().zip(&bodies) {
            executor.write(name, body);
        }
        for stream_mode in [false, true] {
            let fetch = client(&faro).fetch(EXECUTOR, names.map(block)).stream_mode(stream_mode);
            assert!(fetch.collect().await.unwrap() == bodies);
        }
    }
}

#[tokio::test]
async fn a_block_over_two_gibibytes_streams_and_is_refused_as_a_chunk() {
    const LEN: u64 = (1 << 31) + 4097;
    const MARKS: [u64; 5] = [0, 1 << 30, (1 << 31) - 1, 1 << 31, LEN - 1];
    let faro = Faro::start();
    let executor = faro.executor(APP, EXECUTOR);
    // Sparse, and so far into its file that no offset fits 32 bits.
    let start = (1 << 32) + 5;
    let data = File::create(executor.path("shuffle_0_0_0.data")).unwrap();
    MARKS.iter().for_each(|mark| data.write_all_at(b"x", start + mark).unwrap());
    data.write_all_at(b"after", start + LEN).unwrap();
    let index = [0, start, start + LEN, start + LEN + 5].map(u64::to_be_bytes);
    executor.write("shuffle_0_0_0.index", index.as_flattened());
    let client = client(&faro);

    let error = refusal(client.fetch(EXECUTOR, [block("shuffle_0_0_1")]).collect().await);
    assert!(error.contains("maxRemoteBlockSizeFetchToMem"), "{error}");

    let mut fetch = client.fetch(EXECUTOR, [block("shuffle_0_0_1")]).stream_mode(true);
    let mut received = 0;
    while let Some(piece) = fetch.next().await.unwrap() {
        let range = received..received + piece.bytes.len() as u64;
        let mut expected = vec![0; piece.bytes.len()];
        for mark in MARKS.iter().filter(|mark| range.contains(mark)) {
            expected[(mark - received) as usize] = b'x';
        }
        assert!(piece.bytes == expected, "{range:?} differs");
        received = range.end;
    }
    assert_eq!(received, LEN);
    assert!(faro.proc_status("VmHWM") < 256 << 10, "the block was held in memory");
    assert_eq!(
        client.fetch(EXECUTOR, [block("shuffle_0_0_2")]).collect().await.unwrap(),
        [b"after"]
    );
}
