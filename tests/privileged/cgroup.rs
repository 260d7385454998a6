//! A control group of a test's own, of either version.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use crate::support::Launcher;

pub struct ControlGroup(PathBuf);

impl ControlGroup {
    pub fn one_cpu() -> Self {
        Self::new("cpu", ("cpu.cfs_quota_us", "100000"), ("cpu.max", "100000 100000"))
    }

    pub fn memory(bytes: u64) -> Self {
        let bytes = &bytes.to_string();
        Self::new("memory", ("memory.limit_in_bytes", bytes), ("memory.max", bytes))
    }

    fn new(controller: &str, in_v1: (&str, &str), in_v2: (&str, &str)) -> Self {
        let mounts = Path::new("/sys/fs/cgroup");
        let (parent, (file, limit)) = match mounts.join("cgroup.controllers").exists() {
            true => (mounts.into(), in_v2),
            false => (mounts.join(controller), in_v1),
        };
        static MADE: AtomicU32 = AtomicU32::new(0);
        let name = format!("faro-test-{}-{}", std::process::id(), MADE.fetch_add(1, Relaxed));
        let group = Self(parent.join(name));
        fs::create_dir(&group.0).unwrap();
        fs::write(group.0.join(file), limit).unwrap();
        group
    }

    pub fn confine(&self, launcher: Launcher) -> Launcher {
        let join = r#"echo $$ >"$0/cgroup.procs" && exec "$@""#;
        launcher.through(["sh", "-c", join]).through([&self.0])
    }
}

impl Drop for ControlGroup {
    fn drop(&mut self) {
        let _ = fs::remove_dir(&self.0);
    }
}
