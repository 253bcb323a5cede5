//! A pod as the admission hooks see it.

use berth_engine::{Labels, Timestamp, stable_hash};
use berth_objects::{Container, ContainerRole, Metadata, PodView, Quantities, Requirements};
use berth_policy_kinds::usage::{Amounts, Run, UsageProfile};
use berth_quantity::Quantity;
use berth_sandbox::contract::{admission, types};
use serde_json::Value;

use crate::bounds::Bounds;
use crate::{Admission, Requester};

pub(crate) fn review(
    admission: &Admission,
    namespace_labels: &Labels,
    pod: &Value,
    view: &PodView,
) -> admission::Review {
    let metadata = &view.metadata;
    let (namespace, name) = (metadata.namespace(), metadata.name_or_prefix());
    admission::Review {
        context: context(admission, metadata),
        namespace: namespace.to_owned(),
        namespace_labels: Vec::from_iter(namespace_labels.clone()),
        name: name.to_owned(),
        workload: metadata.workload(),
        labels: Vec::from_iter(metadata.labels.clone()),
        annotations: Vec::from_iter(metadata.annotations.clone()),
        containers: view.containers().map(container).collect(),
        pod_resources: requirements(&view.spec.resources),
        pod_json: pod.to_string(),
        requester: requester(admission),
        dry_run: admission.dry_run,
    }
}

pub(crate) fn context(admission: &Admission, metadata: &Metadata) -> types::Context {
    let seed =
        stable_hash(stable_hash(admission.seed, metadata.namespace()), metadata.name_or_prefix());
    types::Context { time: admission.time, seed }
}

pub(crate) fn requester(admission: &Admission) -> admission::Requester {
    let Requester { name, groups } = admission.requester.clone();
    admission::Requester { name, groups }
}

fn container((role, container): (ContainerRole, &Container)) -> admission::Container {
    admission::Container {
        name: container.name.clone(),
        image: container.image.clone(),
        role: match role {
            ContainerRole::Init => admission::ContainerRole::Init,
            ContainerRole::Sidecar => admission::ContainerRole::Sidecar,
            ContainerRole::App => admission::ContainerRole::App,
        },
        resources: requirements(&container.resources),
    }
}

fn amount((name, quantity): (&str, Quantity)) -> types::Amount {
    types::Amount { name: name.to_owned(), value: quantity.amount(name) }
}

fn amounts(written: &Quantities) -> Vec<types::Amount> {
    written.iter().map(|(name, quantity)| amount((name, *quantity))).collect()
}

fn requirements(Requirements { requests, limits }: &Requirements) -> admission::Requirements {
    admission::Requirements { requests: amounts(requests), limits: amounts(limits) }
}

/// Of the containers that the pod has.
pub(crate) fn usage(
    profile: &UsageProfile,
    view: &PodView,
    oldest: Timestamp,
) -> Vec<admission::History> {
    let list = |pair: Amounts| pair.iter().map(amount).collect();
    let run = |run: &Run| admission::Run {
        ended_at: run.end(),
        duration_ms: run.duration_ms,
        granted: admission::Requirements { requests: list(run.requests), limits: list(run.limits) },
        peak: list(run.peak),
        out_of_memory: run.out_of_memory,
    };
    let own = profile
        .containers
        .iter()
        .filter(|usage| view.containers().any(|(_, each)| each.name == usage.name));
    let histories = own.map(|usage| admission::History {
        container: usage.name.clone(),
        runs: usage.runs.iter().filter(|run| run.end() >= oldest).map(run).collect(),
    });
    histories.filter(|history| !history.runs.is_empty()).collect()
}

pub(crate) fn bounds(Bounds { limits, rooms, .. }: &Bounds) -> admission::Bounds {
    let mut largest = Quantities::new();
    for (name, value) in rooms.iter().flat_map(|room| room.iter()) {
        let most = largest.entry(name.to_owned()).or_default();
        *most = Quantity::from_amount(name, value).max(*most);
    }
    let ratios = limits.container.max_ratio.iter();
    admission::Bounds {
        min: amounts(&limits.container.min),
        max: amounts(&limits.container.max),
        max_ratio: ratios
            .map(|(name, ratio)| (name.clone(), ratio.milli() as f64 / 1000.0))
            .collect(),
        largest_node: amounts(&largest),
    }
}
