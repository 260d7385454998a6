//! One trip to a lane: locate some chunks, and put their replies into one batch.

use std::collections::VecDeque;

use futures_util::future::AbortRegistration;

use super::batch::Batch;
use super::disk_health::StartSignal;
use super::path::{self, Carrier, Filling, PipeLoad};
use super::plan::BatchPlan;
use super::{Kernel, Resources, locate};
use crate::connection::ChunkRequest;
use crate::limits::{LOAD_COST_BYTES, READ_FAULTS_MAX, WHOLE_REPLY_BYTES_MAX};
use crate::shuffle::{DiskId, Lookup, ReadError};

/// The threads that a load runs on.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum LaneId {
    /// Loads only what is cached, from any disk.
    Cache,
    /// May wait for this one disk.
    Disk(DiskId),
}

impl LaneId {
    pub fn of(chunk: &ChunkRequest) -> Self {
        chunk.missed.then(|| chunk.disk()).flatten().map_or(Self::Cache, Self::Disk)
    }
}

pub struct Load {
    pub id: u64,
    pub lane: LaneId,
    pub app: u64,
    pub chunks: VecDeque<ChunkRequest>,
    pub bytes_max: u64,
    /// Encrypted connections need the bytes in memory.
    pub must_copy: bool,
    pub signal: StartSignal,
    /// For the host to take, which learns from it that the sender has given the load up.
    pub withdrawn: Option<AbortRegistration>,
}

/// The chunks of a load that are not in its batch.
#[derive(Default)]
pub struct Leftovers {
    /// They go back to the front of their queue.
    pub rest: VecDeque<ChunkRequest>,
    /// Their next step is on another lane.
    pub moved: Vec<ChunkRequest>,
    /// Their files are being replaced.
    pub unsettled: Vec<ChunkRequest>,
    /// The first of `rest` met passing trouble, and should wait a moment.
    pub must_pause: bool,
    /// Why a reply can be neither finished nor failed. The connection must close.
    pub broken: Option<String>,
}

impl Leftovers {
    /// Takes a chunk that came before all of `rest`, and that needs another lane. Says whether the
    /// chunks behind it may go ahead.
    pub(super) fn redirect(&mut self, chunk: ChunkRequest) -> bool {
        let is_free = !chunk.is_pinned();
        if is_free {
            self.moved.push(chunk)
        } else {
            self.rest.push_front(chunk)
        }
        is_free
    }

    /// Decides what `error` means for the first of `rest`: a failure reply, another try, or the end.
    pub(super) fn handle_read_error(&mut self, error: ReadError) {
        let Some(chunk) = self.rest.front_mut() else { return };
        let has_begun = chunk.sent() > 0;
        chunk.faults += u8::from(matches!(error, ReadError::Io { .. }));
        match error {
            ReadError::Scarce if chunk.take_retry() => self.must_pause = true,
            // After a close Spark tries again, where a failure would rerun maps.
            ReadError::Scarce => self.broken = Some(error.to_string()),
            ReadError::Io { .. } if chunk.faults < READ_FAULTS_MAX => self.must_pause = true,
            ReadError::Unsettled if has_begun => self.broken = Some("its file has changed".into()),
            _ if has_begun => self.broken = Some(error.to_string()),
            ReadError::Unsettled if chunk.take_retry() => {
                chunk.set_lookup(Lookup::Fresh);
                match chunk.is_pinned() {
                    true => self.must_pause = true,
                    false => self.unsettled.extend(self.rest.pop_front()),
                }
            }
            // A failure would rerun maps. After a close, the reader asks the node that has them now.
            _ if chunk.source().is_some_and(|(executor, _)| executor.is_released()) => {
                self.broken = Some(format!("its executor has moved: {error}"));
            }
            _ => chunk.fail(error.into()),
        }
    }
}

pub struct Loaded {
    pub id: u64,
    pub batch: Option<Batch>,
    pub leftovers: Leftovers,
    /// What it took of its lane, in bytes' worth of time.
    pub cost: u64,
}

impl Loaded {
    /// What stands for a load that its sender no longer awaits.
    pub fn withdrawn(id: u64) -> Self {
        Self { id, batch: None, leftovers: Leftovers::default(), cost: 0 }
    }
}

pub enum Loading {
    Done(Loaded),
    /// The pipe is still to be filled, by the loop's ring or by [`PipeLoad::fill`].
    Pipe(PipeLoad),
}

/// What each step of a load works with.
pub struct LoadContext<'a> {
    pub resources: &'a Resources,
    pub kernel: &'a dyn Kernel,
    pub lane: LaneId,
    pub bytes_max: u64,
    pub may_splice: bool,
}

/// The part of a load's result that is known before its batch is filled.
pub struct Receipt {
    id: u64,
    read_cost: u64,
}

impl Receipt {
    pub(super) fn with(
        self,
        plan: BatchPlan,
        carrier: Box<dyn Carrier>,
        resources: &Resources,
    ) -> Loaded {
        resources.prefetcher.record_loaded(&plan, &resources.node.shuffle.disks);
        let (pieces, leftovers) = plan.finish();
        let batch = Batch::new(pieces, carrier);
        let bytes = batch.as_ref().map_or(0, Batch::held_bytes);
        resources
            .node
            .metrics
            .data_path
            .loaded_bytes
            .inc_by(batch.as_ref().map_or(0, Batch::body_bytes));
        Loaded { id: self.id, batch, leftovers, cost: LOAD_COST_BYTES + self.read_cost + bytes }
    }
}

impl Load {
    /// On a disk's lane, it blocks on that disk.
    pub fn run(self, resources: &Resources, kernel: &dyn Kernel) -> Loading {
        let Self { id, lane, chunks, bytes_max, must_copy, signal, .. } = self;
        signal.raise();
        // Copying a chunk that has met an error tells what the error is.
        let may_splice = !must_copy && chunks.front().is_some_and(|chunk| chunk.faults == 0);
        let context = LoadContext { resources, kernel, lane, bytes_max, may_splice };
        let mut plan = BatchPlan::new(chunks);
        let read_cost = match lane {
            LaneId::Cache => {
                locate::in_caches(&mut plan, &context);
                0
            }
            LaneId::Disk(disk) => {
                locate::on_disk(&mut plan, disk, &context);
                resources.prefetcher.prefetch(&mut plan, disk, &context)
            }
        };
        // A reply that is split holds the socket while its rest is loaded.
        let first_bytes = plan.pieces().next().map_or(0, |piece| piece.len());
        let bytes_max = bytes_max.max(first_bytes.min(WHOLE_REPLY_BYTES_MAX));
        let receipt = Receipt { id, read_cost };
        let loading = match path::load(&mut plan, &LoadContext { bytes_max, ..context }) {
            Filling::Done(carrier) => Loading::Done(receipt.with(plan, carrier, resources)),
            Filling::Pipe(pipe) => Loading::Pipe(PipeLoad::new(plan, pipe, receipt)),
        };
        if let LaneId::Disk(disk) = lane {
            resources.health(disk).record_load();
        }
        loading
    }
}
