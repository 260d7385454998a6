//! The index cache: hits from one thread and from several, and misses that evict.

use std::hint::black_box;
use std::thread;
use std::time::Instant;

use criterion::{BenchmarkId, Criterion, criterion_group, criterion_main};
use faro::internals::shuffle::index_cache::{IndexCache, IndexKey};
use faro::internals::shuffle::{FileIdentity, Stamp};

/// Spark's defaults for the cache's size and for a shuffle's partitions.
const BUDGET_BYTES: u64 = 100 << 20;
const PARTITIONS: u64 = 200;

fn key(map_id: i64) -> IndexKey {
    IndexKey { executor: 1, shuffle_id: 3, map_id }
}

fn any_file() -> FileIdentity {
    Stamp::of(&nix::sys::stat::stat(".").unwrap()).identity
}

fn load(cache: &IndexCache, map_id: i64, data: FileIdentity) {
    let offsets = || Ok::<_, ()>((0..=PARTITIONS).map(u64::to_be_bytes).collect());
    cache.get_or_load(key(map_id), 0, data, offsets).unwrap();
}

fn filled(maps: i64) -> IndexCache {
    let (cache, data) = (IndexCache::new(BUDGET_BYTES), any_file());
    (0..maps).for_each(|map| load(&cache, map, data));
    cache
}

/// Each thread makes the same number of lookups, so without contention the time stays the same.
fn hits(c: &mut Criterion) {
    let mut group = c.benchmark_group("index cache");
    let cores = thread::available_parallelism().unwrap().get();
    for maps in [256, 20_000] {
        let cache = filled(maps);
        let look_up = |seed, count| {
            let mut random = fastrand::Rng::with_seed(seed);
            for _ in 0..count {
                let reduce = random.i32(0..PARTITIONS as i32);
                black_box(cache.find(key(random.i64(0..maps)), reduce..reduce + 1).unwrap());
            }
        };
        for threads in [1, cores.max(2) as u64] {
            group.bench_function(
                BenchmarkId::new(format!("hit among {maps}, threads"), threads),
                |b| {
                    b.iter_custom(|count| {
                        let start = Instant::now();
                        thread::scope(|scope| {
                            for seed in 0..threads {
                                scope.spawn(move || look_up(seed, count));
                            }
                        });
                        start.elapsed()
                    });
                },
            );
        }
    }
}

fn misses(c: &mut Criterion) {
    let mut map = (BUDGET_BYTES / (8 * PARTITIONS)) as i64;
    let (cache, data) = (filled(map), any_file());
    c.bench_function("index cache/miss, insert and evict", |b| {
        b.iter(|| {
            map += 1;
            assert!(cache.find(key(map), 0..1).is_none());
            load(&cache, map, data);
        });
    });
}

criterion_group!(benches, hits, misses);
criterion_main!(benches);
