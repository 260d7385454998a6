//! Each peer's share of the control socket's connections. No I/O.

use std::collections::HashMap;
use std::sync::Arc;

use crate::limits::service::{CONTROL_CONNECTIONS_OF_GUESTS_MAX, CONTROL_CONNECTIONS_PER_PEER_MAX};
use crate::sync::Mutex;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Peer {
    /// A process of faro's own user or of root. All in other PID namespaces count as one.
    Owner { pid: Option<i32> },
    /// Any other user, who could otherwise start a process for each connection.
    Guest { uid: u32 },
}

#[derive(Default, Clone)]
pub struct Shares(Arc<Mutex<HashMap<Peer, usize>>>);

/// Counts one connection until it is dropped.
pub struct Share(Shares, Peer);

impl Shares {
    /// `None` if the peer has all the connections that it may.
    pub fn take(&self, peer: Peer) -> Option<Share> {
        let is_guest = |peer: &Peer| matches!(peer, Peer::Guest { .. });
        let mut open = self.0.lock();
        let of_guests: usize = open.iter().filter(|(peer, _)| is_guest(peer)).map(|(_, n)| n).sum();
        if open.get(&peer).is_some_and(|own| *own >= CONTROL_CONNECTIONS_PER_PEER_MAX)
            || is_guest(&peer) && of_guests >= CONTROL_CONNECTIONS_OF_GUESTS_MAX
        {
            return None;
        }
        *open.entry(peer).or_default() += 1;
        Some(Share(self.clone(), peer))
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.0.0.lock().retain(|peer, count| {
            *count -= usize::from(*peer == self.1);
            *count > 0
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn guests_together_leave_room_for_the_owner() {
        let shares = Shares::default();
        let attempts = (0..1000).map(|n| shares.take(Peer::Guest { uid: n / 100 }));
        let mut held: Vec<_> = attempts.flatten().collect();
        assert_eq!(held.len(), CONTROL_CONNECTIONS_OF_GUESTS_MAX);
        assert!(shares.take(Peer::Owner { pid: Some(1) }).is_some());
        held.pop();
        assert!(shares.take(Peer::Guest { uid: 0 }).is_none());
        assert!(shares.take(Peer::Guest { uid: 7 }).is_some());
    }
}
