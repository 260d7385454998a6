//! Lines on their way to standard error. Whoever logs never waits for it: a stalled reader of the
//! log would otherwise stall a core loop.

use std::io::{self, Write};

use parking_lot::Condvar;

use super::repeats::REPEATS;
use crate::limits::operations::{LOG_BACKLOG_BYTES_MAX, LOG_FLUSH_DEADLINE};
use crate::metrics::LOG_LINES_DROPPED;
use crate::sync::Mutex;

pub static BACKLOG: Backlog = Backlog {
    state: Mutex::new(State { lines: Vec::new(), dropped: 0, is_writing: false }),
    filled: Condvar::new(),
    emptied: Condvar::new(),
};

pub struct Backlog {
    state: Mutex<State>,
    filled: Condvar,
    emptied: Condvar,
}

struct State {
    lines: Vec<u8>,
    dropped: u64,
    is_writing: bool,
}

impl Backlog {
    /// The writer thread.
    pub fn write_forever(&self) {
        loop {
            let (lines, dropped) = self.take();
            // Nobody is left to tell if this fails.
            let _ = io::stderr().write_all(&lines);
            if dropped > 0 {
                tracing::warn!(
                    dropped,
                    "dropped log lines, since standard error was not being read"
                );
            }
            REPEATS.summarize_if_due();
        }
    }

    /// Waits for lines, or until a summary of repeats may be due.
    fn take(&self) -> (Vec<u8>, u64) {
        let summary_at = REPEATS.window_end();
        let mut state = self.state.lock();
        state.is_writing = false;
        if state.lines.is_empty() {
            self.emptied.notify_all();
            match summary_at {
                Some(at) => _ = self.filled.wait_until(&mut state, at),
                None => self.filled.wait(&mut state),
            }
        }
        state.is_writing = true;
        (std::mem::take(&mut state.lines), std::mem::take(&mut state.dropped))
    }

    pub fn flush(&self) {
        let is_busy = |state: &mut State| state.is_writing || !state.lines.is_empty();
        self.emptied.wait_while_for(&mut self.state.lock(), is_busy, LOG_FLUSH_DEADLINE);
    }
}

impl Write for &Backlog {
    /// Takes one whole event, and keeps it on one line whatever text it quotes.
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        let mut state = self.state.lock();
        if state.lines.len() >= LOG_BACKLOG_BYTES_MAX {
            state.dropped += 1;
            LOG_LINES_DROPPED.inc();
            return Ok(event.len());
        }
        for byte in event.trim_ascii_end() {
            match byte {
                b'\n' | b'\r' => state.lines.extend(byte.escape_ascii()),
                _ => state.lines.push(*byte),
            }
        }
        state.lines.push(b'\n');
        drop(state);
        self.filled.notify_one();
        Ok(event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
