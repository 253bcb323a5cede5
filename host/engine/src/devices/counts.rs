//! Devices as extended resources of their nodes.
//!
//! A node offers each class's devices under the class's resource name, and a pod requests its own
//! claims' counts under it. So all that reckons in amounts takes devices into account: quota,
//! scores, a gang's packing and the choice of victims. The allocator has the last word.

use std::collections::BTreeMap;

use super::pool::all_select;
use super::{DeviceClass, DeviceState, Grant};
use crate::{GpuSource, Node, Resources};

/// Kubernetes' name for a class's devices as an extended resource begins with this.
pub const CLASS_RESOURCE_PREFIX: &str = "deviceclass.resource.kubernetes.io/";

/// A shareable device has no count of shares, so it stands for more than a node could run.
const SHARES_OF_A_DEVICE: u64 = 10_000;

pub fn class_resource(class: &str) -> String {
    format!("{CLASS_RESOURCE_PREFIX}{class}")
}

impl DeviceState {
    /// The class that serves an extended resource.
    pub fn class_for(&self, resource: &str) -> Option<&String> {
        if let Some(name) = resource.strip_prefix(CLASS_RESOURCE_PREFIX) {
            return self.classes.get_key_value(name).map(|(name, _)| name);
        }
        let serving = self.classes.iter();
        let serving = serving.filter(|(_, own)| own.extended_resource.as_deref() == Some(resource));
        // Of those that are equally new, the first by name.
        serving.rev().max_by_key(|(_, own)| own.created_at).map(|(name, _)| name)
    }

    /// How many devices of a class the node can use, and how many of those are shareable.
    pub(super) fn count(&self, class: &DeviceClass, node: &Node) -> (u64, u64) {
        let (mut all, mut shareable) = (0, 0);
        for pool in self.pools_for(node).map(|state| &state.pool) {
            let selections = pool.selections(&class.selectors);
            for at in pool.devices_for(node).filter(|at| all_select(&selections, *at) == Ok(true)) {
                all += 1;
                shareable += u64::from(pool.contents().devices[at].is_shareable);
            }
        }
        (all, shareable)
    }

    /// How many devices claims have from this class that their driver has since withdrawn, or that the
    /// class no longer selects. Their pods still request them, so the node must still offer them.
    fn count_withdrawn(&self, name: &str, class: &DeviceClass, node: &Node) -> u64 {
        let mut count = 0;
        for state in self.pools_for(node).filter(|state| !state.pool.spans_nodes()) {
            let (pool, selections) = (&state.pool, state.pool.selections(&class.selectors));
            let is_offered = |grant: &Grant| {
                let position = pool.contents().by_name.get(&grant.device);
                position.is_some_and(|at| all_select(&selections, *at) == Ok(true))
            };
            for claim in state.claims.iter().filter_map(|key| self.claims.get(key)) {
                let is_of_class = |grant: &Grant| {
                    claim.spec.asks().any(|ask| ask.name == grant.request && ask.class == name)
                };
                let grants = claim.allocation.iter().flat_map(|own| &own.grants);
                let of_pool = grants.filter(|grant| grant.pool == pool.id && !grant.is_admin);
                count += of_pool.filter(|grant| !is_offered(grant) && is_of_class(grant)).count();
            }
        }
        count as u64
    }

    /// For each driver, how many of the devices that only this node can use are in some claim, and how
    /// many there are.
    pub fn use_by_driver(&self, node: &Node) -> BTreeMap<String, [usize; 2]> {
        let mut drivers = BTreeMap::new();
        for state in self.pools_for(node).filter(|state| !state.pool.spans_nodes()) {
            let (pool, usage) = (&state.pool, self.usage_of(state));
            let [used, all] = drivers.entry(pool.id.driver().to_owned()).or_insert([0, 0]);
            *used += pool.devices_for(node).filter(|at| !usage.devices[*at].is_idle()).count();
            *all += pool.devices_for(node).count();
        }
        drivers
    }

    /// How many of the node's own devices have a taint.
    pub fn tainted_on(&self, node: &Node) -> usize {
        let pools = self.pools_for(node).map(|state| &*state.pool).filter(|own| !own.spans_nodes());
        let devices = pools.flat_map(|pool| pool.devices_for(node).map(move |at| (pool, at)));
        devices.filter(|(pool, at)| !self.taints_of(pool, *at).is_empty()).count()
    }

    /// Adds the node's devices to what it offers, in place of any that were added before. A resource
    /// that a device plugin offers is left to it.
    pub(crate) fn add_counts(&self, node: &mut Node) {
        if self.classes.is_empty() && node.device_resources.is_empty() {
            return;
        }
        if matches!(node.gpu_source, Some(GpuSource::DeviceClass(_))) {
            (node.gpus, node.gpu_source) = (0, None);
        }
        let earlier = std::mem::take(&mut node.device_resources);
        let own =
            node.allocatable.iter().filter(|(name, _)| !earlier.iter().any(|own| own == name));
        let mut allocatable = Resources::from_iter(own);
        let mut added = Vec::new();
        for (name, class) in &self.classes {
            let (offered, shareable) = self.count(class, node);
            let all = offered + self.count_withdrawn(name, class, node);
            let places = all - shareable + shareable * SHARES_OF_A_DEVICE;
            let extended = class.extended_resource.clone();
            let extended = extended.filter(|resource| self.class_for(resource) == Some(name));
            let amounts = [(Some(class_resource(name)), places), (extended, all)];
            for (resource, amount) in amounts {
                if let Some(resource) =
                    resource.filter(|own| amount > 0 && allocatable.get(own) == 0)
                {
                    allocatable.add(&resource, amount);
                    added.push(resource);
                }
            }
        }
        node.allocatable = allocatable;
        node.device_resources = added;
        self.add_gpus(node);
    }
}
