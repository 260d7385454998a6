//! A histogram that takes no lock, and that can be given a whole batch at once.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use prometheus_client::encoding::{EncodeMetric, MetricEncoder, NoLabelSet};
use prometheus_client::metrics::{MetricType, TypedMetric};

use crate::sync::Striped;

/// Each bound is four times the one before, and the last bucket has none.
const BUCKETS: usize = 12;

/// The count in each bucket, and then the sum.
pub(super) type Reading = [u64; BUCKETS + 1];

pub trait Scale {
    const FIRST_BOUND: u64;
    /// Observed values in one exported unit.
    const PER_UNIT: f64;
}

/// From 256 B to 256 MiB.
#[derive(Debug, Clone, Default)]
pub struct Bytes;

impl Scale for Bytes {
    const FIRST_BOUND: u64 = 256;
    const PER_UNIT: f64 = 1.0;
}

/// Observed in microseconds, from 50 µs to 52 s.
#[derive(Debug, Clone, Default)]
pub struct Seconds;

impl Scale for Seconds {
    const FIRST_BOUND: u64 = 50;
    const PER_UNIT: f64 = 1e6;
}

fn bucket_of<S: Scale>(value: u64) -> usize {
    let bits = u64::BITS - (value.saturating_sub(1) / S::FIRST_BOUND).leading_zeros();
    (bits.div_ceil(2) as usize).min(BUCKETS - 1)
}

/// Observations that one thread collects before it adds them to a [`Histogram`].
#[derive(Default)]
pub struct Tally<S> {
    counts: [u32; BUCKETS],
    sum: u64,
    scale: PhantomData<S>,
}

impl<S: Scale> Tally<S> {
    pub fn observe(&mut self, value: u64) {
        self.counts[bucket_of::<S>(value)] += 1;
        self.sum += value;
    }

    pub fn count(&self) -> u64 {
        self.counts.iter().copied().map(u64::from).sum()
    }
}

type Cells = [AtomicU64; BUCKETS + 1];

/// Clones share their counts.
#[derive(Debug, Clone, Default)]
pub struct Histogram<S> {
    cells: Arc<Striped<Cells>>,
    scale: PhantomData<S>,
}

impl<S: Scale> Histogram<S> {
    pub fn add(&self, tally: &Tally<S>) {
        let cells = self.cells.own();
        for (cell, count) in cells.iter().zip(tally.counts).filter(|(_, count)| *count > 0) {
            cell.fetch_add(count.into(), Relaxed);
        }
        cells[BUCKETS].fetch_add(tally.sum, Relaxed);
    }

    pub(super) fn read(&self) -> Reading {
        std::array::from_fn(|at| self.cells.sum(|cells| cells[at].load(Relaxed)))
    }

    /// For a histogram that no loop adds to.
    pub(super) fn write(&self, reading: &Reading) {
        self.cells.own().iter().zip(reading).for_each(|(cell, value)| cell.store(*value, Relaxed));
    }

    pub fn count(&self) -> u64 {
        self.read()[..BUCKETS].iter().sum()
    }

    /// In the exported unit.
    pub fn sum(&self) -> f64 {
        self.read()[BUCKETS] as f64 / S::PER_UNIT
    }
}

impl Histogram<Seconds> {
    pub fn observe(&self, time: Duration) {
        let (micros, cells) = (time.as_micros() as u64, self.cells.own());
        cells[bucket_of::<Seconds>(micros)].fetch_add(1, Relaxed);
        cells[BUCKETS].fetch_add(micros, Relaxed);
    }
}

impl<S> TypedMetric for Histogram<S> {
    const TYPE: MetricType = MetricType::Histogram;
}

impl<S: Scale> EncodeMetric for Histogram<S> {
    fn encode(&self, mut encoder: MetricEncoder) -> fmt::Result {
        let reading = self.read();
        let mut buckets: [_; BUCKETS] = std::array::from_fn(|at| {
            let bound = (S::FIRST_BOUND << (2 * at)) as f64 / S::PER_UNIT;
            (bound, reading[at])
        });
        buckets[BUCKETS - 1].0 = f64::INFINITY;
        let count = buckets.iter().map(|(_, count)| count).sum();
        encoder.encode_histogram::<NoLabelSet>(self.sum(), count, &buckets, None)
    }

    fn metric_type(&self) -> MetricType {
        Self::TYPE
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bound_belongs_to_its_own_bucket() {
        let values = [0, 256, 257, 1024, 1025, 4096, 256 << 20, (256 << 20) + 1, u64::MAX];
        assert_eq!(values.map(bucket_of::<Bytes>), [0, 0, 1, 1, 2, 2, 10, 11, 11]);
    }
}
