//! The stream table, whose costs should not depend on how many streams are open.

use std::hint::black_box;
use std::sync::Arc;

use criterion::{BenchmarkId, Criterion, Throughput, criterion_group, criterion_main};
use faro::internals::connection::streams::StreamTable;

const CHUNKS: i32 = 128;

fn stream_table(c: &mut Criterion) {
    let mut group = c.benchmark_group("stream table");
    for open in [1, 1000, 100_000] {
        // An `Arc`, as in the service, so that each chunk pays for its reference count.
        let mut table = StreamTable::new(0);
        let ids: Vec<i64> = (0..open).map(|_| table.open(u32::MAX, Arc::new)).collect();

        group.throughput(Throughput::Elements(CHUNKS as u64));
        group.bench_function(BenchmarkId::new("open and take every chunk", open), |b| {
            b.iter(|| {
                let id = table.open(CHUNKS as u32, Arc::new);
                for chunk in 0..CHUNKS {
                    black_box(table.take_chunk(black_box(id), chunk).unwrap());
                }
            });
        });

        let mut next_chunks = vec![0; open];
        let mut random = fastrand::Rng::with_seed(0);
        group.throughput(Throughput::Elements(1));
        group.bench_function(BenchmarkId::new("take a chunk of a random stream", open), |b| {
            b.iter(|| {
                let stream = random.usize(..open);
                next_chunks[stream] += 1;
                table.take_chunk(ids[stream], next_chunks[stream] - 1).unwrap()
            });
        });
    }
}

criterion_group!(benches, stream_table);
criterion_main!(benches);
