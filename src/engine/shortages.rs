//! Telling the connections when the node is short of memory, or of room for new ones.

use std::net::TcpListener;
use std::os::fd::AsFd;
use std::time::Instant;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use super::{Engine, Mail};
use crate::connection::Node;
use crate::limits::SHORTAGE_REVIEW_INTERVAL;

impl Engine {
    pub fn node(&self) -> &Node {
        &self.0.shared.resources.node
    }

    /// Runs until the future is dropped.
    pub async fn relieve_shortages(&self, listener: &TcpListener) {
        let has_backlog = || {
            poll(&mut [PollFd::new(listener.as_fd(), PollFlags::POLLIN)], PollTimeout::ZERO)
                == Ok(1)
        };
        let connections_max = self.node().metrics.connections_max.get() as usize;
        loop {
            tokio::time::sleep(SHORTAGE_REVIEW_INTERVAL).await;
            let is_crowded = self.connections() >= connections_max && has_backlog();
            if self.node().review_shortages(is_crowded, Instant::now()) {
                self.0.loops.tell_all(|| Mail::WakeAll);
            }
        }
    }
}
