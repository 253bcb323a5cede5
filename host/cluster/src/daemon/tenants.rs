//! Every replica puts the tenants into force. The leader writes their status.

use std::sync::Arc;
use std::time::Duration;

use berth_objects::{API_VERSION, Condition, Kind, decode};
use berth_policy_kinds::{Tenant, TenantStatus, Tenants, tenant_status};
use serde_json::{Value, json};

use super::update::Update;
use super::{Shared, State};
use crate::api::path;

const TICK: Duration = Duration::from_secs(1);

pub(super) fn apply(shared: &Arc<Shared>, state: &mut State, change: Update<Value>) {
    // Most changes are of a status, and reading a thousand tenants anew for each would take seconds.
    let mut has_changed = false;
    for (name, object) in change.each(state.tenants.keys()) {
        let essence = |object: &Value| (object["metadata"]["uid"].clone(), object["spec"].clone());
        has_changed |=
            state.tenants.remove(&name).as_ref().map(essence) != object.as_ref().map(essence);
        state.tenants.extend(object.map(|object| (name, object)));
    }
    if !has_changed {
        return;
    }
    // One that cannot be read keeps what it last had in force.
    let read = |(name, object): (&String, &Value)| {
        Tenant::read(object).ok().or_else(|| state.scheduler.tenants().written(name).cloned())
    };
    let tenants = Tenants::new(state.tenants.iter().filter_map(read).collect());
    state.scheduler.set_tenants(tenants);
    state.apply_past_use();
    shared.policies_changed.notify_one();
}

pub(super) async fn write_statuses(shared: &Shared) {
    loop {
        tokio::time::sleep(TICK).await;
        let writes = outdated(&shared.state.lock());
        for (name, version, status) in writes {
            shared
                .api
                .replace_status(
                    &format!("{}/{name}", path(API_VERSION, "", Kind::Tenant.plural())),
                    &version,
                    &status,
                )
                .await;
        }
    }
}

fn outdated(state: &State) -> Vec<(String, Value, Value)> {
    let tenants = state.scheduler.tenants();
    // A status that says Ready must mean that the next pod meets the tenant's rules.
    if state.tenants.is_empty()
        || state.acting_term().is_none()
        || state.tenants_in_force.as_ref().is_some_and(|known| known != tenants)
    {
        return Vec::new();
    }
    let statuses = tenant_status(tenants, state.scheduler.engine()).into_iter();
    let writes = statuses.filter_map(|(name, mut status)| {
        let stored = state.tenants.get(&name)?;
        let ready = status.conditions.first_mut()?;
        match Tenant::read(stored) {
            Err(error) => *ready = Condition::not_ready("InvalidSpec", error),
            Ok(own) if own.require_berth && state.tenants_in_force.is_none() => {
                *ready = Condition::not_ready("NoWebhook", "requireBerth needs berth's webhooks; start `berth serve` with --webhook-listen, and --webhook-service or --webhook-url");
            }
            Ok(_) => {}
        }
        let shown: TenantStatus = decode(&stored["status"]).unwrap_or_default();
        for (at, condition) in status.conditions.iter_mut().enumerate() {
            condition.stamp(shown.conditions.get(at));
        }
        status.observed_generation = stored["metadata"]["generation"].as_u64();
        (status != shown)
            .then(|| (name, stored["metadata"]["resourceVersion"].clone(), json!(status)))
    });
    writes.collect()
}
