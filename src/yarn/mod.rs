//! `faro serve --yarn`: follows the reports of the NodeManager's auxiliary service (`integrations/yarn`).

mod ledger;
mod records;
mod report;
mod site;

use std::collections::HashSet;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use futures_util::future::join_all;
use parking_lot::Mutex;
use tracing::{error, info, warn};

use self::ledger::Ledger;
use self::records::{AppRecord, DemandsRecord, RootRecord};
pub use self::report::Report;
use crate::conf::{ConfError, SparkConf};
use crate::limits::DISKS_MAX;
use crate::node::Node;
use crate::operator::control::{Caller, Refusal};
use crate::shuffle::{Confinement, Shuffle};
use crate::state::Change;

const AUTHENTICATE: &str = "spark.authenticate";

/// The settings that a NodeManager may demand.
const PROTECTIONS: [&str; 4] = [
    AUTHENTICATE,
    "spark.network.crypto.enabled",
    "spark.network.sasl.serverAlwaysEncrypt",
    "spark.ssl.rpc.enabled",
];

pub struct Yarn {
    shuffle: Arc<Shuffle>,
    /// Those of [`PROTECTIONS`] that are on here.
    protections: Vec<&'static str>,
    defaults: site::Defaults,
    /// Where the NodeManager's settings differ from those defaults.
    mismatches: Mutex<Vec<String>>,
    ledger: Mutex<Ledger>,
    /// Who sent the last report.
    pub reporter: Mutex<Option<Caller>>,
    /// How the last report fared.
    verdict: Mutex<Option<Result<(), String>>>,
    stored_demands: Mutex<Vec<String>>,
    stored_roots: Mutex<HashSet<PathBuf>>,
    /// The roots that were reported to this process. Held throughout a report, so that reports
    /// take effect one at a time.
    reported_roots: tokio::sync::Mutex<HashSet<PathBuf>>,
}

impl Yarn {
    pub fn new(conf: &SparkConf, shuffle: Arc<Shuffle>) -> Result<Self, ConfError> {
        let mut protections = Vec::new();
        for key in PROTECTIONS {
            protections.extend(conf.bool(key)?.unwrap_or(false).then_some(key));
        }
        shuffle.registry.set_confinement(Confinement::AppCache);
        Ok(Self {
            shuffle,
            ledger: Mutex::new(Ledger::new(protections.contains(&AUTHENTICATE))),
            protections,
            defaults: site::Defaults::of(conf),
            mismatches: Mutex::default(),
            reporter: Mutex::default(),
            verdict: Mutex::default(),
            stored_demands: Mutex::default(),
            stored_roots: Mutex::default(),
            reported_roots: tokio::sync::Mutex::default(),
        })
    }

    pub fn of(node: &Node) -> Result<&Self, Refusal> {
        node.yarn.as_ref().ok_or_else(|| Refusal::Because("faro was started without --yarn".into()))
    }

    /// Follows a change, whether it comes from a report, the store or a predecessor.
    pub fn apply(&self, change: &Change) {
        if let Some(RootRecord { dir }) = change.puts() {
            self.stored_roots.lock().insert(dir.clone());
            if !self.is_root(&dir) {
                self.shuffle.disks.add(dir);
            }
        } else if let Some(DemandsRecord { demands }) = change.puts() {
            *self.stored_demands.lock() = demands;
        } else if let Some(AppRecord { app, demands }) = change.puts() {
            // A restart with the wrong settings must not lay open what was protected.
            let unmet = self.unmet(&demands);
            match unmet {
                Some(key) => error!(app, "not serving an application that was promised {key}"),
                None => self.shuffle.registry.admit(&app),
            }
            self.ledger.lock().note(app, unmet.is_none(), Instant::now());
        } else if let Change::RemoveApp { app } = change {
            self.ledger.lock().forget(app);
        }
    }

    pub async fn take_report(&self, node: &Node, report: Report) -> Result<(), Refusal> {
        let mut roots = self.reported_roots.lock().await;
        self.judge(&report).map_err(Refusal::Because)?;
        self.compare(&report);
        let new_roots: Vec<_> =
            report.local_dirs.iter().filter(|dir| !roots.contains(*dir)).cloned().collect();
        let mut changes = self.add_roots(&new_roots).await;
        if *self.stored_demands.lock() != report.demands {
            changes.push(Change::put(&DemandsRecord { demands: report.demands.clone() }));
        }
        let registry = &self.shuffle.registry;
        let has_executors = |app: &str| registry.has_executors(app) || registry.absent.has_app(app);
        changes.extend(self.ledger.lock().changes(&report, Instant::now(), has_executors));
        if !changes.is_empty() {
            node.commit(changes).await?;
        }
        roots.extend(new_roots);
        self.ledger.lock().settle(report);
        Ok(())
    }

    pub fn is_running(&self, app: &str) -> bool {
        self.ledger.lock().is_running(app, Instant::now())
    }

    /// Fails while faro refuses the NodeManager. Silence is no fault: the NodeManager may run its
    /// health check before it starts its auxiliary services.
    pub fn check(&self) -> Result<(), Refusal> {
        self.verdict.lock().clone().unwrap_or(Ok(())).map_err(Refusal::Because)
    }

    pub fn problems(&self) -> Vec<String> {
        let refusal = self.verdict.lock().clone().and_then(Result::err);
        let refusal = refusal.map(|why| format!("faro takes no new application, since {why}"));
        refusal.into_iter().chain(self.mismatches.lock().clone()).collect()
    }

    /// Refusing the NodeManager over these would cost it all its containers, so they are only shown.
    fn compare(&self, report: &Report) {
        let (found, mut known) = (self.defaults.mismatches(&report.site), self.mismatches.lock());
        found.iter().filter(|line| !known.contains(line)).for_each(|line| warn!("{line}"));
        *known = found;
    }

    /// A successor that lacks a protection must leave the running faro in place.
    pub fn serves_all(&self) -> io::Result<()> {
        if let Some(key) = self.unmet(&self.stored_demands.lock()) {
            return Err(io::Error::other(mismatch(key)));
        }
        match self.ledger.lock().withheld() {
            Some(app) => Err(io::Error::other(format!(
                "{app:?} was promised a security setting that is off in this faro"
            ))),
            None => Ok(()),
        }
    }

    /// Resolves stored roots too, since their disks may have been mounted after faro started.
    /// Each is stored only once, so that it always loads before the executors that lie under it.
    async fn add_roots(&self, dirs: &[PathBuf]) -> Vec<Change> {
        let adding = dirs.iter().cloned().map(|dir| {
            let disks = self.shuffle.disks.clone();
            tokio::task::spawn_blocking(move || disks.add(dir))
        });
        join_all(adding).await;
        let stored = self.stored_roots.lock();
        let unstored = dirs.iter().filter(|dir| !stored.contains(*dir));
        unstored.map(|dir| Change::put(&RootRecord { dir: dir.clone() })).collect()
    }

    fn is_root(&self, dir: &Path) -> bool {
        self.shuffle.disks.find(dir).is_some()
    }

    fn unmet<'a>(&self, demands: &'a [String]) -> Option<&'a str> {
        demands.iter().map(String::as_str).find(|key| !self.protections.contains(key))
    }

    fn objection(&self, Report { demands, local_dirs, .. }: &Report) -> Option<String> {
        let new_roots = local_dirs.iter().filter(|dir| !self.is_root(dir)).count();
        if let Some(key) = self.unmet(demands) {
            Some(mismatch(key))
        } else if let Some(dir) = local_dirs.iter().find(|dir| !dir.is_absolute()) {
            Some(format!("the local directory {dir:?} is not an absolute path"))
        } else if self.shuffle.disks.iter().count() + new_roots > DISKS_MAX {
            Some(format!("faro takes at most {DISKS_MAX} local directories"))
        } else {
            None
        }
    }

    /// Reports come every second, so this logs only a change of verdict.
    fn judge(&self, report: &Report) -> Result<(), String> {
        let verdict = self.objection(report).map_or(Ok(()), Err);
        if self.verdict.lock().replace(verdict.clone()).as_ref() == Some(&verdict) {
            return verdict;
        }
        match &verdict {
            Err(cause) => error!(cause, "refusing the NodeManager"),
            Ok(()) => {
                info!(roots = ?report.local_dirs, "the NodeManager is reporting");
                for key in self.protections.iter().filter(|key| !report.demands(key)) {
                    warn!("faro has {key} on, and the NodeManager does not");
                }
            }
        }
        verdict
    }
}

fn mismatch(key: &str) -> String {
    format!("the NodeManager has {key} on, and faro does not")
}
