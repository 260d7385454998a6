//! What goes through io_uring, and that cached blocks stay on their loop.

use super::{APP, EXECUTOR};
use crate::support::{Faro, LEN_FOR_EACH_PATH, Launcher, Outputs};

const BLOCKS: usize = 24;

/// Fetches warm blocks from several disks, and returns by how much each metric rose meanwhile.
fn rises<const N: usize>(io: &str, block_bytes: usize, metrics: [&str; N]) -> [f64; N] {
    let faro = Launcher::default().disks(4).args(["--io", io]).start();
    let outputs = Outputs::write(faro.executor(APP, EXECUTOR), [[block_bytes]; BLOCKS]);
    let mut connection = faro.connect();
    outputs.assert_served(&mut connection);
    let read = |faro: &Faro, blocks: usize| {
        faro.wait_for_metric("faro_served_blocks_total", blocks as f64);
        metrics.map(|metric| faro.metric(metric))
    };
    let before = read(&faro, BLOCKS);
    let blocks = connection.fetch(&outputs.executor.column(0, 0..BLOCKS as i64, 0)).unwrap();
    assert!(blocks == outputs.maps.concat());
    let after = read(&faro, 2 * BLOCKS);
    std::array::from_fn(|at| after[at] - before[at])
}

const RING_BYTES: [&str; 3] = [
    r#"faro_ring_bytes_total{op="receive"}"#,
    r#"faro_ring_bytes_total{op="read"}"#,
    r#"faro_ring_bytes_total{op="send"}"#,
];

#[test]
fn small_blocks_are_asked_for_read_and_sent_through_the_ring() {
    let bytes = (BLOCKS * LEN_FOR_EACH_PATH[0]) as f64;
    let [received, read, sent] = rises("uring", LEN_FOR_EACH_PATH[0], RING_BYTES);
    // A read that has no company takes a plain call.
    assert!(received > 0.0 && read > bytes / 2.0 && sent > bytes, "{received} {read} {sent}");
}

#[test]
fn epoll_uses_no_ring() {
    assert_eq!(rises("epoll", LEN_FOR_EACH_PATH[0], RING_BYTES), [0.0; 3]);
}

#[test]
fn no_cached_block_makes_a_trip_to_a_lane() {
    for (io, block_bytes) in
        ["uring", "epoll"].into_iter().flat_map(|io| LEN_FOR_EACH_PATH.map(|len| (io, len)))
    {
        // A file that has lain unused for a sweep is closed, as can happen on a busy machine.
        let mut tries = (0..3).map(|_| rises(io, block_bytes, ["faro_disk_job_seconds_count"]));
        assert!(tries.any(|[jobs]| jobs == 0.0), "{block_bytes} bytes on {io}");
    }
}
