//! Takes in the kinds of `resource.k8s.io`.

use std::collections::BTreeSet;
use std::sync::Arc;

use berth_engine::{Change, DeviceChange, DeviceClaim, DeviceClass, Pod, Slice, TaintRule};
use berth_objects::FieldError;
use berth_objects::devices::{self, API_VERSION, DeviceKind, TAINT_RULE_VERSIONS};
use serde_json::Value;

use super::version_of;
use crate::daemon::events::{self, Event};
use crate::daemon::update::Update;
use crate::daemon::watch::start_optional;
use crate::daemon::{Shared, State, newer};

pub(in crate::daemon) fn start_watches(shared: &Arc<Shared>) {
    let plural = |kind: DeviceKind| kind.names().1;
    let parse = |object: &Value| read(DeviceKind::Slice, object, devices::slice);
    start_optional(shared, API_VERSION, plural(DeviceKind::Slice), parse, apply_slices);

    let parse = |object: &Value| {
        Some((read(DeviceKind::Class, object, devices::class)?, object["spec"]["config"].clone()))
    };
    start_optional(shared, API_VERSION, plural(DeviceKind::Class), parse, apply_classes);

    let parse = |object: &Value| {
        Some((read(DeviceKind::Claim, object, devices::claim)?, version_of(object)))
    };
    start_optional(shared, API_VERSION, plural(DeviceKind::Claim), parse, apply_claims);

    if !shared.config.observe {
        let parse = |object: &Value| read(DeviceKind::Template, object, devices::template);
        start_optional(
            shared,
            API_VERSION,
            plural(DeviceKind::Template),
            parse,
            |_, state, update| {
                let changes = update.each(state.device_state().templates.keys());
                tell(state, changes, DeviceChange::Template);
            },
        );
    }
    for version in TAINT_RULE_VERSIONS {
        let parse = |object: &Value| devices::taint_rule(object).ok().flatten().map(Arc::new);
        start_optional(
            shared,
            version,
            plural(DeviceKind::TaintRule),
            parse,
            move |_, state, update| {
                apply_taint_rules(state, version, update);
            },
        );
    }
}

fn read<T>(
    kind: DeviceKind,
    object: &Value,
    parse: fn(&Value) -> Result<T, FieldError>,
) -> Option<Arc<T>> {
    let (kind, plural) = kind.names();
    newer::warn_of_unknown_fields(plural, object);
    let warn = |error: &FieldError| tracing::warn!(kind, name = %object["metadata"]["name"], "ignoring a {kind} that berth cannot read: {error}");
    parse(object).inspect_err(warn).ok().map(Arc::new)
}

fn tell<T>(
    state: &mut State,
    changes: Vec<(String, Option<T>)>,
    as_change: fn(String, Option<T>) -> DeviceChange,
) {
    if !changes.is_empty() {
        let changes = changes.into_iter().map(|(key, value)| as_change(key, value));
        state.scheduler.apply(Change::Devices(changes.collect()));
    }
}

fn apply_slices(shared: &Arc<Shared>, state: &mut State, update: Update<Arc<Slice>>) {
    let known = state.device_state();
    let mut changes = update.each(known.slice_names());
    changes.retain(|(name, slice)| known.slice(name) != slice.as_ref());
    let spanning_pools = known.spanning_pool_count();
    state.shares.have_nodes_changed |= !changes.is_empty();
    tell(state, changes, DeviceChange::Slice);
    if state.device_state().spanning_pool_count() != spanning_pools {
        state.resubmit_pods_with_devices(shared);
    }
}

fn apply_classes(
    shared: &Arc<Shared>,
    state: &mut State,
    update: Update<(Arc<DeviceClass>, Value)>,
) {
    let (classes, configs) = update.unzip();
    configs.apply_to(&mut state.devices.class_configs);
    let known = &state.device_state().classes;
    let mut changes = classes.each(known.keys());
    changes.retain(|(name, class)| known.get(name) != class.as_ref());
    if !changes.is_empty() {
        state.shares.have_nodes_changed = true;
        tell(state, changes, DeviceChange::Class);
        state.resubmit_pods_with_devices(shared);
    }
}

/// A server may serve one rule at several versions, so each version's go by keys of their own.
fn apply_taint_rules(state: &mut State, version: &str, update: Update<Arc<TaintRule>>) {
    let prefix = format!("{version}/");
    let known = state.device_state().taint_rules.keys();
    let names = Vec::from_iter(known.filter_map(|key| key.strip_prefix(&prefix)).map(String::from));
    let changes = update.each(names.iter()).into_iter();
    let changes = changes.map(|(name, rule)| (format!("{prefix}{name}"), rule));
    tell(state, changes.collect(), DeviceChange::TaintRule);
}

fn apply_claims(shared: &Arc<Shared>, state: &mut State, update: Update<(Arc<DeviceClaim>, u64)>) {
    if let Update::All(_, term) = update {
        state.devices.listed_in_term = term;
    }
    let known = &state.device_state().claims;
    let (mut changes, mut latest) = (Vec::new(), 0);
    let (mut concerned, mut allocated) = (BTreeSet::new(), Vec::new());
    for (key, seen) in update.each(known.keys()) {
        let (new, version) = seen.unzip();
        latest = latest.max(version.unwrap_or(0));
        let old = known.get(&key);
        if old == new.as_ref() {
            continue;
        }
        if matters_to_its_pods(old, new.as_ref()) {
            concerned.extend(state.devices.pods_by_claim.get(&key).into_iter().flatten().cloned());
            concerned
                .extend(old.into_iter().chain(&new).filter_map(|own| own.controller_uid.clone()));
            allocated.extend(
                new.iter()
                    .filter(|own| own.allocation.is_some())
                    .map(|own| (key.clone(), own.clone())),
            );
        }
        changes.push((key, new));
    }
    tell(state, changes, DeviceChange::Claim);
    for uid in concerned {
        state.resubmit(shared, &uid);
    }
    for (key, claim) in allocated {
        report_any_clash(shared, state, &key, &claim);
    }
    shared.claims_seen.send_if_modified(|seen| {
        // After a list the version may be lower, if etcd has been restored.
        latest > 0 && std::mem::replace(seen, latest) != latest
    });
}

/// A further consumer, or a driver's report, changes nothing for the other pods.
fn matters_to_its_pods(old: Option<&Arc<DeviceClaim>>, new: Option<&Arc<DeviceClaim>>) -> bool {
    old.zip(new).is_none_or(|(old, new)| {
        (&old.uid, old.deleting, &old.allocation, &old.controller_uid)
            != (&new.uid, new.deleting, &new.allocation, &new.controller_uid)
            || new.consumers.len() < old.consumers.len()
    })
}

fn report_any_clash(shared: &Arc<Shared>, state: &mut State, key: &str, claim: &DeviceClaim) {
    let clash =
        claim.allocation.as_ref().and_then(|own| state.device_state().first_clash(key, own));
    let Some(device) = clash.map(|grant| grant.device_name()) else { return };
    let note = format!("resourceclaim {key} has device {device}, which another claim has too");
    tracing::warn!("{note}; give each scheduler its own nodes");
    shared.metrics.saw_a_device_clash();
    if state.acting_term().is_none() {
        return;
    }
    let pods = claim.consumers.iter().filter_map(|uid| state.pods.get(uid));
    for pod in Vec::from_iter(pods.map(|tracked| tracked.seen.live.pod.clone())) {
        let event =
            Event { pod, kind: "Warning", reason: "DeviceClash".into(), note: note.clone() };
        events::emit(shared, state, event);
    }
}

impl State {
    fn resubmit_pods_with_devices(&mut self, shared: &Shared) {
        let pods = self.pods.values().map(|tracked| &tracked.seen.live.pod);
        let may_have_devices = |pod: &&Arc<Pod>| {
            !pod.resource_claims.is_empty()
                || pod.requests.other().any(|(name, _)| name.contains('/'))
        };
        let mut pods = Vec::from_iter(pods.filter(may_have_devices).cloned());
        pods.sort_by(|a, b| (a.created_at, &a.name).cmp(&(b.created_at, &b.name)));
        for pod in pods {
            self.resubmit(shared, &pod.uid);
        }
    }

    fn resubmit(&mut self, shared: &Shared, uid: &str) {
        if let Some(tracked) = self.pods.get(uid).filter(|tracked| tracked.assumed.is_none()) {
            self.place_or_queue(shared, uid, tracked.retry_at);
        }
    }
}
