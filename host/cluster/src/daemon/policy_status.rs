//! The leader writes the policies' status. Any replica writes that it has withdrawn a canary.

use std::sync::Arc;
use std::time::{Duration, Instant};

use berth_objects::Condition;
use berth_policy::{ActivePolicy, Kept, PolicyStatus, Problems, Standing};
use berth_policy_kinds::Action;
use serde_json::json;

use super::policy_record::PolicyRecord;
use super::webhook::Registered;
use super::{Shared, State};
use crate::api::path;

/// For what changes with every pod.
const BETWEEN_COUNTS: Duration = Duration::from_secs(2);

pub(super) async fn write(shared: &Shared, registered: Option<&Registered>) {
    write_each(shared, |state, id, record| match state.acting_term() {
        Some(_) => whole(state, id, record, registered),
        None => {
            let withdrawn = record
                .status
                .kept
                .updated(&state.scheduler, id, None)
                .withdrawn
                .filter(|own| Some(own) != record.status.kept.withdrawn.as_ref())?;
            Some(with(record, Kept { withdrawn: Some(withdrawn), ..record.status.kept.clone() }))
        }
    })
    .await;
}

/// For the next leader.
pub(super) async fn write_learned(shared: &Shared) {
    write_each(shared, |state, id, record| {
        let Kept { learned, .. } = record.status.kept.updated(&state.scheduler, id, None);
        (state.acting_term().is_some() && learned != record.status.kept.learned)
            .then(|| with(record, Kept { learned, ..record.status.kept.clone() }))
    })
    .await;
}

fn with(record: &PolicyRecord, kept: Kept) -> PolicyStatus {
    PolicyStatus { kept, ..record.status.clone() }
}

async fn write_each(
    shared: &Shared,
    status: impl Fn(&State, &str, &PolicyRecord) -> Option<PolicyStatus>,
) {
    let writes = {
        let state = shared.state.lock();
        let records = state.policies.iter().filter(|_| !shared.config.observe);
        Vec::from_iter(records.filter_map(|(id, record)| {
            Some((
                id.clone(),
                record.kind,
                record.object["metadata"]["resourceVersion"].clone(),
                status(&state, id, record)?,
            ))
        }))
    };
    for (id, kind, version, status) in writes {
        let (namespace, name) = id.split_once('/').unwrap_or(("", &id));
        shared
            .api
            .replace_status(
                &format!("{}/{name}", path(kind.api_version(), namespace, kind.plural())),
                &version,
                &json!(status),
            )
            .await;
        shared
            .state
            .lock()
            .policies
            .entry(id)
            .and_modify(|record| record.written_at = Instant::now());
    }
}

/// The status to write, if it differs from the one stored.
fn whole(
    state: &State,
    id: &str,
    record: &PolicyRecord,
    registered: Option<&Registered>,
) -> Option<PolicyStatus> {
    let (policies, overrides, stored) =
        (state.scheduler.policies(), &state.overrides, &record.status);
    let active = policies.get(id);
    // A status that says Ready must mean that the next pod meets the policy.
    let is_registered = registered.is_none_or(|each| {
        each.policies.get(id).map(Arc::as_ptr) == active.map(Arc::as_ptr)
            && each.policies.candidate(id).map(Arc::as_ptr)
                == policies.candidate(id).map(Arc::as_ptr)
    });
    let problems = match &record.load {
        _ if !is_registered => return None,
        _ if overrides.find(Action::Disable, Some(&record.written)).is_some() => {
            &Problems::default()
        }
        Some(load) if load.wanted.policy == overrides.applied_to(record.written.clone()) => {
            &Problems {
                own: record.invalid.clone().or(load.problems.own.clone()),
                ..load.problems.clone()
            }
        }
        _ => return None,
    };
    let kept =
        &record.status.kept.updated(&state.scheduler, id, overrides.rollout(&record.written));
    let mut status = Standing {
        policy: &record.written,
        generation: record.generation(),
        problems,
        kept,
        overrides,
    }
    .status(&state.scheduler);
    status.active_spec = record.loaded_spec.clone().or_else(|| stored.active_spec.clone());
    status.hooks =
        status.hooks.or_else(|| record.stored_hooks(&overrides.applied_to(record.written.clone())));
    let audits = [record.audit.clone(), stored.audit.clone()];
    status.audit = audits.into_iter().flatten().max_by_key(|own| own.at);
    let ready = status.conditions.first_mut()?;
    let admits = |active: &Arc<ActivePolicy>| active.admits();
    if problems.own.is_none()
        && active.into_iter().chain(policies.candidate(id).map(|each| &each.active)).any(admits)
    {
        match registered {
            None => {
                let message = "berth registers no webhook, so its inject, size and validate hooks may not run";
                *ready = Condition::ready("NoWebhook").saying(message);
            }
            Some(Registered { problem: None, lookups, .. }) => {
                if let Some((reason, message)) = active.and_then(|own| lookups.problem(&own.policy))
                {
                    *ready = Condition::not_ready(reason, message);
                }
            }
            Some(Registered { problem: Some(problem), .. }) => {
                *ready = Condition::not_ready("NotRegistered", problem);
            }
        }
    }
    ready.stamp(stored.conditions.first());
    let is_due = record.written_at.elapsed() > BETWEEN_COUNTS;
    (pressing_parts(&status) != pressing_parts(stored) || (is_due && status != *stored))
        .then_some(status)
}

/// A change to any of these is written at once.
fn pressing_parts(status: &PolicyStatus) -> impl PartialEq {
    let PolicyStatus { conditions, observed_generation, active_sha256, order, failures, .. } =
        status;
    let phase = status.candidate.as_ref().map(|own| own.phase);
    (conditions, observed_generation, active_sha256, order, failures, phase, &status.kept.history)
}
