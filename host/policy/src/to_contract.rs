//! The engine's types as the contract's.

use berth_engine::{
    Assignment, Attribute, DeviceQuestion, GangRequest, GpuDemand, Labels, NodeAffinity, NodeId,
    NodeState, OfferedDevice, Operator, Pod, Requirement, Resident, Resources, TenantTree,
    Timestamp,
};
use berth_policy_kinds::Tenants;
use berth_sandbox::contract::{devices, placement, queue, types};
use berth_task_kinds::Offer;
use berth_task_kinds::privacy::{Applicant, Books, Loss};

use crate::Outcome;

fn labels<'a>(labels: impl IntoIterator<Item = (&'a String, &'a String)>) -> types::Labels {
    labels.into_iter().map(|(key, value)| (key.clone(), value.clone())).collect()
}

fn resources(resources: &Resources) -> types::Resources {
    let amount = |(name, value): (&str, u64)| types::Amount { name: name.to_owned(), value };
    types::Resources {
        cpu_milli: resources.cpu_milli,
        memory_bytes: resources.memory_bytes,
        other: resources.other().map(amount).collect(),
    }
}

fn demand(gpus: GpuDemand) -> types::GpuDemand {
    types::GpuDemand { count: gpus.count, milli_each: gpus.milli_each }
}

fn requirement(requirement: &Requirement) -> types::Requirement {
    let operator = match requirement.operator {
        Operator::In => types::Operator::In,
        Operator::NotIn => types::Operator::NotIn,
        Operator::Exists => types::Operator::Exists,
        Operator::DoesNotExist => types::Operator::DoesNotExist,
        Operator::Gt => types::Operator::Gt,
        Operator::Lt => types::Operator::Lt,
    };
    types::Requirement {
        key: requirement.key.clone(),
        operator,
        values: requirement.values.clone(),
    }
}

fn node_terms(affinity: &NodeAffinity) -> Vec<Vec<types::Requirement>> {
    let with_selector =
        |own: &[Requirement]| affinity.selector.iter().chain(own).map(requirement).collect();
    match &affinity.required {
        Some(terms) => terms.iter().map(|term| with_selector(&term.match_expressions)).collect(),
        None if affinity.selector.is_empty() => Vec::new(),
        None => vec![with_selector(&[])],
    }
}

fn gang(pod: &Pod) -> String {
    pod.gang.as_ref().map_or(String::new(), |gang| gang.name.clone())
}

pub(crate) fn pod(pod: &Pod, tenants: &Tenants, gang_size: usize) -> types::Pod {
    types::Pod {
        uid: pod.uid.clone(),
        namespace: pod.namespace.clone(),
        name: pod.name.clone(),
        workload: pod.workload.clone(),
        tenant: tenants.of_pod(pod).name.clone(),
        gang: gang(pod),
        labels: labels(&pod.labels),
        annotations: labels(&pod.annotations),
        priority: pod.priority,
        requests: resources(&pod.requests),
        gpus: demand(pod.gpus),
        node_terms: node_terms(&pod.affinity),
        gang_size: gang_size as u32,
        role: pod.role().to_owned(),
        rank: pod.gang.as_ref().and_then(|gang| gang.rank),
        user: pod.user.clone(),
        time_limit_ms: tenants.tree().time_limit_of(pod),
    }
}

pub(crate) fn assignment(
    assignment: &Assignment,
    tenants: &Tenants,
    gang_size: usize,
) -> types::Assignment {
    let Assignment { pod: assigned, node, gpus, .. } = assignment;
    types::Assignment { pod: pod(assigned, tenants, gang_size), node: *node, gpus: gpus.0 }
}

/// For a policy that sees only one `namespace`, other pods are nameless parts of their node's totals.
pub(crate) fn visible(
    all: &[Assignment],
    tenants: &Tenants,
    gang_size: usize,
    namespace: Option<&str>,
) -> Vec<types::Assignment> {
    let (own, mut others): (Vec<_>, Vec<_>) =
        all.iter().partition(|each| namespace.is_none_or(|own| own == each.pod.namespace));
    others.sort_by_key(|each| each.node);
    let nameless = others.chunk_by(|a, b| a.node == b.node).flat_map(|on_node| {
        let mut total: Resources =
            on_node.iter().flat_map(|each| each.pod.requests.iter()).collect();
        on_node.iter().map(move |Assignment { pod: hidden, node, gpus, .. }| {
            let blank =
                Pod { requests: std::mem::take(&mut total), gpus: hidden.gpus, ..Pod::default() };
            types::Assignment {
                pod: types::Pod {
                    tenant: String::new(),
                    time_limit_ms: None,
                    ..pod(&blank, tenants, 1)
                },
                node: *node,
                gpus: gpus.0,
            }
        })
    });
    own.into_iter().map(|each| assignment(each, tenants, gang_size)).chain(nameless).collect()
}

fn wanted_labels(all: &Labels, wanted: &[String]) -> types::Labels {
    let is_wanted = |key: &str| {
        wanted
            .iter()
            .any(|want| want.strip_suffix('*').map_or(want == key, |start| key.starts_with(start)))
    };
    labels(all.iter().filter(|(key, _)| is_wanted(key)))
}

pub(crate) fn shape(
    id: NodeId,
    NodeState { node, .. }: &NodeState,
    wanted: &[String],
) -> placement::Shape {
    placement::Shape {
        id,
        name: node.name.clone(),
        labels: wanted_labels(&node.labels, wanted),
        allocatable: resources(&node.allocatable),
        max_pods: node.max_pods,
    }
}

pub(crate) fn load(
    id: NodeId,
    state: &NodeState,
    residents: Vec<placement::Resident>,
    tenants: &TenantTree,
) -> placement::Load {
    let mut without_daemons = state.residents.values().filter(|each| !each.pod.is_daemon());
    placement::Load {
        id,
        requested: resources(&state.load.requested),
        pods: state.load.pods,
        gpu_free_milli: state.load.gpu_free_milli.clone(),
        residents,
        busy_until: without_daemons
            .try_fold(0, |last, each| Some(ends_by(each, tenants)?.max(last))),
    }
}

/// It does not depend on the time, since a plugin hears of a node only when that changes.
fn ends_by(resident: &Resident, tenants: &TenantTree) -> Option<Timestamp> {
    let limit = tenants.time_limit_of(&resident.pod).filter(|_| !resident.is_planned())?;
    Some(resident.since.saturating_add(limit))
}

pub(crate) fn resident(resident: &Resident, tenants: &TenantTree) -> placement::Resident {
    let Assignment { pod, gpus, .. } = &resident.assignment;
    placement::Resident {
        uid: pod.uid.clone(),
        namespace: pod.namespace.clone(),
        workload: pod.workload.clone(),
        gang: gang(pod),
        role: pod.role().to_owned(),
        labels: labels(&pod.labels),
        priority: pod.priority,
        requests: resources(&pod.requests),
        demand: demand(pod.gpus),
        since: if resident.is_planned() { 0 } else { resident.since },
        ends_by: ends_by(resident, tenants),
        gpus: gpus.0,
    }
}

pub(crate) fn what_if(
    removed: &[Assignment],
    added: &[Assignment],
    gang_size: usize,
    tenants: &Tenants,
    namespace: Option<&str>,
) -> types::WhatIf {
    types::WhatIf {
        removed: visible(removed, tenants, 1, namespace),
        added: visible(added, tenants, gang_size, namespace),
    }
}

/// A gang's members, and those that already have a node.
pub(crate) fn gang_of(
    request: &GangRequest,
    tenants: &Tenants,
) -> (Vec<placement::Member>, Vec<types::Assignment>) {
    let members = request.members.iter().map(|each| placement::Member {
        pod: pod(&each.pod, tenants, request.members.len()),
        candidates: each.candidates.to_vec(),
        stays_apart: each.stays_apart,
    });
    (members.collect(), visible(&request.placed, tenants, 1, None))
}

pub(crate) fn event(outcome: Outcome, about: &Assignment, tenants: &Tenants) -> placement::Event {
    match outcome {
        Outcome::Placed => placement::Event::Placed(assignment(about, tenants, 1)),
        Outcome::Released => placement::Event::Released(assignment(about, tenants, 1)),
    }
}

pub(crate) fn offer(offer: &Offer) -> queue::Offer {
    let amounts = offer.requests.iter().filter(|(_, value)| *value > 0);
    queue::Offer {
        name: offer.name.clone(),
        labels: labels(&offer.labels),
        figures: offer.figures.iter().map(|(name, value)| ((*name).into(), *value)).collect(),
        requests: amounts.map(|(name, value)| types::Amount { name: name.into(), value }).collect(),
        room_for: offer.room_for,
    }
}

fn budget_amounts(
    namespace: &str,
    key: &str,
    Loss { epsilon, delta }: Loss,
) -> [queue::BudgetAmount; 2] {
    let (budget, block) = key.split_once('/').unwrap_or_default();
    [("epsilon", epsilon), ("delta", delta)].map(|(unit, value)| queue::BudgetAmount {
        budget: format!("{namespace}/{budget}"),
        part: block.into(),
        unit: unit.into(),
        value: value.nearest_float(),
    })
}

pub(crate) fn balances(namespace: &str, books: &Books) -> Vec<queue::Balance> {
    let both = books.blocks.iter().flat_map(|(key, own)| {
        budget_amounts(namespace, key, own.left())
            .into_iter()
            .zip([own.total.epsilon, own.total.delta])
    });
    both.map(|(left, total)| queue::Balance { left, total: total.nearest_float() }).collect()
}

pub(crate) fn group(
    Applicant { task, since, epochs_done, .. }: &Applicant,
    books: &Books,
) -> queue::Group {
    let (mut requests, mut gpu_milli) = (Resources::default(), 0u64);
    for (pod, count) in task.distinct_pods() {
        for (name, amount) in pod.requests.iter() {
            requests.add(name, amount.saturating_mul(count.into()));
        }
        gpu_milli += pod.gpus.total_milli() * u64::from(count);
    }
    queue::Group {
        namespace: task.namespace.clone(),
        name: task.name.clone(),
        labels: labels(&task.labels),
        annotations: labels(&task.annotations),
        priority: task.spec.template["spec"]["priority"].as_i64().unwrap_or(0) as i32,
        significance: task.spec.significance,
        queued_at: since.0,
        pods: task.spec.pods(),
        requests: resources(&requests),
        gpu_milli,
        demands: books
            .cost(task, *epochs_done)
            .into_iter()
            .flat_map(|(key, loss)| budget_amounts(&task.namespace, &key, loss))
            .collect(),
    }
}

pub(crate) fn device_offer(
    DeviceQuestion { node, offer, .. }: &DeviceQuestion,
) -> devices::DeviceOffer {
    let requests = offer.requests.iter().cloned().map(|own| devices::Request {
        claim: own.claim,
        name: own.name,
        count: own.count,
        candidates: own.candidates,
    });
    devices::DeviceOffer {
        node: *node,
        devices: offer.devices.iter().map(device).collect(),
        requests: requests.collect(),
    }
}

fn device(OfferedDevice { pool, device, consumed, counters }: &OfferedDevice) -> devices::Device {
    let in_full = |name: &String| {
        if name.contains('/') { name.clone() } else { format!("{}/{name}", pool.driver()) }
    };
    let attribute = |own: &Attribute| match own.clone() {
        Attribute::Bool(flag) => devices::Attribute::Flag(flag),
        Attribute::Int(number) => devices::Attribute::Number(number),
        Attribute::String(text) => devices::Attribute::Text(text),
        Attribute::Version(version) => devices::Attribute::Version(version),
    };
    let supply = |name: String, total: u64, taken: u64| devices::Supply {
        name,
        total,
        free: total.saturating_sub(taken),
    };
    let capacity = device.capacity.iter().zip(consumed.iter().chain(std::iter::repeat(&0)));
    devices::Device {
        driver: pool.driver().to_owned(),
        pool: pool.name().to_owned(),
        name: device.name.clone(),
        attributes: device
            .attributes
            .iter()
            .map(|(name, own)| (in_full(name), attribute(own)))
            .collect(),
        capacity: capacity
            .map(|((name, own), taken)| supply(in_full(name), own.total, *taken))
            .collect(),
        counters: counters
            .iter()
            .map(|(name, total, taken)| supply(name.clone(), *total, *taken))
            .collect(),
    }
}
