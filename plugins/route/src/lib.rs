//! Moves workloads from one scheduler to another as their pods are created.

use berth_sdk::{Change, Inject, Plugin, Review};
use serde::Deserialize;

const DEFAULT_SCHEDULER: &str = "default-scheduler";

/// Labels and annotations that name a gang, those of the widest kinds first.
const GANG_KEYS: [&str; 11] = [
    "berth.dev/gang",
    "scheduling.x-k8s.io/pod-group",
    "pod-group.scheduling.sigs.k8s.io",
    "scheduling.k8s.io/group-name",
    "kueue.x-k8s.io/pod-group-name",
    "jobset.sigs.k8s.io/jobset-name",
    "leaderworkerset.sigs.k8s.io/name",
    "training.kubeflow.org/job-name",
    "sparkoperator.k8s.io/app-name",
    "grove.io/podgang",
    "pod-group-name",
];

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Route {
    /// All that the policy matches, if left out.
    namespaces: Option<Vec<String>>,
    percent: f64,
    from: String,
    to: String,
}

impl Default for Route {
    fn default() -> Self {
        Self {
            namespaces: None,
            percent: 100.0,
            from: DEFAULT_SCHEDULER.into(),
            to: "berth".into(),
        }
    }
}

impl Plugin for Route {
    type Settings = Self;

    fn new(settings: Self) -> Result<Self, String> {
        let is_plain =
            |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-' || c == '.';
        let is_invalid = |name: &&String| name.is_empty() || !name.chars().all(is_plain);
        let schedulers = [&settings.from, &settings.to];
        let invalid = settings.namespaces.iter().flatten().chain(schedulers).find(is_invalid);
        if let Some(name) = invalid {
            Err(format!("{name:?} is not a valid name; use lower-case letters, digits and '-'"))
        } else if !(0.0..=100.0).contains(&settings.percent) {
            Err("percent is from 0 to 100".into())
        } else if settings.from == settings.to {
            Err(format!(
                "from and to are both {}; they must name different schedulers",
                settings.to
            ))
        } else {
            Ok(settings)
        }
    }
}

/// From 0 up to 100. It must never change, or an upgrade would move workloads.
fn position(namespace: &str, workload: &str) -> f64 {
    let bytes = namespace.bytes().chain([b'/']).chain(workload.bytes());
    let hash = bytes.fold(0u64, |state, byte| {
        let state = (state ^ u64::from(byte)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        state ^ state >> 29
    });
    (hash % 1_000_000) as f64 / 10_000.0
}

impl Inject for Route {
    fn inject(&self, review: &Review) -> Result<Vec<Change>, String> {
        let spec = &review.pod()["spec"];
        let text = |field: &str| spec[field].as_str().filter(|text| !text.is_empty());
        let gang = GANG_KEYS.iter().find_map(|key| review.label(key).or(review.annotation(key)));
        // Only berth can give a share of a GPU.
        let must_stay =
            self.to == DEFAULT_SCHEDULER && review.annotation("berth.dev/gpus").is_some();
        let moves = text("schedulerName").unwrap_or(DEFAULT_SCHEDULER) == self.from
            && text("nodeName").is_none()
            && !review.workload.starts_with("DaemonSet/")
            && !must_stay
            && self.namespaces.as_ref().is_none_or(|chosen| chosen.contains(&review.namespace))
            && position(&review.namespace, gang.unwrap_or(&review.workload)) < self.percent;
        Ok(Vec::from_iter(moves.then(|| Change::SchedulerName(self.to.clone()))))
    }
}

berth_sdk::export!(Route: Inject);

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn moves(settings: Value, pod: Value) -> bool {
        let plugin = Route::from_json(&settings.to_string()).unwrap();
        !plugin.inject(&Review::of(&pod)).unwrap().is_empty()
    }

    #[test]
    fn a_greater_share_keeps_all_that_a_smaller_one_moved() {
        let moved = |percent: u32| -> Vec<u32> {
            let is_moved = |n: &u32| {
                moves(
                    json!({"percent": percent}),
                    json!({"metadata": {"name": format!("job-{n}")}}),
                )
            };
            (0..2000).filter(is_moved).collect()
        };
        let [none, tenth, half, all] = [0, 10, 50, 100].map(moved);
        assert_eq!((none.len(), all.len()), (0, 2000));
        assert!(tenth.len().abs_diff(200) < 40 && half.len().abs_diff(1000) < 70);
        assert!(tenth.iter().all(|each| half.contains(each)));
    }

    #[test]
    fn a_gang_moves_whole_whoever_owns_its_pods() {
        for (field, key) in [("labels", GANG_KEYS[1]), ("annotations", GANG_KEYS[3])] {
            let moved = (0..40).map(|gang| {
                let member = |rank: u32| json!({"metadata": {"name": format!("p{gang}-{rank}"), field: {key: format!("g{gang}")}}});
                (0..8).filter(|rank| moves(json!({"percent": 50}), member(*rank))).count()
            });
            assert_eq!(Vec::from_iter(std::collections::BTreeSet::from_iter(moved)), [0, 8]);
        }
    }

    #[test]
    fn only_the_chosen_namespaces_and_scheduler_are_moved() {
        let back = || json!({"from": "berth", "to": "default-scheduler"});
        assert!(moves(json!({"namespaces": ["a"]}), json!({"metadata": {"namespace": "a"}})));
        assert!(!moves(json!({"namespaces": ["a"]}), json!({"metadata": {"namespace": "b"}})));
        assert!(!moves(json!({}), json!({"spec": {"schedulerName": "volcano"}})));
        assert!(moves(json!({}), json!({"spec": {"resourceClaims": [{"name": "gpu"}]}})));
        assert!(moves(back(), json!({"spec": {"schedulerName": "berth"}})));
        let shares = json!({"annotations": {"berth.dev/gpus": "0.5"}});
        assert!(!moves(back(), json!({"metadata": shares, "spec": {"schedulerName": "berth"}})));
    }
}
