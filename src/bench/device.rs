//! What the kernel says of the block device that holds a directory.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::sys::stat::{major, minor};

/// Its directory in sysfs.
#[derive(Clone, PartialEq, Eq)]
pub struct Device(PathBuf);

/// By all processes, since the kernel counts no finer.
#[derive(Clone, Copy, Default)]
pub struct Activity {
    pub reads: u64,
    /// Reads that the kernel joined to others. A control group's cap counts them too.
    pub joined_reads: u64,
    pub bytes: u64,
    /// The time with a request under way.
    pub busy: Duration,
}

/// What a control group lets its processes read from a device.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Caps {
    pub reads_per_second: Option<u64>,
    pub bytes_per_second: Option<u64>,
}

impl Device {
    /// Overlays, Btrfs and network file systems name no device.
    pub fn holding(dir: &Path) -> Option<Self> {
        let number = dir.metadata().ok()?.dev();
        let link = format!("/sys/dev/block/{}:{}", major(number), minor(number));
        fs::canonicalize(link).ok().map(Self)
    }

    pub fn name(&self) -> String {
        self.0.file_name().unwrap_or_default().to_string_lossy().into_owned()
    }

    pub fn activity(&self) -> Option<Activity> {
        const SECTOR_BYTES: u64 = 512;
        let stat = fs::read_to_string(self.0.join("stat")).ok()?;
        let field = |index| stat.split_whitespace().nth(index)?.parse::<u64>().ok();
        Some(Activity {
            reads: field(0)?,
            joined_reads: field(1)?,
            bytes: field(2)?.saturating_mul(SECTOR_BYTES),
            busy: Duration::from_millis(field(9)?),
        })
    }

    pub fn caps_for(&self, pid: i32) -> Caps {
        // A cap is set on a whole disk.
        let number = if self.0.join("partition").exists() { "../dev" } else { "dev" };
        let number = fs::read_to_string(self.0.join(number)).unwrap_or_default();
        let groups = fs::read_to_string(format!("/proc/{pid}/cgroup")).unwrap_or_default();
        lowest_caps(&groups, Path::new("/sys/fs/cgroup"), number.trim())
    }
}

impl Activity {
    pub fn add_between(&mut self, before: Self, after: Self) {
        self.reads += after.reads.saturating_sub(before.reads);
        self.joined_reads += after.joined_reads.saturating_sub(before.joined_reads);
        self.bytes += after.bytes.saturating_sub(before.bytes);
        self.busy += after.busy.saturating_sub(before.busy);
    }
}

/// Of the groups that `/proc/PID/cgroup` lists, in either version, and the groups above them.
fn lowest_caps(groups: &str, mounts: &Path, device: &str) -> Caps {
    let lowest = |v1_file: &str, v2_key: &str| {
        let in_group = |line: &str| {
            let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
            let (file, key) = match controllers {
                "" => ("io.max", v2_key),
                "blkio" => (v1_file, ""),
                _ => return None,
            };
            let cap = |group: &Path| {
                let text = fs::read_to_string(mounts.join(controllers).join(group).join(file));
                let text = text.ok()?;
                let caps = text.lines().find_map(|l| l.strip_prefix(device)?.strip_prefix(' '))?;
                caps.split(' ').find_map(|cap| cap.strip_prefix(key)?.parse::<u64>().ok())
            };
            Path::new(group.trim_start_matches('/')).ancestors().filter_map(cap).min()
        };
        groups.lines().filter_map(in_group).min()
    };
    Caps {
        reads_per_second: lowest("blkio.throttle.read_iops_device", "riops="),
        bytes_per_second: lowest("blkio.throttle.read_bps_device", "rbps="),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lowest_cap_on_the_device_counts_in_either_version() {
        let mounts = tempfile::tempdir().unwrap();
        for (file, text) in [
            ("pod/io.max", "8:16 rbps=5 wbps=max riops=5\n8:1 rbps=max wbps=7 riops=200\n"),
            ("pod/faro/io.max", "8:1 rbps=1000 wbps=max riops=3000 wiops=max\n"),
            ("blkio/faro/blkio.throttle.read_iops_device", "8:16 5\n8:1 70\n"),
        ] {
            let path = mounts.path().join(file);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        let caps = |groups| {
            let caps = lowest_caps(groups, mounts.path(), "8:1");
            (caps.reads_per_second, caps.bytes_per_second)
        };
        assert_eq!(caps("0::/pod/faro\n"), (Some(200), Some(1000)));
        assert_eq!(caps("7:blkio:/faro\n4:memory:/pod\n0::/\n"), (Some(70), None));
        assert_eq!(caps("0::/\n"), (None, None));
    }
}
