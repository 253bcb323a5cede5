//! What `choose` and `order` are shown.

use serde::Serialize;

use super::types::{Amount, Labels, Resources, Timestamp};

/// What the offers are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum Question {
    Shape,
    Cluster,
}

#[derive(Clone, Debug, Serialize)]
pub struct Offer {
    pub name: String,
    pub labels: Labels,
    pub figures: Vec<(String, f64)>,
    pub requests: Vec<Amount>,
    pub room_for: Option<u32>,
}

#[derive(Clone, Debug, Serialize)]
pub struct BudgetAmount {
    pub budget: String,
    pub part: String,
    pub unit: String,
    pub value: f64,
}

#[derive(Clone, Debug, Serialize)]
pub struct Balance {
    pub left: BudgetAmount,
    pub total: f64,
}

/// A Task's ranks, while they wait for a privacy budget.
#[derive(Clone, Debug, Serialize)]
pub struct Group {
    pub namespace: String,
    pub name: String,
    pub labels: Labels,
    pub annotations: Labels,
    pub priority: i32,
    pub significance: Option<f64>,
    pub queued_at: Timestamp,
    pub pods: u32,
    pub requests: Resources,
    pub gpu_milli: u64,
    pub demands: Vec<BudgetAmount>,
}
