//! The metrics of space. A scrape never waits for files to be counted: it shows the last count,
//! and asks for another.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use tokio::time::sleep;

use super::census::Counts;
use super::roots::Roots;
use crate::limits::operations::{SCRAPED_COUNT_INTERVALS, SCRAPED_COUNT_REST_FACTOR};
use crate::rpc::Shared;

pub struct Usage {
    shared: Arc<Shared>,
    pub counts: Counts,
    pub roots: Roots,
    /// Whether the metrics have been read since the last count for them began.
    is_scraped: AtomicBool,
}

impl Usage {
    pub fn new(shared: &Arc<Shared>) -> Self {
        let (counts, roots) = (Counts::new(shared.clone()), Roots::new(shared.clone()));
        Self { shared: shared.clone(), counts, roots, is_scraped: false.into() }
    }

    /// The page of all metrics, in time that grows with the applications.
    pub fn scrape(&self) -> String {
        let (shuffle, metrics) = (self.shared.shuffle(), self.shared.metrics());
        self.is_scraped.store(true, Relaxed);
        let (held, apps) = (self.counts.last_held_bytes(), shuffle.registry.apps());
        metrics.encode_with(|| {
            for disk in shuffle.disks.iter() {
                metrics.space.set_disk(disk.path(), self.roots.last(disk).and_then(|l| l.ok()?));
            }
            let held = apps.iter().filter_map(|app| Some((&*app.id, *held.get(&app.key)?)));
            metrics.space.set_apps(held);
        })
    }

    /// Counts the files now and then, for as long as somebody scrapes. It never returns.
    pub async fn run(&self, interval: Duration) {
        loop {
            sleep(interval).await;
            if self.is_scraped.swap(false, Relaxed) {
                let began = Instant::now();
                self.counts.take(interval).await;
                let usual_rest = interval.saturating_mul(SCRAPED_COUNT_INTERVALS - 1);
                sleep(usual_rest.max(began.elapsed() * SCRAPED_COUNT_REST_FACTOR)).await;
            }
        }
    }
}
