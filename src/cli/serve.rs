//! `faro serve`: its flags and its signals.

use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use tokio::signal::unix::{SignalKind, signal};

use super::args::time;
use super::{ConfArgs, Outcome, block_on};
use crate::conf::ConfError;
use crate::copies::PeerOptions;
use crate::daemon::{Command, Service};
use crate::engine::{Io, Transfer};
use crate::node::{Options, Promise};
use crate::retention::{ListOptions, RetentionOptions, master_url};

#[derive(clap::Args)]
pub struct ServeArgs {
    /// The address to serve Spark on [default: every interface, IPv4 and IPv6]
    #[arg(long, value_name = "ADDR", value_parser = host)]
    bind: Option<IpAddr>,
    /// The port to serve Spark on; 0 picks a free one [default: spark.shuffle.service.port, else
    /// 7337]
    #[arg(long)]
    port: Option<u16>,
    /// The address of the read-only HTTP endpoints [default: 127.0.0.1, one port above --port]
    #[arg(long, value_name = "ADDR:PORT", value_parser = host_and_port)]
    admin: Option<SocketAddr>,
    /// A file with a token. All HTTP endpoints but the two probes then demand it as a bearer token
    #[arg(long, value_name = "FILE")]
    admin_token_file: Option<PathBuf>,
    /// Where registrations outlive the process [default: $STATE_DIRECTORY, else
    /// ~/.local/state/faro/PORT, or /var/tmp/faro-UID-PORT if the home is not on a local disk]
    #[arg(long, value_name = "DIR")]
    state_dir: Option<PathBuf>,
    /// A root that executors' directories may lie under, one for each disk. May be repeated, or a
    /// comma-separated list [default: $SPARK_LOCAL_DIRS, else spark.local.dir, else /tmp]
    #[arg(long, value_name = "DIR", value_delimiter = ',')]
    local_dir: Vec<PathBuf>,
    /// The number of core loops [default: as many as the CPU quota allows]
    #[arg(long, value_name = "N")]
    threads: Option<usize>,
    /// How long a stop or a takeover waits for open streams [default: 30s]
    #[arg(long, value_name = "TIME", value_parser = time)]
    grace: Option<Duration>,
    /// How often to look for executors and applications that have ended
    #[arg(long, value_name = "TIME", value_parser = time, default_value = "30s")]
    expiry_interval: Duration,
    /// The web UI of the standalone Master, which says when an application has ended. May be
    /// repeated for its standbys, or a comma-separated list
    #[arg(long, value_name = "URL", value_parser = master_url, value_delimiter = ',')]
    master: Vec<reqwest::Url>,
    /// The I/O back end
    #[arg(long, env = "FARO_IO", value_enum, default_value_t, ignore_case = true)]
    io: Io,
    /// How blocks reach the socket
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    transfer: Transfer,
    /// Read only the blocks that were asked for, and nothing around them for later reducers
    #[arg(long)]
    no_read_ahead: bool,
    /// Replace the faro that runs with this state directory, taking its ports and connections. If
    /// none runs, start as usual
    #[arg(long)]
    takeover: bool,
    /// For a pod: create FILE on coming to serve. After a takeover do not exit, but keep the ports
    /// open, and serve again if the successor ends
    #[arg(long, value_name = "FILE")]
    stand_by: Option<PathBuf>,
    /// Let a takeover make a change that removes a protection or fails running applications. May be
    /// repeated, or a comma-separated list
    #[arg(long, value_name = "WHAT", value_enum, value_delimiter = ',', ignore_case = true)]
    allow_change: Vec<Promise>,
    /// Take the local directories, the applications and their secrets from a YARN NodeManager
    #[arg(long)]
    yarn: bool,
    /// Let applications with faro-spark.jar claim their directories and bring their own secrets,
    /// and delete their files when they end
    #[arg(long, conflicts_with = "yarn")]
    leases: bool,
    /// How long a faro-app-* directory stays if no executor in it ever registers, and none runs
    #[arg(long, value_name = "TIME", value_parser = time, default_value = "10m")]
    #[arg(requires = "leases")]
    orphans_after: Duration,
    /// A file with a secret that all nodes share. It turns evacuation on, from this node and to it
    #[arg(long, value_name = "FILE")]
    peer_secret_file: Option<PathBuf>,
    /// The part of each disk that the outputs of other nodes must leave free
    #[arg(long, value_name = "PERCENT", default_value_t = 15, requires = "peer_secret_file")]
    #[arg(value_parser = clap::value_parser!(u8).range(..=100))]
    keep_free: u8,
    /// A user who may use the control socket, besides faro's own and root. May be repeated
    #[arg(long, value_name = "USER")]
    control_user: Vec<String>,
    /// A group whose members may use the control socket. May be repeated
    #[arg(long, value_name = "GROUP")]
    control_group: Vec<String>,
    #[command(flatten)]
    sweeper: SweeperArgs,
    #[command(flatten)]
    conf: ConfArgs,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Sweeper")]
struct SweeperArgs {
    /// A file that you keep current with the ids of all live applications. faro deletes the files
    /// of those that it does not name
    #[arg(long, value_name = "FILE")]
    live_apps: Option<PathBuf>,
    /// With a file older than this, nothing is deleted
    #[arg(long, value_name = "TIME", value_parser = time, default_value = "5m")]
    #[arg(requires = "live_apps")]
    live_apps_max_age: Duration,
    /// How long an application must be missing from the file, with no fetch and no new executor
    #[arg(long, value_name = "TIME", value_parser = time, default_value = "10m")]
    #[arg(requires = "live_apps")]
    sweep_after: Duration,
    /// Only log the applications that would be removed
    #[arg(long, requires = "live_apps")]
    sweep_dry_run: bool,
}

impl SweeperArgs {
    fn into_options(self) -> Option<ListOptions> {
        Some(ListOptions {
            path: self.live_apps?,
            max_age: self.live_apps_max_age,
            after: self.sweep_after,
            dry_run: self.sweep_dry_run,
        })
    }
}

fn host_and_port(text: &str) -> Result<SocketAddr, String> {
    let mut addresses = text.to_socket_addrs().map_err(|error| error.to_string())?;
    addresses.next().ok_or_else(|| "it has no address".into())
}

fn host(text: &str) -> Result<IpAddr, String> {
    text.parse().or_else(|_| Ok(host_and_port(&format!("{text}:0"))?.ip()))
}

pub fn options(args: ServeArgs) -> Result<Options, ConfError> {
    Ok(Options {
        bind: args.bind,
        port: args.port,
        admin: args.admin,
        admin_token_file: args.admin_token_file,
        state_dir: args.state_dir,
        local_dirs: args.local_dir,
        threads: args.threads,
        grace: args.grace,
        io: args.io,
        transfer: args.transfer,
        no_read_ahead: args.no_read_ahead,
        takeover: args.takeover,
        stand_by: args.stand_by,
        allowed_changes: args.allow_change,
        yarn: args.yarn,
        control_users: args.control_user,
        control_groups: args.control_group,
        leases: args.leases,
        retention: RetentionOptions {
            interval: args.expiry_interval,
            orphans_after: args.orphans_after,
            list: args.sweeper.into_options(),
            masters: args.master,
        },
        peers: args
            .peer_secret_file
            .map(|secret_file| PeerOptions { secret_file, free_percent_min: args.keep_free }),
        conf: args.conf.load()?,
        is_daemon: true,
    })
}

pub fn run(args: ServeArgs) -> Outcome {
    block_on(serve(Service::new(options(args)?)?))
}

async fn serve(service: Service) -> Outcome {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut hangup = signal(SignalKind::hangup())?;
    // A limit on file sizes must fail a write, as a full disk does, and not end the process.
    let _file_too_large = signal(SignalKind::from_raw(libc::SIGXFSZ))?;
    let commands = service.commands();
    let mut running = std::pin::pin!(service.run());
    let mut is_draining = false;
    loop {
        let command = tokio::select! {
            outcome = &mut running => return Ok(outcome.map(|()| ExitCode::SUCCESS)?),
            _ = terminate.recv() => Command::Drain,
            _ = interrupt.recv() => Command::Drain,
            _ = hangup.recv() => Command::ReloadTls,
        };
        if matches!(command, Command::Drain) && std::mem::replace(&mut is_draining, true) {
            return Err("a second signal cut the drain short".into());
        }
        let _ = commands.send(command);
    }
}
