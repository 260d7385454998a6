//! Reading a batch into one buffer.

use std::io::{self, ErrorKind, IoSliceMut};
use std::ops::Range;
use std::os::fd::{AsRawFd, BorrowedFd};

use super::plan::{Part, Plan};
use crate::engine::sys::Kernel;

/// The buffer holds the first `loaded` bytes of the plan, and nothing that may be sent after them.
pub struct Shortfall {
    pub loaded: u64,
    pub error: io::Error,
}

/// Blocks that are neighbours in one file, read in one call around the heads between them.
struct Run<'a> {
    file: BorrowedFd<'a>,
    range: Range<u64>,
    /// Where in the batch its first body lies.
    at: u64,
}

struct Reader<'a, K, F> {
    kernel: &'a K,
    /// Taken at the first read that finds no cached data.
    on_cold: Option<F>,
}

/// Blocks. Calls `on_cold` before it first waits for data, so that all the reads can be started.
pub fn gather(
    plan: &Plan,
    mut buffer: &mut [u8],
    kernel: &impl Kernel,
    on_cold: impl FnOnce(),
) -> Result<(), Shortfall> {
    let mut reader = Reader { kernel, on_cold: Some(on_cold) };
    let (mut run, mut bodies, mut at) = (None::<Run>, Vec::new(), 0);
    for part in plan.parts() {
        let len = part.len();
        let place =
            buffer.split_off_mut(..len as usize).expect("the plan was fitted to the buffer");
        match (part, &mut run) {
            (Part::Head(head), _) => place.copy_from_slice(head),
            (Part::Body(file, range), Some(run))
                if run.file.as_raw_fd() == file.as_raw_fd() && run.range.end == range.start =>
            {
                run.range.end = range.end;
                bodies.push(IoSliceMut::new(place));
            }
            (Part::Body(file, range), run) => {
                if let Some(finished) = run.replace(Run { file, range, at }) {
                    reader.read(finished, &mut bodies)?;
                }
                bodies.clear();
                bodies.push(IoSliceMut::new(place));
            }
        }
        at += len;
    }
    run.map_or(Ok(()), |run| reader.read(run, &mut bodies))
}

impl<K: Kernel, F: FnOnce()> Reader<'_, K, F> {
    fn read(&mut self, mut run: Run, mut bodies: &mut [IoSliceMut]) -> Result<(), Shortfall> {
        let start = run.range.start;
        while !run.range.is_empty() {
            let error = match self.read_some(run.file, bodies, run.range.start) {
                Ok(0) => ErrorKind::UnexpectedEof.into(),
                Ok(read) => {
                    run.range.start += read as u64;
                    IoSliceMut::advance_slices(&mut bodies, read);
                    continue;
                }
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                Err(error) => error,
            };
            // Leaving out the heads within the run errs on the short side.
            return Err(Shortfall { loaded: run.at + (run.range.start - start), error });
        }
        Ok(())
    }

    fn read_some(
        &mut self,
        file: BorrowedFd,
        into: &mut [IoSliceMut],
        offset: u64,
    ) -> io::Result<usize> {
        if self.on_cold.is_some() {
            match self.kernel.read_cached(file, into, offset) {
                Ok(read) if read > 0 => return Ok(read),
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    self.on_cold.take().into_iter().for_each(|on_cold| on_cold());
                }
                // This file system cannot tell, or the plain read will say what is wrong.
                _ => self.on_cold = None,
            }
        }
        self.kernel.read(file, into, offset)
    }
}
