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

use tracing::{error, info, warn};

use self::ledger::Ledger;
use self::records::{AppRecord, DemandsRecord, RootRecord};
pub use self::report::Report;
use crate::conf::{ConfError, SparkConf};
use crate::limits::retention::YARN_REPORT_LASTS;
use crate::limits::{DISKS_MAX, ROOT_RESOLVE_DEADLINE};
use crate::retention::table::Testimony;
use crate::retention::verdict::{End, Sign};
use crate::retention::{Retention, Scope};
use crate::rpc::Shared;
use crate::shuffle::Shuffle;
use crate::state::{Change, StoreClosed};
use crate::sync::Mutex;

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
    /// How the last report fared.
    verdict: Mutex<Option<Result<(), String>>>,
    stored_demands: Mutex<Vec<String>>,
    stored_roots: Mutex<HashSet<PathBuf>>,
}

impl Yarn {
    pub fn new(conf: &SparkConf, shuffle: Arc<Shuffle>) -> Result<Self, ConfError> {
        let mut protections = Vec::new();
        for key in PROTECTIONS {
            protections.extend(conf.bool(key)?.unwrap_or(false).then_some(key));
        }
        shuffle.registry.confine_to_app_caches();
        Ok(Self {
            shuffle,
            ledger: Mutex::new(Ledger::new(protections.contains(&AUTHENTICATE))),
            protections,
            defaults: site::Defaults::of(conf),
            mismatches: Mutex::default(),
            verdict: Mutex::default(),
            stored_demands: Mutex::default(),
            stored_roots: Mutex::default(),
        })
    }

    /// Follows a change, whether it comes from a report, the store or a predecessor.
    pub fn apply(&self, change: &Change) {
        if let Some(RootRecord { dir }) = change.puts() {
            self.shuffle.disks.add(&dir);
            self.stored_roots.lock().insert(dir);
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

    /// For a report that [`Self::judge`] has accepted.
    pub async fn take_report(
        &self,
        report: Report,
        (shared, retention): (&Shared, &Retention),
    ) -> Result<(), StoreClosed> {
        self.compare(&report);
        // Before any application is admitted, whose executors spell the roots with links resolved.
        let is_new = |app: &String| !self.shuffle.registry.knows(app);
        let known =
            if report.running.keys().any(is_new) { 0 } else { self.shuffle.disks.iter().count() };
        report.local_dirs.iter().for_each(|dir| _ = self.shuffle.disks.add(dir));
        shared.lanes.resolve_roots(known, ROOT_RESOLVE_DEADLINE).await;
        let decide = || {
            // Each root is stored only once, so that it always loads before the executors under it.
            let stored = self.stored_roots.lock();
            let unstored = report.local_dirs.iter().filter(|dir| !stored.contains(*dir));
            let mut changes: Vec<_> =
                unstored.map(|dir| Change::put(&RootRecord { dir: dir.clone() })).collect();
            if *self.stored_demands.lock() != report.demands {
                changes.push(Change::put(&DemandsRecord { demands: report.demands.clone() }));
            }
            for app in &report.ended {
                info!(app, "the application ended");
                changes.extend(retention.ending(app, End::Yarn, Scope::All).changes);
            }
            let has_executors = |app: &str| self.shuffle.registry.knows(app);
            changes.extend(self.ledger.lock().changes(&report, Instant::now(), has_executors));
            changes
        };
        shared.store.save(decide).await?;
        let running = report.running.keys().cloned().collect();
        retention.hear(
            Sign::Yarn,
            Testimony { running, ..Testimony::default() },
            YARN_REPORT_LASTS,
        );
        self.ledger.lock().settle(report);
        Ok(())
    }

    /// Fails while faro refuses the NodeManager. Silence is no fault: the NodeManager may run its
    /// health check before it starts its auxiliary services.
    pub fn check(&self) -> Result<(), String> {
        self.verdict.lock().clone().unwrap_or(Ok(()))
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
    pub fn judge(&self, report: &Report) -> Result<(), String> {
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
