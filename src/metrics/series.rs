//! What all groups of metrics are made of.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use prometheus_client::metrics::counter::{self, Counter};
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{self, Gauge};
use prometheus_client::registry::Registry;

use crate::sync::Striped;

pub type Labelled<M> = Family<[(&'static str, &'static str); 1], M>;
pub type ByText<M> = Family<[(&'static str, String); 1], M>;
pub type SecondsByCause = Family<[(&'static str, String); 2], SecondsCounter>;
pub type SecondsCounter = Counter<f64, AtomicU64>;
/// For what the loops count with each block or fetch.
pub type LoopCounter = Counter<u64, Striped<AtomicU64>>;
pub type LoopGauge = Gauge<i64, Striped<AtomicU64>>;

// The changes return one stripe's count, which nothing uses.
impl counter::Atomic<u64> for Striped<AtomicU64> {
    fn inc(&self) -> u64 {
        self.own().fetch_add(1, Relaxed)
    }

    fn inc_by(&self, count: u64) -> u64 {
        self.own().fetch_add(count, Relaxed)
    }

    fn get(&self) -> u64 {
        self.sum(|cell| cell.load(Relaxed))
    }
}

impl gauge::Atomic<i64> for Striped<AtomicU64> {
    fn inc(&self) -> i64 {
        self.inc_by(1)
    }

    fn inc_by(&self, count: i64) -> i64 {
        self.own().fetch_add(count as u64, Relaxed) as i64
    }

    fn dec(&self) -> i64 {
        self.inc_by(-1)
    }

    fn dec_by(&self, count: i64) -> i64 {
        self.inc_by(-count)
    }

    fn set(&self, count: i64) -> i64 {
        self.inc_by(count - self.get())
    }

    /// One thread may take away what another has added, and be read first.
    fn get(&self) -> i64 {
        (self.sum(|cell| cell.load(Relaxed)) as i64).max(0)
    }
}

/// Declares a struct, and a function `registered` that makes one. A field that is followed by a
/// name and a help text is a metric.
macro_rules! series {
    ($(#[$doc:meta])* $vis:vis struct $group:ident {
        $($(#[$note:meta])* $field_vis:vis $field:ident: $kind:ty $(= $name:literal $help:literal)?,)*
    }) => {
        $(#[$doc])*
        #[derive(Default)]
        $vis struct $group {
            $($(#[$note])* $field_vis $field: $kind,)*
        }

        impl $group {
            pub(super) fn registered(registry: &mut prometheus_client::registry::Registry) -> Self {
                let group = Self::default();
                $($(registry.register($name, $help, group.$field.clone());)?)*
                group
            }
        }
    };
}
pub(super) use series;

/// A counter for each value of one label, so that recording needs no lookup.
pub fn split<const N: usize>(
    registry: &mut Registry,
    [name, help, label]: [&'static str; 3],
    values: [&'static str; N],
) -> [LoopCounter; N] {
    let family = Labelled::<LoopCounter>::default();
    registry.register(name, help, family.clone());
    values.map(|value| family.get_or_create(&[(label, value)]).clone())
}

pub fn set_micros(counter: &SecondsCounter, micros: u64) {
    counter.inner().store((micros as f64 / 1e6).to_bits(), Relaxed);
}

/// A client's text as a label or a terminal may show it: line breaks, terminal codes and other
/// invisible characters are escaped.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        match character {
            '"' | '\'' | '\\' => shown.push(character),
            _ => shown.extend(character.escape_debug()),
        }
    }
    shown
}

/// Blocks and bytes sent so far.
#[derive(Debug, Default)]
pub struct Served(Striped<Sent>);

#[derive(Debug, Default)]
struct Sent {
    blocks: AtomicU64,
    bytes: AtomicU64,
    /// In seconds since the epoch.
    last_at: AtomicU64,
}

impl Served {
    pub fn add(&self, blocks: u64, bytes: u64) {
        let own = self.0.own();
        own.blocks.fetch_add(blocks, Relaxed);
        own.bytes.fetch_add(bytes, Relaxed);
    }

    pub(super) fn note_time(&self) {
        self.0.own().last_at.store(UNIX_EPOCH.elapsed().unwrap_or_default().as_secs(), Relaxed);
    }

    pub(super) fn last_time(&self) -> Option<SystemTime> {
        let seconds = self.0.iter().map(|sent| sent.last_at.load(Relaxed)).max()?;
        Some(UNIX_EPOCH + Duration::from_secs(seconds))
    }

    pub fn blocks(&self) -> u64 {
        self.0.sum(|sent| sent.blocks.load(Relaxed))
    }

    pub fn bytes(&self) -> u64 {
        self.0.sum(|sent| sent.bytes.load(Relaxed))
    }
}
