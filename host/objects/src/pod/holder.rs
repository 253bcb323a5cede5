//! A holder: a pod of berth's own that takes one whole GPU for the pods that share it.

use std::sync::Arc;

use berth_engine::{GPU_RESOURCE, GpuDemand, MAX_GPUS};
use serde_json::Value;

use super::{LivePod, STAMP_ANNOTATION};
use crate::json::{given, items, text};

/// Its value is the holder's slot.
pub const HOLDER_LABEL: &str = "berth.dev/gpu-holder";

#[derive(Clone, Debug, PartialEq)]
pub struct Holder {
    /// The Node that owns it, whether or not it is bound yet.
    pub node: String,
    pub slot: u8,
    pub state: HolderState,
    /// Whether any share can have been bound to its GPU. A bind first writes to the holder.
    pub is_stamped: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum HolderState {
    Starting,
    /// With its GPU's UUID.
    Holding(String),
    /// It cannot start, and says why. It may still have a GPU.
    Failing(String),
    /// It has no GPU, as when its kubelet has turned it away.
    Ended(String),
    /// It is being deleted.
    Leaving,
}

/// Why a container waits, where waiting longer would hardly help.
const LASTING_WAITS: [&str; 5] = [
    "CreateContainerConfigError",
    "CreateContainerError",
    "ErrImageNeverPull",
    "ImagePullBackOff",
    "InvalidImageName",
];

impl Holder {
    /// Anybody can write the label, so a daemon takes only those in its own namespace.
    pub fn parse(object: &Value) -> Option<Self> {
        let metadata = &object["metadata"];
        let slot: u8 = metadata["labels"][HOLDER_LABEL].as_str()?.parse().ok()?;
        let owner = items(&metadata["ownerReferences"]).find(|owner| owner["kind"] == "Node")?;
        let node = given(&owner["name"]).filter(|_| usize::from(slot) < MAX_GPUS)?;
        let is_stamped = metadata["annotations"][STAMP_ANNOTATION].is_string();
        Some(Self { node, slot, is_stamped, state: state_of(object) })
    }

    /// The pod then counts for no GPU, is never a victim, and goes to its node without asking a policy.
    pub fn describe(&self, live: &mut LivePod) {
        let pod = Arc::make_mut(&mut live.pod);
        pod.held_slot = Some(self.slot);
        pod.gpus = GpuDemand::default();
        pod.requests = pod.requests.iter().filter(|(name, _)| *name != GPU_RESOURCE).collect();
        pod.has_false_owner = false;
        pod.never_preempts = true;
        pod.node_name = live.node.is_none().then(|| self.node.clone());
    }
}

/// Anything else, such as `all` or a list, would give a share more than one GPU.
pub fn is_a_gpu_uuid(text: &str) -> bool {
    text.starts_with("GPU-") && text.chars().all(|own| own.is_ascii_alphanumeric() || own == '-')
}

/// Its init container ends with the UUID as its message, or with what went wrong.
fn state_of(pod: &Value) -> HolderState {
    let explained = |state: &Value| {
        let parts = [given(&state["reason"]), given(&state["message"])].into_iter().flatten();
        Vec::from_iter(parts).join(": ").trim().to_owned()
    };
    if !pod["metadata"]["deletionTimestamp"].is_null() {
        return HolderState::Leaving;
    }
    if super::has_ended(pod) {
        return HolderState::Ended(format!("it has ended: {}", explained(&pod["status"])));
    }
    let reporter = &pod["status"]["initContainerStatuses"][0];
    let (now, before) = (&reporter["state"], &reporter["lastState"]);
    let ended = [&now["terminated"], &before["terminated"]].into_iter().find(|own| own.is_object());
    match ended {
        Some(ended) if ended["exitCode"] != 0 => HolderState::Failing(explained(ended)),
        Some(ended) => match text(&ended["message"]).trim() {
            uuid if is_a_gpu_uuid(uuid) => HolderState::Holding(uuid.to_owned()),
            other => {
                HolderState::Failing(format!("it has reported {other:?}, and not one GPU's UUID"))
            }
        },
        None if LASTING_WAITS.iter().any(|reason| now["waiting"]["reason"] == *reason) => {
            HolderState::Failing(explained(&now["waiting"]))
        }
        None => HolderState::Starting,
    }
}
