//! When a sender stops waiting: for a silent peer, a stalled reader, or a disk that does not answer.

use std::time::Instant;

use super::Sender;
use crate::connection::CloseReason;
use crate::fetch::disk_health::Trip;
use crate::limits::auth::HANDSHAKE_DEADLINE;
use crate::limits::{FENCE_PATIENCE, RETRY_DELAY, STALL_PATIENCE};
use crate::shuffle::{DiskId, ReadError};

impl Sender {
    pub fn active_at(&self) -> Instant {
        self.progress_at.max(self.connection.last_frame_at())
    }

    /// When the peer last took some of a block.
    pub fn block_sent_at(&self) -> Option<Instant> {
        self.block_sent_at
    }

    /// When the next turn is due, if nothing else happens first.
    pub fn deadline(&self, now: Instant) -> Option<Instant> {
        let of_queues = self.queues.iter().enumerate().flat_map(|(at, queue)| {
            [queue.paused_until.filter(|until| *until > now), self.load_deadline(at)]
        });
        let own = [
            self.connection.awaits_room().then(|| now + RETRY_DELAY),
            self.handshake_deadline(),
            self.idle_deadline(),
            self.stall_deadline(),
            self.settling_deadline(),
            self.sendfile_deadline(),
        ];
        of_queues.chain(own).flatten().min()
    }

    /// Acts on a deadline that has passed, and says whether there was one.
    pub fn handle_time(&mut self, now: Instant) -> bool {
        let passed = |deadline: Option<Instant>| deadline.is_some_and(|at| at <= now);
        if self.connection.close_reason().is_some() {
            return false;
        } else if passed(self.handshake_deadline()) {
            self.connection.close(CloseReason::HandshakeTimeout);
        } else if passed(self.idle_deadline()) {
            self.connection.close(CloseReason::Idle);
        } else if passed(self.stall_deadline()) {
            self.take_back();
        } else if passed(self.settling_deadline()) {
            std::mem::take(&mut self.unsettled).into_iter().for_each(|chunk| self.enqueue(chunk));
        } else if passed(self.sendfile_deadline()) {
            self.check_sendfile(now);
        } else if let Some(at) = (0..self.queues.len()).find(|at| passed(self.load_deadline(*at))) {
            self.check_load(at, now);
        } else {
            return false;
        }
        self.recount();
        true
    }

    fn handshake_deadline(&self) -> Option<Instant> {
        self.connection.is_handshaking().then(|| self.opened_at + HANDSHAKE_DEADLINE)
    }

    /// When a silent peer is closed. One that waits on faro is not silent.
    fn idle_deadline(&self) -> Option<Instant> {
        let waits_on_faro =
            !self.socket_full && (self.connection.owes_reply() || self.owes_chunks());
        self.active_at().checked_add(self.resources.options.idle_timeout).filter(|_| !waits_on_faro)
    }

    /// When batches are taken back that wait for a peer that is not reading, or behind a reply
    /// whose disk hangs.
    fn stall_deadline(&self) -> Option<Instant> {
        let batches: usize = self.queues.iter().map(|queue| queue.ready.len()).sum();
        (batches > usize::from(self.lent_to.is_some())).then(|| self.progress_at + STALL_PATIENCE)
    }

    fn settling_deadline(&self) -> Option<Instant> {
        (!self.unsettled.is_empty()).then_some(self.settled_at)
    }

    /// faro waits for a disk for as long as it takes, unless the operator has fenced it.
    fn trip_deadline(&self, trip: &Trip) -> Option<Instant> {
        let is_fenced = self.resources.node.shuffle.disks[trip.place().0].is_fenced();
        is_fenced.then(|| trip.checked_at + FENCE_PATIENCE)
    }

    fn load_deadline(&self, at: usize) -> Option<Instant> {
        self.trip_deadline(&self.queues[at].load.as_ref()?.trip.as_ref()?.0)
    }

    fn sendfile_deadline(&self) -> Option<Instant> {
        self.trip_deadline(self.lent_to.as_ref()?)
    }

    fn fenced(&self, disk: DiskId) -> ReadError {
        ReadError::Fenced(self.resources.node.shuffle.disks[disk].path().into())
    }

    fn check_sendfile(&mut self, now: Instant) {
        let Some(trip) = &mut self.lent_to else { return };
        let (disk, _) = trip.place();
        if trip.is_stuck(self.resources.health(disk), now) {
            self.connection.close(CloseReason::Broken(self.fenced(disk).to_string()));
        }
    }

    fn check_load(&mut self, at: usize, now: Instant) {
        let trip = self.queues[at].load.as_mut().and_then(|load| load.trip.as_mut());
        let Some((trip, _)) = trip else { return };
        let (disk, _) = trip.place();
        if trip.is_stuck(self.resources.health(disk), now) {
            self.fail_on(disk, at);
        }
    }

    /// Fails the chunks at the front of a queue that wait for a fenced disk, which does not answer.
    fn fail_on(&mut self, disk: DiskId, at: usize) {
        let error = self.fenced(disk);
        let queue = &mut self.queues[at];
        queue.load = None;
        if queue.waiting.front().is_some_and(|chunk| chunk.sent() > 0) {
            return self.connection.close(CloseReason::Broken(error.to_string()));
        }
        let stuck = queue.waiting.iter_mut().take_while(|chunk| chunk.disk() == Some(disk));
        stuck.for_each(|chunk| chunk.fail(error.clone().into()));
    }
}
