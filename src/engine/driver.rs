//! The task that drives one connection's sender, from its first turn to its end.

use std::future::poll_fn;
use std::io::{self, ErrorKind, Read};
use std::net::{Shutdown, TcpStream};
use std::os::fd::AsFd;
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use tokio::io::unix::AsyncFd;
use tokio::time::Sleep;

use super::lane_wakes::LaneWakes;
use super::loop_host::{LoopHost, PendingWork};
use super::loop_state::{Core, LoopEntry, PassedConnection, Succession};
use super::sys::{self, Linux};
use super::wait_timer::WaitTimer;
use crate::connection::{CloseReason, Connection, Mode};
use crate::fetch::Sender;
use crate::limits::LINGER;

/// A connection gives back the memory of a burst once it has been idle for this long.
const TRIM_AFTER: Duration = Duration::from_millis(200);

enum End {
    /// The peer closed, or the socket failed.
    Lost(io::Error),
    Close,
    HandOver,
}

struct Driver {
    core: Rc<Core>,
    entry: LoopEntry,
    socket: AsyncFd<Arc<TcpStream>>,
    sender: Sender,
    work: PendingWork,
    waits: WaitTimer,
    trimmed: bool,
}

pub async fn drive(
    core: Rc<Core>,
    entry: LoopEntry,
    socket: TcpStream,
    connection: Connection,
    wakes: Rc<LaneWakes>,
) {
    let socket = match sys::watch(socket) {
        Ok(socket) => socket,
        Err(error) => return tracing::warn!(%error, "cannot watch a connection"),
    };
    let sender = Sender::new(connection, core.shared.resources.clone(), Instant::now());
    let (work, waits) = (PendingWork::new(), WaitTimer::default());
    let mut driver = Driver { core, entry, socket, sender, work, waits, trimmed: true };
    let mut timer = pin!(tokio::time::sleep(Duration::ZERO));
    let waker = poll_fn(|context| Poll::Ready(wakes.waker_for(context.waker()))).await;
    let end = poll_fn(|_| driver.poll(&mut Context::from_waker(&waker), timer.as_mut())).await;
    driver.waits.report(&driver.sender, &driver.core.shared.resources.node, driver.socket.as_fd());
    match end {
        End::Lost(error) => driver.note_loss(&error),
        End::Close => driver.close().await,
        End::HandOver => driver.hand_over(),
    }
}

impl Driver {
    fn poll(&mut self, context: &mut Context, timer: Pin<&mut Sleep>) -> Poll<End> {
        self.entry.set_waker(context.waker());
        if self.core.ring.as_ref().is_some_and(|ring| ring.must_stand_back(context)) {
            return Poll::Pending;
        }
        let now = Instant::now();
        let more = match self.turn(context, now) {
            Ok(more) => more,
            Err(error) => return Poll::Ready(End::Lost(error)),
        };
        self.entry.set_busy(!self.sender.is_quiet());
        if let Some(end) = self.end(now) {
            return Poll::Ready(end);
        }
        // One turn at a time, so that a busy connection leaves the loop to the others.
        if more | self.poll_timer(context, timer, now) {
            context.waker().wake_by_ref();
        }
        Poll::Pending
    }

    /// Says whether there may be more to do at once.
    fn turn(&mut self, context: &mut Context, now: Instant) -> io::Result<bool> {
        self.sender.connection.set_mode(self.core.mode.get());
        if self.grace_end(None).is_some_and(|end| end <= now) {
            self.sender.connection.forget_early_fetches();
        }
        let mut host = LoopHost::new(&self.core, &self.socket, &mut self.work, context);
        self.waits.before_turn(&self.sender, now);
        let more = self.sender.turn(&mut host, now)?;
        let node = &self.core.shared.resources.node;
        self.waits.after_turn(&self.sender, node, self.socket.as_fd(), now);
        self.trimmed &= self.sender.active_at() < now;
        Ok(host.end_turn(self.sender.awaits_writable()) | more)
    }

    /// In a hand-over, when the grace period ends that began with it, or at `since` if that is later.
    fn grace_end(&self, since: Option<Instant>) -> Option<Instant> {
        let succession = self.core.succession.borrow();
        let Succession { began, grace, .. } = succession.as_ref()?;
        since.max(Some(*began))?.checked_add(*grace)
    }

    fn end(&mut self, now: Instant) -> Option<End> {
        let is_overdue = self.grace_end(self.sender.block_sent_at()).is_some_and(|end| end <= now);
        let may_leave = self.core.mode.get() == Mode::HandingOver && self.sender.is_quiet();
        let connection = &mut self.sender.connection;
        if connection.close_reason().is_some() {
            Some(End::Close)
        } else if may_leave && connection.is_portable() {
            Some(End::HandOver)
        } else if is_overdue {
            connection.close(CloseReason::Overdue);
            Some(End::Close)
        } else {
            self.core.closing.get().then_some(End::Close)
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
        let trim_at = (!self.trimmed).then(|| self.sender.active_at() + TRIM_AFTER);
        let grace_end = self.grace_end(self.sender.block_sent_at());
        let deadlines = [self.sender.deadline(now), grace_end, self.waits.deadline(), trim_at];
        let Some(deadline) = deadlines.into_iter().flatten().min() else { return false };
        if deadline <= now {
            if trim_at.is_some_and(|at| at <= now) {
                self.sender.trim();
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
        self.sender.connection.note_loss();
    }

    /// Closing with unread input would reset the connection and discard what was just sent. So shut
    /// down the write side, then discard input until the peer has everything or the deadline passes.
    async fn close(self) {
        match self.sender.connection.close_reason() {
            None | Some(CloseReason::Recalled) => {}
            Some(CloseReason::Idle) => tracing::debug!("closing a silent connection"),
            Some(reason) => {
                self.sender.connection.count_error(reason.cause());
                tracing::warn!(cause = reason.cause(), error = ?reason.to_string(), "closing the connection");
            }
        }
        let Self { socket, core, mut entry, sender, work, .. } = self;
        drop(work);
        sender.finish(&Linux::PLAIN, socket.as_fd());
        entry.set_busy(false);

        let stream = socket.get_ref().as_ref();
        let _ = stream.shutdown(Shutdown::Write);
        let deadline = Instant::now() + LINGER;
        while Instant::now() < deadline {
            let read = { stream }.read(&mut core.scratch.borrow_mut());
            match read.map_err(|error| error.kind()) {
                // Sleeping lets the thread park, without which its ring is not submitted.
                Ok(1..) => tokio::time::sleep(Duration::from_millis(1)).await,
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
        let handover = self.sender.connection.into_handover();
        if let (Ok(socket), Some(succession)) = (socket, &*self.core.succession.borrow()) {
            let _ = succession.successor.send(PassedConnection { socket, handover });
        }
    }
}
