//! What a run asks of the server.

use std::time::Duration;

use clap::ValueEnum;
use serde::{Serialize, Serializer};

/// Its field names are part of the JSON report.
#[derive(Debug, Clone, Serialize)]
pub struct Workload {
    /// With skewed sizes, the mean.
    pub block_bytes: u64,
    pub sizes: Sizes,
    pub maps: u64,
    /// The least that the data set should hold.
    #[serde(skip)]
    pub data_bytes: u64,
    /// A multiple of `batch`.
    pub blocks_per_fetch: u64,
    /// Adjacent blocks that travel as one chunk.
    pub batch: u64,
    pub stream_mode: bool,
    /// Each fetch is a batch of pushes instead.
    pub push: bool,
    pub connections: u64,
    /// Fetches in flight on each connection, at most.
    pub open_streams: u64,
    pub cache: Cache,
    /// Fetches a second. Without it, each fetch starts when an earlier one ends.
    pub rate: Option<u64>,
    /// How fast each connection is read, at most.
    pub reader_bytes_per_second: Option<u64>,
    /// Reducers that run at once, and so come in any order. Without it, all of them do.
    pub wave: Option<u64>,
    #[serde(rename = "warmup_seconds", serialize_with = "seconds")]
    pub warmup: Duration,
    #[serde(rename = "duration_seconds", serialize_with = "seconds")]
    pub duration: Duration,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Sizes {
    Fixed,
    Skewed,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Cache {
    Warm,
    Cold,
}

fn seconds<S: Serializer>(duration: &Duration, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_f64(duration.as_secs_f64())
}
