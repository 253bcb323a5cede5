//! An admitted pod, reduced to what scheduling needs.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::devices::Likeness;
use crate::{
    ClaimRef, DeviceNeeds, Disk, Effect, GpuDemand, ImageId, Labels, NodeAffinity, PodAffinity,
    ResourceClaimRef, Resources, Spread, Taint, TimeLimits, Timestamp, Toleration, TopologyRule,
    UNKNOWN_USER,
};

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
pub struct Pod {
    pub uid: String,
    pub namespace: String,
    pub name: String,
    /// `Kind/name` of what owns it.
    pub workload: String,
    /// Whether it names a DaemonSet or a Node as its owner, and the back end has found that untrue.
    #[serde(default)]
    pub has_false_owner: bool,
    /// Who asked for it. Empty if berth has not verified that.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub user: String,
    /// What it or its workload names by another scheduler's queue label. Empty if nothing.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub queue: String,
    pub created_at: Timestamp,
    #[serde(default)]
    pub time: TimeLimits,
    pub gang: Option<Membership>,
    pub labels: Labels,
    pub annotations: Labels,
    pub priority: i32,
    /// `preemptionPolicy: Never`.
    pub never_preempts: bool,
    /// Whether it may be evicted to run elsewhere, and something would then make it anew.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_movable: bool,
    /// Another scheduler's.
    pub is_foreign: bool,
    pub requests: Resources,
    pub gpus: GpuDemand,
    /// For one of berth's holders, the slot whose shares it takes a GPU for. They pay for that GPU.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub held_slot: Option<u8>,
    /// A node that the pod names itself. Only the kubelet's own rules then apply.
    pub node_name: Option<String>,
    pub affinity: NodeAffinity,
    pub tolerations: Vec<Toleration>,
    pub host_ports: Vec<HostPort>,
    pub pod_affinity: PodAffinity,
    pub spread: Vec<Spread>,
    pub claims: Vec<ClaimRef>,
    pub disks: Vec<Disk>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub resource_claims: Vec<ResourceClaimRef>,
    /// The engine fills this in, from `resource_claims` and from the requests that devices serve.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub device_needs: Option<Arc<DeviceNeeds>>,
    /// What its node's kubelet must declare.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub node_features: Vec<String>,
    /// One for each container.
    #[serde(default)]
    pub images: Vec<ImageId>,
    #[serde(default)]
    pub health: Health,
    /// Being deleted. It keeps its capacity, and no longer counts in a spread.
    pub terminating: bool,
    /// When its grace period ends, if it is terminating. Without a time it is never overdue.
    pub leaves_by: Option<Timestamp>,
    /// For a pod that was found running.
    pub bound_at: Timestamp,
    /// Why the pod may not be scheduled as it stands.
    pub held: Option<String>,
    /// Whether it is only a placeholder, for a member that its gang's operator has yet to create.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_expected: bool,
}

impl Pod {
    pub fn user(&self) -> &str {
        if self.user.is_empty() { UNKNOWN_USER } else { &self.user }
    }

    /// Whether it belongs to its node, as a DaemonSet's pod or a static one does.
    pub fn is_daemon(&self) -> bool {
        self.is_owned_by(&["DaemonSet", "Node"]) && !self.has_false_owner
    }

    /// Whether it is no use waiting for it to end.
    pub(crate) fn is_lasting(&self) -> bool {
        self.is_daemon() || self.is_replica()
    }

    /// Whether it is one of the replicas of a service.
    pub(crate) fn is_replica(&self) -> bool {
        self.is_owned_by(&["Deployment", "ReplicaSet", "ReplicationController", "StatefulSet"])
    }

    /// The name by which users know its gang, or else its workload. berth makes up the name of a
    /// Task's gang for each attempt, so the Task's own name stands for that.
    pub fn shown_group(&self) -> &str {
        match &self.gang {
            Some(gang) if !self.is_owned_by(&["Task"]) => &gang.name,
            _ => &self.workload,
        }
    }

    /// Its role in its gang. Empty if it has none.
    pub fn role(&self) -> &str {
        self.gang.as_ref().map_or("", |gang| &gang.role)
    }

    pub(crate) fn rank(&self) -> Option<u32> {
        self.gang.as_ref()?.rank
    }

    fn is_owned_by(&self, kinds: &[&str]) -> bool {
        let is_its_kind = |kind: &&str| {
            self.workload.strip_prefix(kind).is_some_and(|rest| rest.starts_with('/'))
        };
        kinds.iter().any(is_its_kind)
    }

    /// Whether it has no rule about volumes, other pods, or devices beyond its node.
    pub(crate) fn is_self_contained(&self) -> bool {
        self.pod_affinity.is_empty()
            && self.spread.is_empty()
            && self.claims.is_empty()
            && self.disks.is_empty()
            && !self.has_devices_beyond_its_node()
    }

    /// All that the rules about a node alone read of it.
    pub(crate) fn shape(&self) -> Shape<'_> {
        Shape {
            requests: &self.requests,
            gpus: self.gpus,
            affinity: &self.affinity,
            tolerations: &self.tolerations,
            host_ports: &self.host_ports,
            node_name: self.node_name.as_deref(),
            node_features: &self.node_features,
            devices: self.device_likeness(),
        }
    }

    /// Whether `newer` is this pod with only the changes that its binding and its start bring.
    pub(crate) fn differs_only_in_status(&self, newer: &Self) -> bool {
        let mut updated = self.clone();
        updated.annotations.clone_from(&newer.annotations);
        updated.bound_at = newer.bound_at;
        updated.health = newer.health;
        if let (Some(own), Some(newer)) = (&mut updated.gang, &newer.gang) {
            own.start = newer.start;
        }
        updated == *newer
    }

    pub(crate) fn differs_only_in_name(&self, other: &Self) -> bool {
        // Most pods that differ do so in these, which spares the copy.
        if self.requests != other.requests || self.workload != other.workload {
            return false;
        }
        let (uid, name) = (other.uid.clone(), other.name.clone());
        *other == Self { uid, name, created_at: other.created_at, ..self.clone() }
    }

    pub fn tolerates(&self, taint: &Taint) -> bool {
        self.tolerates_parts(&taint.key, &taint.value, taint.effect)
    }

    pub(crate) fn tolerates_parts(&self, key: &str, value: &str, effect: Effect) -> bool {
        self.tolerations.iter().any(|toleration| toleration.covers_parts(key, value, effect))
    }
}

/// What a pod says of its gang.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
pub struct Membership {
    /// Within the pod's namespace.
    pub name: String,
    /// How many must start together. `None` if a [`crate::GangSpec`] says.
    pub size: Option<u32>,
    /// Empty for a pod that names none.
    #[serde(default)]
    pub role: String,
    /// How many of its role must be among those that start, if the pod says.
    #[serde(default)]
    pub role_size: Option<u32>,
    /// Its number among the members of its role, if it has one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rank: Option<u32>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub topology: Vec<TopologyRule>,
    /// The uid of the pod's controller, if it has one. It tells runs that reuse a name apart.
    pub owner: String,
    /// For a member that was found bound: the [`crate::Decision::gang_start`] that it was bound with.
    pub start: Option<u64>,
}

#[derive(PartialEq, Eq, Hash)]
pub(crate) struct Shape<'a> {
    requests: &'a Resources,
    gpus: GpuDemand,
    affinity: &'a NodeAffinity,
    tolerations: &'a [Toleration],
    host_ports: &'a [HostPort],
    node_name: Option<&'a str>,
    node_features: &'a [String],
    devices: Likeness<'a>,
}

/// A bound pod's state, as the Eviction API tells states apart.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
pub enum Health {
    #[default]
    Ready,
    /// It runs, and is not ready.
    Unready,
    /// It runs, and no kubelet has said whether it is ready, as in a file written by hand.
    Unknown,
    /// It has not started, so no disruption budget protects it.
    Pending,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize, Serialize)]
pub struct HostPort {
    /// `None` for every address.
    pub address: Option<String>,
    pub protocol: String,
    pub port: u16,
}

impl HostPort {
    pub(crate) fn clashes(&self, other: &Self) -> bool {
        self.port == other.port
            && self.protocol == other.protocol
            && (self.address.is_none() || other.address.is_none() || self.address == other.address)
    }
}
