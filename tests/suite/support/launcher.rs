//! How to start `faro serve`: its directories, flags, user and limits.

use std::ffi::{OsStr, OsString};
use std::fs::{self, Permissions};
use std::net::TcpListener;
use std::os::fd::OwnedFd;
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Arc;

use tempfile::TempDir;

use super::{Clock, ExecutorDirs, Faro, Process};

const BINARY: &str = env!("CARGO_BIN_EXE_faro");

/// The user and group of [`Launcher::unprivileged`] when the tests run as root.
pub const NOBODY: u32 = 65534;

/// The `faro` command, for any subcommand.
pub fn faro_command() -> Command {
    Command::new(BINARY)
}

/// Clones share their directories, so starting one again is a restart.
#[derive(Clone)]
pub struct Launcher {
    scratch: Arc<TempDir>,
    pub state_dir: PathBuf,
    /// Each becomes a `--local-dir`.
    pub roots: Vec<PathBuf>,
    pub clock: Clock,
    program: PathBuf,
    args: Vec<OsString>,
    env: Vec<(OsString, OsString)>,
    /// A command that ends by executing its arguments.
    wrapper: Vec<OsString>,
    uid: Option<u32>,
    listener: Option<Arc<TcpListener>>,
}

impl Default for Launcher {
    fn default() -> Self {
        let scratch = tempfile::Builder::new().prefix("faro-test-").tempdir().unwrap();
        fs::set_permissions(&scratch, Permissions::from_mode(0o755)).unwrap();
        let launcher = Self {
            state_dir: scratch.path().join("state"),
            scratch: Arc::new(scratch),
            roots: Vec::new(),
            clock: Clock::default(),
            program: BINARY.into(),
            args: Vec::new(),
            env: Vec::new(),
            wrapper: Vec::new(),
            uid: None,
            listener: None,
        };
        launcher.disks(1)
    }
}

impl Launcher {
    /// A directory for the test's own files, outside the roots. It goes with the last clone.
    pub fn scratch(&self) -> &Path {
        self.scratch.path()
    }

    /// Replaces the roots with `count` fresh directories.
    pub fn disks(mut self, count: usize) -> Self {
        self.roots = (0..count).map(|n| self.scratch().join(format!("disk{n}"))).collect();
        self.roots.iter().for_each(|root| fs::create_dir_all(root).unwrap());
        self
    }

    /// Adds a root, such as a mount.
    pub fn root(mut self, root: impl Into<PathBuf>) -> Self {
        self.roots.push(root.into());
        self
    }

    /// Adds flags. `--bind`, `--port`, `--admin` and `--threads` replace the tests' defaults.
    pub fn args(mut self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.args.extend(args.into_iter().map(|arg| arg.as_ref().into()));
        self
    }

    /// Runs another build of faro.
    pub fn program(self, program: impl Into<PathBuf>) -> Self {
        Self { program: program.into(), ..self }
    }

    pub fn conf(self, key: &str, value: &str) -> Self {
        self.args(["--conf", &format!("{key}={value}")])
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.env.push((name.into(), value.as_ref().into()));
        self
    }

    /// Starts faro through a command that executes it in its own process, such as `taskset 1`.
    pub fn through(mut self, command: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.wrapper.extend(command.into_iter().map(|word| word.as_ref().into()));
        self
    }

    /// Sets a soft and hard limit by its name in `prlimit`, such as `nofile`.
    pub fn rlimit(self, name: &str, value: u64) -> Self {
        self.through(["prlimit", &format!("--{name}={value}")])
    }

    /// Runs faro as [`NOBODY`] if the tests run as root, and otherwise as their own user.
    pub fn unprivileged(self) -> Self {
        if nix::unistd::geteuid().is_root() { self.user(NOBODY) } else { self }
    }

    /// Runs faro as this user and group, which only root can do.
    pub fn user(mut self, uid: u32) -> Self {
        fs::create_dir_all(&self.state_dir).unwrap();
        chown(&self.state_dir, Some(uid), Some(uid)).unwrap();
        // The checkout may lie where that user cannot go.
        let copy = self.scratch().join("faro");
        if self.uid.replace(uid).is_none() && fs::hard_link(BINARY, &copy).is_err() {
            // A file that this process wrote could still be open in another test's fork.
            assert!(Command::new("cp").arg(BINARY).arg(&copy).status().unwrap().success());
        }
        self
    }

    /// Passes a listener the way systemd does. It stays open between runs of faro.
    pub fn socket_activated(mut self, listener: TcpListener) -> Self {
        self.listener = Some(Arc::new(listener));
        let script = r#"LISTEN_PID=$$ LISTEN_FDS=1 exec "$@" 3<&0 0</dev/null"#;
        self.through(["sh", "-c", script, "sh"])
    }

    /// The `faro` command as this launcher's user, with its limits and environment.
    pub fn command(&self) -> Command {
        let binary = self.uid.map_or(self.program.clone(), |_| self.scratch().join("faro"));
        let words = [&self.wrapper[..], &[binary.into()]].concat();
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]).stdin(Stdio::null());
        for inherited in ["SPARK_LOCAL_DIRS", "STATE_DIRECTORY", "NOTIFY_SOCKET", "FARO_LOG"] {
            command.env_remove(inherited);
        }
        self.clock.govern(&mut command).envs(self.env.iter().cloned());
        if let Some(uid) = self.uid {
            command.uid(uid).gid(uid);
        }
        command
    }

    /// Starts `faro serve` and does not wait for it.
    pub fn spawn(&self) -> Process {
        let mut command = self.command();
        command.arg("serve").arg("--state-dir").arg(&self.state_dir).args(&self.args);
        let defaults = [
            ["--bind", "127.0.0.1"],
            ["--port", "0"],
            ["--admin", "127.0.0.1:0"],
            ["--threads", "2"],
        ];
        for [flag, value] in defaults {
            if !self.args.iter().any(|arg| arg == flag) {
                command.args([flag, value]);
            }
        }
        for root in &self.roots {
            command.arg("--local-dir").arg(root);
        }
        if let Some(listener) = &self.listener {
            command.stdin(OwnedFd::from(listener.try_clone().unwrap()));
        }
        Process::spawn(&mut command)
    }

    /// Starts `faro serve` and waits until it serves.
    pub fn start(&self) -> Faro {
        Faro::listening(self.spawn(), self.clone())
    }

    /// Starts a `faro serve` that must fail, and returns what it said.
    pub fn refusal(&self) -> String {
        let mut process = self.spawn();
        assert!(matches!(process.wait().code(), Some(1 | 2)), "faro did not fail cleanly");
        process.log()
    }

    /// Creates an executor's directories, one on each root. It is not registered yet.
    pub fn executor(&self, app_id: &str, exec_id: &str) -> ExecutorDirs {
        ExecutorDirs::create(app_id, exec_id, &self.roots)
    }
}
