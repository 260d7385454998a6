//! What lasts as long as the process, whichever node runs.

use std::io;
use std::sync::Arc;

use tokio::net::{TcpListener, UnixListener};
use tokio::sync::watch;
use tokio::task::JoinSet;

use super::control::Control;
use super::supervisor::Supervisor;
use crate::node::listen::{ConnectionLimit, Listeners};
use crate::node::settings::Settings;
use crate::node::{Node, Phase, ServiceError, Status};
use crate::operator::admin::AdminPort;
use crate::state::Change;
use crate::state::dir::StateDir;

pub(super) struct Daemon {
    pub settings: Arc<Settings>,
    pub state_dir: Arc<StateDir>,
    pub supervisor: Supervisor,
    pub status: watch::Sender<Status>,
    pub admin_port: AdminPort,
    pub control_limit: ConnectionLimit,
    pub control: Arc<Control>,
}

impl Daemon {
    /// With the records of a predecessor, or else with those in the store's file.
    pub async fn start_node(
        &self,
        records: Option<Vec<Change>>,
    ) -> Result<Arc<Node>, ServiceError> {
        let (settings, state_dir) = (self.settings.clone(), self.state_dir.path.clone());
        let start = move || Node::start(&settings, &state_dir, records);
        Ok(Arc::new(tokio::task::spawn_blocking(start).await.map_err(io::Error::other)??))
    }

    /// Accepts on the admin port and the control socket until the result is dropped.
    pub fn spawn_acceptors(&self, listeners: &Listeners) -> Result<JoinSet<()>, ServiceError> {
        let mut acceptors = JoinSet::new();
        let listener = TcpListener::from_std(listeners.admin.try_clone()?)?;
        acceptors.spawn(self.admin_port.clone().accept(listener));
        if let Some(listener) = &listeners.control {
            self.state_dir.share_control(self.settings.access.names_anyone());
            listener.set_nonblocking(true)?;
            let listener = UnixListener::from_std(listener.try_clone()?)?;
            let (limit, control) = (self.control_limit.clone(), self.control.clone());
            acceptors.spawn(async move {
                limit
                    .serve(|| async { Ok(control.clone().serve(listener.accept().await?.0)) })
                    .await;
            });
        }
        Ok(acceptors)
    }

    pub fn enter(&self, phase: Phase) {
        self.status.send_modify(|status| status.phase = phase);
    }
}
