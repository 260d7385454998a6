//! The task that drives one session: its socket, its timer, and its work on the lanes and the ring.

use std::future::poll_fn;
use std::io::{self, ErrorKind, Read};
use std::net::{Shutdown, TcpStream};
use std::os::fd::AsFd;
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use futures_util::future::LocalBoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use tokio::io::unix::AsyncFd;
use tokio::time::Sleep;

use super::core::{Core, Member};
use super::session::{Done, Session, Work};
use super::sys::{self, Linux};
use super::transfer::{Job, Loaded};
use super::{PassedConnection, relay};
use crate::connection::{CloseReason, Connection, Mode};
use crate::lanes::{Class, Turn};
use crate::limits::{LINGER, UNPORTABLE_PATIENCE};
use crate::rpc;

/// What a job costs beyond its bytes, in bytes' worth of a disk's time.
const JOB_COST_BYTES: u64 = 32 << 10;
/// A connection gives back the memory of a burst once it has been idle for this long.
const TRIM_AFTER: Duration = Duration::from_millis(200);

enum End {
    /// The peer closed, or the socket failed.
    Lost(io::Error),
    Close,
    HandOver,
    Relay,
}

/// `None` if the work was lost to a panic or to a lane that has stopped.
type Outcome = Option<(Done, Option<Turn>)>;

struct Driver {
    core: Rc<Core>,
    member: Member,
    socket: AsyncFd<Arc<TcpStream>>,
    session: Session,
    work: FuturesUnordered<LocalBoxFuture<'static, Outcome>>,
    trimmed: bool,
    /// The socket leads to a predecessor, which waits for this connection's end to exit.
    relayed: bool,
}

pub async fn drive(core: Rc<Core>, member: Member, socket: TcpStream, connection: Connection) {
    let relayed = relay::is_relay(&socket);
    let socket = match sys::watch(socket) {
        Ok(socket) => socket,
        Err(error) => return tracing::warn!(%error, "cannot watch a connection"),
    };
    let (resources, idle_timeout) =
        (core.shared.resources.clone(), core.shared.resources.idle_timeout);
    let session = Session::new(connection, resources, idle_timeout, Instant::now());
    let mut driver = Driver {
        core,
        member,
        socket,
        session,
        work: FuturesUnordered::new(),
        trimmed: true,
        relayed,
    };
    let mut timer = pin!(tokio::time::sleep(Duration::ZERO));
    match poll_fn(|context| driver.poll(context, timer.as_mut())).await {
        End::Lost(error) => driver.note_loss(&error),
        End::Close => driver.close().await,
        End::HandOver => driver.hand_over(),
        End::Relay => {
            if let Err(error) = Box::pin(driver.relay()).await {
                tracing::warn!(%error, "a connection was lost while it was relayed");
            }
        }
    }
}

impl Driver {
    fn poll(&mut self, context: &mut Context, timer: Pin<&mut Sleep>) -> Poll<End> {
        self.member.set_waker(context.waker());
        if self.core.ring.as_ref().is_some_and(|ring| ring.must_stand_back(context)) {
            return Poll::Pending;
        }
        let now = Instant::now();
        let more = match self.turn(context, now) {
            Ok(more) => more,
            Err(error) => return Poll::Ready(End::Lost(error)),
        };
        self.member.set_busy(!self.session.is_quiet());
        if let Some(end) = self.end(now) {
            return Poll::Ready(end);
        }
        // One turn at a time, so that a busy connection leaves the loop to the others.
        if more | self.poll_timer(context, timer, now) {
            context.waker().wake_by_ref();
        }
        Poll::Pending
    }

    /// Takes in what has happened and acts on it. Says whether there may be more to do at once.
    fn turn(&mut self, context: &mut Context, now: Instant) -> io::Result<bool> {
        self.session.connection.set_mode(self.core.mode());
        let mut turns = Vec::new();
        while let Poll::Ready(Some(outcome)) = self.work.poll_next_unpin(context) {
            let (done, turn) = outcome.ok_or_else(|| io::Error::other("a disk job was lost"))?;
            self.session.handle_done(done, now);
            turns.extend(turn);
        }
        if self.session.awaits_writable() && self.take_writable(context)? {
            self.session.handle_writable();
        }
        let read_enabled = self.session.wants_bytes();
        let mut more = read_enabled && self.read(context)?;
        self.session.connection.expect_more_bytes(more);
        let mut started = false;
        loop {
            // Sending comes first: it is what the peer waits for, and it frees a carrier.
            self.session.flush(&Linux, self.socket.as_fd(), now)?;
            turns.clear();
            while let Some(work) = self.session.poll_work(now) {
                self.start(work, context)?;
                started = true;
            }
            if !self.session.flush(&Linux, self.socket.as_fd(), now)?
                && !self.session.has_sendfile()
            {
                break;
            }
        }
        // New work and a full socket each need a poll, to leave the waker with them.
        more |= !read_enabled && self.session.wants_bytes();
        more |= self.session.awaits_writable() && self.socket.poll_write_ready(context).is_ready();
        if started && let Poll::Ready(Some(outcome)) = self.work.poll_next_unpin(context) {
            self.work.push(std::future::ready(outcome).boxed_local());
            more = true;
        }
        self.trimmed &= self.session.active_at() < now;
        Ok(more)
    }

    /// Readiness is cleared before the attempt that it allows, so no edge is ever lost.
    fn take_writable(&self, context: &mut Context) -> io::Result<bool> {
        let ready = self.socket.poll_write_ready(context)?;
        Ok(ready.map(|mut guard| guard.clear_ready()).is_ready())
    }

    /// Reads once, and says whether more may be waiting.
    fn read(&mut self, context: &mut Context) -> io::Result<bool> {
        let Poll::Ready(mut guard) = self.socket.poll_read_ready(context)? else {
            return Ok(false);
        };
        let scratch =
            &mut self.core.scratch.borrow_mut()[..self.session.connection.read_bytes_max()];
        let read = match self.socket.get_ref().as_ref().read(scratch) {
            Ok(0) => return Err(ErrorKind::UnexpectedEof.into()),
            Ok(read) => read,
            Err(error) if error.kind() == ErrorKind::WouldBlock => 0,
            Err(error) if error.kind() == ErrorKind::Interrupted => return Ok(true),
            Err(error) => return Err(error),
        };
        self.session.connection.handle_bytes(&scratch[..read]);
        // A short read has emptied the socket, which saves the call that would say so.
        if read < scratch.len() {
            guard.clear_ready();
        }
        Ok(self.socket.poll_read_ready(context).is_ready())
    }

    fn start(&mut self, work: Work, context: &mut Context) -> io::Result<()> {
        let core = self.core.clone();
        let outcome = match work {
            Work::Call(call, pending) => {
                async move { Some((Done::Call(pending, rpc::run(&core.shared, call).await), None)) }
                    .boxed_local()
            }
            Work::Prepare(id, job) => prepare(core, id, job).boxed_local(),
            Work::Sendfile(sendfile) => {
                self.take_writable(context)?;
                let (socket, class) =
                    (self.socket.get_ref().clone(), Class::Data { app: sendfile.app });
                let disk = sendfile.disk;
                let sent = core.shared.lanes.submit(disk, class, move || {
                    sys::corked(&socket, || sendfile.run(&Linux, socket.as_fd()))
                });
                async move {
                    let (sent, mut turn) = sent.await.ok()?;
                    turn.bytes = sent.bytes;
                    Some((Done::Sendfile(sent), Some(turn)))
                }
                .boxed_local()
            }
        };
        self.work.push(outcome);
        Ok(())
    }

    /// When a connection that cannot follow the successor, and has nothing outstanding, is closed.
    /// The wait makes it unlikely that a request is on its way.
    fn parting_deadline(&self) -> Option<Instant> {
        let parting = (self.relayed || self.core.mode() == Mode::HandingOver)
            && self.session.is_quiet()
            && !self.session.connection.expects_more();
        parting.then(|| self.session.active_at() + UNPORTABLE_PATIENCE)
    }

    fn end(&self, now: Instant) -> Option<End> {
        let connection = &self.session.connection;
        let may_leave = self.core.mode() == Mode::HandingOver && self.session.is_quiet();
        if connection.close_reason().is_some() {
            Some(End::Close)
        } else if may_leave && connection.is_portable() {
            Some(End::HandOver)
        } else if may_leave && connection.needs_relay() {
            Some(End::Relay)
        } else {
            let has_parted = self.parting_deadline().is_some_and(|at| at <= now);
            (self.core.is_closing() || has_parted).then_some(End::Close)
        }
    }

    /// Says whether the timer has fired. It is only ever moved forward by firing, which keeps the
    /// timer wheel off the path of a busy connection.
    fn poll_timer(
        &mut self,
        context: &mut Context,
        mut timer: Pin<&mut Sleep>,
        now: Instant,
    ) -> bool {
        let trim_at = (!self.trimmed).then(|| self.session.active_at() + TRIM_AFTER);
        let deadlines = [self.session.deadline(now), self.parting_deadline(), trim_at];
        let Some(deadline) = deadlines.into_iter().flatten().min() else { return false };
        if deadline <= now {
            self.session.handle_time(now);
            if trim_at.is_some_and(|at| at <= now) {
                self.session.trim();
                self.trimmed = true;
            }
            return true;
        }
        if timer.is_elapsed() || deadline < timer.deadline().into_std() {
            timer.as_mut().reset(deadline.into());
        }
        timer.poll(context).is_ready()
    }

    fn note_loss(&self, error: &io::Error) {
        tracing::debug!(%error, "connection lost");
        // A lane that is stuck with the socket would otherwise keep it open.
        let _ = self.socket.get_ref().shutdown(Shutdown::Both);
        self.session.connection.note_loss();
    }

    /// Closing with unread input would reset the connection and discard what was just sent. So shut
    /// down the write side, then discard input until the peer has everything or the deadline passes.
    async fn close(self) {
        match self.session.connection.close_reason() {
            None => {}
            Some(CloseReason::Idle) => tracing::debug!("closing a silent connection"),
            Some(reason) => {
                self.core.shared.metrics().error(reason.cause());
                tracing::warn!(cause = reason.cause(), error = ?reason.to_string(), "closing the connection");
            }
        }
        let Self { socket, core, mut member, session, work, .. } = self;
        drop(work);
        session.finish(&Linux, socket.as_fd());
        member.set_busy(false);

        let stream = socket.get_ref().as_ref();
        let _ = stream.shutdown(Shutdown::Write);
        let deadline = Instant::now() + LINGER;
        while Instant::now() < deadline {
            let read = { stream }.read(&mut core.scratch.borrow_mut());
            match read.map_err(|error| error.kind()) {
                Ok(1..) => tokio::task::yield_now().await,
                // The FIN counts as a byte, and its acknowledgement may be delayed.
                Err(ErrorKind::WouldBlock)
                    if sys::unacknowledged_bytes(stream.as_fd()).is_ok_and(|left| left > 1) =>
                {
                    tokio::time::sleep(Duration::from_millis(10)).await;
                }
                _ => break,
            }
        }
    }

    fn hand_over(self) {
        drop(self.work);
        let socket = Arc::try_unwrap(self.socket.into_inner()).or_else(|shared| shared.try_clone());
        let handover = self.session.connection.into_handover();
        if let Ok(socket) = socket {
            self.core.pass_on(PassedConnection {
                socket,
                held: handover.unread,
                app_id: handover.app_id,
            });
        }
    }

    async fn relay(self) -> io::Result<()> {
        let Self { core, member: _member, socket, session, .. } = self;
        let Some((handover, cipher)) = session.connection.into_relay() else { return Ok(()) };
        let peer = Arc::try_unwrap(socket.into_inner()).or_else(|shared| shared.try_clone())?;
        let (successor, socket) = relay::pair()?;
        core.pass_on(PassedConnection { socket, held: handover.unread, app_id: handover.app_id });
        // The loop wakes its members when it starts to close them.
        let closing = poll_fn(|_| if core.is_closing() { Poll::Ready(()) } else { Poll::Pending });
        tokio::select! {
            ended = relay::run(peer, successor, cipher) => ended,
            () = closing => Ok(()),
        }
    }
}

async fn prepare(core: Rc<Core>, id: u64, job: Job) -> Outcome {
    let (resources, ring_room) = (core.shared.resources.clone(), core.ring_room.clone());
    let (loaded, turn) = match (job.disk, Class::Data { app: job.app }) {
        (None, _) => (job.run(&resources, &Linux, None), None),
        (Some(disk), class) => {
            let run = move || job.run(&resources, &Linux, ring_room);
            let (loaded, turn) = core.shared.lanes.submit(disk, class, run).await.ok()?;
            (loaded, Some(turn))
        }
    };
    let prepared = match loaded {
        Loaded::Ready(prepared) => prepared,
        Loaded::ForRing(fill) => {
            let (fill, filled) = core.ring.as_ref()?.fill(fill).await?;
            fill.finish(filled)
        }
    };
    if prepared.delayed {
        core.shared.lanes.tidy();
    }
    let turn = turn.map(|mut turn| {
        turn.bytes =
            JOB_COST_BYTES + prepared.batch.as_ref().map_or(0, |batch| batch.loaded_bytes());
        turn
    });
    Some((Done::Prepare(id, prepared), turn))
}
