//! What a process on this host has used.

use std::time::Duration;

use nix::sched::{CpuSet, sched_getaffinity};
use nix::time::{ClockId, clock_getcpuclockid};
use nix::unistd::Pid;

use super::Result;
use crate::metrics::process::number_in;

pub struct Process {
    pid: Pid,
    clock: ClockId,
}

#[derive(Clone, Copy, Default)]
pub struct Usage {
    /// User and system time of all threads: io_uring's workers too, and those that have exited.
    pub cpu: Duration,
    /// Known only for a process of the same user.
    pub disk_read_bytes: Option<u64>,
}

impl Process {
    pub fn open(pid: i32) -> Result<Self> {
        let pid = Pid::from_raw(pid);
        let process = Self { pid, clock: clock_getcpuclockid(pid).map_err(|_| not_running(pid))? };
        // A clock's id drops the high bits of the pid, so it may be that of another process.
        process.resident_bytes().map(|_| process)
    }

    pub fn usage(&self) -> Result<Usage> {
        let cpu = self.clock.now().map_err(|_| not_running(self.pid))?.into();
        Ok(Usage { cpu, disk_read_bytes: self.number("io", "read_bytes:") })
    }

    /// The CPUs that it may run on.
    pub fn cpus(&self) -> Option<CpuSet> {
        sched_getaffinity(self.pid).ok()
    }

    pub fn resident_bytes(&self) -> Result<u64> {
        Ok(self.number("status", "VmRSS:").ok_or_else(|| not_running(self.pid))? << 10)
    }

    fn number(&self, file: &str, label: &str) -> Option<u64> {
        number_in(&format!("/proc/{}/{file}", self.pid), label)
    }
}

impl Usage {
    pub fn add_between(&mut self, before: Self, after: Self) {
        self.cpu += after.cpu.saturating_sub(before.cpu);
        let read = after.disk_read_bytes.zip(before.disk_read_bytes);
        let so_far = self.disk_read_bytes.unwrap_or(0);
        self.disk_read_bytes = read.map(|(after, before)| so_far + after.saturating_sub(before));
    }
}

fn not_running(pid: Pid) -> String {
    format!("the server's process, {pid}, is not running on this host")
}
