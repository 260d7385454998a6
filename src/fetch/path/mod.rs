//! The three ways from a file to a socket. Each loads a plan into its own kind of [`Carrier`].

mod copy;
mod sendfile;
mod splice;

use std::io;
use std::ops::Range;
use std::os::fd::BorrowedFd;

pub use sendfile::{Sendfile, SendfileOutcome};
pub use splice::{PipeLoad, Splice};

use super::Kernel;
use super::load::LoadContext;
use super::plan::BatchPlan;
use super::pool::Pipe;
use crate::connection::Channel;
use crate::limits::{GATHER_BELOW_BYTES, SENDFILE_FROM_BYTES};
use crate::metrics::TransferPath;

/// How blocks reach the socket.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Transfer {
    /// By block size: copy small ones, splice larger ones, sendfile the largest
    #[default]
    Auto,
    /// Through a pipe, whenever one is free and the connection is not encrypted
    Splice,
    /// Through a buffer
    Copy,
}

/// Holds the bytes of one batch until they are sent.
pub trait Carrier: Send {
    fn path(&self) -> TransferPath;
    /// Offers the socket these bytes of the batch, which are all that it has not taken. Never waits.
    fn offer(&mut self, unsent: Range<u64>, output: Output) -> io::Result<Offer>;
}

pub struct Output<'a> {
    pub kernel: &'a dyn Kernel,
    pub socket: BorrowedFd<'a>,
    pub channel: &'a mut Channel,
}

pub enum Offer {
    Taken(usize),
    /// Sending may wait for the disk, so the disk's lane must do it.
    ForLane(Sendfile),
}

pub(super) enum Filling {
    Done(Box<dyn Carrier>),
    /// It holds only the headers so far.
    Pipe(Pipe),
}

pub(super) fn suits_sendfile(bytes: u64, context: &LoadContext) -> bool {
    context.may_splice
        && context.resources.options.transfer == Transfer::Auto
        && bytes >= SENDFILE_FROM_BYTES
}

fn suits_splice(plan: &BatchPlan, context: &LoadContext) -> bool {
    let is_worth_a_pipe = match context.resources.options.transfer {
        Transfer::Auto => plan.bytes() >= GATHER_BELOW_BYTES * plan.count() as u64,
        Transfer::Splice => true,
        Transfer::Copy => false,
    };
    context.may_splice && is_worth_a_pipe && plan.pieces().any(|piece| piece.body.is_some())
}

/// Takes the cheapest path that can be had. What that cannot load, it removes from the plan.
pub(super) fn load(plan: &mut BatchPlan, context: &LoadContext) -> Filling {
    if let Some(carrier) = sendfile::load(plan, context) {
        return Filling::Done(carrier);
    }
    plan.fit_bytes(context.bytes_max);
    match suits_splice(plan, context).then(|| splice::load(plan, context)).flatten() {
        Some(pipe) => Filling::Pipe(pipe),
        None => Filling::Done(copy::load(plan, context)),
    }
}
