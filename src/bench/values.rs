//! Parsers for the values of the bench's flags.

use std::time::Duration;

use clap::builder::RangedU64ValueParser;
use nix::sched::CpuSet;

use crate::conf::{self, SparkConf};

pub fn up_to(max: u64) -> RangedU64ValueParser {
    RangedU64ValueParser::new().range(1..=max)
}

/// Spark's sizes, and `KiB` as the report prints it.
pub fn size(text: &str) -> Result<u64, &'static str> {
    let conf = SparkConf::from_iter([("size", text.to_ascii_lowercase().replace("ib", "b"))]);
    let bytes = conf.bytes("size").ok().flatten().filter(|&bytes| bytes > 0);
    bytes.ok_or("write a size above zero, such as 512, 4k, 16m or 2g")
}

pub fn time(text: &str) -> Result<Duration, &'static str> {
    const YEAR: Duration = Duration::from_secs(365 * 86_400);
    conf::time(text)
        .ok()
        .filter(|&time| time <= YEAR)
        .ok_or("write a time such as 500ms, 5s or 2min")
}

pub fn cpu_list(text: &str) -> Result<CpuSet, &'static str> {
    let mut cpus = CpuSet::new();
    let mut add = |range: &str| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let range = Some(first.parse().ok()?..=last.parse().ok()?).filter(|cpus| !cpus.is_empty());
        range?.try_for_each(|cpu| cpus.set(cpu).ok())
    };
    text.split(',').try_for_each(&mut add).ok_or("write CPU numbers such as 0 or 0-3,8")?;
    Ok(cpus)
}
