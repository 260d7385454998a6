//! Taking memory and connections back from peers that sit on them while others wait.
//!
//! Shares stop one application from taking everything, but a peer may speak for many. So while the
//! node is short of something, it holds a round at each [`Node::review_shortages`]. Every connection
//! then looks at what it holds, and a few of those that make no use of it close. Spark reconnects.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use super::node::Accounts;
use super::{CloseReason, Connection, Node};
use crate::limits::{
    ACTIVE_HOARDING_PATIENCE, CONNECTION_ALLOWANCE_BYTES, CROWDED_IDLE_PATIENCE, CROWDED_PATIENCE,
    HOARDING_PATIENCE, Holding, ID_BYTES_MAX,
};
use crate::shuffle::App;
use crate::sync::Handle;

/// A round takes back at most one part in this many, so that no more connections close than must.
const ROUND_FRACTION: usize = 8;

impl Node {
    /// Call it regularly, and say whether new connections wait for lack of room. If it returns true,
    /// have every connection call [`Connection::handle_shortage`].
    pub fn review_shortages(&self, is_crowded: bool, now: Instant) -> bool {
        let connections = self.sharers.lock().connections;
        let round = &mut *self.reclaimer.round.lock();
        round.memory = self
            .connection_budgets()
            .map(|budget| Some((budget.take_unserved()?, budget.limit() / ROUND_FRACTION)));
        round.crowded_since = is_crowded.then(|| round.crowded_since.unwrap_or(now));
        round.connections_to_free = connections.div_ceil(ROUND_FRACTION);
        let is_short = is_crowded || round.memory.iter().any(Option::is_some);
        self.reclaimer.rounds.fetch_add(is_short.into(), Relaxed);
        is_short
    }
}

impl Connection {
    /// Closes the connection if it must make way for others. Costs next to nothing between rounds.
    #[inline]
    pub fn handle_shortage(&mut self, now: Instant) {
        let round = self.node.reclaimer.rounds.load(Relaxed);
        if std::mem::replace(&mut self.usage.round, round) != round
            && self.close_reason.is_none()
            && let Some(reason) = self.give_up_memory(now).or_else(|| self.give_up_place(now))
        {
            self.close(reason);
        }
    }

    fn give_up_memory(&mut self, now: Instant) -> Option<CloseReason> {
        let has_streams = self.accounts.streams.used() > self.stream_table_memory.bytes();
        let has_asked_lately = self.last_chunk_at.is_some_and(|at| now < at + HOARDING_PATIENCE);
        let is_active = has_streams && (self.streams.is_empty() || has_asked_lately);
        let patience = if is_active { ACTIVE_HOARDING_PATIENCE } else { HOARDING_PATIENCE };
        for (at, account) in self.accounts.all().into_iter().enumerate() {
            let (held, returned) = (account.used(), account.returned());
            let turnover = &mut self.usage.turnovers[at];
            turnover.take_if(|(_, due)| returned >= *due);
            let (since, _) = *turnover.get_or_insert((now, returned + held));
            if held > CONNECTION_ALLOWANCE_BYTES
                && now >= since + patience
                && let Some((waiter, to_free @ 1..)) =
                    &mut self.node.reclaimer.round.lock().memory[at]
                && Holding::of(held) >= *waiter
            {
                *to_free = to_free.saturating_sub(held);
                return Some(CloseReason::Hoarding);
            }
        }
        None
    }

    /// Idle connections go first, which costs Spark nothing. Only if that does not make room do
    /// those go that finish no fetch, or whose application has most of the connections.
    fn give_up_place(&mut self, now: Instant) -> Option<CloseReason> {
        let streams = &self.accounts.streams;
        let is_idle = self.is_quiet()
            && self.held.is_empty()
            && !self.channel.is_mid_frame()
            && streams.used() == self.stream_table_memory.bytes();
        let usage = &mut self.usage;
        usage.idle_since.take_if(|since| !is_idle || self.last_frame_at > *since);
        usage.fetched.take_if(|(_, returned)| *returned != streams.returned());
        let idle_since = is_idle.then(|| *usage.idle_since.get_or_insert(now));
        let (fetched_at, _) = *usage.fetched.get_or_insert((now, streams.returned()));

        let (own, all, apps) = {
            let sharers = self.node.sharers.lock();
            let own = sharers.by_app[&self.accounts.app_id].connections;
            (own, sharers.connections, sharers.by_app.len())
        };
        let round = &mut *self.node.reclaimer.round.lock();
        let has_waited_long = now >= round.crowded_since? + CROWDED_PATIENCE;
        let has_most = apps > 1 && 4 * own > 3 * all;
        let reason = match idle_since {
            _ if own * apps < all => return None,
            Some(since) if now >= since + CROWDED_IDLE_PATIENCE => CloseReason::Idle,
            _ if has_waited_long && (has_most || now >= fetched_at + CROWDED_PATIENCE) => {
                CloseReason::Crowded
            }
            _ => return None,
        };
        round.connections_to_free = round.connections_to_free.checked_sub(1)?;
        Some(reason)
    }
}

impl Connection {
    /// The application whose shares it draws on, if that has an executor here.
    pub fn app(&self) -> Option<Handle<App>> {
        self.node.shuffle.registry.recent_app(self.accounts.app_id.as_deref()?)
    }

    pub fn count_error(&self, cause: &'static str) {
        self.node.metrics.error(cause);
        if let Some(app) = self.app() {
            app.meter.errors.fetch_add(1, Relaxed);
        }
    }

    /// A connection draws on the shares of the application that it authenticated as, or else of the
    /// first that it names. An address would not do: executors of many applications share a host.
    pub(super) fn charge_to(&mut self, named_app_id: &str) {
        let app_id = self.gate.app_id().unwrap_or(named_app_id);
        if self.accounts.app_id.is_none() && app_id.len() <= ID_BYTES_MAX {
            self.accounts = Accounts::open(&self.node, Some(app_id));
            self.channel.charge_to(&self.accounts);
            self.stream_table_memory = self.accounts.streams.reserve(0);
            self.backlog_memory = self.accounts.streams.reserve(0);
        }
    }
}
