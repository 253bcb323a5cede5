//! Prefers the node, and the GPU, with the greatest share still free.

use berth_sdk::{Context, DeviceOffer, NoSettings, Node, Place, Plugin, Pod, RankDevices, Score};

pub struct Spread;

impl Plugin for Spread {
    type Settings = NoSettings;

    fn new(_: NoSettings) -> Result<Self, String> {
        Ok(Self)
    }
}

impl Place for Spread {
    fn score(&self, pod: &Pod, node: &Node) -> Score {
        let (wants, total) = (&pod.requests, &node.allocatable);
        let cpu = share_left(node.free_cpu_milli(), wants.cpu_milli, total.cpu_milli);
        let memory = share_left(node.free_memory_bytes(), wants.memory_bytes, total.memory_bytes);
        // Counting pods spreads those that request nothing, too.
        let by_count = 1.0 / f64::from(node.pods + 1);
        let claimed = node.devices_for(pod);
        if claimed.total > 0 {
            return Score::of(
                33.0 * (cpu + memory + claimed.left as f64 / claimed.total as f64) + by_count,
            );
        }
        if pod.gpus.count == 0 {
            return Score::of(49.5 * (cpu + memory) + by_count);
        }
        let all_gpus = 1000 * node.gpu_free_milli.len() as u64;
        let gpu = share_left(node.free_gpu_milli(), pod.gpu_milli(), all_gpus);
        let mut devices: Vec<(usize, u16)> = node.gpus_fitting(pod).collect();
        devices.sort_by_key(|(_, free)| std::cmp::Reverse(*free));
        let emptiest = devices.iter().map(|(index, _)| *index).take(pod.gpus.count as usize);
        Score::on_gpus(33.0 * (cpu + memory + gpu) + by_count, emptiest.collect())
    }

    fn has_local_scores(&self) -> bool {
        true
    }
}

fn share_left(free: u64, wanted: u64, total: u64) -> f64 {
    free.saturating_sub(wanted) as f64 / total.max(1) as f64
}

impl RankDevices for Spread {
    fn rank_devices(&self, _: &Context, _: &Pod, _: &Node, offer: &DeviceOffer) -> Vec<f64> {
        // Shares slow each other down, and partitions do not.
        offer.near_each_other(|device| (device.card_fullness() + 1.0 - device.fullness()) / 2.0)
    }
}

berth_sdk::export!(Spread: Place, RankDevices);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_idle_node_scores_100_for_a_pod_without_requests() {
        let (pod, mut node) = (Pod::new(0, 0), Node::new("a", 4000, 1000, 0));
        assert_eq!(Spread.score(&pod, &node), Score::of(100.0));
        node.pods = 1;
        assert_eq!(Spread.score(&pod, &node), Score::of(99.5));
    }

    #[test]
    fn a_share_goes_to_the_emptiest_gpu() {
        let node =
            Node { gpu_free_milli: vec![500, 1000, 250, 750], ..Node::new("a", 4000, 1000, 4) };
        let score = Spread.score(&Pod::new(2000, 500).with_gpus(1, 500), &node);
        assert_eq!(score, Score::on_gpus(50.5, [1].into_iter().collect()));
    }
}
