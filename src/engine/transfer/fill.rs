//! Splicing a batch into one pipe.

use std::os::fd::BorrowedFd;

use tokio::sync::OwnedSemaphorePermit;

use super::batch::Carrier;
use super::job::Prepared;
use super::pipes::Pipe;
use super::plan::{Part, Plan};
use crate::engine::sys::Kernel;

/// A plan that fits its pipe, which is still empty.
pub struct Fill {
    pub(super) plan: Plan,
    pub(super) pipe: Pipe,
    pub(super) prepared: Prepared,
    /// Room on the ring for every part, when the ring is to do the filling.
    pub(super) ring_room: Option<OwnedSemaphorePermit>,
}

impl Fill {
    pub fn parts(&self) -> impl Iterator<Item = Part<'_>> {
        self.plan.parts()
    }

    pub fn pipe(&self) -> BorrowedFd<'_> {
        self.pipe.writer()
    }

    /// Blocks. Does what the ring would, and returns how many bytes went in before any shortfall.
    pub fn run(&self, kernel: &impl Kernel) -> u64 {
        let mut filled = 0;
        for part in self.parts() {
            let len = part.len();
            let moved = match part {
                Part::Head(bytes) => kernel.write_pipe(self.pipe(), bytes),
                Part::Body(file, range) => kernel.splice_in(file, range, self.pipe()),
            };
            if moved.ok() != Some(len as usize) {
                break;
            }
            filled += len;
        }
        filled
    }

    /// After a shortfall only the whole pieces before it are sent, and the pipe is destroyed with
    /// the remainder in it. The piece that fell short is copied instead, which tells why.
    pub fn finish(self, filled: u64) -> Prepared {
        let Self { mut plan, pipe, prepared, .. } = self;
        let whole = filled == plan.bytes();
        if !whole {
            plan.keep_loaded(filled);
            plan.rest.front_mut().into_iter().for_each(|want| want.faults = want.faults.max(1));
        }
        prepared.with(plan, Carrier::Pipe { pipe, whole })
    }
}
