//! A running faro: its log, its signals, its admin endpoints and its control socket.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::ops::{Deref, DerefMut};
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus};
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::time::clock_getcpuclockid;
use nix::unistd::Pid;
use serde_json::Value;
use tempfile::NamedTempFile;

use super::{ExecutorDirs, Launcher, PATIENCE, RawConnection, wait_for, wait_until};

/// A child process. Dropping it kills it, and shows its log if the test is failing.
pub struct Process {
    child: Child,
    log: NamedTempFile,
}

impl Process {
    pub fn spawn(command: &mut Command) -> Self {
        let log = tempfile::Builder::new().prefix("faro-test-").append(true).tempfile().unwrap();
        let output = || log.as_file().try_clone().unwrap();
        Self { child: command.stdout(output()).stderr(output()).spawn().unwrap(), log }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Both output streams, so far.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap()).into()
    }

    /// Waits for a whole line that holds `text`, and returns it.
    #[track_caller]
    pub fn wait_for_log(&self, text: &str) -> String {
        wait_for(&format!("{text:?} in the log"), || self.log_line(text))
    }

    fn log_line(&self, text: &str) -> Option<String> {
        let log = self.log();
        let mut lines = log.split_inclusive('\n');
        lines.find(|line| line.contains(text) && line.ends_with('\n')).map(Into::into)
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.pid() as i32), signal).unwrap();
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    #[track_caller]
    pub fn wait(&mut self) -> ExitStatus {
        wait_for("the process to exit", || self.child.try_wait().unwrap())
    }

    /// Sends SIGTERM and expects a clean exit.
    #[track_caller]
    pub fn stop(&mut self) {
        self.signal(Signal::SIGTERM);
        assert!(self.wait().success());
    }

    /// Sends SIGKILL and waits.
    pub fn kill(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }

    /// A number from `/proc/PID/status`, such as `Threads` or `VmRSS` (in KiB).
    pub fn proc_status(&self, field: &str) -> u64 {
        self.thread_status(Pid::from_raw(self.pid() as i32), field)
    }

    /// The same for one thread.
    pub fn thread_status(&self, thread: Pid, field: &str) -> u64 {
        let path = format!("/proc/{}/task/{thread}/status", self.pid());
        let status = fs::read_to_string(path).unwrap();
        let line = status.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'));
        line.unwrap().split_whitespace().next().unwrap().parse().unwrap()
    }

    /// The threads whose names start with `prefix`.
    pub fn threads(&self, prefix: &str) -> Vec<Pid> {
        let threads = fs::read_dir(format!("/proc/{}/task", self.pid())).unwrap().flatten();
        let named = threads.filter(|thread| {
            let name = fs::read_to_string(thread.path().join("comm"));
            name.is_ok_and(|name| name.starts_with(prefix))
        });
        let ids = named.map(|thread| thread.file_name().to_str().unwrap().parse().unwrap());
        ids.map(Pid::from_raw).collect()
    }

    pub fn cpu_time(&self) -> Duration {
        clock_getcpuclockid(Pid::from_raw(self.pid() as i32)).unwrap().now().unwrap().into()
    }

    /// Sets a soft limit by its name in `prlimit`. It does so as the process's own user, since even
    /// root may lack the right to do it for another.
    pub fn set_soft_limit(&self, name: &str, value: &str) {
        let owner = fs::metadata(format!("/proc/{}", self.pid())).unwrap();
        let mut prlimit = Command::new("prlimit");
        prlimit.args([format!("--pid={}", self.pid()), format!("--{name}={value}:")]);
        assert!(prlimit.uid(owner.uid()).gid(owner.gid()).status().unwrap().success());
    }

    /// What each open descriptor refers to.
    pub fn descriptors(&self) -> Vec<String> {
        let entries = fs::read_dir(format!("/proc/{}/fd", self.pid())).unwrap().flatten();
        let targets = entries.filter_map(|entry| fs::read_link(entry.path()).ok());
        targets.map(|target| target.to_string_lossy().into()).collect()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            eprintln!("--- log of process {} ---\n{}", self.pid(), self.log());
        }
    }
}

/// A `faro serve` that is serving.
pub struct Faro {
    process: Process,
    pub shuffle: SocketAddr,
    pub admin: SocketAddr,
    pub launcher: Launcher,
}

impl Faro {
    /// One disk and no settings.
    pub fn start() -> Self {
        Launcher::default().start()
    }

    /// Waits until a spawned `faro serve` says where it listens.
    pub fn listening(mut process: Process, launcher: Launcher) -> Self {
        let line = wait_for("faro to listen", || {
            assert!(process.is_running(), "faro exited");
            process.log_line("listening")
        });
        let address = |name: &str| {
            let (_, rest) = line.rsplit_once(name).unwrap();
            let mut words = rest.split([' ', '=', '"', '\n']);
            words.find_map(|word| word.parse().ok()).unwrap()
        };
        Self { process, shuffle: address("shuffle"), admin: address("admin"), launcher }
    }

    /// Starts a successor with `--takeover`, and waits until it serves.
    pub fn successor(&self) -> Self {
        let process = self.launcher.clone().args(["--takeover"]).spawn();
        Self::listening(process, self.launcher.clone())
    }

    pub fn connect(&self) -> RawConnection {
        RawConnection::connect(self.shuffle)
    }

    /// Creates an executor's directories, one on each root, and registers it.
    pub fn executor(&self, app_id: &str, exec_id: &str) -> ExecutorDirs {
        let executor = self.launcher.executor(app_id, exec_id);
        self.connect().register(&executor.registration).unwrap();
        executor
    }

    /// The status and body of an admin route.
    pub fn get(&self, path: &str) -> (u16, String) {
        let mut socket = TcpStream::connect(self.admin).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes()).unwrap();
        let mut response = String::new();
        socket.read_to_string(&mut response).unwrap();
        let (head, body) = response.split_once("\r\n\r\n").unwrap();
        (head.split(' ').nth(1).unwrap().parse().unwrap(), body.into())
    }

    /// The sum of a metric's samples. `name{key="value"}` takes only those with these labels.
    pub fn metric(&self, selector: &str) -> f64 {
        let (name, labels) =
            selector.trim_end_matches('}').split_once('{').unwrap_or((selector, ""));
        let (_, text) = self.get("/metrics");
        let samples = text.lines().filter_map(|line| line.strip_prefix(name));
        samples
            .filter(|rest| rest.starts_with([' ', '{']))
            .filter(|rest| labels.split(',').all(|label| rest.contains(label)))
            .map(|rest| rest.rsplit(' ').next().unwrap().parse::<f64>().unwrap())
            .sum()
    }

    #[track_caller]
    pub fn wait_for_metric(&self, selector: &str, value: f64) {
        wait_until(&format!("{selector} to be {value}"), || self.metric(selector) == value);
    }

    /// Sends one request to the control socket, and returns the reply.
    pub fn control(&self, request: Value) -> Value {
        let mut socket = UnixStream::connect(self.launcher.state_dir.join("control.sock")).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket.write_all(format!("{request}\n").as_bytes()).unwrap();
        let mut reply = String::new();
        BufReader::new(socket).read_line(&mut reply).unwrap();
        serde_json::from_str(&reply).unwrap()
    }
}

impl Deref for Faro {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}

impl DerefMut for Faro {
    fn deref_mut(&mut self) -> &mut Process {
        &mut self.process
    }
}
