//! Traffic, waiting and errors by application, within a fixed number of series.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::registry::Registry;

use super::histogram::{Histogram, Reading, Seconds};
use super::waits::{CAUSES, WaitMeter, WaitTimes};
use super::{ByText, SecondsCounter, Served, add_metric, printable};
use crate::limits::operations::{APP_LABEL_CHARS_MAX, APP_LABELS_MAX};

/// The label of all applications that have none of their own.
pub(super) const OTHER: &str = "(other)";

pub(super) fn label_of(app_id: &str) -> String {
    printable(app_id).chars().take(APP_LABEL_CHARS_MAX).collect()
}

/// How one application's fetches have fared. The application owns it, so recording needs no lookup.
#[derive(Debug, Default)]
pub struct AppMeter {
    pub served: Served,
    pub fetch_time: Histogram<Seconds>,
    pub errors: AtomicU64,
    pub waits: WaitMeter,
    /// The part of `waits` that was spent on each disk's lane, by the disk's index.
    disk_waits: Mutex<Vec<(usize, WaitTimes)>>,
    /// Seconds since the epoch; zero before the first fetch.
    last_fetch: AtomicU64,
    /// What earlier scrapes have seen.
    scraped: Mutex<Option<Box<Counts>>>,
}

impl AppMeter {
    pub fn record(&self, blocks: u64, bytes: u64) {
        self.served.add(blocks, bytes);
        self.last_fetch.store(UNIX_EPOCH.elapsed().unwrap_or_default().as_secs(), Relaxed);
    }

    pub fn record_disk_wait(&self, disk: usize, times: &WaitTimes) {
        let mut disks = self.disk_waits.lock();
        match disks.iter_mut().find(|(index, _)| *index == disk) {
            Some((_, sum)) => {
                (sum.queue, sum.disk) = (sum.queue + times.queue, sum.disk + times.disk)
            }
            None => disks.push((disk, *times)),
        }
    }

    pub fn disk_waits(&self) -> Vec<(usize, WaitTimes)> {
        self.disk_waits.lock().clone()
    }

    pub fn last_fetch(&self) -> Option<SystemTime> {
        let seconds = self.last_fetch.load(Relaxed);
        (seconds > 0).then(|| UNIX_EPOCH + Duration::from_secs(seconds))
    }

    /// An application whose first fetch hangs or fails has been sent nothing, and still counts.
    pub fn has_been_active(&self) -> bool {
        self.last_fetch().is_some()
            || self.errors.load(Relaxed) > 0
            || self.waits.micros() != [0; 4]
    }

    /// What has happened since the last call.
    fn take_news(&self) -> Counts {
        let now = Counts {
            blocks: self.served.blocks(),
            bytes: self.served.bytes(),
            errors: self.errors.load(Relaxed),
            wait_micros: self.waits.micros(),
            fetch_time: self.fetch_time.read(),
        };
        let before = std::mem::replace(&mut **self.scraped.lock().get_or_insert_default(), now);
        now.combine(&before, u64::saturating_sub)
    }
}

/// All that is counted under one label.
#[derive(Debug, Default, Clone, Copy, PartialEq)]
pub(super) struct Counts {
    pub blocks: u64,
    pub bytes: u64,
    pub errors: u64,
    pub wait_micros: [u64; 4],
    pub fetch_time: Reading,
}

impl Counts {
    fn combine(&self, other: &Self, operation: fn(u64, u64) -> u64) -> Self {
        use std::array::from_fn;
        Self {
            blocks: operation(self.blocks, other.blocks),
            bytes: operation(self.bytes, other.bytes),
            errors: operation(self.errors, other.errors),
            wait_micros: from_fn(|at| operation(self.wait_micros[at], other.wait_micros[at])),
            fetch_time: from_fn(|at| operation(self.fetch_time[at], other.fetch_time[at])),
        }
    }

    fn add(&mut self, other: &Self) {
        *self = self.combine(other, u64::saturating_add);
    }
}

/// Gives the labels to the applications that have been busiest lately.
pub(super) struct AppSeries {
    blocks: ByText<Counter>,
    bytes: ByText<Counter>,
    errors: ByText<Counter>,
    waits: Family<[(&'static str, String); 2], SecondsCounter>,
    fetch_time: ByText<Histogram<Seconds>>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    rows: HashMap<String, Row>,
    /// What went to any label but `OTHER`.
    named: Counts,
    other: Counts,
}

#[derive(Default)]
struct Row {
    /// Its recent bytes. They halve at every scrape, so an application that has a label keeps it
    /// until another is about twice as busy.
    score: u64,
    /// Since it got its label.
    counts: Counts,
}

impl AppSeries {
    pub fn register(registry: &mut Registry) -> Self {
        let app = registry.sub_registry_with_prefix("app");
        Self {
            blocks: add_metric(app, "served_blocks", "Blocks sent, by application"),
            bytes: add_metric(app, "served_bytes", "Block bytes sent, by application"),
            errors: add_metric(app, "errors", "Failure replies and closes, by application"),
            waits: add_metric(app, "wait_seconds", "Time that its connections waited, by cause"),
            fetch_time: add_metric(app, "fetch_duration_seconds", "Time that its fetches took"),
            state: Mutex::default(),
        }
    }

    /// `totals` are the node's, read before `apps`. What no label accounts for goes to `OTHER`, the
    /// last traffic of applications that have ended included.
    pub fn update<'a>(&self, totals: Counts, apps: impl Iterator<Item = (&'a str, &'a AppMeter)>) {
        let State { rows, named, other } = &mut *self.state.lock();
        let mut candidates = HashMap::<String, Counts>::new();
        for (id, meter) in apps.filter(|(_, meter)| meter.has_been_active()) {
            let (label, news) = (label_of(id), meter.take_news());
            if label != OTHER && (news != Counts::default() || rows.contains_key(&label)) {
                candidates.entry(label).or_default().add(&news);
            }
        }
        let old_score = |label: &String| rows.get(label).map_or(0, |row| row.score.div_ceil(2));
        let mut ranked: Vec<_> =
            candidates.iter().map(|(label, news)| (news.bytes + old_score(label), label)).collect();
        ranked.sort_unstable_by(|a, b| b.cmp(a));
        ranked.truncate(APP_LABELS_MAX);

        let mut lost = std::mem::take(rows);
        for (score, label) in ranked {
            let mut counts = lost.remove(label).unwrap_or_default().counts;
            counts.add(&candidates[label]);
            named.add(&candidates[label]);
            self.publish(label, &counts);
            rows.insert(label.clone(), Row { score, counts });
        }
        lost.keys().for_each(|label| self.withdraw(label));
        *other = other.combine(&totals.combine(named, u64::saturating_sub), u64::max);
        self.publish(OTHER, other);
    }

    fn publish(&self, app: &str, counts: &Counts) {
        let label = [("app", app.to_owned())];
        self.blocks.get_or_create(&label).inner().store(counts.blocks, Relaxed);
        self.bytes.get_or_create(&label).inner().store(counts.bytes, Relaxed);
        self.errors.get_or_create(&label).inner().store(counts.errors, Relaxed);
        self.fetch_time.get_or_create(&label).write(&counts.fetch_time);
        for (cause, micros) in CAUSES.into_iter().zip(counts.wait_micros) {
            let labels = [("app", app.to_owned()), ("cause", cause.to_owned())];
            super::set_micros(&self.waits.get_or_create(&labels), micros);
        }
    }

    fn withdraw(&self, app: &str) {
        let label = [("app", app.to_owned())];
        for family in [&self.blocks, &self.bytes, &self.errors] {
            family.remove(&label);
        }
        self.fetch_time.remove(&label);
        for cause in CAUSES {
            self.waits.remove(&[("app", app.to_owned()), ("cause", cause.to_owned())]);
        }
    }
}
