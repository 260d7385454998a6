//! Counters, gauges and histograms, in Prometheus's text format.
//!
//! The data path records once for each batch, with plain atomic additions. Whatever needs a lookup
//! or a lock waits for the scrape.

mod apps;
mod budgets;
mod data_path;
mod disks;
mod evacuation;
mod histogram;
pub mod process;
mod push;
mod space;
mod waits;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};
use std::time::SystemTime;

use parking_lot::Mutex;
use prometheus_client::encoding::prometheus_text;
pub use prometheus_client::encoding::prometheus_text::CONTENT_TYPE;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::registry::{Metric, Registry};

pub use self::apps::AppMeter;
use self::apps::{AppSeries, Counts};
use self::budgets::BudgetSeries;
pub use self::data_path::{DataPathMetrics, RingBytes};
use self::disks::DiskSeries;
pub use self::disks::{DiskMeter, DiskSample};
use self::evacuation::EvacuationMetrics;
use self::histogram::{Bytes, Histogram, Seconds, Tally};
pub use self::push::{PushMetrics, PushOutcome};
pub use self::space::{DiskSpace, SpaceSeries};
pub use self::waits::{WaitMeter, WaitTimes};
use crate::limits::memory_limit_bytes;

/// The log belongs to the process, so its counter does too.
pub static LOG_LINES_DROPPED: LazyLock<Counter> = LazyLock::new(Counter::default);

/// These start at zero, so that an alert on their increase sees the first one too.
const ALERTED_CAUSES: [&str; 8] = [
    "block_broken",
    "executor_unknown",
    "file_damaged",
    "file_missing",
    "io_error",
    "permission_denied",
    "registration_refused",
    "unauthenticated",
];

/// A client's text as a label or a terminal may show it: line breaks, terminal codes and other
/// invisible characters are escaped.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        match character {
            '"' | '\'' | '\\' => shown.push(character),
            _ => shown.extend(character.escape_debug()),
        }
    }
    shown
}

/// Blocks and bytes sent so far.
#[derive(Debug, Default)]
pub struct Served {
    blocks: AtomicU64,
    bytes: AtomicU64,
}

impl Served {
    pub fn add(&self, blocks: u64, bytes: u64) {
        self.blocks.fetch_add(blocks, Relaxed);
        self.bytes.fetch_add(bytes, Relaxed);
    }

    pub fn blocks(&self) -> u64 {
        self.blocks.load(Relaxed)
    }

    pub fn bytes(&self) -> u64 {
        self.bytes.load(Relaxed)
    }
}

/// The sizes of the blocks that one send completed.
pub type BlockSizes = Tally<Bytes>;

/// How a block's bytes reached the socket.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TransferPath {
    Gather,
    Splice,
    Sendfile,
}

impl TransferPath {
    const LABELS: [&str; 3] = ["gather", "splice", "sendfile"];
}

type Labelled = Family<[(&'static str, &'static str); 1], Counter>;
type ByText<M> = Family<[(&'static str, String); 1], M>;
type SecondsCounter = Counter<f64, AtomicU64>;
type Sampler = Box<dyn Fn(&Metrics) + Send>;

fn add_metric<M: Metric + Clone + Default>(to: &mut Registry, name: &str, help: &str) -> M {
    let metric = M::default();
    to.register(name, help, metric.clone());
    metric
}

fn set_micros(counter: &SecondsCounter, micros: u64) {
    counter.inner().store((micros as f64 / 1e6).to_bits(), Relaxed);
}

pub struct Metrics {
    registry: Registry,
    samplers: Mutex<Vec<Sampler>>,
    served_bytes: [Counter; 3],
    served_blocks: [Counter; 3],
    errors: Labelled,
    /// The same counts, since a family cannot be listed.
    errors_by_cause: Mutex<BTreeMap<&'static str, u64>>,
    block_size: Histogram<Bytes>,
    wait_series: Family<[(&'static str, &'static str); 1], SecondsCounter>,
    apps: AppSeries,
    disks: DiskSeries,
    phase: Family<[(&'static str, &'static str); 1], Gauge>,
    info: Family<[(&'static str, &'static str); 2], Gauge>,
    pub push: PushMetrics,
    pub evacuation: EvacuationMetrics,
    pub budgets: BudgetSeries,
    pub space: SpaceSeries,
    pub data_path: DataPathMetrics,
    pub started: SystemTime,
    pub fetch_time: Histogram<Seconds>,
    pub waits: WaitMeter,
    pub index_cache_loads: Counter,
    pub removed_applications: Counter,
    pub removed_bytes: Counter,
    pub sweeper_blocked: Gauge,
    pub connections_max: Gauge,
    pub pipes_max: Gauge,
    pub index_cache_max_bytes: Gauge,
    pub applications: Gauge,
    pub connections: Gauge,
    pub open_streams: Gauge,
    pub open_blocks: Gauge,
    pub pipes_in_use: Gauge,
    pub buffer_bytes: Gauge,
    pub open_files: Gauge,
    pub executors: Gauge,
    pub index_cache_bytes: Gauge,
    pub store_degraded: Gauge,
}

impl Metrics {
    pub fn new() -> Arc<Self> {
        let (mut root, started) = (Registry::default(), SystemTime::now());
        root.register_collector(Box::new(process::Process { started }));
        let registry = root.sub_registry_with_prefix("faro");
        let mut family = |name, help| {
            let family = Labelled::default();
            registry.register(name, help, family.clone());
            family
        };
        let by_path = |family: Labelled| {
            TransferPath::LABELS.map(|path| family.get_or_create(&[("path", path)]).clone())
        };
        let served_bytes = by_path(family("served_bytes", "Block bytes sent"));
        let served_blocks = by_path(family("served_blocks", "Blocks sent to their end"));
        let errors = family("errors", "Failure replies and closes, by cause");
        ALERTED_CAUSES.iter().for_each(|cause| drop(errors.get_or_create(&[("cause", *cause)])));
        let (block_size, fetch_time) = (Histogram::default(), Histogram::default());
        registry.register("block_size_bytes", "Sizes of the blocks sent", block_size.clone());
        let help = "Time from a fetch's request to the end of its last block";
        registry.register("fetch_duration_seconds", help, fetch_time.clone());
        let (index_cache_loads, dropped) = (Counter::default(), LOG_LINES_DROPPED.clone());
        let help = "Index files read into the cache";
        registry.register("index_cache_loads", help, index_cache_loads.clone());
        registry.register("log_lines_dropped", "Log lines lost to a stalled reader", dropped);
        let (removed_applications, removed_bytes) = (Counter::default(), Counter::default());
        let help = "Applications removed by the operator or the sweeper";
        registry.register("removed_applications", help, removed_applications.clone());
        registry.register("removed_bytes", "Bytes of their files deleted", removed_bytes.clone());
        let memory = ConstGauge::new(memory_limit_bytes() as i64);
        registry.register(
            "memory_limit_bytes",
            "The control group's memory, or the host's",
            memory,
        );
        let (phase, info) = (Family::default(), Family::default());
        registry.register("phase", "1 for the phase that faro is in", phase.clone());
        registry.register("build_info", "The version and the I/O back end", info.clone());
        let (apps, disks) = (AppSeries::register(registry), DiskSeries::register(registry));
        let help = "Time that connections with a fetch under way waited, by cause";
        let wait_series = add_metric(registry, "wait_seconds", help);
        let data_path = DataPathMetrics::register(registry);
        let push = PushMetrics::register(registry);
        let evacuation = EvacuationMetrics::register(registry);
        let budgets = BudgetSeries::register(registry);
        let space = SpaceSeries::register(registry);
        let mut gauge = |name, help| {
            let gauge = Gauge::default();
            registry.register(name, help, gauge.clone());
            gauge
        };
        Arc::new(Self {
            served_bytes,
            served_blocks,
            errors,
            errors_by_cause: Mutex::default(),
            block_size,
            wait_series,
            apps,
            disks,
            phase,
            info,
            push,
            evacuation,
            budgets,
            space,
            data_path,
            started,
            fetch_time,
            waits: WaitMeter::default(),
            index_cache_loads,
            removed_applications,
            removed_bytes,
            sweeper_blocked: gauge("sweeper_blocked", "1 while the sweeper cannot do its work"),
            connections_max: gauge("connections_max", "Connections beyond which new ones wait"),
            pipes_max: gauge("pipes_max", "Pipes beyond which batches are copied"),
            index_cache_max_bytes: gauge("index_cache_max_bytes", "The index cache's budget"),
            applications: gauge("applications", "Applications with a registered executor"),
            connections: gauge("connections", "Open connections"),
            open_streams: gauge("open_streams", "Streams with chunks not yet sent"),
            open_blocks: gauge("open_blocks", "Blocks that the open streams name"),
            pipes_in_use: gauge("pipes_in_use", "Pipes that hold a batch"),
            buffer_bytes: gauge("buffer_bytes", "Bytes of the buffers that hold a batch"),
            open_files: gauge("open_files", "Open data files"),
            executors: gauge("executors", "Registered executors"),
            index_cache_bytes: gauge("index_cache_bytes", "Memory held by cached indexes"),
            store_degraded: gauge("store_degraded", "1 while the state store is damaged or behind"),
            samplers: Mutex::default(),
            registry: root,
        })
    }

    pub fn served(&self, path: TransferPath, sizes: &BlockSizes, bytes: u64) {
        self.served_blocks[path as usize].inc_by(sizes.count());
        self.served_bytes[path as usize].inc_by(bytes);
        self.block_size.add(sizes);
    }

    /// Blocks and bytes sent on all paths.
    pub fn served_totals(&self) -> [u64; 2] {
        [&self.served_blocks, &self.served_bytes].map(|paths| paths.iter().map(Counter::get).sum())
    }

    /// Only the causes that have occurred.
    pub fn errors_by_cause(&self) -> BTreeMap<String, u64> {
        self.errors_by_cause
            .lock()
            .iter()
            .map(|(cause, count)| (cause.to_string(), *count))
            .collect()
    }

    pub fn error(&self, cause: &'static str) {
        self.errors.get_or_create(&[("cause", cause)]).inc();
        *self.errors_by_cause.lock().entry(cause).or_default() += 1;
    }

    pub fn set_disk(&self, sample: DiskSample) {
        self.disks.update(sample);
    }

    /// Takes every registered application.
    pub fn set_apps<'a>(&self, apps: impl Iterator<Item = (&'a str, &'a AppMeter)>) {
        let ([blocks, bytes], wait_micros) = (self.served_totals(), self.waits.micros());
        let (errors, fetch_time) =
            (self.errors_by_cause.lock().values().sum(), self.fetch_time.read());
        self.apps.update(Counts { blocks, bytes, errors, wait_micros, fetch_time }, apps);
    }

    pub fn set_phase(&self, phase: &'static str, is_current: bool) {
        self.phase.get_or_create(&[("phase", phase)]).set(is_current.into());
    }

    pub fn set_io(&self, io: &'static str) {
        self.info.get_or_create(&[("version", env!("CARGO_PKG_VERSION")), ("io", io)]).set(1);
    }

    /// Runs `sampler` before each scrape, to set gauges that are cheaper to read than to maintain.
    pub fn on_scrape(&self, sampler: impl Fn(&Metrics) + Send + 'static) {
        self.samplers.lock().push(Box::new(sampler));
    }

    /// Takes time in proportion to the applications and descriptors, so keep it off any runtime.
    /// `sample_once` is a sampler for this scrape alone.
    pub fn encode_with(&self, sample_once: impl FnOnce()) -> String {
        // Held to the end, so that no page shows the series that another scrape is replacing.
        let samplers = self.samplers.lock();
        samplers.iter().for_each(|sample| sample(self));
        sample_once();
        for (cause, micros) in waits::CAUSES.into_iter().zip(self.waits.micros()) {
            set_micros(&self.wait_series.get_or_create(&[("cause", cause)]), micros);
        }
        let mut page = String::new();
        prometheus_text::encode(&mut page, &self.registry)
            .expect("writing to a string cannot fail");
        page
    }
}
