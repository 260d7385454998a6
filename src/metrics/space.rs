//! How full the disks are, and which applications fill them.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::path::Path;

use prometheus_client::metrics::gauge::Gauge;

use super::apps::{OTHER, label_of};
use super::series::{ByText, printable, series};
use crate::limits::operations::APP_LABELS_MAX;

/// Of the file system that a root is on.
#[derive(Debug, Clone, Copy)]
pub struct DiskSpace {
    /// Without what the file system keeps for root.
    pub free_bytes: u64,
    pub size_bytes: u64,
}

series! {
    pub struct SpaceSeries {
        free: ByText<Gauge> = "disk_free_bytes" "Free bytes of the disk's file system",
        size: ByText<Gauge> = "disk_size_bytes" "The size of the disk's file system",
        held: ByText<Gauge> = "app_held_bytes" "Bytes on the disks, by application",
    }
}

fn set(family: &ByText<Gauge>, label: &[(&'static str, String); 1], bytes: u64) {
    family.get_or_create(label).set(bytes.try_into().unwrap_or(i64::MAX));
}

impl SpaceSeries {
    /// A root that faro cannot enter has no series, since zero would mean that it is full.
    pub fn set_disk(&self, root: &Path, space: Option<DiskSpace>) {
        let label = [("disk", printable(&root.to_string_lossy()))];
        match space {
            Some(DiskSpace { free_bytes, size_bytes }) => {
                set(&self.free, &label, free_bytes);
                set(&self.size, &label, size_bytes);
            }
            None => [&self.free, &self.size].iter().for_each(|family| _ = family.remove(&label)),
        }
    }

    /// Takes every application, and gives labels to those that hold the most.
    pub fn set_apps<'a>(&self, held: impl Iterator<Item = (&'a str, u64)>) {
        let mut by_label = HashMap::<String, u64>::new();
        for (id, bytes) in held {
            let sum = by_label.entry(label_of(id)).or_default();
            *sum = sum.saturating_add(bytes);
        }
        let other = by_label.remove(OTHER).unwrap_or_default();
        let mut ranked: Vec<_> =
            by_label.into_iter().map(|(label, bytes)| (Reverse(bytes), label)).collect();
        ranked.sort_unstable();
        let unnamed = ranked.split_off(ranked.len().min(APP_LABELS_MAX));
        let other = unnamed.iter().map(|(bytes, _)| bytes.0).fold(other, u64::saturating_add);
        self.held.clear();
        for (Reverse(bytes), label) in ranked.into_iter().chain([(Reverse(other), OTHER.into())]) {
            set(&self.held, &[("app", label)], bytes);
        }
    }
}
