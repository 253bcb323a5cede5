//! Whether a pod may be evicted to run on another node.

use berth_engine::Labels;

use crate::Metadata;

const MOVABLE_ANNOTATION: &str = "berth.dev/movable";

/// What people write to keep an autoscaler from moving a pod.
const PINS: [(&str, &str); 2] = [
    ("karpenter.sh/do-not-disrupt", "true"),
    ("cluster-autoscaler.kubernetes.io/safe-to-evict", "false"),
];

/// What a pod's or a workload's annotations say, if anything. Any word but `true` means no.
pub fn movable_mark(annotations: &Labels) -> Option<bool> {
    let says = |key: &str, word: &str| {
        annotations.get(key).map(|own| own.trim().eq_ignore_ascii_case(word))
    };
    let is_pinned = PINS.iter().any(|(key, word)| says(key, word) == Some(true));
    says(MOVABLE_ANNOTATION, "true").or(is_pinned.then_some(false))
}

impl Metadata {
    /// As far as the pod alone tells. Whether a Job survives an eviction, only the Job can say.
    pub(super) fn is_movable(&self) -> bool {
        let is_replaced = self.owner().is_some_and(|owner| {
            matches!(
                (owner.api_version.as_str(), owner.kind.as_str()),
                ("apps/v1", "Deployment" | "ReplicaSet" | "StatefulSet")
                    | ("v1", "ReplicationController")
            )
        });
        is_replaced
            && movable_mark(&self.annotations)
                .unwrap_or_else(|| self.own_workload().starts_with("Deployment/"))
    }
}
