//! Starting loads within the window, and taking in their results.

use std::time::Instant;

use futures_util::future::AbortHandle;

use super::Sender;
use crate::connection::CloseReason;
use crate::fetch::disk_health::Watchdog;
use crate::fetch::queue::PendingLoad;
use crate::fetch::{Host, Load, Loaded, Work};
use crate::limits::{BATCH_BYTES_MIN, RETRY_DELAY};

impl Sender {
    pub(super) fn start_loads(&mut self, host: &mut impl Host, now: Instant) {
        let is_wanted = self.queues.iter().any(|queue| queue.wants_load(now));
        if !is_wanted || self.socket_full || self.connection.close_reason().is_some() {
            return;
        }
        if self.lent_to.is_none() && self.window.needs_measuring() {
            match host.kernel().socket_room(host.socket()) {
                Some(room) => self.window.measure(room),
                None => return self.socket_full = true,
            }
        }
        // Loads under way do not count, or one on a hung disk would close the window for the others.
        let batches = self.queues.iter().flat_map(|queue| &queue.ready);
        let free = self.window.bytes().saturating_sub(batches.map(|b| b.held_bytes()).sum());
        let sharing = self.queues.iter().filter(|queue| !queue.waiting.is_empty()).count();
        let bytes_max = (free / sharing as u64).max(BATCH_BYTES_MIN as u64);
        for queue in self.queues.iter_mut().filter(|queue| queue.wants_load(now)) {
            let may_load = match self.sending == Some(queue.key) {
                // All the others wait for the rest of its reply.
                true if queue.ready.is_empty() => true,
                _ => free > 0 && !self.stalled,
            };
            if may_load && let Some((lane, app, chunks)) = queue.next_chunks() {
                self.loads_started += 1;
                let (id, watchdog) = (self.loads_started, Watchdog::new(now));
                let signal = watchdog.signal.clone();
                queue.paused_until = None;
                let (withdrawal, withdrawn) = AbortHandle::new_pair();
                queue.load =
                    Some(PendingLoad { id, lane, chunks: chunks.len(), watchdog, withdrawal });
                let must_copy = self.connection.channel.is_encrypted();
                host.start(Work::Load(Load {
                    id,
                    lane,
                    app,
                    chunks,
                    bytes_max,
                    must_copy,
                    signal,
                    withdrawn: Some(withdrawn),
                }));
            }
        }
    }

    pub(super) fn handle_loaded(&mut self, loaded: Loaded, now: Instant) {
        let Loaded { id, batch, leftovers, .. } = loaded;
        let awaited = self.queues.iter_mut().find_map(|queue| {
            let load = queue.load.take_if(|load| load.id == id)?;
            Some((queue, load))
        });
        let Some((queue, load)) = awaited else { return };
        queue.finish(load, leftovers.rest);
        queue.ready.extend(batch);
        queue.paused_until = leftovers.must_pause.then(|| now + RETRY_DELAY);
        leftovers.moved.into_iter().for_each(|chunk| self.enqueue(chunk));
        if self.unsettled.is_empty() {
            self.settled_at = now + RETRY_DELAY;
        }
        self.unsettled.extend(leftovers.unsettled);
        self.recount();
        if let Some(why) = leftovers.broken {
            self.connection.close(CloseReason::Broken(why));
        }
    }
}
