//! Giving the socket control replies and batches, one whole reply after another.

use std::io::{self, ErrorKind};
use std::os::fd::BorrowedFd;
use std::time::Instant;

use super::Sender;
use crate::fetch::batch::Batch;
use crate::fetch::disk_health::Trip;
use crate::fetch::path::{Carrier, Sendfile, SendfileOutcome};
use crate::fetch::queue::QueueKey;
use crate::fetch::{Kernel, Work};
use crate::limits::SEAL_BYTES_MAX;

/// What the socket is to be offered next.
pub enum Output<'a> {
    Bytes(&'a [u8]),
    /// So many bytes from this pipe.
    Pipe(BorrowedFd<'a>, usize),
}

impl Sender {
    fn has_socket(&self) -> bool {
        !self.socket_full && self.lent_to.is_none()
    }

    fn next_batch(&self) -> Option<(QueueKey, &Batch)> {
        let queues =
            self.queues.iter().filter(|queue| self.sending.is_none_or(|key| key == queue.key));
        queues.into_iter().find_map(|queue| Some((queue.key, queue.ready.front()?)))
    }

    /// Gets [`Self::output`] ready, and says whether there is any. Control replies go out ahead of
    /// any batch that has not begun.
    pub fn prepare_output(&mut self, now: Instant) -> io::Result<bool> {
        while self.has_socket() {
            let channel = &mut self.connection.channel;
            if self.sending.is_none() && channel.output().is_empty() {
                channel.commit_replies().map_err(io::Error::other)?;
            }
            if !channel.output().is_empty() {
                return Ok(true);
            }
            let Some((key, batch)) = self.next_batch() else { break };
            if matches!(batch.carrier, Carrier::File(_)) {
                break;
            }
            self.sending = Some(key);
            if !self.connection.channel.is_encrypted() {
                return Ok(true);
            }
            self.seal(now)?;
        }
        Ok(false)
    }

    /// Moves some of the batch that is being sent into the channel, as ciphertext.
    fn seal(&mut self, now: Instant) -> io::Result<()> {
        let queue = self.queues.iter().find(|queue| self.sending == Some(queue.key));
        let Some(Output::Bytes(plain)) = queue.and_then(|queue| unsent(queue.ready.front()?))
        else {
            return Err(io::Error::other("a block that must be encrypted is not in memory"));
        };
        let len = plain.len().min(SEAL_BYTES_MAX);
        self.connection.channel.commit(&plain[..len]).map_err(io::Error::other)?;
        self.advance(len as u64, now);
        Ok(())
    }

    pub fn output(&self) -> Option<Output<'_>> {
        match self.connection.channel.output() {
            [] => unsent(self.next_batch()?.1),
            bytes => Some(Output::Bytes(bytes)),
        }
    }

    /// Takes what the socket has answered to [`Self::output`].
    pub fn handle_sent(&mut self, sent: io::Result<usize>, now: Instant) -> io::Result<()> {
        match sent {
            Ok(0) => return Err(ErrorKind::WriteZero.into()),
            Ok(bytes) if self.connection.channel.output().is_empty() => {
                self.advance(bytes as u64, now)
            }
            Ok(bytes) => {
                self.connection.channel.consume_output(bytes);
                self.progress_at = now;
            }
            Err(error) if error.kind() == ErrorKind::WouldBlock => self.handle_full_socket(),
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
        Ok(())
    }

    /// Loading a cached batch again costs less than what others would go without.
    fn handle_full_socket(&mut self) {
        self.socket_full = true;
        self.window.record_full();
        let (pools, mut batches) =
            (&self.resources.pools[self.home], self.queues.iter().flat_map(|queue| &queue.ready));
        if !batches.all(|batch| pools.can_spare(batch.path())) {
            self.take_back();
        }
    }

    /// Says whether it could use the news. While the socket is lent, that must wait.
    pub fn handle_writable(&mut self) -> bool {
        self.socket_full &= self.lent_to.is_some();
        self.lent_to.is_none()
    }

    /// The large block that is next to be sent, if it may go now.
    pub(super) fn next_file(&self) -> Option<(QueueKey, &Sendfile, u64)> {
        let may_go = self.has_socket()
            && self.connection.close_reason().is_none()
            && self.connection.channel.output().is_empty();
        let (key, batch) = self.next_batch().filter(|_| may_go)?;
        let Carrier::File(sendfile) = &batch.carrier else { return None };
        Some((key, sendfile, batch.unsent().start))
    }

    /// Lends the socket to that block. Returns it if the loop can send it, and else makes it work.
    pub fn lend_socket(&mut self, now: Instant) -> Option<Sendfile> {
        let (key, sendfile, sent) = self.next_file()?;
        let sendfile = sendfile.rest_after(sent);
        let trip = self.lent_to.insert(Trip::new(sendfile.file.disk, now));
        self.sending = Some(key);
        if !std::mem::take(&mut self.file_has_missed) && self.resources.may_try(&sendfile.file) {
            return Some(sendfile);
        }
        self.work.push(Work::Sendfile(sendfile, trip.for_lane()));
        None
    }

    pub(super) fn handle_sendfile(&mut self, outcome: SendfileOutcome, now: Instant) {
        self.lent_to = None;
        (self.socket_full, self.file_has_missed) = (outcome.socket_full, outcome.missed);
        self.advance(outcome.bytes, now);
        if let Some(at) =
            self.sending.and_then(|key| self.position(key)).filter(|_| outcome.faulted)
        {
            // Copying the rest finds out what is wrong, or gets past it.
            self.take_back();
            self.queues[at].waiting.iter_mut().take(1).for_each(|chunk| chunk.set_faults(1));
        }
    }

    /// Records that bytes of the batch being sent have gone out.
    fn advance(&mut self, bytes: u64, now: Instant) {
        let Some(at) = self.sending.and_then(|key| self.position(key)) else { return };
        let ready = &mut self.queues[at].ready;
        let Some(batch) = ready.front_mut().filter(|_| bytes > 0) else { return };
        (self.progress_at, self.block_sent_at, self.stalled) = (now, Some(now), false);
        self.window.record_sent(bytes);
        self.uncharged_bytes += bytes;
        batch.advance(bytes, &self.resources.node, |failure| self.connection.note(failure));
        if batch.is_sent() && ready.pop_front().is_some_and(|batch| batch.ends_reply()) {
            self.sending = None;
            // The queues take turns.
            self.queues[at..].rotate_left(1);
        }
    }

    /// Gives back every batch that no `sendfile` is sending, remembering the exact byte to go on from.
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

fn unsent(batch: &Batch) -> Option<Output<'_>> {
    let unsent = batch.unsent().start as usize..batch.unsent().end as usize;
    match &batch.carrier {
        Carrier::Buffer(buffer) => Some(Output::Bytes(&buffer[unsent])),
        Carrier::Pipe(pipe) => Some(Output::Pipe(pipe.reader(), unsent.len())),
        Carrier::File(_) | Carrier::Nothing => None,
    }
}
