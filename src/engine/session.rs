//! One connection from its requests to its socket: what to prepare, and what to send next.
//!
//! It owns no socket, thread or clock. Each turn, its driver passes in what has happened, then calls
//! [`Session::flush`] and [`Session::poll_work`]. Work may finish in any order, at any time.

use std::io::{self, ErrorKind};
use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::line::{Line, LineKey};
use super::sys::Kernel;
use super::transfer::{Carrier, Job, Prepared, Resources, Sendfile, Sent};
use crate::connection::{
    Action, Call, CallOutcome, ChunkRequest, CloseReason, Connection, Pending,
};
use crate::limits::auth::HANDSHAKE_DEADLINE;
use crate::limits::{
    BATCH_BLOCKS_MAX, BATCH_BYTES_MAX, BATCH_BYTES_MIN, RETRY_DELAY, SEAL_BYTES_MAX,
    STALL_PATIENCE, STALL_PATIENCE_UNDER_PRESSURE, WANTS_MAX, WANTS_WHILE_BLOCKED_MAX,
};
use crate::shuffle::{DiskId, ReadError};

/// What must happen off the loop.
pub enum Work {
    Call(Call, Pending),
    Prepare(u64, Job),
    Sendfile(Sendfile),
}

pub enum Done {
    Call(Pending, CallOutcome),
    Prepare(u64, Prepared),
    Sendfile(Sent),
}

pub struct Session {
    pub connection: Connection,
    resources: Arc<Resources>,
    lines: Vec<Line>,
    /// Chunks in all lines that are not in a batch.
    wants: usize,
    /// The line that has the socket until it comes to the end of a batch and of a reply.
    sending: Option<usize>,
    last_sender: usize,
    /// The disk whose lane has the socket.
    lent_to: Option<DiskId>,
    socket_full: bool,
    /// The reply that has the socket is stuck. Until it moves, nothing is prepared behind it.
    stuck: bool,
    batch_bytes_max: usize,
    jobs_started: u64,
    idle_timeout: Duration,
    opened_at: Instant,
    /// When the peer last took a byte, or faro last finished something for it.
    progress_at: Instant,
}

impl Session {
    pub fn new(
        connection: Connection,
        resources: Arc<Resources>,
        idle_timeout: Duration,
        now: Instant,
    ) -> Self {
        Self {
            connection,
            resources,
            lines: Vec::new(),
            wants: 0,
            sending: None,
            last_sender: 0,
            lent_to: None,
            socket_full: false,
            stuck: false,
            batch_bytes_max: BATCH_BYTES_MAX,
            jobs_started: 0,
            idle_timeout,
            opened_at: now,
            progress_at: now,
        }
    }

    fn has_room(&self) -> bool {
        self.wants < if self.socket_full { WANTS_WHILE_BLOCKED_MAX } else { WANTS_MAX }
    }

    /// Whether to read the socket, given that `poll_work` has nothing more.
    pub fn wants_bytes(&self) -> bool {
        self.has_room() && self.connection.wants_bytes()
    }

    pub fn awaits_writable(&self) -> bool {
        self.socket_full
    }

    pub fn handle_writable(&mut self) {
        self.socket_full = false;
    }

    /// Whether it has no open stream, and nothing in hand.
    pub fn is_quiet(&self) -> bool {
        self.connection.is_quiet() && self.lines.iter().all(Line::is_empty)
    }

    fn enqueue(&mut self, want: ChunkRequest) {
        let key = LineKey::of(&want);
        let at = self.lines.iter().position(|line| line.key == key).unwrap_or_else(|| {
            self.lines.push(Line::new(key));
            self.lines.len() - 1
        });
        self.lines[at].waiting.push_back(want);
        self.wants += 1;
    }

    fn recount(&mut self) {
        self.wants = self.lines.iter().map(|line| line.waiting.len()).sum();
    }

    pub fn poll_work(&mut self, now: Instant) -> Option<Work> {
        while self.has_room()
            && let Some(action) = self.connection.poll_action(now)
        {
            match action {
                Action::Serve(want) => self.enqueue(want),
                Action::Call(call, pending) => return Some(Work::Call(call, pending)),
            }
        }
        self.abandon_fenced();
        if self.connection.close_reason().is_some() || self.socket_full {
            return None;
        }
        self.poll_sendfile().or_else(|| self.poll_job(now))
    }

    /// Stops waiting for disks that the operator has given up on.
    fn abandon_fenced(&mut self) {
        let disks = &self.resources.node.shuffle.disks;
        let fenced = |disk: Option<DiskId>| disk.filter(|disk| disks[*disk].is_fenced());
        for line in &mut self.lines {
            line.running.take_if(|job| fenced(job.disk).is_some());
        }
        if let Some(disk) = fenced(self.lent_to) {
            let error = ReadError::Fenced(disks[disk].path().into());
            self.connection.close(CloseReason::Broken(error.to_string()));
        }
    }

    /// Whether `flush` has stopped at a block that `poll_work` will send by `sendfile`.
    pub fn has_sendfile(&self) -> bool {
        let next = self.sending.and_then(|at| self.lines[at].ready.front());
        next.is_some_and(|batch| matches!(batch.carrier, Carrier::File { .. }))
            && !self.socket_full
            && self.lent_to.is_none()
            && self.connection.channel.output().is_empty()
            && self.connection.close_reason().is_none()
    }

    fn poll_sendfile(&mut self) -> Option<Work> {
        if !self.has_sendfile() {
            return None;
        }
        let sendfile = self.lines[self.sending?].ready.front()?.sendfile()?;
        self.lent_to = Some(sendfile.disk);
        Some(Work::Sendfile(sendfile))
    }

    fn poll_job(&mut self, now: Instant) -> Option<Work> {
        let lines = match self.sending.filter(|_| self.stuck) {
            Some(_) if self.lent_to.is_some() => return None,
            Some(at) => &mut self.lines[at..=at],
            None => &mut self.lines[..],
        };
        // One batch is prepared while the one before it is sent.
        let line = lines.iter_mut().find(|line| {
            !line.waiting.is_empty()
                && line.running.is_none()
                && line.ready.len() < 2
                && line.delayed_until.is_none_or(|until| until <= now)
        })?;
        line.delayed_until = None;
        self.jobs_started += 1;
        let disks = &self.resources.node.shuffle.disks;
        let must_copy = self.connection.channel.is_encrypted();
        match line.start(self.jobs_started, disks, self.batch_bytes_max as u64, must_copy) {
            Ok(job) => Some(Work::Prepare(self.jobs_started, job)),
            Err(error) => {
                self.connection.close(CloseReason::Broken(error.to_string()));
                None
            }
        }
    }

    pub fn handle_done(&mut self, done: Done, now: Instant) {
        if !self.socket_full {
            self.progress_at = now;
        }
        match done {
            Done::Call(pending, outcome) => self.connection.handle_outcome(pending, outcome),
            Done::Prepare(id, prepared) => self.handle_prepared(id, prepared, now),
            Done::Sendfile(sent) => {
                self.lent_to = None;
                self.socket_full = sent.socket_full;
                self.advance(sent.bytes, now);
                if let (true, Some(at)) = (sent.faulted, self.sending) {
                    // Copying the rest finds out what is wrong, or gets past it.
                    self.recall();
                    self.lines[at].waiting.iter_mut().take(1).for_each(|want| want.faults = 1);
                }
            }
        }
    }

    fn handle_prepared(&mut self, id: u64, prepared: Prepared, now: Instant) {
        let awaited = self.lines.iter_mut().find_map(|line| {
            let job = line.running.take_if(|job| job.id == id)?;
            Some((line, job))
        });
        let Some((line, job)) = awaited else { return };
        line.finish(job, prepared.rest);
        line.ready.extend(prepared.batch);
        line.delayed_until = prepared.delayed.then(|| now + RETRY_DELAY);
        prepared.moved.into_iter().for_each(|want| self.enqueue(want));
        self.recount();
        if let Some(why) = prepared.broken {
            self.connection.close(CloseReason::Broken(why));
        }
    }

    /// Sends until the socket is full or nothing is ready, and says whether it got anywhere.
    /// Control replies go out ahead of any batch that has not begun.
    pub fn flush(
        &mut self,
        kernel: &impl Kernel,
        socket: BorrowedFd,
        now: Instant,
    ) -> io::Result<bool> {
        let mut progressed = false;
        while !self.socket_full && self.lent_to.is_none() {
            match self.send_next(kernel, socket, now) {
                Ok(true) => progressed = true,
                Ok(false) => break,
                Err(error) if error.kind() == ErrorKind::WouldBlock => self.socket_full = true,
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        Ok(progressed)
    }

    fn send_next(
        &mut self,
        kernel: &impl Kernel,
        socket: BorrowedFd,
        now: Instant,
    ) -> io::Result<bool> {
        let channel = &mut self.connection.channel;
        if self.sending.is_none() && channel.output().is_empty() {
            channel.commit_replies().map_err(io::Error::other)?;
        }
        if !channel.output().is_empty() {
            let sent = kernel.send(socket, channel.output(), false)?;
            channel.consume_output(sent);
            self.progress_at = now;
            return Ok(true);
        }
        let count = self.lines.len();
        let mut turns = (1..=count).map(|step| (self.last_sender + step) % count);
        let Some(at) = self.sending.or_else(|| turns.find(|at| !self.lines[*at].ready.is_empty()))
        else {
            return Ok(false);
        };
        (self.sending, self.last_sender) = (Some(at), at);
        let Some(batch) = self.lines[at].ready.front() else { return Ok(false) };
        let unsent = batch.unsent();
        let sent = match &batch.carrier {
            Carrier::Buffer(buffer) if channel.is_encrypted() => {
                let plain = &buffer[unsent.start..unsent.end.min(unsent.start + SEAL_BYTES_MAX)];
                channel.commit(plain).map_err(io::Error::other)?;
                plain.len()
            }
            Carrier::Buffer(buffer) => kernel.send(socket, &buffer[unsent], false)?,
            Carrier::Pipe { pipe, .. } => kernel.splice_out(pipe.reader(), unsent.len(), socket)?,
            Carrier::File { .. } => return Ok(false),
        };
        if sent == 0 {
            return Err(ErrorKind::WriteZero.into());
        }
        self.advance(sent as u64, now);
        Ok(true)
    }

    /// Offers the socket the last replies, unless a frame is half sent.
    pub fn finish(mut self, kernel: &impl Kernel, socket: BorrowedFd) {
        let channel = &mut self.connection.channel;
        if self.sending.is_none() && channel.commit_replies().is_ok() {
            channel.commit_end();
        }
        if !channel.output().is_empty() {
            let _ = kernel.send(socket, channel.output(), false);
        }
    }

    /// Records that bytes of the batch being sent have gone out.
    fn advance(&mut self, bytes: u64, now: Instant) {
        let Some(ready) = self.sending.map(|at| &mut self.lines[at].ready) else { return };
        let Some(batch) = ready.front_mut().filter(|_| bytes > 0) else { return };
        (self.progress_at, self.stuck) = (now, false);
        batch.advance(bytes, &self.resources.node, |failure| self.connection.note(failure));
        if batch.unsent().is_empty() {
            if batch.ends_reply() {
                self.sending = None;
            }
            ready.pop_front();
            self.batch_bytes_max = BATCH_BYTES_MAX.min(self.batch_bytes_max * 2);
        }
    }

    /// Gives back every batch that no lane is sending, remembering the exact byte to go on from.
    fn recall(&mut self) {
        let lent = self.lent_to.and(self.sending);
        for (at, line) in self.lines.iter_mut().enumerate() {
            line.recall(usize::from(lent == Some(at)));
        }
        let begun =
            |at: &usize| self.lines[*at].waiting.front().is_some_and(|want| want.sent() > 0);
        self.sending = lent.or(self.sending.filter(begun));
        self.stuck = self.sending.is_some();
        self.batch_bytes_max = BATCH_BYTES_MIN;
        self.recount();
    }

    /// When batches are taken back that wait for a peer that is not reading, or behind a reply
    /// whose disk hangs.
    fn stall_deadline(&self) -> Option<Instant> {
        let batches: usize = self.lines.iter().map(|line| line.ready.len()).sum();
        (batches > usize::from(self.lent_to.is_some())).then(|| {
            let scarce = self.resources.is_under_pressure();
            self.progress_at + if scarce { STALL_PATIENCE_UNDER_PRESSURE } else { STALL_PATIENCE }
        })
    }

    /// When a silent peer is closed. One that waits on faro is not silent.
    fn idle_deadline(&self) -> Option<Instant> {
        let owed = self.connection.owes_reply() || !self.lines.iter().all(Line::is_empty);
        let waits_on_faro = owed && !self.socket_full;
        self.active_at().checked_add(self.idle_timeout).filter(|_| !waits_on_faro)
    }

    fn handshake_deadline(&self) -> Option<Instant> {
        self.connection.is_handshaking().then(|| self.opened_at + HANDSHAKE_DEADLINE)
    }

    pub fn active_at(&self) -> Instant {
        self.progress_at.max(self.connection.last_frame_at())
    }

    /// When to call `handle_time` next, if nothing else happens first.
    pub fn deadline(&self, now: Instant) -> Option<Instant> {
        let delays = self.lines.iter().map(|line| line.delayed_until.filter(|until| *until > now));
        let room = self.connection.awaits_room().then(|| now + RETRY_DELAY);
        // Pressure may arise while this peer is stalled, so look again before its patience is up.
        let stall = self.stall_deadline().map(|at| at.min(now + STALL_PATIENCE_UNDER_PRESSURE));
        delays.chain([room, stall, self.idle_deadline(), self.handshake_deadline()]).flatten().min()
    }

    pub fn handle_time(&mut self, now: Instant) {
        let passed = |deadline: Option<Instant>| deadline.is_some_and(|at| at <= now);
        if passed(self.handshake_deadline()) {
            self.connection.close(CloseReason::HandshakeTimeout);
        } else if passed(self.idle_deadline()) {
            self.connection.close(CloseReason::Idle);
        } else if passed(self.stall_deadline()) {
            self.recall();
        }
    }

    /// Gives back the memory that a burst left behind.
    pub fn trim(&mut self) {
        self.connection.channel.trim();
        self.lines.iter_mut().for_each(|line| line.waiting.shrink_to(BATCH_BLOCKS_MAX / 4));
    }
}
