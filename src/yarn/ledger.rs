//! Which applications faro knows from YARN, and the changes that a report calls for. No I/O.

use std::collections::HashMap;
use std::time::Instant;

use tracing::{info, warn};

use super::records::AppRecord;
use super::report::{Report, ServiceData};
use crate::auth::Secret;
use crate::limits::service::YARN_UNLISTED_GRACE;
use crate::state::{Change, SecretRecord};

pub struct Ledger {
    needs_secrets: bool,
    apps: HashMap<String, Entry>,
}

struct Entry {
    /// False while faro lacks a protection that the application was promised.
    is_admitted: bool,
    /// The service data that this process has acted on.
    data: Option<String>,
    listed: Instant,
}

impl Ledger {
    pub fn new(needs_secrets: bool) -> Self {
        Self { needs_secrets, apps: HashMap::new() }
    }

    pub fn note(&mut self, app: String, is_admitted: bool, now: Instant) {
        self.apps.insert(app, Entry { is_admitted, data: None, listed: now });
    }

    pub fn forget(&mut self, app: &str) {
        self.apps.remove(app);
    }

    /// Some application that is not admitted.
    pub fn withheld(&self) -> Option<&str> {
        self.apps.iter().find(|(_, entry)| !entry.is_admitted).map(|(app, _)| app.as_str())
    }

    /// Empty for a report that brings no news. Once the changes are applied, call [`Self::settle`].
    pub fn changes(
        &mut self,
        report: &Report,
        now: Instant,
        has_executors: impl Fn(&str) -> bool,
    ) -> Vec<Change> {
        let mut changes = Vec::new();
        for (app, data) in &report.running {
            changes.extend(self.start(app, data, &report.demands));
            self.apps.entry(app.clone()).and_modify(|entry| entry.listed = now);
        }
        // A restarted NodeManager does not list an application whose executors have all been
        // released, though its output is still wanted. With no registration there is nothing to
        // lose, since its next executor brings the secret again.
        let lost = self.apps.iter().filter(|(app, entry)| {
            now.duration_since(entry.listed) > YARN_UNLISTED_GRACE && !has_executors(app)
        });
        changes.extend(lost.map(|(app, _)| Change::RemoveApp { app: app.clone() }));
        changes
    }

    pub fn settle(&mut self, report: Report) {
        for (app, data) in report.running {
            self.apps.entry(app).and_modify(|entry| entry.data = Some(data));
        }
    }

    fn start(&self, app: &str, data: &str, demands: &[String]) -> Vec<Change> {
        let entry = self.apps.get(app);
        if entry.is_some_and(|entry| entry.data.as_deref() == Some(data)) {
            return Vec::new();
        }
        let ServiceData { secret, recovery_disabled } = ServiceData::decode(data);
        let mut changes = Vec::new();
        if entry.is_some_and(|entry| !entry.is_admitted) {
            // The NodeManager no longer demands what the old output was promised.
            changes.push(Change::RemoveApp { app: app.into() });
        }
        if recovery_disabled {
            changes.push(Change::KeepInMemory { app: app.into() });
        }
        if self.needs_secrets {
            match secret.filter(|secret| Secret::new(secret).is_ok()) {
                Some(secret) => {
                    changes.push(Change::put(&SecretRecord { app: app.into(), secret }))
                }
                None => warn!(app, "the application sent no secret; it needs spark.authenticate"),
            }
        }
        if entry.is_none_or(|entry| !entry.is_admitted) {
            info!(app, recovery_disabled, "the application started");
            changes.push(Change::put(&AppRecord { app: app.into(), demands: demands.into() }));
        }
        changes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_unlisted_application_is_forgotten_only_once_it_has_no_executors() {
        let start = Instant::now();
        let mut ledger = Ledger::new(false);
        for app in ["released", "emptied", "listed"] {
            ledger.note(app.into(), true, start);
        }
        let report = Report { running: [("listed".into(), "".into())].into(), ..Report::default() };
        let mut changes = |now| ledger.changes(&report, now, |app| app == "released");

        assert!(changes(start + YARN_UNLISTED_GRACE).is_empty());
        let forgotten = Change::RemoveApp { app: "emptied".into() };
        assert!(changes(start + 1000 * YARN_UNLISTED_GRACE) == [forgotten]);
    }

    #[test]
    fn a_report_is_news_until_it_is_settled() {
        let (mut ledger, now) = (Ledger::new(true), Instant::now());
        let report =
            || Report { running: [("a".into(), "czE=".into())].into(), ..Report::default() };
        assert_eq!(ledger.changes(&report(), now, |_| false).len(), 2);
        assert_eq!(ledger.changes(&report(), now, |_| false).len(), 2);

        ledger.note("a".into(), true, now);
        ledger.settle(report());
        assert!(ledger.changes(&report(), now, |_| false).is_empty());
    }
}
