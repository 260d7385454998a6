//! Log lines on standard error.

use std::io::{self, IsTerminal};

use clap::{Args, ValueEnum};
use tracing::level_filters::LevelFilter;

#[derive(Args)]
#[command(next_help_heading = "Logging")]
pub struct LogArgs {
    /// The least severe level to log: off, error, warn, info, debug or trace
    #[arg(long, global = true, env = "FARO_LOG", value_name = "LEVEL", default_value = "info")]
    log_level: LevelFilter,
    /// The form of each log line
    #[arg(long, global = true, env = "FARO_LOG_FORMAT", value_name = "FORMAT", ignore_case = true)]
    #[arg(default_value = "plain")]
    log_format: Format,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Plain,
    Json,
}

impl LogArgs {
    pub fn install(&self) {
        let lines = tracing_subscriber::fmt()
            .with_max_level(self.log_level)
            .with_target(false)
            .with_writer(io::stderr)
            // Reporting a failed write to standard error, on standard error, would panic.
            .log_internal_errors(false);
        match self.log_format {
            Format::Plain => lines.with_ansi(io::stderr().is_terminal()).init(),
            Format::Json => lines.json().flatten_event(true).init(),
        }
    }
}
