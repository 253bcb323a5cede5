//! The stored form of a `TaskRecord`, which is a public interface.

use berth_engine::{Labels, stable_hash};
use berth_objects::json::{given, items, text};
use berth_objects::{API_VERSION, Kind, Time, schema};
use berth_task_kinds::task::{
    Element, Phase, Rank, Slice, Status, TASK_LABEL, Transition, plain_name,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Audience;

#[derive(Clone, Debug)]
pub struct TaskRecord {
    pub metadata: Value,
    pub job: Job,
    pub status: Progress,
}

/// What was submitted. It is written once.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Job {
    /// The job's kind, such as Task, Job or PyTorchJob.
    pub kind: String,
    /// The job's name.
    pub name: String,
    /// The job's uid.
    pub uid: String,
    /// The job's run id and name as they were typed, if berth had to change them to be valid.
    pub aliases: Vec<String>,
    /// The user whom the job ran for.
    pub user: String,
    /// The name of the workflow that the job is a part of, if any.
    pub workflow: String,
    /// The workload whose UsageProfile has the job's usage.
    pub workload: String,
    /// When the job was created.
    #[schemars(with = "String")]
    pub created_at: Time,
    /// The job's spec as it was submitted. Over 32 KiB, berth cuts its long texts or leaves it out.
    #[schemars(with = "schema::AnyObject")]
    pub spec: Value,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Progress {
    #[serde(flatten)]
    pub course: Course,
    /// The job's labels.
    pub labels: Labels,
    #[serde(flatten)]
    pub audience: Audience,
    /// When the job was deleted. The record stays for --history-max-age after that.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deleted_at: Option<Time>,
    /// The notices about the job for its owners, each with the state of its delivery.
    pub notices: Vec<Notice>,
}

/// How a job has gone, whatever its kind.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Course {
    /// The job's latest phase: Queued, Running, Suspended, Unknown, Succeeded, Failed or Stopped.
    pub phase: Phase,
    /// Why the job is in its phase, in one word.
    pub reason: String,
    /// Why the job is in its phase, for people to read.
    pub message: String,
    /// How long the job ran, in milliseconds.
    pub duration_ms: u64,
    /// The node, times and outcome of each rank of a Task's latest attempt.
    pub ranks: Vec<Rank>,
    /// The latest slices of a Task that have succeeded, each with rank 0's result.
    pub slices: Vec<Slice>,
    /// The state of each element, if the job is an array.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub elements: Vec<Element>,
    /// The phases that the job has been through, oldest first.
    pub phases: Vec<Transition>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
pub struct Notice {
    /// The notice's identifier, which is also the Idempotency-Key header of its post.
    pub id: String,
    /// What the notice is about: a phase, `PendingTooLong` or `SizingAdvice`.
    pub topic: String,
    pub time: Time,
    /// The owners whom the notice is for.
    pub owners: Vec<String>,
    pub message: String,
    /// The state of the notice's delivery: Due, Sent or Failed.
    pub delivery: Delivery,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub enum Delivery {
    #[default]
    Due,
    Sent,
    Failed,
}

pub fn record_name(name: &str, uid: &str) -> String {
    format!("{}-{:012x}", plain_name(name), stable_hash(0, uid) >> 16)
}

impl TaskRecord {
    pub(super) fn new(namespace: &str, job: Job) -> Self {
        let metadata = json!({"name": record_name(&job.name, &job.uid), "namespace": namespace, "labels": {TASK_LABEL: plain_name(&job.name)}});
        Self { metadata, job, status: Progress::default() }
    }

    pub fn parse(object: &Value) -> Option<Self> {
        let (job, status) = (
            Job::deserialize(&object["spec"]).ok()?,
            Progress::deserialize(&object["status"]).ok()?,
        );
        Some(Self { metadata: object["metadata"].clone(), job, status })
    }

    pub fn namespace(&self) -> &str {
        self.metadata["namespace"].as_str().unwrap_or_default()
    }

    pub(super) fn object(&self) -> Value {
        json!({"apiVersion": API_VERSION, "kind": Kind::TaskRecord.name(), "metadata": self.metadata, "spec": self.job, "status": self.status})
    }
}

impl Course {
    pub fn of(kind: Kind, object: &Value) -> Self {
        if kind != Kind::Task {
            return Self::of_kubeflow(object);
        }
        let Status { phase, reason, message, duration_ms, ranks, slices, elements, phases, .. } =
            Status::of(object);
        Self { phase, reason, message, duration_ms, ranks, slices, elements, phases }
    }

    /// Of a job that has done nothing yet.
    pub(super) fn submitted(object: &Value) -> Self {
        let time = Time::of(&object["metadata"]["creationTimestamp"]).unwrap_or_default();
        let first = Transition { time, reason: "Submitted".into(), ..Transition::default() };
        Self { reason: first.reason.clone(), phases: vec![first], ..Self::default() }
    }

    /// Kubeflow keeps the last change of each condition.
    fn of_kubeflow(object: &Value) -> Self {
        let (status, created_at) = (
            &object["status"],
            Time::of(&object["metadata"]["creationTimestamp"]).unwrap_or_default(),
        );
        let changes = items(&status["conditions"]).filter_map(|each| {
            let phase = match (each["type"].as_str()?, each["status"] == "True") {
                ("Running", true) => Phase::Running,
                ("Restarting", true) | ("Suspended", false) => Phase::Queued,
                ("Suspended", true) => Phase::Suspended,
                ("Succeeded", true) => Phase::Succeeded,
                ("Failed", true) => Phase::Failed,
                _ => return None,
            };
            let time = Time::of(&each["lastTransitionTime"])
                .or(Time::of(&each["lastUpdateTime"]))
                .unwrap_or(created_at);
            let message = text(&each["message"]);
            let reason = given(&each["reason"]).unwrap_or(text(&each["type"]));
            Some(Transition {
                phase,
                time,
                reason: format!("{reason:.100}"),
                message: format!("{message:.1000}"),
            })
        });
        let mut phases = Self::submitted(object).phases;
        phases.extend(changes.take(20));
        phases[1..].sort_by_key(|each| (each.phase.is_final(), each.time));
        let Transition { phase, reason, message, .. } = phases.last().cloned().unwrap_or_default();
        let span = Time::of(&status["startTime"]).zip(Time::of(&status["completionTime"]));
        Self {
            phase,
            reason,
            message,
            duration_ms: span.map_or(0, |(start, end)| end.ms_since(start)),
            phases,
            ..Self::default()
        }
    }
}
