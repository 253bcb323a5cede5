//! What a share of a GPU comes to, where that depends on the node.

use std::sync::Arc;

use super::{Inventory, Load, NodeState};
use crate::{GpuSet, Node, Pod, WHOLE_GPU_MILLI, tolerates_and_matches};

impl Inventory {
    /// Until a pod that asks for an amount of GPU memory has a node, it counts for its greatest share
    /// on any that it could use. A back end hands the pod in again when this changes.
    pub fn greatest_gpu_share(&self, pod: &Pod) -> u16 {
        if pod.gpus.memory_mib == 0 {
            return pod.gpus.milli_each;
        }
        let pool = &self.quota().branch_of(pod).pool;
        let mut greatest = None;
        for (_, NodeState { node, .. }) in self.nodes() {
            let share = pod.gpus.milli_of(node.gpu_memory_mib);
            if share <= WHOLE_GPU_MILLI
                && Some(share) > greatest
                && node.serves_shares()
                && tolerates_and_matches(pod, node)
                && pool.matches(&node.labels)
            {
                greatest = Some(share);
            }
        }
        greatest.unwrap_or(WHOLE_GPU_MILLI)
    }

    /// The pod as it counts while it waits.
    pub(crate) fn as_waiting(&self, pod: Arc<Pod>) -> Arc<Pod> {
        let share = self.greatest_gpu_share(&pod);
        self.with_needs(with_share(pod, share), true)
    }
}

/// The pod as it counts on this node.
pub(crate) fn with_share_on(pod: Arc<Pod>, node: &Node) -> Arc<Pod> {
    let share = pod.gpus.milli_of(node.gpu_memory_mib).min(WHOLE_GPU_MILLI);
    with_share(pod, share)
}

fn with_share(mut pod: Arc<Pod>, milli_each: u16) -> Arc<Pod> {
    if pod.gpus.milli_each != milli_each {
        Arc::make_mut(&mut pod).gpus.milli_each = milli_each;
    }
    pod
}

impl NodeState {
    /// Moves pods with whole GPUs off the slots that shares turn out to have. Only a share's slots are
    /// recorded, so after a restart the others' are guesses.
    pub(super) fn clear_shared_slots(&mut self) {
        let shared = self.load.shared_slots();
        let mut moved = Vec::new();
        for (uid, resident) in &mut self.residents {
            if !resident.pod.gpus.managed && resident.gpus.0 & shared.0 != 0 {
                resident.assignment.gpus = GpuSet::default();
                moved.push(uid.clone());
            }
        }
        if moved.is_empty() {
            return;
        }
        let taken = self.residents.values().fold(0, |all, each| all | each.gpus.0);
        let mut free = (0..self.node.gpus.into()).filter(|slot| !GpuSet(taken).contains(*slot));
        for uid in moved {
            if let Some(resident) = self.residents.get_mut(&uid) {
                let count = resident.pod.gpus.count as usize;
                resident.assignment.gpus = free.by_ref().take(count).collect();
            }
        }
        self.load = Load::of(&self.node, self.residents.values());
    }
}
