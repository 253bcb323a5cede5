//! Shares of the GPUs that a device plugin or a DRA driver hands out whole.
//!
//! The engine puts a share on a *slot* of a node. A *holder* pod then takes one whole GPU for the slot
//! and reports its UUID, which each share's Binding passes on. The holder goes with the last share.

mod binding;
mod demand;
mod own_pods;
mod upkeep;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use berth_engine::GpuSet;
use berth_objects::json::items;
use berth_objects::{GPU_INDICES_ANNOTATION, Holder, HolderState, LivePod};
use serde_json::Value;

pub(super) use self::binding::{hold_gpus, is_behind_idle_holder, wait_for_idle_holders};
pub(super) use self::demand::show_demand;
pub(super) use self::upkeep::keep_holders;
use super::tracked::Tracked;
use super::{Shared, State};

pub struct GpuShareConfig {
    /// Without them, only the GPUs that berth manages are shared.
    pub has_holders: bool,
    /// Tells a container which GPUs are its own.
    pub variable: String,
    /// Given to shares and holders, if the cluster has it.
    pub runtime_class: String,
    /// With one, a GPU is named `KIND=UUID`.
    pub cdi_kind: Option<String>,
    pub max_demand_pods: usize,
}

#[derive(Default)]
pub(super) struct Shares {
    /// By node and slot.
    holders: HashMap<String, BTreeMap<u8, KnownHolder>>,
    /// Each holder's node and slot, by its uid.
    places: HashMap<String, (String, u8)>,
    /// The uids of the pods that ask for GPUs by annotation, whether they wait or run.
    pub pods: HashSet<String>,
    pub runtime_classes: BTreeMap<String, ()>,
    /// Whether a node has changed since the waiting amounts of GPU memory were last sized.
    pub have_nodes_changed: bool,
}

struct KnownHolder {
    uid: String,
    holder: Holder,
    decided: Decided,
}

/// The terms of leadership in which this replica has stamped and released a holder.
#[derive(Clone, Copy, Default)]
struct Decided {
    /// Its resourceVersion has been raised, so a deposed leader's deletion fails.
    stamped_in: Option<u64>,
    /// It has decided to delete the holder, so no further share may rely on it.
    released_in: Option<u64>,
}

impl Shares {
    pub fn holder_uids(&self) -> impl Iterator<Item = &String> {
        self.places.keys()
    }

    /// `None` for a pod that is no holder, or is gone.
    pub fn note_holder(&mut self, uid: &str, holder: Option<Holder>) {
        let mut decided = Decided::default();
        if let Some((node, slot)) = self.places.remove(uid)
            && let Some(slots) = self.holders.get_mut(&node)
        {
            decided = slots.remove(&slot).map_or(decided, |known| known.decided);
            if slots.is_empty() {
                self.holders.remove(&node);
            }
        }
        let Some(holder) = holder else { return };
        self.places.insert(uid.to_owned(), (holder.node.clone(), holder.slot));
        let slots = self.holders.entry(holder.node.clone()).or_default();
        slots.insert(holder.slot, KnownHolder { uid: uid.to_owned(), holder, decided });
    }

    fn holder(&self, node: &str, slot: u8) -> Option<&KnownHolder> {
        self.holders.get(node)?.get(&slot)
    }

    /// Of two that report one GPU, the one that has shares keeps it, or else that of the lower slot.
    fn has_anothers_gpu(&self, own: &Holder) -> bool {
        let rank = |holder: &Holder| (!holder.is_stamped, holder.slot);
        let mut on_node = self.holders.get(&own.node).into_iter().flat_map(BTreeMap::values);
        matches!(own.state, HolderState::Holding(_))
            && on_node
                .any(|other| other.holder.state == own.state && rank(&other.holder) < rank(own))
    }

    fn holder_mut(&mut self, node: &str, slot: u8) -> Option<&mut KnownHolder> {
        self.holders.get_mut(node)?.get_mut(&slot)
    }
}

impl State {
    pub(super) fn gpu_runtime_class<'a>(&self, shared: &'a Shared) -> Option<&'a str> {
        let name = &shared.config.gpu_shares.runtime_class;
        self.shares.runtime_classes.contains_key(name).then_some(name)
    }

    fn has_released(&self, known: &KnownHolder) -> bool {
        known.decided.released_in.is_some_and(|term| Some(term) == self.acting_term())
    }

    /// The node's holders that no share needs. This asks the pods and not the engine, whose node has
    /// no slots while its device plugin restarts.
    fn idle_holders(&self, node: &str) -> Vec<&KnownHolder> {
        let Some(holders) = self.shares.holders.get(node) else { return Vec::new() };
        let on_node = self.bound.get(node).into_iter().flatten();
        let pods = on_node.filter_map(|uid| self.pods.get(uid));
        let in_use = GpuSet(pods.fold(0, |all, pod| all | slots_of(pod).0));
        let is_idle = |known: &&KnownHolder| {
            self.has_released(known) || !in_use.contains(known.holder.slot.into())
        };
        holders.values().filter(is_idle).collect()
    }
}

fn slots_of(tracked: &Tracked) -> GpuSet {
    match &tracked.assumed {
        Some((_, slots)) if tracked.seen.live.pod.gpus.managed => *slots,
        _ => tracked.seen.live.held_gpus.iter().map(|held| held.slot.into()).collect(),
    }
}

/// Keeps a share from being bound unless admission has prepared it. A CUDA image sets the variable to
/// `all`, so its container would see every GPU of the node.
pub(super) fn block_if_not_admitted(live: &mut LivePod, object: &Value, variable: &str) {
    if !live.pod.gpus.managed || !live.waits_for_berth() {
        return;
    }
    // Where there is no webhook, a pod's author may have set CUDA_VISIBLE_DEVICES from the annotation.
    let tells_gpus = |own: &Value| own["name"] == variable || is_set_from_the_binding(own);
    let lacks_it = |container: &&Value| !items(&container["env"]).any(tells_gpus);
    if let Some(name) = containers(object).find(lacks_it).and_then(|own| own["name"].as_str()) {
        Arc::make_mut(&mut live.pod).held = Some(format!(
            "container {name} lacks the variable {variable}, so it could see every GPU of its node; \
             create the pod again where berth's webhook admits it"
        ));
    }
}

fn containers(pod: &Value) -> impl Iterator<Item = &Value> {
    items(&pod["spec"]["initContainers"]).chain(items(&pod["spec"]["containers"]))
}

fn is_set_from_the_binding(variable: &Value) -> bool {
    let source = variable["valueFrom"]["fieldRef"]["fieldPath"].as_str().unwrap_or_default();
    source.contains(GPU_INDICES_ANNOTATION)
        && variable["name"].as_str().is_some_and(|name| name.ends_with("_VISIBLE_DEVICES"))
}
