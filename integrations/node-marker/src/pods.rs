//! Tells faro which of the applications without its jar run, and which have ended.

use std::cell::RefCell;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::pin::pin;
use std::time::Duration;

use futures_util::TryStreamExt;
use futures_util::future::join_all;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{Api, ListParams, WatchEvent, WatchParams};
use tokio::sync::Notify;
use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};
use tracing::{info, warn};

use crate::Outcome;
use crate::faro::Faro;
use crate::ledger::{APP_LABEL, Finding, Ledger};

/// In the state directory. A driver outlives its executors, and often this process too.
const LEDGER_FILE: &str = "pods.json";

const API_DEADLINE: Duration = Duration::from_secs(20);
const RETRY_DELAY: Duration = Duration::from_secs(5);

/// faro takes a report as a sign of life for two minutes.
const ROUND_INTERVAL: Duration = Duration::from_secs(20);

/// Longer than a watch lasts, so that each live executor is seen again in between.
const PRUNE_INTERVAL: Duration = Duration::from_secs(600);

/// They make a URL of at most 4 KiB.
const IDS_PER_LIST: usize = 50;

#[derive(clap::Args)]
#[group(id = "pods")]
pub struct Options {
    /// A namespace whose applications may run without faro's jar. May be repeated
    #[arg(long, value_name = "NAMESPACE")]
    pods_in: Vec<String>,
    /// They may in every namespace
    #[arg(long, conflicts_with = "pods_in")]
    pods_anywhere: bool,
}

pub struct Reporter<'a> {
    cluster: kube::Client,
    node: &'a str,
    faro: &'a Faro,
    file: PathBuf,
    ledger: RefCell<Ledger>,
    news: Notify,
}

impl<'a> Reporter<'a> {
    pub fn new(cluster: kube::Client, node: &'a str, faro: &'a Faro, state_dir: &Path) -> Self {
        let file = state_dir.join(LEDGER_FILE);
        let stored = std::fs::read(&file).and_then(|bytes| Ok(serde_json::from_slice(&bytes)?));
        let ledger = stored.unwrap_or_else(|error| {
            if error.kind() != io::ErrorKind::NotFound {
                warn!(?file, %error, "cannot read which pods were seen; starting without that");
            }
            Ledger::default()
        });
        Self { cluster, node, faro, file, ledger: ledger.into(), news: Notify::new() }
    }

    /// Never returns.
    pub async fn run(&self, options: &Options) {
        let mut scopes: Vec<_> = options.pods_in.iter().map(|name| self.pods(name)).collect();
        scopes.extend(options.pods_anywhere.then(|| Api::all(self.cluster.clone())));
        if scopes.is_empty() {
            return std::future::pending().await;
        }
        let watching = scopes.iter().map(async |pods| {
            loop {
                if let Err(error) = self.watch_executors(pods).await {
                    warn!(%error, "cannot watch the executors' pods");
                    sleep(RETRY_DELAY).await;
                }
            }
        });
        tokio::join!(join_all(watching), self.keep_reporting(), self.keep_pruning());
    }

    fn pods(&self, namespace: &str) -> Api<Pod> {
        Api::namespaced(self.cluster.clone(), namespace)
    }

    /// Each watch starts with the pods as they are now, and the server ends it after some minutes.
    async fn watch_executors(&self, pods: &Api<Pod>) -> Outcome<()> {
        let here = format!("spec.nodeName={}", self.node);
        let executors = WatchParams::default().labels("spark-role=executor").fields(&here);
        let mut events = pin!(timeout(API_DEADLINE, pods.watch(&executors, "0")).await??);
        while let Some(event) = events.try_next().await? {
            match event {
                WatchEvent::Added(pod) | WatchEvent::Modified(pod) => {
                    // At once, since the driver has to be seen before it is deleted.
                    if self.ledger.borrow_mut().handle_executor(&pod) {
                        self.news.notify_one();
                    }
                }
                WatchEvent::Deleted(_) | WatchEvent::Bookmark(_) => {}
                WatchEvent::Error(error) => return Err(format!("{error:?}").into()),
            }
        }
        Ok(())
    }

    async fn keep_reporting(&self) {
        let mut saved = Vec::new();
        loop {
            let (open, mut running) = (self.ledger.borrow().open(), Vec::new());
            for (namespace, ids) in &open {
                if let Err(error) = self.look(namespace, ids, &mut running).await {
                    warn!(namespace, %error, "cannot list the pods");
                }
            }
            let ended = self.ledger.borrow().ended();
            if let Err(error) = self.faro.report_pods(&running, &ended).await {
                warn!(%error, "cannot report the pods to faro");
            }
            if let Err(error) = self.save(&mut saved).await {
                warn!(file = ?self.file, %error, "cannot store which pods were seen");
            }
            let _ = timeout(ROUND_INTERVAL, self.news.notified()).await;
        }
    }

    /// Adds those of `ids` that have a live pod to `running`.
    async fn look(
        &self,
        namespace: &str,
        ids: &[String],
        running: &mut Vec<String>,
    ) -> Outcome<()> {
        let pods = self.pods(namespace);
        for ids in ids.chunks(IDS_PER_LIST) {
            // Every node asks this, so the server's cache may answer.
            let selector = format!("spark-role=driver,{APP_LABEL} in ({})", ids.join(","));
            let cached = ListParams::default().labels(&selector).match_any();
            let drivers = timeout(API_DEADLINE, pods.list(&cached)).await??.items;
            for id in ids {
                let finding = self.ledger.borrow_mut().handle_drivers(id, namespace, &drivers);
                match finding {
                    Finding::Nothing => {}
                    Finding::DriverIsGone if !has_live_pod(&pods, id).await? => {
                        info!(app = id, namespace, "an application's pods have ended");
                        self.ledger.borrow_mut().handle_no_live_pod(id, namespace);
                    }
                    Finding::DriverIsGone | Finding::Running => running.push(id.clone()),
                }
            }
        }
        Ok(())
    }

    async fn save(&self, saved: &mut Vec<u8>) -> Outcome<()> {
        let bytes = serde_json::to_vec(&*self.ledger.borrow())?;
        if bytes != *saved {
            let file = self.file.clone();
            *saved = spawn_blocking(move || replace(&file, &bytes).map(|()| bytes)).await??;
        }
        Ok(())
    }

    async fn keep_pruning(&self) {
        loop {
            sleep(PRUNE_INTERVAL).await;
            if self.ledger.borrow().is_empty() {
                continue;
            }
            if let Ok(known) = self.faro.apps().await {
                self.ledger.borrow_mut().prune(&known.apps.into_iter().map(|app| app.id).collect());
            }
        }
    }
}

/// Files are deleted on this answer, so it must not come from a cache that lags.
async fn has_live_pod(pods: &Api<Pod>, id: &str) -> Outcome<bool> {
    let own = ListParams::default().labels(&format!("{APP_LABEL}={id}"));
    let live = own.fields("status.phase!=Succeeded,status.phase!=Failed").limit(1);
    let found = timeout(API_DEADLINE, pods.list(&live)).await??;
    Ok(!found.items.is_empty() || found.metadata.continue_.is_some_and(|more| !more.is_empty()))
}

fn replace(file: &Path, bytes: &[u8]) -> io::Result<()> {
    let draft = file.with_extension("new");
    let mut output = std::fs::File::create(&draft)?;
    output.write_all(bytes)?;
    output.sync_all()?;
    std::fs::rename(draft, file)
}
