//! The events that `kubectl describe pod` shows.

use berth_engine::Pod;
use berth_objects::json::text;
use serde_json::{Value, json};

use super::Shared;
use crate::api::{ApiError, path, timestamp};

const MAX_NOTE_BYTES: usize = 1024;

/// An event is a courtesy: one that fails is not sent again.
pub(super) async fn emit(shared: &Shared, pod: &Pod, kind: &str, reason: &str, note: &str) {
    let _permit = shared.reports.acquire().await;
    let about = json!({"apiVersion": "v1", "kind": "Pod", "namespace": pod.namespace, "name": pod.name, "uid": pod.uid});
    let id = uuid::Uuid::new_v4().simple().to_string();
    if let Err(error) = Box::pin(record(shared, &about, &id, kind, reason, note)).await {
        tracing::warn!(
            namespace = pod.namespace,
            pod = pod.name,
            "cannot record an event: {error}"
        );
    }
}

/// `about` is an object reference. A second one with its `id` is a conflict.
pub(super) async fn record(
    shared: &Shared,
    about: &Value,
    id: &str,
    kind: &str,
    reason: &str,
    note: &str,
) -> Result<(), ApiError> {
    let name = format!("{:.200}", text(&about["name"]));
    let event = json!({
        "metadata": {"name": format!("{}.{id}", name.trim_end_matches(['-', '.']))},
        "regarding": about,
        "type": kind,
        "reason": reason,
        "action": if about["kind"] != "Pod" { "Notifying" } else if reason == "Scheduled" { "Binding" } else { "Scheduling" },
        "note": note[..note.floor_char_boundary(MAX_NOTE_BYTES)],
        "eventTime": timestamp(),
        "reportingController": shared.config.scheduler_name,
        "reportingInstance": shared.identity,
    });
    shared.api.create(&path("events.k8s.io/v1", &text(&about["namespace"]), "events"), &event).await
}
