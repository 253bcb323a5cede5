//! A pod as the admission hooks see it.

use berth_engine::{Labels, stable_hash};
use berth_objects::{Container, ContainerRole, PodView, Quantities, Requirements};
use berth_sandbox::wit::{admission, types};
use serde_json::Value;

use crate::Admission;

pub(crate) fn review(
    admission: &Admission,
    namespace_labels: &Labels,
    pod: &Value,
    view: &PodView,
) -> admission::Review {
    let metadata = &view.metadata;
    let (namespace, name) = (metadata.namespace(), metadata.name_or_prefix());
    let seed = stable_hash(stable_hash(admission.seed, namespace), name);
    admission::Review {
        context: types::Context { time: admission.time, seed },
        namespace: namespace.to_owned(),
        namespace_labels: Vec::from_iter(namespace_labels.clone()),
        name: name.to_owned(),
        workload: metadata.workload(),
        labels: Vec::from_iter(metadata.labels.clone()),
        annotations: Vec::from_iter(metadata.annotations.clone()),
        containers: view.containers().map(container).collect(),
        pod_resources: requirements(&view.spec.resources),
        pod_json: pod.to_string(),
        requester: admission::Requester {
            name: admission.requester.to_owned(),
            groups: Vec::new(),
        },
        dry_run: admission.dry_run,
    }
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

fn requirements(Requirements { requests, limits }: &Requirements) -> admission::Requirements {
    let amounts = |written: &Quantities| {
        let each = written.iter();
        each.map(|(name, amount)| types::Amount { name: name.clone(), value: amount.amount(name) })
            .collect()
    };
    admission::Requirements { requests: amounts(requests), limits: amounts(limits) }
}
