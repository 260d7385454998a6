//! Two applications on three disks, where the lanes are the limit. One has 40 times the connections.

use std::time::Duration;

use faro::internals::connection::Node;
use faro::internals::fetch::{FetchOptions, Resources, Transfer};
use faro::internals::limits::{BUFFER_BYTES_MAX, PIPES_MAX};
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

/// The share of the bytes that went to the application with one connection.
fn share(seed: u64, caching: Caching, byte_time: Duration) -> f64 {
    let (rig, mut rng) = (Rig::new(), Rng::with_seed(seed));
    let ((shuffle, [small, _, large]), (server_auth, client_auth)) =
        (&rig.shuffles[0], &rig.auths[0]);
    shuffle.disks.open_files.set_max(100, 0);
    let owners = [[small; 24], [large; 24]].concat();
    let mut files = Files::with_outputs_of(shuffle.clone(), &owners, 99_000, &mut rng);
    files.versions.iter_mut().for_each(|version| version.bad_from = u64::MAX);
    let mut world = World::new(files, rng);
    (world.bad_luck, world.miss_rate, world.caching) = (0, 0, caching);
    world.lanes = Lanes::new(1);
    world.lanes.byte_time = byte_time;

    let node = Node::new(shuffle.clone(), server_auth.clone(), rig.metrics.clone());
    let options = FetchOptions {
        transfer: Transfer::Auto,
        read_ahead: true,
        idle_timeout: IDLE_TIMEOUT,
        buffer_bytes: BUFFER_BYTES_MAX,
        pipes: PIPES_MAX,
    };
    let mut run = Run::without_peers(world, Resources::new(node.into(), options));
    [RIVAL; 40].into_iter().chain([APP]).for_each(|app| run.connect(app, client_auth, 512 << 10));
    run.peers.iter_mut().for_each(|peer| peer.is_greedy = true);
    let mut small_bytes_at = |total| {
        while small.app.meter.served.bytes() + large.app.meter.served.bytes() < total {
            assert!(run.step(false));
        }
        small.app.meter.served.bytes()
    };
    let before = small_bytes_at(SETTLED_BYTES);
    (small_bytes_at(END_BYTES) - before) as f64 / (END_BYTES - SETTLED_BYTES) as f64
}

#[test]
fn applications_share_the_cache_lane_and_the_disks_whatever_their_connections() {
    let _alone = ONE_AT_A_TIME.lock();
    // Files that cannot be tried go to their disks' lanes every time.
    for (caching, nanos) in [(Caching::Probeable, 10), (Caching::Unknown, 100)] {
        for seed in 0..2 {
            let share = share(seed, caching, Duration::from_nanos(nanos));
            assert!((0.35..0.65).contains(&share), "{share} with {caching:?}, seed {seed}");
        }
    }
}
