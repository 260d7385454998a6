//! The result of a run. Its serialised form is the JSON report, whose names are promised.

use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use nix::sched::CpuSet;
use serde::Serialize;

use super::data_set::DataSet;
use super::hdr_log::Log;
use super::load::Tally;
use super::local_dirs::{Limit, LocalDirReport, LocalDirs, SATURATED};
use super::usage::Usage;
use super::{Histogram, Workload};

/// The sums of a run in progress.
#[derive(Default)]
pub struct Totals {
    pub all: Tally,
    pub merged_blocks: Option<u64>,
    pub client: Usage,
    pub server: Option<Usage>,
    pub resident_bytes: u64,
    /// Only in a cold run.
    pub local_dirs: Option<LocalDirs>,
    log: Log,
}

/// Where the two sides ran.
pub struct Processors {
    pub server_pid: Option<i32>,
    pub server: Option<CpuSet>,
    pub client: Option<CpuSet>,
    pub client_threads: usize,
}

#[derive(Serialize)]
pub struct Report {
    pub target: String,
    pub workload: Workload,
    pub data_set: DataSetReport,
    pub seconds: f64,
    pub fetches: u64,
    pub blocks: u64,
    pub bytes: u64,
    pub unsent_fetches: u64,
    pub merged_blocks: Option<u64>,
    pub fetches_per_second: f64,
    pub blocks_per_second: f64,
    pub bytes_per_second: f64,
    pub latency_us: Latency,
    pub server: Option<ServerReport>,
    pub client: Cpu,
    /// Empty unless the run was cold.
    pub local_dirs: Vec<LocalDirReport>,
    #[serde(skip)]
    pub histogram: Histogram,
    #[serde(skip)]
    pub log: Log,
    #[serde(skip)]
    pub started: SystemTime,
}

#[derive(Serialize)]
pub struct DataSetReport {
    pub partitions: usize,
    pub disks: usize,
    pub bytes: u64,
    pub kept: Vec<PathBuf>,
}

#[derive(Serialize)]
pub struct Latency {
    pub min: f64,
    pub mean: f64,
    pub p50: f64,
    pub p90: f64,
    pub p99: f64,
    pub p99_9: f64,
    pub p99_99: f64,
    pub max: f64,
}

#[derive(Serialize)]
pub struct ServerReport {
    #[serde(flatten)]
    pub cpu: Cpu,
    pub resident_bytes: u64,
    pub disk_read_bytes: Option<u64>,
}

#[derive(Serialize)]
pub struct Cpu {
    pub cpu_seconds: f64,
    pub cpu_us_per_block: f64,
    pub cpu_seconds_per_gib: f64,
}

impl Totals {
    pub fn add(&mut self, tally: Tally) {
        self.all.elapsed += tally.elapsed;
        self.all.fetches += tally.fetches;
        self.all.blocks += tally.blocks;
        self.all.bytes += tally.bytes;
        self.all.unsent += tally.unsent;
        self.all.latency += &tally.latency;
        self.log.add(&tally.latency, tally.elapsed);
    }

    /// What held the run back, if it was not a disk.
    fn limit(&self, workload: &Workload, on: &Processors) -> Option<Limit> {
        let seconds = self.all.elapsed.as_secs_f64();
        let uses_up = |used: f64, each_second: f64| used >= SATURATED * each_second * seconds;
        let is_busy =
            |used: Duration, cpus: usize| cpus > 0 && uses_up(used.as_secs_f64(), cpus as f64);
        let count = |sets: &[Option<CpuSet>]| {
            let is_in_any = |cpu: &usize| sets.iter().flatten().any(|s| s.is_set(*cpu) == Ok(true));
            (0..CpuSet::count()).filter(is_in_any).count()
        };
        let (client, server) = (self.client.cpu, self.server.unwrap_or_default().cpu);
        let readers = workload.connections as f64;
        let read_rate = workload.reader_bytes_per_second.map(|each| each as f64 * readers);
        let is_at_rate =
            workload.rate.is_some_and(|rate| uses_up(self.all.fetches as f64, rate as f64))
                || read_rate.is_some_and(|rate| uses_up(self.all.bytes as f64, rate));
        let limits = [
            (is_at_rate, Limit::Rate),
            (is_busy(server, count(&[on.server])), Limit::ServerCpu),
            (is_busy(client, on.client_threads.min(count(&[on.client]))), Limit::ClientCpu),
            (is_busy(client + server, count(&[on.client, on.server])), Limit::HostCpu),
        ];
        limits.into_iter().find_map(|(holds, limit)| holds.then_some(limit))
    }

    fn cpu(&self, usage: Usage) -> Cpu {
        let cpu_seconds = usage.cpu.as_secs_f64();
        Cpu {
            cpu_seconds,
            cpu_us_per_block: cpu_seconds * 1e6 / self.all.blocks as f64,
            cpu_seconds_per_gib: cpu_seconds * f64::from(1 << 30) / self.all.bytes as f64,
        }
    }
}

impl Report {
    pub(super) fn new(
        workload: Workload,
        data_set: &DataSet,
        processors: &Processors,
        target: String,
        started: SystemTime,
        totals: Totals,
        kept: Vec<PathBuf>,
    ) -> Self {
        let seconds = totals.all.elapsed.as_secs_f64();
        let at = |quantile| totals.all.latency.value_at_quantile(quantile) as f64 / 1e3;
        let (layout, limit) = (&data_set.layout, totals.limit(&workload, processors));
        let report = |dirs: &LocalDirs| dirs.report(seconds, processors.server_pid, limit);
        Self {
            local_dirs: totals.local_dirs.as_ref().map(report).unwrap_or_default(),
            target,
            workload,
            data_set: DataSetReport {
                partitions: layout.partitions,
                disks: data_set.dirs().len(),
                bytes: layout.total_bytes(),
                kept,
            },
            seconds,
            fetches: totals.all.fetches,
            blocks: totals.all.blocks,
            bytes: totals.all.bytes,
            unsent_fetches: totals.all.unsent,
            merged_blocks: totals.merged_blocks,
            fetches_per_second: totals.all.fetches as f64 / seconds,
            blocks_per_second: totals.all.blocks as f64 / seconds,
            bytes_per_second: totals.all.bytes as f64 / seconds,
            latency_us: Latency {
                min: at(0.0),
                mean: totals.all.latency.mean() / 1e3,
                p50: at(0.5),
                p90: at(0.9),
                p99: at(0.99),
                p99_9: at(0.999),
                p99_99: at(0.9999),
                max: at(1.0),
            },
            server: totals.server.map(|usage| ServerReport {
                cpu: totals.cpu(usage),
                resident_bytes: totals.resident_bytes,
                disk_read_bytes: usage.disk_read_bytes,
            }),
            client: totals.cpu(totals.client),
            histogram: totals.all.latency,
            log: totals.log,
            started,
        }
    }
}
