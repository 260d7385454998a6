//! What the tests share: the real binary on free ports, Spark's files, and a raw connection.

mod clock;
mod launcher;
mod outputs;
mod process;
mod raw;

use std::net::SocketAddr;
use std::process::Command;
use std::time::{Duration, Instant};

pub use clock::Clock;
use faro::internals::shuffle::{RegisterError, Shuffle};
use faro::internals::state::Change;
use faro::internals::wire::RegisterExecutor;
pub use launcher::{Launcher, NOBODY, faro_command};
pub use nix::sys::signal::Signal;
pub use outputs::{ExecutorDirs, LEN_FOR_EACH_PATH, Outputs, random_bytes};
pub use process::{Faro, Process};
use proptest::test_runner::{Config, RngSeed};
pub use raw::RawConnection;
use socket2::{Domain, Socket, Type};

/// Longer than anything should take, even on a machine that is very busy.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Polls until `check` gives a value.
#[track_caller]
pub fn wait_for<T>(what: &str, mut check: impl FnMut() -> Option<T>) -> T {
    let (deadline, mut pause) = (Instant::now() + PATIENCE, Duration::from_millis(1));
    loop {
        if let Some(value) = check() {
            return value;
        }
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        std::thread::sleep(pause);
        pause = (2 * pause).min(Duration::from_millis(10));
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut check: impl FnMut() -> bool) {
    wait_for(what, || check().then_some(()));
}

/// For cases that spend their time waiting, each with a faro of its own.
pub fn side_by_side<T: Send>(cases: impl IntoIterator<Item = T>, test: impl Fn(T) + Sync) {
    let test = &test;
    std::thread::scope(|scope| {
        cases.into_iter().for_each(|case| _ = scope.spawn(move || test(case)))
    });
}

/// Whether this host has IPv6. If not, it says so past the test harness's capture of output.
pub fn has_ipv6_or_skips(what: &str) -> bool {
    let has_it = std::net::TcpListener::bind("[::1]:0").is_ok();
    if !has_it {
        let line = format!("SKIPPED, as this host has no IPv6: {what}\n");
        std::io::Write::write_all(&mut std::io::stderr(), line.as_bytes()).unwrap();
    }
    has_it
}

/// Does for a registration what a commit would, without a store. Returns the changes.
pub fn register(shuffle: &Shuffle, r: &RegisterExecutor) -> Result<Vec<Change>, RegisterError> {
    let changes = shuffle.admit(r, false)?;
    changes.iter().try_for_each(|change| shuffle.apply(change, false)).map(|()| changes)
}

/// Settings for a property test that tries the same cases in every run.
pub fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(7337), failure_persistence: None, ..Config::default() }
}

/// An address that refuses connections for as long as the socket is kept.
pub fn refusing_address() -> (Socket, SocketAddr) {
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
    socket.bind(&SocketAddr::from(([127, 0, 0, 1], 0)).into()).unwrap();
    let address = socket.local_addr().unwrap().as_socket().unwrap();
    (socket, address)
}

/// Runs a command that must fail cleanly with one line, and returns the line.
#[track_caller]
pub fn error_line(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let error = String::from_utf8(output.stderr).unwrap();
    assert!(matches!(output.status.code(), Some(1 | 2)), "{}: {error}", output.status);
    assert!(error.starts_with("faro: ") && error.lines().count() == 1, "{error}");
    error
}
