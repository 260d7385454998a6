//! One loop's io_uring, beneath tokio-uring, which would submit only when its thread parks.
//!
//! Only polls and timers stay pending in it. Receives, sends and reads are told not to wait, so they
//! end as they are submitted. A thread that blocks therefore leaves nothing behind that could take
//! bytes from a socket or give it any.

use std::cell::RefCell;
use std::future::poll_fn;
use std::io::{self, ErrorKind};
use std::os::fd::{AsRawFd, BorrowedFd};
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use io_uring::types::{Fd, Timespec};
use io_uring::{IoUring, Probe, cqueue, opcode, squeue};
use tokio_uring::{InFlightOneshot, OneshotOutputTransform, UnsubmittedOneshot};

use crate::engine::host::{Directions, Event, Token};
use crate::fetch::{CachedRead, Incoming, Outgoing};
use crate::limits::RING_ENTRIES;

// The top bits of an entry's tag say what it is. Below them is a token, or an operation's place.
const KIND: u64 = 7 << 61;
const READABLE: u64 = 0;
const WRITABLE: u64 = 1 << 61;
const OPERATION: u64 = 2 << 61;
const TIMER: u64 = 3 << 61;
const REMOVAL: u64 = 4 << 61;

const IORING_ENTER_GETEVENTS: u32 = 1;

/// Really creates a ring, since only that shows whether the host allows one.
pub fn probe() -> io::Result<()> {
    let mut probe = Probe::new();
    create()?.submitter().register_probe(&mut probe)?;
    if probe.is_supported(opcode::Recv::CODE) {
        Ok(())
    } else {
        Err(io::Error::new(ErrorKind::Unsupported, "its socket operations need Linux 5.6"))
    }
}

fn create() -> io::Result<IoUring> {
    let mut builder = IoUring::builder();
    builder.setup_cqsize(RING_ENTRIES.1);
    // Since Linux 5.19, a socket that becomes ready need not interrupt a thread that is running.
    builder
        .clone()
        .setup_coop_taskrun()
        .build(RING_ENTRIES.0)
        .or_else(|_| builder.build(RING_ENTRIES.0))
}

struct Queues {
    ring: IoUring,
    /// Those that have been reaped and not yet taken.
    events: Vec<Event>,
    results: Vec<i32>,
    operations_left: usize,
    /// When the earliest timer ends. A later wait keeps it, since setting one is dear.
    alarm: Option<Instant>,
    has_timed_out: bool,
    /// Whether it has been reaped since the last wait.
    is_fresh: bool,
}

pub struct Ring {
    queues: RefCell<Queues>,
    /// The runtime's poll of this ring, which outlasts a sleep that a timer ends.
    asleep: RefCell<Option<InFlightOneshot<(), Stirred>>>,
}

struct Stirred;

impl OneshotOutputTransform for Stirred {
    type Output = ();
    type StoredData = ();

    fn transform_oneshot_output(self, (): (), _: cqueue::Entry) {}
}

impl Queues {
    /// # Safety
    ///
    /// The memory that the entry names must stay valid until the kernel has finished with it.
    unsafe fn push(&mut self, entry: squeue::Entry) {
        // SAFETY: the caller's promise.
        while unsafe { self.ring.submission().push(&entry) }.is_err() {
            self.enter(0);
        }
    }

    /// Submits, waits for so many completions, and reaps. It may do less if it is interrupted.
    fn enter(&mut self, wanted: usize) {
        let queued = self.ring.submission().len() as u32;
        // SAFETY: it passes no argument, and the entries were pushed under `push`'s promise.
        let entered = unsafe {
            self.ring.submitter().enter::<libc::sigset_t>(
                queued,
                wanted as u32,
                IORING_ENTER_GETEVENTS,
                None,
            )
        };
        // The kernel is short of memory, or of room for completions. Entries cannot be taken back.
        if entered.is_err_and(|error| error.kind() != ErrorKind::Interrupted) {
            std::thread::sleep(Duration::from_micros(100));
        }
        for completion in self.ring.completion() {
            let (kind, rest) = (completion.user_data() & KIND, completion.user_data() & !KIND);
            match kind {
                READABLE | WRITABLE => {
                    let ready = Directions { read: kind == READABLE, write: kind == WRITABLE };
                    self.events.push(Event { token: Token(rest), ready, is_hung_up: false });
                }
                OPERATION => {
                    self.results[rest as usize] = completion.result();
                    self.operations_left -= 1;
                }
                TIMER => (self.alarm, self.has_timed_out) = (None, true),
                _ => {}
            }
        }
    }

    fn submit_all(&mut self) {
        while !self.ring.submission().is_empty() {
            self.enter(0);
        }
    }
}

impl Ring {
    pub fn new() -> io::Result<Self> {
        let (events, results) = Default::default();
        let queues = Queues {
            ring: create()?,
            events,
            results,
            operations_left: 0,
            alarm: None,
            has_timed_out: false,
            is_fresh: false,
        };
        Ok(Self { queues: queues.into(), asleep: RefCell::default() })
    }

    /// The poll goes in with the next submission.
    pub fn watch(&self, token: Token, socket: BorrowedFd, directions: Directions) {
        for (kind, flags) in polls(directions) {
            let entry = opcode::PollAdd::new(Fd(socket.as_raw_fd()), flags as u32).build();
            // SAFETY: it names no memory.
            unsafe { self.queues.borrow_mut().push(entry.user_data(kind | token.0)) };
        }
    }

    /// At once, since a poll keeps its socket open, and one that is still queued names its number.
    pub fn unwatch(&self, token: Token, watched: Directions) {
        let queues = &mut *self.queues.borrow_mut();
        for (kind, _) in polls(watched) {
            // SAFETY: it names no memory.
            unsafe {
                queues.push(opcode::PollRemove::new(kind | token.0).build().user_data(REMOVAL))
            };
        }
        queues.submit_all();
    }

    pub fn wait(&self, until: Instant, now: Instant, events: &mut Vec<Event>) {
        let queues = &mut *self.queues.borrow_mut();
        let may_block = until > now && queues.events.is_empty();
        if may_block && queues.alarm.is_none_or(|alarm| until < alarm) {
            // First, since a short timer can end as it is submitted.
            queues.alarm = Some(until);
            let length = Timespec::from(until - now);
            // SAFETY: the kernel copies `length` as the entry is submitted, which the next line awaits.
            unsafe { queues.push(opcode::Timeout::new(&length).build().user_data(TIMER)) };
            queues.submit_all();
        }
        let may_block =
            may_block && queues.events.is_empty() && !std::mem::take(&mut queues.has_timed_out);
        if !std::mem::take(&mut queues.is_fresh) || may_block {
            queues.enter(may_block.into());
        }
        events.append(&mut queues.events);
    }

    /// Returns when the ring may have completions.
    pub async fn stirs(&self) {
        self.queues.borrow_mut().submit_all();
        if !self.queues.borrow().events.is_empty() {
            return;
        }
        let fd = Fd(self.queues.borrow().ring.as_raw_fd());
        let entry = opcode::PollAdd::new(fd, libc::POLLIN as u32).build();
        // tokio-uring lets safe code submit any entry. This one names no memory.
        let submit = || UnsubmittedOneshot::new((), Stirred, entry.clone()).submit();
        poll_fn(|context| self.asleep.borrow_mut().get_or_insert_with(submit).poll_unpin(context))
            .await;
        self.asleep.take();
    }

    /// Submits the entries together, and returns only when the kernel has finished with them all.
    ///
    /// # Safety
    ///
    /// What the entries name must stay valid until then.
    unsafe fn run(&self, entries: impl Iterator<Item = squeue::Entry>) -> Vec<io::Result<usize>> {
        let queues = &mut *self.queues.borrow_mut();
        for (at, entry) in (0..).zip(entries) {
            queues.results.push(0);
            queues.operations_left += 1;
            // SAFETY: the caller's promise, and the loop below.
            unsafe { queues.push(entry.user_data(OPERATION | at)) };
        }
        while queues.operations_left > 0 {
            queues.enter(queues.operations_left);
        }
        queues.is_fresh |= !queues.results.is_empty();
        let result = |result: i32| {
            usize::try_from(result).map_err(|_| io::Error::from_raw_os_error(-result))
        };
        queues.results.drain(..).map(result).collect()
    }

    pub fn receive(&self, receives: &mut [Incoming]) -> Vec<io::Result<usize>> {
        let entries = receives.iter_mut().map(|Incoming { socket, into }| {
            let entry =
                opcode::Recv::new(Fd(socket.as_raw_fd()), into.as_mut_ptr(), into.len() as u32);
            entry.flags(libc::MSG_DONTWAIT).build()
        });
        // SAFETY: each entry names a buffer and a socket that `receives` borrows until this returns.
        unsafe { self.run(entries) }
    }

    pub fn send(&self, sends: &[Outgoing]) -> Vec<io::Result<usize>> {
        let entries = sends.iter().map(|Outgoing { socket, bytes }| {
            let len = u32::try_from(bytes.len()).unwrap_or(u32::MAX);
            let entry = opcode::Send::new(Fd(socket.as_raw_fd()), bytes.as_ptr(), len);
            entry.flags(libc::MSG_DONTWAIT | libc::MSG_NOSIGNAL).build()
        });
        // SAFETY: each entry names bytes and a socket that `sends` borrows until this returns.
        unsafe { self.run(entries) }
    }

    pub fn read<'a, 'b: 'a>(
        &self,
        reads: impl Iterator<Item = &'a mut CachedRead<'b>>,
    ) -> Vec<io::Result<usize>> {
        let entries = reads.map(|CachedRead { file, offset, into, .. }| {
            let entry =
                opcode::Read::new(Fd(file.as_raw_fd()), into.as_mut_ptr(), into.len() as u32);
            entry.offset(*offset).rw_flags(libc::RWF_NOWAIT).build()
        });
        // SAFETY: each entry names a buffer and a file that are borrowed for longer than this call.
        unsafe { self.run(entries) }
    }
}

fn polls(Directions { read, write }: Directions) -> impl Iterator<Item = (u64, i16)> {
    [read.then_some((READABLE, libc::POLLIN)), write.then_some((WRITABLE, libc::POLLOUT))]
        .into_iter()
        .flatten()
}
