//! Memory that connections, registrations and merges draw on and give back.
//!
//! Each kind of memory has one budget for the node. An application has a share of it, and a
//! connection has an account within that share. What a [`Reservation`] holds counts at every level.

use std::sync::Arc;
use std::sync::atomic::{AtomicIsize, AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use super::{CONNECTION_ALLOWANCE_BYTES, MEDIUM_HOLDING_BYTES_MAX, SMALL_HOLDING_BYTES_MAX};
use crate::sync::Mutex;

/// The end of a budget and of a share is kept for those who hold little. So a peer that invents
/// applications, or uses another's name, still leaves room for requests of the usual size.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Holding {
    Small,
    Medium,
    Large,
}

impl Holding {
    pub fn of(bytes: usize) -> Self {
        match bytes {
            _ if bytes <= SMALL_HOLDING_BYTES_MAX => Self::Small,
            _ if bytes <= MEDIUM_HOLDING_BYTES_MAX => Self::Medium,
            _ => Self::Large,
        }
    }

    /// How much of `limit` may be in use on the node when such a holder has had its turn.
    fn node_ceiling(self, limit: usize) -> usize {
        limit / 8 * (8 - self as usize)
    }

    /// The same for its application.
    pub fn app_ceiling(self, limit: usize) -> usize {
        limit / 8 * (6 - self as usize)
    }
}

/// When the node's budget, or a share of it, has had no room for somebody.
#[derive(Debug, Clone, Default)]
pub struct Shortage {
    /// Seconds in which that happened.
    pub seconds: u64,
    /// The start of the last such second.
    pub last_at: Option<Instant>,
    /// The application that was then at its share, unless the whole budget was used up.
    pub app_id: Option<Arc<str>>,
    /// How much of the budget was in use then.
    pub used: usize,
    /// The smallest holder that the whole budget has had no room for, since this was last taken.
    unserved: Option<Holding>,
}

#[derive(Debug)]
enum Level {
    Node(Mutex<Shortage>),
    App { node: Arc<Budget>, id: Option<Arc<str>> },
    Connection { app: Arc<Budget> },
}

#[derive(Debug)]
pub struct Budget {
    level: Level,
    /// The node's limit, at every level.
    limit: usize,
    /// Signed, since two threads' changes to an account may reach the levels above out of order.
    used: AtomicIsize,
    returned: AtomicUsize,
}

impl Budget {
    /// The node's budget.
    pub fn new(limit: usize) -> Arc<Self> {
        Self::at(Level::Node(Mutex::default()), limit)
    }

    /// A share of the node's budget. Without an id it is for the peers that have given none.
    pub fn share(self: &Arc<Self>, id: Option<Arc<str>>) -> Arc<Self> {
        Self::at(Level::App { node: self.clone(), id }, self.limit)
    }

    /// A connection's account within a share.
    pub fn account(self: &Arc<Self>) -> Arc<Self> {
        Self::at(Level::Connection { app: self.clone() }, self.limit)
    }

    fn at(level: Level, limit: usize) -> Arc<Self> {
        Arc::new(Self { level, limit, used: AtomicIsize::new(0), returned: AtomicUsize::new(0) })
    }

    pub fn limit(&self) -> usize {
        self.limit
    }

    pub fn used(&self) -> usize {
        self.used.load(Relaxed).max(0) as usize
    }

    /// For a budget without shares, which may be overshot by one reservation.
    pub fn has_room(&self) -> bool {
        self.used() < self.limit
    }

    /// All that reservations on this very level have given back so far. It wraps around.
    pub fn returned(&self) -> usize {
        self.returned.load(Relaxed)
    }

    /// What is always granted, and not passed on to the levels above. So a connection with requests
    /// of the usual size never waits for another, and touches no counter that other loops share.
    fn allowance(&self) -> usize {
        match self.level {
            Level::Connection { .. } => CONNECTION_ALLOWANCE_BYTES,
            Level::Node(_) | Level::App { .. } => 0,
        }
    }

    fn parent(&self) -> Option<&Self> {
        match &self.level {
            Level::Node(_) => None,
            Level::App { node: parent, .. } | Level::Connection { app: parent } => Some(parent),
        }
    }

    fn node(&self) -> (&Self, &Mutex<Shortage>) {
        match &self.level {
            Level::Node(shortage) => (self, shortage),
            Level::App { node: parent, .. } | Level::Connection { app: parent } => parent.node(),
        }
    }

    /// Whether there is room for `bytes` more. If not, that is recorded as a shortage.
    #[inline]
    pub fn admits(&self, bytes: usize) -> bool {
        let held = self.used() + bytes;
        held <= self.allowance() || self.admits_for(Holding::of(held), bytes)
    }

    /// The same for a holder of the given size.
    pub fn admits_for(&self, holding: Holding, bytes: usize) -> bool {
        match self.full_level(holding, bytes) {
            // An unused budget takes anything, so that nothing waits for ever.
            Some(full) if self.node().0.used() > 0 => {
                full.record_shortage(holding);
                false
            }
            _ => true,
        }
    }

    /// Whether there is room for `bytes` that their holder can do without. They leave a quarter of
    /// the budget even to the largest holder, and to go without them is no shortage.
    pub fn can_spare(&self, bytes: usize) -> bool {
        self.full_level(Holding::Large, bytes + self.limit / 4).is_none()
    }

    fn full_level(&self, holding: Holding, bytes: usize) -> Option<&Self> {
        let is_full = |budget: &&Self| match budget.level {
            Level::Node(_) => budget.used() + bytes > holding.node_ceiling(self.limit),
            Level::App { .. } => budget.used() + bytes > holding.app_ceiling(self.limit),
            Level::Connection { .. } => false,
        };
        std::iter::successors(Some(self), |budget| budget.parent()).find(is_full)
    }

    fn record_shortage(&self, holding: Holding) {
        let (now, mut shortage) = (Instant::now(), self.node().1.lock());
        if shortage.last_at.is_none_or(|at| now >= at + Duration::from_secs(1)) {
            shortage.seconds += 1;
            (shortage.last_at, shortage.used) = (Some(now), self.node().0.used());
            shortage.app_id = match &self.level {
                Level::App { id, .. } => id.clone(),
                Level::Node(_) | Level::Connection { .. } => None,
            };
        }
        if matches!(self.level, Level::Node(_)) {
            shortage.unserved = Some(shortage.unserved.map_or(holding, |least| least.min(holding)));
        }
    }

    pub fn shortage(&self) -> Shortage {
        self.node().1.lock().clone()
    }

    /// The smallest holder that was within its share and found no room, since the last call.
    pub fn take_unserved(&self) -> Option<Holding> {
        self.node().1.lock().unserved.take()
    }

    /// Charges for memory that is held already, whether or not there is room.
    pub fn reserve(self: &Arc<Self>, bytes: usize) -> Reservation {
        let mut reservation = Reservation { budget: self.clone(), bytes: 0 };
        reservation.resize(bytes);
        reservation
    }

    pub fn try_reserve(self: &Arc<Self>, bytes: usize) -> Option<Reservation> {
        // Else every loop could be admitted to the same room at once.
        static LARGE_RESERVATIONS: Mutex<()> = Mutex::new(());
        let _one_at_a_time = (bytes > SMALL_HOLDING_BYTES_MAX).then(|| LARGE_RESERVATIONS.lock());
        self.admits(bytes).then(|| self.reserve(bytes))
    }

    fn add(&self, bytes: isize) {
        let before = self.used.fetch_add(bytes, Relaxed);
        let passed_on = match self.allowance() as isize {
            0 => bytes,
            allowance => (before + bytes).max(allowance) - before.max(allowance),
        };
        if let Some(parent) = self.parent().filter(|_| passed_on != 0) {
            parent.add(passed_on);
        }
    }
}

/// Returns its bytes when dropped.
#[derive(Debug)]
pub struct Reservation {
    budget: Arc<Budget>,
    bytes: usize,
}

impl Reservation {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Grows if there is room, and says whether there was.
    pub fn try_grow(&mut self, bytes: usize) -> bool {
        let has_room = self.budget.admits(bytes);
        self.resize(self.bytes + if has_room { bytes } else { 0 });
        has_room
    }

    #[inline]
    pub fn resize(&mut self, bytes: usize) {
        if bytes < self.bytes {
            self.budget.returned.fetch_add(self.bytes - bytes, Relaxed);
        }
        if bytes != self.bytes {
            self.budget.add(bytes as isize - self.bytes as isize);
            self.bytes = bytes;
        }
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.resize(0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LIMIT: usize = 64 << 20;

    /// Gives new connections `bytes` each until one is refused.
    fn fill(share: impl Fn() -> Arc<Budget>, bytes: usize) -> Vec<Reservation> {
        std::iter::from_fn(|| share().account().try_reserve(bytes)).collect()
    }

    #[test]
    fn an_application_at_its_share_leaves_room_for_another() {
        let node = Budget::new(LIMIT);
        let greedy = node.share(Some("greedy".into()));
        let reservations = fill(|| greedy.clone(), 4 << 20);
        assert_eq!(reservations.len(), 8);
        assert_eq!(node.shortage().app_id.as_deref(), Some("greedy"));
        assert_eq!(node.take_unserved(), None);
        assert!(node.share(Some("other".into())).account().admits(LIMIT / 4));
        drop(reservations);
        assert_eq!((node.used(), greedy.used()), (0, 0));
    }

    #[test]
    fn smaller_holders_get_in_whatever_names_larger_ones_use() {
        for uses_many_names in [false, true] {
            let node = Budget::new(LIMIT);
            let victim = node.share(Some("victim".into()));
            let share = || if uses_many_names { node.share(None) } else { victim.clone() };
            let sizes = [4 << 20, MEDIUM_HOLDING_BYTES_MAX, SMALL_HOLDING_BYTES_MAX];
            let mut reservations = Vec::new();
            for bytes in sizes {
                assert!(victim.account().admits(bytes));
                reservations.extend(fill(share, bytes));
                assert!(!victim.account().admits(bytes));
            }
            assert!(node.used() <= LIMIT && victim.account().admits(CONNECTION_ALLOWANCE_BYTES));
            assert_eq!(node.take_unserved(), uses_many_names.then_some(Holding::Small));
        }
    }
}
