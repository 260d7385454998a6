//! From a load's chunks to ranges of open files, in order, until the batch is full.

use std::os::fd::AsFd;

use super::load::LoadContext;
use super::path;
use super::plan::BatchPlan;
use crate::connection::ChunkRequest;
use crate::shuffle::{Caching, DiskId, Locator, Lookup, OpenFile, ReadError, Segment};

/// Plans the chunks whose index, open file and bytes are likely to be cached. The others miss.
pub fn in_caches(plan: &mut BatchPlan, context: &LoadContext) {
    let resources = context.resources;
    let may_try = |file: &OpenFile| {
        file.caching.get().is_some_and(|caching| *caching != Caching::Unknown)
            && !resources.health(file.disk).is_suspect()
    };
    while let Some(mut chunk) = next_chunk(plan, context) {
        let Some((executor, block)) = chunk.source() else {
            plan.push(chunk, None);
            continue;
        };
        let (shuffle, mut lookup) = (&resources.node.shuffle, chunk.lookup());
        let segment =
            (!chunk.missed).then(|| shuffle.locate_cached(executor, block, &mut lookup, may_try));
        let segment = segment.flatten().filter(|segment| {
            !path::suits_sendfile(unsent_bytes(&chunk, segment), context)
                && !resources.prefetcher.expects_miss(&chunk, segment)
        });
        let goes_on = match segment {
            Some(segment) => plan_segment(plan, chunk, segment, context),
            None => {
                chunk.missed = true;
                chunk.set_lookup(lookup);
                plan.leftovers.redirect(chunk)
            }
        };
        if !goes_on {
            return;
        }
    }
}

/// Blocks on `disk`, which the next step of every chunk needs.
pub fn on_disk(plan: &mut BatchPlan, disk: DiskId, context: &LoadContext) {
    let locator = Locator::new(&context.resources.node.shuffle, disk);
    while let Some(mut chunk) = next_chunk(plan, context) {
        let Some((executor, block)) = chunk.source() else {
            plan.push(chunk, None);
            continue;
        };
        let mut lookup = chunk.lookup();
        let goes_on = match locator.locate(executor, block, &mut lookup) {
            Ok(Some(segment)) => {
                learn_caching(&segment, context);
                chunk.missed = true;
                plan_segment(plan, chunk, segment, context)
            }
            Ok(None) => {
                // Once its index has been read, all else may be cached.
                chunk.missed = !matches!(lookup, Lookup::Ranged(..));
                chunk.set_lookup(lookup);
                plan.leftovers.redirect(chunk)
            }
            Err(error) => {
                if matches!(error, ReadError::Scarce) {
                    context.resources.shed();
                }
                chunk.missed = true;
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

pub fn learn_caching(segment: &Segment, context: &LoadContext) {
    if let Some(file) = &segment.file {
        file.caching.get_or_init(|| context.kernel.caching(file.as_fd(), file.stamp.identity.len));
    }
}

fn next_chunk(plan: &mut BatchPlan, context: &LoadContext) -> Option<ChunkRequest> {
    (plan.bytes() < context.bytes_max).then(|| plan.leftovers.rest.pop_front())?
}

fn unsent_bytes(chunk: &ChunkRequest, segment: &Segment) -> u64 {
    (segment.range.end - segment.range.start).saturating_sub(chunk.sent())
}

/// Says whether the batch can take more.
fn plan_segment(
    plan: &mut BatchPlan,
    mut chunk: ChunkRequest,
    segment: Segment,
    context: &LoadContext,
) -> bool {
    if let Err(failure) = chunk.check_fits(segment.range.end - segment.range.start) {
        chunk.fail(failure);
        plan.push(chunk, None);
        return true;
    }
    // A block for sendfile makes a batch by itself.
    let goes_alone = path::suits_sendfile(unsent_bytes(&chunk, &segment), context);
    if goes_alone && plan.count() > 0 {
        plan.leftovers.rest.push_front(chunk);
    } else {
        plan.push(chunk, Some(segment));
    }
    !goes_alone
}
