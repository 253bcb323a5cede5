//! The nodes, the pods on them, and a log of which nodes changed.
//!
//! A node's load is always the sum of its residents: a removal recounts instead of subtracting, so
//! no sequence of events can make it drift.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::Arc;

use imbl::{HashMap, OrdMap};
use serde::{Deserialize, Serialize};

use super::digest::Digest;
use super::gpu_shares::with_share_on;
use super::load::{Load, NodeId, Resident};
use super::peers::Peers;
use super::pod_indexes::PodIndexes;
use super::quota::Quota;
use super::topology::{Counts, Topology};
use crate::devices::Affected;
use crate::tenants::FlavorId;
use crate::{
    ClaimBinding, DeviceChange, DeviceState, ImageId, Namespaces, Node, PastUse, Pod, Storage,
    Tenant, stable_hash,
};

/// Counts changes to the inventory. Version 0 is the empty one.
pub type Version = u64;

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct NodeState {
    pub node: Arc<Node>,
    pub load: Load,
    /// By uid.
    pub residents: BTreeMap<String, Resident>,
    pub(crate) flavors: Vec<FlavorId>,
    /// When `node` last changed in anything but its images.
    pub shape_version: Version,
    tie_rank: u64,
}

impl NodeState {
    /// The pods that keep it from being wholly free. On a node with GPUs or other devices, those are
    /// the pods that have any. On another node, they are all but DaemonSets' pods.
    pub fn occupants(&self) -> impl Iterator<Item = &Resident> {
        let node = &self.node;
        let has_devices = node.gpus > 0
            || node.allocatable.get(crate::GPU_RESOURCE) > 0
            || !node.device_resources.is_empty();
        self.residents.values().filter(
            move |Resident { assignment: crate::Assignment { pod, .. }, .. }| {
                let uses_devices = pod.gpus.count > 0 || pod.device_needs.is_some();
                // A holder goes when its shares do.
                !pod.is_daemon() && pod.held_slot.is_none() && (uses_devices || !has_devices)
            },
        )
    }

    /// Whether the node has shrunk below its load in something that this resident needs.
    pub fn is_overcommitted_for(&self, pod: &Pod) -> bool {
        let mut needed = pod.requests.iter().filter(|(_, amount)| *amount > 0);
        self.load.pods > self.node.max_pods
            || needed
                .any(|(name, _)| self.load.requested.get(name) > self.node.allocatable.get(name))
    }
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct Inventory {
    seed: u64,
    /// A node's id is its position here and in the next three vectors.
    slots: Arc<Vec<Option<Arc<NodeState>>>>,
    digests: Arc<Vec<Digest>>,
    names: Arc<Vec<Arc<str>>>,
    logged_at: Arc<Vec<Version>>,
    vacant: Arc<Vec<NodeId>>,
    by_name: HashMap<String, NodeId>,
    /// By uid.
    node_of_pod: HashMap<String, NodeId>,
    quota: Quota,
    version: Version,
    /// When a node was last removed, or the tenants replaced.
    renumbered_at: Version,
    /// When a node's labels last changed.
    relabelled_at: Version,
    /// Each slot's latest change only, so the log never outgrows the inventory.
    log: OrdMap<Version, NodeId>,
    nodes_with_soft_taints: usize,
    nodes_with_image: HashMap<ImageId, u32>,
    /// See [`Self::image_digest`].
    #[serde(skip)]
    image_digests: HashMap<ImageId, u64>,
    pods: PodIndexes,
    #[serde(skip)]
    topology: Topology,
    other_objects: Arc<OtherObjects>,
    #[serde(default)]
    devices: Arc<DeviceState>,
    /// What berth has promised for the claims of the pods that it has placed, by uid.
    planned_claims: OrdMap<String, Vec<ClaimBinding>>,
}

/// What the rules depend on besides nodes and their pods.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub(crate) struct OtherObjects {
    pub namespaces: Arc<Namespaces>,
    pub storage: Storage,
    /// Other schedulers' waiting pods that have been promised a node, with its name, by uid.
    pub nominations: OrdMap<String, (Arc<Pod>, String)>,
}

impl Inventory {
    pub(crate) fn new(seed: u64) -> Self {
        Self { seed, ..Self::default() }
    }

    pub fn version(&self) -> Version {
        self.version
    }

    /// Whether the ids of nodes and tenants still mean what they did at that version.
    pub(crate) fn has_same_ids_as(&self, version: Version) -> bool {
        self.renumbered_at <= version
    }

    pub(crate) fn has_same_labels_as(&self, version: Version) -> bool {
        self.relabelled_at <= version
    }

    pub fn quota(&self) -> &Quota {
        &self.quota
    }

    pub fn namespaces(&self) -> &Namespaces {
        &self.other_objects.namespaces
    }

    pub fn storage(&self) -> &Storage {
        &self.other_objects.storage
    }

    pub fn devices(&self) -> &DeviceState {
        &self.devices
    }

    pub(crate) fn nominations(&self) -> &OrdMap<String, (Arc<Pod>, String)> {
        &self.other_objects.nominations
    }

    pub(crate) fn planned_claims(&self) -> impl Iterator<Item = &ClaimBinding> {
        self.planned_claims.values().flatten()
    }

    pub(crate) fn pod_count(&self) -> usize {
        self.node_of_pod.len()
    }

    pub fn node_count(&self) -> usize {
        self.by_name.len()
    }

    pub fn get(&self, id: NodeId) -> Option<&NodeState> {
        self.slots.get(id as usize)?.as_deref()
    }

    pub(crate) fn shared(&self, id: NodeId) -> Option<Arc<NodeState>> {
        self.slots.get(id as usize)?.clone()
    }

    pub fn id_of(&self, name: &str) -> Option<NodeId> {
        self.by_name.get(name).copied()
    }

    /// By id, in a form that another thread can hold on to.
    pub fn names(&self) -> Arc<Vec<Arc<str>>> {
        self.names.clone()
    }

    /// In order of id.
    pub fn nodes(&self) -> impl Iterator<Item = (NodeId, &NodeState)> {
        (0..).zip(&*self.slots).filter_map(|(id, slot)| Some((id, slot.as_deref()?)))
    }

    /// Each id that changed after `version`, once, with its state now: `None` if it was removed.
    pub fn changes_since(
        &self,
        version: Version,
    ) -> impl Iterator<Item = (NodeId, Option<&NodeState>)> {
        let later = self.log.range::<_, Version>((Bound::Excluded(version), Bound::Unbounded));
        later.map(|(_, id)| (*id, self.get(*id)))
    }

    pub fn resident(&self, uid: &str) -> Option<&Resident> {
        self.get(*self.node_of_pod.get(uid)?)?.residents.get(uid)
    }

    pub(crate) fn residents(&self) -> impl Iterator<Item = &Resident> {
        self.nodes().flat_map(|(_, state)| state.residents.values())
    }

    pub(crate) fn digests(&self) -> &[Digest] {
        &self.digests
    }

    pub(crate) fn has_soft_taints(&self) -> bool {
        self.nodes_with_soft_taints > 0
    }

    /// The share of the nodes that have it.
    pub(crate) fn share_with_image(&self, image: ImageId) -> f64 {
        let count = self.nodes_with_image.get(&image).copied().unwrap_or(0);
        f64::from(count) / self.node_count() as f64
    }

    /// It changes whenever a node gains or loses the image, or reports another size for it.
    pub(crate) fn image_digest(&self, image: ImageId) -> u64 {
        self.image_digests.get(&image).copied().unwrap_or(0)
    }

    pub(crate) fn pod_indexes(&self) -> &PodIndexes {
        &self.pods
    }

    /// Built when a rule first needs it, and kept up to date from then on.
    pub(crate) fn peers(&self) -> &Peers {
        self.pods.peers(|| self.residents())
    }

    /// Zero for each value of a node label.
    pub(crate) fn counts(&self, key: &str) -> Counts {
        let nodes = self.slots.iter().map(|slot| slot.as_ref().map(|state| &*state.node));
        Counts::new(self.topology.domains(key, nodes))
    }

    pub(crate) fn change_other_objects(&mut self) -> &mut OtherObjects {
        self.version += 1;
        Arc::make_mut(&mut self.other_objects)
    }

    /// The caller sees to the nodes that are affected.
    pub(crate) fn change_devices(
        &mut self,
        changes: impl IntoIterator<Item = DeviceChange>,
    ) -> Affected {
        let mut affected = Affected::default();
        for change in changes {
            Arc::make_mut(&mut self.devices).apply(change, &mut affected);
        }
        self.version += Version::from(affected.has_changed_spanning_use);
        affected
    }

    /// Counts everything anew.
    pub(crate) fn set_tenants(&mut self, tenants: Vec<Tenant>) {
        let mut quota = Quota::new(tenants.into(), self.quota.past().clone());
        for state in Arc::make_mut(&mut self.slots).iter_mut().flatten().map(Arc::make_mut) {
            state.flavors = quota.tree().flavors.of_node(&state.node.labels);
            quota.replace_node(None, Some((&state.node, &state.flavors)));
            for resident in state.residents.values_mut() {
                resident.tenant = quota.id_of(&resident.pod);
                resident.flavors.clone_from(&state.flavors);
                quota.add_pod(resident);
            }
        }
        self.quota = quota;
        self.version += 1;
        self.renumbered_at = self.version;
    }

    /// Whether the tenants have changed since, and with them perhaps any pod's time limit.
    pub fn has_new_tenants_since(&self, version: Version) -> bool {
        self.renumbered_at > version
    }

    pub(crate) fn set_past(&mut self, past: Arc<PastUse>) {
        self.quota.set_past(past);
    }

    /// Returns the node's id if anything changed that a hard rule or a plugin reads.
    pub(crate) fn set_node(&mut self, mut node: Node) -> Option<NodeId> {
        self.devices.add_counts(&mut node);
        let id = self.id_of(&node.name).unwrap_or_else(|| self.new_id(&node.name));
        let old = self.shared(id).map(|state| state.node.clone());
        self.count_images(old.as_deref(), Some(&node));
        if let Some(old) = &old
            && node == (Node { images: node.images.clone(), ..Node::clone(old) })
        {
            self.state_mut(id)?.node = Arc::new(node);
            return None;
        }
        if old.as_ref().is_some_and(|old| old.labels != node.labels) {
            self.relabelled_at = self.version + 1;
        }
        let flavors = self.quota.tree().flavors.of_node(&node.labels);
        let (old_flavors, mut residents) = self.state_mut(id).map_or(Default::default(), |state| {
            (std::mem::take(&mut state.flavors), std::mem::take(&mut state.residents))
        });
        let old = old.as_deref().map(|old| (old, &old_flavors[..]));
        self.quota.replace_node(old, Some((&node, &flavors)));
        for resident in residents.values_mut().filter(|each| each.flavors != flavors) {
            self.quota.remove_pod(resident);
            resident.flavors.clone_from(&flavors);
            self.quota.add_pod(resident);
        }
        Arc::make_mut(&mut self.slots)[id as usize] = Some(Arc::new(NodeState {
            load: Load::of(&node, residents.values()),
            tie_rank: stable_hash(self.seed, &node.name),
            shape_version: self.version + 1,
            residents,
            flavors,
            node: Arc::new(node),
        }));
        self.topology = Topology::default();
        self.touch(id);
        Some(id)
    }

    fn new_id(&mut self, name: &str) -> NodeId {
        let id = Arc::make_mut(&mut self.vacant).pop().unwrap_or(self.slots.len() as NodeId);
        if id as usize == self.slots.len() {
            Arc::make_mut(&mut self.slots).push(None);
            Arc::make_mut(&mut self.digests).push(Digest::default());
            Arc::make_mut(&mut self.names).push(Arc::default());
            Arc::make_mut(&mut self.logged_at).push(0);
        }
        Arc::make_mut(&mut self.names)[id as usize] = name.into();
        self.by_name.insert(name.to_owned(), id);
        id
    }

    /// Returns the pods that were on it.
    pub(crate) fn remove_node(&mut self, name: &str) -> Vec<Resident> {
        let Some(id) = self.by_name.remove(name) else { return Vec::new() };
        let Some(state) = Arc::make_mut(&mut self.slots)[id as usize].take() else {
            return Vec::new();
        };
        self.quota.replace_node(Some((&state.node, &state.flavors)), None);
        self.count_images(Some(&state.node), None);
        for resident in state.residents.values() {
            self.uncount(resident, false);
        }
        Arc::make_mut(&mut self.vacant).push(id);
        self.topology = Topology::default();
        self.touch(id);
        self.renumbered_at = self.version;
        state.residents.values().cloned().collect()
    }

    fn count_images(&mut self, old: Option<&Node>, new: Option<&Node>) {
        // A second time takes a node's part out of a digest again.
        for node in old.into_iter().chain(new) {
            for image in node.images.ids() {
                let part = stable_hash(node.images.bytes_of(image).unwrap_or(0), &node.name);
                match self.image_digest(image) ^ part {
                    0 => self.image_digests.remove(&image),
                    digest => self.image_digests.insert(image, digest),
                };
            }
        }
        for image in old.into_iter().flat_map(|node| node.images.ids()) {
            match self.nodes_with_image.get_mut(&image) {
                Some(count @ 2..) => *count -= 1,
                _ => drop(self.nodes_with_image.remove(&image)),
            }
        }
        for image in new.into_iter().flat_map(|node| node.images.ids()) {
            *self.nodes_with_image.entry(image).or_default() += 1;
        }
    }

    fn state_mut(&mut self, id: NodeId) -> Option<&mut NodeState> {
        Arc::make_mut(&mut self.slots).get_mut(id as usize)?.as_mut().map(Arc::make_mut)
    }

    /// Counts a pod without asking whether it fits.
    pub(crate) fn assign(&mut self, mut resident: Resident) {
        let id = resident.node;
        let Some(on) = self.get(id) else { return };
        resident.assignment.pod = with_share_on(resident.assignment.pod, &on.node);
        resident.flavors.clone_from(&on.flavors);
        debug_assert!(!self.node_of_pod.contains_key(&resident.pod.uid), "it is counted already");
        resident.tenant = self.quota.id_of(&resident.pod);
        self.node_of_pod.insert(resident.pod.uid.clone(), id);
        self.quota.add_pod(&resident);
        self.pods.add(&resident);
        if resident.pod.device_needs.is_none() {
            // Its class or its claim may be gone.
            resident.assignment.devices.clear();
        }
        if self.devices.concerns(&resident.pod) {
            Arc::make_mut(&mut self.devices).add_pod(&resident);
        }
        if let Some(state) = self.state_mut(id) {
            state.load.add(&resident.pod, resident.gpus);
            let is_on_slots = resident.pod.gpus.managed && state.load.held_gpus.is_some();
            state.residents.insert(resident.pod.uid.clone(), resident);
            if is_on_slots {
                state.clear_shared_slots();
            }
        }
        self.touch(id);
    }

    /// Keeps these volumes from other claims until the pod is released.
    pub(crate) fn plan_claims(&mut self, uid: &str, bindings: &[ClaimBinding]) {
        if !bindings.is_empty() {
            self.planned_claims.insert(uid.to_owned(), bindings.to_vec());
            self.version += 1;
        }
    }

    pub(crate) fn release(&mut self, uid: &str) -> Option<Resident> {
        let id = *self.node_of_pod.get(uid)?;
        let state = self.state_mut(id)?;
        let released = state.residents.remove(uid)?;
        state.load = Load::of(&state.node, state.residents.values());
        self.uncount(&released, released.is_bound);
        self.touch(id);
        Some(released)
    }

    fn uncount(&mut self, resident: &Resident, has_left: bool) {
        if self.devices.concerns(&resident.pod) {
            Arc::make_mut(&mut self.devices).remove_pod(resident, has_left);
        }
        self.node_of_pod.remove(&resident.pod.uid);
        self.planned_claims.remove(&resident.pod.uid);
        self.quota.remove_pod(resident);
        self.pods.remove(resident);
    }

    /// For a change that leaves its node's load and its tenant's use as they are.
    pub(crate) fn update(&mut self, uid: &str, change: impl FnOnce(&mut Resident)) {
        let Some(old) = self.resident(uid).cloned() else { return };
        let mut new = old.clone();
        change(&mut new);
        self.pods.replace(&old, &new);
        if let Some(own) = self.state_mut(old.node).and_then(|state| state.residents.get_mut(uid)) {
            *own = new;
        }
    }

    /// Logs a change to a node.
    pub(crate) fn touch(&mut self, id: NodeId) {
        self.version += 1;
        let logged_at = &mut Arc::make_mut(&mut self.logged_at)[id as usize];
        self.log.remove(&std::mem::replace(logged_at, self.version));
        self.log.insert(self.version, id);
        let new = self.get(id).map(|state| Digest::of(&state.node, &state.load, state.tie_rank));
        let new = new.unwrap_or_default();
        let old = std::mem::replace(&mut Arc::make_mut(&mut self.digests)[id as usize], new);
        self.nodes_with_soft_taints += usize::from(new.has_soft_taints);
        self.nodes_with_soft_taints -= usize::from(old.has_soft_taints);
    }
}
