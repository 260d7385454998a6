//! The flags that shape the load.

use std::time::Duration;

use clap::Args;

use super::values::{size, time, up_to};
use crate::bench::{Cache, Sizes, Workload};
use crate::limits::client::{
    BENCH_BLOCKS_MAX, BENCH_MAPS_MAX, BENCH_RATE_MAX, BENCH_STREAMS_MAX, BLOCKS_PER_REQUEST_MAX,
    CONNECTIONS_MAX,
};
use crate::limits::push::BLOCK_BYTES_MAX;

#[derive(Args)]
#[command(next_help_heading = "Workload")]
pub struct WorkloadArgs {
    /// The size of a block, or with skewed sizes their mean
    #[arg(long, value_name = "SIZE", default_value = "16k", value_parser = size)]
    block_size: u64,
    /// Skewed sizes are log-normal: half are below a third of the mean
    #[arg(long, default_value = "fixed", ignore_case = true)]
    sizes: Sizes,
    /// Blocks that one fetch asks for [default: 128, or as many as make Spark's 9.6 MiB]
    #[arg(long, value_name = "N", value_parser = up_to(BLOCKS_PER_REQUEST_MAX as u64))]
    blocks_per_fetch: Option<u64>,
    /// Adjacent blocks to fetch as one, as Spark's batch fetch does
    #[arg(long, value_name = "N", default_value = "1")]
    #[arg(value_parser = up_to(BLOCKS_PER_REQUEST_MAX as u64))]
    batch: u64,
    /// Use stream requests, as Spark does to fetch to disk
    #[arg(long)]
    stream: bool,
    /// Push the blocks to be merged, instead of fetching them
    #[arg(long, conflicts_with_all = ["sizes", "batch", "stream", "cache", "keep", "data_set"])]
    push: bool,
    /// Connections to the server
    #[arg(long, value_name = "N", default_value = "4", value_parser = up_to(CONNECTIONS_MAX as u64))]
    connections: u64,
    /// Fetches in flight on each connection [default: 1, or with --rate up to 32]
    #[arg(long, value_name = "N", value_parser = up_to(BENCH_STREAMS_MAX))]
    open_streams: Option<u64>,
    /// Start this many fetches a second whatever the server does, and time each from when it was due
    #[arg(long, value_name = "N", value_parser = up_to(BENCH_RATE_MAX))]
    rate: Option<u64>,
    /// Read each connection no faster than this many bytes a second
    #[arg(long, value_name = "SIZE", value_parser = size, conflicts_with = "push")]
    reader_rate: Option<u64>,
    /// Reducers start in order and this many run at once [default: all, so any order]
    #[arg(long, value_name = "N", value_parser = up_to(BENCH_BLOCKS_MAX), conflicts_with = "push")]
    wave: Option<u64>,
    /// Cold drops the files from the page cache before each pass over them
    #[arg(long, default_value = "warm", ignore_case = true)]
    cache: Cache,
    /// How long to measure
    #[arg(long, value_name = "TIME", default_value = "5s", value_parser = time)]
    duration: Duration,
    /// How long to run before measuring. Give a JVM 30s
    #[arg(long, value_name = "TIME", default_value = "1s", value_parser = time)]
    warmup: Duration,
    /// Map outputs, each a data file and an index [default: 256, or fewer for large blocks]
    #[arg(long, value_name = "N", value_parser = up_to(BENCH_MAPS_MAX))]
    maps: Option<u64>,
    /// The least that the data set holds
    #[arg(long, value_name = "SIZE", default_value = "256m", value_parser = size)]
    data_size: u64,
}

impl WorkloadArgs {
    pub fn resolve(&self) -> Result<Workload, String> {
        /// A fifth of `spark.reducer.maxSizeInFlight`.
        const SPARK_FETCH_BYTES: u64 = (48 << 20) / 5;
        let streams = self.open_streams.unwrap_or(match self.rate {
            Some(_) => (BENCH_STREAMS_MAX / self.connections).min(32),
            None => 1,
        });
        if streams * self.connections > BENCH_STREAMS_MAX {
            return Err(format!("--connections times --open-streams is over {BENCH_STREAMS_MAX}"));
        }
        if self.duration.is_zero() {
            return Err("--duration must be more than zero".into());
        }
        if self.push && self.block_size > BLOCK_BYTES_MAX {
            return Err(format!("--push takes blocks of at most {} MiB", BLOCK_BYTES_MAX >> 20));
        }
        let blocks = SPARK_FETCH_BYTES.div_ceil(self.block_size).min(128);
        let batches = self.data_size / self.block_size / self.batch;
        Ok(Workload {
            block_bytes: self.block_size,
            sizes: self.sizes,
            maps: self.maps.unwrap_or(batches.clamp(1, 256)),
            data_bytes: self.data_size,
            blocks_per_fetch: self.blocks_per_fetch.unwrap_or(blocks).next_multiple_of(self.batch),
            batch: self.batch,
            stream_mode: self.stream,
            push: self.push,
            connections: self.connections,
            open_streams: streams,
            cache: self.cache,
            rate: self.rate,
            reader_bytes_per_second: self.reader_rate,
            wave: self.wave,
            warmup: self.warmup,
            duration: self.duration,
        })
    }
}
