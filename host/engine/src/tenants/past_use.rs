//! What the engine is told of the past. It keeps no accounts over time itself.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::Amounts;

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
pub struct PastUse {
    /// Whether a tenant's users take turns by their shares, as tenants do.
    pub is_fair_to_users: bool,
    /// By name.
    pub tenants: BTreeMap<String, TenantHistory>,
}

impl PastUse {
    pub(crate) fn spent_budgets(&self) -> impl Iterator<Item = (&String, &SpentBudget)> {
        self.tenants.iter().filter_map(|(name, own)| Some((name, own.spent_budget.as_ref()?)))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
pub struct TenantHistory {
    /// For each user, the mean use of their pods in this tenant. Older use counts for less.
    pub users: BTreeMap<String, Amounts>,
    /// How much of its budget is spent. It is only for reports.
    pub budget_percent: Option<u64>,
    pub spent_budget: Option<SpentBudget>,
}

/// What follows for a tenant and all below it.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub enum SpentBudget {
    /// Their workloads go last, and reclaim nothing.
    Demotes,
    /// Their workloads wait, for this reason.
    Stops(String),
}
