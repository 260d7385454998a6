//! The state of one evacuation: what to list and copy next, and what to tell each driver. No I/O,
//! and time supplied by the caller.

mod unit;

use std::collections::{BTreeMap, HashSet};
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

pub use self::unit::View;
use self::unit::{Stage, Unit, Verdict};
use super::link::Setback;
use super::order::{Goal, Transfer};
use super::report::PeerReport;
use super::{EvacuationReport, ExecutorReport, Order, State};
use crate::limits::evacuation::{
    APP_OUTPUTS_MAX, CONFIRMATION_PATIENCE, HURRY_MARGIN, OUTPUTS_MAX, PEER_FAULTS_MAX, PEER_REST,
    PEERS_MAX, REDIRECT_LINGER, TRANSFERS_MAX,
};
use crate::shuffle::Executor;
use crate::shuffle::listing::Listing;
use crate::wire::Intent;

/// Executors whose directories are listed at once.
const LISTINGS_MAX: usize = 8;
/// The pause before the files of an executor that still writes, or has no driver, are listed again.
const RELIST_AFTER: Duration = Duration::from_secs(1);
/// The pause after a failure that may pass.
const RETRY_AFTER: Duration = Duration::from_millis(250);
/// How long the first copy waits for executors that may deserve to go before it: for their drivers
/// to speak, and for their files to be listed.
const SIZING_UP: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(5)];
const PING_AFTER: Duration = Duration::from_secs(1);
const PACE_KNOWN_AFTER: Duration = Duration::from_secs(1);

pub const CANCELLED: &str = "it was cancelled";

pub enum Step {
    /// With what the driver had said before the listing began.
    List(Arc<Executor>, Option<View>),
    /// To the peer with this index.
    Transfer(usize, Transfer),
    /// A peer that has adopted an executor, since the node cannot go if that one has gone.
    Ping(usize, SocketAddr),
}

struct Peer {
    is_busy: bool,
    down_until: Instant,
    outages: u32,
    problem: Option<String>,
    /// `None` while a ping is under way.
    ping_due: Option<Instant>,
    has_missed_ping: bool,
}

impl Peer {
    fn new(now: Instant) -> Self {
        Self {
            is_busy: false,
            down_until: now,
            outages: 0,
            problem: None,
            ping_due: Some(now),
            has_missed_ping: false,
        }
    }
}

pub struct Board {
    pub order: Order,
    /// Drivers hear nothing until the peers have been greeted.
    announced: Option<Instant>,
    /// Where this faro serves.
    address: SocketAddr,
    started: Instant,
    deadline: Instant,
    /// By the executor's key.
    units: BTreeMap<u64, Unit>,
    peers: Vec<Peer>,
    copied_bytes: Arc<AtomicU64>,
    copying_since: Option<Instant>,
    last_release: Option<Instant>,
    ended: Option<Instant>,
    stopped_by: Option<String>,
}

impl Board {
    pub fn new(order: Order, address: SocketAddr, now: Instant) -> Self {
        Self {
            announced: None,
            address,
            started: now,
            deadline: now + Duration::from_millis(order.millis_left.into()),
            units: BTreeMap::new(),
            peers: order.peers.iter().map(|_| Peer::new(now)).collect(),
            copied_bytes: Arc::default(),
            copying_since: None,
            last_release: None,
            ended: None,
            stopped_by: None,
            order,
        }
    }

    /// Another command may have less time, and more peers.
    pub fn join(&mut self, order: &Order, now: Instant) {
        if self.is_over() {
            return;
        }
        self.deadline = self.deadline.min(now + Duration::from_millis(order.millis_left.into()));
        for address in &order.peers {
            if self.peers.len() < PEERS_MAX && !self.order.peers.contains(address) {
                self.order.peers.push(*address);
                self.peers.push(Peer::new(now));
            }
        }
    }

    pub fn announce(&mut self, now: Instant) {
        self.announced = Some(now);
    }

    pub fn is_announced(&self) -> bool {
        self.announced.is_some()
    }

    /// How long the drivers have had to answer.
    fn since_announced(&self, now: Instant) -> Duration {
        self.announced.map_or(Duration::ZERO, |at| self.ended.unwrap_or(now) - at)
    }

    pub fn is_over(&self) -> bool {
        self.ended.is_some()
    }

    pub fn is_late(&self, now: Instant) -> bool {
        now >= self.deadline
    }

    pub fn stop(&mut self, why: &str, now: Instant) {
        if !self.is_over() {
            (self.ended, self.stopped_by) = (Some(now), Some(why.into()));
        }
    }

    pub fn cancel(&mut self, now: Instant) {
        self.stop(CANCELLED, now);
    }

    pub fn intent(&self, now: Instant) -> Intent {
        let margin = HURRY_MARGIN.min((self.deadline - self.started) / 4);
        match self.order.dry_run {
            _ if self.is_over() || !self.is_announced() => Intent::Staying,
            true => Intent::Surveying,
            false if now + margin >= self.deadline => Intent::Hurrying,
            false => Intent::Leaving,
        }
    }

    /// Takes all that are registered.
    pub fn handle_executors(&mut self, executors: Vec<Arc<Executor>>, now: Instant) {
        // An earlier process may have been told only a moment ago.
        if self.last_release.is_none()
            && !self.order.dry_run
            && executors.iter().any(|e| e.is_released())
        {
            self.last_release = Some(now);
        }
        let keys: HashSet<_> = executors.iter().map(|executor| executor.key).collect();
        self.units.retain(|key, u| keys.contains(key) || matches!(u.stage, Stage::Confirmed(_)));
        for executor in executors.into_iter().filter(|executor| !executor.is_released()) {
            self.units.entry(executor.key).or_insert_with(|| Unit::new(executor, now));
        }
    }

    /// Returns what its driver must be told, if anything: the peer that serves it, or that none does.
    pub fn handle_view(
        &mut self,
        executor: &Arc<Executor>,
        view: View,
        now: Instant,
    ) -> Option<Option<SocketAddr>> {
        let unit =
            self.units.entry(executor.key).or_insert_with(|| Unit::new(executor.clone(), now));
        let is_news = unit.view.as_ref().is_none_or(|old| old.is_settled != view.is_settled);
        unit.view = Some(view);
        match unit.stage {
            Stage::Idle(_) | Stage::Ready { .. } if is_news => unit.stage = Stage::Idle(now),
            _ if self.order.dry_run => {}
            Stage::Decided(Verdict::Moved(peer)) => return Some(Some(self.order.peers[peer])),
            Stage::Decided(Verdict::Unneeded | Verdict::Lost) => return Some(None),
            _ => {}
        }
        None
    }

    /// Without a verdict, the application has ended or has acted on an earlier evacuation's.
    pub fn handle_release(&mut self, executor: &Executor, now: Instant) {
        let Some(unit) = self.units.get_mut(&executor.key) else { return };
        unit.stage = match unit.stage {
            Stage::Decided(verdict) | Stage::Confirmed(verdict) => Stage::Confirmed(verdict),
            _ => Stage::Confirmed(Verdict::Unneeded),
        };
        self.last_release = Some(now);
    }

    pub fn handle_listing(
        &mut self,
        key: u64,
        view: Option<View>,
        listing: Result<Listing, String>,
        now: Instant,
    ) {
        let room = self.room_for_outputs(key);
        let Some(unit) = self.units.get_mut(&key).filter(|unit| unit.stage == Stage::Listing)
        else {
            return;
        };
        let is_stale =
            view.as_ref().map(|v| v.is_settled) != unit.view.as_ref().map(|v| v.is_settled);
        unit.is_sized_up |= view.is_some() && !is_stale;
        unit.stage = Stage::Idle(if is_stale { now } else { now + RELIST_AFTER });
        let listing = match listing {
            Ok(listing) => listing,
            Err(error) => return (unit.has_blocks, unit.setback) = (None, Some(error)),
        };
        if unit.has_blocks.replace(listing.has_blocks).is_none() {
            unit.setback = None;
        }
        let is_needed = |id| view.as_ref().is_none_or(|view| view.shuffles.contains(&id));
        let maps: Arc<[_]> =
            listing.outputs().filter(|m| is_needed(m.version.shuffle_id)).collect();
        if maps.len() > room {
            let why =
                "its application, or the node, has more map outputs than can be moved at once";
            return unit.setback = Some(why.into());
        }
        unit.is_caught_up &= maps == unit.maps;
        unit.bytes = maps.iter().fold(0, |bytes, map| bytes.saturating_add(map.version.len));
        unit.maps = maps;
        let Some(View { is_settled, .. }) = view.filter(|_| !is_stale) else { return };
        match (is_settled || self.order.dry_run, unit.maps.is_empty()) {
            (true, true) => unit.stage = Stage::Decided(Verdict::Unneeded),
            (false, is_empty) if is_empty || unit.is_caught_up => {}
            _ => unit.stage = Stage::Ready { is_settled },
        }
    }

    fn room_for_outputs(&self, key: u64) -> usize {
        let app = self.units.get(&key).map(|unit| &unit.executor.app.id);
        let (mut all, mut own) = (0, 0);
        for (_, unit) in self.units.iter().filter(|(other, _)| **other != key) {
            all += unit.maps.len();
            own += unit.maps.len() * usize::from(Some(&unit.executor.app.id) == app);
        }
        OUTPUTS_MAX.saturating_sub(all).min(APP_OUTPUTS_MAX.saturating_sub(own))
    }

    pub fn handle_ping(&mut self, index: usize, problem: Option<String>, now: Instant) {
        let peer = &mut self.peers[index];
        (peer.ping_due, peer.has_missed_ping) = (Some(now + PING_AFTER), problem.is_some());
        peer.problem = problem;
    }

    fn has_lost_its_peer(&self, unit: &Unit) -> bool {
        unit.adopter().is_some_and(|peer| self.peers[peer].has_missed_ping)
    }

    pub fn handle_peer_problem(&mut self, index: usize, problem: String, now: Instant) {
        let peer = &mut self.peers[index];
        (peer.problem, peer.outages) = (Some(problem), peer.outages + 1);
        peer.down_until = if self.order.dry_run { self.deadline } else { now + PEER_REST };
    }

    pub fn handle_transfer(
        &mut self,
        key: u64,
        peer: usize,
        outcome: Result<Goal, Setback>,
        now: Instant,
    ) {
        self.peers[peer].is_busy = false;
        match &outcome {
            Err(Setback::Down(why)) => self.handle_peer_problem(peer, why.clone(), now),
            _ => self.peers[peer].problem = None,
        }
        let rested = if self.order.dry_run { self.deadline } else { now + PEER_REST };
        let Some(unit) = self.units.get_mut(&key).filter(|unit| unit.stage == Stage::Copying)
        else {
            return;
        };
        unit.stage = Stage::Idle(now);
        let address = self.order.peers[peer];
        unit.setback = match outcome {
            Ok(Goal::CatchUp) => {
                (unit.is_caught_up, unit.faults) = (true, 0);
                None
            }
            Ok(Goal::Adoption | Goal::Room(_)) => {
                unit.stage = Stage::Decided(Verdict::Moved(peer));
                None
            }
            Err(Setback::Here(why)) => {
                // So that it does not keep the others from their turn.
                unit.stage = Stage::Idle(now + RELIST_AFTER);
                Some(why)
            }
            Err(Setback::Failed(why)) if unit.faults < PEER_FAULTS_MAX => {
                (unit.stage, unit.faults) = (Stage::Idle(now + RETRY_AFTER), unit.faults + 1);
                Some(format!("{address} failed: {why}"))
            }
            Err(Setback::Failed(why) | Setback::Declined(why) | Setback::Down(why)) => {
                unit.declined.insert(peer, rested);
                (unit.faults, unit.is_caught_up) = (0, false);
                Some(format!("{address} did not take it: {why}"))
            }
        };
    }

    pub fn poll_step(&mut self, now: Instant) -> Option<Step> {
        let listings = self.units.values().filter(|unit| unit.stage == Stage::Listing).count();
        let due = self.units.values_mut().filter_map(|unit| match unit.stage {
            Stage::Idle(due) if due <= now => Some((due, unit)),
            _ => None,
        });
        match due.min_by_key(|(due, _)| *due) {
            Some((_, unit)) if listings < LISTINGS_MAX => {
                unit.stage = Stage::Listing;
                Some(Step::List(unit.executor.clone(), unit.view.clone()))
            }
            _ => self.poll_transfer(now).or_else(|| self.poll_ping(now)),
        }
    }

    fn poll_ping(&mut self, now: Instant) -> Option<Step> {
        let mut adopters = self.units.values().filter_map(Unit::adopter);
        let peer =
            adopters.find(|peer| self.peers[*peer].ping_due.is_some_and(|due| due <= now))?;
        self.peers[peer].ping_due = None;
        Some(Step::Ping(peer, self.order.peers[peer]))
    }

    fn poll_transfer(&mut self, now: Instant) -> Option<Step> {
        let is_awaited = |unit: &Unit| {
            let patience = SIZING_UP[usize::from(unit.view.is_some())];
            unit.is_watched() && !unit.is_sized_up && self.since_announced(now) < patience
        };
        let may_start = self.copying_since.is_some() || !self.units.values().any(is_awaited);
        if !may_start || self.peers.iter().filter(|peer| peer.is_busy).count() >= TRANSFERS_MAX {
            return None;
        }
        let bytes_possible = self.bytes_possible(now);
        let ready = self.units.iter().filter(|(_, unit)| matches!(unit.stage, Stage::Ready { .. }));
        let placed = ready.filter_map(|(key, unit)| {
            let peer = self.peer_for(unit, now).filter(|peer| !self.peers[*peer].is_busy)?;
            Some((unit.rank(bytes_possible), *key, peer))
        });
        let (_, key, peer) = placed.min()?;

        let goes_there = |unit: &&Unit| unit.stage == Stage::Decided(Verdict::Moved(peer));
        let planned = self.units.values().filter(goes_there).map(|unit| unit.bytes);
        let planned = planned.fold(0, u64::saturating_add);
        let unit = self.units.get_mut(&key)?;
        let goal = match std::mem::replace(&mut unit.stage, Stage::Copying) {
            _ if self.order.dry_run => Goal::Room(planned.saturating_add(unit.bytes)),
            Stage::Ready { is_settled: true } => Goal::Adoption,
            _ => Goal::CatchUp,
        };
        if unit.peer.replace(peer) != Some(peer) {
            unit.bytes_on_peer.store(0, Relaxed);
        }
        self.peers[peer].is_busy = true;
        self.copying_since.get_or_insert(now);
        let transfer = Transfer {
            executor: unit.executor.clone(),
            maps: unit.maps.clone(),
            lease_seconds: unit.view.as_ref().map_or(0, |view| view.lease_seconds),
            goal,
            source: self.address,
            peer: self.order.peers[peer],
            bytes_on_peer: unit.bytes_on_peer.clone(),
            damaged_maps: unit.damaged_maps.clone(),
            copied_bytes: self.copied_bytes.clone(),
        };
        Some(Step::Transfer(peer, transfer))
    }

    /// The one that has some of it already, or else the first that is free and has failed least.
    fn peer_for(&self, unit: &Unit, now: Instant) -> Option<usize> {
        let may_ask = |index: &usize| {
            self.peers[*index].down_until <= now
                && unit.declined.get(index).is_none_or(|until| *until <= now)
        };
        let cost = |index: &usize| {
            let Peer { is_busy, outages, .. } = self.peers[*index];
            (unit.declined.get(index).copied(), outages, is_busy)
        };
        let own = unit.peer.filter(|peer| may_ask(peer) && unit.bytes_on_peer.load(Relaxed) > 0);
        own.or_else(|| (0..self.peers.len()).filter(may_ask).min_by_key(cost))
    }

    /// What can still be copied before the deadline, at the pace so far.
    fn bytes_possible(&self, now: Instant) -> u64 {
        let (copied, left) =
            (self.copied_bytes.load(Relaxed), self.deadline - now.min(self.deadline));
        match self.copying_since.map(|since| now - since) {
            Some(taken) if copied > 0 && taken >= PACE_KNOWN_AFTER => {
                (copied as f64 * left.div_duration_f64(taken)) as u64
            }
            _ => u64::MAX,
        }
    }

    /// Gives up at the deadline, and ends when there is nothing more to wait for.
    pub fn handle_time(&mut self, now: Instant) {
        let (elapsed, dry_run, is_late) =
            (self.since_announced(now), self.order.dry_run, self.is_late(now));
        for unit in self.units.values_mut().filter(|unit| is_late && !unit.has_verdict()) {
            let can_be_told =
                !dry_run && unit.is_watched() && unit.state(elapsed, dry_run) != State::Unneeded;
            unit.stage = if can_be_told { Stage::Decided(Verdict::Lost) } else { Stage::Idle(now) };
        }
        let is_done = |unit: &Unit| match (unit.stage, unit.state(elapsed, dry_run)) {
            // The peer may only be restarting.
            _ if self.has_lost_its_peer(unit) && !is_late && !dry_run => false,
            (_, State::Moved | State::Movable | State::Unneeded | State::Lost) => true,
            (Stage::Decided(_), _) => now >= self.deadline + CONFIRMATION_PATIENCE,
            // An executor without files still has to wait for its driver to speak.
            _ if is_late => unit.has_blocks != Some(false),
            (Stage::Ready { .. }, _) if dry_run => self.peer_for(unit, now).is_none(),
            _ if dry_run && unit.has_blocks.is_none() => unit.setback.is_some(),
            _ => dry_run && unit.is_unclaimed(elapsed),
        };
        let lingers = self.last_release.is_some_and(|at| now < at + REDIRECT_LINGER);
        let is_cut_off = now >= self.deadline + CONFIRMATION_PATIENCE;
        if is_cut_off || (!lingers && self.units.values().all(is_done)) {
            self.ended = Some(now);
        }
    }

    pub fn report(&self, now: Instant) -> EvacuationReport {
        let (elapsed, dry_run) = (self.since_announced(now), self.order.dry_run);
        let describe = |unit: &Unit| {
            let is_stranded = self.has_lost_its_peer(unit);
            let state = if is_stranded { State::Lost } else { unit.state(elapsed, dry_run) };
            // Its own reason would hide that nobody could be asked.
            let is_peerless = unit.setback.is_none()
                && unit.peer.is_none()
                && unit.view.is_some()
                && self.peers.iter().all(|peer| peer.problem.is_some());
            let reason = || match (is_stranded, is_peerless) {
                (true, _) => "the peer that took it no longer answers".into(),
                (_, true) => "no peer can be used".into(),
                _ => unit.reason(),
            };
            ExecutorReport {
                app: unit.executor.app.id.clone(),
                executor: unit.executor.id.clone(),
                state,
                maps: unit.maps.len() as u64,
                bytes: unit.bytes,
                bytes_on_peer: unit.bytes_on_peer.load(Relaxed),
                damaged_maps: unit.damaged_maps.load(Relaxed),
                peer: unit.peer.map(|peer| self.order.peers[peer].to_string()),
                reason: (!state.lets_node_go()).then(reason),
            }
        };
        let executors: Vec<_> = self.units.values().map(describe).collect();
        let peers = self.order.peers.iter().zip(&self.peers).map(|(address, peer)| PeerReport {
            address: address.to_string(),
            problem: peer.problem.clone(),
        });
        EvacuationReport {
            id: self.order.id.clone(),
            dry_run,
            is_over: self.is_over(),
            can_go: self.is_over()
                && self.stopped_by.is_none()
                && executors.iter().all(|executor| executor.state.lets_node_go()),
            stopped_by: self.stopped_by.clone(),
            seconds: (self.ended.unwrap_or(now) - self.started).as_secs_f64(),
            copied_bytes: self.copied_bytes.load(Relaxed),
            executors,
            peers: peers.collect(),
        }
    }
}
