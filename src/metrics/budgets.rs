//! How full each budget of memory is.

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::gauge::Gauge;

use super::series::{Labelled, series};
use crate::limits::{Budget, MemoryPlan};

series! {
    pub struct BudgetSeries {
        bound: Gauge = "memory_bound_bytes"
            "The most memory that all parts of faro may hold together",
        used: Labelled<Gauge> = "budget_used_bytes" "Memory held of a budget",
        max: Labelled<Gauge> = "budget_max_bytes" "The size of a budget",
        short: Labelled<Counter> = "budget_short_seconds"
            "Seconds in which a budget, or an application's share of it, had no room",
    }
}

impl BudgetSeries {
    pub fn update(&self, plan: &MemoryPlan, budgets: &[(&'static str, &Budget)]) {
        self.bound.set(plan.total() as i64);
        for (name, budget) in budgets {
            let label = [("budget", *name)];
            self.used.get_or_create(&label).set(budget.used() as i64);
            self.max.get_or_create(&label).set(budget.limit() as i64);
            let short = self.short.get_or_create(&label);
            short.inc_by(budget.shortage().seconds.saturating_sub(short.get()));
        }
    }
}
