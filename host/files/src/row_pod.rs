//! A pod as a row of a table gives it.

use berth_engine::{Requirement, WHOLE_GPU_MILLI};
use berth_objects::{
    GPU_MODEL_LABEL, GPU_RESOURCE, GPUS_ANNOTATION, REQUESTER_ANNOTATION, TIME_LIMIT_ANNOTATION,
};
use berth_quantity::Quantity;
use serde_json::{Value, json};

/// A row's values. A Pod object for every row of a trace would take most of a simulation's memory,
/// so the object is made from these when it is needed.
#[derive(Clone, Debug)]
pub(crate) struct RowPod {
    pub name: String,
    pub namespace: String,
    pub user: Option<String>,
    pub time_limit_ms: Option<u64>,
    pub is_movable: bool,
    pub cpu_milli: u64,
    pub memory_bytes: u64,
    pub gpus: u64,
    /// Thousandths of each of its GPUs.
    pub gpu_milli: u64,
    /// `None` for any model.
    pub gpu_models: Option<Vec<String>>,
}

impl RowPod {
    pub fn to_object(&self) -> Value {
        let mut pod = json!({
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {"name": self.name, "namespace": self.namespace},
            "spec": {"terminationGracePeriodSeconds": 0, "containers": [{"name": "main", "resources": {"requests": {
                "cpu": Quantity::from_amount("cpu", self.cpu_milli).to_string(),
                "memory": Quantity::from_amount("memory", self.memory_bytes).to_string(),
            }}}]},
        });
        if self.gpus > 0 && self.gpu_milli == u64::from(WHOLE_GPU_MILLI) {
            pod["spec"]["containers"][0]["resources"]["limits"][GPU_RESOURCE] =
                self.gpus.to_string().into();
        } else if self.gpus > 0 {
            pod["metadata"]["annotations"][GPUS_ANNOTATION] =
                format!("{}x0.{:03}", self.gpus, self.gpu_milli).into();
        }
        if let Some(user) = &self.user {
            pod["metadata"]["annotations"][REQUESTER_ANNOTATION] = user.as_str().into();
        }
        if let Some(ms) = self.time_limit_ms {
            pod["metadata"]["annotations"][TIME_LIMIT_ANNOTATION] =
                format!("{}.{:03}s", ms / 1000, ms % 1000).into();
        }
        if let Some(models) = &self.gpu_models {
            let on_model = Requirement::one_of(GPU_MODEL_LABEL, models.clone());
            pod["spec"]["affinity"]["nodeAffinity"] = json!({
                "requiredDuringSchedulingIgnoredDuringExecution": {
                    "nodeSelectorTerms": [{"matchExpressions": [on_model]}],
                },
            });
        }
        pod
    }
}
