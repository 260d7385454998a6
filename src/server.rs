//! faro inside another program.

use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use tokio::sync::mpsc;

use crate::daemon::{Command, Service};
use crate::node::{Options, ServiceError};

/// A shuffle service that runs on threads of its own. Dropping it does what [`Server::stop`] does.
///
/// It handles no signals and does not talk to systemd. Like `faro serve`, it raises the process's
/// soft limit on open files to the hard limit.
///
/// ```
/// let root = tempfile::tempdir()?;
/// let server =
///     faro::Server::builder().bind([127, 0, 0, 1]).port(0).local_dir(root.path()).start()?;
/// assert_ne!(server.local_addr().port(), 0);
/// server.stop()?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct Server {
    shuffle: SocketAddr,
    admin: SocketAddr,
    commands: mpsc::UnboundedSender<Command>,
    thread: Option<JoinHandle<Result<(), ServiceError>>>,
}

/// The settings of a [`Server`]. Each has the meaning and the default of `faro serve`'s flag.
#[must_use]
pub struct ServerBuilder(Options);

/// Why a [`Server`] did not start or did not stop cleanly.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct ServerError(ServiceError);

impl Server {
    /// Starts from the defaults.
    pub fn builder() -> ServerBuilder {
        ServerBuilder(Options::default())
    }

    /// Where it serves Spark.
    pub fn local_addr(&self) -> SocketAddr {
        self.shuffle
    }

    /// Where it serves `/healthz`, `/readyz` and `/metrics`.
    pub fn admin_addr(&self) -> SocketAddr {
        self.admin
    }

    /// Finishes the open streams within the grace period, and blocks until all has stopped.
    pub fn stop(mut self) -> Result<(), ServerError> {
        self.drain()
    }

    fn drain(&mut self) -> Result<(), ServerError> {
        let _ = self.commands.send(Command::Drain);
        self.thread.take().map_or(Ok(()), join)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.drain();
    }
}

fn join(thread: JoinHandle<Result<(), ServiceError>>) -> Result<(), ServerError> {
    let panicked = |_| Err(std::io::Error::other("the server panicked").into());
    thread.join().unwrap_or_else(panicked).map_err(ServerError)
}

impl ServerBuilder {
    /// The address to serve Spark on.
    pub fn bind(mut self, address: impl Into<IpAddr>) -> Self {
        self.0.bind = Some(address.into());
        self
    }

    /// The port to serve Spark on. With 0 it picks free ports, and by default keeps no state.
    pub fn port(mut self, port: u16) -> Self {
        self.0.port = Some(port);
        self
    }

    /// The address of the HTTP endpoints.
    pub fn admin(mut self, address: SocketAddr) -> Self {
        self.0.admin = Some(address);
        self
    }

    /// Where registrations outlive the process.
    pub fn state_dir(mut self, dir: impl Into<PathBuf>) -> Self {
        self.0.state_dir = Some(dir.into());
        self
    }

    /// Adds a root that executors may register directories under.
    pub fn local_dir(mut self, dir: impl Into<PathBuf>) -> Self {
        self.0.local_dirs.push(dir.into());
        self
    }

    /// The number of core loops.
    pub fn threads(mut self, threads: usize) -> Self {
        self.0.threads = Some(threads);
        self
    }

    /// How long a stop waits for open streams.
    pub fn grace(mut self, grace: Duration) -> Self {
        self.0.grace = Some(grace);
        self
    }

    /// Sets one of Spark's keys.
    pub fn conf(mut self, key: &str, value: &str) -> Self {
        self.0.conf.set(key, value);
        self
    }

    /// Blocks until the server serves.
    pub fn start(self) -> Result<Server, ServerError> {
        let service = Service::new(self.0).map_err(ServerError)?;
        let (commands, mut status) = (service.commands(), service.status());
        let (listening, addresses) = std::sync::mpsc::channel();
        let run = move || {
            let runtime = crate::daemon::runtime()?;
            runtime.spawn(async move {
                if let Ok(status) = status.wait_for(|status| status.addresses.is_some()).await {
                    let _ = listening.send(status.addresses);
                }
            });
            let outcome = runtime.block_on(service.run());
            runtime.shutdown_background();
            outcome
        };
        let thread = thread::Builder::new().name("faro-service".into()).spawn(run);
        let thread = thread.map_err(|error| ServerError(error.into()))?;
        let Ok(Some((shuffle, admin))) = addresses.recv() else {
            join(thread)?;
            return Err(ServerError(std::io::Error::other("stopped while it started").into()));
        };
        Ok(Server { shuffle, admin, commands, thread: Some(thread) })
    }
}
