//! The rules that a pod's volumes set for its node.

use std::collections::{BTreeMap, BTreeSet};

use crate::filter::Rule;
use crate::view::View;
use crate::{Attachment, Claim, ClaimBinding, Node, NodeId, Pod, Storage, StorageClass, Volume};

const NO_PROVISIONER: &str = "kubernetes.io/no-provisioner";

/// The labels that tie a volume to zones or regions, each with the node label that may stand for it.
const ZONE_LABELS: [(&str, &str); 4] = [
    ("topology.kubernetes.io/zone", "topology.kubernetes.io/zone"),
    ("topology.kubernetes.io/region", "topology.kubernetes.io/region"),
    ("failure-domain.beta.kubernetes.io/zone", "topology.kubernetes.io/zone"),
    ("failure-domain.beta.kubernetes.io/region", "topology.kubernetes.io/region"),
];

/// A CSI driver, and what tells one of its volumes apart.
type Attached<'a> = (&'a str, &'a str);

pub(crate) struct Volumes<'a> {
    view: &'a View<'a>,
    pod: &'a Pod,
    bound: Vec<&'a Volume>,
    /// Claims that wait for a node, smallest first.
    waiting: Vec<Waiting<'a>>,
    attached: BTreeSet<Attached<'a>>,
    /// By node. A volume stays attached for a while after its last pod.
    attachments: BTreeMap<&'a str, Vec<Attached<'a>>>,
}

struct Waiting<'a> {
    key: &'a str,
    claim: &'a Claim,
    class: &'a StorageClass,
    selected_node: Option<&'a str>,
    /// The volumes that would do, wherever they are, smallest first.
    candidates: Vec<(&'a String, &'a Volume)>,
}

impl<'a> Volumes<'a> {
    /// `None` for a pod without volumes. An error rules out every node, present or future.
    pub fn of(view: &'a View<'a>, pod: &'a Pod) -> Result<Option<Self>, String> {
        if pod.claims.is_empty() && pod.disks.is_empty() {
            return Ok(None);
        }
        let storage = view.inventory.storage();
        let mut volumes = Self {
            view,
            pod,
            bound: Vec::new(),
            waiting: Vec::new(),
            attached: attached(storage, pod).collect(),
            attachments: BTreeMap::new(),
        };
        for Attachment { node, driver, volume } in storage.attachments.values() {
            let csi = volume.as_ref().and_then(|name| storage.volumes.get(name)?.csi.as_ref());
            volumes
                .attachments
                .entry(node)
                .or_default()
                .extend(csi.map(|(_, handle)| (driver.as_str(), handle.as_str())));
        }
        for reference in &pod.claims {
            let key = reference.key.as_str();
            let fail = |problem: &str| {
                Err(format!(
                    "persistentvolumeclaim {:?} {problem}",
                    key.rsplit('/').next().unwrap_or(key)
                ))
            };
            let Some(claim) = storage.claims.get(key) else { return fail("not found") };
            let uses_it = |(other, _): (&Pod, _)| {
                other.claims.iter().any(|each| each.key == key && !each.ephemeral)
            };
            let is_exclusive = !reference.ephemeral
                && claim.traits.access_modes.iter().any(|mode| mode == "ReadWriteOncePod");
            let class =
                storage.classes.get(&claim.traits.class).filter(|class| class.waits_for_consumer);
            match (&claim.volume, class) {
                _ if claim.deleting => return fail("is being deleted"),
                _ if claim.lost => return fail("has lost its volume"),
                _ if reference.ephemeral && claim.controller_uid.as_ref() != Some(&pod.uid) => {
                    return fail("was not created for this pod");
                }
                _ if is_exclusive && view.pods().any(uses_it) => {
                    return fail("is ReadWriteOncePod and in use");
                }
                (Some(name), _) if claim.bound => match storage.volumes.get(name) {
                    Some(volume) => volumes.bound.push(volume),
                    None => return fail("is bound to a volume that does not exist"),
                },
                (None, Some(_)) if volumes.waiting.iter().any(|earlier| earlier.key == key) => {}
                (None, Some(class)) => volumes.waiting.push(Waiting::new(view, key, claim, class)),
                _ => return fail("is not bound yet"),
            }
        }
        volumes.waiting.sort_by_key(|waiting| waiting.claim.traits.bytes);
        Ok(Some(volumes))
    }

    /// Returns what binding the pod there would take.
    pub fn check(&self, id: NodeId, node: &Node) -> Result<Vec<ClaimBinding>, Rule<'static>> {
        let broken = |words| Err(Rule::Surroundings(words));
        let mut used = self
            .view
            .pods_on(id)
            .take_while(|_| !self.pod.disks.is_empty())
            .flat_map(|other| &other.disks);
        if used.any(|used| {
            self.pod.disks.iter().any(|own| own.id == used.id && !(own.shareable && used.shareable))
        }) {
            return broken("node(s) had no available disk");
        }
        if !self.can_attach(id, node) {
            return broken("node(s) exceed max volume count");
        }
        if !self.bound.iter().all(|volume| volume.reaches(node)) {
            return broken("node(s) didn't match PersistentVolume's node affinity");
        }
        let mut plan = Vec::new();
        for waiting in &self.waiting {
            plan.push(
                waiting
                    .plan(self.view.inventory.storage(), node, &plan)
                    .map_err(Rule::Surroundings)?,
            );
        }
        if !self.bound.iter().all(|volume| is_in_zone(volume, node)) {
            return broken("node(s) had no available volume zone");
        }
        Ok(plan)
    }

    fn can_attach(&self, id: NodeId, node: &Node) -> bool {
        let storage = self.view.inventory.storage();
        let Some(limits) =
            storage.attach_limits.get(&node.name).filter(|_| !self.attached.is_empty())
        else {
            return true;
        };
        let mut in_use: BTreeSet<Attached> =
            self.view.pods_on(id).flat_map(|other| attached(storage, other)).collect();
        let mut totals: BTreeMap<&str, u32> = BTreeMap::new();
        for (driver, _) in self.attached.difference(&in_use) {
            *totals.entry(driver).or_default() += 1;
        }
        in_use.extend(self.attachments.get(node.name.as_str()).into_iter().flatten());
        in_use
            .iter()
            .for_each(|(driver, _)| _ = totals.entry(driver).and_modify(|total| *total += 1));
        totals.iter().all(|(driver, total)| limits.get(*driver).is_none_or(|limit| total <= limit))
    }
}

impl<'a> Waiting<'a> {
    fn new(view: &'a View<'a>, key: &'a str, claim: &'a Claim, class: &'a StorageClass) -> Self {
        let storage = view.inventory.storage();
        let planned = || storage.planned.values().flatten().chain(&view.planned);
        let provisioning = planned().find(|plan| plan.claim == key && plan.volume.is_none());
        let selected_node = claim
            .selected_node
            .as_ref()
            .or(provisioning.map(|plan| &plan.node))
            .map(String::as_str);
        let wanted = &claim.traits;
        let (mut reserved, mut free) = (Vec::new(), Vec::new());
        for (name, volume) in &storage.volumes {
            let has = &volume.traits;
            let is_alike = (&has.class, &has.attributes_class, has.block)
                == (&wanted.class, &wanted.attributes_class, wanted.block);
            if !is_alike || has.bytes < wanted.bytes || volume.deleting {
                continue;
            }
            let promised = || {
                planned()
                    .find(|plan| plan.volume.as_ref() == Some(name))
                    .map(|plan| (&plan.claim, &plan.claim_uid))
            };
            match volume.claim.as_ref().map(|(key, uid)| (key, uid)).or_else(promised) {
                Some((holder, uid)) if holder == key && (uid.is_empty() || *uid == claim.uid) => {
                    reserved.push((name, volume))
                }
                None if volume.available
                    && claim.selector.matches(&volume.labels)
                    && wanted.access_modes.iter().all(|mode| has.access_modes.contains(mode)) =>
                {
                    free.push((name, volume));
                }
                _ => {}
            }
        }
        free.sort_by_key(|(_, volume)| volume.traits.bytes);
        // A volume that is reserved for the claim is the only one that it may have.
        let candidates = if reserved.is_empty() { free } else { reserved };
        Self { key, claim, class, selected_node, candidates }
    }

    fn plan(
        &self,
        storage: &Storage,
        node: &Node,
        earlier: &[ClaimBinding],
    ) -> Result<ClaimBinding, &'static str> {
        const NO_VOLUME: &str = "node(s) didn't find available persistent volumes to bind";
        let binding = |volume: Option<&String>| ClaimBinding {
            claim: self.key.to_owned(),
            claim_uid: self.claim.uid.clone(),
            node: node.name.clone(),
            volume: volume.cloned(),
        };
        let is_taken =
            |name: &String| earlier.iter().any(|plan| plan.volume.as_ref() == Some(name));
        let existing =
            self.candidates.iter().find(|(name, volume)| !is_taken(name) && volume.reaches(node));
        match (self.selected_node, existing) {
            (Some(selected), _) if selected != node.name => return Err(NO_VOLUME),
            (None, Some((name, _))) => return Ok(binding(Some(name))),
            _ => {}
        }
        let StorageClass { provisioner, allowed_topologies: places, .. } = self.class;
        if ["", NO_PROVISIONER].contains(&provisioner.as_str())
            || !(places.is_empty() || places.iter().any(|term| term.matches(node)))
        {
            return Err(NO_VOLUME);
        }
        let has_room = || {
            storage.capacities.values().any(|capacity| {
                capacity.class == self.claim.traits.class
                    && capacity.largest_volume_bytes >= Some(self.claim.traits.bytes)
                    && capacity.nodes.as_ref().is_some_and(|nodes| nodes.matches(&node.labels))
            })
        };
        if storage.drivers.get(provisioner) == Some(&true) && !has_room() {
            return Err("node(s) did not have enough free storage");
        }
        Ok(binding(None))
    }
}

/// The pod's CSI volumes. One that does not exist yet is known by its claim.
fn attached<'a>(storage: &'a Storage, pod: &'a Pod) -> impl Iterator<Item = Attached<'a>> {
    pod.claims.iter().filter_map(|reference| {
        let claim = storage.claims.get(&reference.key)?;
        match claim.volume.as_ref().and_then(|name| storage.volumes.get(name)) {
            Some(volume) => {
                volume.csi.as_ref().map(|(driver, handle)| (driver.as_str(), handle.as_str()))
            }
            None => Some((
                storage.classes.get(&claim.traits.class)?.provisioner.as_str(),
                reference.key.as_str(),
            )),
        }
    })
}

impl Volume {
    pub fn reaches(&self, node: &Node) -> bool {
        self.node_terms.as_ref().is_none_or(|terms| terms.iter().any(|term| term.matches(node)))
    }
}

fn is_in_zone(volume: &Volume, node: &Node) -> bool {
    let has_no_zone = ZONE_LABELS.iter().all(|(key, _)| !node.labels.contains_key(*key));
    has_no_zone
        || ZONE_LABELS.iter().all(|(key, newer)| {
            let own = node.labels.get(*key).or(node.labels.get(*newer));
            volume.labels.get(*key).is_none_or(|zones| {
                own.is_some_and(|own| zones.split("__").any(|zone| zone == own))
            })
        })
}
