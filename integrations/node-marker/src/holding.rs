//! Whether the node holds data, and when to have faro count its files to find out. No I/O.
//!
//! A count looks at every file, so it is rare while the answer is yes, which is safe to be late with.

use std::time::{Duration, Instant};

const RECOUNT_WITH_DATA: Duration = Duration::from_secs(120);

/// Spark keeps an idle executor for 60 s, and until then its pod holds the node.
const RECOUNT_WITHOUT_DATA: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Holding {
    executors: u64,
    holds_data: bool,
    next_count: Option<Instant>,
}

impl Holding {
    /// Takes the number of executors that are registered, whether they still run or not.
    pub fn handle_executors(&mut self, executors: u64, now: Instant) {
        if executors == 0 {
            (self.holds_data, self.next_count) = (false, None);
        } else if executors > self.executors {
            // The new one is about to write.
            self.handle_count(true, now);
        } else if executors < self.executors {
            self.next_count = self.next_count.min(Some(now + RECOUNT_WITHOUT_DATA));
        }
        self.executors = executors;
    }

    pub fn wants_count(&self, now: Instant) -> bool {
        self.next_count.is_some_and(|due| now >= due)
    }

    pub fn handle_count(&mut self, holds_data: bool, now: Instant) {
        let pause = if holds_data { RECOUNT_WITH_DATA } else { RECOUNT_WITHOUT_DATA };
        (self.holds_data, self.next_count) = (holds_data, Some(now + pause));
    }

    pub fn holds_data(&self) -> bool {
        self.holds_data
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_executor_marks_the_node_at_once_and_only_a_count_or_an_empty_faro_unmarks_it() {
        let (mut holding, start) = (Holding::default(), Instant::now());
        holding.handle_executors(2, start);
        assert!(holding.holds_data() && !holding.wants_count(start + RECOUNT_WITHOUT_DATA));

        let later = start + RECOUNT_WITH_DATA;
        assert!(holding.wants_count(later));
        holding.handle_count(false, later);
        assert!(!holding.holds_data() && holding.wants_count(later + RECOUNT_WITHOUT_DATA));

        holding.handle_executors(3, later);
        holding.handle_executors(1, later);
        assert!(holding.holds_data() && holding.wants_count(later + RECOUNT_WITHOUT_DATA));

        holding.handle_executors(0, later);
        assert!(!holding.holds_data() && !holding.wants_count(later + RECOUNT_WITH_DATA));
    }
}
