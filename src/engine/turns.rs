//! Sharing one loop between applications: deficit round-robin, by the bytes that each loads.

use std::collections::VecDeque;
use std::time::Duration;

use super::host::Token;
use crate::shuffle::App;
use crate::sync::Handle;

/// The connections of one application that want something loaded.
struct Line {
    app: Option<Handle<App>>,
    tokens: VecDeque<Token>,
    /// What it may still load in this round. A debt is carried into the next.
    balance: i64,
}

impl Line {
    /// On the link's clock.
    fn opens_at(&self) -> Option<Duration> {
        let next_turn = self.app.as_ref().and_then(|app| app.pace.next_turn());
        (!self.tokens.is_empty()).then(|| next_turn.unwrap_or_default())
    }
}

#[derive(Default)]
pub struct Turns {
    /// Only of the applications that are waiting, which are few enough to scan.
    lines: VecDeque<Line>,
    /// The lines that this round has not come to the end of.
    lines_left: usize,
}

impl Turns {
    pub fn line_up(&mut self, token: Token, app: Option<&Handle<App>>) {
        let key = |app: Option<&Handle<App>>| app.map(|app| app.key);
        match self.lines.iter_mut().find(|line| key(line.app.as_ref()) == key(app)) {
            Some(line) => line.tokens.push_back(token),
            None => {
                self.lines.push_back(Line { app: app.cloned(), tokens: [token].into(), balance: 0 })
            }
        }
    }

    /// When some connection may have its turn, on the link's clock.
    pub fn opens_at(&self) -> Option<Duration> {
        self.lines.iter().filter_map(Line::opens_at).min()
    }

    pub fn begin_round(&mut self, bytes: u64) {
        self.lines.retain(|line| !line.tokens.is_empty());
        self.lines.iter_mut().for_each(|line| line.balance = line.balance.min(0) + bytes as i64);
        self.lines_left = self.lines.len();
    }

    /// Call [`Self::charge`] for each. A round that ends early leaves the others first in the next.
    pub fn next(&mut self, now: Duration) -> Option<Token> {
        while self.lines_left > 0 {
            let line = &mut self.lines[0];
            if line.balance > 0 && line.opens_at().is_some_and(|at| at <= now) {
                return line.tokens.pop_front();
            }
            self.end_line();
        }
        None
    }

    pub fn charge(&mut self, bytes: u64) {
        self.lines[0].balance -= bytes as i64;
    }

    /// Sends the application whose turn it is to the back.
    pub fn end_line(&mut self) {
        self.lines.rotate_left(1);
        self.lines_left -= 1;
    }
}
