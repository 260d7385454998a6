//! Runs `faro evacuate` while this node is being removed.

use std::path::Path;
use std::pin::pin;
use std::time::{Duration, Instant};

use futures_util::TryStreamExt;
use k8s_openapi::api::core::v1::Node;
use kube::api::{Api, ListParams, WatchEvent, WatchParams};
use tokio::process::Command;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tracing::{info, warn};

use crate::Outcome;
use crate::removal::{is_being_removed, peers};

const API_DEADLINE: Duration = Duration::from_secs(20);
const RETRY_DELAY: Duration = Duration::from_secs(2);

/// What an evacuation still gets when its time has gone by with faro down or with no peer.
const LATE_DEADLINE: Duration = Duration::from_secs(20);

#[derive(clap::Args)]
pub struct Options {
    /// The key of a taint that says that the node is being removed. With one, faro evacuates the
    /// node then. May be repeated
    #[arg(long, value_name = "KEY")]
    removal_taint: Vec<String>,
    /// How long an evacuation may take
    #[arg(long, value_name = "SECONDS", default_value_t = 100)]
    deadline: u32,
}

impl Options {
    pub fn is_on(&self) -> bool {
        !self.removal_taint.is_empty()
    }
}

pub struct Evacuator<'a> {
    pub nodes: Api<Node>,
    pub node: &'a str,
    pub ready_label: &'a str,
    pub state_dir: &'a Path,
    pub options: &'a Options,
}

impl Evacuator<'_> {
    /// Never returns.
    pub async fn run(&self) {
        if !self.options.is_on() {
            return std::future::pending().await;
        }
        // It holds the Node while that is being removed.
        let (removal, mut removed) = watch::channel(None);
        let watching = async {
            loop {
                if let Err(error) = self.watch(&removal).await {
                    warn!(%error, "cannot watch the node");
                }
                sleep(RETRY_DELAY).await;
            }
        };
        let acting = async {
            while let Ok(Some(own)) = removed.wait_for(Option::is_some).await.map(|n| n.clone()) {
                info!("the node is being removed");
                tokio::select! {
                    () = self.evacuate(&own) => {}
                    _ = removed.wait_for(Option::is_none) => {}
                }
                let _ = removed.wait_for(Option::is_none).await;
                info!("the node stays after all");
                if let Err(error) = self.faro(&["--cancel".into()]).await {
                    warn!(%error, "cannot cancel the evacuation");
                }
            }
        };
        tokio::join!(watching, acting);
    }

    /// Each watch starts with the node as it is now, and the server ends it after some minutes.
    async fn watch(&self, removal: &watch::Sender<Option<Node>>) -> Outcome<()> {
        let own = WatchParams::default().fields(&format!("metadata.name={}", self.node));
        let mut events = pin!(timeout(API_DEADLINE, self.nodes.watch(&own, "0")).await??);
        while let Some(event) = events.try_next().await? {
            let node = match event {
                WatchEvent::Added(node) | WatchEvent::Modified(node) => {
                    Some(node).filter(|node| is_being_removed(node, &self.options.removal_taint))
                }
                WatchEvent::Deleted(node) => Some(node),
                WatchEvent::Bookmark(_) => continue,
                WatchEvent::Error(error) => return Err(format!("{error:?}").into()),
            };
            removal.send_replace(node);
        }
        Ok(())
    }

    /// Tries until faro has given its answer, which is then in this process's log.
    async fn evacuate(&self, own: &Node) {
        let (started, deadline) =
            (Instant::now(), Duration::from_secs(self.options.deadline.into()));
        let attempt = async || {
            let ready = ListParams::default().labels(&format!("{}=true", self.ready_label));
            let ready = timeout(API_DEADLINE, self.nodes.list(&ready.match_any())).await??;
            let peers = peers(own, ready.items, &self.options.removal_taint);
            if peers.is_empty() {
                return Err("no other node that stays has a ready faro".into());
            }
            let left = deadline.saturating_sub(started.elapsed()).max(LATE_DEADLINE.min(deadline));
            let flags =
                [format!("--to={}", peers.join(",")), format!("--deadline={}", left.as_secs())];
            self.faro(&flags).await
        };
        while let Err(error) = attempt().await {
            warn!(%error, "cannot evacuate the node for now");
            sleep(RETRY_DELAY).await;
        }
    }

    /// With 3, the command has worked and something is left.
    async fn faro(&self, flags: &[String]) -> Outcome<()> {
        let mut command = Command::new("faro");
        command.args(["evacuate", "--state-dir"]).arg(self.state_dir).args(flags);
        let status = command.kill_on_drop(true).status().await?;
        match status.code() {
            Some(0 | 3) => Ok(()),
            _ => Err(format!("faro evacuate ended with {status}").into()),
        }
    }
}
