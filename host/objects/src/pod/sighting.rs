//! What the engine is told about a pod that a cluster stores.
//!
//! The daemon reads its watch through this, and the offline commands read a snapshot through it,
//! so both count the same.

use std::sync::Arc;

use berth_engine::{Change, Inventory, Membership, Pod, Timestamp};
use serde_json::Value;

use super::{LivePod, membership};
use crate::decode;
use crate::json::{items, text, time};

/// How the reasons begin with which a kubelet rejects a pod that the node seemed able to take.
const NODE_FAULTS: [&str; 6] = [
    "OutOf",
    "UnexpectedAdmissionError",
    "TopologyAffinityError",
    "VolumeAttachmentLimitExceeded",
    "Evicted",
    "NodeShutdown",
];

#[derive(Clone, Debug)]
pub enum Sighting {
    Live(LivePod),
    Ended(EndedPod),
}

#[derive(Clone, Debug)]
pub struct EndedPod {
    pub uid: String,
    pub namespace: String,
    /// Only for a pod of berth's.
    pub gang: Option<Membership>,
    pub has_succeeded: bool,
    pub was_rejected_by_kubelet: bool,
}

/// What a pod that has ended was allocated, and until when.
#[derive(Clone, Debug)]
pub struct EndedRun {
    pub pod: Arc<Pod>,
    pub node: String,
    pub until: Timestamp,
}

impl EndedRun {
    /// `None` for a pod that has not ended, or in which no container has.
    pub fn parse(object: &Value) -> Option<Self> {
        let lists =
            ["initContainerStatuses", "containerStatuses"].map(|key| &object["status"][key]);
        let ends = lists
            .into_iter()
            .flat_map(items)
            .map(|own| time(&own["state"]["terminated"]["finishedAt"]));
        let until = ends.max().filter(|at| *at > 0 && has_ended(object))?;
        let LivePod { pod, node, .. } = LivePod::parse(object)?;
        Some(Self { pod, node: node?, until })
    }
}

pub fn has_ended(pod: &Value) -> bool {
    matches!(pod["status"]["phase"].as_str(), Some("Succeeded" | "Failed"))
}

impl Sighting {
    /// `is_foreign` says that it is another scheduler's. `None` if its requests cannot be read.
    pub fn parse(object: &Value, is_foreign: bool) -> Option<Self> {
        if has_ended(object) {
            return Some(Self::Ended(EndedPod::parse(object, is_foreign)));
        }
        let mut live = LivePod::parse(object)?;
        Arc::make_mut(&mut live.pod).is_foreign = is_foreign;
        if !is_foreign {
            // For berth's own pods the engine holds the room.
            live.nominated_node = None;
        }
        Some(Self::Live(live))
    }

    /// The order in which to tell the engine of a list, so that its queue stays first come, first served.
    pub fn arrival(&self) -> Option<(Timestamp, String)> {
        match self {
            Self::Live(live) => Some((live.pod.created_at, live.pod.name.clone())),
            Self::Ended(_) => None,
        }
    }
}

impl EndedPod {
    fn parse(object: &Value, is_foreign: bool) -> Self {
        let (metadata, status) = (&object["metadata"], &object["status"]);
        // A fault of the pod's own, such as a forbidden sysctl, must not close a node to others.
        let is_nodes_fault =
            NODE_FAULTS.iter().any(|fault| text(&status["reason"]).starts_with(fault));
        let own_metadata = decode(metadata).ok().filter(|_| !is_foreign);
        Self {
            uid: text(&metadata["uid"]),
            namespace: text(&metadata["namespace"]),
            gang: own_metadata
                .and_then(|own| membership(&own, &decode(&object["spec"]).ok()?).ok()?),
            has_succeeded: status["phase"] == "Succeeded"
                && metadata["deletionTimestamp"].is_null(),
            was_rejected_by_kubelet: is_nodes_fault
                && text(&status["message"]).starts_with("Pod was rejected"),
        }
    }

    /// A member that has succeeded counts towards its gang's size.
    pub fn change(&self) -> Option<Change> {
        let gang = self.gang.clone().filter(|_| self.has_succeeded)?;
        Some(Change::Success { uid: self.uid.clone(), namespace: self.namespace.clone(), gang })
    }
}

impl LivePod {
    /// Whether berth is to find it a node.
    pub fn waits_for_berth(&self) -> bool {
        self.node.is_none() && !self.pod.terminating && !self.pod.is_foreign
    }

    /// A bound pod is counted on its node whether or not it fits, and one that waits for berth is
    /// queued. Another scheduler's pod keeps the room that it was nominated for.
    pub fn changes(&self, inventory: &Inventory, not_before: Option<Timestamp>) -> Vec<Change> {
        let pod = self.pod.clone();
        match (&self.node, &self.nominated_node) {
            (Some(node), _) if inventory.id_of(node).is_some() => {
                vec![Change::Restore(pod, node.clone(), self.gpus)]
            }
            _ if self.waits_for_berth() => vec![Change::Submit(pod, not_before)],
            (None, Some(node)) if !pod.terminating => {
                vec![Change::Remove(pod.uid.clone()), Change::Nominate(pod, node.clone())]
            }
            _ => vec![Change::Remove(pod.uid.clone())],
        }
    }
}
