//! One executor's way off the node.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use crate::copies::State;
use crate::limits::evacuation::{KNOWN_DRIVER_PATIENCE, UNKNOWN_DRIVER_PATIENCE};
use crate::shuffle::Executor;
use crate::shuffle::listing::MapOutput;

/// What the driver has said of an executor.
#[derive(Clone)]
pub struct View {
    /// It finishes no more map tasks, so a listing that begins now is complete.
    pub is_settled: bool,
    pub shuffles: Arc<HashSet<i32>>,
    pub lease_seconds: u32,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    /// To the peer with this index.
    Moved(usize),
    Unneeded,
    Lost,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    /// Its files are listed again at this time.
    Idle(Instant),
    Listing,
    /// It waits for a peer, with what the driver had said before the listing began.
    Ready {
        is_settled: bool,
    },
    Copying,
    /// Its driver is told at each request.
    Decided(Verdict),
    Confirmed(Verdict),
}

pub struct Unit {
    pub executor: Arc<Executor>,
    pub stage: Stage,
    pub view: Option<View>,
    /// Unknown until a listing has succeeded.
    pub has_blocks: Option<bool>,
    /// Whether it has been listed since its driver spoke.
    pub is_sized_up: bool,
    /// The outputs that were needed at the last listing.
    pub maps: Arc<[MapOutput]>,
    pub bytes: u64,
    /// Whether its peer has all of `maps`.
    pub is_caught_up: bool,
    pub bytes_on_peer: Arc<AtomicU64>,
    pub damaged_maps: Arc<AtomicU64>,
    /// The peer that has some of it.
    pub peer: Option<usize>,
    pub faults: u8,
    /// Until when each peer that has declined it is not asked again.
    pub declined: HashMap<usize, Instant>,
    pub setback: Option<String>,
}

impl Unit {
    pub fn new(executor: Arc<Executor>, now: Instant) -> Self {
        Self {
            executor,
            stage: Stage::Idle(now),
            view: None,
            has_blocks: None,
            is_sized_up: false,
            maps: Arc::default(),
            bytes: 0,
            is_caught_up: false,
            bytes_on_peer: Arc::default(),
            damaged_maps: Arc::default(),
            peer: None,
            faults: 0,
            declined: HashMap::new(),
            setback: None,
        }
    }

    pub fn has_verdict(&self) -> bool {
        matches!(self.stage, Stage::Decided(_) | Stage::Confirmed(_))
    }

    /// The peer that has adopted it.
    pub fn adopter(&self) -> Option<usize> {
        match self.stage {
            Stage::Decided(Verdict::Moved(peer)) | Stage::Confirmed(Verdict::Moved(peer)) => {
                Some(peer)
            }
            _ => None,
        }
    }

    pub fn is_watched(&self) -> bool {
        self.executor.is_watched.load(Relaxed)
    }

    /// Whether its driver has had time to speak, and has not.
    pub fn is_unclaimed(&self, elapsed: Duration) -> bool {
        let patience =
            if self.is_watched() { KNOWN_DRIVER_PATIENCE } else { UNKNOWN_DRIVER_PATIENCE };
        self.view.is_none() && elapsed >= patience
    }

    /// Lower goes first: what can still be finished, and of that what saves the most map tasks for
    /// each byte. `bytes_possible` is what the time that is left will carry.
    pub fn rank(&self, bytes_possible: u64) -> (bool, bool, u64) {
        let bytes_left = self.bytes.saturating_sub(self.bytes_on_peer.load(Relaxed));
        let is_writing = self.stage != Stage::Ready { is_settled: true };
        (bytes_left > bytes_possible, is_writing, bytes_left / self.maps.len().max(1) as u64)
    }

    pub fn state(&self, elapsed: Duration, dry_run: bool) -> State {
        match self.stage {
            Stage::Confirmed(Verdict::Moved(_)) => State::Moved,
            Stage::Confirmed(Verdict::Unneeded) => State::Unneeded,
            Stage::Confirmed(Verdict::Lost) => State::Lost,
            Stage::Decided(Verdict::Moved(_)) if dry_run => State::Movable,
            Stage::Decided(Verdict::Unneeded) if dry_run => State::Unneeded,
            Stage::Copying => State::Copying,
            // It may be in its first task, so a driver that is known has to speak.
            _ if self.is_watched() => State::Here,
            _ if self.has_blocks == Some(false) && self.is_unclaimed(elapsed) => State::Unneeded,
            _ => State::Here,
        }
    }

    /// Why it has not moved.
    pub fn reason(&self) -> String {
        match (self.stage, &self.view, &self.setback) {
            (Stage::Decided(Verdict::Moved(_) | Verdict::Unneeded), ..) => {
                "its driver has not confirmed the move"
            }
            (_, _, Some(setback)) => setback,
            (_, None, _) if self.is_watched() => "its driver does not answer",
            (_, None, _) if self.executor.copy_name().is_some() => {
                "it is a copy that no driver has taken up"
            }
            (_, None, _) => {
                "it cannot be moved: its application lacks faro-spark.jar with \
                 spark.faro.evacuation=true, or has ended"
            }
            (_, Some(View { is_settled: false, .. }), _)
                if self.is_caught_up || self.bytes == 0 =>
            {
                "it still runs tasks"
            }
            (Stage::Decided(_) | Stage::Confirmed(_), ..) => "the deadline came first",
            _ => "it has not been copied whole",
        }
        .into()
    }
}
