//! What faro takes from systemd and tells it. Without systemd, nothing.

use std::{env, io};

use listenfd::ListenFd;
use sd_notify::NotifyState;

use crate::node::listen::Activated;

#[derive(Clone, Copy)]
pub struct Supervisor {
    /// An embedded faro leaves systemd to the program around it.
    pub is_ours: bool,
}

impl Supervisor {
    /// A socket whose `FileDescriptorName` is `admin` serves HTTP, and one other serves Spark.
    pub fn activated_sockets(self) -> io::Result<Activated> {
        let mut passed = if self.is_ours { ListenFd::from_env() } else { ListenFd::empty() };
        let names = env::var("LISTEN_FDNAMES").unwrap_or_default();
        let mut sockets = Activated::default();
        for index in 0..passed.len() {
            let Some(listener) = passed.take_tcp_listener(index)? else { continue };
            listener.set_nonblocking(true)?;
            let is_admin = names.split(':').nth(index) == Some("admin");
            let place = if is_admin { &mut sockets.admin } else { &mut sockets.shuffle };
            if place.replace(listener).is_some() {
                let why = "faro takes one for Spark, and one with FileDescriptorName=admin";
                return Err(io::Error::other(why));
            }
        }
        Ok(sockets)
    }

    pub fn ready(self) {
        self.notify(&[NotifyState::MainPid(std::process::id()), NotifyState::Ready]);
    }

    /// Sent by the old process, whose word systemd takes, so that its exit does not end the unit.
    pub fn succeeded_by(self, pid: u32) {
        self.notify(&[NotifyState::MainPid(pid)]);
    }

    pub fn stopping(self) {
        self.notify(&[NotifyState::Stopping]);
    }

    fn notify(self, states: &[NotifyState]) {
        if self.is_ours
            && let Err(error) = sd_notify::notify(states)
        {
            tracing::warn!(%error, "cannot notify systemd");
        }
    }
}
