//! The one place where a change of state takes effect in memory.

use std::sync::Arc;

use tracing::{info, warn};

use crate::auth::{Secret, ServerAuth};
use crate::retention::Leftovers;
use crate::shuffle::{RegisterError, Shuffle};
use crate::state::{Change, FenceRecord, SecretRecord, Store};
use crate::sync::Mutex;
use crate::yarn::Yarn;

/// What a change can affect.
pub(super) struct Memory {
    pub shuffle: Arc<Shuffle>,
    pub auth: Arc<ServerAuth>,
    pub leftovers: Arc<Leftovers>,
    pub yarn: Option<Arc<Yarn>>,
    /// The records whose directories lie under none of the roots.
    pub unplaced: Mutex<Vec<Change>>,
}

impl Memory {
    /// A kind of record that this release does not know has no effect.
    pub fn apply(&self, change: &Change, is_inherited: bool) -> Result<(), RegisterError> {
        self.yarn.iter().for_each(|yarn| yarn.apply(change));
        if let Some(SecretRecord { app, secret }) = change.puts() {
            match Secret::new(&secret) {
                Ok(secret) => self.auth.set_app_secret(&app, secret),
                Err(error) => warn!(app, %error, "not using a stored secret"),
            }
        } else if let Some(id) = change.removes::<SecretRecord>() {
            id.app.as_ref().map(|app| self.auth.remove_app_secret(app));
        } else if let Some(FenceRecord { dir }) = change.puts() {
            self.fence(&dir, true);
        } else if let Some(id) = change.removes::<FenceRecord>() {
            self.fence(id.key.as_ref(), false);
        } else if let Change::RemoveApp { app } = change {
            self.auth.remove_app_secret(app);
        }
        // Last, so that an application is confined for as long as its secret opens anything.
        let outcome = self.shuffle.apply(change, is_inherited).and(self.leftovers.apply(change));
        if matches!(outcome, Err(RegisterError::OutsideRoots(_))) {
            self.unplaced.lock().push(change.clone());
        }
        outcome
    }

    pub fn apply_or_warn(&self, change: &Change, is_inherited: bool) {
        if let Err(cause) = self.apply(change, is_inherited) {
            warn!(%cause, "a record has no effect");
        }
    }

    /// Executors spell a root with its links resolved, and a link may appear after faro's start.
    pub fn place_again(&self, store: &Store) {
        let unplaced = std::mem::take(&mut *self.unplaced.lock());
        unplaced.iter().filter(|record| store.holds(record)).for_each(|r| _ = self.apply(r, true));
    }

    fn fence(&self, dir: &std::path::Path, is_fenced: bool) {
        let Some(disk) = self.shuffle.disks.find(dir) else { return };
        self.shuffle.disks[disk].set_fenced(is_fenced);
        if is_fenced {
            warn!(?dir, "the disk is fenced: reads that it leaves unanswered fail");
        } else {
            info!(?dir, "the disk is no longer fenced");
        }
    }
}
