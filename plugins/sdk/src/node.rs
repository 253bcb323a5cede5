//! The plugin's copy of the nodes.

use crate::bindings::nodes::{Load, Shape};
use crate::records::{ROLE_KEY, WhatIf, convert_all, put};
use crate::{Assignment, Labels, Pod, Resident, Resources};

/// A node and what runs on it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Node {
    /// Names it in an [`Assignment`].
    pub id: u32,
    /// Its name.
    pub name: String,
    /// The labels that [`Plugin::needs`](crate::Plugin::needs) asks for.
    pub labels: Labels,
    /// What pods may use in all.
    pub allocatable: Resources,
    /// The sum of its pods' requests.
    pub requested: Resources,
    /// How many pods it holds at most.
    pub max_pods: u32,
    /// How many pods it holds.
    pub pods: u32,
    /// Thousandths free on each GPU, by index.
    pub gpu_free_milli: Vec<u16>,
    /// The pods that the policy may see, if [`Plugin::needs`](crate::Plugin::needs) asks for them.
    pub residents: Vec<Resident>,
}

impl Node {
    /// An empty node, for tests.
    pub fn new(name: &str, cpu_milli: u64, memory_bytes: u64, gpus: usize) -> Self {
        Self {
            name: name.into(),
            allocatable: Resources { cpu_milli, memory_bytes, other: Vec::new() },
            max_pods: 110,
            gpu_free_milli: vec![1000; gpus],
            ..Self::default()
        }
    }

    /// The value of a label that the plugin asked for.
    pub fn label(&self, key: &str) -> Option<&str> {
        crate::find(&self.labels, key)
    }

    /// Millicores that no pod has requested.
    #[inline]
    pub fn free_cpu_milli(&self) -> u64 {
        self.allocatable.cpu_milli.saturating_sub(self.requested.cpu_milli)
    }

    /// Bytes of memory that no pod has requested.
    #[inline]
    pub fn free_memory_bytes(&self) -> u64 {
        self.allocatable.memory_bytes.saturating_sub(self.requested.memory_bytes)
    }

    /// Thousandths of a GPU free on all devices together.
    #[inline]
    pub fn free_gpu_milli(&self) -> u64 {
        self.gpu_free_milli.iter().map(|free| u64::from(*free)).sum()
    }

    /// The index and free thousandths of each device that has room for the pod.
    pub fn gpus_fitting(&self, pod: &Pod) -> impl Iterator<Item = (usize, u16)> {
        let needed = pod.gpus.milli_each;
        self.gpu_free_milli.iter().copied().enumerate().filter(move |(_, free)| *free >= needed)
    }

    fn add(&mut self, Assignment { pod, gpus, .. }: &Assignment, list_it: bool) {
        self.requested.add(&pod.requests);
        self.pods += 1;
        self.each_gpu(*gpus, |free| free.saturating_sub(pod.gpus.milli_each));
        // Another team's pod has no uid.
        if list_it && !pod.uid.is_empty() {
            let mut labels = pod.labels.clone();
            put(&mut labels, ROLE_KEY, pod.role());
            self.residents.push(Resident {
                uid: pod.uid.clone(),
                namespace: pod.namespace.clone(),
                workload: pod.workload.clone(),
                gang: pod.gang.clone(),
                labels,
                priority: pod.priority,
                requests: pod.requests.clone(),
                demand: pod.gpus,
                gpus: *gpus,
                // Later than anything that was measured.
                since: u64::MAX,
            });
        }
    }

    fn remove(&mut self, Assignment { pod, gpus, .. }: &Assignment) {
        self.requested.combine(&pod.requests, u64::saturating_sub);
        self.pods = self.pods.saturating_sub(1);
        self.each_gpu(*gpus, |free| (free + pod.gpus.milli_each).min(1000));
        self.residents.retain(|resident| resident.uid != pod.uid);
    }

    fn each_gpu(&mut self, gpus: u64, change: impl Fn(u16) -> u16) {
        for (index, free) in self.gpu_free_milli.iter_mut().enumerate() {
            if gpus >> index & 1 == 1 {
                *free = change(*free);
            }
        }
    }
}

/// Some of one node's GPUs. Collect it from device indices.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct GpuSet(pub(crate) u64);

impl FromIterator<usize> for GpuSet {
    fn from_iter<I: IntoIterator<Item = usize>>(indices: I) -> Self {
        Self(indices.into_iter().fold(0, |set, index| {
            assert!(index < 64, "no node has a GPU with the index {index}");
            set | 1 << index
        }))
    }
}

/// Every node that the plugin may see.
#[derive(Debug, Default)]
pub struct Nodes {
    by_id: Vec<Option<Node>>,
    /// By id. A field in [`Node`] would break a plugin that spells that out.
    busy_until: Vec<Option<u64>>,
    /// By id. It is empty for nodes that a test has made.
    revisions: Vec<u64>,
    changes: u64,
}

impl Nodes {
    /// The node with this id, unless it was removed.
    #[inline]
    pub fn get(&self, id: u32) -> Option<&Node> {
        self.by_id.get(id as usize)?.as_ref()
    }

    /// All nodes, by id.
    pub fn iter(&self) -> impl Iterator<Item = &Node> {
        self.by_id.iter().flatten()
    }

    /// When the last time limit of a node's pods runs out, apart from daemons, in Unix milliseconds.
    /// It is 0 with no such pods, and `None` if one has no limit.
    pub fn busy_until(&self, node: &Node) -> Option<u64> {
        *self.busy_until.get(node.id as usize)?
    }

    /// A number that is new whenever the node differs from before, also for one call, and that no other
    /// node ever has. With it a plugin can keep what it has worked out. `None` in a test.
    #[inline]
    pub fn revision(&self, node: &Node) -> Option<u64> {
        self.revisions.get(node.id as usize).copied()
    }

    /// For a change.
    fn slot(&mut self, id: u32) -> &mut Option<Node> {
        if self.by_id.len() <= id as usize {
            self.by_id.resize(id as usize + 1, None);
            self.busy_until.resize(id as usize + 1, None);
        }
        self.revisions.resize(self.by_id.len(), 0);
        self.changes += 1;
        self.revisions[id as usize] = self.changes;
        &mut self.by_id[id as usize]
    }

    pub(crate) fn update(&mut self, removed: Vec<u32>, shapes: Vec<Shape>, loads: Vec<Load>) {
        for id in removed {
            *self.slot(id) = None;
        }
        for Shape { id, name, labels, allocatable, max_pods } in shapes {
            *self.slot(id) =
                Some(Node { id, name, labels, allocatable, max_pods, ..Node::default() });
        }
        for load in loads {
            if let Some(node) = self.slot(load.id) {
                node.requested = load.requested;
                node.pods = load.pods;
                node.gpu_free_milli = load.gpu_free_milli;
                node.residents = convert_all(load.residents);
                self.busy_until[load.id as usize] = load.busy_until;
            }
        }
    }

    /// Runs `call` on the nodes as they would be, then puts them back.
    pub(crate) fn assuming<R>(
        &mut self,
        what_if: &WhatIf,
        list_residents: bool,
        call: impl FnOnce(&Self) -> R,
    ) -> R {
        let touched = what_if.removed.iter().chain(&what_if.added);
        let touched: std::collections::BTreeSet<u32> = touched.map(|pod| pod.node).collect();
        let saved: Vec<Node> = touched.into_iter().filter_map(|id| self.get(id).cloned()).collect();
        for gone in &what_if.removed {
            self.slot(gone.node).iter_mut().for_each(|node| node.remove(gone));
        }
        for added in &what_if.added {
            self.slot(added.node).iter_mut().for_each(|node| node.add(added, list_residents));
        }
        let answer = call(self);
        for node in saved {
            let id = node.id;
            *self.slot(id) = Some(node);
        }
        answer
    }
}

impl FromIterator<Node> for Nodes {
    /// Numbers the nodes from 0, for tests.
    fn from_iter<I: IntoIterator<Item = Node>>(nodes: I) -> Self {
        let numbered = nodes.into_iter().zip(0..).map(|(node, id)| Some(Node { id, ..node }));
        let by_id = Vec::from_iter(numbered);
        Self { busy_until: vec![None; by_id.len()], by_id, ..Self::default() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_what_if_lasts_for_one_call() {
        let on_gpu = |uid: &str, gpus| Assignment {
            pod: Pod { uid: uid.into(), ..Pod::new(1000, 10).with_gpus(1, 400) },
            node: 0,
            gpus,
        };
        let mut busy = Node::new("a", 4000, 100, 2);
        busy.add(&on_gpu("old", 0b01), true);
        let mut nodes = Nodes::from_iter([busy.clone()]);
        let what_if = WhatIf {
            removed: vec![on_gpu("old", 0b01)],
            added: vec![on_gpu("x", 0b10), on_gpu("y", 0b10)],
        };

        let (seen, revision) = nodes.assuming(&what_if, true, |nodes| {
            (nodes.get(0).unwrap().clone(), nodes.revision(&busy))
        });

        assert_eq!((seen.free_cpu_milli(), seen.pods), (2000, 2));
        assert_eq!(seen.gpu_free_milli, [1000, 200]);
        assert_eq!(seen.residents.iter().map(|pod| &pod.uid).collect::<Vec<_>>(), ["x", "y"]);
        assert_eq!(nodes.get(0), Some(&busy));
        assert!(revision.is_some() && nodes.revision(&busy) > revision);
    }
}
