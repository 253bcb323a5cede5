//! The rules that depend on one node and its load alone. They need no preparation, so they are
//! cheap enough to try on every waiting pod whenever a node changes.

use super::booked::Booked;
use super::device_claims::DeviceClaims;
use super::flavor_quota::FlavorQuota;
use super::gpus::{Gpus, needs_devices};
use super::host_ports::HostPorts;
use super::node_affinity::NodeAffinity;
use super::node_features::NodeFeatures;
use super::pool::Pool;
use super::reserved::Reserved;
use super::resources::Resources;
use super::schedulable::Schedulable;
use super::taints::Taints;
use super::{Constraint, Host, Rejection};
use crate::devices::NodeDevices;
use crate::snapshot::{Claimant, Snapshot};
use crate::{GpuSet, Inventory, Load, Node, NodeId, Pod};

/// The rules that Kubernetes has too, in its order.
fn check_for_anybody<'a>(pod: &'a Pod, host: Host<'a, '_>) -> Result<(), Rejection<'a>> {
    Schedulable.check(pod, host)?;
    Taints.check(pod, host)?;
    NodeAffinity.check(pod, host)?;
    NodeFeatures.check(pod, host)?;
    HostPorts.check(pod, host)?;
    Resources.check(pod, host)?;
    Gpus.check(pod, host)
}

/// Whether the pod could run on the node if there were capacity.
pub fn tolerates_and_matches(pod: &Pod, node: &Node) -> bool {
    Schedulable::check_node(pod, node).is_ok()
        && Taints::check_node(pod, node).is_ok()
        && pod.affinity.allows(node)
        && NodeFeatures::check_node(pod, node).is_ok()
}

/// How many pods like this one fit at most. It is exact unless each takes shares of several GPUs,
/// or has claims.
pub(crate) fn copies_that_fit(pod: &Pod, id: NodeId, node: &Node, load: &Load) -> u32 {
    if check_for_anybody(pod, Host { id, node, load }).is_err() {
        return 0;
    }
    let mut copies = if pod.host_ports.is_empty() { node.max_pods - load.pods } else { 1 }.into();
    for (name, amount) in pod.requests.iter().filter(|(_, amount)| *amount > 0) {
        copies = u64::min(copies, load.free(node, name) / amount);
    }
    if needs_devices(pod, node) {
        let shares = load.gpu_free_milli.iter().map(|free| free / load.gpu_share(pod).max(1));
        copies = copies.min(shares.map(u64::from).sum::<u64>() / u64::from(pod.gpus.count));
    }
    copies as u32
}

pub(crate) struct NodeRules<'a> {
    inventory: &'a Inventory,
    /// `None` if no tenant's rules and no reservations apply.
    of_claimant: Option<(TenantRules<'a>, Reserved<'a>)>,
}

struct TenantRules<'a> {
    pool: Pool<'a>,
    booked: Booked<'a>,
    flavors: FlavorQuota<'a>,
}

impl TenantRules<'_> {
    fn check<'p>(&self, pod: &'p Pod, host: Host<'p, '_>) -> Result<(), Rejection<'p>> {
        self.pool.check(pod, host)?;
        self.booked.check(pod, host)?;
        self.flavors.check(pod, host)
    }
}

impl<'a> NodeRules<'a> {
    pub fn new(snapshot: &'a Snapshot, claimant: &'a Claimant) -> Self {
        let tenant = TenantRules {
            pool: Pool(&snapshot.quota().tree().branch(claimant.tenant).pool),
            booked: Booked { snapshot, claimant },
            flavors: FlavorQuota {
                inventory: &snapshot.inventory,
                allowance: claimant.allowance.as_ref(),
            },
        };
        let devices = DeviceClaims(&snapshot.inventory);
        let reserved = Reserved { snapshot, claimant, devices };
        Self { inventory: &snapshot.inventory, of_claimant: Some((tenant, reserved)) }
    }

    pub fn for_anybody(inventory: &'a Inventory) -> Self {
        Self { inventory, of_claimant: None }
    }

    /// A pod that names its node is not the scheduler's to keep off it.
    fn of_claimant(&self, pod: &Pod) -> Option<&(TenantRules<'a>, Reserved<'a>)> {
        self.of_claimant.as_ref().filter(|_| pod.node_name.is_none())
    }

    pub fn check<'p>(&self, pod: &'p Pod, host: Host<'p, '_>) -> Result<(), Rejection<'p>> {
        let Some((tenant, reserved)) = self.of_claimant(pod) else {
            check_for_anybody(pod, host)?;
            return DeviceClaims(self.inventory).check(pod, host);
        };
        tenant.check(pod, host)?;
        check_for_anybody(pod, host)?;
        DeviceClaims(self.inventory).check(pod, host)?;
        reserved.check(pod, host)
    }

    /// Whether the pod passes on this node as it is.
    pub fn allow(&self, pod: &Pod, id: NodeId) -> bool {
        Host::of(self.inventory, id).is_some_and(|host| self.check(pod, host).is_ok())
    }

    /// The same for anybody, as far as counts tell. It runs no selector, and searches no devices.
    pub fn allow_by_counts(&self, pod: &Pod, id: NodeId) -> bool {
        Host::of(self.inventory, id).is_some_and(|host| check_for_anybody(pod, host).is_ok())
    }

    /// As [`Self::allow`], on exactly these devices.
    pub fn allow_on(&self, pod: &Pod, id: NodeId, gpus: GpuSet) -> bool {
        Host::of(self.inventory, id).is_some_and(|host| {
            self.check(pod, host).is_ok() && gpus.is_subset(self.free_gpus(pod, host))
        })
    }

    /// Whether the pod could run on the node if nothing else did.
    pub fn allow_if_empty(&self, pod: &Pod, host: Host) -> bool {
        pod.requests.fits_in(&host.node.allocatable)
            && tolerates_and_matches(pod, host.node)
            && self.of_claimant(pod).is_none_or(|(tenant, _)| tenant.check(pod, host).is_ok())
    }

    /// The load with what is reserved ahead of the pod. `None` if nothing is.
    pub fn load_ahead(&self, pod: &Pod, host: Host) -> Option<Load> {
        self.of_claimant(pod).and_then(|(_, reserved)| reserved.load_ahead(host))
    }

    /// The devices that the pod may have.
    pub fn free_gpus(&self, pod: &Pod, host: Host) -> GpuSet {
        if !needs_devices(pod, host.node) {
            return GpuSet::default();
        }
        self.load_ahead(pod, host).as_ref().unwrap_or(host.load).gpus_fitting(pod)
    }

    /// The devices that the host chooses when no policy does.
    pub fn default_gpus(&self, pod: &Pod, host: Host) -> GpuSet {
        host.load.fullest_gpus(pod, self.free_gpus(pod, host))
    }

    /// As [`copies_that_fit`], and with devices for each copy's claims.
    pub fn copies(&self, pod: &Pod, host: Host) -> u32 {
        if self.of_claimant(pod).is_some_and(|(tenant, _)| tenant.check(pod, host).is_err()) {
            return 0;
        }
        // On a busy cluster, most nodes are full whatever is reserved there.
        if Resources.check(pod, host).is_err() {
            return 0;
        }
        let ahead = self.load_ahead(pod, host);
        let host = Host { load: ahead.as_ref().unwrap_or(host.load), ..host };
        match copies_that_fit(pod, host.id, host.node, host.load) {
            most @ 1.. if pod.device_needs.is_some() => {
                NodeDevices::new(self.inventory, host).copies(pod, most)
            }
            most => most,
        }
    }

    pub(super) fn has_tenant_rules(&self) -> bool {
        self.of_claimant.as_ref().is_some_and(|(tenant, _)| {
            !tenant.pool.0.0.is_empty()
                || tenant.flavors.allowance.is_some()
                || !tenant.booked.snapshot.bookings.is_empty()
        })
    }

    /// In order of id.
    pub(super) fn reserved_nodes(&self) -> impl Iterator<Item = NodeId> {
        self.of_claimant.iter().flat_map(|(_, reserved)| reserved.snapshot.reservations.nodes())
    }

    pub(super) fn booked_nodes(&self) -> impl Iterator<Item = NodeId> {
        self.of_claimant.iter().flat_map(|(_, reserved)| reserved.snapshot.bookings.nodes())
    }

    /// The held or booked nodes that the claimant may use, and few others. In order of id.
    pub(super) fn gaps(&self) -> Vec<NodeId> {
        let Some((_, Reserved { snapshot, claimant, .. })) = &self.of_claimant else {
            return Vec::new();
        };
        let held = snapshot
            .reservations
            .nodes()
            .filter(|id| snapshot.reservations.has_gap_for(claimant, *id));
        let booked = snapshot.bookings.nodes().filter(|id| {
            snapshot
                .bookings
                .on(*id)
                .iter()
                .any(|window| window.is_a_gap_for(claimant, snapshot.now))
        });
        let mut gaps = Vec::from_iter(held.chain(booked));
        gaps.sort_unstable();
        gaps
    }

    pub(super) fn intrudes_on(&self, pod: &Pod, host: Host) -> bool {
        self.of_claimant(pod).is_some_and(|(_, reserved)| reserved.is_intruded_on(pod, host))
    }
}
