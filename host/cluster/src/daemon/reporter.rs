//! Keeps each waiting pod's condition, and its short explanation, in step with the last decision.

use std::sync::Arc;
use std::time::Duration;

use berth_engine::Explanation;
use berth_objects::json::{given, text};
use berth_objects::{
    EXPLANATION_ANNOTATION, Estimate, OWN_REQUEST_PREFIX, PROVISIONING_REQUEST_ANNOTATION,
};
use serde_json::{Value, json};

use super::events::Event;
use super::{Shared, State, events};
use crate::api::pod_path;

/// Autoscalers buy a node for a pod with this reason.
pub(super) const UNSCHEDULABLE: &str = "Unschedulable";
const MAX_EXPLANATION_BYTES: usize = 8 << 10;
const MAX_MESSAGE_BYTES: usize = 2 << 10;
const RETRY: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Report {
    pub reason: String,
    pub message: String,
    explanation: String,
    /// Where its victims are leaving, which other schedulers and autoscalers heed.
    pub nominated_node: Option<String>,
    /// The ProvisioningRequest that berth makes for its gang.
    pub request: Option<String>,
    pub estimate: Option<Box<Estimate>>,
}

/// As JSON for an annotation, without the details if they are long.
pub(super) fn short_form(explanation: &Explanation) -> String {
    let whole = json!(explanation).to_string();
    if whole.len() <= MAX_EXPLANATION_BYTES {
        return whole;
    }
    json!({"reason": explanation.reason.as_deref().map(cut), "nodes": explanation.nodes})
        .to_string()
}

fn cut(message: &str) -> &str {
    &message[..message.floor_char_boundary(MAX_MESSAGE_BYTES)]
}

impl Report {
    pub fn of(explanation: &Explanation) -> Self {
        Self {
            reason: if explanation.lacks_a_node { UNSCHEDULABLE } else { "Waiting" }.into(),
            message: cut(explanation.reason.as_deref().unwrap_or_default()).into(),
            explanation: short_form(explanation),
            nominated_node: None,
            request: None,
            estimate: None,
        }
    }

    pub fn awaiting(self, nominated_node: Option<String>, request: Option<String>) -> Self {
        Self { nominated_node, request, ..self }
    }

    pub fn waiting(message: String) -> Self {
        Self::of(&Explanation { reason: Some(message), ..Explanation::default() })
    }

    pub fn failure(message: String) -> Self {
        Self { reason: "SchedulerError".into(), ..Self::waiting(message) }
    }

    pub fn shown_on(pod: &Value) -> Option<Self> {
        let condition = pod["status"]["conditions"]
            .as_array()?
            .iter()
            .find(|each| each["type"] == "PodScheduled")?;
        let explanation = text(&pod["metadata"]["annotations"][EXPLANATION_ANNOTATION]);
        Some(Self {
            reason: text(&condition["reason"]),
            message: text(&condition["message"]),
            explanation,
            nominated_node: given(&pod["status"]["nominatedNodeName"]),
            request: given(&pod["metadata"]["annotations"][PROVISIONING_REQUEST_ANNOTATION])
                .filter(|name| name.starts_with(OWN_REQUEST_PREFIX)),
            estimate: Estimate::on(pod).map(Box::new),
        })
    }
}

/// Starts a write if the pod says something other than it should.
pub(super) fn reconcile(shared: &Arc<Shared>, state: &mut State, uid: &str) {
    let is_acting = state.acting_term().is_some();
    let Some(tracked) = state.pods.get_mut(uid) else { return };
    let is_stale = tracked.wanted.is_some()
        && tracked.wanted != tracked.seen.shown
        && !tracked.seen.live.gated;
    if is_acting && is_stale && !std::mem::replace(&mut tracked.is_being_reported, true) {
        let namespace = tracked.seen.live.pod.namespace.clone();
        shared.spawn_write(state, write(shared.clone(), namespace, uid.to_owned()));
    }
}

async fn write(shared: Arc<Shared>, namespace: String, uid: String) {
    let turn = shared.conditions.take(&namespace).await;
    let current = shared.state.lock().pods.get(&uid).and_then(|tracked| {
        let seen = &tracked.seen;
        Some((
            tracked.wanted.clone()?,
            seen.shown.clone(),
            seen.live.pod.clone(),
            seen.resource_version.clone(),
        ))
    });
    let (mut written, mut event) = (None, None);
    if let Some((report, shown, pod, version)) = current {
        let Report { reason, message, explanation, nominated_node, request, estimate } = &report;
        let mut condition = json!({"type": "PodScheduled", "status": "False", "reason": reason, "message": message});
        if shown.is_none() {
            condition["lastTransitionTime"] = format!("{:.0}", jiff::Timestamp::now()).into();
        }
        // The version keeps this from landing on a pod that has been bound or replaced since.
        let mut metadata = json!({"resourceVersion": version, "annotations": {EXPLANATION_ANNOTATION: explanation}});
        for (key, value) in Estimate::annotations(estimate.as_deref()) {
            metadata["annotations"][key] = json!(value);
        }
        // Somebody else's request is left as it is.
        if *request != shown.as_ref().and_then(|own| own.request.clone()) {
            metadata["annotations"][PROVISIONING_REQUEST_ANNOTATION] = json!(request);
        }
        let patch = json!({"metadata": metadata, "status": {"conditions": [condition], "nominatedNodeName": nominated_node}});
        match shared
            .api
            .patch(
                &format!("{}/status", pod_path(&pod.namespace, &pod.name)),
                "strategic-merge",
                &patch,
            )
            .await
        {
            Ok(now) => {
                event = shown.is_none_or(|shown| shown.message != *message).then(|| Event {
                    pod,
                    kind: "Warning",
                    reason: "FailedScheduling".into(),
                    note: message.clone(),
                });
                written = Some((
                    version,
                    now["metadata"]["resourceVersion"].as_str().map(String::from),
                    report,
                ));
            }
            Err(error) if matches!(error.code(), Some(404 | 409)) => {}
            Err(error) => tracing::warn!(
                namespace = pod.namespace,
                pod = pod.name,
                "cannot set the pod's condition: {error}"
            ),
        }
    }
    drop(turn);
    if written.is_none() {
        tokio::time::sleep(RETRY).await;
    }
    shared.change(|state| {
        if let Some(event) = event {
            events::emit(&shared, state, event);
        }
        let Some(tracked) = state.pods.get_mut(&uid) else { return };
        tracked.is_being_reported = false;
        if let Some((_, Some(new), report)) =
            written.filter(|(old, ..)| *old == tracked.seen.resource_version)
        {
            (tracked.seen.resource_version, tracked.seen.shown) = (new, Some(report));
        }
        reconcile(&shared, state, &uid);
    });
}
