//! Counters and gauges, in Prometheus's text format.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use parking_lot::Mutex;
use prometheus_client::encoding::text;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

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
type ByDisk<M> = Family<[(&'static str, String); 1], M>;
type Sampler = Box<dyn Fn(&Metrics) + Send>;

pub struct Metrics {
    registry: Registry,
    samplers: Mutex<Vec<Sampler>>,
    served_bytes: [Counter; 3],
    served_blocks: [Counter; 3],
    errors: Labelled,
    disk_queued: ByDisk<Gauge>,
    disk_wait: ByDisk<Gauge<f64, AtomicU64>>,
    disk_fenced: ByDisk<Gauge>,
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
        let mut registry = Registry::with_prefix("faro");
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
        let (disk_queued, disk_wait, disk_fenced) =
            (ByDisk::default(), ByDisk::default(), ByDisk::default());
        registry.register(
            "disk_queued_jobs",
            "Jobs waiting for the disk's lane",
            disk_queued.clone(),
        );
        registry.register(
            "disk_longest_job_seconds",
            "Age of the oldest job under way on the disk",
            disk_wait.clone(),
        );
        registry.register("disk_fenced", "1 while the disk is fenced", disk_fenced.clone());
        let mut gauge = |name, help| {
            let gauge = Gauge::default();
            registry.register(name, help, gauge.clone());
            gauge
        };
        Arc::new(Self {
            served_bytes,
            served_blocks,
            errors,
            disk_queued,
            disk_wait,
            disk_fenced,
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
            registry,
        })
    }

    pub fn served(&self, path: TransferPath, blocks: u64, bytes: u64) {
        self.served_blocks[path as usize].inc_by(blocks);
        self.served_bytes[path as usize].inc_by(bytes);
    }

    pub fn error(&self, cause: &'static str) {
        self.errors.get_or_create(&[("cause", cause)]).inc();
    }

    pub fn set_disk(&self, root: &Path, queued: usize, longest_job: Duration, fenced: bool) {
        let label = [("disk", root.display().to_string().escape_default().to_string())];
        self.disk_queued.get_or_create(&label).set(queued as i64);
        self.disk_wait.get_or_create(&label).set(longest_job.as_secs_f64());
        self.disk_fenced.get_or_create(&label).set(fenced.into());
    }

    /// Runs `sampler` before each scrape, to set gauges that are cheaper to read than to maintain.
    pub fn on_scrape(&self, sampler: impl Fn(&Metrics) + Send + 'static) {
        self.samplers.lock().push(Box::new(sampler));
    }

    pub fn encode(&self) -> String {
        self.samplers.lock().iter().for_each(|sample| sample(self));
        let mut page = String::new();
        text::encode(&mut page, &self.registry).expect("writing to a string cannot fail");
        page
    }
}
