//! Small blocks, and all that must be encrypted: many reads into one buffer, and one send.

use std::io::{self, ErrorKind};
use std::os::fd::AsFd;
use std::sync::Arc;

use crate::fetch::kernel::{CachedRead, Kernel};
use crate::fetch::plan::BatchPlan;
use crate::fetch::pool::{Buffer, Buffers};
use crate::shuffle::{Caching, ReadError};

/// The buffer holds another client's bytes, so only pieces that were read to their end may be kept.
pub fn fit(plan: &mut BatchPlan, buffers: &Arc<Buffers>) -> Buffer {
    let buffer = buffers.take(plan.bytes() as usize);
    plan.fit_bytes(buffer.len() as u64);
    buffer
}

/// Writes each piece's header, and yields the read that fills in its body, if it has one.
pub fn lay_out<'a>(
    plan: &'a BatchPlan,
    mut buffer: &'a mut [u8],
) -> impl Iterator<Item = Option<CachedRead<'a>>> {
    plan.pieces().map(move |piece| {
        let room = buffer.split_off_mut(..piece.len() as usize).expect("the plan fits the buffer");
        let (header, into) = room.split_at_mut(piece.header.len());
        header.copy_from_slice(piece.header);
        let (file, range) = piece.body?;
        let caching = file.caching.get().copied().unwrap_or(Caching::Unknown);
        Some(CachedRead { file: file.as_fd(), caching, offset: range.start, into, is_whole: false })
    })
}

pub fn keep_cached(
    plan: &mut BatchPlan,
    buffer: &mut [u8],
    results: &mut impl Iterator<Item = bool>,
) {
    let hits = plan.pieces().map(|piece| piece.body.is_none() || results.next() == Some(true));
    let hits: Vec<_> = hits.collect();
    // Close the gaps that the misses leave.
    let (mut from, mut to) = (0, 0);
    for (len, hit) in plan.pieces().map(|piece| piece.len() as usize).zip(&hits) {
        if *hit && from != to {
            buffer.copy_within(from..from + len, to);
        }
        (from, to) = (from + len, to + if *hit { len } else { 0 });
    }
    plan.remove_misses(&hits);
}

/// Blocks.
pub fn keep_readable(plan: &mut BatchPlan, buffer: &mut [u8], kernel: &dyn Kernel) {
    let failed = lay_out(plan, buffer)
        .enumerate()
        .find_map(|(at, read)| Some((at, read_exact(read?, kernel).err()?)));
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
