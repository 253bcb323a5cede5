//! Records as the objects that `get` shows, with status in Kubernetes' shapes.

use berth_engine::{Load, Timestamp};
use berth_objects::{ContainerRole, EXPLANATION_ANNOTATION, Estimate, PodView};
use berth_policy::{NotReady, Problems, Reason, Standing};
use berth_quantity::Quantity;
use serde_json::{Map, Value, json};

use super::State;
use super::pods::PodRecord;
use super::policies::PolicyRecord;
use crate::run::{ContainerState, Ended, Phase, Status};

fn time(at: Timestamp) -> Value {
    jiff::Timestamp::from_second((at / 1000) as i64).ok().map(|at| at.to_string()).into()
}

/// Kubernetes leaves an absent field out.
fn without_nulls(mut object: Value) -> Value {
    if let Some(fields) = object.as_object_mut() {
        fields.retain(|_, value| !value.is_null());
    }
    object
}

fn condition(name: &str, holds: bool, reason: Option<&str>, message: Option<&str>) -> Value {
    let status = if holds { "True" } else { "False" };
    without_nulls(json!({"type": name, "status": status, "reason": reason, "message": message}))
}

pub(super) fn pod(record: &PodRecord) -> Value {
    let mut pod = record.object();
    pod["metadata"]["creationTimestamp"] = time(record.created_at);
    if let Some(deletion) = record.deletion {
        pod["metadata"]["deletionTimestamp"] = time(deletion.at);
    }
    for (key, value) in Estimate::annotations(record.estimate.as_ref()) {
        if let Some(value) = value {
            pod["metadata"]["annotations"][key] = value.into();
        }
    }
    // `berth get queue` reads the delay here, as it does on a cluster.
    if let Some(decision) =
        record.decision.as_ref().filter(|own| own.delayed_by.is_some() && record.binding.is_none())
    {
        pod["metadata"]["annotations"][EXPLANATION_ANNOTATION] = json!(decision).to_string().into();
    }
    if record.priority != 0 && record.binding.is_none() {
        pod["spec"]["priority"] = record.priority.into();
    }
    let run = record.run.as_ref();
    let (mut init, mut apps, mut ready) = (Vec::new(), Vec::new(), true);
    let view = PodView::parse(&record.admitted).ok().filter(|_| record.binding.is_some());
    for (index, (role, container)) in view.iter().flat_map(PodView::containers).enumerate() {
        let state = run.and_then(|run| run.containers.get(index)).cloned().unwrap_or_default();
        let mut status = container_status(&state);
        (status["name"], status["image"]) = (json!(container.name), json!(container.image));
        ready &= role == ContainerRole::Init || status["ready"] == true;
        if role == ContainerRole::App { &mut apps } else { &mut init }.push(status);
    }
    let waits_for = record.decision.as_ref().and_then(|decision| decision.reason.as_deref());
    let conditions = [
        condition(
            "PodScheduled",
            record.binding.is_some(),
            waits_for.and(Some("Unschedulable")),
            waits_for,
        ),
        condition("Ready", ready && !apps.is_empty(), None, None),
    ];
    pod["status"] = without_nulls(json!({
        "phase": run.map_or(Phase::Pending, |run| run.phase),
        "reason": run.and_then(|run| run.reason.as_ref()),
        "startTime": run.map(|run| time(run.started_at)),
        "conditions": conditions,
        "initContainerStatuses": (!init.is_empty()).then_some(init),
        "containerStatuses": (!apps.is_empty()).then_some(apps),
    }));
    pod
}

fn container_status(container: &ContainerState) -> Value {
    let terminated = |ended: &Ended| {
        json!({"terminated": without_nulls(json!({
            "exitCode": ended.exit_code,
            "reason": ended.reason,
            "message": ended.message,
            "startedAt": time(ended.started_at),
            "finishedAt": time(ended.finished_at),
        }))})
    };
    let previous = container.previous.as_ref();
    let (state, last) = match &container.status {
        Status::NotStarted => (json!({"waiting": {"reason": "PodInitializing"}}), None),
        Status::Running { started_at, .. } => {
            (json!({"running": {"startedAt": time(*started_at)}}), previous)
        }
        Status::BackingOff(ended) => {
            (json!({"waiting": {"reason": "CrashLoopBackOff"}}), Some(ended))
        }
        Status::Ended(ended) => (terminated(ended), previous),
    };
    json!({
        "state": state,
        "lastState": last.map_or(json!({}), terminated),
        "restartCount": container.restarts,
        "ready": matches!(container.status, Status::Running { ready: true, .. }),
    })
}

pub(super) fn policy(record: &PolicyRecord, State { scheduler, overrides, .. }: &State) -> Value {
    let (mut object, generation) = (record.object.clone(), record.generation);
    object["metadata"]["creationTimestamp"] = time(record.created_at);
    object["metadata"]["generation"] = generation.into();
    let Ok(policy) = &record.policy() else { return object };
    let loading = Problems {
        own: Some(NotReady {
            reason: Reason::Loading,
            message: "the plugin is being loaded".into(),
        }),
        candidate: None,
    };
    let current = record
        .load
        .as_ref()
        .filter(|load| load.wanted.policy == overrides.applied_to(policy.clone()));
    let kept = &record.kept.updated(scheduler, &policy.id(), overrides.rollout(policy));
    let standing = Standing {
        policy,
        generation,
        problems: current.map_or(&loading, |load| &load.problems),
        kept,
        overrides,
    };
    object["status"] = json!(standing.status(scheduler));
    object
}

pub(super) fn node(object: &Value, load: &Load) -> Value {
    let amount = |(name, amount): (&str, u64)| {
        (name.to_owned(), Quantity::from_amount(name, amount).to_string().into())
    };
    let requested: Map<String, Value> =
        load.requested.iter().chain([("pods", load.pods.into())]).map(amount).collect();
    let mut node = object.clone();
    node["status"]["capacity"] = object["status"]["allocatable"].clone();
    node["status"]["requested"] = requested.into();
    node["status"]["gpuFreeMilli"] = json!(load.gpu_free_milli);
    node
}
