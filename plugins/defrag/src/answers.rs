//! The last answer on each node for each size of pod. Few nodes change between two pods of one size.

use berth_sdk::{GpuDemand, GpuSet, Pod, Resources};

/// 24 MiB, over all sizes.
const MAX_ANSWERS: usize = 1 << 20;
const MAX_SIZES: usize = 512;

#[derive(Default)]
pub struct Answers {
    /// The latest is the last.
    sizes: Vec<OfSize>,
}

/// All that an answer depends on of a pod.
pub struct OfSize {
    requests: Resources,
    gpus: GpuDemand,
    by_node: Vec<Answer>,
}

#[derive(Clone, Copy, Default)]
pub struct Answer {
    /// Of the node. No node has 0.
    pub revision: u64,
    pub score: f64,
    pub gpus: GpuSet,
}

impl Answers {
    pub fn of_size(&mut self, pod: &Pod) -> &mut OfSize {
        let known =
            self.sizes.iter().rposition(|own| own.gpus == pod.gpus && own.requests == pod.requests);
        let own = match known {
            Some(at) => self.sizes.remove(at),
            None => OfSize { requests: pod.requests.clone(), gpus: pod.gpus, by_node: Vec::new() },
        };
        let mut kept: usize = self.sizes.iter().map(|each| each.by_node.capacity()).sum();
        while kept > MAX_ANSWERS || self.sizes.len() == MAX_SIZES {
            kept -= self.sizes.remove(0).by_node.capacity();
        }
        self.sizes.push_mut(own)
    }
}

impl OfSize {
    #[inline]
    pub fn on(&mut self, node: u32) -> &mut Answer {
        if self.by_node.len() <= node as usize {
            self.by_node.resize(node as usize + 1, Answer::default());
        }
        &mut self.by_node[node as usize]
    }
}
