//! The three ways from a file to a socket. Each loads a plan into its own kind of [`Carrier`].

mod copy;
mod sendfile;
mod splice;

pub use sendfile::{Sendfile, SendfileOutcome};
pub use splice::FilledPipe;
use splice::Probes;

use super::kernel::{CachedRead, Kernel};
use super::plan::BatchPlan;
use super::pool::{Buffer, Pipe, Pools};
use super::resources::Transfer;
use crate::connection::ChunkRequest;
use crate::limits::{GATHER_BELOW_BYTES, SENDFILE_FROM_BYTES, WHOLE_REPLY_BYTES_MAX};
pub use crate::metrics::TransferPath as Path;
use crate::shuffle::Segment;

/// Holds the bytes of one batch until they are sent.
pub enum Carrier {
    Buffer(Buffer),
    Pipe(FilledPipe),
    File(Sendfile),
    /// All the chunks missed.
    Nothing,
}

/// The paths that one load may take.
#[derive(Clone, Copy)]
pub(super) struct Paths(Transfer);

impl Paths {
    pub fn new(transfer: Transfer, may_splice: bool) -> Self {
        Self(if may_splice { transfer } else { Transfer::Copy })
    }

    fn suits_sendfile(self, bytes: u64) -> bool {
        self.0 == Transfer::Auto && bytes >= SENDFILE_FROM_BYTES
    }

    /// Says whether the batch can take more. A block for sendfile makes a batch by itself.
    pub fn add(self, plan: &mut BatchPlan, chunk: ChunkRequest, segment: Segment) -> bool {
        let goes_alone = self.suits_sendfile(segment.bytes().saturating_sub(chunk.sent()));
        if goes_alone && plan.count() > 0 {
            plan.leftovers.rest.push_front(chunk);
        } else {
            plan.push(chunk, Some(segment));
        }
        !goes_alone
    }

    /// The cheapest path. Unless that is sendfile, it cuts the plan to about `bytes_max`.
    pub fn choose(self, plan: &mut BatchPlan, bytes_max: u64) -> Path {
        let Some(first) = plan.pieces().next() else { return Path::Gather };
        if plan.count() == 1 && self.suits_sendfile(first.body_len()) {
            return Path::Sendfile;
        }
        // A reply that is split holds the socket while its rest is loaded.
        plan.fit_bytes(bytes_max.max(first.len().min(WHOLE_REPLY_BYTES_MAX)));
        let is_worth_a_pipe = match self.0 {
            Transfer::Auto => plan.bytes() >= GATHER_BELOW_BYTES * plan.count() as u64,
            Transfer::Splice => true,
            Transfer::Copy => false,
        };
        let has_body = || plan.pieces().any(|piece| piece.body.is_some());
        if is_worth_a_pipe && has_body() { Path::Splice } else { Path::Gather }
    }
}

/// A carrier that the plan fits, and that is still empty.
pub(super) enum Filling {
    Buffer(Buffer),
    Pipe(Pipe, Probes),
    File,
    Nothing,
}

impl Filling {
    /// Takes a buffer if no pipe can be had.
    pub fn begin(path: Path, plan: &mut BatchPlan, pools: &Pools, expects_patches: bool) -> Self {
        match path {
            _ if plan.count() == 0 => Self::Nothing,
            Path::Sendfile => Self::File,
            Path::Splice => match splice::fit(plan, &pools.pipes) {
                Some(pipe) => Self::Pipe(pipe, Probes::new(expects_patches)),
                None => Self::begin(Path::Gather, plan, pools, expects_patches),
            },
            Path::Gather => Self::Buffer(copy::fit(plan, &pools.buffers)),
        }
    }

    /// Adds the reads that fill it, or that show whether it can be filled without waiting.
    pub fn add_reads<'a>(&'a mut self, plan: &'a BatchPlan, reads: &mut Vec<CachedRead<'a>>) {
        match self {
            Self::Buffer(buffer) => reads.extend(copy::lay_out(plan, buffer).flatten()),
            Self::Pipe(_, probes) => probes.add(plan, reads),
            Self::File | Self::Nothing => {}
        }
    }

    /// Takes from `results` whether each of its reads was whole. What missed leaves the plan.
    pub fn finish_cached(
        self,
        plan: &mut BatchPlan,
        results: &mut impl Iterator<Item = bool>,
        kernel: &dyn Kernel,
    ) -> Carrier {
        match self {
            Self::Buffer(mut buffer) => {
                copy::keep_cached(plan, &mut buffer, results);
                Carrier::Buffer(buffer)
            }
            Self::Pipe(pipe, probes) => {
                probes.keep_cached(plan, results);
                Carrier::Pipe(splice::fill(plan, pipe, kernel))
            }
            Self::File => {
                sendfile::load_cached(plan, kernel).map_or(Carrier::Nothing, Carrier::File)
            }
            Self::Nothing => Carrier::Nothing,
        }
    }
}

/// Blocks. What cannot be loaded leaves the plan.
pub(super) fn fill_cold(
    mut path: Path,
    plan: &mut BatchPlan,
    pools: &Pools,
    kernel: &dyn Kernel,
) -> Carrier {
    match path {
        Path::Sendfile => match sendfile::load_cold(plan, kernel) {
            Some(sendfile) => return Carrier::File(sendfile),
            None => path = Path::Gather,
        },
        Path::Splice => splice::wait_for_disk(plan, kernel),
        Path::Gather => {}
    }
    match Filling::begin(path, plan, pools, false) {
        Filling::Buffer(mut buffer) => {
            copy::keep_readable(plan, &mut buffer, kernel);
            Carrier::Buffer(buffer)
        }
        Filling::Pipe(pipe, _) => Carrier::Pipe(splice::fill(plan, pipe, kernel)),
        Filling::File | Filling::Nothing => Carrier::Nothing,
    }
}
