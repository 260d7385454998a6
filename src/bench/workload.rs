//! What a run asks of the server.

use std::time::Duration;

use clap::{Args, ValueEnum};
use serde::{Serialize, Serializer};

use super::values::{size, time, up_to};
use crate::limits::client::{
    BENCH_BLOCKS_MAX, BENCH_MAPS_MAX, BENCH_RATE_MAX, BENCH_STREAMS_MAX, BLOCKS_PER_REQUEST_MAX,
    CONNECTIONS_MAX,
};
use crate::limits::push::BLOCK_BYTES_MAX;

// Its field names are part of the JSON report.
#[derive(Debug, Default, Clone, Args, Serialize)]
#[command(next_help_heading = "Workload")]
pub struct Workload {
    /// The size of a block, or with skewed sizes their mean
    #[arg(long = "block-size", value_name = "SIZE", default_value = "16k", value_parser = size)]
    pub block_bytes: u64,
    /// Skewed sizes are log-normal: half are below a third of the mean
    #[arg(long, default_value = "fixed", ignore_case = true)]
    pub sizes: Sizes,
    /// Blocks that one fetch asks for [default: 128, or as many as make Spark's 9.6 MiB]
    #[arg(long = "blocks-per-fetch", value_name = "N")]
    #[arg(value_parser = up_to(BLOCKS_PER_REQUEST_MAX as u64))]
    #[serde(skip)]
    pub asked_blocks: Option<u64>,
    /// Adjacent blocks to fetch as one, as Spark's batch fetch does
    #[arg(long, value_name = "N", default_value = "1")]
    #[arg(value_parser = up_to(BLOCKS_PER_REQUEST_MAX as u64))]
    pub batch: u64,
    /// Use stream requests, as Spark does to fetch to disk
    #[arg(long = "stream")]
    pub stream_mode: bool,
    /// Push the blocks to be merged, instead of fetching them
    #[arg(long)]
    #[arg(conflicts_with_all = ["sizes", "batch", "stream_mode", "cache", "keep", "data_set"])]
    pub push: bool,
    /// Connections to the server
    #[arg(long, value_name = "N", default_value = "4", value_parser = up_to(CONNECTIONS_MAX as u64))]
    pub connections: u64,
    /// Fetches in flight on each connection [default: 1, or with --rate up to 32]
    #[arg(long = "open-streams", value_name = "N", value_parser = up_to(BENCH_STREAMS_MAX))]
    #[serde(skip)]
    pub asked_streams: Option<u64>,
    /// Start this many fetches a second whatever the server does, and time each from when it was due
    #[arg(long, value_name = "N", value_parser = up_to(BENCH_RATE_MAX))]
    pub rate: Option<u64>,
    /// Read each connection no faster than this many bytes a second
    #[arg(long = "reader-rate", value_name = "SIZE", value_parser = size, conflicts_with = "push")]
    pub reader_bytes_per_second: Option<u64>,
    /// Reducers start in order and this many run at once [default: all, so any order]
    #[arg(long, value_name = "N", value_parser = up_to(BENCH_BLOCKS_MAX), conflicts_with = "push")]
    pub wave: Option<u64>,
    /// Cold drops the files from the page cache before each pass over them
    #[arg(long, default_value = "warm", ignore_case = true)]
    pub cache: Cache,
    /// How long to measure
    #[arg(long, value_name = "TIME", default_value = "5s", value_parser = time)]
    #[serde(rename = "duration_seconds", serialize_with = "seconds")]
    pub duration: Duration,
    /// How long to run before measuring. Give a JVM 30s
    #[arg(long, value_name = "TIME", default_value = "1s", value_parser = time)]
    #[serde(rename = "warmup_seconds", serialize_with = "seconds")]
    pub warmup: Duration,
    /// Map outputs, each a data file and an index [default: 256, or fewer for large blocks]
    #[arg(long = "maps", value_name = "N", value_parser = up_to(BENCH_MAPS_MAX))]
    #[serde(skip)]
    pub asked_maps: Option<u64>,
    /// The least that the data set holds
    #[arg(long = "data-size", value_name = "SIZE", default_value = "256m", value_parser = size)]
    #[serde(skip)]
    pub data_bytes: u64,
    /// These three are as asked, or else what suits the other flags.
    #[arg(skip)]
    pub blocks_per_fetch: u64,
    #[arg(skip)]
    pub open_streams: u64,
    #[arg(skip)]
    pub maps: u64,
}

impl Workload {
    pub fn resolve(self) -> Result<Self, String> {
        /// A fifth of `spark.reducer.maxSizeInFlight`.
        const SPARK_FETCH_BYTES: u64 = (48 << 20) / 5;
        let streams = self.asked_streams.unwrap_or(match self.rate {
            Some(_) => (BENCH_STREAMS_MAX / self.connections).min(32),
            None => 1,
        });
        if streams * self.connections > BENCH_STREAMS_MAX {
            return Err(format!("--connections times --open-streams is over {BENCH_STREAMS_MAX}"));
        }
        if self.duration.is_zero() {
            return Err("--duration must be more than zero".into());
        }
        if self.push && self.block_bytes > BLOCK_BYTES_MAX {
            return Err(format!("--push takes blocks of at most {} MiB", BLOCK_BYTES_MAX >> 20));
        }
        let blocks = SPARK_FETCH_BYTES.div_ceil(self.block_bytes).min(128);
        let batches = self.data_bytes / self.block_bytes / self.batch;
        Ok(Self {
            maps: self.asked_maps.unwrap_or(batches.clamp(1, 256)),
            blocks_per_fetch: self.asked_blocks.unwrap_or(blocks).next_multiple_of(self.batch),
            open_streams: streams,
            ..self
        })
    }
}

#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, Serialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Sizes {
    #[default]
    Fixed,
    Skewed,
}

#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, Serialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Cache {
    #[default]
    Warm,
    Cold,
}

fn seconds<S: Serializer>(duration: &Duration, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_f64(duration.as_secs_f64())
}
