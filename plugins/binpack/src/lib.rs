//! Best fit: the node with the least left afterwards, so that whole nodes stay free for big pods.

use berth_sdk::{Context, DeviceOffer, Node, Place, Plugin, Pod, Quantity, RankDevices, Score};
use serde::Deserialize;

/// How much of each resource counts as one unit left over. Zero leaves a resource out.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    cpu: Option<Quantity>,
    gpu: Option<Quantity>,
    memory: Option<Quantity>,
}

pub struct Binpack {
    per_cpu_milli: f64,
    per_gpu_milli: f64,
    per_memory_byte: f64,
}

impl Plugin for Binpack {
    type Settings = Settings;

    fn new(settings: Settings) -> Result<Self, String> {
        let per = |unit: u64| if unit == 0 { 0.0 } else { 1.0 / unit as f64 };
        Ok(Self {
            per_cpu_milli: per(settings.cpu.map_or(128_000, Quantity::milli)),
            per_gpu_milli: per(settings.gpu.map_or(8_000, Quantity::milli)),
            per_memory_byte: per(settings.memory.map_or(0, Quantity::units)),
        })
    }
}

impl Place for Binpack {
    fn score(&self, pod: &Pod, node: &Node) -> Score {
        let cpu = node.free_cpu_milli().saturating_sub(pod.requests.cpu_milli);
        let gpu = node.free_gpu_milli().saturating_sub(pod.gpu_milli())
            + 1000 * node.devices_for(pod).left;
        let memory = node.free_memory_bytes().saturating_sub(pod.requests.memory_bytes);
        let left = cpu as f64 * self.per_cpu_milli
            + gpu as f64 * self.per_gpu_milli
            + memory as f64 * self.per_memory_byte;
        // This curve keeps nodes of any size in order within 0 to 100. The host's own choice of
        // devices, the fullest that fit, is already the best fit.
        Score::of(100.0 / (1.0 + left))
    }

    fn has_local_scores(&self) -> bool {
        true
    }
}

impl RankDevices for Binpack {
    fn rank_devices(&self, _: &Context, _: &Pod, _: &Node, offer: &DeviceOffer) -> Vec<f64> {
        offer.near_each_other(|device| device.card_fullness().max(device.fullness()))
    }
}

berth_sdk::export!(Binpack: Place, RankDevices);

#[cfg(test)]
mod tests {
    use super::*;

    fn score(settings: &str, node: Node) -> Score {
        Binpack::from_json(settings)
            .unwrap()
            .score(&Pod::new(4000, 1 << 30).with_gpus(1, 1000), &node)
    }

    #[test]
    fn a_perfect_fit_scores_100() {
        assert_eq!(score("{}", Node::new("a", 4000, 64 << 30, 1)), Score::of(100.0));
    }

    #[test]
    fn eight_gpus_left_weigh_as_much_as_128_cores() {
        assert_eq!(score("{}", Node::new("a", 4000, 1 << 30, 9)), Score::of(50.0));
        assert_eq!(score("{}", Node::new("a", 132_000, 1 << 30, 1)), Score::of(50.0));
    }

    #[test]
    fn settings_choose_the_resources() {
        let by_memory = r#"{"cpu": 0, "gpu": 0, "memory": "1Gi"}"#;
        assert_eq!(score(by_memory, Node::new("a", 64_000, 4 << 30, 8)), Score::of(25.0));
    }
}
