//! The policy on a model of a disk, beside reading each block by itself. Times are the model's.

use std::ops::Range;

use faro::internals::limits::READ_AHEAD_IDLE_TICKS;
use fastrand::Rng;

use super::model::{Shuffle, Usage, Worker};

const KIB: u64 = 1 << 10;
const MIB: u64 = 1 << 20;
const AMPLE: u64 = 1 << 30;
const MAPS: usize = 6;
const REDUCERS: usize = 1200;

fn seeds() -> impl Iterator<Item = Rng> {
    (0..2).map(Rng::with_seed)
}

fn even(rng: &mut Rng, block_bytes: u64) -> Shuffle {
    Shuffle::new(MAPS, REDUCERS, |_| rng.u64(block_bytes / 2..block_bytes * 3 / 2))
}

/// Reducers start in order, and the `wave` that run at one time arrive in any order.
fn arrivals(
    rng: &mut Rng,
    wave: usize,
    reducers: impl Iterator<Item = Range<usize>>,
) -> Vec<Range<usize>> {
    let mut reducers = Vec::from_iter(reducers);
    reducers.sort_by_cached_key(|partitions| partitions.start + rng.usize(..wave));
    reducers
}

fn one_in(step: usize) -> impl Iterator<Item = Range<usize>> {
    (0..REDUCERS).step_by(step).map(|partition| partition..partition + 1)
}

/// How many times as fast `work` is with read-ahead.
fn gain(cache_bytes: u64, work: impl Fn(&mut Worker) -> Usage) -> f64 {
    let [without, with] = [false, true].map(|ahead| work(&mut Worker::new(ahead, cache_bytes)));
    println!("{with:?}, and without read-ahead {without:?}");
    without.seconds() / with.seconds()
}

#[track_caller]
fn assert_gain(at_least: f64, cache_bytes: u64, work: impl Fn(&mut Worker) -> Usage) {
    let gain = gain(cache_bytes, work);
    assert!(gain >= at_least, "{gain:.2} times as fast");
}

#[test]
fn waves_of_reducers_share_long_reads() {
    for mut rng in seeds() {
        for (block_bytes, at_least) in [(2 * KIB, 8.0), (8 * KIB, 6.0), (32 * KIB, 1.9)] {
            let (shuffle, order) =
                (even(&mut rng, block_bytes), arrivals(&mut rng, 400, one_in(1)));
            assert_gain(at_least, AMPLE, |worker| worker.run(&shuffle, &order));
        }
    }
}

#[test]
fn windows_that_are_wasted_shut_off() {
    for mut rng in seeds() {
        for (block_bytes, step) in [(64 * KIB, 20), (16 * KIB, 20), (8 * KIB, 50)] {
            let shuffle = even(&mut rng, block_bytes);
            let order = arrivals(&mut rng, 400, one_in(step));
            assert_gain(0.9, AMPLE, |worker| worker.run(&shuffle, &order));
        }
    }
}

#[test]
fn few_reducers_cost_little_more_than_their_own_bytes() {
    for mut rng in seeds() {
        for (block_bytes, step) in [(64 * KIB, 20), (32 * KIB, 10), (16 * KIB, 10)] {
            let (shuffle, order) =
                (even(&mut rng, block_bytes), arrivals(&mut rng, 400, one_in(step)));
            let read = Worker::new(true, AMPLE).run(&shuffle, &order).bytes;
            let sent = (order.len() * MAPS) as u64 * block_bytes;
            assert!(2 * read < 3 * sent, "{read} bytes read for {sent}");
        }
    }
}

#[test]
fn random_order_over_far_more_than_the_cache_loses_nothing() {
    for mut rng in seeds() {
        let (shuffle, mut order) = (even(&mut rng, 16 * KIB), Vec::from_iter(one_in(1)));
        rng.shuffle(&mut order);
        assert_gain(0.95, 4 * MIB, |worker| worker.run(&shuffle, &order));
    }
}

#[test]
fn a_wave_wider_than_the_cache_gains_because_what_was_sent_makes_room() {
    for mut rng in seeds() {
        let (shuffle, order) = (even(&mut rng, 8 * KIB), arrivals(&mut rng, 400, one_in(1)));
        assert_gain(5.0, 16 * MIB, |worker| worker.run(&shuffle, &order));
    }
}

#[test]
fn skewed_blocks_keep_the_gain_of_the_small_ones() {
    for mut rng in seeds() {
        let shuffle = Shuffle::new(MAPS, REDUCERS, |partition| match partition % 100 {
            0 => rng.u64(200 * KIB..MIB),
            1..20 => 0,
            _ => rng.u64(100..12 * KIB),
        });
        let order = arrivals(&mut rng, 400, one_in(1));
        assert_gain(3.0, AMPLE, |worker| worker.run(&shuffle, &order));
    }
}

#[test]
fn batch_fetches_gain_while_they_are_short_and_read_nothing_more_when_long() {
    for mut rng in seeds() {
        let shuffle = even(&mut rng, 4 * KIB);
        let batches = |len| (0..REDUCERS).step_by(len).map(move |start| start..start + len);
        let (short, long) =
            (arrivals(&mut rng, 400, batches(4)), arrivals(&mut rng, 400, batches(60)));
        assert_gain(3.0, AMPLE, |worker| worker.run(&shuffle, &short));
        assert_gain(1.0, AMPLE, |worker| worker.run(&shuffle, &long));
    }
}

#[test]
fn a_stage_that_is_read_twice_gains_again_or_reads_nothing() {
    for mut rng in seeds() {
        let shuffle = even(&mut rng, 8 * KIB);
        let [first, second] = [(); 2].map(|()| arrivals(&mut rng, 100, one_in(1)));
        let twice = |worker: &mut Worker| {
            worker.run(&shuffle, &first);
            worker.run(&shuffle, &second)
        };
        assert_gain(4.0, 20 * MIB, twice);
        assert_eq!(twice(&mut Worker::new(true, AMPLE)).reads, 0);
    }
}

#[test]
fn memory_that_shrinks_is_followed_whether_or_not_a_limit_says_so() {
    for mut rng in seeds() {
        let (shuffle, order) = (even(&mut rng, 8 * KIB), arrivals(&mut rng, 400, one_in(1)));
        let (early, late) = order.split_at(REDUCERS / 4);
        for shrink in [Worker::set_cache_bytes, Worker::shrink_unannounced] {
            for (bytes, at_least) in [(8 * MIB, 1.0), (MIB, 0.9)] {
                assert_gain(at_least, AMPLE, |worker| {
                    worker.run(&shuffle, early);
                    shrink(worker, bytes);
                    worker.run(&shuffle, late)
                });
            }
        }
    }
}

#[test]
fn what_one_application_leaves_unused_does_not_stop_anothers_windows() {
    for mut rng in seeds() {
        let (mut abandoned, shuffle) = (even(&mut rng, 8 * KIB), even(&mut rng, 8 * KIB));
        abandoned.app = 1;
        let (wide, order) =
            (arrivals(&mut rng, 1200, one_in(1)), arrivals(&mut rng, 100, one_in(1)));
        assert_gain(4.0, 32 * MIB, |worker| {
            worker.run(&abandoned, &wide[..REDUCERS / 4]);
            worker.run(&shuffle, &order)
        });
    }
}

/// The kernel's own read-ahead, or another thread's, can make a block look evicted.
#[test]
fn a_few_false_reports_of_eviction_leave_the_windows_open() {
    for mut rng in seeds() {
        let (shuffle, order) = (even(&mut rng, 8 * KIB), arrivals(&mut rng, 400, one_in(1)));
        assert_gain(6.0, AMPLE, |worker| {
            worker.run(&shuffle, &order[..1]);
            shuffle.blocks(order[0].clone()).for_each(|block| worker.report_eviction(&block));
            worker.run(&shuffle, &order[1..400])
        });
    }
}

#[test]
fn a_shuffle_that_has_ended_is_forgotten() {
    let mut rng = Rng::with_seed(0);
    let (shuffle, order) = (even(&mut rng, 8 * KIB), arrivals(&mut rng, 400, one_in(1)));
    let mut worker = Worker::new(true, AMPLE);
    worker.run(&shuffle, &order[..100]);
    assert!(worker.policy().unused_bytes() > 0);
    (0..=READ_AHEAD_IDLE_TICKS).for_each(|_| worker.policy().tick());
    assert!(worker.policy().is_idle() && worker.policy().unused_bytes() == 0);
}
