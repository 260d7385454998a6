//! What a cold run asked of each `--local-dir`, and what kept it from going faster.

use std::path::PathBuf;

use serde::Serialize;

use super::data_set::DataSet;
use super::device::{Activity, Caps, Device};
use super::layout::Layout;

/// A resource counts as used up from this share of it.
pub const SATURATED: f64 = 0.85;
/// From this size on, a disk spends more on a read's bytes than on starting it.
const LONG_READ_BYTES: f64 = 128.0 * 1024.0;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Limit {
    ReadsCap,
    BytesCap,
    Rate,
    ClientCpu,
    ServerCpu,
    HostCpu,
    DiskReads,
    DiskBytes,
    AnotherDisk,
    Unknown,
}

/// Its field names are part of the JSON report.
#[derive(Serialize)]
pub struct LocalDirReport {
    pub path: PathBuf,
    pub blocks: u64,
    pub device: Option<DeviceReport>,
    pub limit: Limit,
}

/// The same for all directories on one device.
#[derive(Serialize)]
pub struct DeviceReport {
    pub name: String,
    pub reads_per_block: f64,
    pub reads_per_second: f64,
    pub bytes_per_second: f64,
    pub busy_share: f64,
}

/// The sums of a cold run in progress.
pub struct LocalDirs {
    dirs: Vec<LocalDir>,
    /// For each map, the one of `dirs` that has its data file.
    dir_of_map: Vec<usize>,
}

struct LocalDir {
    path: PathBuf,
    device: Option<Device>,
    blocks: u64,
    at_pass_start: Option<Activity>,
    activity: Activity,
}

impl LocalDirs {
    pub fn new(data_set: &DataSet) -> Self {
        let mut paths = data_set.roots.clone();
        paths.sort();
        paths.dedup();
        let dir_of = |map| paths.partition_point(|path| path < data_set.root_of(map));
        let dir_of_map = (0..data_set.layout.maps).map(dir_of).collect();
        let dir = |path: PathBuf| LocalDir {
            device: Device::holding(&path),
            path,
            blocks: 0,
            at_pass_start: None,
            activity: Activity::default(),
        };
        Self { dirs: paths.into_iter().map(dir).collect(), dir_of_map }
    }

    pub fn start_pass(&mut self) {
        for dir in &mut self.dirs {
            dir.at_pass_start = dir.device.as_ref().and_then(Device::activity);
        }
    }

    /// The pass made the fetches with those numbers.
    pub fn end_pass(&mut self, layout: &Layout, fetches: impl Iterator<Item = u64>) {
        for dir in &mut self.dirs {
            let now = dir.device.as_ref().and_then(Device::activity);
            if let Some((before, after)) = dir.at_pass_start.zip(now) {
                dir.activity.add_between(before, after);
            }
        }
        for chunk in fetches.flat_map(|number| layout.fetch(number)) {
            self.dirs[self.dir_of_map[chunk.map]].blocks += layout.batch as u64;
        }
    }

    /// `elsewhere` is what limited the run apart from its disks, if anything did.
    pub fn report(
        &self,
        seconds: f64,
        server_pid: Option<i32>,
        elsewhere: Option<Limit>,
    ) -> Vec<LocalDirReport> {
        let own_limit = |dir: &LocalDir| {
            let caps = dir.device.as_ref().zip(server_pid).map(|(disk, pid)| disk.caps_for(pid));
            limit_of(dir.activity, seconds, caps.unwrap_or_default(), elsewhere)
        };
        let limits: Vec<_> = self.dirs.iter().map(own_limit).collect();
        let otherwise =
            if limits.iter().any(Option::is_some) { Limit::AnotherDisk } else { Limit::Unknown };
        let report = |(dir, limit): (&LocalDir, Option<Limit>)| LocalDirReport {
            path: dir.path.clone(),
            blocks: dir.blocks,
            device: self.device_report(dir, seconds),
            limit: limit.unwrap_or(otherwise),
        };
        self.dirs.iter().zip(limits).map(report).collect()
    }

    fn device_report(&self, dir: &LocalDir, seconds: f64) -> Option<DeviceReport> {
        let sharing = self.dirs.iter().filter(|other| other.device == dir.device);
        let blocks: u64 = sharing.map(|other| other.blocks).sum();
        let Activity { reads, bytes, busy, .. } = dir.activity;
        Some(DeviceReport {
            name: dir.device.as_ref()?.name(),
            reads_per_block: reads as f64 / blocks.max(1) as f64,
            reads_per_second: reads as f64 / seconds,
            bytes_per_second: bytes as f64 / seconds,
            busy_share: (busy.as_secs_f64() / seconds).min(1.0),
        })
    }
}

/// A device that is always busy may still take more requests at once, so it is blamed last.
fn limit_of(disk: Activity, seconds: f64, caps: Caps, elsewhere: Option<Limit>) -> Option<Limit> {
    let reaches = |count: u64, cap: Option<u64>| {
        cap.is_some_and(|cap| count as f64 >= SATURATED * cap as f64 * seconds)
    };
    if reaches(disk.reads + disk.joined_reads, caps.reads_per_second) {
        Some(Limit::ReadsCap)
    } else if reaches(disk.bytes, caps.bytes_per_second) {
        Some(Limit::BytesCap)
    } else if elsewhere.is_some() || disk.busy.as_secs_f64() < SATURATED * seconds {
        elsewhere
    } else if disk.bytes as f64 > LONG_READ_BYTES * disk.reads as f64 {
        Some(Limit::DiskBytes)
    } else {
        Some(Limit::DiskReads)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_cap_is_blamed_first_and_a_busy_disk_last() {
        let disk = |kib: u64, busy_seconds| Activity {
            reads: 1500,
            joined_reads: 500,
            bytes: (1500 * kib) << 10,
            busy: Duration::from_secs(busy_seconds),
        };
        let reads = |cap| Caps { reads_per_second: Some(cap), bytes_per_second: None };
        let bytes = |cap| Caps { reads_per_second: None, bytes_per_second: Some(cap) };
        let cpu = Some(Limit::ServerCpu);
        for (disk, caps, elsewhere, expected) in [
            (disk(8, 1), reads(200), cpu, Some(Limit::ReadsCap)),
            (disk(8, 1), bytes(1200 << 10), cpu, Some(Limit::BytesCap)),
            (disk(8, 10), reads(3000), cpu, cpu),
            (disk(8, 10), reads(3000), None, Some(Limit::DiskReads)),
            (disk(256, 10), Caps::default(), None, Some(Limit::DiskBytes)),
            (disk(256, 5), Caps::default(), None, None),
        ] {
            assert_eq!(limit_of(disk, 10.0, caps, elsewhere), expected);
        }
    }
}
