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
    /// Queued, Running, Suspended, Succeeded, Failed or Stopped. The phase is Unknown while the
    /// Task's member cluster does not answer.
    pub phase: Phase,
    /// Why the Task is in its phase, in one word, such as Preempted.
    pub reason: String,
    /// Why the Task is in its phase, or what it waits for, for people to read.
    pub message: String,
    /// What berth is doing about the Task's objects: Waiting, Launching, Launched, RollingBack,
    /// Clearing or Done.
    pub step: TaskStep,
    /// The number of the latest attempt, counted from 1. An attempt is one start of all ranks.
    pub attempt: u32,
    /// How many of the Task's attempts have failed.
    pub failures: u32,
    /// How many attempts have ended because a rank was preempted, drained or deleted.
    pub preemptions: u32,
    /// The number of epochs in the slices that have succeeded.
    pub epochs_done: u32,
    /// How long the ranks ran in the attempts that have ended, in milliseconds.
    pub duration_ms: u64,
    /// When the Task ended.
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
    /// How many times in a row berth has failed to create this attempt's objects.
    pub failed_tries: u32,
    /// Whether berth has created the manager of this attempt.
    pub has_manager: bool,
    /// The uid of the Task that `spec.after` names, once berth has seen it.
    pub leader_uid: String,
    /// Whether berth has seen all the Task's parents end in the way that it needs.
    pub has_followed: bool,
    /// Each of the Task's parents as berth last saw it, by name.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub parents: BTreeMap<String, ParentState>,
    /// The ancestor that caused this Task to stop. Running that ancestor again revives the Task.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stopped_by: Option<StoppedBy>,
    /// How many times a new run of an ancestor has taken the stopped Task back to the queue.
    #[serde(skip_serializing_if = "is_zero")]
    pub revivals: u32,
    /// The last value that berth saw of the Task's annotation berth.dev/activity.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub activity: Option<String>,
    /// The time from which the Task counts as idle, for `spec.idleSeconds`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub active_at: Option<Time>,
    /// The first of the ranks' ports, where ranks share an address, as in local mode.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub first_port: Option<u16>,
    /// Credit or Privacy, if only a lack of credit or of privacy budget keeps the next attempt from
    /// beginning.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub waits_for: Option<Funds>,
    /// The Accelerator that the catalogue gave the Task. It stays the same for all attempts.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub accelerator: Option<String>,
    /// How many cards the catalogue gave each rank.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cards: Option<u32>,
    /// The files that the catalogue added to the Task's own, which are its algorithm's code.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub files: Option<BTreeMap<String, String>>,
    /// The pod template as the catalogue completed it. Later changes to the catalogue do not affect
    /// it.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<schema::AnyObject>")]
    pub template: Option<Value>,
    /// The tenant whose credit pays for the Task.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub account: Option<String>,
    /// The credit that all pods of this attempt cost for an hour. An elastic Task pays only for the
    /// workers that have nodes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hourly_price: Option<Decimal>,
    /// The credit that one worker of an elastic Task costs for an hour.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub worker_price: Option<Decimal>,
    /// The credit spent on the attempts that have ended, and on the first `pricedMs` of this one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cost: Option<Decimal>,
    /// How long this attempt had run when its hourly price last changed, in milliseconds.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub priced_ms: Option<u64>,
    /// The member cluster that the Task is sent to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cluster: Option<String>,
    /// The uid of the Task's copy in the member cluster, once berth has seen it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub member_uid: Option<String>,
    /// The time of the last change of phase that berth has taken over from the copy in the member
    /// cluster.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub heard_until: Option<Time>,
    /// The member cluster that the Task goes to next, once its present copy has been withdrawn.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub moving_to: Option<String>,
    /// How many times the Task has moved to another member cluster.
    #[serde(skip_serializing_if = "is_zero")]
    pub moves: u32,
    /// The state of each element, if the Task is an array.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub elements: Vec<Element>,
    /// The changeable fields of an array's spec, in JSON, as berth last passed them on to the
    /// elements.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub passed_on: Option<String>,
    /// The node, times and outcome of each rank of the latest attempt.
    pub ranks: Vec<Rank>,
    /// The last 32 slices that have succeeded, each with rank 0's result.
    pub slices: Vec<Slice>,
    /// The last 100 phases that the Task has been through, oldest first.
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
    /// Pending, Running, Succeeded or Failed, or Stopped if the rank's attempt ended first.
    pub phase: RankPhase,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub started_at: Option<Time>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub finished_at: Option<Time>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exit_code: Option<i64>,
    /// More about the rank's state. For a failed rank, it has the end of the log.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    /// The JSON that the rank wrote to $BERTH_RESULT_FILE.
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
    /// The slice's first epoch, counted from 0.
    pub first_epoch: u32,
    /// The number of epochs in the slice.
    pub epochs: u32,
    /// The JSON that the slice's rank 0 reported.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub result: Option<Value>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
pub struct Transition {
    pub phase: Phase,
    /// When the phase began.
    pub time: Time,
    pub reason: String,
    pub message: String,
}
