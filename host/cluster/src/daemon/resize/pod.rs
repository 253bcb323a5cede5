//! Reconciles one running pod: resize it, take back a resize that its kubelet will not do, or wait.

use std::sync::Arc;
use std::time::Duration;

use berth_admission::Admission;
use berth_admission::resize::{Resizing, RunningPod};
use berth_engine::{Pod, Timestamp};
use berth_objects::json::{items, text, time};
use berth_objects::{ASKED_ANNOTATION, Metadata, RESIZE_ANNOTATION, Time, decode};
use berth_policy::now;
use serde_json::{Value, json};

use super::autoscalers::Autoscalers;
use crate::api::pod_path;
use crate::daemon::Shared;
use crate::daemon::events::{self, Event};

const MINUTE_MS: u64 = 60_000;
/// For what berth does not follow by a version: facts, exceptions, LimitRanges and ageing runs.
const LOOK_AGAIN_MS: u64 = 30 * MINUTE_MS;
/// After something stood in the way that may pass.
const RETRY_MS: u64 = MINUTE_MS / 2;
/// A deferred resize counts in full on its node, and so keeps other pods out.
const LONGEST_DEFERRAL_MS: u64 = 5 * MINUTE_MS;
const REST_AFTER_A_WITHDRAWAL_MS: u64 = 60 * MINUTE_MS;
const MEMORY_MARGIN_PERCENT: u64 = 10;
const WATCH_PATIENCE: Duration = Duration::from_secs(5);

pub(super) struct Outcome {
    pub metadata: Metadata,
    pub again_at: Timestamp,
    pub has_written: bool,
}

enum Unwritten {
    /// The pod has changed meanwhile, or this replica no longer leads.
    Outdated,
    Refused(String),
}

enum Next {
    Wait(Timestamp),
    Resize(Vec<Resizing>),
    /// With the kubelet's answer.
    Withdraw(Vec<Resizing>, String),
}

pub(super) async fn reconcile(shared: &Arc<Shared>, pod: &Arc<Pod>) -> Outcome {
    let mut outcome =
        Outcome { metadata: Metadata::default(), again_at: now() + RETRY_MS, has_written: false };
    let stored = shared.api.get(&pod_path(&pod.namespace, &pod.name)).await.ok();
    let Some(stored) = stored.filter(|own| own["metadata"]["uid"] == pod.uid) else {
        return outcome;
    };
    outcome.metadata = decode(&stored["metadata"]).unwrap_or_default();
    let Some(running) = RunningPod::of(stored).map(Arc::new) else {
        return Outcome { again_at: Timestamp::MAX, ..outcome };
    };
    let (resizings, rest_ms, reason, lead) = match decide(shared, &running).await {
        Ok(Next::Wait(again_at)) => return Outcome { again_at, ..outcome },
        Ok(Next::Resize(resizings)) => {
            (resizings, shared.config.resize.interval_ms, "Resized", String::new())
        }
        Ok(Next::Withdraw(resizings, answer)) => (
            resizings,
            REST_AFTER_A_WITHDRAWAL_MS,
            "ResizeWithdrawn",
            format!("the kubelet answered {answer}, so berth "),
        ),
        Err(problem) => {
            tracing::warn!(
                namespace = pod.namespace,
                pod = pod.name,
                "cannot tell whether to resize it: {problem}"
            );
            return outcome;
        }
    };
    let lines = Vec::from_iter(resizings.iter().flat_map(|each| each.lines("set"))).join(", ");
    let (kind, reason, note) =
        match write(shared, pod, &running, &resizings, Time(now()).plus(rest_ms)).await {
            Ok(()) => (if lead.is_empty() { "Normal" } else { "Warning" }, reason, lead + &lines),
            Err(Unwritten::Outdated) => return outcome,
            Err(Unwritten::Refused(refusal)) => {
                ("Warning", "ResizeFailed", format!("berth could not {lines}: {refusal}"))
            }
        };
    events::emit(
        shared,
        &mut shared.state.lock(),
        Event { pod: pod.clone(), kind, reason: reason.into(), note },
    );
    Outcome { has_written: true, ..outcome }
}

async fn decide(shared: &Arc<Shared>, pod: &Arc<RunningPod>) -> Result<Next, String> {
    let condition = |name: &str| {
        items(&pod.object()["status"]["conditions"])
            .find(|each| each["type"] == name && each["status"] == "True")
    };
    if let Some(pending) = condition("PodResizePending") {
        return Ok(answer_to(pending, pod));
    } else if condition("PodResizeInProgress").is_some() {
        return Ok(Next::Wait(now() + LOOK_AGAIN_MS));
    } else if now() < pod.note.not_before.0 {
        return Ok(Next::Wait(pod.note.not_before.0));
    }
    let own = pod.clone();
    let size = move |admission: &Admission| {
        Admission { dry_run: false, ..admission.clone() }.resizings(&own)
    };
    let mut resizings = shared.admitting(pod.view().metadata.namespace(), size).await?;
    let is_worth_it = |each: &Resizing| each.is_at_least(shared.config.resize.threshold_percent);
    resizings.retain(is_worth_it);
    if !resizings.is_empty() {
        let autoscalers = Autoscalers::of(&shared.api, &pod.view().metadata)
            .await
            .map_err(|error| error.to_string())?;
        resizings.retain(|each| !autoscalers.scale_on(each));
    }
    if shared.prometheus.is_none() {
        resizings.retain(|each| !each.lowers_memory());
    }
    if resizings.is_empty() {
        return Ok(Next::Wait(now() + LOOK_AGAIN_MS));
    }
    let mut resizings = above_present_use(shared, &pod.view().metadata, resizings).await;
    resizings.retain(is_worth_it);
    drop_growth_that_does_not_fit(shared, pod, &mut resizings);
    Ok(if resizings.is_empty() || !pod.keeps_its_class(&resizings) {
        Next::Wait(now() + RETRY_MS)
    } else {
        Next::Resize(resizings)
    })
}

/// A resize that is not berth's own is left to whoever asked for it.
fn answer_to(pending: &Value, pod: &RunningPod) -> Next {
    let (reason, withdrawal) = (text(&pending["reason"]), pod.withdrawal());
    let deferred_until = time(&pending["lastTransitionTime"]) + LONGEST_DEFERRAL_MS;
    if withdrawal.is_empty() {
        Next::Wait(now() + LOOK_AGAIN_MS)
    } else if reason == "Deferred" && now() < deferred_until {
        Next::Wait(deferred_until)
    } else {
        Next::Withdraw(withdrawal, format!("{reason} ({})", text(&pending["message"])))
    }
}

/// Memory falls no further than what a container uses now, and not at all without a reading.
async fn above_present_use(
    shared: &Shared,
    pod: &Metadata,
    resizings: Vec<Resizing>,
) -> Vec<Resizing> {
    let mut kept = Vec::new();
    for mut each in resizings {
        if each.lowers_memory() {
            let Some(prometheus) = &shared.prometheus else { continue };
            let Some(used) =
                prometheus.memory_now(pod.namespace(), &pod.name, &each.container).await
            else {
                continue;
            };
            each.clamp_to_floor(
                (used + used / 100 * MEMORY_MARGIN_PERCENT).next_multiple_of(1 << 20),
            );
        }
        kept.push(each);
    }
    kept
}

fn drop_growth_that_does_not_fit(shared: &Shared, pod: &RunningPod, resizings: &mut Vec<Resizing>) {
    let metadata = &pod.view().metadata;
    for (resource, more) in pod.growth(resizings).iter().filter(|(_, more)| *more > 0) {
        let growth = [(resource, more)].into_iter().collect();
        if let Some(obstacle) =
            shared.state.lock().scheduler.engine().obstacle_to_growth(&metadata.uid, &growth)
        {
            tracing::info!(
                namespace = metadata.namespace(),
                pod = metadata.name,
                "it cannot be given more {resource}: {obstacle}"
            );
            resizings.retain(|each| each.resource != resource);
        }
    }
}

/// The notes go first: without them, a new leader would take the new size for what the pod asked for.
async fn write(
    shared: &Shared,
    pod: &Pod,
    running: &RunningPod,
    resizings: &[Resizing],
    not_before: Time,
) -> Result<(), Unwritten> {
    let path = pod_path(&pod.namespace, &pod.name);
    let send = async |subresource: &str, mut patch: Value, version: &Value| {
        shared.state.lock().acting_term().ok_or(Unwritten::Outdated)?;
        patch["metadata"]["resourceVersion"] = version.clone();
        match shared.api.patch(&format!("{path}/{subresource}"), "strategic-merge", &patch).await {
            Ok(written) => Ok(written["metadata"]["resourceVersion"].clone()),
            Err(error) if error.code() == Some(409) => Err(Unwritten::Outdated),
            Err(error) => Err(Unwritten::Refused(error.to_string())),
        }
    };
    let notes = |not_before: Time| {
        let note = json!(running.note_after(resizings, not_before)).to_string();
        json!({"metadata": {"annotations": {ASKED_ANNOTATION: json!(running.asked()).to_string(), RESIZE_ANNOTATION: note}}})
    };
    let noted =
        send("status", notes(not_before), &running.object()["metadata"]["resourceVersion"]).await?;
    let resized = match send("resize", running.patch(resizings), &noted).await {
        // Nothing was resized, so the pod need not rest.
        Err(Unwritten::Outdated) => {
            return send("status", notes(Time(now())), &Value::Null)
                .await
                .and(Err(Unwritten::Outdated));
        }
        other => other?,
    };
    wait_for_the_watch(shared, &pod.uid, &resized).await;
    Ok(())
}

/// The next pod's growth must be judged with this one's counted.
async fn wait_for_the_watch(shared: &Shared, uid: &str, version: &Value) {
    let number = |version: &str| version.parse::<u64>().unwrap_or(u64::MAX);
    let is_behind = || {
        shared
            .state
            .lock()
            .pods
            .get(uid)
            .is_some_and(|own| number(&own.seen.resource_version) < number(&text(version)))
    };
    let waiting = async {
        while is_behind() {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    tokio::time::timeout(WATCH_PATIENCE, waiting).await.ok();
}
