//! What the codec costs for one fetch of 128 blocks.

use std::hint::black_box;

use bytes::BytesMut;
use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use faro::internals::limits::FRAME_BYTES_MAX;
use faro::internals::wire::{BlockId, FetchShuffleBlocks, Frame, Message};

const BLOCKS: i32 = 128;

fn frames(c: &mut Criterion) {
    let mut group = c.benchmark_group("frames");
    group.throughput(Throughput::Elements(BLOCKS as u64));

    let mut requests = Vec::new();
    for chunk_index in 0..BLOCKS {
        Frame::ChunkFetchRequest { stream_id: 1 << 40, chunk_index }.encode(&mut requests);
    }
    let mut input = BytesMut::new();
    group.bench_function("decode chunk requests", |b| {
        b.iter(|| {
            input.extend_from_slice(black_box(&requests));
            while let Some(frame) = Frame::decode(&mut input, FRAME_BYTES_MAX).unwrap() {
                black_box(frame);
            }
        });
    });

    let mut output = Vec::new();
    group.bench_function("encode chunk headers", |b| {
        b.iter(|| {
            output.clear();
            for chunk_index in 0..BLOCKS {
                let header = Frame::ChunkFetchSuccess { stream_id: 1, chunk_index, body_len: 4096 };
                black_box(header).encode(&mut output);
            }
            black_box(&output);
        });
    });
}

fn messages(c: &mut Criterion) {
    let mut group = c.benchmark_group("messages");
    group.throughput(Throughput::Elements(BLOCKS as u64));

    let (app_id, exec_id) = ("app-20240101120000-0001", "2");
    let maps = 0..i64::from(BLOCKS);
    let by_number = Message::FetchShuffleBlocks(FetchShuffleBlocks {
        app_id: app_id.into(),
        exec_id: exec_id.into(),
        shuffle_id: 3,
        map_ids: maps.clone().collect(),
        reduce_ids: vec![vec![1999]; BLOCKS as usize],
        batch: false,
    });
    let names: Vec<_> = maps.map(|map| format!("shuffle_3_{map}_1999")).collect();
    let by_name = Message::OpenBlocks {
        app_id: app_id.into(),
        exec_id: exec_id.into(),
        block_ids: names.iter().collect(),
    };

    for (name, message) in [("FetchShuffleBlocks", by_number), ("OpenBlocks", by_name)] {
        let body = message.encode();
        group.bench_function(format!("encode {name}"), |b| b.iter(|| black_box(&message).encode()));
        group.bench_function(format!("decode {name}"), |b| {
            b.iter(|| Message::decode(black_box(&body)).unwrap());
        });
    }
    group.bench_function("parse block names", |b| {
        b.iter(|| {
            for name in &names {
                black_box(black_box(name).parse::<BlockId>().unwrap());
            }
        });
    });
}

criterion_group!(benches, frames, messages);
criterion_main!(benches);
