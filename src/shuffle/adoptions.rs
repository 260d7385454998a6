//! The copies of executors that this node holds for others, and when each ends. Never touches a
//! disk or a clock.

use std::collections::HashMap;
use std::path::Path;
use std::time::Duration;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::app_leases::ClaimError;
use super::{Executor, Shuffle};
use crate::limits::evacuation::UNFINISHED_COPY_AGE_MAX;
use crate::state::{Change, Record};
use crate::wire::{Offer, RegisterExecutor};

/// The directory in each root that holds the copies. No client may register anything in it.
pub const ADOPTED_DIR: &str = "faro-adopted";

/// Stored before the copy's directories are made and removed after them, so that none is ever left
/// behind. It outlasts its application for that reason. The copy is served once an executor's
/// record names the same directories.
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

impl Record for AdoptionRecord {
    const KIND: &str = "adoption";

    fn app(&self) -> Option<&str> {
        None
    }

    fn key(&self) -> String {
        self.name.clone()
    }
}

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

/// Whether a path from a root leads into [`ADOPTED_DIR`].
pub fn is_adopted_dir(relative: &Path) -> bool {
    relative.starts_with(ADOPTED_DIR)
}

impl Executor {
    /// The name of the copy that it is served from, if it came from another node.
    pub fn copy_name(&self) -> Option<&str> {
        let dir = self.dirs().first().filter(|dir| is_adopted_dir(&dir.relative))?;
        dir.relative.file_name()?.to_str()
    }
}

impl Shuffle {
    /// An application whose secret came with a copy has proved no directory here. It has to, before
    /// it registers one.
    pub fn check_guest(&self, registration: &RegisterExecutor) -> Result<(), ClaimError> {
        let app_id = &registration.app_id;
        let is_guest = self.app_leases.is_on()
            && !self.app_leases.has(app_id)
            && self.adoptions.of_app(app_id).iter().any(|record| record.brought_secret);
        let unproved = registration.local_dirs.first().filter(|_| is_guest);
        unproved.map_or(Ok(()), |dir| Err(ClaimError::Unproved(dir.clone())))
    }
}

struct Adoption {
    record: AdoptionRecord,
    /// Zero once it has ended, which is final.
    left: Duration,
    /// Room that was promised to it and is not yet used.
    reserved_bytes: u64,
}

impl Adoption {
    fn is_live(&self) -> bool {
        !self.left.is_zero()
    }
}

/// By the copy's name.
#[derive(Default)]
pub struct Adoptions(Mutex<HashMap<String, Adoption>>);

/// Longer than a short lease, since no driver renews a copy before it has been adopted.
fn first_term(record: &AdoptionRecord) -> Duration {
    Duration::from_secs(record.lease_seconds.into()).max(UNFINISHED_COPY_AGE_MAX)
}

impl Adoptions {
    /// Follows a change, whether it comes from a request, the store or a predecessor.
    pub fn apply(&self, change: &Change) {
        if let Some(record) = change.puts::<AdoptionRecord>() {
            let (name, left) = (record.name.clone(), first_term(&record));
            self.0.lock().entry(name).or_insert(Adoption { record, left, reserved_bytes: 0 });
        } else if let Some(id) = change.removes::<AdoptionRecord>() {
            self.0.lock().remove(&id.key);
        } else if let Change::RemoveApp { app } = change {
            self.end_app(app);
        }
    }

    pub fn count(&self) -> usize {
        self.0.lock().len()
    }

    /// The copies of an application's executors, also those that have ended.
    pub fn of_app(&self, app_id: &str) -> Vec<AdoptionRecord> {
        let all = self.0.lock();
        all.values().map(|each| &each.record).filter(|r| r.app == app_id).cloned().collect()
    }

    /// The copy that an earlier offer of the same executor began.
    pub fn resume(&self, offer: &Offer) -> Option<AdoptionRecord> {
        let records = self.of_app(&offer.app_id).into_iter();
        let mut same = records.filter(|r| r.exec == offer.exec_id && r.origin == offer.origin);
        same.find_map(|record| self.keep(&record.name))
    }

    /// The copy that a leaving node is working on. Asking for it keeps it.
    pub fn keep(&self, name: &str) -> Option<AdoptionRecord> {
        self.change(name, |adoption| {
            adoption.left = first_term(&adoption.record);
            adoption.record.clone()
        })
    }

    /// For a driver that reads from the copy.
    pub fn renew(&self, name: &str, lease: Duration) {
        self.change(name, |adoption| adoption.left = lease);
    }

    pub fn end(&self, name: &str) {
        self.renew(name, Duration::ZERO);
    }

    pub fn end_app(&self, app_id: &str) {
        let mut all = self.0.lock();
        let own = all.values_mut().filter(|adoption| adoption.record.app == app_id);
        own.for_each(|adoption| adoption.left = Duration::ZERO);
    }

    /// Sets `bytes` aside for the copy, if `room` holds them beside what others were promised.
    /// Otherwise returns how much it does hold. With an unknown name it only answers.
    pub fn reserve(&self, name: &str, bytes: u64, room: u64) -> Result<(), u64> {
        let mut all = self.0.lock();
        let others = all.values().filter(|each| each.is_live() && each.record.name != name);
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

    pub fn run_down(&self, time: Duration) {
        self.0.lock().values_mut().for_each(|each| each.left = each.left.saturating_sub(time));
    }

    pub fn ended(&self) -> Vec<AdoptionRecord> {
        let all = self.0.lock();
        all.values().filter(|each| !each.is_live()).map(|each| each.record.clone()).collect()
    }

    fn change<T>(&self, name: &str, change: impl FnOnce(&mut Adoption) -> T) -> Option<T> {
        self.0.lock().get_mut(name).filter(|adoption| adoption.is_live()).map(change)
    }
}
