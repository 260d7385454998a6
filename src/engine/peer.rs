//! One connection, as its loop sees it: the socket, the sender, and the work that is under way.

use std::io::{self, ErrorKind};
use std::net::TcpStream;
use std::os::fd::AsFd;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use tracing::Span;

use super::host::{Claim, Directions, Event, Host, Outcome, Token};
use super::mail::Admission;
use super::wait_timer::WaitTimer;
use crate::fetch::{Kernel, SendTimes, Sender};
use crate::shuffle::App;
use crate::sync::Handle;

/// A connection gives back the memory of a burst once it has been idle for this long.
const TRIM_AFTER: Duration = Duration::from_millis(200);
/// Longer than the longest queue on a way that works.
const QUIET_LOOKS_MAX: u8 = 10;

/// The loop's lists that a connection is on.
#[derive(Default)]
pub struct Listed {
    pub ready: bool,
    pub in_round: bool,
    pub in_line: bool,
    pub busy: bool,
    pub timer: Option<Instant>,
}

pub struct Peer {
    pub token: Token,
    pub socket: Arc<TcpStream>,
    pub sender: Sender,
    pub admission: Admission,
    pub span: Span,
    pub listed: Listed,
    /// The peer closed, or the socket failed.
    pub loss: Option<io::Error>,
    pub app: Option<Handle<App>>,
    pub waits: WaitTimer,
    /// The directions whose events are still to come.
    pub watched: Directions,
    ready: Directions,
    is_hung_up: bool,
    work: FuturesUnordered<BoxFuture<'static, Outcome>>,
    has_new_work: bool,
    waker: Waker,
    /// Kept to the end of the round, so that a job counts against its application until its batch is
    /// sent and the connection's next load is queued.
    claims: Vec<Claim>,
    is_trimmed: bool,
    /// For so many more looks it may have bytes on their way. A peer that has vanished would hold
    /// them up for minutes.
    looks_left: u8,
    last_look: Option<SendTimes>,
}

impl Peer {
    pub fn new(
        token: Token,
        socket: TcpStream,
        sender: Sender,
        admission: Admission,
        waker: Waker,
    ) -> Self {
        let address = socket.peer_addr().ok().map(tracing::field::display);
        Self {
            token,
            socket: socket.into(),
            sender,
            admission,
            span: tracing::warn_span!("connection", peer = address),
            listed: Listed::default(),
            loss: None,
            app: None,
            waits: WaitTimer::default(),
            watched: Directions::default(),
            ready: Directions { read: true, write: false },
            is_hung_up: false,
            work: FuturesUnordered::new(),
            has_new_work: false,
            waker,
            claims: Vec::new(),
            is_trimmed: true,
            looks_left: 0,
            last_look: None,
        }
    }

    /// An error or a panic in `act` ends this connection, and no other.
    pub fn guarded<T>(&mut self, act: impl FnOnce(&mut Self) -> io::Result<T>) -> Option<T> {
        if self.loss.is_some() {
            return None;
        }
        let span = std::mem::replace(&mut self.span, Span::none()).entered();
        let result = catch_unwind(AssertUnwindSafe(|| act(self)));
        self.span = span.exit();
        let result = result.unwrap_or_else(|_| Err(io::Error::other("it panicked")));
        result.map_err(|error| self.loss = Some(error)).ok()
    }

    /// The same, for what cannot fail.
    pub fn act(&mut self, act: impl FnOnce(&mut Self)) {
        self.guarded(|peer| {
            act(peer);
            Ok(())
        });
    }

    pub fn handle_event(&mut self, Event { ready, is_hung_up, .. }: Event) {
        self.is_hung_up |= is_hung_up;
        self.ready.read |= ready.read;
        self.ready.write |= ready.write;
        self.watched.read &= !ready.read;
        self.watched.write &= !ready.write;
    }

    /// Its socket is watched anew, and events may have been lost.
    pub fn assume_ready(&mut self) {
        (self.watched, self.ready) =
            (Directions::default(), Directions { read: true, write: true });
    }

    /// Takes in the work that is done, and the news that the socket has room.
    pub fn take_news(&mut self, now: Instant) -> io::Result<()> {
        while let Some(outcome) = self.poll_work() {
            let (done, claim) = outcome.ok_or_else(|| io::Error::other("a lane lost its work"))?;
            self.claims.extend(claim);
            self.sender.handle_done(done, now);
        }
        self.ready.write = self.ready.write && !self.sender.handle_writable();
        Ok(())
    }

    fn poll_work(&mut self) -> Option<Outcome> {
        let work = Some(&mut self.work).filter(|work| !work.is_empty())?;
        match work.poll_next_unpin(&mut Context::from_waker(&self.waker)) {
            Poll::Ready(outcome) => outcome,
            Poll::Pending => None,
        }
    }

    /// Only a poll leaves the waker with new work. What has ended already waits for the next round.
    fn has_work_ended(&mut self) -> bool {
        self.poll_work()
            .map(|outcome| self.work.push(Box::pin(std::future::ready(outcome))))
            .is_some()
    }

    pub fn may_receive(&self) -> bool {
        self.loss.is_none() && self.ready.read && self.sender.wants_bytes()
    }

    /// `buffer` is all that the receive was offered.
    pub fn handle_received(
        &mut self,
        received: io::Result<usize>,
        buffer: &[u8],
    ) -> io::Result<()> {
        match received {
            Ok(0) => return Err(ErrorKind::UnexpectedEof.into()),
            Ok(len) => {
                self.sender.connection.handle_bytes(&buffer[..len]);
                // A short read has emptied the socket, which saves the call that would say so.
                self.ready.read = len == buffer.len() || self.is_hung_up;
            }
            Err(error) if error.kind() == ErrorKind::WouldBlock => self.ready.read = false,
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
        Ok(())
    }

    /// Acts on its requests and its deadlines.
    pub fn think(&mut self, now: Instant) {
        self.sender.connection.expect_more_bytes(self.may_receive());
        self.sender.take_requests(now);
        while self.sender.handle_time(now) {}
    }

    /// Hands on what the sender wants done.
    pub fn start_work(&mut self, host: &dyn Host) {
        self.has_new_work |= !self.sender.work.is_empty();
        self.work.extend(self.sender.work.drain(..).map(|work| host.start(work, &self.socket)));
    }

    /// Leaves its socket watched, and says whether it has more to do at once.
    pub fn end_round(&mut self, host: &dyn Host, now: Instant) -> io::Result<bool> {
        self.claims.clear();
        // Sending has made room for the replies to further requests.
        self.sender.take_requests(now);
        self.start_work(host);
        let has_news = std::mem::take(&mut self.has_new_work) && self.has_work_ended();
        self.is_trimmed &= self.sender.active_at() < now;
        if self.trim_deadline().is_some_and(|at| at <= now) {
            self.sender.trim();
            self.is_trimmed = true;
        }
        let (reads, writes) = (self.sender.wants_bytes(), self.sender.awaits_writable());
        let read = reads && !self.ready.read && !self.watched.read;
        let write = writes && !self.ready.write && !self.watched.write;
        if read || write {
            host.watch(self.token, self.socket.as_fd(), Directions { read, write });
            (self.watched.read, self.watched.write) =
                (self.watched.read | read, self.watched.write | write);
        }
        Ok(has_news
            || (reads && self.ready.read)
            || (writes && self.ready.write)
            || self.sender.prepare_output(now)?)
    }

    fn trim_deadline(&self) -> Option<Instant> {
        (!self.is_trimmed).then(|| self.sender.active_at() + TRIM_AFTER)
    }

    pub fn deadline(&self, now: Instant) -> Option<Instant> {
        [self.sender.deadline(now), self.waits.deadline(), self.trim_deadline()]
            .into_iter()
            .flatten()
            .min()
    }

    /// The bytes of blocks that it has sent since the last call.
    pub fn take_sent(&mut self) -> u64 {
        if self.sender.uncharged_bytes > 0 {
            self.looks_left = QUIET_LOOKS_MAX;
        }
        std::mem::take(&mut self.sender.uncharged_bytes)
    }

    /// Tells its application's pace what has been delivered since the last look, and what waits.
    pub fn look_at_socket(&mut self, kernel: &dyn Kernel) {
        let Some(app) = self.app.as_ref().filter(|_| self.looks_left > 0 || self.listed.in_line)
        else {
            return;
        };
        let times = kernel.send_times(self.socket.as_fd()).unwrap_or_default();
        let news =
            self.last_look.replace(times).map_or(0, |then| times.since(&then).acknowledged_bytes);
        app.pace.delivered.fetch_add(news, Relaxed);
        app.pace.held_up.fetch_add(times.held_up_bytes + u64::from(self.listed.in_line), Relaxed);
        self.looks_left =
            if news > 0 { QUIET_LOOKS_MAX } else { self.looks_left.saturating_sub(1) };
    }

    /// The next look starts afresh.
    pub fn forget_looks(&mut self) {
        self.last_look = None;
    }
}
