//! How a subcommand runs and ends.

use std::process::ExitCode;

/// An error is printed on one line, so its message must hold its cause.
pub type Outcome = Result<ExitCode, Box<dyn std::error::Error + Send + Sync>>;

/// Runs a subcommand's future on a plain, single-threaded tokio runtime.
pub fn block_on(command: impl Future<Output = Outcome>) -> Outcome {
    let runtime = crate::daemon::runtime()?;
    let outcome = runtime.block_on(command);
    // Dropping the runtime would wait for any blocking call that is stuck on a disk.
    runtime.shutdown_background();
    outcome
}
