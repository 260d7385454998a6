//! The `faro` command: a file per subcommand.

mod apps;
mod bench;
mod cluster;
mod decommission;
mod doctor;
mod drain;
mod evacuate;
mod fence;
mod fetch;
mod logging;
mod manual;
mod output;
mod register;
mod remote;
mod serve;
mod shuffles;
mod status;
mod top;
mod why;
mod yarn;

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Args, Parser, Subcommand};
use serde::de::DeserializeOwned;

use crate::conf::{ConfError, SparkConf};
use crate::metrics::printable as one_line;
use crate::operator::control::{self, ControlError, Request};

/// How a subcommand ends. An error is printed on one line, so its message must hold its cause.
type Outcome = Result<ExitCode, Box<dyn std::error::Error + Send + Sync>>;

const EXIT_STATUS: &str = "faro exits with 0 on success, 1 on a failure and 2 on wrong usage. With \
    3 the command worked and its answer is no: status, doctor or why found a problem, a node did \
    not answer, apps could not count a disk, drain cut a stream, decommission ran out of time, or \
    evacuate left something.";

/// A replacement for Apache Spark's External Shuffle Service
#[derive(Parser)]
#[command(name = "faro", version, after_help = EXIT_STATUS)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    log: logging::LogArgs,
}

#[derive(Subcommand)]
enum Command {
    /// Run the shuffle service
    Serve(Box<serve::ServeArgs>),
    /// Show the running faro, or many, at a glance, and whatever needs attention
    Status(status::StatusArgs),
    /// Watch the busiest applications and disks, or the slowest of many nodes
    Top(top::TopArgs),
    /// Say which nodes slow an application's fetches, why, and what to do
    Why(why::WhyArgs),
    /// List the applications that have files here, or remove one
    Apps(apps::AppsArgs),
    /// Stop the running faro once its open streams have ended
    Drain(drain::DrainArgs),
    /// Wait until no application has data on this node. It refuses nobody: cordon the node first
    Decommission(decommission::DecommissionArgs),
    /// Move this node's map outputs to other nodes, so that it can go and no map task reruns
    Evacuate(evacuate::EvacuateArgs),
    /// Check this host for faro serve with the same flags, and name each fix
    Doctor(Box<doctor::DoctorArgs>),
    /// Stop waiting for a disk, so that blocks which hang on it fail and Spark recomputes them
    Fence(fence::FenceArgs),
    /// What a YARN NodeManager runs: the health check and the relay
    Yarn(yarn::YarnArgs),
    /// Tell a shuffle service where an executor keeps its files
    Register(register::RegisterArgs),
    /// Fetch blocks from a shuffle service
    Fetch(fetch::FetchArgs),
    /// Measure a shuffle service: throughput, latency, CPU and memory
    Bench(Box<bench::BenchArgs>),
    /// Print the completion script for a shell
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
    /// Print the manual page, in roff
    Man,
}

impl Command {
    fn run(self) -> Outcome {
        match self {
            Self::Serve(args) => serve::run(*args),
            Self::Status(args) => status::run(args),
            Self::Top(args) => top::run(args),
            Self::Why(args) => why::run(args),
            Self::Apps(args) => apps::run(args),
            Self::Drain(args) => drain::run(args),
            Self::Decommission(args) => decommission::run(args),
            Self::Evacuate(args) => evacuate::run(args),
            Self::Doctor(args) => doctor::run(*args),
            Self::Fence(args) => fence::run(args),
            Self::Yarn(args) => yarn::run(args),
            Self::Register(args) => register::run(args),
            Self::Fetch(args) => fetch::run(args),
            Self::Bench(args) => bench::run(*args),
            Self::Completions { shell } => manual::completions(shell),
            Self::Man => manual::man(),
        }
    }
}

/// Runs the `faro` command. It exits with 1 on a failure and with 2 on wrong usage.
pub fn main() -> ExitCode {
    let cli = match Cli::try_parse() {
        Ok(cli) => cli,
        Err(error) => return report_usage(&error),
    };
    let outcome = cli.log.install().map_err(Into::into).and_then(|_log| cli.command.run());
    outcome.unwrap_or_else(|error| {
        let _ = writeln!(std::io::stderr(), "faro: {}", one_line(&error.to_string()));
        ExitCode::FAILURE
    })
}

/// Prints help in full, and a mistake on one line like any other error.
fn report_usage(error: &clap::Error) -> ExitCode {
    let text = error.to_string();
    let Some(mistake) = text.strip_prefix("error: ") else { error.exit() };
    let is_footer = |line: &&str| line.starts_with("Usage:") || line.starts_with("For more");
    let lines = mistake.lines().take_while(|line| !is_footer(line));
    let line = lines.flat_map(str::split_whitespace).collect::<Vec<_>>().join(" ");
    let line = one_line(&line.replace(" tip: ", "; "));
    let _ = writeln!(std::io::stderr(), "faro: {line} (see --help)");
    ExitCode::from(2)
}

/// Runs a subcommand's future on a plain, single-threaded tokio runtime.
fn block_on(command: impl Future<Output = Outcome>) -> Outcome {
    let runtime = crate::daemon::runtime()?;
    let outcome = runtime.block_on(command);
    // Dropping the runtime would wait for any blocking call that is stuck on a disk.
    runtime.shutdown_background();
    outcome
}

/// The flags that pick the running faro whose control socket a command uses.
#[derive(Args)]
struct ControlArgs {
    /// The running faro's state directory [default: where faro serve or the package puts it]
    #[arg(long, global = true, value_name = "DIR")]
    state_dir: Option<PathBuf>,
    /// The port on which it serves Spark [default: 7337, else the packaged service's]
    #[arg(long, global = true, conflicts_with = "state_dir")]
    port: Option<u16>,
}

impl ControlArgs {
    async fn state_dir(&self) -> Result<PathBuf, ControlError> {
        match &self.state_dir {
            Some(dir) => Ok(dir.clone()),
            None => control::find_state_dir(self.port).await,
        }
    }

    async fn ask<T: DeserializeOwned>(&self, request: &Request) -> Result<T, ControlError> {
        control::ask(&self.state_dir().await?, request).await
    }
}

/// The flags that take Spark's own settings.
#[derive(Args, Clone, Default)]
#[command(next_help_heading = "Spark settings")]
pub struct ConfArgs {
    /// A file of Spark settings, such as spark-defaults.conf
    #[arg(long, value_name = "FILE")]
    properties_file: Option<PathBuf>,
    /// A Spark setting; it beats the file. May be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = key_and_value)]
    conf: Vec<(String, String)>,
}

impl ConfArgs {
    pub fn load(&self) -> Result<SparkConf, ConfError> {
        let mut conf = match &self.properties_file {
            Some(path) => SparkConf::from_file(path)?,
            None => SparkConf::default(),
        };
        self.conf.iter().for_each(|(key, value)| conf.set(key, value));
        Ok(conf)
    }

    /// For a client. The service names its near misses when it starts.
    pub fn load_and_warn(&self) -> Result<SparkConf, ConfError> {
        let conf = self.load()?;
        conf.near_misses().for_each(|miss| tracing::warn!("{miss}"));
        Ok(conf)
    }
}

fn key_and_value(text: &str) -> Result<(String, String), &'static str> {
    match text.split_once('=') {
        Some((key, value)) if !key.trim().is_empty() => Ok((key.into(), value.into())),
        _ => Err("write it as KEY=VALUE"),
    }
}
