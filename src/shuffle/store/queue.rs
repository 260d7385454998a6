//! The changes that are not on disk yet, and those that a successor has not seen. No I/O.

use std::collections::HashMap;
use std::sync::Arc;

use super::record::{Change, RowId};
use crate::limits::service::STORE_BACKLOG_BYTES_MAX;

/// Changes in order, bounded in bytes.
#[derive(Default, Clone)]
struct Backlog {
    changes: Vec<Arc<Change>>,
    bytes: usize,
    overflowed: bool,
}

impl Backlog {
    fn push(&mut self, change: &Arc<Change>) -> bool {
        let fits = self.bytes + change.memory_bytes() <= STORE_BACKLOG_BYTES_MAX;
        if fits {
            self.bytes += change.memory_bytes();
            self.changes.push(change.clone());
        }
        self.overflowed |= !fits;
        fits
    }
}

/// Each with its place in the order of writing, since a record may depend on an earlier one.
type Records = HashMap<RowId, (u64, Arc<Change>)>;

#[derive(Default)]
pub struct Queue {
    unwritten: Backlog,
    /// How many changes have become durable.
    written: u64,
    /// The records of applications that must stay off the disk.
    in_memory: HashMap<String, Records>,
    /// How many changes were ever pushed.
    pushed: u64,
    /// During a takeover, all that the successor may not have found on disk.
    journal: Option<Backlog>,
}

/// Tells when a change has become durable.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket(u64);

impl Queue {
    /// Returns no ticket for a change that will not be written.
    pub fn push(&mut self, change: Change) -> Option<Ticket> {
        self.pushed += 1;
        let (place, change) = (self.pushed, Arc::new(change));
        if let Some(journal) = &mut self.journal {
            journal.push(&change);
        }
        match &*change {
            Change::KeepInMemory { app } => {
                self.in_memory.entry(app.clone()).or_default();
                return None;
            }
            Change::Put { id, .. } => {
                if let Some(records) = self.records_in_memory(id) {
                    records.insert(id.clone(), (place, change.clone()));
                    return None;
                }
            }
            Change::Remove { id } => drop(self.records_in_memory(id).map(|all| all.remove(id))),
            Change::RemoveApp { app } => drop(self.in_memory.remove(app)),
        }
        let queued = self.unwritten.push(&change);
        queued.then(|| Ticket(self.written + self.unwritten.changes.len() as u64))
    }

    fn records_in_memory(&mut self, id: &RowId) -> Option<&mut Records> {
        self.in_memory.get_mut(id.app.as_ref()?)
    }

    pub fn unwritten(&self) -> &[Arc<Change>] {
        &self.unwritten.changes
    }

    /// Forgets the oldest `count` changes, which are now durable.
    pub fn mark_written(&mut self, count: usize) {
        let written = self.unwritten.changes.drain(..count);
        self.unwritten.bytes -= written.map(|change| change.memory_bytes()).sum::<usize>();
        self.written += count as u64;
    }

    pub fn is_written(&self, ticket: Ticket) -> bool {
        self.written >= ticket.0
    }

    /// Whether a change was ever dropped because too many were waiting.
    pub fn has_overflowed(&self) -> bool {
        self.unwritten.overflowed
    }

    pub fn start_journal(&mut self) {
        let mut journal = self.unwritten.clone();
        for (app, records) in &self.in_memory {
            journal.push(&Arc::new(Change::KeepInMemory { app: app.clone() }));
            let mut records: Vec<_> = records.values().collect();
            records.sort_by_key(|(place, _)| *place);
            records.iter().for_each(|(_, record)| _ = journal.push(record));
        }
        self.journal = Some(journal);
    }

    /// Returns nothing unless the disk and the journal together hold every change.
    pub fn end_journal(&mut self) -> Option<Vec<Arc<Change>>> {
        self.journal.take().filter(|journal| !journal.overflowed).map(|journal| journal.changes)
    }
}

#[cfg(test)]
mod tests {
    use super::super::SecretRecord;
    use super::*;

    fn secret(app: &str, secret: &str) -> Change {
        Change::put(&SecretRecord { app: app.into(), secret: secret.into() })
    }

    #[test]
    fn the_journal_holds_what_the_disk_may_lack() {
        let mut queue = Queue::default();
        let keep = Change::KeepInMemory { app: "private".into() };
        queue.push(secret("written", "s"));
        queue.mark_written(1);
        queue.push(secret("waiting", "s"));
        queue.push(keep.clone());
        assert!(queue.push(secret("private", "s")).is_none());
        assert_eq!(queue.unwritten().len(), 1);

        queue.start_journal();
        queue.push(secret("meanwhile", "s"));
        queue.mark_written(2);
        let expected =
            [secret("waiting", "s"), keep, secret("private", "s"), secret("meanwhile", "s")];
        assert!(queue.end_journal().unwrap() == expected.map(Arc::new));
    }

    #[test]
    fn a_backlog_is_bounded_and_recovers() {
        let id = RowId { kind: "k".into(), app: None, key: String::new() };
        let large = Change::Put { id, value: "x".repeat(STORE_BACKLOG_BYTES_MAX / 2) };
        let mut queue = Queue::default();
        assert!(queue.push(large.clone()).is_some() && !queue.has_overflowed());
        assert!(queue.push(large.clone()).is_none() && queue.has_overflowed());
        queue.mark_written(1);
        assert!(queue.push(large).is_some());
        queue.start_journal();
        assert!(queue.end_journal().is_none());
    }
}
