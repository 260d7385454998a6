//! The copies of executors that this node holds for others. Never touches a disk or a clock.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::limits::evacuation::UNFINISHED_COPY_AGE_MAX;
use crate::state::{Change, record};
use crate::sync::Mutex;
use crate::wire::{Offer, RegisterExecutor};

/// Stored before the copy's directories are made, so that none is ever left behind. It outlasts its
/// application for that reason. The copy is served once an executor's record names the same
/// directories.
#[derive(Clone, Serialize, Deserialize)]
pub struct AdoptionRecord {
    /// The last part of each directory's path.
    pub name: String,
    pub app: String,
    pub exec: String,
    pub origin: String,
    pub dirs: Vec<String>,
    pub lease_seconds: u32,
    /// Whether the application's secret is on this node only for its copies.
    pub brought_secret: bool,
}

record!(AdoptionRecord, "adoption", key: |r| r.name.clone());

impl AdoptionRecord {
    pub fn registration(&self) -> RegisterExecutor {
        RegisterExecutor {
            app_id: self.app.clone(),
            exec_id: self.exec.clone(),
            local_dirs: self.dirs.clone(),
            sub_dirs_per_local_dir: 64,
            shuffle_manager: "org.apache.spark.shuffle.sort.SortShuffleManager".into(),
        }
    }
}

#[derive(Clone)]
pub struct Adoption {
    pub record: std::sync::Arc<AdoptionRecord>,
    /// How long it is kept after each renewal.
    pub term: Duration,
    pub renewals: u64,
    /// Room that was promised to it and is not yet used.
    reserved_bytes: u64,
}

#[derive(Default)]
struct State {
    by_name: HashMap<String, Adoption>,
    /// Each application's id with the name of each of its copies.
    by_app: BTreeSet<(String, String)>,
}

#[derive(Default)]
pub struct Adoptions(Mutex<State>);

/// Longer than a short lease, since no driver renews a copy before it has been adopted.
fn first_term(record: &AdoptionRecord) -> Duration {
    Duration::from_secs(record.lease_seconds.into()).max(UNFINISHED_COPY_AGE_MAX)
}

impl Adoptions {
    pub(super) fn apply(&self, change: &Change) {
        let State { by_name, by_app } = &mut *self.0.lock();
        if let Some(record) = change.puts::<AdoptionRecord>() {
            let (name, term) = (record.name.clone(), first_term(&record));
            by_app.insert((record.app.clone(), name.clone()));
            let new = Adoption { record: record.into(), term, renewals: 0, reserved_bytes: 0 };
            by_name.entry(name).or_insert(new);
        } else if let Some(id) = change.removes::<AdoptionRecord>()
            && let Some(Adoption { record, .. }) = by_name.remove(&id.key)
        {
            by_app.remove(&(record.app.clone(), id.key.clone()));
        }
    }

    pub fn count(&self) -> usize {
        self.0.lock().by_name.len()
    }

    pub fn has(&self, name: &str) -> bool {
        self.0.lock().by_name.contains_key(name)
    }

    /// Once for each copy.
    pub fn app_ids(&self) -> Vec<String> {
        self.0.lock().by_app.iter().map(|(app, _)| app.clone()).collect()
    }

    pub fn of_app(&self, app_id: &str) -> Vec<Adoption> {
        let State { by_name, by_app } = &*self.0.lock();
        let own = by_app.range((app_id.into(), String::new())..).take_while(|key| key.0 == app_id);
        own.map(|(_, name)| by_name[name].clone()).collect()
    }

    /// The copy that an earlier offer of the same executor began.
    pub fn resume(&self, offer: &Offer) -> Option<AdoptionRecord> {
        let records = self.of_app(&offer.app_id).into_iter().map(|adoption| adoption.record);
        let mut same = records.filter(|r| r.exec == offer.exec_id && r.origin == offer.origin);
        same.find_map(|record| self.keep(&record.name))
    }

    /// The copy that a leaving node is working on. Asking for it keeps it.
    pub fn keep(&self, name: &str) -> Option<AdoptionRecord> {
        self.change(name, |each| {
            (each.term, each.renewals) = (first_term(&each.record), each.renewals + 1);
            AdoptionRecord::clone(&each.record)
        })
    }

    /// For a driver that reads from the copy. The term is the one that came with it, since anybody
    /// may speak for a driver that does not authenticate.
    pub fn renew(&self, name: &str) {
        self.change(name, |each| {
            each.term = Duration::from_secs(each.record.lease_seconds.into());
            each.renewals += 1;
        });
    }

    /// Sets `bytes` aside for the copy, if `room` holds them beside what others were promised.
    /// Otherwise returns how much it does hold. With an unknown name it only answers.
    pub fn reserve(&self, name: &str, bytes: u64, room: u64) -> Result<(), u64> {
        let all = &mut self.0.lock().by_name;
        let others = all.values().filter(|each| each.record.name != name);
        let room = others.fold(room, |room, other| room.saturating_sub(other.reserved_bytes));
        if bytes > room {
            return Err(room);
        }
        all.get_mut(name).into_iter().for_each(|adoption| adoption.reserved_bytes = bytes);
        Ok(())
    }

    pub fn use_reserve(&self, name: &str, bytes: u64) {
        self.change(name, |each| each.reserved_bytes = each.reserved_bytes.saturating_sub(bytes));
    }

    fn change<T>(&self, name: &str, change: impl FnOnce(&mut Adoption) -> T) -> Option<T> {
        self.0.lock().by_name.get_mut(name).map(change)
    }
}
