//! Keeps a pod that berth removes from counting as a failure of its Job.
//!
//! The Job controller counts only the pods that have its finalizer. It takes that off the pods that
//! it deletes itself, as when a Job is suspended, and berth does the same.

use berth_engine::Pod;
use berth_objects::json::items;
use serde_json::{Value, json};

use super::Shared;
use crate::api::pod_path;

const FINALIZER: &str = "batch.kubernetes.io/job-tracking";

pub(super) fn is_of_a_job(pod: &Pod) -> bool {
    ["Job/", "CronJob/"].iter().any(|kind| pod.workload.starts_with(kind))
}

/// Returns whether it had the finalizer. The pods of Volcano's Job never do.
pub(super) async fn untrack(shared: &Shared, pod: &Pod) -> bool {
    let stored = shared.api.get(&pod_path(&pod.namespace, &pod.name)).await.unwrap_or_default();
    let is_tracked = items(&stored["metadata"]["finalizers"]).any(|each| each == FINALIZER);
    if is_tracked {
        let metadata = json!({"uid": pod.uid, "$deleteFromPrimitiveList/finalizers": [FINALIZER]});
        patch(shared, pod, metadata).await;
    }
    is_tracked
}

/// For a pod that stays after all, whose success must count.
pub(super) async fn track_again(shared: &Shared, pod: &Pod) {
    patch(shared, pod, json!({"uid": pod.uid, "finalizers": [FINALIZER]})).await;
}

async fn patch(shared: &Shared, pod: &Pod, metadata: Value) {
    let path = format!("{}/status", pod_path(&pod.namespace, &pod.name));
    let result = shared.api.patch(&path, "strategic-merge", &json!({"metadata": metadata})).await;
    if let Err(error) = result
        .map(drop)
        .or_else(|error| if error.code() == Some(404) { Ok(()) } else { Err(error) })
    {
        tracing::warn!(
            namespace = pod.namespace,
            pod = pod.name,
            "cannot change its Job's finalizer: {error}"
        );
    }
}
