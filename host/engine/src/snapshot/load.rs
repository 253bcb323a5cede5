//! Pods on a node, and what they add up to.

use std::ops::Deref;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::held_gpus::HeldGpus;
use crate::devices::DeviceUser;
use crate::tenants::{FlavorId, TenantId};
use crate::workload::Key;
use crate::{
    Allocations, GpuSet, HostPort, MAX_GPUS, Node, Pod, Resources, Timestamp, WHOLE_GPU_MILLI,
};

/// Small, and reused after a removal.
pub type NodeId = u32;

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub struct Assignment {
    pub pod: Arc<Pod>,
    pub node: NodeId,
    pub gpus: GpuSet,
    /// What berth has chosen for the pod's claims. Empty for a pod that was found running.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub devices: Allocations,
}

impl Assignment {
    /// With no devices for its claims.
    pub(crate) fn new(pod: Arc<Pod>, node: NodeId, gpus: GpuSet) -> Self {
        Self { pod, node, gpus, devices: Allocations::new() }
    }
}

/// A pod that is counted on its node.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Resident {
    pub assignment: Assignment,
    /// When it got its node. The greatest time for a pod that a plan only assumes.
    pub since: Timestamp,
    /// False while the back end is still binding it.
    pub(crate) is_bound: bool,
    pub(crate) tenant: TenantId,
    /// Its node's.
    pub(crate) flavors: Vec<FlavorId>,
    /// The run of a gang that it is a member of.
    pub(crate) gang: Option<Key>,
    /// When berth told the back end to evict it.
    pub(crate) evicted_at: Option<Timestamp>,
    /// After an eviction that did not happen, it is no victim until then.
    pub(crate) spared_until: Timestamp,
}

impl Resident {
    /// The inventory fills in the tenant and the flavors.
    pub(crate) fn new(assignment: Assignment, since: Timestamp, is_bound: bool) -> Self {
        Self {
            assignment,
            since,
            is_bound,
            tenant: 0,
            flavors: Vec::new(),
            gang: None,
            evicted_at: None,
            spared_until: 0,
        }
    }

    /// One that exists only in a planner's copy of the snapshot.
    pub(crate) fn planned(assignment: Assignment) -> Self {
        Self::new(assignment, Timestamp::MAX, false)
    }

    pub fn is_bound(&self) -> bool {
        self.is_bound
    }

    /// Whether berth has told the back end to evict it.
    pub fn is_evicted(&self) -> bool {
        self.evicted_at.is_some()
    }

    pub fn is_planned(&self) -> bool {
        self.since == Timestamp::MAX && !self.is_bound
    }
}

impl Deref for Resident {
    type Target = Assignment;

    fn deref(&self) -> &Assignment {
        &self.assignment
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub struct Load {
    pub requested: Resources,
    pub pods: u32,
    /// By device index; 0 for an unhealthy device.
    pub gpu_free_milli: Vec<u16>,
    pub(crate) host_ports: Vec<HostPort>,
    /// The part of `requested` that never leaves, since it is DaemonSets'.
    pub(crate) daemons: Resources,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) device_users: Vec<DeviceUser>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) held_gpus: Option<Box<HeldGpus>>,
    /// Of each of the node's GPUs.
    #[serde(default)]
    gpu_memory_mib: u32,
}

impl Load {
    pub(crate) fn of<'a>(node: &Node, residents: impl IntoIterator<Item = &'a Resident>) -> Self {
        let idle = |index| if node.unhealthy_gpus.contains(index) { 0 } else { WHOLE_GPU_MILLI };
        let mut load = Self {
            requested: Resources::default(),
            pods: 0,
            gpu_free_milli: (0..usize::from(node.gpus).min(MAX_GPUS)).map(idle).collect(),
            host_ports: Vec::new(),
            daemons: Resources::default(),
            device_users: Vec::new(),
            held_gpus: HeldGpus::of(node),
            gpu_memory_mib: node.gpu_memory_mib,
        };
        for resident in residents {
            load.add(&resident.pod, resident.gpus);
        }
        load
    }

    /// How much of a resource is free on a node with this load.
    pub(crate) fn free(&self, node: &Node, resource: &str) -> u64 {
        node.allocatable.get(resource).saturating_sub(self.requested.get(resource))
    }

    /// The slots that need a holder.
    pub fn shared_slots(&self) -> GpuSet {
        self.held_gpus.as_ref().map_or(GpuSet::default(), |held| held.shared)
    }

    /// The thousandths that the pod would take of each of its devices here.
    pub(crate) fn gpu_share(&self, pod: &Pod) -> u16 {
        pod.gpus.milli_of(self.gpu_memory_mib).min(WHOLE_GPU_MILLI)
    }

    /// The devices that have enough free for the pod.
    pub(crate) fn gpus_fitting(&self, pod: &Pod) -> GpuSet {
        // With no branch for each device, since this runs on every node and none could be predicted.
        let (share, last_first) = (self.gpu_share(pod), self.gpu_free_milli.iter().rev());
        GpuSet(last_first.fold(0, |set, free| set << 1 | u64::from(*free >= share)))
    }

    /// How many more holders the pod needs at least, on a node that has them.
    pub(crate) fn holders_lacking(&self, pod: &Pod) -> u32 {
        let Some(held) = self.held_gpus.as_ref().filter(|_| pod.gpus.managed) else { return 0 };
        pod.gpus.count.saturating_sub(GpuSet(self.gpus_fitting(pod).0 & held.shared.0).len())
    }

    /// The fitting devices with the least free, so that whole ones stay whole.
    pub(crate) fn fullest_gpus(&self, pod: &Pod, fitting: GpuSet) -> GpuSet {
        if pod.gpus.count == 0 {
            return GpuSet::default();
        }
        let mut devices: Vec<usize> = fitting.indices().collect();
        devices.sort_by_key(|index| self.gpu_free_milli.get(*index));
        devices.into_iter().take(pod.gpus.count as usize).collect()
    }

    /// Counts a pod that may come, and returns its devices. If it lacks some, it waits for all.
    pub(crate) fn promise(&mut self, pod: &Pod) -> GpuSet {
        let gpus = self.fullest_gpus(pod, self.gpus_fitting(pod));
        self.add(pod, gpus);
        if gpus.len() < pod.gpus.count {
            self.gpu_free_milli.fill(0);
            self.held_gpus.iter_mut().for_each(|held| held.keep_blocked());
        }
        gpus
    }

    /// Takes off a pod's amounts. Its ports, its claims and a share with a holder stay, to be safe.
    pub(crate) fn discount(&mut self, Assignment { pod, gpus, .. }: &Assignment) {
        self.requested = self.requested.less(&pod.requests);
        self.pods = self.pods.saturating_sub(1);
        let share = if self.held_gpus.is_some() { 0 } else { self.gpu_share(pod) };
        for (_, free) in
            self.gpu_free_milli.iter_mut().enumerate().filter(|(at, _)| gpus.contains(*at))
        {
            *free = WHOLE_GPU_MILLI.min(*free + share);
        }
    }

    /// Makes it at least as heavy as another load of the same node.
    pub(crate) fn raise_to(&mut self, other: &Self) {
        self.requested.add_all(&other.requested.less(&self.requested));
        self.pods = self.pods.max(other.pods);
        for (own, other) in self.gpu_free_milli.iter_mut().zip(&other.gpu_free_milli) {
            *own = (*own).min(*other);
        }
    }

    pub(crate) fn add(&mut self, pod: &Pod, gpus: GpuSet) {
        self.requested.add_all(&pod.requests);
        if pod.is_daemon() {
            self.daemons.add_all(&pod.requests);
        }
        self.pods += 1;
        self.device_users.extend(DeviceUser::of(pod).filter(|_| pod.held_slot.is_none()));
        self.host_ports.extend_from_slice(&pod.host_ports);
        if let Some(held) = &mut self.held_gpus {
            held.unblock_slots(&mut self.gpu_free_milli);
        }
        let share = self.gpu_share(pod);
        for (index, free) in self.gpu_free_milli.iter_mut().enumerate() {
            if gpus.contains(index) {
                *free = free.saturating_sub(share);
            }
        }
        if let Some(held) = &mut self.held_gpus {
            held.add(pod, gpus, &mut self.requested);
            held.block_excess_slots(&mut self.gpu_free_milli);
        }
    }
}
