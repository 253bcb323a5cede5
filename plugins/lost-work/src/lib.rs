//! A victim costs the work that it has done since its start or its last checkpoint.

use berth_sdk::{Context, Nodes, Plugin, Pod, Victim, VictimCost};
use serde::Deserialize;

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct LostWork {
    /// A pod keeps the time of its last checkpoint in this annotation, as in RFC 3339.
    annotation: String,
    /// How many cores are worth one GPU.
    cores_per_gpu: u64,
}

impl Default for LostWork {
    fn default() -> Self {
        Self { annotation: "berth.dev/last-checkpoint".into(), cores_per_gpu: 32 }
    }
}

impl Plugin for LostWork {
    type Settings = Self;

    fn new(settings: Self) -> Result<Self, String> {
        Ok(settings)
    }
}

impl LostWork {
    fn last_checkpoint(&self, pod: &Pod) -> Option<u64> {
        let time: jiff::Timestamp = pod.annotation(&self.annotation)?.trim().parse().ok()?;
        time.as_millisecond().try_into().ok()
    }
}

impl VictimCost for LostWork {
    /// In millicore-seconds. What a pod writes can only make it cheaper.
    fn cost(&self, context: &Context, _: &Pod, victim: &Victim, _: &Nodes) -> u64 {
        let pod = &victim.pod;
        let saved_at = victim.since.max(self.last_checkpoint(pod).unwrap_or(0));
        let size = pod
            .gpu_milli()
            .saturating_mul(self.cores_per_gpu)
            .saturating_add(pod.requests.cpu_milli);
        (context.time.saturating_sub(saved_at) / 1000).saturating_mul(size.max(1))
    }
}

berth_sdk::export!(LostWork: VictimCost);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_checkpoint_since_the_pods_start_lowers_its_cost() {
        let cost = |checkpoint: &str| {
            let mut pod = Pod::new(8000, 0).with_gpus(1, 1000);
            pod.annotations.push(("berth.dev/last-checkpoint".into(), checkpoint.into()));
            let (context, victim) = (Context { time: 100_000, seed: 0 }, Victim::new(pod, 20_000));
            LostWork::default().cost(&context, &Pod::new(1, 1), &victim, &Nodes::default()) / 40_000
        };
        assert_eq!(cost("1970-01-01T00:01:30Z"), 10);
        assert_eq!(cost("1970-01-01T01:01:30+01:00"), 10);
        assert_eq!(cost("2100-01-01T00:00:00Z"), 0);
        assert_eq!(["1970-01-01T00:00:05Z", "1960-01-01T00:00:00Z", "soon"].map(cost), [80; 3]);
    }
}
