//! One trip to a disk's lane: locate a run of chunks, choose their path, and load them.

use std::collections::VecDeque;
use std::io::{ErrorKind, IoSliceMut};
use std::ops::{ControlFlow, Range};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;

use tokio::sync::Semaphore;

use super::batch::{Batch, Carrier};
use super::fill::Fill;
use super::gather::{Shortfall, gather};
use super::plan::{Part, Plan};
use super::{Resources, Transfer};
use crate::connection::ChunkRequest;
use crate::engine::sys::Kernel;
use crate::limits::{
    GATHER_BELOW_BYTES, READ_AHEAD_BYTES_MAX, READ_FAULTS_MAX, SENDFILE_FROM_BYTES,
};
use crate::shuffle::{DiskId, Locator, Lookup, ReadError, Segment};

pub struct Job {
    /// `None` if all its chunks have failed already. Such a job touches no disk.
    pub disk: Option<DiskId>,
    pub app: u64,
    pub wants: VecDeque<ChunkRequest>,
    pub bytes_max: u64,
    /// Encrypted connections need the bytes in memory.
    pub must_copy: bool,
}

#[derive(Default)]
pub struct Prepared {
    pub batch: Option<Batch>,
    /// Chunks that go back to the front of their line.
    pub rest: VecDeque<ChunkRequest>,
    /// Chunks whose next step is on another disk.
    pub moved: Vec<ChunkRequest>,
    /// The first of `rest` met passing trouble, and should wait a moment.
    pub delayed: bool,
    /// Why a reply that has begun cannot be finished. The connection must close.
    pub broken: Option<String>,
}

impl Prepared {
    pub(super) fn with(mut self, plan: Plan, carrier: Carrier) -> Self {
        let (pieces, rest) = plan.finish();
        (self.batch, self.rest) = (Batch::new(pieces, carrier), rest);
        self
    }

    /// Decides what `error` means for `want`: a failure reply, another try, or the end.
    fn meet(&mut self, want: &mut ChunkRequest, error: ReadError) {
        let begun = want.sent() > 0;
        want.faults += u8::from(matches!(error, ReadError::Io { .. }));
        match error {
            ReadError::Scarce => self.delayed = true,
            ReadError::Io { .. } if want.faults < READ_FAULTS_MAX => self.delayed = true,
            ReadError::Unsettled if begun => self.broken = Some("its file has changed".into()),
            _ if begun => self.broken = Some(error.to_string()),
            ReadError::Unsettled => {
                want.set_lookup(Lookup::Stale);
                self.delayed = true;
            }
            _ => want.fail(error.into()),
        }
    }
}

pub enum Loaded {
    Ready(Prepared),
    /// The loop's ring is to fill the pipe.
    ForRing(Fill),
}

struct Run<'a, K> {
    resources: &'a Resources,
    kernel: &'a K,
    disk: Option<DiskId>,
    zero_copy: bool,
    plan: Plan,
    prepared: Prepared,
}

impl Job {
    /// Blocks on the job's disk. `ring_room` counts the free entries of the loop's ring.
    pub fn run(
        self,
        resources: &Resources,
        kernel: &impl Kernel,
        ring_room: Option<Arc<Semaphore>>,
    ) -> Loaded {
        let Self { disk, app, wants, bytes_max, must_copy } = self;
        let faulted = wants.front().is_some_and(|want| want.faults > 0);
        let zero_copy = !must_copy && !faulted && resources.transfer != Transfer::Copy;
        let (plan, prepared) = (Plan::new(wants), Prepared::default());
        let mut run = Run { resources, kernel, disk, zero_copy, plan, prepared };
        run.locate(bytes_max);

        let Run { plan, .. } = &mut run;
        let only_len = plan.first().map_or(0, |piece| piece.len());
        if let (Some(disk), Some((file, head))) = (disk, plan.only_file())
            && run.is_for_sendfile(only_len)
            && run.warm(true)
        {
            return Loaded::Ready(
                run.prepared.with(run.plan, Carrier::File { file, head, disk, app }),
            );
        }
        run.plan.fit_bytes(bytes_max);
        let Some(pipe) = run.is_for_splice().then(|| resources.pipes.take()).flatten() else {
            return Loaded::Ready(run.gather());
        };
        run.plan.fit_pages(pipe.pages());
        run.warm(false);
        // One more entry than the chain has, for the no-op that may have to push it through.
        let entries = run.plan.parts().count() as u32 + 1;
        let ring_room = ring_room.and_then(|room| room.try_acquire_many_owned(entries).ok());
        let fill = Fill { plan: run.plan, pipe, prepared: run.prepared, ring_room };
        if fill.ring_room.is_some() {
            return Loaded::ForRing(fill);
        }
        let filled = fill.run(kernel);
        Loaded::Ready(fill.finish(filled))
    }
}

impl<K: Kernel> Run<'_, K> {
    fn locator(&self) -> Option<Locator<'_>> {
        self.disk.map(|disk| Locator::new(&self.resources.node.shuffle, disk))
    }

    fn is_for_sendfile(&self, bytes: u64) -> bool {
        self.zero_copy && self.resources.transfer == Transfer::Auto && bytes >= SENDFILE_FROM_BYTES
    }

    fn is_for_splice(&self) -> bool {
        let (bytes, count) = (self.plan.bytes(), self.plan.count() as u64);
        let large =
            self.resources.transfer == Transfer::Splice || bytes >= GATHER_BELOW_BYTES * count;
        self.zero_copy && large && self.plan.parts().any(|part| matches!(part, Part::Body(..)))
    }

    /// Plans chunks in order until the batch is full, or one of them cannot go on.
    fn locate(&mut self, bytes_max: u64) {
        let shuffle = &self.resources.node.shuffle;
        let mut locator = self.disk.map(|disk| Locator::new(shuffle, disk));
        while self.plan.bytes() < bytes_max
            && let Some(want) = self.plan.rest.pop_front()
        {
            if self.plan_one(want, locator.as_mut()).is_break() {
                break;
            }
        }
    }

    fn plan_one(
        &mut self,
        mut want: ChunkRequest,
        locator: Option<&mut Locator>,
    ) -> ControlFlow<()> {
        let mut lookup = want.lookup();
        let located = want.source().zip(locator);
        match located
            .map(|((executor, block), locator)| locator.locate(executor, block, &mut lookup))
        {
            Some(Ok(Some(segment))) => return self.plan_segment(want, segment),
            Some(Ok(None)) => {
                want.set_lookup(lookup);
                if !want.streamed {
                    self.prepared.moved.push(want);
                    return ControlFlow::Continue(());
                }
            }
            Some(Err(error)) => {
                if matches!(error, ReadError::Scarce) {
                    self.resources.shed();
                }
                self.prepared.meet(&mut want, error);
            }
            None => {}
        }
        if want.failure().is_none() {
            self.plan.rest.push_front(want);
            return ControlFlow::Break(());
        }
        self.plan.push(want, None);
        ControlFlow::Continue(())
    }

    fn plan_segment(&mut self, mut want: ChunkRequest, segment: Segment) -> ControlFlow<()> {
        let len = segment.range.end - segment.range.start;
        if let Err(failure) = want.check_fits(len) {
            want.fail(failure);
            self.plan.push(want, None);
            return ControlFlow::Continue(());
        }
        // A block for sendfile makes a batch by itself.
        let alone = self.is_for_sendfile(len.saturating_sub(want.sent()));
        if alone && self.plan.count() > 0 {
            self.plan.rest.push_front(want);
        } else {
            self.plan.push(want, Some(segment));
        }
        if alone { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    }

    /// Reads ahead if the batch looks cold. With `wait`, also says whether its first byte can be
    /// read, so that a disk hangs or fails before a header has claimed the connection.
    fn warm(&self, wait: bool) -> bool {
        let Some(Part::Body(file, range)) =
            self.plan.parts().rfind(|part| matches!(part, Part::Body(..)))
        else {
            return true;
        };
        let mut byte = [0];
        let into = &mut [IoSliceMut::new(&mut byte)];
        let Err(error) = self.kernel.read_cached(file, into, range.start) else { return true };
        if error.kind() == ErrorKind::WouldBlock {
            self.read_ahead();
        }
        !wait || self.kernel.read(file, into, range.start).is_ok()
    }

    /// Starts reading the batch and the chunks requested behind it, so that the disk has a queue.
    fn read_ahead(&self) {
        let mut budget = READ_AHEAD_BYTES_MAX;
        let mut start = |file: BorrowedFd, range: Range<u64>| {
            let len = budget.min(range.end - range.start);
            self.kernel.read_ahead(file, range.start..range.start + len);
            budget -= len;
            budget > 0
        };
        for part in self.plan.parts() {
            if let Part::Body(file, range) = part
                && !start(file, range)
            {
                return;
            }
        }
        let Some(mut locator) = self.locator() else { return };
        for want in self.plan.rest.iter().filter(|want| want.disk() == self.disk) {
            let Some((executor, block)) = want.source() else { continue };
            if let Ok(Some(Segment { file: Some(file), range })) =
                locator.locate(executor, block, &mut want.lookup())
                && !start(file.as_fd(), range)
            {
                return;
            }
        }
    }

    fn gather(mut self) -> Prepared {
        let mut buffer = self.resources.buffers.take(self.plan.bytes() as usize);
        self.plan.fit_bytes(buffer.len() as u64);
        if let Err(Shortfall { loaded, error }) =
            gather(&self.plan, &mut buffer, self.kernel, || self.read_ahead())
        {
            self.plan.keep_loaded(loaded);
            // Behind whole pieces, the trouble is left for the next job to meet.
            if self.plan.count() == 0
                && let Some(want) = self.plan.rest.front_mut()
                && let Some((_, block)) = want.source()
            {
                let name = block.data_file().to_string();
                self.prepared.meet(want, ReadError::of(name.as_ref(), error));
            }
        }
        self.prepared.with(self.plan, Carrier::Buffer(buffer))
    }
}
