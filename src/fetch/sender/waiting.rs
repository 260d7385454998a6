//! What a sender is waiting for between two turns.

use std::time::Instant;

use super::Sender;
use crate::fetch::disk_health::Trip;
use crate::shuffle::DiskId;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Awaited {
    /// Room in its socket.
    Socket,
    /// This many trips to disks. [`Sender::disk_trips`] lists them.
    Disks(u32),
    /// Its loop, memory for a new stream, or the end of a pause.
    Turn,
}

impl Sender {
    /// `None` if no fetch is waiting for faro or for the socket.
    pub fn awaited(&self) -> Option<Awaited> {
        if !self.owes_chunks() && !self.connection.holds_requests() {
            return None;
        }
        Some(match self.disk_trips().count() {
            _ if self.socket_full => Awaited::Socket,
            0 => Awaited::Turn,
            trips => Awaited::Disks(trips as u32),
        })
    }

    /// Its work on the disks' lanes, and when a thread took each piece off its queue.
    pub fn disk_trips(&self) -> impl Iterator<Item = (DiskId, Option<Instant>)> {
        let loads =
            self.queues.iter().filter_map(|queue| Some(&queue.load.as_ref()?.trip.as_ref()?.0));
        loads.chain(&self.lent_to).map(Trip::place)
    }
}
