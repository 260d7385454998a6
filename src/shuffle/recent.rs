//! The executors that a loop's connections have lately named, so that a fetch takes no lock.

use std::cell::RefCell;
use std::collections::HashMap;

use super::executor::{App, Executor};
use super::registry::Registry;
use crate::limits::RECENT_EXECUTORS_MAX;
use crate::sync::Handle;

#[derive(Default)]
struct Recent {
    /// It holds only while the registry has this version.
    version: u64,
    apps: HashMap<String, Option<Handle<App>>>,
    executors: HashMap<String, HashMap<String, Handle<Executor>>>,
    entries: usize,
}

thread_local! {
    static RECENT: RefCell<Recent> = RefCell::default();
}

impl Registry {
    fn with_recent<T>(&self, look: impl FnOnce(&mut Recent) -> T) -> T {
        RECENT.with_borrow_mut(|recent| {
            let version = self.version();
            if recent.version != version || recent.entries >= RECENT_EXECUTORS_MAX {
                *recent = Recent { version, ..Recent::default() };
            }
            look(recent)
        })
    }

    /// As [`Self::get`].
    pub fn recent_executor(&self, app_id: &str, exec_id: &str) -> Option<Handle<Executor>> {
        self.with_recent(|recent| {
            let known = recent.executors.get(app_id).and_then(|of_app| of_app.get(exec_id));
            known.cloned().or_else(|| {
                let executor = Handle::from(self.get(app_id, exec_id)?);
                let of_app = recent.executors.entry(app_id.into()).or_default();
                of_app.insert(exec_id.into(), executor.clone());
                recent.entries += 1;
                Some(executor)
            })
        })
    }

    /// As [`Self::app`].
    pub fn recent_app(&self, app_id: &str) -> Option<Handle<App>> {
        self.with_recent(|recent| {
            recent.apps.get(app_id).cloned().unwrap_or_else(|| {
                let app = self.app(app_id).map(Handle::from);
                recent.apps.insert(app_id.into(), app.clone());
                recent.entries += 1;
                app
            })
        })
    }

    /// Has this thread let go of the executors that may have been removed.
    pub fn forget_stale(&self) {
        self.with_recent(|_| ());
    }
}
