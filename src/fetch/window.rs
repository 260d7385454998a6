//! How many bytes may be prepared for one socket.
//!
//! A batch that fits its socket leaves at once, and its pipe or buffer goes back to the pool. So a
//! slow reader, and even one that has stalled, usually holds nothing.

use super::SocketRoom;
use crate::limits::{BATCH_BYTES_MAX, BATCH_BYTES_MIN};

#[derive(Debug, Default)]
pub struct Window {
    /// As of the last measurement.
    size: u64,
    sent_since: u64,
}

impl Window {
    /// A socket only gains room between sends, so the last measurement holds until it is used up.
    pub fn needs_measuring(&self) -> bool {
        2 * self.sent_since >= self.size
    }

    /// A socket that drains as fast as it is filled takes more than it has room for at one moment.
    pub fn measure(&mut self, room: SocketRoom) {
        let pace = if room.is_drained { 2 * self.sent_since.min(self.size) } else { 0 };
        let size = room.free.max(pace).clamp(BATCH_BYTES_MIN as u64, BATCH_BYTES_MAX as u64);
        *self = Self { size, sent_since: 0 };
    }

    pub fn record_sent(&mut self, bytes: u64) {
        self.sent_since += bytes;
    }

    pub fn bytes(&self) -> u64 {
        self.size.saturating_sub(self.sent_since).max(BATCH_BYTES_MIN as u64)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fill(window: &mut Window, free: u64, is_drained: bool) -> u64 {
        assert!(window.needs_measuring());
        window.measure(SocketRoom { free, is_drained });
        let bytes = window.bytes();
        window.record_sent(bytes);
        bytes >> 10
    }

    #[test]
    fn it_doubles_while_the_socket_drains_and_falls_to_its_room_when_it_does_not() {
        let mut window = Window::default();
        assert_eq!(
            [(); 5].map(|()| fill(&mut window, 128 << 10, true)),
            [128, 256, 512, 1024, 1024]
        );
        assert_eq!(fill(&mut window, 300 << 10, false), 300);
        assert_eq!(fill(&mut window, 0, false), BATCH_BYTES_MIN as u64 >> 10);
    }
}
