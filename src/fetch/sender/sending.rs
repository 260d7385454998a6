//! Giving the socket control replies and batches, one whole reply after another.

use std::io::{self, ErrorKind};
use std::os::fd::BorrowedFd;
use std::time::Instant;

use super::Sender;
use crate::fetch::disk_health::Watchdog;
use crate::fetch::path::{Offer, Output, SendfileOutcome};
use crate::fetch::{Host, Kernel, Work};

impl Sender {
    /// Sends until the socket is full or nothing is ready, and says whether it got anywhere.
    pub(super) fn send(&mut self, host: &mut impl Host, now: Instant) -> io::Result<bool> {
        let mut progressed = false;
        while !self.socket_full && self.lent_to.is_none() {
            match self.send_next(host, now) {
                Ok(true) => progressed = true,
                Ok(false) => break,
                Err(error) if error.kind() == ErrorKind::WouldBlock => self.socket_full = true,
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        Ok(progressed)
    }

    /// Control replies go out ahead of any batch that has not begun.
    fn send_next(&mut self, host: &mut impl Host, now: Instant) -> io::Result<bool> {
        let channel = &mut self.connection.channel;
        if self.sending.is_none() && channel.output().is_empty() {
            channel.commit_replies().map_err(io::Error::other)?;
        }
        if !channel.output().is_empty() {
            let sent = host.kernel().send(host.socket(), channel.output(), false)?;
            channel.consume_output(sent);
            self.progress_at = now;
            return Ok(true);
        }
        let is_closing = self.connection.close_reason().is_some();
        let next = self.queues.iter_mut().find(|queue| {
            self.sending.is_none_or(|key| key == queue.key) && !queue.ready.is_empty()
        });
        let Some((key, Some(batch))) = next.map(|queue| (queue.key, queue.ready.front_mut()))
        else {
            return Ok(false);
        };
        self.sending = Some(key);
        let (kernel, socket) = (host.kernel(), host.socket());
        match batch.offer(Output { kernel, socket, channel: &mut self.connection.channel })? {
            Offer::Taken(0) => return Err(ErrorKind::WriteZero.into()),
            Offer::Taken(bytes) => self.advance(bytes as u64, now),
            Offer::ForLane(_) if is_closing => return Ok(false),
            Offer::ForLane(mut sendfile) => {
                // Whether the lane finds the socket full must be settled by a later event.
                host.take_writable()?;
                let watchdog = Watchdog::new(now);
                sendfile.signal = watchdog.signal.clone();
                self.lent_to = Some((sendfile.disk(), watchdog));
                host.start(Work::Sendfile(sendfile));
            }
        }
        Ok(true)
    }

    pub(super) fn handle_sendfile(&mut self, outcome: SendfileOutcome, now: Instant) {
        self.lent_to = None;
        self.socket_full = outcome.socket_full;
        self.advance(outcome.bytes, now);
        if let Some(at) =
            self.sending.and_then(|key| self.position(key)).filter(|_| outcome.faulted)
        {
            // Copying the rest finds out what is wrong, or gets past it.
            self.take_back();
            self.queues[at].waiting.iter_mut().take(1).for_each(|chunk| chunk.faults = 1);
        }
    }

    /// Records that bytes of the batch being sent have gone out.
    fn advance(&mut self, bytes: u64, now: Instant) {
        let Some(at) = self.sending.and_then(|key| self.position(key)) else { return };
        let ready = &mut self.queues[at].ready;
        let Some(batch) = ready.front_mut().filter(|_| bytes > 0) else { return };
        (self.progress_at, self.block_sent_at, self.stalled) = (now, Some(now), false);
        self.window.record_sent(bytes);
        batch.advance(bytes, &self.resources.node, |failure| self.connection.note(failure));
        if batch.is_sent() && ready.pop_front().is_some_and(|batch| batch.ends_reply()) {
            self.sending = None;
            // The queues take turns.
            self.queues[at..].rotate_left(1);
        }
    }

    /// Gives back every batch that no lane is sending, remembering the exact byte to go on from.
    pub(super) fn take_back(&mut self) {
        let lent = self.sending.filter(|_| self.lent_to.is_some());
        for queue in &mut self.queues {
            queue.take_back(usize::from(lent == Some(queue.key)));
        }
        let begun = self.queues.iter().find(|queue| {
            self.sending == Some(queue.key) && queue.waiting.front().is_some_and(|c| c.sent() > 0)
        });
        self.sending = lent.or(begun.map(|queue| queue.key));
        self.stalled = self.sending.is_some();
        self.window = Default::default();
        self.recount();
    }

    /// Offers the socket the last replies, unless a frame is half sent.
    pub fn finish(mut self, kernel: &dyn Kernel, socket: BorrowedFd) {
        let channel = &mut self.connection.channel;
        if self.sending.is_none() && channel.commit_replies().is_ok() {
            channel.commit_end();
        }
        if !channel.output().is_empty() {
            let _ = kernel.send(socket, channel.output(), false);
        }
    }
}
