//! A Task's status. All that its launch and life depend on is here, so a restart loses nothing.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::Time;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
pub enum Phase {
    #[default]
    Queued,
    Running,
    Suspended,
    Succeeded,
    Failed,
    Stopped,
}

impl Phase {
    pub const ALL: [Self; 6] = [
        Self::Queued,
        Self::Running,
        Self::Suspended,
        Self::Succeeded,
        Self::Failed,
        Self::Stopped,
    ];

    pub fn is_final(self) -> bool {
        self >= Self::Succeeded
    }
}

impl std::fmt::Display for Phase {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        std::fmt::Debug::fmt(self, f)
    }
}

/// What berth is doing about the Task's objects. Each step is stored before it is begun.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
pub enum Step {
    /// No attempt is under way.
    #[default]
    Waiting,
    Launching,
    /// Every rank's pod has been created, and none is created again in this attempt.
    Launched,
    RollingBack,
    /// An attempt has ended, and what it left is being deleted.
    Clearing,
    Done,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    pub phase: Phase,
    pub reason: String,
    pub message: String,
    pub step: Step,
    /// How many launches have begun.
    pub attempt: u32,
    pub failures: u32,
    pub preemptions: u32,
    pub epochs_done: u32,
    /// From the first start of a rank to the last end, summed over the attempts that have ended.
    pub duration_ms: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub finished_at: Option<Time>,
    /// When this attempt began, and when all its ranks had nodes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub queued_at: Option<Time>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub placed_at: Option<Time>,
    /// The next attempt, or the next try of this launch, waits until then.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub not_before: Option<Time>,
    pub failed_tries: u32,
    pub has_manager: bool,
    /// Of the Task that it follows, once that has been seen.
    pub leader_uid: String,
    /// Whether that was seen to succeed.
    pub has_followed: bool,
    /// Where ranks share an address, each has a port from this one on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub first_port: Option<u16>,
    /// Of the latest attempt.
    pub ranks: Vec<Rank>,
    pub slices: Vec<Slice>,
    pub phases: Vec<Transition>,
}

impl Status {
    pub fn of(task: &Value) -> Self {
        Self::deserialize(&task["status"]).unwrap_or_default()
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
pub enum RankPhase {
    #[default]
    Pending,
    Running,
    Succeeded,
    Failed,
    /// Its attempt ended first.
    Stopped,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Rank {
    pub rank: u32,
    pub pod: String,
    pub phase: RankPhase,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub started_at: Option<Time>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub finished_at: Option<Time>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exit_code: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub result: Option<Value>,
}

impl Rank {
    pub fn has_ended(&self) -> bool {
        self.phase >= RankPhase::Succeeded
    }
}

/// One that has succeeded, with rank 0's result.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Slice {
    pub first_epoch: u32,
    pub epochs: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub result: Option<Value>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub struct Transition {
    pub phase: Phase,
    pub time: Time,
    pub reason: String,
    pub message: String,
}
