//! A Task's status. All that its launch and life depend on is here, so a restart loses nothing.

use std::collections::BTreeMap;

use berth_objects::{Decimal, Time, schema};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Element, ParentState, StoppedBy};
use crate::credit;

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize, JsonSchema,
)]
pub enum Phase {
    #[default]
    Queued,
    Running,
    Suspended,
    /// Its member cluster cannot be reached.
    Unknown,
    Succeeded,
    Failed,
    Stopped,
}

impl Phase {
    pub const ALL: [Self; 7] = [
        Self::Queued,
        Self::Running,
        Self::Suspended,
        Self::Unknown,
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
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub enum TaskStep {
    /// No attempt is under way.
    #[default]
    Waiting,
    Launching,
    /// Every rank's pod has been created, and only an elastic Task's workers are created again.
    Launched,
    RollingBack,
    /// An attempt has ended, and what it left is being deleted.
    Clearing,
    Done,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    pub phase: Phase,
    pub reason: String,
    pub message: String,
    pub step: TaskStep,
    /// How many launches have begun.
    pub attempt: u32,
    pub failures: u32,
    pub preemptions: u32,
    pub epochs_done: u32,
    /// How long its ranks ran, in the attempts that have ended.
    pub duration_ms: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub finished_at: Option<Time>,
    /// When this attempt began.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub queued_at: Option<Time>,
    /// When all ranks of this attempt had nodes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub placed_at: Option<Time>,
    /// The next attempt, or the next try of this launch, waits until then.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub not_before: Option<Time>,
    pub failed_tries: u32,
    pub has_manager: bool,
    /// Of the Task that `after` names, once that has been seen.
    pub leader_uid: String,
    /// Whether all Tasks that it follows were seen to end as it needs.
    pub has_followed: bool,
    /// By name.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub parents: BTreeMap<String, ParentState>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stopped_by: Option<StoppedBy>,
    /// How often another run of an ancestor has taken it back to the queue.
    #[serde(skip_serializing_if = "is_zero")]
    pub revivals: u32,
    /// The last value of its annotation berth.dev/activity.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub activity: Option<String>,
    /// Since when it counts as idle.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub active_at: Option<Time>,
    /// Where ranks share an address, each has a port from this one on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub first_port: Option<u16>,
    /// What alone keeps its next attempt from beginning.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub waits_for: Option<Funds>,
    /// This, `cards`, `files` and `template` are as the catalogue gave them, whatever it says now.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub accelerator: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cards: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub files: Option<BTreeMap<String, String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<schema::AnyObject>")]
    pub template: Option<Value>,
    /// The tenant that pays for it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub account: Option<String>,
    /// For all pods of this attempt. An elastic Task pays for the workers that have nodes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hourly_price: Option<Decimal>,
    /// Of an hour of one of an elastic Task's workers.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub worker_price: Option<Decimal>,
    /// Of the attempts that have ended, and of the first `pricedMs` of this one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cost: Option<Decimal>,
    /// How long this attempt had run when its hourly price last changed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub priced_ms: Option<u64>,
    /// The member that it is sent to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cluster: Option<String>,
    /// Of its copy in the member, once that has been seen.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub member_uid: Option<String>,
    /// The time of the last of the copy's transitions that it has.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub heard_until: Option<Time>,
    /// The member that it goes to once its copy has been withdrawn.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub moving_to: Option<String>,
    /// How often it has gone to another member.
    #[serde(skip_serializing_if = "is_zero")]
    pub moves: u32,
    /// Of an array.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub elements: Vec<Element>,
    /// The array's changeable fields in JSON, as its elements have been given them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub passed_on: Option<String>,
    /// Of the latest attempt.
    pub ranks: Vec<Rank>,
    pub slices: Vec<Slice>,
    pub phases: Vec<Transition>,
}

fn is_zero(count: &u32) -> bool {
    *count == 0
}

impl Status {
    pub fn of(task: &Value) -> Self {
        Self::deserialize(&task["status"]).unwrap_or_default()
    }

    /// What rank 0 has reported.
    pub fn result(&self) -> Option<&Value> {
        self.ranks.first()?.result.as_ref()
    }

    /// The attempt that has pods, or is about to.
    pub fn live_attempt(&self) -> Option<u32> {
        matches!(self.step, TaskStep::Launching | TaskStep::Launched | TaskStep::RollingBack)
            .then_some(self.attempt)
    }

    /// From the first start of one of this attempt's ranks to the last end.
    pub fn running_ms(&self, now: Time) -> Option<u64> {
        let started = self
            .ranks
            .iter()
            .filter(|each| each.started_at.is_some() && self.live_attempt().is_some());
        let ended = started.clone().map(|each| each.finished_at.unwrap_or(now)).max()?;
        Some(ended.ms_since(started.filter_map(|each| each.started_at).min()?))
    }

    pub fn cost_at(&self, now: Time) -> Option<Decimal> {
        let unpriced =
            self.running_ms(now).unwrap_or(0).saturating_sub(self.priced_ms.unwrap_or(0));
        let running = self.hourly_price.map(|hourly| credit::cost(hourly, unpriced));
        self.cost.into_iter().chain(running).reduce(|sum, each| sum + each)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub enum Funds {
    Credit,
    Privacy,
}

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize, JsonSchema,
)]
pub enum RankPhase {
    #[default]
    Pending,
    Running,
    Succeeded,
    Failed,
    /// Its attempt ended first.
    Stopped,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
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
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Slice {
    pub first_epoch: u32,
    pub epochs: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub result: Option<Value>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
pub struct Transition {
    pub phase: Phase,
    pub time: Time,
    pub reason: String,
    pub message: String,
}
