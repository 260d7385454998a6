//! Small blocks, and all that must be encrypted: many reads into one buffer, and one send.

use std::io::{self, ErrorKind};
use std::ops::Range;
use std::os::fd::AsFd;

use super::{Carrier, Offer, Output};
use crate::fetch::load::LoadContext;
use crate::fetch::plan::BatchPlan;
use crate::fetch::pool::Buffer;
use crate::fetch::{CachedRead, Kernel, LaneId};
use crate::limits::SEAL_BYTES_MAX;
use crate::metrics::TransferPath;
use crate::shuffle::{Caching, ReadError};

impl Carrier for Buffer {
    fn path(&self) -> TransferPath {
        TransferPath::Gather
    }

    fn offer(&mut self, unsent: Range<u64>, output: Output) -> io::Result<Offer> {
        let bytes = &self[unsent.start as usize..unsent.end as usize];
        if !output.channel.is_encrypted() {
            return output.kernel.send(output.socket, bytes, false).map(Offer::Taken);
        }
        let plain = &bytes[..bytes.len().min(SEAL_BYTES_MAX)];
        output.channel.commit(plain).map_err(io::Error::other)?;
        Ok(Offer::Taken(plain.len()))
    }
}

/// The buffer holds another client's bytes, so only pieces that were read to their end are kept.
pub fn load(plan: &mut BatchPlan, context: &LoadContext) -> Box<dyn Carrier> {
    let mut buffer = context.resources.buffers.take(plan.bytes() as usize);
    plan.fit_bytes(buffer.len() as u64);
    match context.lane {
        LaneId::Cache => keep_cached(plan, &mut buffer, context.kernel),
        LaneId::Disk(_) => keep_readable(plan, &mut buffer, context.kernel),
    }
    Box::new(buffer)
}

/// Writes the headers, and returns the read that fills in each body, with its piece's place.
fn lay_out<'a>(plan: &'a BatchPlan, mut buffer: &'a mut [u8]) -> (Vec<usize>, Vec<CachedRead<'a>>) {
    let (mut places, mut reads) =
        (Vec::with_capacity(plan.count()), Vec::with_capacity(plan.count()));
    for (at, piece) in plan.pieces().enumerate() {
        let room = buffer.split_off_mut(..piece.len() as usize).expect("the plan fits the buffer");
        let (header, into) = room.split_at_mut(piece.header.len());
        header.copy_from_slice(piece.header);
        if let Some((file, range)) = piece.body {
            let caching = file.caching.get().copied().unwrap_or(Caching::Unknown);
            let (file, offset) = (file.as_fd(), range.start);
            places.push(at);
            reads.push(CachedRead { file, caching, offset, into, is_whole: false });
        }
    }
    (places, reads)
}

fn keep_cached(plan: &mut BatchPlan, buffer: &mut [u8], kernel: &dyn Kernel) {
    let (places, mut reads) = lay_out(plan, buffer);
    kernel.read_cached(&mut reads);
    if reads.iter().all(|read| read.is_whole) {
        return;
    }
    let mut hits = vec![true; plan.count()];
    places.iter().zip(&reads).for_each(|(at, read)| hits[*at] = read.is_whole);
    // Close the gaps that the misses leave.
    let (mut from, mut to) = (0, 0);
    for (len, hit) in plan.pieces().map(|piece| piece.len() as usize).zip(&hits) {
        if *hit {
            buffer.copy_within(from..from + len, to);
            to += len;
        }
        from += len;
    }
    plan.remove_misses(&hits);
}

/// Blocks.
fn keep_readable(plan: &mut BatchPlan, buffer: &mut [u8], kernel: &dyn Kernel) {
    let (places, reads) = lay_out(plan, buffer);
    let mut reads = places.into_iter().zip(reads);
    let failed = reads.find_map(|(at, read)| Some((at, read_exact(read, kernel).err()?)));
    drop(reads);
    let Some((at, error)) = failed else { return };
    plan.keep(at);
    // Behind whole pieces, the trouble is left for the next load to meet.
    if let (0, Some((_, block))) = (at, plan.leftovers.rest.front().and_then(|c| c.source())) {
        let name = block.data_file().to_string();
        plan.leftovers.handle_read_error(ReadError::of(name.as_ref(), error));
    }
}

fn read_exact(read: CachedRead, kernel: &dyn Kernel) -> io::Result<()> {
    let mut filled = 0;
    while filled < read.into.len() {
        match kernel.read(read.file, &mut read.into[filled..], read.offset + filled as u64) {
            Ok(0) => return Err(ErrorKind::UnexpectedEof.into()),
            Ok(bytes) => filled += bytes,
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    Ok(())
}
