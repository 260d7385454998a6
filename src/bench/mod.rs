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
mod workload;

use std::process::Command;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use nix::sched::CpuSet;
use nix::unistd::Pid;

pub use self::common::Error;
use self::common::{Histogram, Result, new_histogram, pin_thread, progress_bar};
pub use self::data_set::Data;
use self::data_set::DataSet;
use self::layout::Layout;
use self::load::Load;
use self::local_dirs::LocalDirs;
pub use self::report::Report;
use self::report::{Processors, Totals};
use self::server::OwnServer;
use self::usage::Process;
pub use self::workload::{Cache, Sizes, Workload};
use crate::client::{self, Client};

pub struct Bench<'a> {
    pub workload: Workload,
    pub server: Server,
    pub data: Data,
    pub client_threads: usize,
    pub client_cpus: Option<CpuSet>,
    /// Makes a client with one connection to an address.
    pub client: &'a dyn Fn(&str) -> Result<Client, client::Error>,
}

pub enum Server {
    /// A `faro serve` command, which the bench gives its ports and directories.
    Own {
        command: Box<Command>,
        cpus: Option<CpuSet>,
    },
    Running {
        address: String,
        pid: Option<i32>,
    },
}

impl Bench<'_> {
    /// Dropping the future stops the bench's own server and removes the data set.
    pub async fn run(self) -> Result<Report> {
        let Self { workload, server, data, client_threads, client_cpus, client } = self;
        let layout = Arc::new(Layout::new(&workload)?);
        let mut data_set = DataSet::new(data, layout, &workload)?;
        let (own_server, address, pid) = match server {
            Server::Own { command, cpus } => {
                let own = OwnServer::start(*command, cpus, data_set.dirs()).await?;
                let (address, pid) = (own.address.clone(), own.pid());
                (Some(own), address, Some(pid))
            }
            Server::Running { address, pid } => (None, address, pid),
        };
        let server_process = pid.map(Process::open).transpose()?;

        // Whatever is wrong with the server shows before the data is written.
        let first = client(&address)?;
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
