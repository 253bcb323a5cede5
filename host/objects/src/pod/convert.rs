//! From a checked pod to the engine's.

use berth_engine::{
    Comparison, Effect, GPU_RESOURCE, HostPort, ImageId, NodeAffinity, Pod, Requirement,
    ResourceClaimRef, Toleration,
};

use super::neighbours::pod_affinity;
use super::{ContainerRole, PodView, TolerationOperator};

impl PodView {
    pub fn to_engine(&self, uid: String, priority: i32) -> Pod {
        let (metadata, spec) = (&self.metadata, &self.spec);
        let toleration = |written: &super::Toleration| Toleration {
            key: non_empty(&written.key),
            value: (written.operator != Some(TolerationOperator::Exists))
                .then(|| written.value.clone()),
            effect: written.effect,
            comparison: match written.operator {
                Some(TolerationOperator::Lt) => Some(Comparison::Lt),
                Some(TolerationOperator::Gt) => Some(Comparison::Gt),
                _ => None,
            },
        };
        let resource_claim = |written: &super::ResourceClaim| ResourceClaimRef {
            name: written.name.clone(),
            claim: written.resource_claim_name.clone(),
            template: written.resource_claim_template_name.clone(),
        };
        let gpus = self.gpu_demand().unwrap_or_default();
        // Managed clusters give this toleration only to pods that request the resource.
        let for_gpu_nodes = gpus.managed.then(|| Toleration {
            key: Some(GPU_RESOURCE.into()),
            value: None,
            effect: Some(Effect::NoSchedule),
            comparison: None,
        });
        let mut annotations = metadata.annotations.clone();
        annotations.retain(|key, value| !super::notes::is_note(key, value));
        Pod {
            uid,
            namespace: metadata.namespace().to_owned(),
            name: metadata.name_or_prefix().to_owned(),
            workload: metadata.workload(),
            // On a cluster, the daemon takes this away again unless it is signed.
            user: annotations.get(super::REQUESTER_ANNOTATION).cloned().unwrap_or_default(),
            queue: metadata.queue_name().unwrap_or_default().to_owned(),
            gang: self.membership().unwrap_or_default(),
            never_preempts: spec.preemption_policy == "Never",
            is_movable: metadata.is_movable(),
            labels: metadata.labels.clone(),
            annotations,
            priority,
            requests: self.requests(),
            gpus,
            node_name: non_empty(&spec.node_name),
            affinity: self.node_affinity(),
            tolerations: spec.tolerations.iter().map(toleration).chain(for_gpu_nodes).collect(),
            host_ports: self.host_ports(),
            pod_affinity: pod_affinity(
                &spec.affinity.pod_affinity,
                &spec.affinity.pod_anti_affinity,
                metadata,
            ),
            spread: spec
                .topology_spread_constraints
                .iter()
                .map(|each| each.to_engine(metadata))
                .collect(),
            images: self.containers().map(|(_, each)| ImageId::of(&each.image)).collect(),
            resource_claims: spec.resource_claims.iter().map(resource_claim).collect(),
            node_features: self.node_features(),
            time: self.time_limits(),
            held: self.held(),
            // Volumes, times and deletion are read from the JSON of a pod that a cluster has.
            ..Pod::default()
        }
    }

    fn node_affinity(&self) -> NodeAffinity {
        let written = &self.spec.affinity.node_affinity;
        let selector = self.spec.node_selector.iter();
        NodeAffinity {
            selector: selector
                .map(|(key, value)| Requirement::one_of(key, vec![value.clone()]))
                .collect(),
            required: written.required.clone().map(|required| required.node_selector_terms),
            preferred: written.preferred.iter().map(|p| (p.weight, p.preference.clone())).collect(),
        }
    }

    fn host_ports(&self) -> Vec<HostPort> {
        let lasting = self.containers().filter(|(role, _)| *role != ContainerRole::Init);
        let ports = lasting.flat_map(|(_, container)| &container.ports).map(|port| HostPort {
            address: non_empty(&port.host_ip).filter(|address| address != "0.0.0.0"),
            protocol: non_empty(&port.protocol).unwrap_or_else(|| "TCP".into()),
            port: if self.spec.host_network { port.container_port } else { port.host_port },
        });
        ports.filter(|port| port.port != 0).collect()
    }

    fn held(&self) -> Option<String> {
        let gates: Vec<&str> = self.spec.scheduling_gates.iter().map(|gate| &*gate.name).collect();
        if !gates.is_empty() {
            return Some(format!("waiting for scheduling gates: {}", gates.join(", ")));
        }
        self.metadata.time_limit().err().map(|error| error.to_string())
    }
}

fn non_empty(text: &str) -> Option<String> {
    (!text.is_empty()).then(|| text.to_owned())
}
