//! The hard rules, which no plugin can override. Each is one [`Constraint`] in one file.
//!
//! A rule about a node alone is listed in `node_rules.rs`. One that also depends on other pods or
//! objects is prepared once for each pod, in [`prepare`].

mod attach_limits;
mod booked;
mod device_claims;
mod disks;
mod filter;
mod flavor_quota;
mod gpus;
mod host_ports;
mod moves;
mod node_affinity;
mod node_features;
mod node_rules;
mod pod_affinity;
mod pod_anti_affinity;
mod pool;
mod rejection;
mod reserved;
mod resources;
mod schedulable;
mod taints;
mod topology_spread;
mod volume_binding;

use std::sync::Arc;

pub(crate) use self::filter::{Feasible, Filter};
pub use self::node_rules::tolerates_and_matches;
pub(crate) use self::node_rules::{NodeRules, copies_that_fit};
pub(crate) use self::rejection::{Rejection, Rejections};
pub(crate) use self::topology_spread::SpreadCounts;
use crate::{ClaimBinding, Inventory, Load, Node, NodeId, Pod};

/// A node at some load, which need not be its real one.
#[derive(Clone, Copy)]
pub(crate) struct Host<'node, 'load> {
    pub id: NodeId,
    pub node: &'node Node,
    pub load: &'load Load,
}

impl<'a> Host<'a, 'a> {
    pub fn of(inventory: &'a Inventory, id: NodeId) -> Option<Self> {
        inventory.get(id).map(|state| Self { id, node: &state.node, load: &state.load })
    }
}

pub(crate) trait Constraint: Send + Sync {
    /// `pod` is the one that the constraint was prepared for, or one like it.
    fn check<'a>(&self, pod: &'a Pod, host: Host<'a, '_>) -> Result<(), Rejection<'a>>;

    /// Hears that another pod counts as placed on a node (`change` is 1) or as gone from it (-1).
    /// That is how preemption learns who is in the way. A rule that only reads the load needs none.
    fn follow(&mut self, _other: &Arc<Pod>, _node: NodeId, _change: i32) {}

    /// Whether placing this other pod could make it accept a node that it now rejects.
    fn may_relent_for(&self, _other: &Pod) -> bool {
        false
    }

    /// What must be done before the pod is bound to a node that it accepts.
    fn bindings(&self, _node: &Node) -> Vec<ClaimBinding> {
        Vec::new()
    }

    /// Keeps the nodes that pass. Each rule gets its own copy of this loop, with `check` inlined.
    fn retain<'a>(
        &self,
        pod: &'a Pod,
        inventory: &'a Inventory,
        nodes: &mut Vec<NodeId>,
        rejections: &mut Rejections<'a>,
    ) {
        nodes.retain(|id| {
            let verdict = Host::of(inventory, *id).map_or(Ok(()), |host| self.check(pod, host));
            verdict.map_err(|rejection| rejections.add(rejection, 1)).is_ok()
        });
    }
}

type Prepared<'a> = Box<dyn Constraint + 'a>;

/// The rules about volumes and other pods that bear on this pod, in kube-scheduler's order. An
/// error is a reason that no node could overcome.
fn prepare<'a>(inventory: &'a Inventory, pod: &'a Pod) -> Result<Vec<Prepared<'a>>, String> {
    fn boxed<'a>(constraint: Option<impl Constraint + 'a>) -> Option<Prepared<'a>> {
        constraint.map(|own| Box::new(own) as Prepared)
    }
    // A kubelet, which alone judges a pod that names its node, knows nothing of these.
    if pod.node_name.is_some() {
        return Ok(Vec::new());
    }
    let all = [
        boxed(disks::Disks::prepare(inventory, pod)),
        boxed(attach_limits::AttachLimits::prepare(inventory, pod)),
        boxed(volume_binding::VolumeBinding::prepare(inventory, pod)?),
        boxed(topology_spread::TopologySpread::prepare(inventory, pod)),
        boxed(pod_affinity::PodAffinity::prepare(inventory, pod)),
        boxed(pod_anti_affinity::PodAntiAffinity::prepare(inventory, pod)),
    ];
    Ok(all.into_iter().flatten().collect())
}
