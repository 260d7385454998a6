//! The metrics of space. A scrape never waits for files to be counted: it shows the last count,
//! and asks for another.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use tokio::time::sleep;

use crate::limits::operations::{SCRAPED_COUNT_INTERVALS, SCRAPED_COUNT_REST_FACTOR};
use crate::node::Node;

/// The page of all metrics. It waits briefly for the roots, so run it off any runtime.
pub fn scrape(node: &Node) -> String {
    let (upkeep, shuffle, series) = (&node.upkeep, &node.shuffle, &node.metrics.space);
    upkeep.is_scraped.store(true, Relaxed);
    upkeep.roots.refresh(&shuffle.disks);
    let (held, apps) = (upkeep.last_held_bytes(), shuffle.registry.apps());
    node.metrics.encode_with(|| {
        for disk in shuffle.disks.iter() {
            series.set_disk(disk.path(), upkeep.roots.space(disk));
        }
        series.set_apps(apps.iter().filter_map(|app| Some((&*app.id, *held.get(&app.key)?))));
    })
}

/// Counts the files now and then, for as long as somebody scrapes. It never returns.
pub async fn run(node: &Node, interval: Duration) {
    loop {
        sleep(interval).await;
        if node.upkeep.is_scraped.swap(false, Relaxed) {
            let began = Instant::now();
            node.upkeep.count(node, began.checked_sub(interval).unwrap_or(began)).await;
            let usual_rest = interval.saturating_mul(SCRAPED_COUNT_INTERVALS - 1);
            sleep(usual_rest.max(began.elapsed() * SCRAPED_COUNT_REST_FACTOR)).await;
        }
    }
}
