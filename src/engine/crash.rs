//! Lets this repository's tests end the process between any two steps of an evacuation.

/// Kills the process at the call whose number `FARO_CRASH_AT_STEP` gives.
#[cfg(feature = "internals")]
pub fn crash_point() {
    use std::sync::LazyLock;
    use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

    static LAST: LazyLock<Option<u64>> =
        LazyLock::new(|| std::env::var("FARO_CRASH_AT_STEP").ok()?.parse().ok());
    static PASSED: AtomicU64 = AtomicU64::new(0);
    if LAST.is_some_and(|last| PASSED.fetch_add(1, SeqCst) == last) {
        let _ = nix::sys::signal::raise(nix::sys::signal::Signal::SIGKILL);
    }
}

#[cfg(not(feature = "internals"))]
pub fn crash_point() {}
