//! `faro bench`: flags in, reports out.

mod output;
mod values;
mod workload;

use std::path::PathBuf;
use std::process::{Command, ExitCode};
use std::time::Duration;

use clap::{Args, Subcommand};
use nix::sched::CpuSet;
use tokio::signal::unix::{SignalKind, signal};

use self::output::{OutputArgs, plot};
use self::values::{cpu_list, time, up_to};
use self::workload::WorkloadArgs;
use super::{ConfArgs, Outcome, block_on};
use crate::bench::{Bench, Data, Error, Server};
use crate::client::Client;
use crate::limits::DISKS_MAX;
use crate::metrics::process::raise_descriptor_limit;
use crate::shuffle::merge::{IMPLEMENTATION_KEY, MERGING_IMPLEMENTATION};

#[derive(Args)]
#[command(args_conflicts_with_subcommands = true, disable_help_subcommand = true)]
pub struct BenchArgs {
    #[command(subcommand)]
    command: Option<BenchCommand>,
    #[command(flatten)]
    workload: WorkloadArgs,
    #[command(flatten)]
    data: DataArgs,
    #[command(flatten)]
    server: ServerArgs,
    #[command(flatten)]
    client: ClientArgs,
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

#[derive(Args)]
#[command(next_help_heading = "Data set")]
struct DataArgs {
    /// Where to write it: for a running server, under its local directories. May be repeated
    /// [default: the temp directory]
    #[arg(long, value_name = "DIR")]
    local_dir: Vec<PathBuf>,
    /// Spread it over this many directories, which the bench's own server takes for disks
    /// [default: one for each --local-dir]
    #[arg(long, value_name = "N", conflicts_with_all = ["server", "data_set"])]
    #[arg(value_parser = up_to(DISKS_MAX as u64))]
    disks: Option<u64>,
    /// Leave it there after a successful run, and print where
    #[arg(long)]
    keep: bool,
    /// Use one that was kept, by its path on the server's host. Give the same sizes and counts
    #[arg(long, value_name = "DIR", conflicts_with_all = ["local_dir", "keep"])]
    data_set: Vec<PathBuf>,
}

#[derive(Args)]
#[command(next_help_heading = "Server")]
struct ServerArgs {
    /// Drive a running service, faro or Spark's own, instead of starting a faro
    #[arg(long, value_name = "HOST:PORT", conflicts_with_all = ["io", "transfer", "threads", "server_cpus"])]
    server: Option<String>,
    /// Its process id on this host, to report its CPU and memory
    #[arg(long, value_name = "PID", requires = "server")]
    #[arg(value_parser = clap::value_parser!(i32).range(1..))]
    server_pid: Option<i32>,
    /// Passed to faro serve
    #[arg(long, value_parser = ["auto", "uring", "epoll"], ignore_case = true)]
    io: Option<String>,
    /// Passed to faro serve
    #[arg(long, value_parser = ["auto", "splice", "copy"], ignore_case = true)]
    transfer: Option<String>,
    /// Passed to faro serve
    #[arg(long, value_name = "N")]
    threads: Option<String>,
    /// Run the server on these CPUs, such as 0 or 0-3,8
    #[arg(long, value_name = "LIST", value_parser = cpu_list)]
    server_cpus: Option<CpuSet>,
}

#[derive(Args)]
#[command(next_help_heading = "Client")]
struct ClientArgs {
    /// The application to speak for
    #[arg(long, value_name = "ID", default_value = "faro-bench")]
    app: String,
    /// Threads that share the connections
    #[arg(long, value_name = "N", default_value = "1", value_parser = up_to(CpuSet::count() as u64))]
    client_threads: u64,
    /// Run those threads on these CPUs
    #[arg(long, value_name = "LIST", value_parser = cpu_list)]
    client_cpus: Option<CpuSet>,
    /// How long the server may stay silent
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = time)]
    timeout: Duration,
    /// Retries of a fetch whose connection fails. Without any, that ends the run
    #[arg(long, value_name = "N", default_value = "0")]
    retries: u32,
}

pub fn run(args: BenchArgs) -> Outcome {
    if let Some(BenchCommand::Plot { logs, output }) = &args.command {
        return plot(logs, output);
    }
    let conf = args.conf.load_and_warn()?;
    let ClientArgs { app, client_threads, client_cpus, timeout, retries } = args.client;
    let workload = args.workload.resolve()?;
    let reader_rate = workload.reader_bytes_per_second;
    let client = |address: &str| {
        let builder =
            Client::builder(address, &app).connections(1).read_bytes_per_second(reader_rate);
        builder.timeout(timeout).max_retries(retries).build_from(&conf)
    };
    let bench = Bench {
        server: args.server.resolve(&args.conf, workload.push)?,
        workload,
        data: args.data.resolve()?,
        client_threads: client_threads as usize,
        client_cpus,
        client: &client,
    };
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
            report = bench.run() => return args.output.write(report?),
        };
        Ok(ExitCode::from(128 + signal as u8))
    })
}

impl DataArgs {
    fn resolve(self) -> Result<Data, Error> {
        let Self { mut local_dir, disks, keep, data_set } = self;
        if !data_set.is_empty() {
            return Ok(Data::Kept(data_set));
        }
        if local_dir.is_empty() {
            local_dir.push(std::env::temp_dir());
        }
        let disks = disks.map_or(local_dir.len(), |count| count as usize);
        if disks < local_dir.len() {
            return Err("--disks must be at least the number of --local-dir".into());
        }
        Ok(Data::New { roots: local_dir.into_iter().cycle().take(disks).collect(), keep })
    }
}

impl ServerArgs {
    fn resolve(self, conf: &ConfArgs, merges: bool) -> Result<Server, Error> {
        if let Some(address) = self.server {
            return Ok(Server::Running { address, pid: self.server_pid });
        }
        let mut command = Box::new(Command::new(std::env::current_exe()?));
        command.arg("serve");
        for (flag, value) in
            [("io", self.io), ("transfer", self.transfer), ("threads", self.threads)]
        {
            command.args(value.map(|value| format!("--{flag}={}", value.to_lowercase())));
        }
        command
            .args(merges.then(|| format!("--conf={IMPLEMENTATION_KEY}={MERGING_IMPLEMENTATION}")));
        if let Some(path) = &conf.properties_file {
            command.arg("--properties-file").arg(path);
        }
        command.args(conf.conf.iter().map(|(key, value)| format!("--conf={key}={value}")));
        Ok(Server::Own { command, cpus: self.server_cpus })
    }
}
