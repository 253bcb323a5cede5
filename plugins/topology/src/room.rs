//! How many of a gang's pods a node still takes.

use berth_sdk::{Member, Node};

/// Members that are alike, next to each other in the gang.
pub type Shape<'a> = &'a [Member];

#[derive(Clone)]
pub struct Room<'a> {
    pub node: &'a Node,
    /// Its value of each label, widest first. `None` where it lacks one.
    pub path: Vec<Option<&'a str>>,
    /// Whether the gang already has a pod here.
    pub is_used: bool,
}

impl Room<'_> {
    /// Takes from `left`, a count for each shape, what fits here, and tells `took` of each pod.
    pub fn take(&self, shapes: &[Shape], left: &mut [usize], mut took: impl FnMut(usize)) {
        let node = self.node;
        let (mut requested, mut gpus) = (node.requested.clone(), node.gpu_free_milli.clone());
        let (mut pods, mut has_loner) = (node.pods, false);
        for (shape, (alike, left)) in shapes.iter().zip(left).enumerate() {
            let Member { pod, candidates, stays_apart } = &alike[0];
            let names = || {
                ["cpu", "memory"]
                    .into_iter()
                    .chain(pod.requests.other.iter().map(|each| each.name.as_str()))
            };
            while *left > 0
                && pods < node.max_pods
                && !(has_loner && *stays_apart)
                && candidates.binary_search(&node.id).is_ok()
            {
                let lacks = |name: &str| {
                    pod.requests.get(name)
                        > node.allocatable.get(name).saturating_sub(requested.get(name))
                };
                // As the host does, it takes the fullest devices that fit.
                gpus.sort_unstable();
                let fitting: Vec<&mut u16> = gpus
                    .iter_mut()
                    .filter(|free| **free >= pod.gpus.milli_each)
                    .take(pod.gpus.count as usize)
                    .collect();
                if names().any(lacks)
                    || (fitting.len() < pod.gpus.count as usize && !node.gpu_free_milli.is_empty())
                {
                    break;
                }
                fitting.into_iter().for_each(|free| *free -= pod.gpus.milli_each);
                requested.add(&pod.requests);
                (pods, has_loner, *left) = (pods + 1, has_loner || *stays_apart, *left - 1);
                took(shape);
            }
        }
    }
}
