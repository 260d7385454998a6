//! The bench's own server. It is a child process, so that its CPU and memory are its alone.

use std::ffi::OsString;
use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Child, ChildStderr, Command, Stdio};
use std::thread;

use clap::Args;
use nix::sched::CpuSet;
use tempfile::TempDir;
use tokio::sync::oneshot;

use super::values::cpu_list;
use super::{Result, pin_thread};

#[derive(Args)]
#[command(next_help_heading = "Server")]
pub struct ServerArgs {
    /// Drive a running service, faro or Spark's own, instead of starting a faro
    #[arg(long, value_name = "HOST:PORT", conflicts_with_all = ["io", "transfer", "threads", "server_cpus"])]
    pub server: Option<String>,
    /// Its process id on this host, to report its CPU and memory
    #[arg(long, value_name = "PID", requires = "server")]
    #[arg(value_parser = clap::value_parser!(i32).range(1..))]
    pub server_pid: Option<i32>,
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

pub struct OwnServer {
    pub address: String,
    pub io: String,
    child: Child,
    _state_dir: TempDir,
}

impl OwnServer {
    /// `flags` are for `faro serve`, beside its ports and directories.
    pub async fn start(args: ServerArgs, flags: &[OsString], roots: &[PathBuf]) -> Result<Self> {
        let ServerArgs { io, transfer, threads, server_cpus: cpus, .. } = args;
        let mut serve = Command::new(std::env::current_exe()?);
        serve.arg("serve").args(flags);
        for (flag, value) in [("io", io), ("transfer", transfer), ("threads", threads)] {
            serve.args(value.map(|value| format!("--{flag}={}", value.to_lowercase())));
        }
        let state_dir = TempDir::with_prefix("faro-bench-state-")?;
        serve.args(["--bind=127.0.0.1", "--port=0", "--admin=127.0.0.1:0"]);
        serve.args(["--log-level=info", "--log-format=plain", "--state-dir"]).arg(state_dir.path());
        for root in roots {
            serve.arg("--local-dir").arg(root);
        }
        // If the bench runs under systemd, what systemd passes is not meant for this child.
        serve.env_remove("NOTIFY_SOCKET").env_remove("LISTEN_FDS");
        serve.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::piped());
        // A child inherits the CPUs of the thread that starts it.
        let starter = thread::spawn(move || pin_thread(cpus).and_then(|()| serve.spawn()));
        let mut child = (starter.join().expect("starting a process does not panic"))
            .map_err(|error| format!("cannot start the server: {error}"))?;

        let log = child.stderr.take().expect("standard error was piped");
        let mut server =
            Self { address: String::new(), io: String::new(), child, _state_dir: state_dir };
        let (announce, announced) = oneshot::channel();
        thread::spawn(move || follow(log, announce));
        (server.address, server.io) =
            announced.await?.map_err(|why| format!("cannot start the server: {why}"))?;
        Ok(server)
    }

    pub fn pid(&self) -> i32 {
        self.child.id().cast_signed()
    }
}

impl Drop for OwnServer {
    fn drop(&mut self) {
        // It holds nothing worth a drain.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// Announces the address and the I/O back end that the server logs, or else its last words. Reads
/// on after that, so that the server never blocks on its log.
fn follow(log: ChildStderr, announce: oneshot::Sender<Result<(String, String), String>>) {
    let lines = BufReader::new(log).lines().map_while(Result::ok);
    let mut lines = lines.inspect(|line| tracing::debug!("server: {line}"));
    let (mut io, mut last) = (String::new(), String::from("it exited without a word"));
    let address = lines.find_map(|line| {
        last = line;
        let field = |name| last.split(' ').find_map(|word| word.strip_prefix(name));
        io = field("io=").unwrap_or(&io).to_owned();
        field("shuffle=").filter(|_| last.contains("listening")).map(String::from)
    });
    let last_words = || last.trim_start_matches("faro: ").to_owned();
    let _ = announce.send(address.map(|address| (address, io)).ok_or_else(last_words));
    lines.for_each(drop);
}
