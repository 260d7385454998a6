//! The directories that no registration or claim covers: those that have ended, until their last
//! file has gone, and those that a search has come upon. No I/O.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Instant;

use serde::{Deserialize, Serialize};

use super::verdict::End;
use crate::limits::Reservation;
use crate::shuffle::layout::{is_adopted_dir, spark_name};
use crate::shuffle::{DiskId, Place, RegisterError, Shuffle};
use crate::state::{Change, record};
use crate::sync::Mutex;

/// Committed together with the removal of the directory's owner, so that a fence or a crash can
/// neither lose the directory nor keep the owner's id and secret in use.
#[derive(Serialize, Deserialize)]
pub struct EndRecord {
    pub app: String,
    pub dir: String,
    pub by: End,
}

record!(EndRecord, "ended", key: |r| r.dir.clone());

#[derive(Clone, Copy, PartialEq)]
pub enum Standing {
    Ended(End),
    /// It holds only what an executor makes before its first task. With its time of modification.
    Unused(u64),
    /// It holds outputs, and faro has lost its record of them or never had one.
    Unrecorded,
}

pub struct Leftover {
    pub app: String,
    pub dir: String,
    pub place: Place,
    pub standing: Standing,
    /// Why the last attempt to delete it failed, and when that was.
    pub failure: Mutex<Option<(String, Instant)>>,
    _memory: Reservation,
}

#[derive(Default)]
struct State {
    by_dir: HashMap<String, Arc<Leftover>>,
    by_app: BTreeSet<(String, String)>,
}

impl State {
    fn remove(&mut self, dir: &str) {
        self.by_dir.remove(dir).map(|old| self.by_app.remove(&(old.app.clone(), dir.into())));
    }
}

pub struct Leftovers {
    shuffle: Arc<Shuffle>,
    state: Mutex<State>,
}

impl Leftovers {
    pub fn new(shuffle: Arc<Shuffle>) -> Self {
        Self { shuffle, state: Mutex::default() }
    }

    pub fn apply(&self, change: &Change) -> Result<(), RegisterError> {
        if let Some(EndRecord { app, dir, by }) = change.puts() {
            let place = self.shuffle.registry.place_of(&dir)?;
            self.insert(&mut self.state.lock(), (app, dir, place, Standing::Ended(by)));
        } else if let Some(id) = change.removes::<EndRecord>() {
            self.state.lock().remove(&id.key);
        }
        Ok(())
    }

    fn insert(&self, state: &mut State, (app, dir, place, standing): Found) {
        state.remove(&dir);
        state.by_app.insert((app.clone(), dir.clone()));
        let _memory =
            self.shuffle.claims.share(&app, &place.1).reserve(400 + 3 * app.len() + 6 * dir.len());
        let new = Leftover { app, dir, place, standing, failure: Mutex::default(), _memory };
        state.by_dir.insert(new.dir.clone(), new.into());
    }

    /// Replaces what the last search of the disk found.
    pub(super) fn set_found(&self, disk: DiskId, found: Vec<Found>) {
        let state = &mut *self.state.lock();
        let is_old = |each: &&Arc<Leftover>| each.place.0 == disk && each.end().is_none();
        let old: Vec<_> = state.by_dir.values().filter(is_old).cloned().collect();
        old.iter().for_each(|old| state.remove(&old.dir));
        for new in found {
            if !state.by_dir.contains_key(&new.1) {
                self.insert(state, new);
            }
        }
    }

    pub(super) fn has_ended(&self, dir: &str) -> bool {
        self.state.lock().by_dir.get(dir).is_some_and(|leftover| leftover.end().is_some())
    }

    pub(super) fn all(&self) -> Vec<Arc<Leftover>> {
        self.state.lock().by_dir.values().cloned().collect()
    }

    /// Without those that have come into use again, or were found under an id that another tenant
    /// has taken since.
    pub(super) fn of_app(&self, app_id: &str) -> Vec<Arc<Leftover>> {
        let is_own = |Leftover { place, standing, .. }: &Leftover| {
            let id = || self.shuffle.claims.id_for(spark_name(app_id), &place.1);
            let is_settled = matches!(standing, Standing::Ended(_)) || is_adopted_dir(&place.1);
            !self.shuffle.is_in_use(place) && (is_settled || id() == app_id)
        };
        let State { by_dir, by_app } = &*self.state.lock();
        let own = by_app.range((app_id.into(), String::new())..).take_while(|key| key.0 == app_id);
        own.map(|(_, dir)| by_dir[dir].clone()).filter(|each| is_own(each)).collect()
    }
}

/// An application's id, and a directory's path and place.
pub(super) type Found = (String, String, Place, Standing);

impl Leftover {
    pub fn end(&self) -> Option<End> {
        if let Standing::Ended(end) = self.standing { Some(end) } else { None }
    }

    pub fn record(&self, by: End) -> EndRecord {
        EndRecord { app: self.app.clone(), dir: self.dir.clone(), by }
    }
}
