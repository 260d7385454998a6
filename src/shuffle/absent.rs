//! Executors whose directories are all gone.
//!
//! Nearly always their application has ended, so they are neither listed nor counted. But
//! directories can be moved away and back, and Spark never registers an executor twice. So a
//! request can still name them for a while.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::RwLock;

use super::{Executor, Registry};
use crate::limits::service::{ABSENT_EXECUTOR_AGE_MAX, ABSENT_EXECUTORS_BYTES_MAX};

struct Entry {
    executor: Arc<Executor>,
    /// In seconds of Unix time.
    since: u64,
}

/// By application and executor id.
#[derive(Default)]
pub struct AbsentExecutors(RwLock<HashMap<String, HashMap<String, Entry>>>);

impl AbsentExecutors {
    pub fn get(&self, app_id: &str, exec_id: &str) -> Option<Arc<Executor>> {
        Some(self.0.read().get(app_id)?.get(exec_id)?.executor.clone())
    }

    pub fn has_app(&self, app_id: &str) -> bool {
        self.0.read().contains_key(app_id)
    }

    pub fn all(&self) -> Vec<Arc<Executor>> {
        self.0.read().values().flat_map(HashMap::values).map(|e| e.executor.clone()).collect()
    }

    pub fn remove(&self, app_id: &str, exec_id: &str) {
        let mut apps = self.0.write();
        let Some(executors) = apps.get_mut(app_id) else { return };
        executors.remove(exec_id);
        if executors.is_empty() {
            apps.remove(app_id);
        }
    }

    pub(super) fn remove_app(&self, app_id: &str) {
        self.0.write().remove(app_id);
    }
}

impl Registry {
    /// The absent executors that are too old to keep, or do not fit beside the more recent ones.
    pub fn overdue(&self, now: u64) -> Vec<Arc<Executor>> {
        // They are charged like any registration, and must not crowd out the live ones.
        let bytes_max = ABSENT_EXECUTORS_BYTES_MAX.min(self.budget().limit() / 8);
        let apps = self.absent.0.read();
        let mut entries: Vec<_> = apps.values().flat_map(HashMap::values).collect();
        entries.sort_unstable_by_key(|entry| std::cmp::Reverse(entry.since));
        let mut bytes = 0;
        entries.retain(|entry| {
            bytes += entry.executor.memory_bytes();
            let age = now.saturating_sub(entry.since);
            bytes > bytes_max || age > ABSENT_EXECUTOR_AGE_MAX.as_secs()
        });
        entries.into_iter().map(|entry| entry.executor.clone()).collect()
    }

    /// Moves `executor` to the absent ones, unless it has registered anew or been removed since.
    pub fn mark_absent(&self, executor: &Arc<Executor>, since: u64) -> bool {
        let (app_id, exec_id) = (&executor.app.id, &executor.registration.exec_id);
        // First, so that a request finds it at every moment.
        let entry = Entry { executor: executor.clone(), since };
        self.absent.0.write().entry(app_id.clone()).or_default().insert(exec_id.clone(), entry);
        let was_current = self.remove(executor);
        if !was_current {
            self.absent.remove(app_id, exec_id);
        }
        was_current
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::shuffle::{Settling, Shuffle, ShuffleOptions};
    use crate::wire::RegisterExecutor;

    #[test]
    fn the_oldest_are_overdue_by_age_or_for_room() {
        let options = ShuffleOptions { roots: vec!["/".into()], index_cache_bytes: 1 << 20 };
        let shuffle = Shuffle::within(512 << 20, options, Settling::default());
        let registry = &shuffle.registry;
        let add = |since: u64| {
            let executor = registry.register(RegisterExecutor {
                app_id: "app".into(),
                exec_id: since.to_string(),
                local_dirs: vec!["/d".repeat(2000)],
                sub_dirs_per_local_dir: 64,
                shuffle_manager: String::new(),
            });
            assert!(registry.mark_absent(executor.as_ref().unwrap(), since));
            executor.unwrap().memory_bytes()
        };
        let overdue = |now| -> Vec<_> {
            registry.overdue(now).iter().map(|e| e.registration.exec_id.clone()).collect()
        };
        let room = (shuffle.memory.registrations / 8 / add(10_000)) as u64;
        (10_001..10_000 + room).for_each(|since| _ = add(since));
        assert!(overdue(20_000).is_empty() && registry.executor_count() == 0);
        assert_eq!(overdue(10_001 + ABSENT_EXECUTOR_AGE_MAX.as_secs()), ["10000"]);
        add(20_000);
        assert_eq!(overdue(20_000), ["10000"]);
    }
}
