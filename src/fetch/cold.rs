//! The load that a disk's lane does, of chunks whose next step needs that disk.

use std::ops::ControlFlow;
use std::os::fd::AsFd;

use super::kernel::Kernel;
use super::load::{Load, Loaded};
use super::path::{Paths, fill_cold};
use super::plan::BatchPlan;
use super::resources::Resources;
use crate::connection::ChunkRequest;
use crate::shuffle::{DiskId, Locator, Lookup, OpenFile, ReadError};

impl Load {
    /// Blocks on the disk. If all its chunks next need one other disk, it may go on there.
    pub fn run_cold(
        &mut self,
        disk: DiskId,
        resources: &Resources,
        kernel: &dyn Kernel,
    ) -> ControlFlow<Loaded, DiskId> {
        let (paths, &Self { id, home, bytes_max, .. }) = (self.paths(resources), &*self);
        let chunks = std::mem::take(&mut self.chunks);
        let (mut plan, shuffle) = (BatchPlan::new(chunks), &resources.node.shuffle);
        let learn_caching = |file: &OpenFile| {
            file.caching.get_or_init(|| kernel.caching(file.as_fd(), file.stamp.identity.len));
        };
        let locator = Locator::new(shuffle, disk).showing(&learn_caching);
        let count = plan.leftovers.rest.len();
        locate(&mut plan, &locator, paths, bytes_max, resources);
        let moved = &mut plan.leftovers.moved;
        if let Some(next) =
            next_disk(moved, resources).filter(|_| self.may_travel && moved.len() == count)
        {
            self.chunks.extend(moved.drain(..));
            resources.health(disk).record_load();
            return ControlFlow::Continue(next);
        }
        let read_cost =
            resources.prefetcher.prefetch(&mut plan, &locator, &shuffle.disks[disk], kernel);
        let path = paths.choose(&mut plan, bytes_max);
        let carrier = fill_cold(path, &mut plan, &resources.pools[home], kernel);
        let mut loaded = Loaded::new(id, plan, carrier, resources);
        resources.prefetcher.record_uses(&mut loaded.uses, &shuffle.disks);
        resources.health(disk).record_load();
        ControlFlow::Break(Loaded { cost: loaded.cost + read_cost, ..loaded })
    }
}

/// The one disk that they all need. While no block misses, those that have been looked up are left to
/// the loop, as is a fenced disk.
fn next_disk(chunks: &[ChunkRequest], resources: &Resources) -> Option<DiskId> {
    let disk =
        chunks.first()?.disk().filter(|disk| !resources.node.shuffle.disks[*disk].is_fenced())?;
    let is_cold = resources.prefetcher.has_missed_lately();
    chunks
        .iter()
        .all(|chunk| (chunk.missed || is_cold) && chunk.disk() == Some(disk))
        .then_some(disk)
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
