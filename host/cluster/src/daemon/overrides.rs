//! Puts overrides into force, without waiting for any plugin to load.

use std::sync::Arc;

use berth_engine::Change;
use berth_objects::json::{items, text};
use berth_objects::{API_VERSION, Kind};
use berth_policy_kinds::{Action, Override};
use http::Method;
use serde_json::Value;

use super::policy_record::stand_in;
use super::update::Update;
use super::{Shared, State};
use crate::api::path;

pub(super) fn parse(object: &Value) -> Option<Override> {
    let name = text(&object["metadata"]["name"]);
    Override::parse(object)
        .inspect_err(|error| tracing::warn!(name, "cannot read the override: {error}"))
        .ok()
}

pub(super) fn apply(shared: &Arc<Shared>, state: &mut State, update: Update<Override>) {
    update.apply_to(&mut state.overrides.all);
    if !shared.config.observe {
        state.scheduler.apply(Change::Settings(state.overrides.settings(&shared.config.settings)));
    }
    take_out_disabled(state);
    shared.policies_changed.notify_one();
}

pub(super) fn take_out_disabled(state: &mut State) {
    for (id, record) in &mut state.policies {
        let ids = [id.clone(), stand_in(id)];
        if state.overrides.find(Action::Disable, Some(&record.written)).is_some()
            && ids.iter().any(|id| state.scheduler.policies().get(id).is_some())
        {
            record.load = None;
            state
                .scheduler
                .change_policies(|policies| ids.iter().for_each(|id| policies.remove(id)));
        }
    }
}

/// The promotions and undos whose policy has gone. Left there, they would hold for a new one of its name.
async fn orphans(shared: &Shared) -> Vec<(Override, String)> {
    let belongs_to = |order: &Override, policy: &Value| {
        order.policy_uid.as_ref().is_none_or(|uid| policy["metadata"]["uid"] == *uid)
    };
    let suspects = {
        let state = shared.state.lock();
        let rollouts = state
            .overrides
            .all
            .iter()
            .filter(|(_, order)| order.serve.is_some() && state.acting_term().is_some());
        let unclaimed = rollouts.filter_map(|(key, order)| {
            let (kind, name) = order.policy()?;
            let namespace =
                key.split('/').next().filter(|_| kind == Kind::Policy).unwrap_or_default();
            let id =
                if namespace.is_empty() { name.to_owned() } else { format!("{namespace}/{name}") };
            let is_claimed =
                state.policies.get(&id).is_some_and(|record| belongs_to(order, &record.object));
            let listing = format!(
                "{}?fieldSelector=metadata.name%3D{name}",
                path(API_VERSION, namespace, kind.plural())
            );
            (!is_claimed).then(|| (order.clone(), key.clone(), listing))
        });
        Vec::from_iter(unclaimed)
    };
    let mut orphans = Vec::new();
    // The watch of the policies may only be behind that of the overrides.
    for (order, key, listing) in suspects {
        if shared
            .api
            .get(&listing)
            .await
            .is_ok_and(|list| !items(&list["items"]).any(|policy| belongs_to(&order, policy)))
        {
            orphans.push((order, key));
        }
    }
    orphans
}

pub(super) async fn delete_lapsed(shared: &Shared) {
    let lapsed = {
        let state = shared.state.lock();
        let records = state
            .policies
            .values()
            .filter(|record| record.invalid.is_none() && state.acting_term().is_some());
        Vec::from_iter(
            records
                .filter_map(|record| state.overrides.lapsed(&record.written, record.generation()))
                .filter_map(|key| Some((state.overrides.all.get(&key)?.clone(), key))),
        )
    };
    for (known, key) in lapsed.into_iter().chain(orphans(shared).await) {
        let (namespace, name) = key.split_once('/').unwrap_or_default();
        let path = format!("{}/{name}", path(API_VERSION, namespace, Kind::Override.plural()));
        // A new order may have taken its place.
        if let Some(stored) = shared
            .api
            .get(&path)
            .await
            .ok()
            .filter(|stored| Override::parse(stored).is_ok_and(|own| own == known))
        {
            let options = serde_json::json!({"preconditions": {"resourceVersion": stored["metadata"]["resourceVersion"]}});
            shared.api.send(Method::DELETE, &path, &options).await.ok();
        }
    }
}
