//! The applications that hold a lease, and the directories that each has proved to be its own.
//! Never touches a disk or a clock.

use std::collections::HashMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::{DiskId, Disks};
use crate::limits::leases::{CLAIM_BYTES_MAX, LEASE_BYTES, TENANT_CLAIM_BYTES_MAX};
use crate::state::{Change, Record};
use crate::wire::{MergeDir, Proof, RegisterExecutor};

/// Followed by an application's id, it names a directory that holds nothing but that application's.
pub const APP_DIR_PREFIX: &str = "faro-app-";

/// A disk, and a path from its root.
pub type Place = (DiskId, PathBuf);

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum ClaimError {
    #[error("local directory {0:?} belongs to another application")]
    Taken(String),
    #[error("the application has not proved that local directory {0:?} is its own")]
    Unproved(String),
    #[error("an application with a lease cannot use push-based shuffle")]
    Merging,
    #[error("the application has ended on this node, or its lease has run out")]
    Ended,
    #[error("there is no room for more claims, or this tenant has used up its share")]
    Full,
}

/// The time that is left is not stored: every start of faro gives each lease its whole length.
#[derive(Serialize, Deserialize)]
pub struct LeaseRecord {
    pub app: String,
    pub seconds: u32,
    pub has_ended: bool,
}

impl Record for LeaseRecord {
    const KIND: &str = "lease";

    fn app(&self) -> Option<&str> {
        Some(&self.app)
    }

    fn key(&self) -> String {
        String::new()
    }
}

/// One directory that an application has proved.
#[derive(Serialize, Deserialize)]
pub struct ClaimRecord {
    pub app: String,
    pub dir: String,
}

impl Record for ClaimRecord {
    const KIND: &str = "claim";

    fn app(&self) -> Option<&str> {
        Some(&self.app)
    }

    fn key(&self) -> String {
        self.dir.clone()
    }
}

struct AppLease {
    seconds: u32,
    left: Duration,
    has_ended: bool,
    /// With the bytes that each has cost.
    places: Vec<(Place, usize)>,
}

impl AppLease {
    fn renew(&mut self) -> bool {
        self.left = Duration::from_secs(self.seconds.into());
        !self.has_ended
    }
}

#[derive(Default)]
struct State {
    leases: HashMap<Arc<str>, AppLease>,
    owners: HashMap<Place, Arc<str>>,
    bytes: usize,
    tenant_bytes: HashMap<OsString, usize>,
}

impl State {
    /// Records load in any order, and until the lease's own is there it does not run out.
    fn lease(&mut self, app_id: &str) -> &mut AppLease {
        self.leases.entry(app_id.into()).or_insert_with(|| AppLease {
            seconds: u32::MAX,
            left: Duration::MAX,
            has_ended: false,
            places: Vec::new(),
        })
    }
}

pub struct AppLeases {
    disks: Arc<Disks>,
    is_on: AtomicBool,
    state: Mutex<State>,
    /// Held from a decision until its changes are in memory, so that two claims cannot both win.
    pub turn: tokio::sync::Mutex<()>,
}

impl AppLeases {
    pub(super) fn new(disks: Arc<Disks>) -> Self {
        Self { disks, is_on: false.into(), state: Mutex::default(), turn: Default::default() }
    }

    /// Takes new claims from now on. Stored ones protect their directories even without this.
    pub fn turn_on(&self) {
        self.is_on.store(true, Relaxed);
    }

    pub fn is_on(&self) -> bool {
        self.is_on.load(Relaxed)
    }

    /// Follows a change, whether it comes from a request, the store or a predecessor.
    pub fn apply(&self, change: &Change) {
        let state = &mut *self.state.lock();
        if let Some(LeaseRecord { app, seconds, has_ended }) = change.puts() {
            let lease = state.lease(&app);
            (lease.seconds, lease.has_ended) = (seconds, lease.has_ended || has_ended);
            lease.renew();
        } else if let Some(ClaimRecord { app, dir }) = change.puts() {
            let is_new = |place: &Place| !state.owners.contains_key(place);
            let Some(place) = self.place(&dir).filter(is_new) else { return };
            let lease = state.lease(&app);
            let bytes =
                claim_bytes(&app, &dir) + LEASE_BYTES * usize::from(lease.places.is_empty());
            lease.places.push((place.clone(), bytes));
            state.bytes += bytes;
            *state.tenant_bytes.entry(tenant_of(&app, &place)).or_default() += bytes;
            state.owners.insert(place, app.into());
        } else if let Change::RemoveApp { app } = change
            && let Some(lease) = state.leases.remove(app.as_str())
        {
            for (place, bytes) in &lease.places {
                state.owners.remove(place);
                state.bytes -= bytes;
                state.tenant_bytes.entry(tenant_of(app, place)).and_modify(|used| *used -= bytes);
            }
            state.tenant_bytes.retain(|_, used| *used > 0);
        }
    }

    /// What to store so that the proof's application has its lease and its directories.
    pub fn claim(&self, proof: &Proof) -> Result<Vec<Change>, ClaimError> {
        let (state, app) = (&mut *self.state.lock(), &proof.app_id);
        let (mut changes, mut tenant_used) = (Vec::new(), 0);
        let mut bytes = if state.leases.contains_key(app.as_str()) { 0 } else { LEASE_BYTES };
        for dir in &proof.dirs {
            let place = self.place(dir);
            let used = place.as_ref().and_then(|at| state.tenant_bytes.get(&tenant_of(app, at)));
            tenant_used = tenant_used.max(used.copied().unwrap_or(0));
            match place.and_then(|place| state.owners.get(&place)) {
                Some(owner) if **owner == **app => {}
                Some(_) => return Err(ClaimError::Taken(dir.clone())),
                None => {
                    bytes += claim_bytes(app, dir);
                    changes.push(Change::put(&ClaimRecord { app: app.clone(), dir: dir.clone() }));
                }
            }
        }
        let mut lease = state.leases.get_mut(app.as_str());
        if state.bytes + bytes > CLAIM_BYTES_MAX || tenant_used + bytes > TENANT_CLAIM_BYTES_MAX {
            return Err(ClaimError::Full);
        }
        if lease.as_mut().is_some_and(|lease| !lease.renew()) {
            return Err(ClaimError::Ended);
        }
        // The first claim sets the length.
        if lease.is_none_or(|lease| lease.seconds == u32::MAX) {
            let (app, seconds) = (app.clone(), proof.lease_seconds);
            changes.push(Change::put(&LeaseRecord { app, seconds, has_ended: false }));
        }
        Ok(changes)
    }

    /// An application with a lease registers only what it has proved, and no other registers that.
    pub fn check(&self, registration: &RegisterExecutor) -> Result<(), ClaimError> {
        let (state, app_id) = (self.state.lock(), registration.app_id.as_str());
        let lease = state.leases.get(app_id);
        if lease.is_some_and(|lease| lease.has_ended) {
            return Err(ClaimError::Ended);
        }
        // Merge directories lie beside the proved ones, under a name that the client chooses.
        if lease.is_some() && MergeDir::parse(&registration.shuffle_manager) != Ok(None) {
            return Err(ClaimError::Merging);
        }
        for dir in registration.local_dirs.iter().filter(|_| !state.leases.is_empty()) {
            match self.place(dir).and_then(|place| state.owners.get(&place)) {
                Some(owner) if **owner != *app_id => return Err(ClaimError::Taken(dir.clone())),
                None if lease.is_some() => return Err(ClaimError::Unproved(dir.clone())),
                _ => {}
            }
        }
        Ok(())
    }

    /// Returns whether the application has a lease.
    pub fn renew(&self, app_id: &str) -> bool {
        self.state.lock().leases.get_mut(app_id).is_some_and(AppLease::renew)
    }

    /// What to store so that the application's files go, if it has a lease.
    pub fn end(&self, app_id: &str) -> Option<Change> {
        let seconds = self.state.lock().leases.get(app_id)?.seconds;
        Some(Change::put(&LeaseRecord { app: app_id.into(), seconds, has_ended: true }))
    }

    /// Lets time pass, and returns the applications whose leases ran out in it. A fetch counts as a
    /// renewal, since executors may reach a node that their driver cannot.
    pub fn run_down(
        &self,
        time: Duration,
        since_last_fetch: impl Fn(&str) -> Option<Duration>,
    ) -> Vec<Arc<str>> {
        let mut state = self.state.lock();
        let running = state.leases.iter_mut().filter(|(_, lease)| !lease.has_ended);
        let run_out = running.filter_map(|(app_id, lease)| {
            lease.left = lease.left.saturating_sub(time);
            if lease.left.is_zero()
                && let Some(quiet) = since_last_fetch(app_id)
            {
                lease.left = Duration::from_secs(lease.seconds.into()).saturating_sub(quiet);
            }
            lease.has_ended = lease.left.is_zero();
            lease.has_ended.then(|| app_id.clone())
        });
        run_out.collect()
    }

    pub fn ended(&self) -> Vec<String> {
        let state = self.state.lock();
        let ended = state.leases.iter().filter(|(_, lease)| lease.has_ended);
        ended.map(|(app_id, _)| app_id.to_string()).collect()
    }

    pub fn has(&self, app_id: &str) -> bool {
        self.state.lock().leases.contains_key(app_id)
    }

    /// Whether it has a lease that has neither been ended nor run out.
    pub fn is_running(&self, app_id: &str) -> bool {
        self.state.lock().leases.get(app_id).is_some_and(|lease| !lease.has_ended)
    }

    pub fn ids(&self) -> Vec<Arc<str>> {
        self.state.lock().leases.keys().cloned().collect()
    }

    pub fn count(&self) -> usize {
        self.state.lock().leases.len()
    }

    pub fn places_of(&self, app_id: &str) -> Vec<Place> {
        let state = self.state.lock();
        let places = state.leases.get(app_id).into_iter().flat_map(|lease| &lease.places);
        places.map(|(place, _)| place.clone()).collect()
    }

    fn place(&self, dir: &str) -> Option<Place> {
        self.disks.containing(Path::new(dir)).map(|(disk, relative)| (disk, relative.into()))
    }
}

/// Whose share a claim comes out of. A tenant can make up ids, but cannot leave its directory in the
/// root. An application that writes straight into the root is a tenant by itself.
fn tenant_of(app_id: &str, (_, dir): &Place) -> OsString {
    let is_an_apps =
        |name: &[u8]| name.starts_with(b"blockmgr-") || name.starts_with(APP_DIR_PREFIX.as_bytes());
    match dir.iter().next() {
        Some(top) if !is_an_apps(top.as_encoded_bytes()) => top.into(),
        _ => format!("/{app_id}").into(),
    }
}

/// Here and in the store's copy of the record.
fn claim_bytes(app_id: &str, dir: &str) -> usize {
    256 + 3 * app_id.len() + 4 * dir.len()
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    fn leases() -> AppLeases {
        AppLeases::new(Arc::new(Disks::new(&["/".into()])))
    }

    fn claim(leases: &AppLeases, app_id: &str, dir: &str) -> Result<(), ClaimError> {
        let (app_id, dirs) = (app_id.into(), vec![dir.into()]);
        let proof = Proof { app_id, secret: String::new(), lease_seconds: 10, dirs };
        leases.claim(&proof).map(|changes| changes.iter().for_each(|change| leases.apply(change)))
    }

    #[test]
    fn a_lease_runs_out_once_and_cannot_be_revived() {
        let leases = leases();
        claim(&leases, "a", "/d/1").unwrap();
        assert!(leases.run_down(9 * SECOND, |_| None).is_empty() && leases.renew("a"));
        assert!(leases.run_down(9 * SECOND, |_| None).is_empty());
        claim(&leases, "a", "/d/2").unwrap();
        assert!(leases.run_down(9 * SECOND, |_| None).is_empty());
        assert_eq!(leases.run_down(SECOND, |_| None), ["a".into()]);
        assert!(leases.run_down(SECOND, |_| None).is_empty() && !leases.renew("a"));
        assert_eq!(claim(&leases, "a", "/d/3"), Err(ClaimError::Ended));
        assert_eq!(leases.ended(), ["a"]);
    }

    #[test]
    fn one_application_cannot_take_all_the_room_and_gives_its_own_back() {
        let leases = leases();
        let dir = |n: usize| format!("/blockmgr-{n}{}", "x".repeat(4000));
        let refusal = (0..).find_map(|n| claim(&leases, "greedy", &dir(n)).err());
        assert_eq!(refusal, Some(ClaimError::Full));
        assert_eq!(claim(&leases, "other", &dir(0)), Err(ClaimError::Taken(dir(0))));
        claim(&leases, "other", "/blockmgr-d").unwrap();
        leases.apply(&Change::RemoveApp { app: "greedy".into() });
        assert_eq!(leases.state.lock().bytes, LEASE_BYTES + claim_bytes("other", "/blockmgr-d"));
        assert_eq!(leases.state.lock().tenant_bytes.len(), 1);
        claim(&leases, "other", &dir(0)).unwrap();
    }

    #[test]
    fn a_tenant_gains_no_room_by_making_up_applications() {
        let leases = leases();
        let attempt = |n: usize| claim(&leases, &n.to_string(), &format!("/red/blockmgr-{n}"));
        let admitted = (0..).take_while(|n| attempt(*n).is_ok()).count();
        assert!(admitted * LEASE_BYTES <= TENANT_CLAIM_BYTES_MAX, "{admitted}");
        claim(&leases, "other", "/blue/blockmgr-0").unwrap();
        leases.apply(&Change::RemoveApp { app: "1000".into() });
        attempt(admitted).unwrap();
    }
}
