//! Log lines on standard error.

mod backlog;
mod repeats;

use std::io::{self, IsTerminal};

use clap::{Args, ValueEnum};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;

use self::backlog::BACKLOG;
use self::repeats::{REPEATS, RateLimit};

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
    pub fn install(&self) -> io::Result<Log> {
        std::thread::Builder::new().name("faro-log".into()).spawn(|| BACKLOG.write_forever())?;
        let lines = tracing_subscriber::fmt()
            .with_max_level(self.log_level)
            .with_target(false)
            .with_writer(|| &BACKLOG);
        match self.log_format {
            Format::Plain => {
                lines.with_ansi(io::stderr().is_terminal()).finish().with(RateLimit).init();
            }
            Format::Json => lines.json().flatten_event(true).finish().with(RateLimit).init(),
        }
        Ok(Log)
    }
}

/// Dropping it writes out the lines that are still waiting.
pub struct Log;

impl Drop for Log {
    fn drop(&mut self) {
        REPEATS.summarize();
        BACKLOG.flush();
    }
}
