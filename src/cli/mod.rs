//! The `faro` command: a file per subcommand.

mod apps;
mod args;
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
mod outcome;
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
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use self::args::{ConfArgs, ControlArgs};
use self::outcome::{Outcome, block_on};
use crate::metrics::printable;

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
    Status(cluster::ViewArgs),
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
            Self::Completions { shell } => manual::completions(shell, Cli::command()),
            Self::Man => manual::man(Cli::command()),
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
        let _ = writeln!(std::io::stderr(), "faro: {}", printable(&error.to_string()));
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
    let line = printable(&line.replace(" tip: ", "; "));
    let _ = writeln!(std::io::stderr(), "faro: {line} (see --help)");
    ExitCode::from(2)
}
