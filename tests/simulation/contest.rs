//! Peers that never stop fetching, on a node where nothing goes wrong.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use faro::internals::connection::Node;
use faro::internals::fetch::{FetchOptions, Resources, Transfer};
use faro::internals::limits::{BATCH_BYTES_MAX, BUFFER_BYTES_MAX, LOOP_TICK, PIPES_MAX};
use faro::internals::shuffle::Caching;
use fastrand::Rng;

use crate::ONE_AT_A_TIME;
use crate::files::Files;
use crate::lanes::Lanes;
use crate::rig::{APP, RIVAL, Rig};
use crate::run::{IDLE_TIMEOUT, Run};
use crate::world::World;

/// The larger application may first use up its credit.
const SETTLED_BYTES: u64 = 96 << 20;
const END_BYTES: u64 = 192 << 20;

/// One connection for each of `apps`, on three disks.
fn greedy(rig: &Rig, seed: u64, loops: usize, block_bytes: u64, apps: &[&str]) -> Run {
    let ((shuffle, [small, _, large]), (server_auth, client_auth)) =
        (&rig.shuffles[0], &rig.auths[0]);
    shuffle.disks.open_files.set_max(100, 0);
    let (owners, mut rng) = ([[small; 12], [large; 12]].concat(), Rng::with_seed(seed));
    let mut files = Files::with_outputs_of(shuffle.clone(), &owners, block_bytes, &mut rng);
    files.versions.iter_mut().for_each(|version| version.bad_from = u64::MAX);
    let mut world = World::new(files, rng);
    (world.bad_luck, world.miss_rate, world.caching) = (0, 0, Caching::Probeable);
    world.lanes = Lanes::new(loops);

    let node = Node::new(shuffle.clone(), server_auth.clone(), rig.metrics.clone());
    let options = FetchOptions {
        transfer: Transfer::Auto,
        read_ahead: true,
        idle_timeout: IDLE_TIMEOUT,
        loops,
        buffer_bytes: BUFFER_BYTES_MAX,
        pipes: PIPES_MAX,
        pipe_bytes: BATCH_BYTES_MAX,
    };
    let mut run = Run::without_peers(world, Resources::new(node.into(), options));
    apps.iter().for_each(|app| run.connect(app, client_auth, 512 << 10));
    run.peers.iter_mut().for_each(|peer| peer.is_greedy = true);
    run
}

/// Goes on until so many blocks or bytes, by `measure`, have been sent in all.
fn serve(run: &mut Run, measure: usize, total: u64) {
    while run.resources.node.metrics.served_totals()[measure] < total {
        assert!(run.step(false));
    }
}

#[test]
fn applications_share_the_loops_and_the_disks_whatever_their_connections() {
    let _alone = ONE_AT_A_TIME.lock();
    // Files that cannot be tried go to their disks' lanes every time.
    for (caching, loops, nanos) in
        [(Caching::Probeable, 1, 10), (Caching::Probeable, 2, 20), (Caching::Unknown, 1, 100)]
    {
        let (rig, apps) = (Rig::new(), [&[RIVAL; 40][..], &[APP]].concat());
        let mut run = greedy(&rig, nanos, loops, 99_000, &apps);
        (run.world.caching, run.world.lanes.byte_time) = (caching, Duration::from_nanos(nanos));
        let [before, after] = [SETTLED_BYTES, END_BYTES].map(|total| {
            serve(&mut run, 1, total);
            rig.shuffles[0].1[0].app.meter.served.bytes()
        });
        let share = (after - before) as f64 / (END_BYTES - SETTLED_BYTES) as f64;
        assert!((0.35..0.65).contains(&share), "{share} with {caching:?} and {loops} loops");
    }
}

#[test]
fn a_cached_block_takes_no_lock_and_no_other_thread_even_just_after_a_miss() {
    let _alone = ONE_AT_A_TIME.lock();
    for (block_bytes, blocks) in [(3000, 3000), (60_000, 1500), (900_000, 400)] {
        let rig = Rig::new();
        let mut run = greedy(&rig, 1, 2, block_bytes, &[APP; 3]);
        run.world.miss_rate = 255;
        serve(&mut run, 0, 10);
        run.world.miss_rate = 0;
        serve(&mut run, 0, blocks);
        let disks = &run.resources.node.shuffle.disks;
        assert!(disks.iter().any(|disk| disk.meter.misses.load(Relaxed) > 0));
        assert!(run.world.loop_locks > 0 && run.world.lanes.jobs > 0, "nothing is counted");

        let (locks, jobs, began) = (run.world.loop_locks, run.world.lanes.jobs, run.world.now);
        serve(&mut run, 0, 2 * blocks);
        assert_eq!(run.world.lanes.jobs - jobs, 0, "hand-offs for blocks of {block_bytes} bytes");
        // Each loop tells read-ahead at a tick which of its blocks have been sent.
        let ticks = 2 * (1 + (run.world.now - began).as_micros() / LOOP_TICK.as_micros()) as u64;
        let locks = run.world.loop_locks - locks;
        assert!(
            locks <= ticks,
            "{locks} locks in {ticks} ticks, for blocks of {block_bytes} bytes"
        );
    }
}

#[test]
fn a_warm_node_takes_no_lock_at_all() {
    let _alone = ONE_AT_A_TIME.lock();
    for (block_bytes, blocks) in [(3000, 3000), (60_000, 1500), (900_000, 400)] {
        let rig = Rig::new();
        let mut run = greedy(&rig, 1, 2, block_bytes, &[APP; 3]);
        serve(&mut run, 0, blocks);
        let before = (run.world.loop_locks, run.world.lanes.jobs);
        serve(&mut run, 0, 2 * blocks);
        assert_eq!((run.world.loop_locks, run.world.lanes.jobs), before, "{block_bytes} bytes");
    }
}
