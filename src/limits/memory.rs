//! How much memory the process has.

use std::fs;
use std::path::Path;

/// The memory that this process can use, page cache included: the lowest limit of its control group
/// and that group's ancestors, or the host's memory if that is less. Reads `/proc` and `/sys`.
pub fn memory_limit_bytes() -> u64 {
    let host = nix::sys::sysinfo::sysinfo().map_or(u64::MAX, |host| host.ram_total());
    let groups = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    cgroup_limit(&groups, Path::new("/sys/fs/cgroup")).map_or(host, |limit| limit.min(host))
}

/// A container may see its own group at the mount itself, and none of the path that `groups` gives.
/// The walk through the ancestors ends there, so it finds that limit too.
fn cgroup_limit(groups: &str, mounts: &Path) -> Option<u64> {
    let limit = |line: &str| {
        let (controllers, group) = line.split_once(':')?.1.split_once(":/")?;
        let (mount, files) = match controllers {
            "" => (mounts.into(), &["memory.max", "memory.high"][..]),
            "memory" => (mounts.join("memory"), &["memory.limit_in_bytes"][..]),
            _ => return None,
        };
        let dirs = Path::new(group).ancestors().map(|group| mount.join(group));
        let paths = dirs.flat_map(|dir| files.iter().map(move |file| dir.join(file)));
        // Version 2 writes "max" for no limit.
        paths.filter_map(|path| fs::read_to_string(path).ok()?.trim().parse().ok()).min()
    };
    groups.lines().filter_map(limit).min()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn limit_with(groups: &str, files: &[(&str, &str)]) -> Option<u64> {
        let mounts = tempfile::tempdir().unwrap();
        for (path, text) in files {
            let path = mounts.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        cgroup_limit(groups, mounts.path())
    }

    #[test]
    fn the_lowest_limit_on_the_way_up_counts() {
        let v2 = [("a/b/memory.max", "max\n"), ("a/memory.max", "700\n"), ("c/memory.max", "1\n")];
        assert_eq!(limit_with("0::/a/b\n", &v2), Some(700));
        assert_eq!(limit_with("0::/a\n", &[v2[1], ("a/memory.high", "600\n")]), Some(600));
        assert_eq!(limit_with("0::/a/b\n", &v2[..1]), None);

        let v1 = [
            ("memory/a/b/memory.limit_in_bytes", "9223372036854771712\n"),
            ("memory/a/memory.limit_in_bytes", "500\n"),
        ];
        assert_eq!(limit_with("5:cpu,cpuacct:/c\n4:memory:/a/b\n0::/\n", &v1), Some(500));
    }

    #[test]
    fn a_container_finds_its_limit_at_the_mount() {
        assert_eq!(limit_with("0::/\n", &[("memory.max", "300\n")]), Some(300));
        let v1 = [("memory/memory.limit_in_bytes", "200\n")];
        assert_eq!(limit_with("4:memory:/docker/0123\n", &v1), Some(200));
    }
}
