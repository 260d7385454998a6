//! Who may speak of an evacuation, and the connections that drivers leave open to hear of one.

use std::sync::atomic::Ordering::SeqCst;

use super::call::{EvacuationCall, Next};
use super::{Call, CloseReason, Connection, Failure, Mode};
use crate::wire::{PeerRequest, Watch};

impl Connection {
    pub(super) fn handle_watch(&mut self, watch: Watch) -> Next {
        // Before the answer is made, so that no news can fall between the two.
        self.watching_since = Some(self.node.recalls.load(SeqCst));
        Next::Call(Call::Evacuation(EvacuationCall::Watch(watch)))
    }

    pub(super) fn handle_peer_request(&self, request: PeerRequest) -> Result<Next, Failure> {
        if !self.gate.is_peer() {
            return Err(Failure::new("unauthorized", "Only a peer of this node may ask that"));
        }
        if self.mode != Mode::Serving {
            return Err(Failure::restarting());
        }
        Ok(Next::Call(Call::Evacuation(EvacuationCall::Peer(request))))
    }

    /// Closing the connection makes its driver ask again, so no request has to wait for news. A
    /// successor would not know that the connection is a driver's, so it is not passed on.
    pub(super) fn recall_driver(&mut self) {
        let Some(since) = self.watching_since else { return };
        let has_news = self.mode == Mode::HandingOver || since != self.node.recalls.load(SeqCst);
        if has_news && self.call_bytes.used() == 0 {
            self.close(CloseReason::Recalled);
        }
    }
}
