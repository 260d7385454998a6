//! A cold shuffle on ext4, with the reads that its device counts.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use nix::sys::stat::{major, minor};

use crate::mounts::{Mount, make_ext4};
use crate::support::{Launcher, Outputs};

const MAPS: usize = 4;
const REDUCERS: usize = 200;

fn device_reads(dir: &Path) -> usize {
    let device = fs::metadata(dir).unwrap().dev();
    let stat = format!("/sys/dev/block/{}:{}/stat", major(device), minor(device));
    let stat = fs::read_to_string(stat).unwrap();
    // Those that were done, and those that were merged into them.
    stat.split_whitespace().take(2).map(|count| count.parse::<usize>().unwrap()).sum()
}

/// The device's reads for a wave of reducers, and the bytes read ahead and used.
fn read_cold(flags: &[&str]) -> (usize, [f64; 2]) {
    let launcher = Launcher::default().args(flags);
    let outputs = Outputs::write(launcher.executor("app", "1"), [[9000; REDUCERS]; MAPS]);
    let (root, image) = (&launcher.roots[0], launcher.scratch().join("image"));
    make_ext4(&image, root);
    let _mount = Mount::ext4(&image, "ro,noload", root);
    let faro = launcher.start();
    let mut connection = faro.connect();
    connection.register(&outputs.executor.registration).unwrap();

    let (before, mut reducers) = (device_reads(root), Vec::from_iter(0..REDUCERS));
    fastrand::Rng::with_seed(1).shuffle(&mut reducers);
    for reducer in reducers {
        let request = outputs.executor.column(0, 0..MAPS as i64, reducer as i32);
        let blocks = connection.fetch(&request).unwrap();
        assert!(blocks.iter().eq(outputs.maps.iter().map(|map| &map[reducer])));
    }
    assert!(faro.metric("faro_disk_misses_total") > 0.0);
    let ahead = ["faro_disk_read_ahead_bytes_total", "faro_disk_read_ahead_used_bytes_total"];
    (device_reads(root) - before, ahead.map(|name| faro.metric(name)))
}

#[test]
fn a_wave_of_reducers_shares_reads_unless_the_flag_forbids_it() {
    let (reads, [ahead, used]) = read_cold(&[]);
    assert!(reads < MAPS * REDUCERS / 5, "{reads} reads");
    assert!(used > 0.8 * ahead && used <= ahead, "{used} of {ahead} bytes were used");

    let (reads, ahead) = read_cold(&["--no-read-ahead"]);
    assert!(reads > MAPS * REDUCERS / 3, "{reads} reads");
    assert_eq!(ahead, [0.0; 2]);
}
