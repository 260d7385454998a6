//! What open streams and cached indexes cost, by the kernel's count.

use std::fs;

use super::resident_bytes;
use crate::support::{ExecutorDirs, Faro, Launcher, RawConnection, wait_until};

const CACHE_SIZE: &str = "spark.shuffle.service.index.cache.size";

#[test]
fn blocks_that_are_opened_and_not_fetched_cost_a_few_bytes_and_no_descriptor() {
    const BLOCKS: i32 = 10_000;
    const STREAMS: u64 = 200;
    let faro = Faro::start();
    let (executor, mut connection) = (faro.executor("app", "1"), faro.connect());
    executor.write_map(0, 0, &vec!["x"; BLOCKS as usize]);
    let request = executor.blocks(0, 0, 0..BLOCKS);
    let (first, _) = connection.open(&request).unwrap();
    let (resident, descriptors) = (resident_bytes(&faro), faro.descriptors().len());

    for _ in 0..STREAMS {
        connection.open(&request).unwrap();
    }
    let each = (resident_bytes(&faro) - resident) / (STREAMS * BLOCKS as u64);
    assert!(each <= 32, "{each} bytes a block");
    assert!(faro.descriptors().len() <= descriptors);
    assert_eq!(faro.metric("faro_open_blocks"), (STREAMS + 1) as f64 * f64::from(BLOCKS));
    assert_eq!(connection.chunk(first, 0).unwrap(), b"x");
}

/// Gives map 0's files further names, which faro caches apart.
fn link_copies(executor: &ExecutorDirs, shuffle: i32, maps: i64) {
    for kind in ["index", "data"] {
        let path = |map| executor.path(&format!("shuffle_{shuffle}_{map}_0.{kind}"));
        let original = path(0);
        (1..maps).for_each(|map| fs::hard_link(&original, path(map)).unwrap());
    }
}

/// Fetches the last block of each copy.
fn fetch_from_copies(faro: &Faro, executor: &ExecutorDirs, blocks: &[&str], maps: i64) {
    executor.write_map(0, 0, blocks);
    link_copies(executor, 0, maps);
    let last = blocks.len() - 1;
    let fetched = faro.connect().fetch(&executor.column(0, 0..maps, last as i32)).unwrap();
    assert!(fetched == vec![blocks[last].as_bytes(); maps as usize]);
}

#[test]
fn indexes_for_170000_reducers_serve_within_any_budget() {
    let blocks = [vec![""; 169_999], vec!["last"]].concat();
    // The smaller budget could not hold a single one whole.
    for budget_mib in [1, 48] {
        let faro = Launcher::default().conf(CACHE_SIZE, &format!("{budget_mib}m")).start();
        let (executor, resident) = (faro.executor("app", "1"), resident_bytes(&faro));
        fetch_from_copies(&faro, &executor, &blocks, 72);
        let cached = faro.metric("faro_index_cache_bytes") as u64;
        assert!((1..=1 << 20).contains(&cached), "{cached} bytes for 72 entries");
        assert!(resident_bytes(&faro) < resident + ((budget_mib + 24) << 20));
    }
}

#[test]
fn indexes_of_many_sizes_keep_resident_memory_near_the_budget() {
    const BUDGET: u64 = 48 << 20;
    let faro = Launcher::default().disks(12).conf(CACHE_SIZE, "48m").start();
    let (executor, mut connection) = (faro.executor("app", "1"), faro.connect());
    let shuffles = [(8000, 1000), (300, 1000), (3000, 2000), (6000, 1000)];
    for (shuffle, (reducers, maps)) in (0..).zip(shuffles) {
        executor.write_map(shuffle, 0, &vec!["x"; reducers]);
        link_copies(&executor, shuffle, maps);
    }
    connection.fetch(&executor.column(1, 0..1000, 0)).unwrap();
    let resident = resident_bytes(&faro);
    for (shuffle, (_, maps)) in (0..).zip(shuffles).cycle().take(12) {
        connection.fetch(&executor.column(shuffle, 0..maps, 0)).unwrap();
    }
    assert!(faro.metric("faro_index_cache_bytes") as u64 > BUDGET * 3 / 4);
    wait_until("memory to settle", || resident_bytes(&faro) <= resident + BUDGET * 5 / 4);
}

#[test]
fn tiny_indexes_are_charged_for_their_bookkeeping() {
    const MAPS: i64 = 3000;
    let faro = Launcher::default().conf(CACHE_SIZE, "256k").start();
    let executor = faro.executor("app", "1");
    fetch_from_copies(&faro, &executor, &["only"], MAPS);
    // By their 16 bytes alone, all of them would fit five times over.
    let cached = faro.metric("faro_index_cache_bytes") as u64;
    assert!((128 << 10..=256 << 10).contains(&cached), "{cached} bytes");
    faro.connect().fetch(&executor.column(0, 0..MAPS, 0)).unwrap();
    assert!(faro.metric("faro_index_cache_loads_total") > 1.5 * MAPS as f64);
}

#[test]
fn concurrent_misses_load_an_index_once() {
    let faro = Launcher::default().args(["--threads", "8"]).start();
    let executor = faro.executor("app", "1");
    executor.write_map(0, 0, &vec!["x"; 8000]);
    let mut connections = Vec::from_iter((0..50).map(|_| faro.connect()));
    let ask = |(reducer, connection): (i32, &mut RawConnection)| {
        connection.request_all(&executor.blocks(0, 0, [reducer * 100]))
    };
    let streams = Vec::from_iter((0..).zip(&mut connections).map(ask));
    for (connection, stream) in connections.iter_mut().zip(streams) {
        assert_eq!(connection.receive_all(stream).unwrap(), [b"x"]);
    }
    assert_eq!(faro.metric("faro_index_cache_loads_total"), 1.0);
}
