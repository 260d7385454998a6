//! The clock of the rules that wait for time. This repository's tests can put it forward.

use std::ffi::OsString;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

/// The clock is ahead by a millisecond for each byte of this file.
static SKIPPED: LazyLock<Option<OsString>> =
    LazyLock::new(|| std::env::var_os("FARO_CLOCK").filter(|_| cfg!(feature = "internals")));

pub fn now() -> Instant {
    let file = SKIPPED.as_ref().and_then(|path| std::fs::metadata(path).ok());
    Instant::now() + Duration::from_millis(file.map_or(0, |file| file.len()))
}

pub async fn sleep(time: Duration) {
    let (start, step) = (now(), if SKIPPED.is_some() { Duration::from_millis(10) } else { time });
    while now() - start < time {
        tokio::time::sleep(step).await;
    }
}
