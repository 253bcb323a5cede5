//! How many pods of one shape the nodes have room for.

use serde::{Deserialize, Serialize};

use crate::filter::check;
use crate::{Inventory, Load, Node, Pod};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
pub struct Room {
    pub now: u32,
    /// If the nodes were empty.
    pub capacity: u32,
}

fn copies(pod: &Pod, node: &Node, load: &Load) -> u32 {
    let Ok(fitting) = check(pod, node, load) else { return 0 };
    let by_amount = pod.requests.iter().filter_map(|(name, amount)| {
        node.allocatable.get(name).saturating_sub(load.requested.get(name)).checked_div(amount)
    });
    let by_device = fitting.len().checked_div(pod.gpus.count).filter(|_| node.gpus > 0);
    by_amount.chain(by_device.map(u64::from)).fold((node.max_pods - load.pods).into(), u64::min)
        as u32
}

impl Inventory {
    /// By the rules that depend on a node alone. A pod with no namespace is held to no pool.
    pub fn room_for(&self, pod: &Pod) -> Room {
        let pool = &self.ledger().tenant_of(&pod.namespace).pool;
        let usable = self
            .nodes()
            .filter(|(_, on)| pod.namespace.is_empty() || pool.matches(&on.node.labels));
        usable.fold(Room::default(), |sum, (_, on)| Room {
            now: sum.now.saturating_add(copies(pod, &on.node, &on.load)),
            capacity: sum.capacity.saturating_add(copies(
                pod,
                &on.node,
                &Load::of(&on.node, [].into_iter()),
            )),
        })
    }
}
