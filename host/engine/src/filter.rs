//! The hard rules: what no plugin can override.

use std::collections::BTreeMap;
use std::fmt;

use crate::{Assignment, Effect, GpuSet, Inventory, Load, Node, NodeId, NodeState, Pod, Removal};

const CORDON_TAINT: &str = "node.kubernetes.io/unschedulable";

/// The first rule that a node breaks, in kube-scheduler's order and words.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Rule<'a> {
    Cordoned,
    NodeName,
    Taint(&'a str),
    Affinity,
    HostPort,
    TooManyPods,
    Insufficient(&'a str),
    GpusNotManaged,
    NoGpuRoom,
}

impl fmt::Display for Rule<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Taint(key) => return write!(f, "node(s) had untolerated taint {key}"),
            Self::Insufficient(resource) => return write!(f, "Insufficient {resource}"),
            Self::Cordoned => "node(s) were unschedulable",
            Self::NodeName => "node(s) didn't match the requested node name",
            Self::Affinity => "node(s) didn't match Pod's node affinity/selector",
            Self::HostPort => "node(s) didn't have free ports for the requested pod ports",
            Self::TooManyPods => "Too many pods",
            Self::GpusNotManaged => "node(s) had no GPUs managed by berth",
            Self::NoGpuRoom => "node(s) had too few GPUs with enough room",
        })
    }
}

/// Whether the pod could run on the node if there were room.
pub fn tolerates_and_matches(pod: &Pod, node: &Node) -> bool {
    check_shape(pod, node).is_ok()
}

fn check_shape<'a>(pod: &Pod, node: &'a Node) -> Result<(), Rule<'a>> {
    let preset = pod.node_name.is_some();
    if node.cordoned && !preset && !pod.tolerates_parts(CORDON_TAINT, "", Effect::NoSchedule) {
        return Err(Rule::Cordoned);
    }
    if pod.node_name.as_ref().is_some_and(|name| *name != node.name) {
        return Err(Rule::NodeName);
    }
    for taint in &node.taints {
        let repels =
            taint.effect == Effect::NoExecute || (taint.effect == Effect::NoSchedule && !preset);
        if repels && !pod.tolerates(taint) {
            return Err(Rule::Taint(&taint.key));
        }
    }
    if pod.affinity.allows(node) { Ok(()) } else { Err(Rule::Affinity) }
}

/// Applies every rule, and returns the devices that have room for the pod.
pub(crate) fn check<'a>(pod: &'a Pod, node: &'a Node, load: &Load) -> Result<GpuSet, Rule<'a>> {
    check_shape(pod, node)?;
    if pod.host_ports.iter().any(|port| load.host_ports.iter().any(|used| port.clashes(used))) {
        return Err(Rule::HostPort);
    }
    if load.pods >= node.max_pods {
        return Err(Rule::TooManyPods);
    }
    if let Some(resource) = pod.requests.first_lacking(&node.allocatable, &load.requested) {
        return Err(Rule::Insufficient(resource));
    }
    if pod.gpus.managed && !node.manages_gpus {
        return Err(Rule::GpusNotManaged);
    }
    // A device plugin may offer more GPUs than are told apart; the count above then decides.
    if pod.gpus.count == 0 || (node.gpus == 0 && !pod.gpus.managed) {
        return Ok(GpuSet::default());
    }
    let free = load.gpu_free_milli.iter().enumerate();
    let fitting: GpuSet =
        free.filter(|(_, free)| **free >= pod.gpus.milli_each).map(|(index, _)| index).collect();
    if fitting.len() < pod.gpus.count { Err(Rule::NoGpuRoom) } else { Ok(fitting) }
}

/// The inventory as it would be with a gang's earlier members placed.
pub(crate) struct View<'a> {
    pub inventory: &'a Inventory,
    loads: BTreeMap<NodeId, Load>,
}

/// The nodes that pass, in order of id, and what removed the others.
#[derive(Debug, Default)]
pub(crate) struct Feasible {
    pub nodes: Vec<NodeId>,
    /// For each of `nodes`, the devices with room.
    pub gpus: Vec<GpuSet>,
    pub removed: Vec<Removal>,
}

impl<'a> View<'a> {
    pub fn new(inventory: &'a Inventory, assumed: &[Assignment]) -> Self {
        let mut view = Self { inventory, loads: BTreeMap::new() };
        assumed.iter().for_each(|assignment| view.assume(assignment));
        view
    }

    pub fn assume(&mut self, assignment: &Assignment) {
        if let Some(state) = self.inventory.get(assignment.node) {
            self.loads.entry(assignment.node).or_insert_with(|| state.load.clone()).add(assignment);
        }
    }

    pub fn load<'s>(&'s self, id: NodeId, state: &'s NodeState) -> &'s Load {
        self.loads.get(&id).unwrap_or(&state.load)
    }

    /// The devices with room, if the pod passes every rule on this node.
    pub fn fit(&self, pod: &Pod, id: NodeId) -> Option<GpuSet> {
        let state = self.inventory.get(id)?;
        check(pod, &state.node, self.load(id, state)).ok()
    }

    pub fn filter(&self, pod: &Pod) -> Feasible {
        let mut feasible = Feasible::default();
        let mut broken: BTreeMap<Rule, u32> = BTreeMap::new();
        for (id, state) in self.inventory.nodes() {
            match check(pod, &state.node, self.load(id, state)) {
                Ok(gpus) => {
                    feasible.nodes.push(id);
                    feasible.gpus.push(gpus);
                }
                Err(rule) => *broken.entry(rule).or_default() += 1,
            }
        }
        let removal =
            |(rule, nodes): (Rule, u32)| Removal { reason: rule.to_string(), policy: None, nodes };
        feasible.removed = broken.into_iter().map(removal).collect();
        feasible
    }
}
