//! A sender's host on a core loop: its socket, and its work on the lanes and the ring.

use std::io::{self, ErrorKind, Read};
use std::net::TcpStream;
use std::os::fd::{AsFd, BorrowedFd};
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Instant;

use futures_util::future::{Abortable, LocalBoxFuture};
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use tokio::io::unix::AsyncFd;

use super::loop_state::Core;
use super::sys::{self, Linux};
use crate::connection::Connection;
use crate::fetch::path::Sendfile;
use crate::fetch::{Done, Host, Kernel, LaneId, Load, Loaded, Loading, Work};
use crate::lanes::{Class, Permit};
use crate::rpc;

/// `None` if the work was lost to a panic or to a lane that has stopped.
type Outcome = Option<(Done, Option<Permit>)>;

pub type PendingWork = FuturesUnordered<LocalBoxFuture<'static, Outcome>>;

/// Lives for one turn.
pub struct LoopHost<'a, 'b> {
    core: &'a Rc<Core>,
    socket: &'a AsyncFd<Arc<TcpStream>>,
    work: &'a mut PendingWork,
    context: &'a mut Context<'b>,
    kernel: Linux<'a>,
    /// Kept to the end of the turn, so that a job counts against its application until its batch is
    /// sent and the connection's next load is queued.
    permits: Vec<Permit>,
    has_started_work: bool,
}

impl<'a, 'b> LoopHost<'a, 'b> {
    pub fn new(
        core: &'a Rc<Core>,
        socket: &'a AsyncFd<Arc<TcpStream>>,
        work: &'a mut PendingWork,
        context: &'a mut Context<'b>,
    ) -> Self {
        let kernel =
            Linux { ring: core.ring.as_ref().map(|_| &core.shared.metrics().data_path.ring_bytes) };
        Self { core, socket, work, context, kernel, permits: Vec::new(), has_started_work: false }
    }

    /// Leaves the waker with new work and with a full socket, and says whether either is ready.
    pub fn end_turn(self, awaits_writable: bool) -> bool {
        if self.has_started_work
            && let Poll::Ready(Some(outcome)) = self.work.poll_next_unpin(self.context)
        {
            self.work.push(std::future::ready(outcome).boxed_local());
            return true;
        }
        awaits_writable && self.socket.poll_write_ready(self.context).is_ready()
    }
}

impl Host for LoopHost<'_, '_> {
    fn kernel(&self) -> &dyn Kernel {
        &self.kernel
    }

    fn socket(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }

    /// Readiness is cleared before the attempt that it allows, so no edge is ever lost.
    fn take_writable(&mut self) -> io::Result<bool> {
        let ready = self.socket.poll_write_ready(self.context)?;
        Ok(ready.map(|mut guard| guard.clear_ready()).is_ready())
    }

    fn receive(&mut self, connection: &mut Connection) -> io::Result<bool> {
        let Poll::Ready(mut guard) = self.socket.poll_read_ready(self.context)? else {
            return Ok(false);
        };
        let scratch = &mut self.core.scratch.borrow_mut()[..connection.read_bytes_max()];
        let read = match self.socket.get_ref().as_ref().read(scratch) {
            Ok(0) => return Err(ErrorKind::UnexpectedEof.into()),
            Ok(read) => read,
            Err(error) if error.kind() == ErrorKind::WouldBlock => 0,
            Err(error) if error.kind() == ErrorKind::Interrupted => return Ok(true),
            Err(error) => return Err(error),
        };
        connection.handle_bytes(&scratch[..read]);
        // A short read has emptied the socket, which saves the call that would say so.
        if read < scratch.len() {
            guard.clear_ready();
        }
        Ok(self.socket.poll_read_ready(self.context).is_ready())
    }

    fn start(&mut self, work: Work) {
        let core = self.core.clone();
        self.has_started_work = true;
        self.work.push(match work {
            Work::Call(call, pending) => {
                async move { Some((Done::Call(pending, rpc::run(&core.shared, call).await), None)) }
                    .boxed_local()
            }
            Work::Load(load) => start_load(core, load).boxed_local(),
            Work::Sendfile(sendfile) => {
                start_sendfile(&core, sendfile, self.socket.get_ref().clone()).boxed_local()
            }
        });
    }

    fn take_done(&mut self) -> io::Result<Option<Done>> {
        let Poll::Ready(Some(outcome)) = self.work.poll_next_unpin(self.context) else {
            return Ok(None);
        };
        let (done, permit) = outcome.ok_or_else(|| io::Error::other("a lane lost its work"))?;
        self.permits.extend(permit);
        Ok(Some(done))
    }

    fn check_cache_lane(&mut self) {
        self.core.shared.lanes.check_cache_lane();
    }
}

/// Runs the load on its lane. If it is for a pipe, this loop's ring fills that, or else the lane.
fn start_load(core: Rc<Core>, mut load: Load) -> impl Future<Output = Outcome> {
    let (id, withdrawn) = (load.id, load.withdrawn.take());
    let (lane, resources) = (load.lane, core.shared.resources.clone());
    let ring_room = core.ring.as_ref().map(|ring| ring.room.clone());
    let running = core.shared.lanes.submit_load(lane, load.app, move || {
        if lane != LaneId::Cache {
            load.signal.record_time(Instant::now());
        }
        let has_ring = lane == LaneId::Cache && ring_room.is_some();
        let kernel =
            Linux { ring: has_ring.then_some(&resources.node.metrics.data_path.ring_bytes) };
        match load.run(&resources, &kernel) {
            Loading::Done(loaded) => Ok(loaded),
            Loading::Pipe(pipe) => match ring_room.and_then(|room| sys::ring::reserve(room, &pipe))
            {
                Some(entries) => Err(Box::new((pipe, entries))),
                None => {
                    let filled = pipe.fill(&kernel);
                    Ok(pipe.finish(filled, &resources))
                }
            },
        }
    });
    async move {
        let Ok(finished) = Abortable::new(running, withdrawn?).await else {
            return Some((Done::Load(Loaded::withdrawn(id)), None));
        };
        let (loaded, mut permit) = finished.ok()?;
        let loaded = match loaded {
            Ok(loaded) => loaded,
            Err(for_ring) => {
                let (pipe, filled) = core.ring.as_ref()?.fill(for_ring.0, for_ring.1).await?;
                core.shared.metrics().data_path.ring_bytes.splice.inc_by(filled);
                pipe.finish(filled, &core.shared.resources)
            }
        };
        if loaded.leftovers.must_pause {
            // Descriptors may be short.
            core.shared.lanes.tidy_files();
        }
        permit.bytes = loaded.cost;
        Some((Done::Load(loaded), Some(permit)))
    }
}

fn start_sendfile(
    core: &Core,
    sendfile: Sendfile,
    socket: Arc<TcpStream>,
) -> impl Future<Output = Outcome> + use<> {
    let (disk, class) = (sendfile.disk(), Class::Data { app: sendfile.app });
    let running = core.shared.lanes.submit(disk, class, move || {
        sendfile.signal.record_time(Instant::now());
        sys::corked(&socket, || sendfile.run(&Linux::PLAIN, socket.as_fd()))
    });
    async move {
        let (outcome, mut permit) = running.await.ok()?;
        permit.bytes = outcome.bytes;
        Some((Done::Sendfile(outcome), Some(permit)))
    }
}
