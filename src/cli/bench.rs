//! `faro bench`: flags in, reports out.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::{Args, Subcommand};
use nix::unistd::{AccessFlags, access};
use tokio::signal::unix::{SignalKind, signal};

use super::{ConfArgs, Outcome, block_on};
use crate::bench::svg::Plot;
use crate::bench::{Bench, Error, Report, hdr_log};
use crate::metrics::process::raise_descriptor_limit;

#[derive(Args)]
#[command(args_conflicts_with_subcommands = true, disable_help_subcommand = true)]
pub struct BenchArgs {
    #[command(subcommand)]
    command: Option<BenchCommand>,
    #[command(flatten)]
    bench: Bench,
    #[command(flatten)]
    output: OutputArgs,
    #[command(flatten)]
    conf: ConfArgs,
}

#[derive(Subcommand)]
enum BenchCommand {
    /// Overlay the latencies of several runs in one SVG
    Plot {
        /// Files from --hdr-log. Each curve is named after its file
        #[arg(value_name = "LOG", required = true)]
        logs: Vec<PathBuf>,
        /// The SVG to write
        #[arg(long, short, value_name = "FILE")]
        output: PathBuf,
    },
}

pub fn run(args: BenchArgs) -> Outcome {
    if let Some(BenchCommand::Plot { logs, output }) = &args.command {
        return plot(logs, output);
    }
    let conf = args.conf.load_and_warn()?;
    args.output.check()?;
    raise_descriptor_limit();

    block_on(async {
        let mut interrupt = signal(SignalKind::interrupt())?;
        let mut terminate = signal(SignalKind::terminate())?;
        let mut hang_up = signal(SignalKind::hangup())?;
        let signal = tokio::select! {
            biased;
            _ = interrupt.recv() => libc::SIGINT,
            _ = terminate.recv() => libc::SIGTERM,
            _ = hang_up.recv() => libc::SIGHUP,
            report = args.bench.run(&conf, args.conf.flags()) => return args.output.write(report?),
        };
        Ok(ExitCode::from(128 + signal as u8))
    })
}

#[derive(Args)]
#[command(next_help_heading = "Output")]
struct OutputArgs {
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
    /// Write the latencies in HdrHistogram's log format
    #[arg(long, value_name = "FILE")]
    hdr_log: Option<PathBuf>,
    /// Plot the latencies by percentile
    #[arg(long, value_name = "FILE")]
    svg: Option<PathBuf>,
}

impl OutputArgs {
    /// Spares the user a whole run whose result cannot be saved.
    fn check(&self) -> Result<(), String> {
        for path in self.hdr_log.iter().chain(&self.svg) {
            let dir = path.parent().filter(|dir| *dir != Path::new("")).unwrap_or(Path::new("."));
            access(if path.exists() { path.as_path() } else { dir }, AccessFlags::W_OK)
                .map_err(|errno| cannot_write(path, errno.into()))?;
        }
        Ok(())
    }

    fn write(&self, report: Report) -> Outcome {
        let text = match self.json {
            true => serde_json::to_string_pretty(&report)? + "\n",
            false => report.to_string(),
        };
        let printed = std::io::stdout().write_all(text.as_bytes());
        if let Some(path) = &self.hdr_log {
            write_file(path, report.log.to_file(report.started))?;
        }
        if let Some(path) = &self.svg {
            write_file(path, Plot::new(&[(report.target, report.histogram)]).to_string())?;
        }
        printed.map_err(|error| format!("cannot print the report: {error}"))?;
        Ok(ExitCode::SUCCESS)
    }
}

fn plot(logs: &[PathBuf], output: &Path) -> Outcome {
    let name = |log: &Path| log.file_stem().unwrap_or_default().to_string_lossy().into_owned();
    let runs = logs.iter().map(|log| Ok((name(log), hdr_log::read(log)?)));
    write_file(output, Plot::new(&runs.collect::<Result<Vec<_>, Error>>()?).to_string())?;
    Ok(ExitCode::SUCCESS)
}

fn write_file(path: &Path, contents: impl AsRef<[u8]>) -> Result<(), String> {
    std::fs::write(path, contents).map_err(|error| cannot_write(path, error))
}

fn cannot_write(path: &Path, error: std::io::Error) -> String {
    format!("cannot write {}: {error}", path.display())
}
