//! The inventory as one group sees it: with some pods more or fewer, its tenant's pool, and the
//! room that is held for others.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::filter::{Rule, check};
use crate::holds::{Claimant, Holds};
use crate::peers::Class;
use crate::{
    Assignment, ClaimBinding, GpuSet, Inventory, Load, Node, NodeId, NodeState, Pod, Selector,
};

pub(crate) type Places<'a> = &'a BTreeMap<NodeId, i32>;

#[derive(Clone)]
pub(crate) struct View<'a> {
    pub inventory: &'a Inventory,
    claim: Option<(&'a Holds, Claimant<'a>)>,
    assumed: Vec<Assignment>,
    /// The uids of the residents that count as gone.
    removed: BTreeSet<&'a str>,
    loads: BTreeMap<NodeId, Load>,
    /// For the claims of the assumed pods.
    pub planned: Vec<ClaimBinding>,
}

impl<'a> View<'a> {
    /// Without a claimant, neither pools nor holds apply.
    pub fn new(inventory: &'a Inventory, claim: Option<(&'a Holds, Claimant<'a>)>) -> Self {
        Self {
            inventory,
            claim,
            assumed: Vec::new(),
            removed: BTreeSet::new(),
            loads: BTreeMap::new(),
            planned: Vec::new(),
        }
    }

    pub fn without(mut self, gone: impl IntoIterator<Item = &'a Assignment>) -> Self {
        let mut touched = BTreeSet::new();
        for Assignment { pod, node, .. } in gone {
            self.removed.insert(&pod.uid);
            touched.insert(*node);
        }
        for (id, state) in touched.into_iter().filter_map(|id| Some((id, self.inventory.get(id)?)))
        {
            self.loads.insert(id, Load::of(&state.node, self.on(id)));
        }
        self
    }

    pub fn assume(&mut self, assignment: &Assignment) {
        if let Some(state) = self.inventory.get(assignment.node) {
            self.loads.entry(assignment.node).or_insert_with(|| state.load.clone()).add(assignment);
            self.assumed.push(assignment.clone());
        }
    }

    /// On the devices that the host would choose.
    pub fn assume_anywhere_on(&mut self, pod: &Arc<Pod>, node: NodeId) -> Option<Assignment> {
        let load = self.load(node, self.inventory.get(node)?);
        let fitting = self.fit(pod, node).unwrap_or_else(|| load.gpus_fitting(pod));
        let assignment =
            Assignment { pod: pod.clone(), node, gpus: load.fullest_gpus(pod, fitting) };
        self.assume(&assignment);
        Some(assignment)
    }

    pub fn load<'s>(&'s self, id: NodeId, state: &'s NodeState) -> &'s Load {
        self.loads.get(&id).unwrap_or(&state.load)
    }

    fn stays(&self, resident: &Assignment) -> bool {
        !self.removed.contains(&*resident.pod.uid)
    }

    pub fn on(&self, id: NodeId) -> impl Iterator<Item = &Assignment> {
        let residents =
            self.inventory.get(id).into_iter().flat_map(|state| state.residents.values());
        residents
            .filter(|each| self.stays(each))
            .chain(self.assumed.iter().filter(move |each| each.node == id))
    }

    pub fn pods_on(&self, id: NodeId) -> impl Iterator<Item = &Pod> {
        self.on(id).map(|each| &*each.pod)
    }

    pub fn pods(&self) -> impl Iterator<Item = (&Pod, &Node)> {
        let all = self.inventory.residents().filter(|each| self.stays(each)).chain(&self.assumed);
        all.filter_map(|each| Some((&*each.pod, &self.inventory.get(each.node)?.node)))
    }

    /// Calls `visit` for at least the pods that match, with their nodes and how many are on each.
    /// A pod that counts as gone is visited again, with -1.
    pub fn visit_matching(&self, selector: Option<&Selector>, visit: impl FnMut(&Pod, Places)) {
        if let Some(selector) = selector {
            self.visit(self.inventory.peers().matching(selector), visit);
        }
    }

    /// The same, for those whose affinity bears on the pod.
    pub fn visit_seeking(&self, pod: &Pod, visit: impl FnMut(&Pod, Places)) {
        let classes = self.inventory.has_affinity().then(|| self.inventory.peers().seeking(pod));
        self.visit(classes.unwrap_or_default(), visit);
    }

    fn visit(&self, classes: Vec<&Class>, mut visit: impl FnMut(&Pod, Places)) {
        classes.into_iter().for_each(|class| visit(&class.example, &class.nodes));
        let gone = self
            .removed
            .iter()
            .filter_map(|uid| self.inventory.resident(uid))
            .map(|each| (each, -1));
        for (Assignment { pod, node, .. }, count) in
            gone.chain(self.assumed.iter().map(|each| (each, 1)))
        {
            visit(pod, &[(*node, count)].into());
        }
    }

    /// The nodes that may differ from their digests, or `None` if any may.
    pub fn exceptions(&self) -> Option<impl Iterator<Item = NodeId>> {
        let pool = self
            .claim
            .iter()
            .map(|(_, claimant)| &self.inventory.ledger().accounts()[claimant.tenant].0.pool);
        let held = self.claim.iter().flat_map(|(holds, _)| holds.nodes());
        pool.into_iter()
            .all(|pool| pool.0.is_empty())
            .then(|| self.loads.keys().copied().chain(held))
    }

    /// The pods that the claimant must leave room for, as they would be placed.
    pub fn held(&self) -> Vec<Assignment> {
        let Some((holds, claimant)) = &self.claim else { return Vec::new() };
        let mut held = Vec::new();
        for (id, state) in BTreeSet::from_iter(holds.nodes())
            .into_iter()
            .filter_map(|id| Some((id, self.inventory.get(id)?)))
        {
            let mut load = self.load(id, state).clone();
            held.extend(holds.slots_before(claimant, id).map(|slot| load.promise(slot, id)));
        }
        held
    }

    /// The rules that depend on this node alone, at this load. Returns the devices with room.
    pub fn check<'p>(
        &self,
        pod: &'p Pod,
        id: NodeId,
        node: &'p Node,
        load: &Load,
    ) -> Result<GpuSet, Rule<'p>> {
        // A pod that names its node is not the scheduler's to keep off it.
        let Some((holds, claimant)) = self.claim.as_ref().filter(|_| pod.node_name.is_none())
        else {
            return check(pod, node, load);
        };
        if !self.inventory.ledger().accounts()[claimant.tenant].0.pool.matches(&node.labels) {
            return Err(Rule::OutsidePool);
        }
        let gpus = check(pod, node, load)?;
        let mut beside: Option<Load> = None;
        for slot in holds.slots_before(claimant, id) {
            beside.get_or_insert_with(|| load.clone()).promise(slot, id);
        }
        beside.map_or(Ok(gpus), |load| check(pod, node, &load).map_err(|_| Rule::Held))
    }

    /// The devices with room, if the pod passes the rules that depend on this node alone.
    pub fn fit(&self, pod: &Pod, id: NodeId) -> Option<GpuSet> {
        let state = self.inventory.get(id)?;
        self.check(pod, id, &state.node, self.load(id, state)).ok()
    }

    /// The same, for exactly these devices.
    pub fn fits_on(&self, pod: &Pod, id: NodeId, gpus: GpuSet) -> bool {
        self.fit(pod, id).is_some_and(|fitting| gpus.is_subset(fitting))
    }
}
