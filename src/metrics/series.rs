//! What all groups of metrics are made of.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::registry::Registry;

pub type Labelled<M> = Family<[(&'static str, &'static str); 1], M>;
pub type ByText<M> = Family<[(&'static str, String); 1], M>;
pub type SecondsByCause = Family<[(&'static str, String); 2], SecondsCounter>;
pub type SecondsCounter = Counter<f64, AtomicU64>;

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
) -> [Counter; N] {
    let family = Labelled::<Counter>::default();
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
pub struct Served {
    blocks: AtomicU64,
    bytes: AtomicU64,
}

impl Served {
    pub fn add(&self, blocks: u64, bytes: u64) {
        self.blocks.fetch_add(blocks, Relaxed);
        self.bytes.fetch_add(bytes, Relaxed);
    }

    pub fn blocks(&self) -> u64 {
        self.blocks.load(Relaxed)
    }

    pub fn bytes(&self) -> u64 {
        self.bytes.load(Relaxed)
    }
}
