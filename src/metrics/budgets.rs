//! How full each budget of memory is.

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

use crate::limits::{Budget, MemoryPlan};

type ByBudget<M> = Family<[(&'static str, &'static str); 1], M>;

#[derive(Default)]
pub struct BudgetSeries {
    bound: Gauge,
    used: ByBudget<Gauge>,
    max: ByBudget<Gauge>,
    short: ByBudget<Counter>,
}

impl BudgetSeries {
    pub(super) fn register(registry: &mut Registry) -> Self {
        let series = Self::default();
        let help = "The most memory that all parts of faro may hold together";
        registry.register("memory_bound_bytes", help, series.bound.clone());
        registry.register("budget_used_bytes", "Memory held of a budget", series.used.clone());
        registry.register("budget_max_bytes", "The size of a budget", series.max.clone());
        let help = "Seconds in which a budget, or an application's share of it, had no room";
        registry.register("budget_short_seconds", help, series.short.clone());
        series
    }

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
