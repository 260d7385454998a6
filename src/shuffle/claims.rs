//! The applications that hold a lease, and the directories that each has proved to be its own.
//! Never touches a disk or a clock.

use std::collections::HashMap;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use serde::{Deserialize, Serialize};

use super::disks::Place;
use super::layout::{is_app_dir, tenant_of};
use super::registry::{RegisterError, Registry};
use crate::limits::leases::LEASE_BYTES;
use crate::limits::{Budget, Reservation};
use crate::state::{Change, record};
use crate::sync::Mutex;
use crate::wire::{MergeDir, Proof, RegisterExecutor};

/// The time that is left is not stored: every start of faro gives each lease its whole length.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct LeaseRecord {
    pub app: String,
    /// Zero until the record has loaded, which may be after its claims.
    pub seconds: u32,
    /// Whether its driver has said so.
    pub has_ended: bool,
    /// What ends it where nobody authenticates. Empty if nothing does.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub token: String,
}

record!(LeaseRecord, "lease", app: app);

/// One directory that an application has proved, with all that is in it.
#[derive(Serialize, Deserialize)]
pub struct ClaimRecord {
    pub app: String,
    pub dir: String,
}

record!(ClaimRecord, "claim", app: app, key: |r| r.dir.clone());

#[derive(Default)]
struct Lease {
    record: LeaseRecord,
    renewals: u64,
    /// Whether its tenant has claimed its id with another secret since the last renewal.
    is_contested: bool,
    places: HashMap<Place, Reservation>,
    /// From its first claim on.
    tenant: Option<(Option<String>, Reservation)>,
}

#[derive(Default)]
struct State {
    leases: HashMap<String, Lease>,
    owners: HashMap<Place, String>,
    shares: HashMap<String, Weak<Budget>>,
}

impl State {
    /// Who has claimed the place, or a directory around it.
    fn owner(&self, (disk, dir): &Place) -> Option<&str> {
        let around = dir.ancestors().take(2).map(|dir| (*disk, dir.to_owned()));
        around.into_iter().find_map(|place| self.owners.get(&place)).map(String::as_str)
    }

    /// A tenant can make up ids, and cannot leave its directory. So its applications have one share.
    fn share(&mut self, registry: &Registry, app_id: &str, dir: &Path) -> Arc<Budget> {
        let name = tenant_of(dir).map_or_else(|| app_id.into(), |tenant| format!("{tenant}/*"));
        self.shares.get(&name).and_then(Weak::upgrade).unwrap_or_else(|| {
            let share = registry.budget().share(Some(name.as_str().into()));
            if self.shares.len() > 2 * self.leases.len() {
                self.shares.retain(|_, share| share.strong_count() > 0);
            }
            self.shares.insert(name, Arc::downgrade(&share));
            share
        })
    }
}

pub struct Claims {
    registry: Arc<Registry>,
    is_on: AtomicBool,
    state: Mutex<State>,
}

impl Claims {
    pub(super) fn new(registry: Arc<Registry>) -> Self {
        Self { registry, is_on: false.into(), state: Mutex::default() }
    }

    /// Takes new claims from now on. Stored ones protect their directories even without this.
    pub fn turn_on(&self) {
        self.is_on.store(true, Relaxed);
    }

    pub fn is_on(&self) -> bool {
        self.is_on.load(Relaxed)
    }

    pub(super) fn apply(&self, change: &Change) -> Result<(), RegisterError> {
        let state = &mut *self.state.lock();
        if let Some(record) = change.puts::<LeaseRecord>() {
            let lease = state.leases.entry(record.app.clone()).or_default();
            lease.record = record;
        } else if let Some(ClaimRecord { app, dir }) = change.puts() {
            let place = claimed_with(self.registry.place_of(&dir)?, &app);
            let share = state.share(&self.registry, &app, &place.1);
            let lease = state.leases.entry(app.clone()).or_default();
            lease.tenant.get_or_insert_with(|| {
                self.registry.charge_to(&app, share.clone());
                (tenant_of(&place.1).map(Into::into), share.reserve(LEASE_BYTES))
            });
            lease.places.insert(place.clone(), share.reserve(claim_bytes(&app, &dir)));
            state.owners.insert(place, app);
        } else if let Some(id) = change.removes::<ClaimRecord>() {
            let place = self.registry.place_of(&id.key)?;
            let owner = state.owners.remove(&place);
            owner.and_then(|app| state.leases.get_mut(&app)?.places.remove(&place));
        } else if let Change::RemoveApp { app } = change
            && let Some(lease) = state.leases.remove(app)
        {
            lease.places.keys().for_each(|place| _ = state.owners.remove(place));
        }
        Ok(())
    }

    /// What to commit so that `app` has its lease and the proof's directories.
    pub fn claim(
        &self,
        app: &str,
        proof: &Proof,
        token: &str,
    ) -> Result<Vec<Change>, RegisterError> {
        let state = &mut *self.state.lock();
        let (mut changes, mut share) = (Vec::new(), None);
        let mut bytes = if state.leases.contains_key(app) { 0 } else { LEASE_BYTES };
        for text in &proof.dirs {
            let place = self.registry.place_of(text)?;
            let claimed = claimed_with(place.clone(), app);
            match state.owner(&place) {
                Some(owner) if owner == app => continue,
                None if !self.registry.is_used_by_another(app, &claimed) => {}
                _ => return Err(RegisterError::Taken(text.clone())),
            }
            share = Some(state.share(&self.registry, app, &place.1));
            let dir = Path::new(text).ancestors().nth((claimed != place).into());
            let dir = dir.map_or_else(String::new, |dir| dir.to_string_lossy().into());
            bytes += claim_bytes(app, &dir);
            changes.push(Change::put(&ClaimRecord { app: app.into(), dir }));
        }
        share.map_or(Ok(()), |share| self.registry.check_share(&share, bytes, false))?;

        // Where nobody authenticates, a stranger may have been first. It can then neither shorten
        // the lease nor end it.
        let known = state.leases.get(app).map(|lease| &lease.record).filter(|r| r.seconds > 0);
        let record = LeaseRecord {
            app: app.into(),
            seconds: proof.lease_seconds.max(known.map_or(0, |known| known.seconds)),
            has_ended: false,
            token: if known.is_none_or(|known| known.token == token) { token } else { "" }.into(),
        };
        if known.is_some_and(|known| known.has_ended) {
            return Err(RegisterError::Ended);
        }
        changes.extend((known != Some(&record)).then(|| Change::put(&record)));
        state.leases.entry(app.into()).and_modify(|lease| lease.renewals += 1);
        Ok(changes)
    }

    /// An application with a lease registers only what it has proved, and no other registers that.
    pub(super) fn check(
        &self,
        r: &RegisterExecutor,
        places: &[Place],
    ) -> Result<(), RegisterError> {
        let state = self.state.lock();
        let lease = state.leases.get(&r.app_id);
        if lease.is_some_and(|lease| lease.record.has_ended) {
            return Err(RegisterError::Ended);
        }
        // Merge directories lie beside the proved ones, under a name that the client chooses.
        if lease.is_some() && MergeDir::parse(&r.shuffle_manager) != Ok(None) {
            return Err(RegisterError::Merging);
        }
        r.local_dirs.iter().zip(places).try_for_each(|(dir, place)| match state.owner(place) {
            Some(owner) if owner != r.app_id => Err(RegisterError::Taken(dir.clone())),
            None if lease.is_some() => Err(RegisterError::Unproved(dir.clone())),
            _ => Ok(()),
        })
    }

    /// Returns whether the application has a lease.
    pub fn renew(&self, app_id: &str) -> bool {
        self.state.lock().leases.get_mut(app_id).is_some_and(|lease| {
            (lease.renewals, lease.is_contested) = (lease.renewals + 1, false);
            !lease.record.has_ended
        })
    }

    pub fn contest(&self, app_id: &str) {
        self.state.lock().leases.entry(app_id.into()).and_modify(|lease| lease.is_contested = true);
    }

    pub fn is_contested(&self, app_id: &str) -> bool {
        self.state.lock().leases.get(app_id).is_some_and(|lease| lease.is_contested)
    }

    /// The share of the memory for registrations that a directory counts against.
    pub fn share(&self, app_id: &str, dir: &Path) -> Arc<Budget> {
        self.state.lock().share(&self.registry, app_id, dir)
    }

    /// With the number of its renewals.
    pub fn lease(&self, app_id: &str) -> Option<(LeaseRecord, u64)> {
        self.state.lock().leases.get(app_id).map(|lease| (lease.record.clone(), lease.renewals))
    }

    pub fn has(&self, app_id: &str) -> bool {
        self.state.lock().leases.contains_key(app_id)
    }

    pub fn ids(&self) -> Vec<String> {
        self.state.lock().leases.keys().cloned().collect()
    }

    pub fn is_claimed(&self, place: &Place) -> bool {
        self.state.lock().owners.contains_key(place)
    }

    /// Who has claimed the place, or the home that it lies in.
    pub fn owner(&self, place: &Place) -> Option<String> {
        self.state.lock().owner(place).map(Into::into)
    }

    pub fn places_of(&self, app_id: &str) -> Vec<Place> {
        let state = self.state.lock();
        state.leases.get(app_id).into_iter().flat_map(|l| l.places.keys().cloned()).collect()
    }

    /// The id under which a directory's application is known: `name`, unless that is another
    /// tenant's.
    pub fn id_for(&self, name: &str, dir: &Path) -> String {
        let Some(tenant) = tenant_of(dir) else { return name.into() };
        let (own, state) = (format!("{tenant}/{name}"), self.state.lock());
        let holder = match state.leases.get(name).and_then(|lease| lease.tenant.as_ref()) {
            Some((holder, _)) => Some(holder.clone()),
            None => self.registry.any_place(name).map(|(_, dir)| tenant_of(&dir).map(Into::into)),
        };
        let is_taken = holder.is_some_and(|holder| holder.as_deref() != Some(tenant));
        if is_taken || state.leases.contains_key(&own) { own } else { name.into() }
    }
}

/// A directory in the application's own `faro-app-<id>` stands for all of that, so that later
/// executors cost nothing.
fn claimed_with((disk, dir): Place, app_id: &str) -> Place {
    (disk, dir.parent().filter(|parent| is_app_dir(parent, app_id)).map_or(dir.clone(), Into::into))
}

/// Here and in the store's copy of the record.
fn claim_bytes(app_id: &str, dir: &str) -> usize {
    256 + 3 * app_id.len() + 4 * dir.len()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::shuffle::Disks;

    fn claims() -> Claims {
        Claims::new(Arc::new(Registry::new(Arc::new(Disks::new(&["/".into()])), 8 << 20)))
    }

    fn claim(claims: &Claims, app_id: &str, dir: &str) -> Result<(), RegisterError> {
        let dirs = vec![dir.into()];
        let proof = Proof { app_id: app_id.into(), secret: String::new(), lease_seconds: 10, dirs };
        claims.claim(app_id, &proof, "")?.iter().try_for_each(|change| claims.apply(change))
    }

    #[test]
    fn one_application_cannot_take_all_the_room_and_gives_its_own_back() {
        let claims = claims();
        let dir = |n: usize| format!("/blockmgr-{n}{}", "x".repeat(4000));
        let refusal = (0..).find_map(|n| claim(&claims, "greedy", &dir(n)).err());
        assert_eq!(refusal, Some(RegisterError::Full));
        assert_eq!(claim(&claims, "other", &dir(0)), Err(RegisterError::Taken(dir(0))));
        claim(&claims, "other", "/blockmgr-d").unwrap();
        claims.apply(&Change::RemoveApp { app: "greedy".into() }).unwrap();
        let used = claims.registry.budget().used();
        assert_eq!(used, LEASE_BYTES + claim_bytes("other", "/blockmgr-d"));
        claim(&claims, "other", &dir(0)).unwrap();
    }

    #[test]
    fn a_tenant_gains_no_room_by_making_up_applications() {
        let claims = claims();
        let attempt = |n: usize| claim(&claims, &n.to_string(), &format!("/red/blockmgr-{n}"));
        let admitted = (0..).take_while(|n| attempt(*n).is_ok()).count();
        assert!(admitted * LEASE_BYTES <= 6 << 20, "{admitted}");
        claims.apply(&Change::RemoveApp { app: "100".into() }).unwrap();
        attempt(admitted).unwrap();
        claim(&claims, "other", "/blue/blockmgr-0").unwrap();
    }
}
