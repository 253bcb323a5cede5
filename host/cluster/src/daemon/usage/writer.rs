//! Writes runs and advice into the `UsageProfile` objects, and removes what is too old.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use berth_objects::{API_VERSION, Kind};
use berth_policy::{PolicySet, now};
use berth_policy_kinds::usage::UsageProfile;
use http::Method;
use serde_json::json;

use super::backlog::Due;
use crate::api::{ApiError, path};
use crate::daemon::Shared;
use crate::prometheus::QueryError;

const TICK: Duration = Duration::from_secs(1);
const BETWEEN_SWEEPS: Duration = Duration::from_secs(60);
const BATCH: usize = 200;
const RETRY_MS: u64 = 5000;
/// An empty reading of a run that ended this long ago will stay empty.
const PATIENCE_MS: u64 = 300_000;
/// Each partial answer doubles the wait for the next try, so these last about six hours.
const MAX_PARTIAL_ANSWERS: u32 = 12;

pub(in crate::daemon) async fn keep_profiles(shared: &Arc<Shared>) {
    let between_sweeps = BETWEEN_SWEEPS.min(Duration::from_millis(
        shared.config.retention.period_ms.min(shared.config.retention.max_age_ms) / 4,
    ));
    let mut swept: Option<Instant> = None;
    // The version of each profile whose advice holds under these policies.
    let mut advised: (PolicySet, HashMap<String, String>) = Default::default();
    loop {
        tokio::time::sleep(TICK).await;
        let leads = shared.state.lock().acting_term().is_some();
        if swept.is_none_or(|at| at.elapsed() >= between_sweeps) {
            shared.backlog.lock().collect_periods(now());
            let pruned = Some(shared.state.lock().usage.clone())
                .filter(|_| leads)
                .map(|all| all.pruned(now()));
            for profile in pruned.into_iter().flatten() {
                write(shared, profile).await.ok();
            }
            swept = Some(Instant::now());
        }
        let mut by_workload: BTreeMap<(String, String), Vec<Due>> = BTreeMap::new();
        let taken = shared.backlog.lock().take(now(), BATCH);
        for due in taken.into_iter().filter(|due| due.is_wanted(&shared.state.lock().usage, now()))
        {
            by_workload
                .entry((due.pod.namespace.clone(), due.pod.workload.clone()))
                .or_default()
                .push(due);
        }
        for ((namespace, workload), runs) in by_workload {
            let again =
                if leads { record(shared, &namespace, &workload, runs).await } else { runs };
            let mut backlog = shared.backlog.lock();
            for due in again {
                let wait_ms = RETRY_MS << due.partial_answers.saturating_sub(1);
                backlog.push(Due { not_before: now() + wait_ms, ..due });
            }
        }
        if leads {
            refresh_advice(shared, &mut advised).await;
        }
    }
}

/// Returns the runs to try again.
async fn record(shared: &Arc<Shared>, namespace: &str, workload: &str, runs: Vec<Due>) -> Vec<Due> {
    let (mut again, mut measured) = (Vec::new(), Vec::new());
    for due in runs {
        let (container, is_down) =
            (&due.pod.containers[due.container], shared.state.lock().usage.is_suspended);
        let peaks = match shared.prometheus.as_ref().filter(|_| !is_down) {
            Some(prometheus) => prometheus
                .peaks(namespace, &due.pod.name, &container.name, due.span)
                .await
                .inspect_err(|error| {
                    tracing::warn!(
                        namespace,
                        pod = due.pod.name,
                        "cannot read its usage from Prometheus: {error}"
                    );
                }),
            None => Err(QueryError::Failed("it is down".into())),
        };
        let is_partial = matches!(peaks, Err(QueryError::Partial(_)));
        let may_yet_come = is_down
            || now().abs_diff(due.span.end) < PATIENCE_MS
            || (peaks.is_err() && shared.is_prometheus_down().await);
        match due.pod.sample(container, due.span, peaks.unwrap_or_default()) {
            Some(sample) => measured.push((due, sample)),
            None if is_partial && due.partial_answers < MAX_PARTIAL_ANSWERS => {
                shared.metrics.measured("partial", 1);
                again.push(Due { partial_answers: due.partial_answers + 1, ..due });
            }
            None if may_yet_come && !is_partial => again.push(due),
            None => {
                tracing::info!(
                    namespace,
                    pod = due.pod.name,
                    container = container.name,
                    "Prometheus has no complete series for this run"
                );
                shared.metrics.measured("empty", 1);
            }
        }
    }
    if !measured.is_empty() {
        let (mut profile, (runs, samples)): (_, (Vec<_>, Vec<_>)) =
            (shared.state.lock().usage.draft(namespace, workload), measured.into_iter().unzip());
        for sample in samples {
            profile.record(sample);
        }
        let is_new = profile.resource_version.is_empty();
        match write(shared, with_advice(shared, profile).await).await {
            Ok(()) => shared.metrics.measured("recorded", runs.len()),
            // Its namespace is going or gone.
            Err(error) if is_new && matches!(error.code(), Some(403 | 404)) => {}
            Err(_) => again.extend(runs),
        }
    }
    again
}

impl Shared {
    /// Tells an outage that has just begun from a query that will never work.
    async fn is_prometheus_down(&self) -> bool {
        match &self.prometheus {
            Some(prometheus) => prometheus.probe().await.is_err(),
            None => false,
        }
    }
}

async fn with_advice(shared: &Arc<Shared>, profile: UsageProfile) -> UsageProfile {
    let (namespace, profile) = (profile.namespace.clone(), Arc::new(profile));
    let copy = profile.clone();
    let advice = shared.admitting(&namespace, move |admission| admission.advise(&copy)).await;
    UsageProfile {
        advice: advice.ok().and_then(Result::ok).unwrap_or_default(),
        ..Arc::unwrap_or_clone(profile)
    }
}

async fn refresh_advice(
    shared: &Arc<Shared>,
    (policies, versions): &mut (PolicySet, HashMap<String, String>),
) {
    let stale: Vec<Arc<UsageProfile>> = {
        let state = shared.state.lock();
        if !policies.is_same(state.scheduler.policies()) {
            (*policies, *versions) = (state.scheduler.policies().clone(), HashMap::new());
        }
        versions.retain(|key, _| state.usage.profiles.contains_key(key));
        let all = state
            .usage
            .profiles
            .iter()
            .filter(|(key, own)| versions.get(*key) != Some(&own.resource_version));
        all.map(|(_, profile)| profile.clone()).take(BATCH).collect()
    };
    for old in stale {
        let new = with_advice(shared, UsageProfile::clone(&old)).await;
        if new.advice == old.advice || write(shared, new).await.is_ok() {
            versions.insert(old.key(), old.resource_version.clone());
        }
    }
}

/// Only over the version that it was made from.
async fn write(shared: &Shared, profile: UsageProfile) -> Result<(), ApiError> {
    let collection = path(API_VERSION, &profile.namespace, Kind::UsageProfile.plural());
    let (own, object, version) =
        (format!("{collection}/{}", profile.name), profile.object(), &profile.resource_version);
    let written = if profile.containers.is_empty() {
        shared
            .api
            .send(Method::DELETE, &own, &json!({"preconditions": {"resourceVersion": version}}))
            .await
    } else if version.is_empty() {
        shared.api.send(Method::POST, &collection, &object).await
    } else {
        let patch = json!([
            {"op": "replace", "path": "/metadata/resourceVersion", "value": version},
            {"op": "add", "path": "/spec", "value": object["spec"]},
            {"op": "add", "path": "/status", "value": object["status"]},
        ]);
        shared.api.patch(&own, "json", &patch).await
    };
    written.map(drop).inspect_err(|error| {
        if !matches!(error.code(), Some(404 | 409)) {
            tracing::warn!("cannot write {own}: {error}");
        }
    })
}
