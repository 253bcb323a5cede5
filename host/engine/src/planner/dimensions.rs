//! The amounts by which the look-ahead measures pods and nodes: each requested resource, a place
//! for a pod, and GPUs.

use std::collections::BTreeSet;

use crate::{Load, Node, Pod, WHOLE_GPU_MILLI};

/// More sizes of share than this would slow the packing, and rarely narrow it.
const MAX_SHARES: usize = 4;

pub(super) struct Dimensions<'a> {
    resources: BTreeSet<&'a str>,
    gpu_measures: Vec<GpuMeasure>,
}

/// A way to count thousandths of one device. Under each, shares that fit a device together add up
/// to no more than what is free on it. The total alone would let three shares of 0.6 onto two GPUs.
#[derive(Clone, Copy)]
enum GpuMeasure {
    Total,
    /// How many whole shares of this size there are in it.
    MultiplesOf(u16),
    /// What leaves less than this size counts as a whole device, and what is less than it as nothing.
    Beside(u16),
}

impl GpuMeasure {
    fn of(self, milli: u16) -> u64 {
        u64::from(match self {
            Self::MultiplesOf(share) => milli / share,
            Self::Beside(share) if milli < share => 0,
            Self::Beside(share) if milli > WHOLE_GPU_MILLI - share => WHOLE_GPU_MILLI,
            Self::Total | Self::Beside(_) => milli,
        })
    }
}

impl<'a> Dimensions<'a> {
    pub fn of(pods: &[&'a Pod]) -> Self {
        let requests = pods.iter().flat_map(|pod| pod.requests.iter());
        let shares = pods.iter().map(|pod| pod.gpus).filter(|gpus| gpus.is_share());
        let shares = BTreeSet::from_iter(shares.map(|gpus| gpus.milli_each.max(1)));
        let mut gpu_measures = vec![GpuMeasure::Total];
        for share in shares.into_iter().rev().take(MAX_SHARES) {
            gpu_measures.push(GpuMeasure::MultiplesOf(share));
            if share <= WHOLE_GPU_MILLI / 2 {
                gpu_measures.push(GpuMeasure::Beside(share));
            }
        }
        Self { resources: requests.map(|(name, _)| name).collect(), gpu_measures }
    }

    pub fn size_of(&self, pod: &Pod) -> Vec<u64> {
        let requests = self.resources.iter().map(|name| pod.requests.get(name));
        // An amount of memory is a different share on each node, so it rules out no layout.
        let share = if pod.gpus.memory_mib > 0 { 0 } else { pod.gpus.milli_each };
        let gpus = |measure: &GpuMeasure| u64::from(pod.gpus.count) * measure.of(share);
        requests.chain([1]).chain(self.gpu_measures.iter().map(gpus)).collect()
    }

    pub fn free_on(&self, node: &Node, load: &Load) -> Vec<u64> {
        let free = self.resources.iter().map(|name| load.free(node, name));
        let places = node.max_pods.saturating_sub(load.pods).into();
        let gpus = |measure: &GpuMeasure| {
            // Where devices are not told apart, the resource alone limits them.
            if node.gpus == 0 {
                return u32::MAX.into();
            }
            load.gpu_free_milli.iter().map(|free| measure.of(*free)).sum()
        };
        free.chain([places]).chain(self.gpu_measures.iter().map(gpus)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_measure_rules_out_shares_that_fit_a_device() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..10_000 {
            let share = random.u16(1..=500);
            let first = random.u16(..=WHOLE_GPU_MILLI);
            let second = random.u16(..=WHOLE_GPU_MILLI - first);
            let free = random.u16(first + second..=WHOLE_GPU_MILLI);
            for measure in [GpuMeasure::MultiplesOf(2 * share), GpuMeasure::Beside(share)] {
                let used = measure.of(first) + measure.of(second);
                assert!(used <= measure.of(free), "{first} + {second} in {free}, by {share}");
            }
        }
    }
}
