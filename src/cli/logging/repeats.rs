//! Cuts a flood of one warning or error down to its first lines and a count.

use std::collections::HashMap;
use std::fmt::Debug;
use std::sync::LazyLock;
use std::time::Instant;

use tracing::callsite::Identifier;
use tracing::field::{Field, Visit};
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::Layer;
use tracing_subscriber::layer::Context;

use crate::limits::operations::{LOG_KINDS_MAX, LOG_REPEATS_MAX, LOG_WINDOW};
use crate::sync::Mutex;

pub static REPEATS: LazyLock<Repeats> = LazyLock::new(Repeats::default);

/// The target of the summaries, which are never limited themselves.
const SUMMARY: &str = "repeats";

#[derive(Default)]
pub struct Repeats(Mutex<Option<Window>>);

/// It opens with the first warning. The writer thread closes it.
struct Window {
    end: Instant,
    /// By the place that logs, and the value of the event's `cause` field.
    kinds: HashMap<(Identifier, Option<String>), Kind>,
}

struct Kind {
    message: String,
    count: u64,
}

impl Repeats {
    fn admits(&self, event: &Event) -> bool {
        let mut fields = Fields::default();
        event.record(&mut fields);
        let mut window = self.0.lock();
        let Window { kinds, .. } = window.get_or_insert_with(|| Window {
            end: Instant::now() + LOG_WINDOW,
            kinds: HashMap::new(),
        });
        let mut key = (event.metadata().callsite(), fields.cause);
        if kinds.len() >= LOG_KINDS_MAX && !kinds.contains_key(&key) {
            key.1 = None;
        }
        let kind = kinds.entry(key).or_insert(Kind { message: fields.message, count: 0 });
        kind.count += 1;
        kind.count <= LOG_REPEATS_MAX
    }

    pub fn window_end(&self) -> Option<Instant> {
        self.0.lock().as_ref().map(|window| window.end)
    }

    pub fn summarize_if_due(&self) {
        if self.window_end().is_some_and(|end| end <= Instant::now()) {
            self.summarize();
        }
    }

    /// Closes the window, and logs what it held back.
    pub fn summarize(&self) {
        let window = self.0.lock().take();
        for ((_, cause), Kind { message, count }) in window.into_iter().flat_map(|w| w.kinds) {
            if let suppressed @ 1.. = count.saturating_sub(LOG_REPEATS_MAX) {
                tracing::warn!(target: SUMMARY, suppressed, like = message, cause, "suppressed repeats");
            }
        }
    }
}

pub struct RateLimit;

impl<S: Subscriber> Layer<S> for RateLimit {
    fn event_enabled(&self, event: &Event, _: Context<S>) -> bool {
        let metadata = event.metadata();
        *metadata.level() > Level::WARN || metadata.target() == SUMMARY || REPEATS.admits(event)
    }
}

#[derive(Default)]
struct Fields {
    message: String,
    cause: Option<String>,
}

impl Visit for Fields {
    fn record_str(&mut self, field: &Field, value: &str) {
        if field.name() == "cause" {
            self.cause = Some(value.into());
        }
    }

    fn record_debug(&mut self, field: &Field, value: &dyn Debug) {
        if field.name() == "message" {
            self.message = format!("{value:?}");
        }
    }
}
