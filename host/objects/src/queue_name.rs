//! The queue that an object names for Kueue, Volcano or KAI.

use serde_json::Value;

use crate::Metadata;

const LABELS: [&str; 4] =
    ["kueue.x-k8s.io/queue-name", "kai.scheduler/queue", "runai/queue", "volcano.sh/queue-name"];
const ANNOTATIONS: [&str; 2] = ["scheduling.volcano.sh/queue-name", "volcano.sh/queue-name"];

impl Metadata {
    pub fn queue_name(&self) -> Option<&str> {
        let of_labels = LABELS.into_iter().filter_map(|key| self.labels.get(key));
        let of_annotations = ANNOTATIONS.into_iter().filter_map(|key| self.annotations.get(key));
        of_labels.chain(of_annotations).map(String::as_str).find(|name| !name.is_empty())
    }

    /// For a workload or a PodGroup, which may also name it in its spec.
    pub fn queue_name_with(&self, spec: &Value) -> Option<String> {
        let fields = [
            &spec["queue"],
            &spec["runPolicy"]["schedulingPolicy"]["queue"],
            &spec["batchSchedulerOptions"]["queue"],
        ];
        let of_spec = fields.into_iter().filter_map(Value::as_str).find(|name| !name.is_empty());
        self.queue_name().or(of_spec).map(String::from)
    }
}
