//! Applies every hard rule to one pod.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::rejection::Rejected;
use super::{Host, NodeRules, Prepared, Rejection, Rejections, prepare};
use crate::devices::{Choice, NodeDevices};
use crate::diagnosis::{Diagnosis, Protection, WaitsFor};
use crate::snapshot::{Claimant, Digest, Snapshot};
use crate::{Allocations, ClaimBinding, GpuSet, Inventory, Load, Node, NodeId, Pod};

/// The nodes that pass, and what removed the others.
#[derive(Debug, Default)]
pub(crate) struct Feasible {
    /// In order of id.
    pub nodes: Vec<NodeId>,
    /// For each of `nodes`, the devices that the pod may have. Empty if it wants none.
    pub gpus: Vec<GpuSet>,
    /// Those of `nodes` where the pod would take capacity from a reservation that gives way to it.
    pub reserved: Vec<NodeId>,
    /// The nodes that are held or booked, in a way that lets the pod in. It prefers them.
    pub gaps: Vec<NodeId>,
    pub rejected: Rejected,
    /// Whether a rule about volumes or other pods removed any.
    pub depends_on_surroundings: bool,
    /// How many nodes there were.
    pub node_count: usize,
}

impl Feasible {
    /// For a pod that is left no node.
    pub fn diagnose(&self) -> Diagnosis {
        let surroundings = self.depends_on_surroundings;
        let mut waits_for = WaitsFor { capacity: true, surroundings, ..WaitsFor::default() };
        waits_for
            .protections
            .extend(self.rejected.has_reserved_nodes.then_some(Protection::Reservation));
        let mut diagnosis = Diagnosis::new(self.rejected.explain(self.node_count), waits_for);
        diagnosis.amounts = self.rejected.amounts();
        diagnosis
    }
}

pub(crate) struct Filter<'a> {
    inventory: &'a Inventory,
    pod: &'a Pod,
    pub node_rules: NodeRules<'a>,
    prepared: Vec<Prepared<'a>>,
    /// Other schedulers' nominated pods that this one must leave capacity for.
    nominees: BTreeMap<NodeId, Vec<&'a Arc<Pod>>>,
}

impl<'a> Filter<'a> {
    /// An error is a reason that no node could overcome.
    pub fn new(
        snapshot: &'a Snapshot,
        claimant: &'a Claimant,
        pod: &'a Pod,
    ) -> Result<Self, Diagnosis> {
        let inventory = &snapshot.inventory;
        let prepared = prepare(inventory, pod).map_err(|problem| {
            let nodes = inventory.node_count();
            let waits_for = WaitsFor { surroundings: true, ..WaitsFor::default() };
            Diagnosis::saying(
                format!("0/{nodes} nodes are available: {problem}."),
                nodes,
                waits_for,
            )
        })?;
        let mut nominees: BTreeMap<NodeId, Vec<_>> = BTreeMap::new();
        for (nominee, node) in inventory.nominations().values() {
            if nominee.priority >= pod.priority
                && nominee.uid != pod.uid
                && let Some(id) = inventory.id_of(node)
            {
                nominees.entry(id).or_default().push(nominee);
            }
        }
        let node_rules = NodeRules::new(snapshot, claimant);
        Ok(Self { inventory, pod, node_rules, prepared, nominees })
    }

    pub fn pod(&self) -> &'a Pod {
        self.pod
    }

    /// Whether any rule about volumes or other pods bears on the pod.
    pub fn depends_on_surroundings(&self) -> bool {
        !self.prepared.is_empty() || self.pod.has_devices_beyond_its_node()
    }

    /// See [`super::Constraint::follow`]. The caller keeps track of the node's load.
    pub fn follow(&mut self, other: &Arc<Pod>, node: NodeId, change: i32) {
        for constraint in &mut self.prepared {
            constraint.follow(other, node, change);
        }
    }

    /// Drops the rules that may relent once some of these pods are placed. What is left passes
    /// every node that the pod could still get.
    pub fn relax_for(&mut self, coming: &[&Pod]) {
        self.prepared.retain(|rule| !coming.iter().any(|other| rule.may_relent_for(other)));
    }

    /// What must be done for the pod's claims on a node that passes.
    pub fn bindings(&self, node: &Node) -> Vec<ClaimBinding> {
        self.prepared.iter().flat_map(|constraint| constraint.bindings(node)).collect()
    }

    pub fn check(&mut self, host: Host<'a, '_>) -> Result<(), Rejection<'a>> {
        self.node_rules.check(self.pod, host)?;
        self.check_prepared(host)?;
        self.check_beside_nominees(host, &mut false)
    }

    fn check_prepared(&self, host: Host<'a, '_>) -> Result<(), Rejection<'a>> {
        self.prepared.iter().try_for_each(|constraint| constraint.check(self.pod, host))
    }

    /// A nominee may never come, so a pod must pass both without it and, here, with it.
    fn check_beside_nominees(
        &mut self,
        host: Host<'a, '_>,
        breaks_prepared_rule: &mut bool,
    ) -> Result<(), Rejection<'a>> {
        let Some(nominees) = self.nominees.get(&host.id).cloned() else { return Ok(()) };
        let load = self.load_with_nominees(host);
        let host = Host { load: &load, ..host };
        self.node_rules.check(self.pod, host)?;
        for nominee in &nominees {
            self.follow(nominee, host.id, 1);
        }
        let verdict = self.check_prepared(host);
        for nominee in &nominees {
            self.follow(nominee, host.id, -1);
        }
        *breaks_prepared_rule |= verdict.is_err();
        verdict
    }

    fn load_with_nominees(&self, host: Host) -> Load {
        let mut load = host.load.clone();
        for nominee in self.nominees.get(&host.id).into_iter().flatten() {
            load.add(nominee, load.fullest_gpus(nominee, load.gpus_fitting(nominee)));
        }
        load
    }

    /// The devices that the pod may have on a node that passes.
    pub fn free_gpus(&self, host: Host) -> GpuSet {
        if self.nominees.contains_key(&host.id) {
            let load = self.load_with_nominees(host);
            return self.node_rules.free_gpus(self.pod, Host { load: &load, ..host });
        }
        self.node_rules.free_gpus(self.pod, host)
    }

    /// The devices for the pod's claims on a node. `None` if it does not pass.
    pub fn allocate(&self, host: Host, choice: Choice) -> Option<Allocations> {
        if self.pod.device_needs.is_none() {
            return Some(Allocations::new());
        }
        self.with_devices(host, |devices| devices.allocate(self.pod, choice))
    }

    /// Looks at the devices that nominees, and reservations ahead of the pod, leave on a node.
    pub fn with_devices<T>(&self, host: Host, look: impl FnOnce(NodeDevices) -> T) -> T {
        let with_nominees =
            self.nominees.contains_key(&host.id).then(|| self.load_with_nominees(host));
        let host = Host { load: with_nominees.as_ref().unwrap_or(host.load), ..host };
        let ahead = self.node_rules.load_ahead(self.pod, host);
        look(NodeDevices::new(
            self.inventory,
            Host { load: ahead.as_ref().unwrap_or(host.load), ..host },
        ))
    }

    /// Judges every node as it is.
    pub fn feasible(&mut self) -> Feasible {
        let (inventory, pod) = (self.inventory, self.pod);
        let mut rejections = Rejections::default();
        let mut nodes = self.passing_node_rules(&mut rejections);
        let passing_node_rules = nodes.len();
        for constraint in &self.prepared {
            constraint.retain(pod, inventory, &mut nodes, &mut rejections);
        }
        let mut depends_on_surroundings = nodes.len() < passing_node_rules;
        for id in Vec::from_iter(self.nominees.keys().copied()) {
            if let (Ok(at), Some(host)) = (nodes.binary_search(&id), Host::of(inventory, id))
                && let Err(rejection) =
                    self.check_beside_nominees(host, &mut depends_on_surroundings)
            {
                rejections.add(rejection, 1);
                nodes.remove(at);
            }
        }
        Feasible { rejected: rejections.summarize(), depends_on_surroundings, ..self.offer(nodes) }
    }

    /// The nodes whose verdicts can change while they do not, as with time. In no order.
    pub fn volatile_nodes(&self) -> Vec<NodeId> {
        let held = self.node_rules.reserved_nodes().chain(self.node_rules.booked_nodes());
        held.chain(self.nominees.keys().copied()).collect()
    }

    /// For nodes that pass, in order of id. It says nothing of the others.
    pub fn offer(&self, nodes: Vec<NodeId>) -> Feasible {
        let (inventory, pod) = (self.inventory, self.pod);
        let mut gpus = Vec::new();
        if pod.gpus.count > 0 {
            let hosts = nodes.iter().filter_map(|id| Host::of(inventory, *id));
            gpus.extend(hosts.map(|host| self.free_gpus(host)));
        }
        let is_intrusion = |id: &NodeId| {
            nodes.binary_search(id).is_ok()
                && Host::of(inventory, *id)
                    .is_some_and(|host| self.node_rules.intrudes_on(pod, host))
        };
        Feasible {
            reserved: self.node_rules.reserved_nodes().filter(is_intrusion).collect(),
            gaps: self.node_rules.gaps(),
            node_count: inventory.node_count(),
            nodes,
            gpus,
            ..Feasible::default()
        }
    }

    fn passing_node_rules(&self, rejections: &mut Rejections<'a>) -> Vec<NodeId> {
        let digests = self.inventory.digests();
        let mut passing = Vec::with_capacity(digests.len());
        // For a plain pod, a digest says all there is to know about an open node that is not reserved.
        let trusts_digests = self.pod.is_plain() && !self.node_rules.has_tenant_rules();
        let mut reserved = self.node_rules.reserved_nodes().map(|id| id as usize).peekable();
        let mut next = 0;
        while next < digests.len() {
            if trusts_digests {
                while reserved.next_if(|id| *id < next).is_some() {}
                let end = reserved.peek().map_or(digests.len(), |id| digests.len().min(*id));
                next += self.sift(next as NodeId, &digests[next..end], &mut passing, rejections);
            }
            if let Some(host) = Host::of(self.inventory, next as NodeId) {
                match self.node_rules.check(self.pod, host) {
                    Ok(()) => passing.push(host.id),
                    Err(rejection) => rejections.add(rejection, 1),
                }
            }
            next += 1;
        }
        passing
    }

    /// Judges the digests from `first` on, as far as they are open. Returns how many that is.
    fn sift(
        &self,
        first: NodeId,
        digests: &[Digest],
        passing: &mut Vec<NodeId>,
        rejections: &mut Rejections<'a>,
    ) -> usize {
        let (cpu, memory) = (self.pod.requests.cpu_milli, self.pod.requests.memory_bytes);
        let (mut short_of_cpu, mut most_cpu) = (0, 0);
        let (mut short_of_memory, mut most_memory) = (0, 0);
        let mut open = 0;
        for digest in digests.iter().take_while(|each| each.is_open) {
            if digest.free_cpu_milli < cpu {
                short_of_cpu += 1;
                most_cpu = digest.free_cpu_milli.max(most_cpu);
            } else if digest.free_memory_bytes < memory {
                short_of_memory += 1;
                most_memory = digest.free_memory_bytes.max(most_memory);
            } else {
                passing.push(first + open);
            }
            open += 1;
        }
        if short_of_cpu > 0 {
            rejections.add(Rejection::insufficient("cpu", cpu, most_cpu), short_of_cpu);
        }
        if short_of_memory > 0 {
            rejections.add(Rejection::insufficient("memory", memory, most_memory), short_of_memory);
        }
        open as usize
    }
}
