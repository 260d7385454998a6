//! What faro tells operators about its budgets of memory.

use std::time::Instant;

use serde::{Deserialize, Serialize};

use crate::connection;
use crate::limits::operations::SHORTAGE_SHOWN_FOR;

#[derive(Default, Clone, Serialize, Deserialize)]
pub struct MemoryReport {
    /// The most that all parts of faro may hold together.
    pub bound_bytes: u64,
    pub budgets: Vec<BudgetReport>,
}

#[derive(Default, Clone, Serialize, Deserialize)]
pub struct BudgetReport {
    pub name: String,
    pub used_bytes: u64,
    pub max_bytes: u64,
    /// Whether it has had no room for somebody, lately or when it was no fuller than now.
    pub is_short: bool,
    /// The application that was at its share, unless the whole budget was used up.
    pub app_at_share: Option<String>,
}

impl MemoryReport {
    pub fn of(node: &connection::Node) -> Self {
        let budgets = node.budgets().map(|(name, budget)| {
            let shortage = budget.shortage();
            let has_eased = budget.used() < shortage.used;
            let lasts = |at: Instant| !has_eased || at.elapsed() < SHORTAGE_SHOWN_FOR;
            let is_short = shortage.last_at.is_some_and(lasts);
            BudgetReport {
                name: name.into(),
                used_bytes: budget.used() as u64,
                max_bytes: budget.limit() as u64,
                is_short,
                app_at_share: shortage.app_id.filter(|_| is_short).map(|id| id.to_string()),
            }
        });
        Self { bound_bytes: node.shuffle.memory.total() as u64, budgets: budgets.into() }
    }

    pub fn fullest(&self) -> Option<&BudgetReport> {
        let share = |budget: &BudgetReport| budget.used_bytes as f64 / budget.max_bytes as f64;
        self.budgets.iter().max_by(|a, b| share(a).total_cmp(&share(b)))
    }

    pub fn problems(&self) -> impl Iterator<Item = String> {
        let describe = |BudgetReport { name, app_at_share, .. }: &BudgetReport| match app_at_share {
            Some(app) => format!(
                "application {app:?} has used up its share of the {name} budget, and is delayed or \
                 refused; if its load is meant, give faro more memory"
            ),
            None => format!(
                "the {name} budget is used up, and large requests are delayed or refused; give \
                 faro more memory"
            ),
        };
        self.budgets.iter().filter(|budget| budget.is_short).map(describe)
    }
}
