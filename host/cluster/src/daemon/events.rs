//! The events that `kubectl describe pod` shows.

use berth_engine::Pod;
use http::Method;
use serde_json::json;

use super::Shared;
use crate::api::{path, timestamp};

const MAX_NOTE_BYTES: usize = 1024;

/// An event is a courtesy: one that fails is not sent again.
pub(super) async fn emit(shared: &Shared, pod: &Pod, kind: &str, reason: &str, note: &str) {
    let name = &pod.name[..pod.name.floor_char_boundary(200)];
    let event = json!({
        "metadata": {"name": format!("{}.{}", name.trim_end_matches(['-', '.']), uuid::Uuid::new_v4().simple())},
        "regarding": {"apiVersion": "v1", "kind": "Pod", "namespace": pod.namespace, "name": pod.name, "uid": pod.uid},
        "type": kind,
        "reason": reason,
        "action": if reason == "Scheduled" { "Binding" } else { "Scheduling" },
        "note": note[..note.floor_char_boundary(MAX_NOTE_BYTES)],
        "eventTime": timestamp(),
        "reportingController": shared.config.scheduler_name,
        "reportingInstance": shared.identity,
    });
    let _permit = shared.reports.acquire().await;
    let events = path("events.k8s.io/v1", &pod.namespace, "events");
    if let Err(error) = shared.api.send(Method::POST, &events, &event).await {
        tracing::warn!(
            namespace = pod.namespace,
            pod = pod.name,
            "cannot record an event: {error}"
        );
    }
}
