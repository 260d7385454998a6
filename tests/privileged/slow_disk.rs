//! Applications share a disk that is the bottleneck, however many connections each brings.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use crate::fuse::FaultyDisk;
use crate::support::{Launcher, Outputs, RawConnection};

const BLOCK_BYTES: usize = 256 << 10;
/// Blocks served to both applications before the count starts, and when it ends.
const SETTLED: usize = 300;
const END: usize = 600;

/// Always has its next blocks requested, as a reducer does. Returns how many it got that count.
fn reduce(outputs: &Outputs, mut connection: RawConnection, served: &AtomicUsize) -> usize {
    let (stream, count) = connection.request_all(&outputs.executor.blocks(0, 0, [0; END]));
    let mut counted = 0;
    for chunk in 0..count {
        let Ok((_, block)) = connection.try_receive() else { break };
        assert!(block == outputs.maps[0][0], "chunk {chunk} of {stream} differs");
        match served.fetch_add(1, Relaxed) {
            ..SETTLED => {}
            SETTLED..END => counted += 1,
            END.. => break,
        }
    }
    counted
}

#[test]
fn one_connection_gets_its_share_against_a_hundred() {
    // With many loops, the larger application could have many reads queued at the disk.
    for threads in ["1", "16"] {
        let launcher = Launcher::default().args(["--threads", threads, "--transfer", "copy"]);
        let [small, large] = ["small", "large"]
            .map(|app| Outputs::write(launcher.executor(app, "1"), [[BLOCK_BYTES]]));
        let disk = FaultyDisk::uncached_over(&launcher.roots[0]);
        disk.set_read_time(Duration::from_millis(2));
        let mut faro = launcher.start();
        for outputs in [&small, &large] {
            faro.connect().register(&outputs.executor.registration).unwrap();
        }

        let served = AtomicUsize::new(0);
        let share = thread::scope(|scope| {
            for _ in 0..100 {
                let (connection, large, served) = (faro.connect(), &large, &served);
                scope.spawn(move || reduce(large, connection, served));
            }
            let share = reduce(&small, faro.connect(), &served) as f64 / (END - SETTLED) as f64;
            faro.kill();
            share
        });
        assert!(share >= 0.35, "{share} with {threads} loops");
    }
}
