//! The load that a disk's lane does, of chunks whose next step needs that disk.

use std::os::fd::AsFd;

use super::kernel::Kernel;
use super::load::{Load, Loaded};
use super::path::{Paths, fill_cold};
use super::plan::BatchPlan;
use super::resources::Resources;
use crate::shuffle::{DiskId, Locator, Lookup, OpenFile, ReadError};

impl Load {
    /// Blocks on the disk.
    pub fn run_cold(self, disk: DiskId, resources: &Resources, kernel: &dyn Kernel) -> Loaded {
        let (paths, Self { id, home, chunks, bytes_max, .. }) = (self.paths(resources), self);
        let (mut plan, shuffle) = (BatchPlan::new(chunks), &resources.node.shuffle);
        let learn_caching = |file: &OpenFile| {
            file.caching.get_or_init(|| kernel.caching(file.as_fd(), file.stamp.identity.len));
        };
        let locator = Locator::new(shuffle, disk).showing(&learn_caching);
        locate(&mut plan, &locator, paths, bytes_max, resources);
        let read_cost =
            resources.prefetcher.prefetch(&mut plan, &locator, &shuffle.disks[disk], kernel);
        let path = paths.choose(&mut plan, bytes_max);
        let carrier = fill_cold(path, &mut plan, &resources.pools[home], kernel);
        let mut loaded = Loaded::new(id, plan, carrier, resources);
        resources.prefetcher.record_uses(&mut loaded.uses, &shuffle.disks);
        resources.health(disk).record_load();
        Loaded { cost: loaded.cost + read_cost, ..loaded }
    }
}

/// From chunks to ranges of open files, in order, until the batch is full.
fn locate(
    plan: &mut BatchPlan,
    locator: &Locator,
    paths: Paths,
    bytes_max: u64,
    resources: &Resources,
) {
    while let Some(mut chunk) = plan.next_chunk(bytes_max) {
        let Some((executor, block)) = chunk.source() else {
            plan.push(chunk, None);
            continue;
        };
        let mut lookup = chunk.lookup();
        let located = locator.locate(executor, block, &mut lookup);
        (chunk.missed, chunk.unlocated) = (true, false);
        let goes_on = match located {
            Ok(Some(segment)) => match chunk.check_fits(segment.bytes()) {
                Ok(()) => paths.add(plan, chunk, segment),
                Err(failure) => {
                    chunk.fail(failure);
                    plan.push(chunk, None);
                    true
                }
            },
            Ok(None) => {
                // Once its index has been read, all else may be cached.
                chunk.missed = !matches!(lookup, Lookup::Ranged(..));
                chunk.set_lookup(lookup);
                plan.leftovers.redirect(chunk)
            }
            Err(error) => {
                if matches!(error, ReadError::Scarce) {
                    resources.shed();
                }
                plan.leftovers.rest.push_front(chunk);
                plan.leftovers.handle_read_error(error);
                !plan.leftovers.must_pause && plan.leftovers.broken.is_none()
            }
        };
        if !goes_on {
            return;
        }
    }
}
