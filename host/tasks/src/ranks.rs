//! What a rank's pod says about it.

use berth_engine::GANG_IS_INCOMPLETE;
use berth_logs::{JobKey, LogId};
use berth_objects::json::{given, items, text};
use berth_objects::{NODES_ANNOTATION, Time};
use berth_task_kinds::task::{ATTEMPT_LABEL, RANK_LABEL, Rank, RankPhase, owning_task};
use serde_json::Value;

use crate::history::record_name;
use crate::results;

/// A kubelet cuts a termination message to this.
const MAX_RESULT_BYTES: usize = 4096;
/// Of failure text, whose end says most.
const MAX_MESSAGE_BYTES: usize = 2048;
const DEFAULT_GRACE_SECONDS: u64 = 30;
/// The ways of waiting that are no trouble.
const STARTING: [&str; 2] = ["ContainerCreating", "PodInitializing"];

pub(crate) struct RankPod {
    pub object: Value,
    pub attempt: u32,
    pub rank: Rank,
    pub is_being_deleted: bool,
    /// Whether it was ended for no fault of its own.
    pub was_terminated: bool,
    /// Why it has not started, if anything says.
    pub waits_for: Option<String>,
}

pub(crate) fn number(object: &Value, label: &str) -> Option<u32> {
    object["metadata"]["labels"][label].as_str()?.parse().ok()
}

/// Where the log of a pod is kept. `None` unless it is a Task's rank.
pub fn log_key(pod: &Value) -> Option<(JobKey, LogId)> {
    let (task, uid) = owning_task(pod)?;
    let id = LogId { attempt: number(pod, ATTEMPT_LABEL)?, rank: number(pod, RANK_LABEL)? };
    let namespace = pod["metadata"]["namespace"].as_str()?;
    Some((JobKey::new(namespace, &record_name(task, uid)).ok()?, id))
}

fn joined(parts: impl IntoIterator<Item = Option<String>>) -> Option<String> {
    parts.into_iter().flatten().reduce(|all, next| format!("{all}: {next}"))
}

/// It may be the end of a log, with progress bars and colours.
fn tail(text: &str) -> String {
    let shown = berth_logs::terminal::plain(text);
    let text = shown.trim();
    text[text.ceil_char_boundary(text.len().saturating_sub(MAX_MESSAGE_BYTES))..].into()
}

/// An eviction by its kubelet is not among these: the rank may have caused it, and would again.
fn is_disrupted(status: &Value) -> bool {
    let is_target = |each: &Value| {
        each["type"] == "DisruptionTarget"
            && each["status"] == "True"
            && each["reason"] != "TerminationByKubelet"
    };
    ["Terminated", "NodeShutdown", "Preempting"].iter().any(|reason| status["reason"] == *reason)
        || items(&status["conditions"]).any(is_target)
}

impl RankPod {
    pub fn parse(object: Value) -> Option<Self> {
        Self::read(&object).map(|read| Self { object, ..read })
    }

    fn read(object: &Value) -> Option<Self> {
        let (spec, status) = (&object["spec"], &object["status"]);
        let is_sidecar = |name: &Value| {
            items(&spec["initContainers"])
                .any(|each| each["name"] == *name && each["restartPolicy"] == "Always")
        };
        let (init, apps) =
            (items(&status["initContainerStatuses"]), items(&status["containerStatuses"]));
        let work = init.clone().filter(|each| !is_sidecar(&each["name"])).chain(apps.clone());
        let times = |field: &'static str| {
            work.clone()
                .flat_map(move |each| {
                    ["running", "terminated"].map(|state| Time::of(&each["state"][state][field]))
                })
                .flatten()
        };
        let ends = work.clone().map(|each| &each["state"]["terminated"]);
        let failed = ends
            .filter(|end| end["exitCode"].as_i64().is_some_and(|code| code != 0))
            .min_by_key(|end| Time::of(&end["finishedAt"]));
        let stuck =
            init.chain(apps.clone()).map(|each| &each["state"]["waiting"]).find(|waiting| {
                waiting["reason"].as_str().is_some_and(|reason| !STARTING.contains(&reason))
            });
        let waits_for = stuck
            .and_then(|waiting| joined([given(&waiting["reason"]), given(&waiting["message"])]));
        let can_never_start = stuck.is_some_and(|waiting| waiting["reason"] == "InvalidImageName");

        let phase = match status["phase"].as_str() {
            Some("Succeeded") => RankPhase::Succeeded,
            Some("Failed") => RankPhase::Failed,
            // The pod's other containers may run on for ever.
            _ if failed.is_some() || can_never_start => RankPhase::Failed,
            Some("Running") => RankPhase::Running,
            _ => RankPhase::Pending,
        };
        let first = apps.clone().find(|each| each["name"] == spec["containers"][0]["name"]);
        let end = failed
            .or(first.map(|each| &each["state"]["terminated"]))
            .filter(|_| phase >= RankPhase::Succeeded)
            .unwrap_or(&Value::Null);
        let (said, cause) = (
            given(&end["message"]),
            given(&end["reason"]).filter(|reason| reason != "Error" && reason != "Completed"),
        );
        let result = said.as_deref().and_then(results::parse);
        let said = said.filter(|_| result.is_none() || phase == RankPhase::Failed).map(|text| {
            if result.is_some() {
                format!("its log has the cause; its last result is {}", tail(&text))
            } else if phase != RankPhase::Succeeded {
                tail(&text)
            } else if text.len() >= MAX_RESULT_BYTES {
                "its result is left out, as it is over 4,096 bytes".into()
            } else {
                format!("its result is not JSON: {}", tail(&text))
            }
        });
        let of_pod = [
            given(&status["reason"]),
            given(&status["message"]).map(|text| tail(&text)),
            waits_for.clone().filter(|_| can_never_start),
        ];
        let unscheduled = items(&status["conditions"])
            .find(|each| each["type"] == "PodScheduled" && each["status"] == "False");
        Some(Self {
            attempt: number(object, ATTEMPT_LABEL)?,
            rank: Rank {
                rank: number(object, RANK_LABEL)?,
                pod: text(&object["metadata"]["name"]),
                phase,
                node: given(&spec["nodeName"]),
                started_at: times("startedAt").min(),
                finished_at: times("finishedAt").max().filter(|_| phase >= RankPhase::Succeeded),
                exit_code: end["exitCode"].as_i64(),
                message: joined(of_pod.into_iter().chain([cause, said]))
                    .filter(|_| phase >= RankPhase::Succeeded),
                result,
            },
            is_being_deleted: !object["metadata"]["deletionTimestamp"].is_null(),
            was_terminated: status["phase"] == "Failed" && is_disrupted(status),
            waits_for: waits_for
                .or(unscheduled
                    .and_then(|each| given(&each["message"]))
                    .filter(|text| !text.contains(GANG_IS_INCOMPLETE)))
                .map(|text| tail(&text)),
            object: Value::Null,
        })
    }

    /// Whether it would go on by itself. Its sidecars stop once the rest has.
    pub fn is_at_work(&self) -> bool {
        let status = &self.object["status"];
        let has_stopped = |each: &Value| each["state"]["terminated"].is_object();
        let has_failed =
            |each: &Value| has_stopped(each) && each["state"]["terminated"]["exitCode"] != 0;
        let is_ending = self.rank.has_ended()
            && (items(&status["containerStatuses"]).all(has_stopped)
                || items(&status["initContainerStatuses"]).any(has_failed));
        !is_ending && !matches!(status["phase"].as_str(), Some("Succeeded" | "Failed"))
    }

    pub fn grace_ms(&self) -> u64 {
        let seconds = self.object["spec"]["terminationGracePeriodSeconds"].as_u64();
        seconds.unwrap_or(DEFAULT_GRACE_SECONDS).saturating_mul(1000)
    }

    /// Whether any of its containers has run, or nobody can say any more. Only the runtime's own
    /// word counts against that, and never an exit code or output.
    pub fn may_have_started(&self) -> bool {
        let (metadata, status) = (&self.object["metadata"], &self.object["status"]);
        let could_not_start = |end: &Value| end["reason"] == "StartError";
        let has_run = |each: &Value| {
            let (end, earlier) = (&each["state"]["terminated"], &each["lastState"]["terminated"]);
            let was_created =
                Time::of(&end["startedAt"]).is_some() || given(&each["containerID"]).is_some();
            each["state"]["running"].is_object()
                || each["restartCount"].as_u64().is_some_and(|count| count > 0)
                || (earlier.is_object() && !could_not_start(earlier))
                || (end.is_object() && was_created && !could_not_start(end))
        };
        // A pod is Running for a moment after a container has failed to start.
        let has_a_failed_start = items(&status["containerStatuses"]).any(|each| {
            ["state", "lastState"].iter().any(|state| could_not_start(&each[state]["terminated"]))
        });
        // Only its kubelet knows what it did on its node.
        let is_unaccounted = self.rank.node.is_some()
            && (items(&status["conditions"]).any(|each| each["reason"] == "DeletionByPodGC")
                || (metadata["deletionGracePeriodSeconds"] == 0 && status["phase"] != "Failed"));
        is_unaccounted
            || status["phase"] == "Succeeded"
            || (status["phase"] == "Running" && !has_a_failed_start)
            || items(&status["initContainerStatuses"])
                .chain(items(&status["containerStatuses"]))
                .any(has_run)
    }

    /// From now on. A pod that is being deleted cannot be bound.
    pub fn cannot_start(&self) -> bool {
        self.object["status"]["phase"] == "Failed"
            || (self.is_being_deleted && self.rank.node.is_none())
    }

    /// Where it was told that the ranks are.
    pub fn told_nodes(&self) -> Option<String> {
        given(&self.object["metadata"]["annotations"][NODES_ANNOTATION])
    }
}
