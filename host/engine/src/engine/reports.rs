//! What the engine tells of its state.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::Engine;
use crate::constraints::NodeRules;
use crate::{Assignment, GpuSet, Inventory, NodeId, Pod, TenantId, Timestamp};

/// Members of a gang that need the same of a node.
#[derive(Clone, Debug)]
pub struct PodSet {
    /// The first of them. It may be one that is only expected.
    pub pod: Arc<Pod>,
    pub count: u32,
}

impl Engine {
    pub fn inventory(&self) -> &Inventory {
        &self.snapshot.inventory
    }

    /// Why a running pod cannot have so much more, within its node and its tenant's limits.
    pub fn obstacle_to_growth(&self, uid: &str, growth: &crate::Resources) -> Option<String> {
        self.snapshot.obstacle_to_growth(uid, growth)
    }

    /// As last told.
    pub fn now(&self) -> Timestamp {
        self.snapshot.now
    }

    /// How many pods wait, as of the last turn.
    pub fn queued(&self) -> usize {
        self.queue.pod_count()
    }

    /// As it counts in the queue.
    pub fn waiting_pod(&self, uid: &str) -> Option<&Arc<Pod>> {
        match self.gangs.run_of(uid) {
            Some(run) => run.waiting.get(uid).map(|member| &member.pod),
            None => self.queue.workload_of(uid)?.pods.first(),
        }
    }

    /// The keys of the disruption budgets.
    pub fn budgets(&self) -> impl Iterator<Item = &String> {
        self.snapshot.budgets.iter().map(|(key, _)| key)
    }

    /// The names of the nodes on which capacity is reserved.
    pub fn reserved_nodes(&self) -> BTreeSet<&str> {
        let nodes = self.snapshot.reservations.nodes().filter_map(|id| self.inventory().get(id));
        nodes.map(|state| &*state.node.name).collect()
    }

    /// Each pod that capacity is held for, with its node, and from when if that is known.
    pub fn holds(&self) -> impl Iterator<Item = (&Arc<Pod>, NodeId, Option<Timestamp>)> {
        let all = self.snapshot.reservations.of_tenants(0..TenantId::MAX).map(|(_, own)| own);
        all.flat_map(|own| own.slots.iter().map(|(pod, node)| (pod, *node, own.terms.starts_at)))
    }

    /// The open nodes that moves would leave wholly free, each with where its pods would go.
    ///
    /// This searches, so call it on a [`Self::fork`].
    pub fn nodes_to_free(
        &self,
        is_open: impl Fn(&crate::Node) -> bool,
    ) -> Vec<(NodeId, Vec<Assignment>)> {
        let all = self.snapshot.nodes_to_free(is_open).into_iter();
        all.map(|own| (own.node, own.moves.into_iter().map(|each| each.to).collect())).collect()
    }

    /// The members of the pod's gang that have a node.
    pub fn gang_of(&self, pod: &Pod) -> impl Iterator<Item = &Assignment> {
        self.gangs.run_of(&pod.uid).into_iter().flat_map(|run| run.placed.values())
    }

    /// What must fit for a waiting pod's gang to start. The first set's pod exists.
    ///
    /// `None` for a pod that starts alone, and for a gang of more than `most` sets.
    pub fn pod_sets_of(&self, uid: &str, most: usize) -> Option<Vec<PodSet>> {
        let workload = self.queue.workload_of(uid).filter(|own| own.size() > 1)?;
        let members = workload.members().iter().map(|pod| (pod, 1));
        let expected = workload.expected.iter().map(|each| (&each.model, each.count));
        // A prelude needs no room of its own, and only stands for a pod that exists.
        let prelude = workload.members().is_empty().then(|| (&workload.pods[0], 0));
        let mut sets: Vec<PodSet> = Vec::new();
        for (pod, count) in prelude.into_iter().chain(members).chain(expected) {
            let is_like = |set: &&mut PodSet| {
                (set.pod.role(), set.pod.shape()) == (pod.role(), pod.shape())
                    && (pod.is_expected || set.pod.claims == pod.claims)
            };
            if let Some(set) = sets.iter_mut().find(is_like) {
                set.count += count;
            } else if sets.len() < most {
                sets.push(PodSet { pod: pod.clone(), count });
            } else {
                return None;
            }
        }
        Some(sets)
    }

    /// Whether the pod passes the node's own rules on exactly these devices.
    pub fn fits(&self, pod: &Pod, node: NodeId, gpus: GpuSet) -> bool {
        NodeRules::for_anybody(self.inventory()).allow_on(pod, node, gpus)
    }
}
