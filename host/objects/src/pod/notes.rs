//! The annotations in which berth keeps its own notes on a pod.

use berth_engine::Explanation;
use serde_json::Value;

use crate::estimate::{LATEST_START_ANNOTATION, LIKELY_START_ANNOTATION, WAITS_BEHIND_ANNOTATION};

/// The placement's record.
pub const EXPLANATION_ANNOTATION: &str = "berth.dev/explanation";

/// When berth last gave up on a bind whose outcome it did not know.
pub const ABANDONED_ANNOTATION: &str = "berth.dev/bind-abandoned";

/// berth writes the time here to move a claim or a holder past a deposed leader's writes.
pub const STAMP_ANNOTATION: &str = "berth.dev/written-at";

/// Who asked for a pod or a workload, and berth's signature of that.
pub const REQUESTER_ANNOTATION: &str = "berth.dev/requester";
pub const REQUESTER_PROOF_ANNOTATION: &str = "berth.dev/requester-proof";

/// What each policy did at admission, as JSON.
pub const ADMISSION_ANNOTATION: &str = "berth.dev/admission";

/// `POLICY=sha256:HEX` for each policy that changed the pod, separated by commas.
pub const CHANGED_BY_ANNOTATION: &str = "berth.dev/changed-by";

/// Each container's requests and limits before any policy sized it, as JSON.
pub const ASKED_ANNOTATION: &str = "berth.dev/asked";

/// What berth last resized a running pod to, and when it may do so again, as JSON.
pub const RESIZE_ANNOTATION: &str = "berth.dev/resize";

/// Tells which members of a gang were to be bound together.
pub const GANG_START_ANNOTATION: &str = "berth.dev/gang-start-id";

/// The nodes and the zones of a Task's ranks, in their order and separated by commas.
pub const NODES_ANNOTATION: &str = "berth.dev/rank-nodes";
pub const ZONES_ANNOTATION: &str = "berth.dev/rank-zones";

/// JSON, with a list of a Task's ranks' values for each node label that it asks about.
pub const FLAGS_ANNOTATION: &str = "berth.dev/rank-flags";

/// The ProvisioningRequest that is to bring a pod's node. berth's own have this prefix.
pub const PROVISIONING_REQUEST_ANNOTATION: &str =
    "autoscaling.x-k8s.io/consume-provisioning-request";
pub const OWN_REQUEST_PREFIX: &str = "berth-gang-";

/// The last decision on a cluster's pod that has no node.
pub fn why_it_waits(pod: &Value) -> Option<Explanation> {
    let written = pod["metadata"]["annotations"][EXPLANATION_ANNOTATION].as_str();
    serde_json::from_str(written.filter(|_| pod["spec"]["nodeName"].is_null())?).ok()
}

/// A note is no input to a placement, and a change to it is no change to the pod.
pub(super) fn is_note(key: &str, value: &str) -> bool {
    NOTES.contains(&key)
        || (key == PROVISIONING_REQUEST_ANNOTATION && value.starts_with(OWN_REQUEST_PREFIX))
}

const NOTES: [&str; 14] = [
    LIKELY_START_ANNOTATION,
    LATEST_START_ANNOTATION,
    WAITS_BEHIND_ANNOTATION,
    REQUESTER_PROOF_ANNOTATION,
    STAMP_ANNOTATION,
    NODES_ANNOTATION,
    ZONES_ANNOTATION,
    FLAGS_ANNOTATION,
    GANG_START_ANNOTATION,
    EXPLANATION_ANNOTATION,
    ABANDONED_ANNOTATION,
    ADMISSION_ANNOTATION,
    CHANGED_BY_ANNOTATION,
    ASKED_ANNOTATION,
];
