//! What goes through io_uring, by the ring's own counters.

use super::{APP, EXECUTOR};
use crate::support::{Faro, LEN_FOR_EACH_PATH, Launcher, Outputs};

const BLOCKS: usize = 24;

/// The share of warm blocks' bytes that each of the ring's operations moved, over several disks.
fn ring_shares(io: &str, block_bytes: usize) -> [f64; 3] {
    let faro = Launcher::default().disks(4).args(["--io", io]).start();
    let outputs = Outputs::write(faro.executor(APP, EXECUTOR), [[block_bytes]; BLOCKS]);
    let mut connection = faro.connect();
    outputs.assert_served(&mut connection);
    let counters = |faro: &Faro| {
        ["read", "splice", "send"]
            .map(|op| faro.metric(&format!("faro_ring_bytes_total{{op={op:?}}}")))
    };
    let before = counters(&faro);
    let blocks = connection.fetch(&outputs.executor.column(0, 0..BLOCKS as i64, 0)).unwrap();
    assert!(blocks == outputs.maps.concat());
    let after = counters(&faro);
    std::array::from_fn(|op| (after[op] - before[op]) / (BLOCKS * block_bytes) as f64)
}

// A busy machine can make a load look stuck, and its blocks then go round the ring. So these ask
// for most of the bytes, in one of a few tries.

#[test]
fn small_blocks_are_read_and_sent_by_the_ring() {
    let mut tries = (0..5).map(|_| ring_shares("uring", LEN_FOR_EACH_PATH[0]));
    assert!(tries.any(|[read, splice, send]| read > 0.9 && splice == 0.0 && send > 0.9));
}

#[test]
fn larger_blocks_are_spliced_by_the_ring() {
    let mut tries = (0..5).map(|_| ring_shares("uring", LEN_FOR_EACH_PATH[1]));
    assert!(tries.any(|[read, splice, _]| read < 0.1 && splice > 0.9));
}

#[test]
fn epoll_uses_no_ring() {
    for block_bytes in LEN_FOR_EACH_PATH {
        assert_eq!(ring_shares("epoll", block_bytes), [0.0; 3]);
    }
}
