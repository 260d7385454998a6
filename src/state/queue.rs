//! The changes that are not on disk yet, and those that a new process has not seen. No I/O.

use std::collections::VecDeque;
use std::sync::Arc;

use super::record::Change;
use super::records::Records;
use crate::limits::service::STORE_BACKLOG_BYTES_MAX;

/// Tells when a change has become durable.
#[derive(Default, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket(u64);

/// Changes in order, bounded in bytes.
#[derive(Default)]
struct Backlog {
    changes: VecDeque<(Ticket, Arc<Change>)>,
    bytes: usize,
    /// The last change that did not fit. Those before it were dropped with it.
    dropped: Option<Ticket>,
}

impl Backlog {
    fn push(&mut self, ticket: Ticket, change: Arc<Change>) {
        self.bytes += change.memory_bytes();
        self.changes.push_back((ticket, change));
        if self.bytes > STORE_BACKLOG_BYTES_MAX {
            *self = Self { dropped: Some(ticket), ..Self::default() };
        }
    }

    fn if_whole(&self) -> Option<Vec<Arc<Change>>> {
        let changes = self.changes.iter().map(|(_, change)| change.clone());
        self.dropped.is_none().then(|| changes.collect())
    }
}

#[derive(Default)]
pub struct Queue {
    pub records: Records,
    unwritten: Backlog,
    /// The last change that the file must follow, and the last that it has.
    pushed: Ticket,
    written: Ticket,
    /// During a takeover, what has changed since the new process was told the records.
    journal: Option<Backlog>,
}

impl Queue {
    /// Returns no ticket for a change that will not be written.
    pub fn push(&mut self, change: Change) -> Option<Ticket> {
        let change = Arc::new(change);
        if let Some(journal) = &mut self.journal {
            journal.push(self.pushed, change.clone());
        }
        self.records.apply(&change).then(|| {
            self.pushed.0 += 1;
            self.unwritten.push(self.pushed, change);
            self.pushed
        })
    }

    pub fn last_ticket(&self) -> Ticket {
        self.pushed
    }

    pub fn has_unwritten(&self) -> bool {
        self.written < self.pushed
    }

    /// Nothing if too many were waiting. Then the file has to be written anew from the records.
    pub fn unwritten(&self) -> Option<Vec<Arc<Change>>> {
        self.unwritten.if_whole()
    }

    /// Forgets the changes up to `ticket`, which are now durable.
    pub fn mark_written(&mut self, ticket: Ticket) {
        let Backlog { changes, bytes, dropped } = &mut self.unwritten;
        let count = changes.partition_point(|(queued, _)| *queued <= ticket);
        *bytes -= changes.drain(..count).map(|(_, change)| change.memory_bytes()).sum::<usize>();
        dropped.take_if(|dropped| *dropped <= ticket);
        self.written = ticket;
    }

    pub fn is_written(&self, ticket: Ticket) -> bool {
        self.written >= ticket
    }

    pub fn start_journal(&mut self) {
        self.journal = Some(Backlog::default());
    }

    /// Returns nothing if more changed than the journal can hold.
    pub fn end_journal(&mut self) -> Option<Vec<Arc<Change>>> {
        self.journal.take()?.if_whole()
    }
}

#[cfg(test)]
mod tests {
    use super::super::record::RowId;
    use super::*;

    #[test]
    fn a_backlog_is_bounded_and_loses_no_record() {
        let id = RowId { kind: "k".into(), app: None, key: String::new() };
        let put = |text: &str| Change::Put {
            id: id.clone(),
            value: text.repeat(STORE_BACKLOG_BYTES_MAX / 2),
        };
        let mut queue = Queue::default();
        queue.start_journal();
        let first = queue.push(put("x")).unwrap();
        assert!(queue.unwritten().is_some());
        let second = queue.push(put("y")).unwrap();
        assert!(queue.end_journal().is_none() && queue.records.holds(&put("y")));

        queue.mark_written(first);
        assert!(queue.has_unwritten() && queue.unwritten().is_none());
        queue.mark_written(second);
        assert!(!queue.has_unwritten() && queue.unwritten().is_some());
    }
}
