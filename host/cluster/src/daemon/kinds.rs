//! The kinds that are watched, and what takes in the changes to each.

use std::sync::Arc;

use berth_engine::{Change, Storage, StorageChange, StorageTable};
use berth_files::SupportingKind;
use berth_objects::{
    API_VERSION, DaemonSet, FieldError, HYPER_NODE_API_VERSION, HyperNode, Kind, Metadata,
    NamespaceLimits, PodGroupApi, decode, disruption_budget, storage,
};
use berth_policy::now;
use berth_policy_kinds::PolicyException;
use berth_policy_kinds::usage::{PodRuns, UsageProfile};
use berth_tasks::Controller;
use berth_tasks::history::Sighting;
use berth_workloads::WorkloadKind;
use serde_json::Value;

use super::watch::{start, start_optional};
use super::{
    Shared, State, admission, billing, devices, nodes, overrides, pod_groups, pods, policies,
    requesters, reservations, tasks, tenants, workloads,
};

/// A start waits for the pods, whose watch waits for the key to their users.
const REQUESTER_KEY: &str = "the key for requesters";

fn start_pods_once_the_key_is_known(shared: &Arc<Shared>) {
    if shared.config.webhook.is_none() {
        return start_pods(shared);
    }
    shared.state.lock().unsynced.insert(REQUESTER_KEY);
    let shared = shared.clone();
    tokio::spawn(async move {
        requesters::load_key(&shared).await;
        start_pods(&shared);
        shared.state.lock().unsynced.remove(REQUESTER_KEY);
        shared.policies_changed.notify_one();
    });
}

fn start_pods(shared: &Arc<Shared>) {
    let retention = shared.prometheus.as_ref().map(|_| shared.config.retention.clone());
    let own = shared.clone();
    let parse = move |object: &Value| {
        Some((
            Box::new(pods::parse(object, &own)?),
            (
                retention.as_ref().and_then(|own| PodRuns::parse(object, own)).map(Box::new),
                tasks::task_pod(object),
            ),
        ))
    };
    start(shared, "v1", "pods", parse, |shared, state, change| {
        let (sightings, rest) = change.unzip();
        let (runs, owners) = rest.unzip();
        tasks::apply_pods(shared, state, owners);
        pods::apply(shared, state, sightings);
        let mut backlog = shared.backlog.lock();
        for (uid, runs) in runs.each(backlog.uids()) {
            backlog.follow(uid, runs.flatten().map(|runs| *runs), now());
        }
    });
}

pub(super) fn start_all(shared: &Arc<Shared>) {
    start_pods_once_the_key_is_known(shared);
    start(
        shared,
        API_VERSION,
        Kind::Tenant.plural(),
        |object| Some(object.clone()),
        tenants::apply,
    );
    let own = shared.clone();
    let parse = move |object: &Value| nodes::parse(object, &own.config).map(Box::new);
    start(shared, "v1", "nodes", parse, |_, state, change| nodes::apply(state, change));
    let kind = Kind::DaemonSet;
    start_optional(
        shared,
        kind.api_version(),
        kind.plural(),
        DaemonSet::parse,
        |shared, state, change| {
            pods::apply_daemon_sets(shared, state, change);
        },
    );
    let parse = |object: &Value| {
        let metadata: Metadata = decode(&object["metadata"]).ok()?;
        Some((metadata.labels, admission::without_manifest(metadata.annotations)))
    };
    start(shared, "v1", "namespaces", parse, |_, state, change| {
        let (labels, annotations) = change.unzip();
        annotations.apply_to(&mut state.namespace_annotations);
        for (name, labels) in labels.each(state.scheduler.namespaces().0.keys()) {
            state.scheduler.apply(Change::Namespace(name, labels));
        }
    });
    start(shared, API_VERSION, Kind::Override.plural(), overrides::parse, overrides::apply);
    for kind in [Kind::ClusterPolicy, Kind::Policy] {
        let apply = move |shared: &Arc<Shared>, state: &mut State, change| {
            policies::apply(shared, state, kind, change)
        };
        start(shared, kind.api_version(), kind.plural(), |object| Some(object.clone()), apply);
    }
    if !shared.config.observe {
        start_for_admission(shared);
        start_for_sharing(shared);
        start_for_gangs(shared);
        billing::start_watch(shared);
        reservations::start_watch(shared);
    }
    for kind in Controller::KINDS.into_iter().filter(|_| shared.tasks.is_some()) {
        let apply = move |shared: &Arc<Shared>, state: &mut State, change| {
            tasks::apply(shared, state, kind, change)
        };
        start(shared, kind.api_version(), kind.plural(), |object| Some(object.clone()), apply);
    }
    devices::start_watches(shared);
    start_storage(
        shared,
        SupportingKind::Claim,
        storage::claim,
        |all| &all.claims,
        StorageChange::Claim,
    );
    start_storage(
        shared,
        SupportingKind::Volume,
        storage::volume,
        |all| &all.volumes,
        StorageChange::Volume,
    );
    start_storage(
        shared,
        SupportingKind::StorageClass,
        storage::class,
        |all| &all.classes,
        StorageChange::Class,
    );
    start_storage(
        shared,
        SupportingKind::CsiDriver,
        storage::driver,
        |all| &all.drivers,
        StorageChange::Driver,
    );
    start_storage(
        shared,
        SupportingKind::CsiNode,
        storage::attach_limits,
        |all| &all.attach_limits,
        StorageChange::AttachLimits,
    );
    start_storage(
        shared,
        SupportingKind::StorageCapacity,
        storage::capacity,
        |all| &all.capacities,
        StorageChange::Capacity,
    );
    start_storage(
        shared,
        SupportingKind::VolumeAttachment,
        storage::attachment,
        |all| &all.attachments,
        StorageChange::Attachment,
    );
}

fn start_for_admission(shared: &Arc<Shared>) {
    let parse = |object: &Value| {
        let warn = |error: &FieldError| tracing::warn!(exception = %object["metadata"]["name"], "ignoring a PolicyException that is not valid: {error}");
        PolicyException::parse(object).inspect_err(warn).ok()
    };
    start_optional(
        shared,
        API_VERSION,
        Kind::PolicyException.plural(),
        parse,
        |_, state, change| {
            change.apply_to(&mut state.exceptions);
        },
    );
    start_optional(
        shared,
        "node.k8s.io/v1",
        "runtimeclasses",
        |_| Some(()),
        |_, state, change| {
            change.apply_to(&mut state.shares.runtime_classes);
        },
    );
    for kind in [Kind::LimitRange, Kind::ResourceQuota] {
        let parse = |object: &Value| {
            let warn = |error: &FieldError| tracing::warn!(name = %object["metadata"]["name"], "ignoring a LimitRange or ResourceQuota that berth cannot read: {error}");
            NamespaceLimits::parse(object).inspect_err(warn).ok()
        };
        start(shared, kind.api_version(), kind.plural(), parse, move |_, state, change| {
            change.apply_to(state.limits.table(kind));
        });
    }
    let parse = |object: &Value| {
        let warn = |error: &FieldError| tracing::warn!(profile = %object["metadata"]["name"], "ignoring a UsageProfile that is not valid: {error}");
        UsageProfile::parse(object).inspect_err(warn).ok().map(Arc::new)
    };
    start(shared, API_VERSION, Kind::UsageProfile.plural(), parse, |_, state, change| {
        change.apply_to(&mut state.usage.profiles);
    });
}

fn start_for_sharing(shared: &Arc<Shared>) {
    let (kind, parse) =
        (Kind::DisruptionBudget, |object: &Value| disruption_budget(object, true).ok());
    start(shared, kind.api_version(), kind.plural(), parse, |_, state, change| {
        let changes = change.each(state.scheduler.engine().budgets());
        state.scheduler.apply(Change::Budgets(changes));
    });
}

fn start_for_gangs(shared: &Arc<Shared>) {
    for api in PodGroupApi::ALL {
        let parse = move |object: &Value| pod_groups::Stored::parse(api, object);
        start_optional(
            shared,
            api.version(),
            api.names().1,
            parse,
            move |shared, state, change| pod_groups::apply(shared, state, api, change),
        );
    }
    for kind in shared.config.workload_kinds.iter() {
        start_workloads(shared, kind);
    }
    let (kind, parse) = (Kind::PriorityClass, |object: &Value| decode(object).ok());
    start_optional(shared, kind.api_version(), kind.plural(), parse, |shared, state, change| {
        workloads::apply_priority_classes(shared, state, change)
    });
    let parse = |object: &Value| Some(HyperNode::parse(object));
    start_optional(shared, HYPER_NODE_API_VERSION, "hypernodes", parse, |_, state, change| {
        nodes::apply_hyper_nodes(state, change)
    });
}

fn start_workloads(shared: &Arc<Shared>, kind: &WorkloadKind) {
    let retention = shared.config.retention.clone();
    let keys = shared.config.tasks.as_ref().map(|settings| settings.keys.clone());
    let (own, again) = (kind.clone(), kind.clone());
    let parse = move |object: &Value| {
        let seen =
            keys.as_ref().and_then(|keys| Sighting::of_workload(&own, object, &retention, keys));
        Some((Box::new(retention.kinds.outline(&own, object)), seen.map(Box::new)))
    };
    start_optional(shared, &kind.api_version, &kind.plural, parse, move |shared, state, change| {
        let (outlines, sightings) = change.unzip();
        workloads::apply(shared, state, &again, outlines);
        tasks::apply_workloads(shared, state, &again.title, sightings);
    });
}

fn start_storage<T: Clone + PartialEq + Send + 'static>(
    shared: &Arc<Shared>,
    kind: SupportingKind,
    parse: fn(&Value) -> T,
    table: fn(&Storage) -> &StorageTable<T>,
    as_change: fn(String, Option<T>) -> StorageChange,
) {
    let (api_version, _, plural) = kind.names();
    start(
        shared,
        api_version,
        plural,
        move |object| Some(parse(object)),
        move |_, state, change| {
            let known = table(state.scheduler.engine().inventory().storage());
            let news = change
                .each(known.keys())
                .into_iter()
                .filter(|(key, value)| known.get(key) != value.as_ref());
            let changes = Vec::from_iter(news.map(|(key, value)| as_change(key, value)));
            state.scheduler.apply(Change::Storage(changes));
        },
    );
}
