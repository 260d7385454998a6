//! How many bytes may be prepared for one socket.
//!
//! A batch that fits its socket leaves at once, and its pipe or buffer goes back to the pool. So a
//! slow reader, and even one that has stalled, usually holds nothing.

use super::SocketRoom;
use crate::limits::{BATCH_BYTES_MAX, BATCH_BYTES_MIN};

/// A socket that had this window, and has drained, is not asked again for the next.
const SWIFT_BYTES: u64 = 256 << 10;
const TRUSTED_BYTES: u64 = 4 << 20;

#[derive(Debug, Default)]
pub struct Window {
    /// As of the last measurement.
    size: u64,
    sent_since: u64,
    /// Bytes for which the window holds unmeasured, since the socket keeps draining.
    trusted: u64,
}

impl Window {
    /// A socket only gains room between sends, so the last measurement holds until it is used up.
    pub fn needs_measuring(&self) -> bool {
        self.trusted == 0 && 2 * self.sent_since >= self.size
    }

    /// A socket that drains as fast as it is filled takes more than it has room for at one moment.
    pub fn measure(&mut self, room: SocketRoom) {
        let pace = if room.is_drained { 2 * self.sent_since.min(self.size) } else { 0 };
        let size = room.free.max(pace).clamp(BATCH_BYTES_MIN as u64, BATCH_BYTES_MAX as u64);
        let is_swift = room.is_drained && self.size >= SWIFT_BYTES;
        *self = Self { size, sent_since: 0, trusted: if is_swift { TRUSTED_BYTES } else { 0 } };
    }

    pub fn record_sent(&mut self, bytes: u64) {
        match self.trusted.checked_sub(bytes) {
            Some(left @ 1..) => self.trusted = left,
            _ => (self.trusted, self.sent_since) = (0, self.sent_since + bytes),
        }
    }

    pub fn record_full(&mut self) {
        (self.trusted, self.sent_since) = (0, self.sent_since.max(self.size));
    }

    pub fn bytes(&self) -> u64 {
        self.size.saturating_sub(self.sent_since).max(BATCH_BYTES_MIN as u64)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Sends until the window asks to be measured again. Returns its size and what was sent, in KiB.
    fn fill(window: &mut Window, free: u64, is_drained: bool) -> (u64, u64) {
        window.measure(SocketRoom { free, is_drained });
        let (size, mut sent) = (window.bytes(), 0);
        while !window.needs_measuring() {
            sent += window.bytes();
            window.record_sent(window.bytes());
        }
        (size >> 10, sent >> 10)
    }

    #[test]
    fn it_doubles_while_the_socket_drains_and_falls_to_its_room_when_it_does_not() {
        let mut window = Window::default();
        assert_eq!(
            [(); 5].map(|()| fill(&mut window, 128 << 10, true)),
            [(128, 128), (256, 256), (512, 4096), (1024, 4096), (1024, 4096)]
        );
        assert_eq!(fill(&mut window, 300 << 10, false), (300, 300));
        assert_eq!(fill(&mut window, 0, false).0, BATCH_BYTES_MIN as u64 >> 10);
    }
}
