//! The engine's types as the contract's.

use berth_engine::{
    Assignment, GpuDemand, Labels, NodeAffinity, NodeId, NodeState, Operator, Pod, Requirement,
    Resources,
};
use berth_sandbox::wit::{nodes, types};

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

pub(crate) fn pod(pod: &Pod, group_size: usize) -> types::Pod {
    types::Pod {
        uid: pod.uid.clone(),
        namespace: pod.namespace.clone(),
        name: pod.name.clone(),
        workload: pod.workload.clone(),
        tenant: pod.tenant.clone(),
        labels: labels(&pod.labels),
        annotations: labels(&pod.annotations),
        priority: pod.priority,
        requests: resources(&pod.requests),
        gpus: demand(pod.gpus),
        node_terms: node_terms(&pod.affinity),
        group_size: group_size as u32,
    }
}

pub(crate) fn assignment(assignment: &Assignment, group_size: usize) -> types::Assignment {
    let Assignment { pod: assigned, node, gpus } = assignment;
    types::Assignment { pod: pod(assigned, group_size), node: *node, gpus: gpus.0 }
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
) -> nodes::Shape {
    nodes::Shape {
        id,
        name: node.name.clone(),
        labels: wanted_labels(&node.labels, wanted),
        allocatable: resources(&node.allocatable),
        max_pods: node.max_pods,
    }
}

pub(crate) fn load(id: NodeId, state: &NodeState, residents: Vec<nodes::Resident>) -> nodes::Load {
    nodes::Load {
        id,
        requested: resources(&state.load.requested),
        pods: state.load.pods,
        gpu_free_milli: state.load.gpu_free_milli.clone(),
        residents,
    }
}

pub(crate) fn resident(Assignment { pod, gpus, .. }: &Assignment) -> nodes::Resident {
    nodes::Resident {
        uid: pod.uid.clone(),
        namespace: pod.namespace.clone(),
        workload: pod.workload.clone(),
        labels: labels(&pod.labels),
        priority: pod.priority,
        requests: resources(&pod.requests),
        demand: demand(pod.gpus),
        gpus: gpus.0,
    }
}
