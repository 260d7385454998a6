//! A seeded simulation of the real loops, with their watchdog and lanes, on a simulated clock and kernel.
//!
//! `FARO_SEEDS=0..100000` runs other seeds, and `FARO_SEEDS=42` replays one and prints its events.
//! This is a program of its own, whose tests take turns, so that it can count its descriptors.

mod contest;
mod files;
mod kernel;
mod lanes;
mod loops;
mod mishaps;
mod oracle;
mod peer;
mod rig;
mod run;
mod trace;
mod world;

use std::collections::BTreeMap;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};

use rig::Rig;
use run::{Run, Summary};

const USUAL_SEEDS: Range<u64> = 0..1000;
const MUST_BE_SEEN: [&str; 29] = [
    "a block that outlived its file",
    "a block whose times stay fresh",
    "a broken reply",
    "a drain",
    "a failure for a bad sector",
    "a failure for a deleted file",
    "a failure for a fenced disk",
    "a failure for a range beyond the index",
    "a fault in sendfile",
    "a hand-over",
    "a job on a hung disk",
    "a job without descriptors",
    "a load on a lane",
    "a load on the loop",
    "a load that spans disks",
    "a lookup that goes from disk to disk",
    "a loop that is short of CPU",
    "a loop that was taken over",
    "a miss in the middle of a large block",
    "a move to another lane",
    "a wait for a lane",
    "a reply that goes on in another job",
    "a reset",
    "a sendfile that outlived its thread's loop",
    "a short splice",
    "a silent peer",
    "loads that share a submission",
    "passing trouble",
    "sendfile on the loop",
];

fn chosen_seeds() -> Option<Range<u64>> {
    let text = std::env::var("FARO_SEEDS").ok()?;
    let number = |text: &str| text.parse::<u64>().expect("FARO_SEEDS is N or FIRST..END");
    Some(match text.split_once("..") {
        Some((first, end)) => number(first)..number(end),
        None => number(&text)..number(&text) + 1,
    })
}

static ONE_AT_A_TIME: parking_lot::Mutex<()> = parking_lot::Mutex::new(());

fn descriptors() -> usize {
    std::fs::read_dir("/proc/self/fd").unwrap().count()
}

fn play(rig: &Rig, seed: u64, traced: bool) -> Summary {
    let played = catch_unwind(AssertUnwindSafe(|| {
        let before = descriptors();
        let summary = Run::new(rig, seed).play(traced);
        assert_eq!(descriptors(), before, "descriptors leak");
        summary
    }));
    played.unwrap_or_else(|_| panic!("replay with: FARO_SEEDS={seed} cargo test --test simulation"))
}

#[test]
fn every_byte_is_right_and_everything_comes_back() {
    let _alone = ONE_AT_A_TIME.lock();
    let (rig, seeds) = (Rig::new(), chosen_seeds().unwrap_or(USUAL_SEEDS));
    let (mut events, mut seen) = (0, BTreeMap::<_, u64>::new());
    for seed in seeds.clone() {
        let summary = play(&rig, seed, seeds.end - seeds.start == 1);
        if seed % 100 == 99 {
            assert_eq!(play(&Rig::new(), seed, false), summary, "seed {seed} does not replay");
        }
        events += summary.events;
        summary.seen.iter().for_each(|what| *seen.entry(*what).or_default() += 1);
    }
    let [blocks, bytes] = rig.metrics.served_totals();
    println!(
        "seeds {seeds:?}: {events} events, {blocks} blocks, {bytes} bytes; seeds with {seen:#?}"
    );
    if seeds == USUAL_SEEDS {
        MUST_BE_SEEN.iter().for_each(|what| assert!(seen.contains_key(what), "no seed had {what}"));
    }
}
