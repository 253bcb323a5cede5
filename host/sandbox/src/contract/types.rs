//! Types that several hooks share.

use serde::{Deserialize, Serialize};

/// Sorted by key, with no key twice.
pub type Labels = Vec<(String, String)>;

/// Milliseconds since the Unix epoch.
pub type Timestamp = u64;

pub type NodeId = u32;

/// Bit `i` is the device with index `i`.
pub type GpuSet = u64;

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Context {
    pub time: Timestamp,
    pub seed: u64,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Amount {
    pub name: String,
    /// Millicores for `cpu`, and bytes or whole units for all others.
    pub value: u64,
}

#[derive(Clone, Debug, Serialize)]
pub struct Resources {
    pub cpu_milli: u64,
    pub memory_bytes: u64,
    pub other: Vec<Amount>,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct GpuDemand {
    pub count: u32,
    pub milli_each: u16,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub enum Operator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
    Gt,
    Lt,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Requirement {
    pub key: String,
    pub operator: Operator,
    pub values: Vec<String>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Pod {
    pub uid: String,
    pub namespace: String,
    pub name: String,
    pub workload: String,
    pub tenant: String,
    pub labels: Labels,
    pub annotations: Labels,
    pub priority: i32,
    pub requests: Resources,
    pub gpus: GpuDemand,
    pub node_terms: Vec<Vec<Requirement>>,
    /// Empty without one.
    pub gang: String,
    pub gang_size: u32,
    /// Empty without one.
    pub role: String,
    pub rank: Option<u32>,
    /// Empty if it is unknown.
    pub user: String,
    pub time_limit_ms: Option<u64>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Assignment {
    pub pod: Pod,
    pub node: NodeId,
    pub gpus: GpuSet,
}

/// Differences from a plugin's copy of the nodes, to assume for one call.
#[derive(Clone, Debug, Serialize)]
pub struct WhatIf {
    pub removed: Vec<Assignment>,
    pub added: Vec<Assignment>,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Refusal {
    pub reason: String,
    pub retry_at: Option<Timestamp>,
}
