//! The process's use of the machine, under Prometheus's standard names.

use std::time::{SystemTime, UNIX_EPOCH};
use std::{fmt, fs};

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::time::{ClockId, clock_gettime};
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric};
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;

/// Includes the kernel's io_uring workers, which are threads of the process.
pub fn cpu_seconds() -> Option<f64> {
    let time = clock_gettime(ClockId::CLOCK_PROCESS_CPUTIME_ID).ok()?;
    Some(std::time::Duration::from(time).as_secs_f64())
}

pub fn resident_bytes() -> Option<u64> {
    size_in("/proc/self/status", "VmRSS:")
}

/// What the host could give to the page cache, with what that holds already.
pub fn available_bytes() -> Option<u64> {
    size_in("/proc/meminfo", "MemAvailable:")
}

fn size_in(path: &str, label: &str) -> Option<u64> {
    Some(number_in(path, label)? << 10)
}

/// From a file of `/proc` that has a label and a number on each line.
pub fn number_in(path: &str, label: &str) -> Option<u64> {
    let text = fs::read_to_string(path).ok()?;
    let line = text.lines().find_map(|line| line.strip_prefix(label))?;
    line.split_whitespace().next()?.parse().ok()
}

pub fn descriptors_max() -> Option<u64> {
    getrlimit(Resource::RLIMIT_NOFILE).ok().map(|(soft, _)| soft)
}

/// Returns the limit that holds afterwards. The usual soft limit of 1,024 exists for `select`,
/// which faro does not use.
pub fn raise_descriptor_limit() -> u64 {
    let limits = getrlimit(Resource::RLIMIT_NOFILE);
    if let Err(error) = limits.and_then(|(_, hard)| setrlimit(Resource::RLIMIT_NOFILE, hard, hard))
    {
        tracing::warn!(%error, "cannot raise the limit on open files");
    }
    descriptors_max().unwrap_or_default()
}

#[derive(Debug)]
pub(super) struct Process {
    pub started: SystemTime,
}

impl Collector for Process {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let mut encode = |name: &str, help: &str, metric: &dyn EncodeMetric| {
            metric.encode(encoder.encode_descriptor(name, help, None, metric.metric_type())?)
        };
        if let Some(seconds) = cpu_seconds() {
            let help = "User and system CPU time.";
            encode("process_cpu_seconds", help, &ConstCounter::new(seconds))?;
        }
        let started = self.started.duration_since(UNIX_EPOCH).ok().map(|time| time.as_secs());
        let open = fs::read_dir("/proc/self/fd").ok().map(|entries| entries.count() as u64);
        let gauges = [
            ("process_resident_memory_bytes", "Resident memory.", resident_bytes()),
            ("process_open_fds", "Open descriptors.", open),
            ("process_max_fds", "The limit on open descriptors.", descriptors_max()),
            ("process_start_time_seconds", "Start time, since the Unix epoch.", started),
        ];
        for (name, help, value) in gauges {
            if let Some(value) = value {
                encode(name, help, &ConstGauge::new(value as f64))?;
            }
        }
        Ok(())
    }
}
