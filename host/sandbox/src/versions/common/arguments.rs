//! The host's types as the arguments of a call.

use super::{convert_all, wit};
use crate::contract::{admission, lifecycle, placement, queue, types};

impl From<types::Context> for wit::types::Context {
    fn from(context: types::Context) -> Self {
        Self { time: context.time, seed: context.seed }
    }
}

impl From<types::Amount> for wit::types::Amount {
    fn from(amount: types::Amount) -> Self {
        Self { name: amount.name, value: amount.value }
    }
}

impl From<types::Resources> for wit::types::Resources {
    fn from(resources: types::Resources) -> Self {
        Self {
            cpu_milli: resources.cpu_milli,
            memory_bytes: resources.memory_bytes,
            other: convert_all(resources.other),
        }
    }
}

impl From<types::GpuDemand> for wit::types::GpuDemand {
    fn from(demand: types::GpuDemand) -> Self {
        Self { count: demand.count, milli_each: demand.milli_each }
    }
}

impl From<types::Operator> for wit::types::Operator {
    fn from(operator: types::Operator) -> Self {
        match operator {
            types::Operator::In => Self::In,
            types::Operator::NotIn => Self::NotIn,
            types::Operator::Exists => Self::Exists,
            types::Operator::DoesNotExist => Self::DoesNotExist,
            types::Operator::Gt => Self::Gt,
            types::Operator::Lt => Self::Lt,
        }
    }
}

impl From<types::Requirement> for wit::types::Requirement {
    fn from(requirement: types::Requirement) -> Self {
        Self {
            key: requirement.key,
            operator: requirement.operator.into(),
            values: requirement.values,
        }
    }
}

impl From<types::Assignment> for wit::types::Assignment {
    fn from(assignment: types::Assignment) -> Self {
        Self { pod: assignment.pod.into(), node: assignment.node, gpus: assignment.gpus }
    }
}

impl From<types::WhatIf> for wit::types::WhatIf {
    fn from(what_if: types::WhatIf) -> Self {
        Self { removed: convert_all(what_if.removed), added: convert_all(what_if.added) }
    }
}

impl From<lifecycle::Subject> for wit::facts::Subject {
    fn from(subject: lifecycle::Subject) -> Self {
        match subject {
            lifecycle::Subject::Named(key) => Self::Named(key),
            lifecycle::Subject::Node(node) => Self::Node(node),
            lifecycle::Subject::Gpu(node, index) => Self::Gpu((node, index)),
        }
    }
}

impl From<lifecycle::Value> for wit::facts::Value {
    fn from(value: lifecycle::Value) -> Self {
        match value {
            lifecycle::Value::Number(number) => Self::Number(number),
            lifecycle::Value::Text(text) => Self::Text(text),
        }
    }
}

impl From<lifecycle::Fact> for wit::facts::Fact {
    fn from(fact: lifecycle::Fact) -> Self {
        Self {
            name: fact.name,
            read_at: fact.read_at,
            readings: fact
                .readings
                .into_iter()
                .map(|(subject, value)| (subject.into(), value.into()))
                .collect(),
        }
    }
}

impl From<admission::ContainerRole> for wit::admission::ContainerRole {
    fn from(role: admission::ContainerRole) -> Self {
        match role {
            admission::ContainerRole::Init => Self::Init,
            admission::ContainerRole::Sidecar => Self::Sidecar,
            admission::ContainerRole::App => Self::App,
        }
    }
}

impl From<admission::Requirements> for wit::admission::Requirements {
    fn from(resources: admission::Requirements) -> Self {
        Self { requests: convert_all(resources.requests), limits: convert_all(resources.limits) }
    }
}

impl From<admission::Container> for wit::admission::Container {
    fn from(container: admission::Container) -> Self {
        Self {
            name: container.name,
            image: container.image,
            role: container.role.into(),
            resources: container.resources.into(),
        }
    }
}

impl From<admission::Requester> for wit::admission::Requester {
    fn from(requester: admission::Requester) -> Self {
        Self { name: requester.name, groups: requester.groups }
    }
}

impl From<admission::Review> for wit::admission::Review {
    fn from(review: admission::Review) -> Self {
        Self {
            context: review.context.into(),
            namespace: review.namespace,
            namespace_labels: review.namespace_labels,
            name: review.name,
            workload: review.workload,
            labels: review.labels,
            annotations: review.annotations,
            containers: convert_all(review.containers),
            pod_resources: review.pod_resources.into(),
            pod_json: review.pod_json,
            requester: review.requester.into(),
            dry_run: review.dry_run,
        }
    }
}

impl From<admission::Run> for wit::size::Run {
    fn from(run: admission::Run) -> Self {
        Self {
            ended_at: run.ended_at,
            duration_ms: run.duration_ms,
            granted: run.granted.into(),
            peak: convert_all(run.peak),
            out_of_memory: run.out_of_memory,
        }
    }
}

impl From<admission::History> for wit::size::History {
    fn from(history: admission::History) -> Self {
        Self { container: history.container, runs: convert_all(history.runs) }
    }
}

impl From<admission::Bounds> for wit::size::Bounds {
    fn from(bounds: admission::Bounds) -> Self {
        Self {
            min: convert_all(bounds.min),
            max: convert_all(bounds.max),
            max_ratio: bounds.max_ratio,
            largest_node: convert_all(bounds.largest_node),
        }
    }
}

impl From<placement::Shape> for wit::nodes::Shape {
    fn from(shape: placement::Shape) -> Self {
        Self {
            id: shape.id,
            name: shape.name,
            labels: shape.labels,
            allocatable: shape.allocatable.into(),
            max_pods: shape.max_pods,
        }
    }
}

impl From<placement::Member> for wit::place_group::Member {
    fn from(member: placement::Member) -> Self {
        Self {
            pod: member.pod.into(),
            candidates: member.candidates,
            stays_apart: member.stays_apart,
        }
    }
}

impl From<placement::Event> for wit::observe::Event {
    fn from(event: placement::Event) -> Self {
        match event {
            placement::Event::Placed(assignment) => Self::Placed(assignment.into()),
            placement::Event::Released(assignment) => Self::Released(assignment.into()),
        }
    }
}

impl From<queue::Question> for wit::choose::Question {
    fn from(question: queue::Question) -> Self {
        match question {
            queue::Question::Shape => Self::Shape,
            queue::Question::Cluster => Self::Cluster,
        }
    }
}

impl From<queue::Offer> for wit::choose::Offer {
    fn from(offer: queue::Offer) -> Self {
        Self {
            name: offer.name,
            labels: offer.labels,
            figures: offer.figures,
            requests: convert_all(offer.requests),
            room_for: offer.room_for,
        }
    }
}

impl From<queue::BudgetAmount> for wit::order::BudgetAmount {
    fn from(amount: queue::BudgetAmount) -> Self {
        Self { budget: amount.budget, part: amount.part, unit: amount.unit, value: amount.value }
    }
}

impl From<queue::Balance> for wit::order::Balance {
    fn from(balance: queue::Balance) -> Self {
        Self { left: balance.left.into(), total: balance.total }
    }
}

impl From<queue::Group> for wit::order::Group {
    fn from(group: queue::Group) -> Self {
        Self {
            namespace: group.namespace,
            name: group.name,
            labels: group.labels,
            annotations: group.annotations,
            priority: group.priority,
            significance: group.significance,
            queued_at: group.queued_at,
            pods: group.pods,
            requests: group.requests.into(),
            gpu_milli: group.gpu_milli,
            demands: convert_all(group.demands),
        }
    }
}
