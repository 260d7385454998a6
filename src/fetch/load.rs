//! A load: locate some chunks, and put their replies into one batch.

use std::collections::VecDeque;

use super::ahead::BlockRead;
use super::batch::Batch;
use super::leftovers::Leftovers;
use super::path::{Carrier, Paths};
use super::plan::BatchPlan;
use super::resources::Resources;
use crate::connection::ChunkRequest;
use crate::limits::LOAD_COST_BYTES;
use crate::shuffle::DiskId;

/// Where a chunk's next step is taken.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Route {
    /// On its connection's loop, which loads only what is cached.
    Loop,
    /// On the lane of this disk, which may wait for it.
    Disk(DiskId),
}

impl Route {
    pub fn of(chunk: &ChunkRequest) -> Self {
        chunk.missed.then(|| chunk.disk()).flatten().map_or(Self::Loop, Self::Disk)
    }
}

pub struct Load {
    pub id: u64,
    pub app: u64,
    /// Copies of those in the sender's queue, so the load can be given up at any time.
    pub chunks: VecDeque<ChunkRequest>,
    pub bytes_max: u64,
    /// Encrypted connections need the bytes in memory.
    pub must_copy: bool,
    /// The loop whose buffers and pipes it takes.
    pub home: usize,
    /// Whether a lane may pass it straight on to another.
    pub may_travel: bool,
}

impl Load {
    pub(super) fn paths(&self, resources: &Resources) -> Paths {
        // Copying a chunk that has met an error tells what the error is.
        let may_splice = !self.must_copy && self.chunks.front().is_some_and(|c| c.faults() == 0);
        Paths::new(resources.options.transfer, may_splice)
    }
}

pub struct Loaded {
    pub id: u64,
    pub batch: Option<Batch>,
    pub leftovers: Leftovers,
    /// What it took of its thread, in bytes' worth of time.
    pub cost: u64,
    /// Its blocks that read-ahead knows of, and has yet to be told of.
    pub uses: Vec<BlockRead>,
}

impl Loaded {
    pub(super) fn new(id: u64, plan: BatchPlan, carrier: Carrier, resources: &Resources) -> Self {
        let uses = resources.prefetcher.uses_in(&plan);
        let (pieces, leftovers) = plan.finish();
        let batch = Batch::new(pieces, carrier);
        let loaded_bytes = &resources.node.metrics.data_path.loaded_bytes;
        loaded_bytes.inc_by(batch.as_ref().map_or(0, Batch::body_bytes));
        let cost = LOAD_COST_BYTES + batch.as_ref().map_or(0, Batch::held_bytes);
        Self { id, batch, leftovers, cost, uses }
    }

    /// What stands for a load that its sender no longer awaits.
    pub fn withdrawn(id: u64) -> Self {
        Self { id, batch: None, leftovers: Leftovers::default(), cost: 0, uses: Vec::new() }
    }
}
