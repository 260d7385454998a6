//! The kernel and its limits.

use nix::sys::resource::{Resource, getrlimit};
use nix::sys::utsname::uname;

use super::Check;
use crate::engine::{Io, probe_uring};
use crate::fetch::pool::PAGE_BYTES;
use crate::limits::{BATCH_BYTES_MAX, Descriptors, MemoryPlan, PIPES_MAX};
use crate::operator::reports::NodeReport;

/// Every executor of every application may connect, so a cluster of some size brings this many.
const CONNECTIONS_WANTED: usize = 10_000;
/// Linux's own default since 5.4.
const BACKLOG_WANTED: u64 = 4096;

fn sysctl(name: &str) -> Option<u64> {
    let path = format!("/proc/sys/{}", name.replace('.', "/"));
    std::fs::read_to_string(path).ok()?.trim().parse().ok()
}

pub fn kernel() -> Check {
    let release = uname().map(|name| name.release().to_string_lossy().into_owned());
    judge_kernel(&release.unwrap_or_default())
}

fn judge_kernel(release: &str) -> Check {
    let mut numbers = release.split(|c: char| !c.is_ascii_digit()).map(str::parse::<u32>);
    match (numbers.next(), numbers.next()) {
        (Some(Ok(major)), Some(Ok(minor))) if (major, minor) < (5, 7) => Check::warn(
            "kernel",
            format_args!("Linux {release} has no splice in io_uring, so faro uses epoll"),
            "nothing is needed; Linux 5.6 or later has it",
        ),
        _ => Check::ok("kernel", format_args!("Linux {release}")),
    }
}

pub fn io_uring(io: Io) -> Check {
    const NAME: &str = "io_uring";
    let allow = match sysctl("kernel.io_uring_disabled") {
        Some(1..) => "sysctl -w kernel.io_uring_disabled=0",
        _ => "allow the io_uring calls in the container's or the unit's seccomp profile",
    };
    match (io, (io != Io::Epoll).then(probe_uring)) {
        (_, None) => Check::ok(NAME, "not wanted: --io is epoll"),
        (_, Some(Ok(()))) => Check::ok(NAME, "a ring can be created"),
        (Io::Uring, Some(Err(error))) => {
            Check::fail(NAME, error, format_args!("use --io auto, or {allow}"))
        }
        (_, Some(Err(error))) => {
            Check::warn(NAME, error, format_args!("faro serves through epoll; for a ring, {allow}"))
        }
    }
}

pub fn pipes() -> Check {
    judge_pipes(sysctl("fs.pipe-max-size"), sysctl("fs.pipe-user-pages-soft"), *PAGE_BYTES)
}

/// Root is exempt from both limits, but may be checking for another user.
fn judge_pipes(size_max: Option<u64>, pages_max: Option<u64>, page_bytes: u64) -> Check {
    const NAME: &str = "pipes";
    let size = BATCH_BYTES_MAX as u64;
    let pages = PIPES_MAX as u64 * size / page_bytes;
    if let Some(bytes) = size_max.filter(|bytes| *bytes < size) {
        let found = format!("a pipe may hold only {bytes} bytes, so batches are small or copied");
        Check::warn(NAME, found, format_args!("sysctl -w fs.pipe-max-size={size}"))
    } else if let Some(allowed) = pages_max.filter(|allowed| (1..pages).contains(allowed)) {
        let found = format!("a user's pipes may hold only {allowed} pages, so blocks get copied");
        Check::warn(NAME, found, format_args!("sysctl -w fs.pipe-user-pages-soft={}", 2 * pages))
    } else {
        Check::ok(NAME, format_args!("the limits allow {PIPES_MAX} pipes of {} MiB", size >> 20))
    }
}

pub fn descriptors(running: Option<&NodeReport>, loops: usize) -> Check {
    // faro raises its soft limit to the hard one.
    let own = || getrlimit(Resource::RLIMIT_NOFILE).map_or(0, |(_, hard)| hard);
    let limit = running.map_or_else(own, |report| report.descriptors_max);
    let connections =
        Descriptors::within(limit as usize, loops, &MemoryPlan::within(u64::MAX, 0)).connections;
    let found = format!("a limit of {limit} open files allows {connections} connections");
    if connections >= CONNECTIONS_WANTED {
        return Check::ok("descriptors", found);
    }
    let fix = "set LimitNOFILE=524288 in the unit, or raise the hard limit of ulimit -n";
    Check::warn("descriptors", found, fix)
}

pub fn backlog() -> Check {
    match sysctl("net.core.somaxconn") {
        Some(max) if max < BACKLOG_WANTED => Check::warn(
            "backlog",
            format_args!("only {max} connections can wait to be accepted"),
            format_args!("sysctl -w net.core.somaxconn={BACKLOG_WANTED}"),
        ),
        Some(max) => Check::ok("backlog", format_args!("{max} connections can wait")),
        None => Check::ok("backlog", "this host does not show its limit"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn old_kernels_and_small_pipes_get_a_fix() {
        let has_fix = |release| judge_kernel(release).fix.is_some();
        let releases = ["4.18.0-553.el8.x86_64", "5.4.0", "5.15.0-91-generic", "6.1", "odd"];
        assert_eq!(releases.map(has_fix), [true, true, false, false, false]);

        let fix = |size, pages| judge_pipes(Some(size), Some(pages), 4096).fix;
        assert_eq!((fix(1 << 20, 16_384), fix(1 << 20, 0)), (None, None));
        assert!(fix(65_536, 16_384).unwrap().ends_with("fs.pipe-max-size=1048576"));
        assert!(fix(1 << 20, 1024).unwrap().contains("fs.pipe-user-pages-soft"));
    }
}
