//! A host that blocks io_uring, as Docker's and containerd's default profiles do.

use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};

use super::{APP, EXECUTOR};
use crate::support::{Launcher, random_bytes};

/// Runs `start` on a thread whose filter, inherited by its children, fails `io_uring_setup`.
fn without_io_uring<T: Send>(errno: i32, start: impl FnOnce() -> T + Send) -> T {
    let calls = [(libc::SYS_io_uring_setup, Vec::new())].into();
    let architecture = std::env::consts::ARCH.try_into().unwrap();
    let on_match = SeccompAction::Errno(errno as u32);
    let filter = SeccompFilter::new(calls, SeccompAction::Allow, on_match, architecture).unwrap();
    let filter = BpfProgram::try_from(filter).unwrap();
    let filtered = || seccompiler::apply_filter(&filter).map(|()| start()).unwrap();
    std::thread::scope(|scope| scope.spawn(filtered).join().unwrap())
}

#[test]
fn auto_falls_back_says_why_and_serves() {
    for (errno, cause) in [(libc::EPERM, "not permitted"), (libc::ENOSYS, "not implemented")] {
        let faro = without_io_uring(errno, || Launcher::default().args(["--io", "auto"]).start());
        let choice = faro.wait_for_log("using epoll");
        assert!(choice.contains(cause), "{choice}");

        let executor = faro.executor(APP, EXECUTOR);
        let blocks = [100, 100_000, 3_000_000].map(|len| random_bytes(len as u64, len));
        executor.write_map(0, 0, &blocks);
        for (reduce_id, block) in (0..).zip(blocks) {
            assert!(faro.connect().fetch(&executor.blocks(0, 0, [reduce_id])).unwrap() == [block]);
        }
        assert!(faro.metric(r#"faro_served_bytes_total{path="splice"}"#) > 0.0);
        assert!(!faro.descriptors().iter().any(|target| target.contains("io_uring")));
    }
}

#[test]
fn uring_exits_with_the_cause() {
    let log =
        without_io_uring(libc::EPERM, || Launcher::default().args(["--io", "uring"]).refusal());
    assert!(log.contains("io_uring") && log.contains("not permitted"), "{log}");
    assert!(log.contains("seccomp"), "{log}");
}
