//! How many executors use each directory, at a cost that does not grow with their number. No I/O.

use std::collections::HashMap;
use std::hash::{BuildHasher, Hash, Hasher, RandomState};
use std::path::PathBuf;

use super::disks::Place;
use super::executor::Executor;
use super::layout::is_deletable;

/// It counts, for each directory that faro could ever delete, the registered ones at or beneath it.
/// It keeps only keyed hashes of the paths. A collision would make a directory seem to be in use.
#[derive(Default)]
pub struct Occupancy {
    hasher: RandomState,
    users: HashMap<u64, u32>,
}

impl Occupancy {
    /// For the directories on the way to `place`, ending with that.
    fn keys(&self, (disk, dir): &Place) -> Vec<u64> {
        let (mut hasher, mut path) = (self.hasher.build_hasher(), PathBuf::new());
        disk.hash(&mut hasher);
        let key = |name| {
            path.push(name);
            Hash::hash(name, &mut hasher);
            is_deletable(&path).then(|| hasher.finish())
        };
        dir.iter().filter_map(key).collect()
    }

    pub fn add(&mut self, executor: &Executor) {
        for key in executor.places().flat_map(|place| self.keys(&place)).collect::<Vec<_>>() {
            *self.users.entry(key).or_default() += 1;
        }
    }

    pub fn remove(&mut self, executor: &Executor) {
        for key in executor.places().flat_map(|place| self.keys(&place)).collect::<Vec<_>>() {
            if let Some(users @ 2..) = self.users.remove(&key) {
                self.users.insert(key, users - 1);
            }
        }
    }

    pub fn users(&self, place: &Place) -> u32 {
        let key = self.keys(place).pop().filter(|_| is_deletable(&place.1));
        key.and_then(|key| self.users.get(&key).copied()).unwrap_or(0)
    }
}
