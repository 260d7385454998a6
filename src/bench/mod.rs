//! `faro bench`: a data set in Spark's layout, a load on it, and reports of what that cost.

mod common;
mod content;
mod data_set;
mod device;
pub mod hdr_log;
mod layout;
mod load;
mod local_dirs;
mod merged;
mod report;
mod server;
pub mod svg;
mod terminal;
pub mod units;
mod usage;
mod values;
mod workload;

use std::ffi::OsString;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use clap::Args;
use nix::sched::CpuSet;
use nix::unistd::Pid;

pub use self::common::Error;
use self::common::{Histogram, Result, new_histogram, pin_thread, progress_bar};
use self::data_set::{DataArgs, DataSet};
use self::layout::Layout;
use self::load::Load;
use self::local_dirs::LocalDirs;
pub use self::report::Report;
use self::report::{Processors, Totals};
use self::server::{OwnServer, ServerArgs};
use self::usage::Process;
use self::values::{cpu_list, time, up_to};
pub use self::workload::{Cache, Sizes, Workload};
use crate::client::Client;
use crate::conf::SparkConf;
use crate::shuffle::merge::{IMPLEMENTATION_KEY, MERGING_IMPLEMENTATION};

#[derive(Args)]
pub struct Bench {
    #[command(flatten)]
    workload: Workload,
    #[command(flatten)]
    data: DataArgs,
    #[command(flatten)]
    server: ServerArgs,
    #[command(flatten)]
    client: ClientArgs,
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

impl Bench {
    /// `flags` give `conf` to the bench's own server. Dropping the future stops that server and
    /// removes the data set.
    pub async fn run(self, conf: &SparkConf, mut flags: Vec<OsString>) -> Result<Report> {
        let ClientArgs { app, client_threads, client_cpus, timeout, retries } = self.client;
        let (workload, client_threads) = (self.workload.resolve()?, client_threads as usize);
        let layout = Arc::new(Layout::new(&workload)?);
        let mut data_set = DataSet::new(self.data, layout, &workload)?;
        if workload.push {
            flags.insert(0, format!("--conf={IMPLEMENTATION_KEY}={MERGING_IMPLEMENTATION}").into());
        }
        let (own_server, address, pid) = match self.server.server {
            Some(address) => (None, address, self.server.server_pid),
            None => {
                let own = OwnServer::start(self.server, &flags, data_set.dirs()).await?;
                let (address, pid) = (own.address.clone(), own.pid());
                (Some(own), address, Some(pid))
            }
        };
        let server_process = pid.map(Process::open).transpose()?;

        // Whatever is wrong with the server shows before the data is written.
        let builder = Client::builder(&address, app).connections(1).timeout(timeout);
        let builder = builder.read_bytes_per_second(workload.reader_bytes_per_second);
        let first = builder.max_retries(retries).build_from(conf)?;
        first.register(data_set.registration()?).await?;
        let load = Load::connect(&workload, &data_set, &first, client_threads, client_cpus).await?;
        drop(first);
        data_set.write().await?;

        let started = SystemTime::now();
        let totals = measure(&workload, &data_set, &load, server_process.as_ref()).await?;
        let describe =
            |own: &OwnServer| format!("faro {} on {}", env!("CARGO_PKG_VERSION"), own.io);
        let server = own_server.as_ref().map_or(address, describe);
        let kept = data_set.keep();
        let processors = Processors {
            server_pid: pid,
            server: server_process.and_then(|process| process.cpus()),
            client: client_cpus.or(Process::open(Pid::this().as_raw())?.cpus()),
            client_threads,
        };
        Ok(Report::new(workload, &data_set, &processors, server, started, totals, kept))
    }
}

/// The warm-up, then the run. A cold run is many passes over the data set, each after an eviction,
/// with the clocks stopped in between. So is a run of pushes, where each pass is read back.
async fn measure(
    workload: &Workload,
    data_set: &DataSet,
    load: &Load,
    server: Option<&Process>,
) -> Result<Totals> {
    const TICK: Duration = Duration::from_millis(200);
    let client = Process::open(Pid::this().as_raw())?;
    let is_cold = workload.cache == Cache::Cold;
    let pass = (is_cold || workload.push).then(|| data_set.layout.fetches_per_pass());
    let mut totals = Totals::default();
    for (name, duration) in [("warming up", workload.warmup), ("measuring", workload.duration)] {
        totals = Totals::default();
        totals.local_dirs = is_cold.then(|| LocalDirs::new(data_set));
        let bar = progress_bar(name, duration.as_millis() as u64, "{msg}");
        while totals.all.elapsed < duration {
            if let Some(dirs) = &mut totals.local_dirs {
                data_set.evict().await?;
                dirs.start_pass();
            }
            let first_fetch = load.next_fetch();
            let before = (client.usage()?, server.map(Process::usage).transpose()?);
            let mut round = load.start(duration - totals.all.elapsed, pass);
            loop {
                let ended = tokio::time::timeout(TICK, round.finish()).await.ok().transpose()?;
                totals.add(round.take_tally());
                if let Some(server) = server {
                    totals.resident_bytes = totals.resident_bytes.max(server.resident_bytes()?);
                }
                let all = &totals.all;
                bar.set_position(all.elapsed.as_millis() as u64);
                bar.set_message(terminal::throughput(all.blocks, all.bytes, all.elapsed));
                if ended.is_some() {
                    break;
                }
            }
            let finalized = match load.merge() {
                Some(merge) => Some((merge.finalize().await?, merge)),
                None => None,
            };
            totals.client.add_between(before.0, client.usage()?);
            if let (Some(server), Some(before)) = (server, before.1) {
                totals.server.get_or_insert_default().add_between(before, server.usage()?);
            }
            if let Some(dirs) = &mut totals.local_dirs {
                dirs.end_pass(&data_set.layout, first_fetch..load.next_fetch());
            }
            if let Some((partitions, merge)) = finalized {
                let DataSet { layout, content, .. } = data_set;
                *totals.merged_blocks.get_or_insert(0) +=
                    merged::check(&merge, &partitions, layout, content).await?;
                merge.remove().await?;
            }
        }
    }
    Ok(totals)
}
