//! How much of the nodes a pod could have, for those who ask before the pod exists.

use serde::{Deserialize, Serialize};

use crate::constraints::copies_that_fit;
use crate::{Inventory, Load, Node, NodeState, Pod, Resources, tolerates_and_matches};

/// How many pods of one shape fit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
pub struct Places {
    pub now: u32,
    /// If the nodes were empty.
    pub capacity: u32,
}

impl Inventory {
    /// By the rules that depend on a node alone. A pod with no namespace is held to no pool.
    pub fn places_for(&self, pod: &Pod) -> Places {
        let pool = &self.quota().branch_of(pod).pool;
        let mut places = Places::default();
        for (id, NodeState { node, load, .. }) in self.nodes() {
            if pod.namespace.is_empty() || pool.matches(&node.labels) {
                let if_empty = copies_that_fit(pod, id, node, &Load::of(node, []));
                places.now = places.now.saturating_add(copies_that_fit(pod, id, node, load));
                places.capacity = places.capacity.saturating_add(if_empty);
            }
        }
        places
    }

    /// What the nodes that a pod may use would offer it with only their daemons on them, leaving
    /// out any that another beats in everything.
    pub fn largest_capacities(&self, pod: &Pod) -> Vec<Resources> {
        let pool = &self.quota().branch_of(pod).pool;
        let may_use = |node: &Node| match &pod.node_name {
            Some(name) => *name == node.name,
            None => {
                tolerates_and_matches(pod, node)
                    && pool.matches(&node.labels)
                    && (!pod.gpus.managed || node.serves_shares())
            }
        };
        let mut largest: Vec<Resources> = Vec::new();
        for (_, NodeState { node, load, .. }) in self.nodes().filter(|(_, on)| may_use(&on.node)) {
            if largest.iter().any(|other| node.allocatable.fits_in(other)) {
                continue;
            }
            let capacity = node.allocatable.less(&load.daemons);
            if !largest.iter().any(|other| capacity.fits_in(other)) {
                largest.retain(|other| !other.fits_in(&capacity));
                largest.push(capacity);
            }
        }
        largest
    }
}
