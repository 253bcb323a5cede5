//! The hard rules: what no plugin can override.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use crate::digest::Digest;
use crate::neighbours::Neighbours;
use crate::view::View;
use crate::volumes::Volumes;
use crate::{ClaimBinding, Effect, GpuSet, Load, Node, NodeId, NodeState, Pod, Removal};

const CORDON_TAINT: &str = "node.kubernetes.io/unschedulable";

/// The first rule that a node breaks, in kube-scheduler's order and words.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Rule<'a> {
    Cordoned,
    BackedOff,
    NodeName,
    Taint(&'a str),
    Affinity,
    HostPort,
    TooManyPods,
    Insufficient(&'a str),
    GpusNotManaged,
    NoGpuRoom,
    OutsidePool,
    Held,
    /// A rule about volumes or other pods, which events away from the node can change.
    Surroundings(&'static str),
}

impl fmt::Display for Rule<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Taint(key) => return write!(f, "node(s) had untolerated taint {key}"),
            Self::Insufficient(resource) => return write!(f, "Insufficient {resource}"),
            Self::Surroundings(words) => words,
            Self::BackedOff => "node(s) had a kubelet that just rejected a pod",
            Self::Cordoned => "node(s) were unschedulable",
            Self::NodeName => "node(s) didn't match the requested node name",
            Self::Affinity => "node(s) didn't match Pod's node affinity/selector",
            Self::HostPort => "node(s) didn't have free ports for the requested pod ports",
            Self::TooManyPods => "Too many pods",
            Self::GpusNotManaged => "node(s) had no GPUs managed by berth",
            Self::OutsidePool => "node(s) were outside the tenant's pool",
            Self::Held => "node(s) were held for pods that came first",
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
    if node.backed_off {
        return Err(Rule::BackedOff);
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

/// Applies the rules that depend on this node alone, and returns the devices with room.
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
    let fitting = load.gpus_fitting(pod);
    if fitting.len() < pod.gpus.count { Err(Rule::NoGpuRoom) } else { Ok(fitting) }
}

/// The nodes that pass, in order of id, and what removed the others.
#[derive(Debug, Default)]
pub(crate) struct Feasible {
    pub nodes: Vec<NodeId>,
    /// For each of `nodes`, the devices with room. Empty if the pod wants none.
    pub gpus: Vec<GpuSet>,
    pub removed: Vec<Removal>,
    /// Whether a rule about volumes or other pods removed any.
    pub depends_on_surroundings: bool,
}

/// How many nodes broke each rule. Neighbouring nodes mostly break the same one.
#[derive(Default)]
struct Breaches<'a>(BTreeMap<Rule<'a>, u32>, Option<(Rule<'a>, u32)>);

impl<'a> Breaches<'a> {
    fn add(&mut self, rule: Rule<'a>, nodes: u32) {
        match &mut self.1 {
            Some((last, count)) if *last == rule => *count += nodes,
            run => run
                .replace((rule, nodes))
                .into_iter()
                .for_each(|(rule, count)| *self.0.entry(rule).or_default() += count),
        }
    }

    fn into_counts(mut self) -> BTreeMap<Rule<'a>, u32> {
        self.1.into_iter().for_each(|(rule, count)| *self.0.entry(rule).or_default() += count);
        self.0
    }
}

/// Every rule for one pod, with what they share worked out once.
pub(crate) struct Rules<'a> {
    view: &'a View<'a>,
    pod: &'a Pod,
    volumes: Option<Volumes<'a>>,
    neighbours: Option<Neighbours>,
}

impl<'a> View<'a> {
    /// An error is a reason that no node could overcome.
    pub fn filter(&self, pod: &Pod) -> Result<Feasible, String> {
        let rules = Rules::new(self, pod)?;
        let promised = self.promised_before(pod);
        let (digests, mut broken) = (self.inventory.digests(), Breaches::default());
        let mut feasible =
            Feasible { nodes: Vec::with_capacity(digests.len()), ..Feasible::default() };
        let mut exceptions = self
            .exceptions()
            .filter(|_| pod.is_plain() && rules.volumes.is_none())
            .map(|own| Vec::from_iter(own.chain(promised.keys().copied())));
        exceptions.iter_mut().for_each(|all| all.sort_unstable_by(|a, b| b.cmp(a)));
        let mut next = 0;
        while next < digests.len() {
            // Up to the next exception, a digest says all that there is to know.
            exceptions
                .iter_mut()
                .for_each(|all| all.truncate(all.partition_point(|id| *id as usize >= next)));
            let end = exceptions.as_ref().map_or(next, |all| {
                all.last().map_or(digests.len(), |id| digests.len().min(*id as usize))
            });
            next +=
                rules.sift(next as NodeId, &digests[next..end], &mut feasible.nodes, &mut broken);
            let id = next as NodeId;
            next += 1;
            let Some(state) = self.inventory.get(id) else { continue };
            let mut verdict = rules.check(id, state);
            if let (Ok(_), Some(nominees)) = (&verdict, promised.get(&id)) {
                verdict = self.check_beside(nominees, &rules, id, state);
            }
            match verdict {
                Ok(gpus) => {
                    feasible.nodes.push(id);
                    feasible.gpus.extend((pod.gpus.count > 0).then_some(gpus));
                }
                Err(rule) => broken.add(rule, 1),
            }
        }
        let broken = broken.into_counts();
        feasible.depends_on_surroundings =
            broken.keys().any(|rule| matches!(rule, Rule::Surroundings(_)));
        let removal =
            |(rule, nodes): (Rule, u32)| Removal { reason: rule.to_string(), policy: None, nodes };
        feasible.removed = broken.into_iter().map(removal).collect();
        Ok(feasible)
    }

    /// The nominated pods that this one must leave room for, by node.
    fn promised_before(&self, pod: &Pod) -> BTreeMap<NodeId, Vec<&'a Arc<Pod>>> {
        let mut promised: BTreeMap<NodeId, Vec<_>> = BTreeMap::new();
        for (nominee, node) in self.inventory.nominations().values() {
            if let Some(id) = self
                .inventory
                .id_of(node)
                .filter(|_| nominee.priority >= pod.priority && nominee.uid != pod.uid)
            {
                promised.entry(id).or_default().push(nominee);
            }
        }
        promised
    }

    /// A nominee may never come, so a pod must pass both without it and, here, with it.
    fn check_beside<'p>(
        &self,
        nominees: &[&Arc<Pod>],
        without: &Rules<'p>,
        id: NodeId,
        state: &'p NodeState,
    ) -> Result<GpuSet, Rule<'p>> {
        let pod = without.pod;
        let mut view = self.clone();
        nominees.iter().for_each(|nominee| _ = view.assume_anywhere_on(nominee, id));
        let gpus = view.check(pod, id, &state.node, view.load(id, state))?;
        let mut rules = Rules::new(&view, pod)
            .map_err(|_| Rule::Surroundings("node(s) awaited a pod with the same claim"))?;
        // kube-scheduler looks at a nominee's anti-affinity only if it had such rules to check anyway.
        if !without.neighbours.as_ref().is_some_and(Neighbours::has_affinity_rules) {
            rules.neighbours.iter_mut().for_each(Neighbours::forget_anti_affinity_of_others);
        }
        rules.check_surroundings(id, &state.node).map(|_| gpus)
    }
}

impl<'a> Rules<'a> {
    pub fn new(view: &'a View<'a>, pod: &'a Pod) -> Result<Self, String> {
        let mut rules = Self { view, pod, volumes: None, neighbours: None };
        // A kubelet, which alone judges a pod that names its node, knows nothing of these.
        if pod.node_name.is_none() {
            (rules.volumes, rules.neighbours) =
                (Volumes::of(view, pod)?, Neighbours::of(view, pod));
        }
        Ok(rules)
    }

    /// Judges a plain pod by the digests from `first` on, as far as they are open. Returns how many that is.
    fn sift(
        &self,
        first: NodeId,
        digests: &[Digest],
        passed: &mut Vec<NodeId>,
        broken: &mut Breaches<'a>,
    ) -> usize {
        let (requests, known) = (&self.pod.requests, passed.len());
        let (mut open, mut short_of_cpu) = (0, 0);
        for digest in digests.iter().take_while(|each| each.is_open) {
            if digest.free_cpu_milli < requests.cpu_milli {
                short_of_cpu += 1;
            } else if digest.free_memory_bytes >= requests.memory_bytes {
                passed.push(first + open);
            }
            open += 1;
        }
        let short_of_memory = open - short_of_cpu - (passed.len() - known) as u32;
        for (resource, nodes) in [("cpu", short_of_cpu), ("memory", short_of_memory)]
            .into_iter()
            .filter(|(_, nodes)| *nodes > 0)
        {
            broken.add(Rule::Insufficient(resource), nodes);
        }
        if let Some(neighbours) = &self.neighbours {
            passed
                .extract_if(known.., |id| {
                    neighbours.check(*id).map_err(|rule| broken.add(rule, 1)).is_err()
                })
                .for_each(drop);
        }
        open as usize
    }

    fn check(&self, id: NodeId, state: &'a NodeState) -> Result<GpuSet, Rule<'a>> {
        let gpus = self.view.check(self.pod, id, &state.node, self.view.load(id, state))?;
        self.check_surroundings(id, &state.node).map(|_| gpus)
    }

    /// Returns what must be done for the pod's claims on this node.
    pub fn check_surroundings(
        &self,
        id: NodeId,
        node: &Node,
    ) -> Result<Vec<ClaimBinding>, Rule<'static>> {
        let claims =
            self.volumes.as_ref().map_or(Ok(Vec::new()), |volumes| volumes.check(id, node))?;
        self.neighbours.as_ref().map_or(Ok(()), |neighbours| neighbours.check(id)).map(|()| claims)
    }
}
