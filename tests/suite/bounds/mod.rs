//! Crowds, greedy and vanishing peers, and scarce resources: faro stays bounded and recovers.

mod admin;
mod descriptors;
mod memory;
mod peers;
mod shares;
mod tenants;

use std::fs;
use std::net::TcpStream;
use std::time::Duration;

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use socket2::SockRef;

use crate::support::{Faro, wait_until};

/// For the test's own ends of many connections.
fn raise_descriptor_limit() {
    let (_, hard) = getrlimit(Resource::RLIMIT_NOFILE).unwrap();
    setrlimit(Resource::RLIMIT_NOFILE, hard, hard).unwrap();
}

fn reset_on_drop(socket: &TcpStream) {
    SockRef::from(socket).set_linger(Some(Duration::ZERO)).unwrap();
}

fn resident_bytes(faro: &Faro) -> u64 {
    faro.proc_status("VmRSS") << 10
}

/// Waits until no batch is held, and the sweeps have closed every pipe and every file, apart from one
/// for each reply that has begun.
#[track_caller]
fn wait_for_release(faro: &Faro, replies: usize) {
    for gauge in ["faro_pipes_in_use", "faro_buffer_bytes"] {
        faro.wait_for_metric(gauge, 0.0);
    }
    wait_until("files to close", || faro.metric("faro_open_files") <= replies as f64);
    // Whatever started the tests may have left pipes open, which faro inherits.
    let own = fs::read_dir("/proc/self/fd").unwrap().flatten();
    let inherited: Vec<_> = own.filter_map(|entry| fs::read_link(entry.path()).ok()).collect();
    let count = |kind: &str| {
        let is_own =
            |target: &&String| target.contains(kind) && !inherited.contains(&target.into());
        faro.descriptors().iter().filter(is_own).count()
    };
    wait_until("files and pipes to close", || count("pipe:") == 0 && count("blockmgr") <= replies);
}
