//! One application attempt's shuffles, and how far each has come. No I/O.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use roaring::RoaringBitmap;

use super::{Common, MergeError, OpenMerge};
use crate::limits::{Budget, Reservation};
use crate::metrics::PushOutcome;
use crate::shuffle::Executor;
use crate::sync::Mutex;

/// What a shuffle costs beside its partitions or its bitmap.
const SHUFFLE_BYTES: usize = 384;
/// As a merge id in a removal, whichever is current.
const CURRENT_MERGE: i32 = -1;

pub(super) enum Phase {
    Open(Arc<OpenMerge>),
    Finalizing,
    /// With the partitions that the driver was told of. A removed shuffle has none.
    Finalized(RoaringBitmap),
}

pub(super) struct Merge {
    pub id: i32,
    pub phase: Phase,
    _memory: Reservation,
}

/// Why an attempt takes no more blocks.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum End {
    Superseded,
    AppEnded,
}

#[derive(Default)]
pub(super) struct State {
    pub shuffles: HashMap<i32, Merge>,
    pub end: Option<End>,
}

/// Lets one pass over a directory run, and one wait. The one that waits stands for all later ones.
#[derive(Default)]
pub(super) struct DirTurn {
    pub is_awaited: AtomicBool,
    pub running: tokio::sync::Mutex<()>,
}

pub struct AppMerger {
    pub(super) common: Arc<Common>,
    /// Its shares of the merger's budgets.
    pub(super) state_bytes: Arc<Budget>,
    pub(super) buffer_bytes: Arc<Budget>,
    /// Its merge directories. Merged chunks are read from it like any executor's blocks.
    pub executor: Arc<Executor>,
    pub attempt: i32,
    /// In the names of its open files, which tells them from any other process's.
    pub(super) token: u64,
    pub(super) state: Mutex<State>,
    /// Its directories may hold files that nobody will read.
    pub(super) is_untidy: AtomicBool,
    /// An earlier process knew it, and may have been stopped in the middle of a finalization.
    pub(super) is_inherited: AtomicBool,
    pub(super) dir_turns: Box<[DirTurn]>,
    _memory: Reservation,
}

impl AppMerger {
    pub(super) fn new(common: Arc<Common>, executor: Arc<Executor>, attempt: i32) -> Self {
        let share = |budget: &Arc<Budget>| budget.share(Some(executor.app.id.as_str().into()));
        let state_bytes = share(&common.state_bytes);
        Self {
            dir_turns: executor.dirs().iter().map(|_| DirTurn::default()).collect(),
            _memory: state_bytes
                .reserve(2 * size_of::<Self>() + executor.dirs().len() * size_of::<DirTurn>()),
            state_bytes,
            buffer_bytes: share(&common.buffer_bytes),
            common,
            executor,
            attempt,
            token: fastrand::u64(..),
            state: Mutex::default(),
            is_untidy: AtomicBool::new(false),
            is_inherited: AtomicBool::new(false),
        }
    }

    pub(super) fn retire(&self, end: End) {
        let mut state = self.state.lock();
        state.end = Some(end);
        for merge in state.shuffles.values() {
            if let Phase::Open(open) = &merge.phase {
                open.close(PushOutcome::Stale);
            }
        }
        self.is_untidy.store(true, Relaxed);
    }

    /// Puts a shuffle in a new phase, and returns the old one.
    pub(super) fn enter(
        &self,
        state: &mut State,
        shuffle_id: i32,
        id: i32,
        phase: Phase,
    ) -> Option<Phase> {
        let bitmap_bytes = match &phase {
            Phase::Finalized(partitions) => partitions.serialized_size(),
            _ => 0,
        };
        let _memory = self.state_bytes.reserve(SHUFFLE_BYTES + bitmap_bytes);
        let old = state.shuffles.insert(shuffle_id, Merge { id, phase, _memory })?;
        if let Phase::Open(open) = &old.phase {
            open.close(if old.id == id { PushOutcome::Late } else { PushOutcome::Stale });
        }
        if old.id == id {
            return Some(old.phase);
        }
        self.is_untidy.store(true, Relaxed);
        None
    }

    pub(super) fn has_room_for(&self, state: &State, shuffle_id: i32) -> bool {
        state.shuffles.contains_key(&shuffle_id) || self.state_bytes.admits(SHUFFLE_BYTES)
    }

    pub(super) fn begin(&self, shuffle_id: i32, merge_id: i32) -> Arc<OpenMerge> {
        Arc::new(OpenMerge {
            common: self.common.clone(),
            state_bytes: self.state_bytes.clone(),
            buffer_bytes: self.buffer_bytes.clone(),
            executor: self.executor.clone(),
            token: self.token,
            shuffle_id,
            merge_id,
            refusal: OnceLock::new(),
            partitions: Mutex::default(),
            has_warned: AtomicBool::new(false),
        })
    }

    /// The merge that a push is for, which begins now if it is a new one.
    pub fn open(&self, shuffle_id: i32, merge_id: i32) -> Result<Arc<OpenMerge>, PushOutcome> {
        let state = &mut *self.state.lock();
        match state.shuffles.get(&shuffle_id) {
            _ if state.end.is_some() => Err(PushOutcome::Stale),
            Some(merge) if merge.id > merge_id => Err(PushOutcome::Stale),
            Some(merge) if merge.id == merge_id => match &merge.phase {
                Phase::Open(open) => Ok(open.clone()),
                _ => Err(PushOutcome::Late),
            },
            _ if !self.has_room_for(state, shuffle_id) => Err(PushOutcome::Shed),
            _ => {
                let open = self.begin(shuffle_id, merge_id);
                self.enter(state, shuffle_id, merge_id, Phase::Open(open.clone()));
                Ok(open)
            }
        }
    }

    /// Says whether the merge was still waiting for this, rather than removed or superseded.
    pub(super) fn finish(&self, shuffle_id: i32, merge_id: i32, partitions: RoaringBitmap) -> bool {
        let state = &mut *self.state.lock();
        let waits =
            |merge: &Merge| merge.id == merge_id && matches!(merge.phase, Phase::Finalizing);
        let is_waiting = state.end.is_none() && state.shuffles.get(&shuffle_id).is_some_and(waits);
        if is_waiting {
            self.enter(state, shuffle_id, merge_id, Phase::Finalized(partitions));
        }
        is_waiting
    }

    /// Leaves the shuffle finalized with no partitions, so that late pushes stay out.
    pub fn remove(&self, shuffle_id: i32, merge_id: i32) -> Result<(), MergeError> {
        let state = &mut *self.state.lock();
        let merge_id = match state.shuffles.get(&shuffle_id) {
            Some(merge) if merge_id == CURRENT_MERGE => merge.id,
            Some(merge) if merge.id > merge_id => return Err(MergeError::Outdated(shuffle_id)),
            // Every shuffle's removal goes to every merger, whether it was pushed there or not.
            None if merge_id == CURRENT_MERGE => return Ok(()),
            _ if !self.has_room_for(state, shuffle_id) => return Err(MergeError::Full),
            _ => merge_id,
        };
        self.enter(state, shuffle_id, merge_id, Phase::Finalized(RoaringBitmap::new()));
        self.is_untidy.store(true, Relaxed);
        Ok(())
    }

    pub(super) fn restore(&self, shuffle_id: i32, merge_id: i32, partitions: RoaringBitmap) {
        self.enter(&mut self.state.lock(), shuffle_id, merge_id, Phase::Finalized(partitions));
    }

    /// Only what the driver was told of is served.
    pub fn check_readable(
        &self,
        shuffle_id: i32,
        merge_id: i32,
        reduce_id: i32,
    ) -> Result<(), MergeError> {
        match self.state.lock().shuffles.get(&shuffle_id) {
            Some(merge) if merge.id > merge_id => Err(MergeError::StaleFetch(shuffle_id)),
            Some(Merge { id, phase: Phase::Finalized(partitions), .. })
                if *id == merge_id && partitions.contains(reduce_id as u32) =>
            {
                Ok(())
            }
            _ => Err(MergeError::NotMerged { shuffle_id, reduce_id }),
        }
    }
}
