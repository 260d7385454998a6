//! Traffic by application, within a fixed number of series.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::registry::Registry;

use super::{ByText, Served, printable};
use crate::limits::operations::{APP_LABEL_CHARS_MAX, APP_LABELS_MAX};

/// The label of all applications that have none of their own.
const OTHER: &str = "(other)";

/// What was sent of one application's blocks. The application owns it, so recording needs no lookup.
#[derive(Debug, Default)]
pub struct AppMeter {
    pub served: Served,
    /// Seconds since the epoch; zero before the first fetch.
    last_fetch: AtomicU64,
    /// How much of `served` earlier scrapes have seen.
    scraped: [AtomicU64; 2],
}

impl AppMeter {
    pub fn record(&self, blocks: u64, bytes: u64) {
        self.served.add(blocks, bytes);
        self.last_fetch.store(UNIX_EPOCH.elapsed().unwrap_or_default().as_secs(), Relaxed);
    }

    pub fn last_fetch(&self) -> Option<SystemTime> {
        let seconds = self.last_fetch.load(Relaxed);
        (seconds > 0).then(|| UNIX_EPOCH + Duration::from_secs(seconds))
    }

    /// Blocks and bytes since the last call.
    fn take_news(&self) -> [u64; 2] {
        let now = [self.served.blocks(), self.served.bytes()];
        [0, 1].map(|at| now[at] - self.scraped[at].swap(now[at], Relaxed))
    }
}

/// Gives the labels to the applications that have been busiest lately.
pub(super) struct AppSeries {
    /// Blocks and bytes.
    families: [ByText<Counter>; 2],
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Each labelled application's recent bytes. They halve at every scrape, so one that has a label
    /// keeps it until another is about twice as busy.
    scores: HashMap<String, u64>,
    /// Blocks and bytes that went to any label but `OTHER`.
    named: [u64; 2],
}

impl AppSeries {
    pub fn register(registry: &mut Registry) -> Self {
        let families = [ByText::default(), ByText::default()];
        let [blocks, bytes] = families.clone();
        registry.register("app_served_blocks", "Blocks sent, by application", blocks);
        registry.register("app_served_bytes", "Block bytes sent, by application", bytes);
        Self { families, state: Mutex::default() }
    }

    /// `totals` are the node's blocks and bytes, read before `apps`. What no label accounts for goes
    /// to `OTHER`, the last traffic of applications that have ended included.
    pub fn update<'a>(
        &self,
        totals: [u64; 2],
        apps: impl Iterator<Item = (&'a str, &'a AppMeter)>,
    ) {
        let State { scores, named } = &mut *self.state.lock();
        let mut candidates = HashMap::<String, [u64; 2]>::new();
        for (id, meter) in apps.filter(|(_, meter)| meter.last_fetch().is_some()) {
            let label: String = printable(id).chars().take(APP_LABEL_CHARS_MAX).collect();
            let news = meter.take_news();
            if label != OTHER && (news != [0, 0] || scores.contains_key(&label)) {
                let sums = candidates.entry(label).or_default();
                *sums = [sums[0] + news[0], sums[1] + news[1]];
            }
        }
        let score = |label: &String, bytes| bytes + scores.get(label).map_or(0, |s| s.div_ceil(2));
        let mut ranked: Vec<_> = candidates
            .into_iter()
            .map(|(label, news)| (score(&label, news[1]), label, news))
            .collect();
        ranked.sort_unstable_by(|a, b| b.cmp(a));
        ranked.truncate(APP_LABELS_MAX);

        let kept = ranked.iter().map(|(score, label, _)| (label.clone(), *score)).collect();
        let mut lost = std::mem::replace(scores, kept);
        lost.retain(|label, _| !scores.contains_key(label));
        for (at, family) in self.families.iter().enumerate() {
            for label in lost.keys() {
                family.remove(&[("app", label.clone())]);
            }
            for (_, label, news) in &ranked {
                family.get_or_create(&[("app", label.clone())]).inc_by(news[at]);
                named[at] += news[at];
            }
            let other = family.get_or_create(&[("app", OTHER.into())]);
            other.inner().fetch_max(totals[at].saturating_sub(named[at]), Relaxed);
        }
    }
}
