//! What `predict`, `order-queue` and `victim-cost` are shown.

use serde::Serialize;

use super::types::{Assignment, Pod, Timestamp};

#[derive(Clone, Copy, Debug, Serialize)]
pub struct PastRun {
    pub duration_ms: u64,
    pub time_limit_ms: Option<u64>,
    pub pods: u32,
}

#[derive(Clone, Debug, Serialize)]
pub struct WaitingWorkload {
    pub pod: Pod,
    pub cpu_milli: u64,
    pub memory_bytes: u64,
    pub gpu_milli: u64,
    pub created_at: Timestamp,
    pub runs_of_user: Vec<PastRun>,
    pub runs_of_workload: Vec<PastRun>,
    pub predicted_ms: Option<u64>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Victim {
    pub assignment: Assignment,
    pub since: Timestamp,
}

#[derive(Clone, Debug)]
pub enum AdviceCall {
    Predict(WaitingWorkload),
    OrderQueue { workload: WaitingWorkload, max_delay_ms: u64 },
    VictimCost { pod: Pod, victims: Vec<Victim> },
}

/// The answer to each [`AdviceCall`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Advice {
    RunTimeMs(Option<u64>),
    DelayMs(u64),
    Costs(Vec<u64>),
}
