//! Every record that the process knows, whatever its kind. No I/O.
//!
//! Each change passes through here on its way to the file, so the file can always be written anew,
//! and a new process be told everything, without asking the parts of faro that own the records.

use std::borrow::Borrow;
use std::cmp::Ordering;
use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use super::record::{Change, Record, RowId};

struct Row {
    id: RowId,
    value: Box<str>,
    /// Its place in the order of writing, since a record may depend on an earlier one.
    place: u64,
    belongs_on_disk: bool,
}

impl Row {
    fn change(&self) -> Change {
        Change::Put { id: self.id.clone(), value: self.value.as_ref().into() }
    }
}

impl Ord for Row {
    fn cmp(&self, other: &Self) -> Ordering {
        self.id.cmp(&other.id)
    }
}

impl PartialOrd for Row {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Row {
    fn eq(&self, other: &Self) -> bool {
        self.id == other.id
    }
}

impl Eq for Row {}

impl Borrow<RowId> for Arc<Row> {
    fn borrow(&self) -> &RowId {
        &self.id
    }
}

#[derive(Default)]
pub struct Records {
    rows: BTreeSet<Arc<Row>>,
    /// The applications whose records must stay off the disk.
    memory_only: HashSet<String>,
    next_place: u64,
}

impl Records {
    /// Returns whether the file must follow the change.
    pub fn apply(&mut self, change: &Change) -> bool {
        match change {
            Change::Put { id, value } => {
                let belongs_on_disk = id.app.as_ref().is_none_or(|a| !self.memory_only.contains(a));
                let (id, value, place) = (id.clone(), value.as_str().into(), self.next_place);
                self.rows.replace(Arc::new(Row { id, value, place, belongs_on_disk }));
                self.next_place += 1;
                return belongs_on_disk;
            }
            Change::Remove { id } => _ = self.rows.remove(id),
            Change::RemoveApp { app } => {
                let rows: Vec<_> = self.rows_of(app).cloned().collect();
                rows.iter().for_each(|row| _ = self.rows.remove(&row.id));
                self.memory_only.remove(app);
            }
            Change::KeepInMemory { app } => {
                self.memory_only.insert(app.clone());
                return false;
            }
        }
        true
    }

    fn rows_of(&self, app: &str) -> impl Iterator<Item = &Arc<Row>> {
        let first = RowId { app: Some(app.into()), kind: "".into(), key: "".into() };
        self.rows.range::<RowId, _>(&first..).take_while(move |row| row.id.app == first.app)
    }

    pub fn of<R: Record>(&self, app: &str, is_wanted: impl Fn(&str) -> bool) -> Vec<R> {
        let rows = self.rows_of(app).filter(|row| row.id.kind == R::KIND && is_wanted(&row.id.key));
        rows.filter_map(|row| row.change().puts()).collect()
    }

    /// Whether `change` puts a record that is here as it is.
    pub fn holds(&self, change: &Change) -> bool {
        let Change::Put { id, value } = change else { return false };
        self.rows.get(id).is_some_and(|row| *row.value == *value)
    }

    pub fn keeps_in_memory(&self, app_id: &str) -> bool {
        self.memory_only.contains(app_id)
    }

    /// Copies no record, so that it is quick under a lock.
    pub fn snapshot(&self) -> Snapshot {
        let (on_disk, off_disk) = self.rows.iter().cloned().partition(|row| row.belongs_on_disk);
        Snapshot { on_disk, off_disk, memory_only: self.memory_only.iter().cloned().collect() }
    }
}

/// The records at one moment.
#[derive(Clone, Default)]
pub struct Snapshot {
    on_disk: Vec<Arc<Row>>,
    off_disk: Vec<Arc<Row>>,
    memory_only: Vec<String>,
}

impl Snapshot {
    /// The changes that lead from nothing to these records.
    pub fn all(mut self) -> impl Iterator<Item = Change> {
        in_order(std::mem::take(&mut self.on_disk)).chain(self.off_disk())
    }

    /// Those that the file should hold.
    pub fn on_disk(self) -> impl Iterator<Item = Change> {
        in_order(self.on_disk)
    }

    /// Those that only a running process holds.
    pub fn off_disk(self) -> impl Iterator<Item = Change> {
        let apps = self.memory_only.into_iter().map(|app| Change::KeepInMemory { app });
        apps.chain(in_order(self.off_disk))
    }
}

fn in_order(mut rows: Vec<Arc<Row>>) -> impl Iterator<Item = Change> {
    rows.sort_unstable_by_key(|row| row.place);
    rows.into_iter().map(|row| row.change())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn put(kind: &str, app: Option<&str>) -> Change {
        let id = RowId { app: app.map(Into::into), kind: kind.into(), key: "1".into() };
        Change::Put { id, value: "{}".into() }
    }

    #[test]
    fn a_snapshot_keeps_the_order_and_what_must_stay_off_the_disk() {
        let keep = Change::KeepInMemory { app: "private".into() };
        let kept = [put("z", Some("ab")), put("root", None), put("a", Some("ab"))];
        let private = [keep, put("secret", Some("private"))];
        let ended =
            [put("", Some("a")), put("z", Some("a")), Change::RemoveApp { app: "a".into() }];
        let mut records = Records::default();
        assert!(private.iter().all(|change| !records.apply(change)));
        assert!(kept.iter().chain(&ended).all(|change| records.apply(change)));

        assert!(records.snapshot().on_disk().eq(kept.clone()));
        assert!(records.snapshot().all().eq(kept.into_iter().chain(private)));
    }
}
