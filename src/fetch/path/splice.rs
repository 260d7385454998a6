//! Larger blocks: the page cache's own pages go into one pipe, and from there to the socket.
//!
//! Nothing is ever written to that pipe. On Linux 5.8 to 5.16 a write behind a spliced page can land
//! in the file's cached page (CVE-2022-0847), and so in another reducer's block. The headers are
//! written to a second pipe, which never holds a file's page, and are spliced over from there.

use std::io;
use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd};

use super::{Carrier, Offer, Output};
use crate::fetch::load::{LoadContext, Receipt};
use crate::fetch::plan::{BatchPlan, PieceSource};
use crate::fetch::pool::{PAGE_BYTES, Pipe};
use crate::fetch::{CachedRead, Kernel, LaneId, Loaded, Resources};
use crate::metrics::TransferPath;
use crate::shuffle::Caching;

struct FilledPipe {
    pipe: Pipe,
    /// Otherwise it holds stray bytes after those of the batch.
    is_whole: bool,
}

impl Carrier for FilledPipe {
    fn path(&self) -> TransferPath {
        TransferPath::Splice
    }

    fn offer(&mut self, unsent: Range<u64>, output: Output) -> io::Result<Offer> {
        let len = (unsent.end - unsent.start) as usize;
        let sent = output.kernel.splice_out(self.pipe.batch_reader(), len, output.socket)?;
        if self.is_whole && sent == len {
            self.pipe.mark_empty();
        }
        Ok(Offer::Taken(sent))
    }
}

/// Fits the plan to a pipe, and writes its headers. `None` if no pipe can be had.
pub fn load(plan: &mut BatchPlan, context: &LoadContext) -> Option<Pipe> {
    if context.lane != LaneId::Cache {
        wait_for_disk(plan, context.kernel);
    }
    let mut pipe = context.resources.pipes.take()?;
    // The headers' pipe has one page. A split reply leaves a slot for its header and for each edge.
    let count = plan.fitting(pipe.slots(), slots);
    let count = count.min(plan.fitting(*PAGE_BYTES, |piece| piece.header.len() as u64));
    plan.keep_or_split(count, pipe.slots().saturating_sub(2).max(1) * *PAGE_BYTES);
    if context.lane == LaneId::Cache {
        plan.remove_misses(&probe(plan, context.kernel));
    }
    if plan.count() == 0 {
        pipe.mark_empty();
        return None;
    }
    let headers: Vec<u8> = plan.pieces().flat_map(|piece| piece.header).copied().collect();
    let write = || context.kernel.write_pipe(pipe.header_writer(), &headers).ok();
    (headers.is_empty() || write() == Some(headers.len())).then_some(pipe)
}

/// Pipes are few and serve all disks, so a slow or hung one must not hold them while it reads.
/// An error shows again in the splice.
fn wait_for_disk(plan: &BatchPlan, kernel: &dyn Kernel) {
    for (file, range) in plan.pieces().filter_map(|piece| piece.body) {
        let _ = kernel.read(file.as_fd(), &mut [0], range.end - 1);
    }
}

/// A pipe holds pages, not bytes: each header and each unaligned edge takes a whole slot.
fn slots(piece: &PieceSource) -> u64 {
    let pages = |range: &Range<u64>| range.end.div_ceil(*PAGE_BYTES) - range.start / *PAGE_BYTES;
    1 + piece.body.as_ref().map_or(0, |(_, range)| pages(range))
}

/// Which pieces look cached. A splice cannot be told not to wait, so this reads two bytes of each
/// body. If it is wrong, the whole batch waits for that disk, until the sender loses patience.
fn probe(plan: &BatchPlan, kernel: &dyn Kernel) -> Vec<bool> {
    let mut bytes = vec![[[0]; 2]; plan.count()];
    let (mut places, mut reads) = (Vec::new(), Vec::new());
    for ((at, piece), bytes) in plan.pieces().enumerate().zip(&mut bytes) {
        let Some((file, range)) = piece.body else { continue };
        let Some(&caching @ Caching::Probeable) = file.caching.get() else { continue };
        for (offset, into) in
            [range.start.midpoint(range.end), range.end - 1].into_iter().zip(bytes)
        {
            places.push(at);
            reads.push(CachedRead { file: file.as_fd(), caching, offset, into, is_whole: false });
        }
    }
    kernel.read_cached(&mut reads);
    let mut hits = vec![true; plan.count()];
    places.iter().zip(&reads).for_each(|(at, read)| hits[*at] &= read.is_whole);
    hits
}

/// One step in filling a pipe. Never empty.
pub struct Splice<'a> {
    pub from: BorrowedFd<'a>,
    /// `None` if it is from the headers' pipe.
    pub offset: Option<u64>,
    pub len: u64,
}

/// A plan that fits its pipe, which is still to be filled.
pub struct PipeLoad {
    plan: BatchPlan,
    pipe: Pipe,
    receipt: Receipt,
}

impl PipeLoad {
    pub(in crate::fetch) fn new(plan: BatchPlan, pipe: Pipe, receipt: Receipt) -> Self {
        Self { plan, pipe, receipt }
    }

    /// They must be done in order, up to the first that falls short.
    pub fn splices(&self) -> impl Iterator<Item = Splice<'_>> {
        self.plan.pieces().flat_map(|piece| {
            let (from, len) = (self.pipe.header_reader(), piece.header.len() as u64);
            let header = (len > 0).then_some(Splice { from, offset: None, len });
            let body = piece.body.map(|(file, range)| Splice {
                from: file.as_fd(),
                offset: Some(range.start),
                len: range.end - range.start,
            });
            header.into_iter().chain(body)
        })
    }

    pub fn destination(&self) -> BorrowedFd<'_> {
        self.pipe.batch_writer()
    }

    /// Blocks. Does what the ring would, and returns how many bytes went in before any shortfall.
    pub fn fill(&self, kernel: &dyn Kernel) -> u64 {
        let is_whole = |&Splice { from, offset, len }: &Splice| {
            let moved = match offset {
                None => kernel.splice_between(from, len as usize, self.destination()),
                Some(offset) => kernel.splice_in(from, offset..offset + len, self.destination()),
            };
            moved.ok() == Some(len as usize)
        };
        self.splices().take_while(is_whole).map(|splice| splice.len).sum()
    }

    /// After a shortfall only the whole pieces before it are sent, and the pipe is destroyed with
    /// the remainder in it. The piece that fell short is copied instead, which tells why.
    pub fn finish(self, filled: u64, resources: &Resources) -> Loaded {
        let Self { mut plan, pipe, receipt } = self;
        let is_whole = filled == plan.bytes();
        if !is_whole {
            plan.keep(plan.fitting(filled, |piece| piece.len()));
            let short = plan.leftovers.rest.front_mut();
            short.into_iter().for_each(|chunk| chunk.faults = chunk.faults.max(1));
        }
        receipt.with(plan, Box::new(FilledPipe { pipe, is_whole }), resources)
    }
}
