//! What every part of the bench needs.

use std::io;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use nix::sched::{CpuSet, sched_setaffinity};
use nix::unistd::Pid;

/// Nothing recovers from an error here, so it is only a line for the user.
pub type Error = Box<dyn std::error::Error + Send + Sync>;

pub type Result<T, E = Error> = std::result::Result<T, E>;
pub type Histogram = hdrhistogram::Histogram<u64>;

/// Drawn only on a terminal, and gone when dropped.
pub fn progress_bar(name: &str, len: u64, detail: &str) -> ProgressBar {
    let template = format!("{name:<11} {{bar:24}} {{percent:>3}}%  {detail}");
    let style = ProgressStyle::with_template(&template).expect("the templates are fixed");
    ProgressBar::new(len).with_style(style).with_finish(ProgressFinish::AndClear)
}

/// Confines the calling thread, and whatever it starts from now on.
pub fn pin_thread(cpus: Option<CpuSet>) -> io::Result<()> {
    let Some(cpus) = cpus else { return Ok(()) };
    sched_setaffinity(Pid::from_raw(0), &cpus)
        .map_err(|_| io::Error::other("none of the CPUs that were asked for is available"))
}

/// Latencies in nanoseconds, to three significant digits, growing to fit any value.
pub fn new_histogram() -> Histogram {
    Histogram::new(3).expect("three digits are within the library's range")
}
