//! Carries out the engine's evictions, and tells it of any that did not happen.

use std::sync::Arc;

use berth_engine::{Cause, Change, Eviction};
use berth_policy::now;
use futures_util::future::join_all;
use http::Method;
use k8s_openapi::api::policy::v1::Eviction as EvictionRequest;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{DeleteOptions, Preconditions};

use super::events::Event;
use super::job_tracking::{is_of_a_job, track_again, untrack};
use super::lease::LEASE_LOST;
use super::{Shared, events, moves};
use crate::api::{named, pod_path};

/// How long a pod that would not go is left alone.
const SPARED_MS: u64 = 10_000;

pub(super) async fn run(shared: Arc<Shared>, batch: Vec<Eviction>, term: u64) {
    let shared = &shared;
    let each = |dry_run: bool| {
        join_all(batch.iter().map(move |eviction| remove(shared, eviction, term, dry_run)))
    };
    // Half of the victims would make no room, so the API server is asked about them all first.
    let is_hard_to_undo = batch.len() > 1 || batch.iter().any(spares_its_job);
    let mut rehearsal =
        if is_hard_to_undo && matches!(batch[0].cause, Cause::Preempted | Cause::Moved) {
            each(true).await
        } else {
            Vec::new()
        };
    // A pod goes only once the next leader, too, would hold its new place.
    if batch[0].cause == Cause::Moved
        && rehearsal.iter().all(Result::is_ok)
        && let Err(problem) = moves::store(shared).await
    {
        rehearsal = vec![Err(problem); batch.len()];
    }
    let is_called_off = rehearsal.iter().any(Result::is_err);
    let results = if is_called_off { rehearsal } else { each(false).await };
    // All in one step, or the engine would count on the rest going and evict the first again.
    shared.change(|state| {
        for (Eviction { pod, cause, .. }, result) in batch.iter().zip(&results) {
            match result {
                Err(problem) => {
                    tracing::warn!(
                        namespace = pod.namespace,
                        pod = pod.name,
                        ?cause,
                        "cannot evict it: {problem}"
                    );
                    state.scheduler.apply(Change::Spare(pod.uid.clone(), now() + SPARED_MS));
                }
                Ok(()) if is_called_off => state.scheduler.apply(Change::Spare(pod.uid.clone(), 0)),
                Ok(()) => {}
            }
        }
    });
    for (Eviction { pod, cause, message }, _) in
        batch.iter().zip(results).filter(|(_, result)| !is_called_off && result.is_ok())
    {
        let (reason, note) =
            (format!("{cause:?}"), format!("{} {} {message}", pod.name, cause.words()));
        tracing::info!(namespace = pod.namespace, "{note}");
        shared.metrics.evicted(&reason);
        let kind = if matches!(cause, Cause::UnfinishedGang | Cause::TimeLimit) {
            "Warning"
        } else {
            "Normal"
        };
        let event = Event { pod: pod.clone(), kind, reason, note };
        events::emit(shared, &mut shared.state.lock(), event);
    }
}

/// Whether the pod's Job is not to count it as failed.
fn spares_its_job(Eviction { pod, cause, .. }: &Eviction) -> bool {
    is_of_a_job(pod)
        && match cause {
            // An overrun is the pod's own failure.
            Cause::TimeLimit => false,
            Cause::Moved => true,
            // A lone pod is left to its Job's own policy, as under kube-scheduler.
            _ => pod.gang.is_some(),
        }
}

async fn remove(
    shared: &Shared,
    eviction @ Eviction { pod, cause, .. }: &Eviction,
    term: u64,
    dry_run: bool,
) -> Result<(), String> {
    let _permit = shared.retries.acquire().await;
    let own_grace_seconds = {
        let state = shared.state.lock();
        if state.acting_term() != Some(term) {
            return Err(LEASE_LOST.into());
        }
        state.pods.get(&pod.uid).map_or(0, |tracked| tracked.seen.live.grace_seconds)
    };
    let max_grace_seconds = shared.config.settings.max_grace_ms / 1000;
    let shortened = (own_grace_seconds > max_grace_seconds).then_some(max_grace_seconds);
    // The uid keeps it from removing another pod of the same name.
    let options = DeleteOptions {
        preconditions: Some(Preconditions { uid: Some(pod.uid.clone()), resource_version: None }),
        grace_period_seconds: shortened.map(|seconds| seconds as i64),
        dry_run: dry_run.then(|| vec!["All".into()]),
        ..DeleteOptions::default()
    };
    let path = pod_path(&pod.namespace, &pod.name);
    let is_leaving = !dry_run && *cause != Cause::WouldPreempt;
    let is_untracked = is_leaving && spares_its_job(eviction) && untrack(shared, pod).await;
    let result = match cause {
        Cause::WouldPreempt => return Ok(()),
        Cause::UnfinishedGang => shared.api.send(Method::DELETE, &path, &options).await,
        Cause::Preempted | Cause::TimeLimit | Cause::Reserved | Cause::Moved => {
            let eviction = EvictionRequest {
                metadata: named(&pod.namespace, &pod.name),
                delete_options: Some(options),
            };
            shared.api.send(Method::POST, &format!("{path}/eviction"), &eviction).await
        }
    };
    match result {
        Err(error) if error.code() != Some(404) => {
            if is_untracked {
                track_again(shared, pod).await;
            }
            Err(error.to_string())
        }
        _ => Ok(()),
    }
}
