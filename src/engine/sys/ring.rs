//! One loop's io_uring, which fills a pipe with a whole batch in one linked chain.
//!
//! tokio-uring lets any entry be submitted from safe code, so the duties of `unsafe` apply here
//! without its keyword.

use std::cell::{Cell, RefCell};
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Waker};
use std::time::Duration;

use io_uring::{IoUring, Probe, cqueue, opcode, squeue, types::Fd};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_uring::{OneshotOutputTransform, UnsubmittedOneshot};

use crate::fetch::path::{PipeLoad, Splice};
use crate::limits::RING_ENTRIES;

/// A chain that takes longer than this may not even have been submitted.
const SUBMIT_PATIENCE: Duration = Duration::from_millis(2);

/// Really creates a ring, since only that shows whether the host allows one.
pub fn probe() -> io::Result<()> {
    let ring = IoUring::new(RING_ENTRIES)?;
    let mut probe = Probe::new();
    ring.submitter().register_probe(&mut probe)?;
    if probe.is_supported(opcode::Splice::CODE) {
        Ok(())
    } else {
        Err(io::Error::new(io::ErrorKind::Unsupported, "its splice operation needs Linux 5.7"))
    }
}

/// Keeps this thread's kernel workers on the CPUs that it may use; by themselves they ignore
/// `taskset` and `CPUAffinity=`. Workers belong to the thread, so any ring of it can set this.
pub fn confine_workers() -> io::Result<()> {
    // SAFETY: a `cpu_set_t` is an array of integers, and all zeros is the empty set.
    let mut cpus: libc::cpu_set_t = unsafe { std::mem::zeroed() };
    // SAFETY: the size is that of `cpus`, which outlives the call.
    if unsafe { libc::sched_getaffinity(0, size_of_val(&cpus), &raw mut cpus) } != 0 {
        return Err(io::Error::last_os_error());
    }
    IoUring::new(1)?.submitter().register_iowq_aff(&cpus)
}

/// Takes an entry for each of the load's splices, so that the queue cannot fill and cut its chain,
/// and one for the no-op that may have to push the chain through.
pub fn reserve(room: Arc<Semaphore>, load: &PipeLoad) -> Option<OwnedSemaphorePermit> {
    room.try_acquire_many_owned(load.splices().count() as u32 + 1).ok()
}

type Chain = Rc<(PipeLoad, OwnedSemaphorePermit)>;

pub struct Ring {
    /// The free entries.
    pub room: Arc<Semaphore>,
    submitting: Cell<bool>,
    standing_back: RefCell<Vec<Waker>>,
}

/// Keeps what an operation uses alive until the kernel has finished with it.
struct Holding;

impl OneshotOutputTransform for Holding {
    type Output = i32;
    type StoredData = Chain;

    fn transform_oneshot_output(self, _: Chain, completion: cqueue::Entry) -> i32 {
        completion.result()
    }
}

impl Ring {
    pub fn new() -> Rc<Self> {
        let (submitting, standing_back) = Default::default();
        Rc::new(Self {
            room: Semaphore::new(RING_ENTRIES as usize).into(),
            submitting,
            standing_back,
        })
    }

    /// Returns the load, and how many bytes of it are in the pipe before the first shortfall.
    pub async fn fill(
        self: &Rc<Self>,
        load: PipeLoad,
        entries: OwnedSemaphorePermit,
    ) -> Option<(PipeLoad, u64)> {
        let held = Rc::new((load, entries));
        let mut splices = held.0.splices().peekable();
        let mut chain = Vec::with_capacity(held.1.num_permits());
        while let Some(splice) = splices.next() {
            let mut flags = squeue::Flags::empty();
            flags.set(squeue::Flags::IO_LINK, splices.peek().is_some());
            // Otherwise the kernel may first try it on this thread.
            flags.set(squeue::Flags::ASYNC, chain.is_empty());
            let entry = entry(&splice, held.0.destination()).flags(flags);
            // Each operation owns a reference to the load, and so to the files and the pipes that
            // its entry names. tokio-uring keeps it until the completion arrives, even if this
            // future is dropped, and a loop with operations in flight never drops its runtime.
            chain
                .push((UnsubmittedOneshot::new(held.clone(), Holding, entry).submit(), splice.len));
        }
        drop(splices);

        let mut done = pin!(async {
            let (mut filled, mut whole) = (0, true);
            // From the end, so that this task wakes once.
            let mut results = Vec::with_capacity(chain.len());
            for (operation, len) in chain.into_iter().rev() {
                results.push((operation.await, len));
            }
            for (result, len) in results.into_iter().rev() {
                whole &= u64::try_from(result) == Ok(len);
                filled += if whole { len } else { 0 };
            }
            filled
        });
        let filled = match tokio::time::timeout(SUBMIT_PATIENCE, &mut done).await {
            Ok(filled) => filled,
            Err(_) => {
                self.force_submit();
                done.await
            }
        };
        Some((Rc::into_inner(held)?.0, filled))
    }

    /// tokio-uring submits only when its thread has nothing else to do, which on a busy loop may be
    /// never. So the connections stand back until a no-op has made it through the ring.
    fn force_submit(self: &Rc<Self>) {
        if self.submitting.replace(true) {
            return;
        }
        let ring = self.clone();
        tokio_uring::spawn(async move {
            let _ = tokio_uring::no_op().await;
            ring.submitting.set(false);
            ring.standing_back.take().into_iter().for_each(Waker::wake);
        });
    }

    /// Whether the task must return at once, to be woken when the ring has been submitted.
    pub fn must_stand_back(&self, context: &Context) -> bool {
        if self.submitting.get() {
            self.standing_back.borrow_mut().push(context.waker().clone());
        }
        self.submitting.get()
    }
}

fn entry(splice: &Splice, pipe: BorrowedFd) -> squeue::Entry {
    const NO_OFFSET: i64 = -1;
    let (from, to) = (Fd(splice.from.as_raw_fd()), Fd(pipe.as_raw_fd()));
    let offset = splice.offset.map_or(NO_OFFSET, |offset| offset as i64);
    opcode::Splice::new(from, offset, to, NO_OFFSET, splice.len as u32)
        .flags(libc::SPLICE_F_NONBLOCK)
        .build()
}
