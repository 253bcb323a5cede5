//! The scores for what a pod says that it prefers, with kube-scheduler's default weights.

use super::{Column, score_each};
use crate::constraints::{Host, SpreadCounts};
use crate::devices::{Choice, NodeDevices};
use crate::snapshot::CountsByKey;
use crate::{Ask, Effect, Inventory, NodeId, NodeState, Pod};

/// Those that bear on this pod.
pub(super) fn all(
    inventory: &Inventory,
    pod: &Pod,
    nodes: &[NodeId],
) -> impl Iterator<Item = Column<'static>> + use<> {
    let each = [
        ("(node affinity)", 2.0, node_affinity(inventory, pod, nodes)),
        ("(pod affinity)", 2.0, pod_affinity(inventory, pod, nodes)),
        ("(topology spread)", 2.0, topology_spread(inventory, pod, nodes)),
        ("(first available)", 2.0, first_available(inventory, pod, nodes)),
        ("(taints)", 3.0, soft_taints(inventory, pod, nodes)),
    ];
    each.into_iter().filter_map(|(by, weight, scores)| Some(Column::new(by, weight, scores?)))
}

/// Whether any of them could make a node's score depend on which others are candidates. Soft
/// taints aside, that is so for every preference, since having one lightens the spread of replicas.
pub(crate) fn compares_nodes(inventory: &Inventory, pod: &Pod) -> bool {
    !pod.is_self_contained()
        || pod.device_needs.is_some()
        || !pod.affinity.preferred.is_empty()
        || (inventory.pod_indexes().has_affinity()
            && inventory.peers().seeking(pod).into_iter().next().is_some())
}

fn node_affinity(inventory: &Inventory, pod: &Pod, nodes: &[NodeId]) -> Option<Vec<f64>> {
    let preferred = &pod.affinity.preferred;
    let all_weights: u32 = preferred.iter().map(|(weight, _)| u32::from(*weight)).sum();
    (all_weights > 0).then(|| {
        score_each(inventory, nodes, |state| {
            let met = preferred.iter().filter(|(_, term)| term.matches(&state.node));
            let weights: u32 = met.map(|(weight, _)| u32::from(*weight)).sum();
            100.0 * f64::from(weights) / f64::from(all_weights)
        })
    })
}

/// The pod's preferences for other pods and theirs for it, from 0 for the worst of these nodes to
/// 100 for the best. `None` if they do not tell the nodes apart.
fn pod_affinity(inventory: &Inventory, pod: &Pod, nodes: &[NodeId]) -> Option<Vec<f64>> {
    let namespaces = inventory.namespaces();
    let mut weights = CountsByKey::default();
    for (weight, term) in &pod.pod_affinity.preferred {
        for class in inventory.peers().matching(term.selector.as_ref()) {
            if term.matches(&class.example, namespaces) {
                weights.add(inventory, &term.topology_key, &class.nodes, (*weight).into());
            }
        }
    }
    if inventory.pod_indexes().has_affinity() {
        for class in inventory.peers().seeking(pod) {
            let theirs = &class.example.pod_affinity;
            let preferred = theirs.preferred.iter().map(|(weight, term)| (*weight, term));
            for (weight, term) in preferred.chain(theirs.required.iter().map(|term| (1, term))) {
                if term.matches(pod, namespaces) {
                    weights.add(inventory, &term.topology_key, &class.nodes, weight.into());
                }
            }
        }
    }
    weights.all().next()?;
    let total = |node: &NodeId| weights.all().filter_map(|counts| counts.at(*node)).sum::<i64>();
    let totals = Vec::from_iter(nodes.iter().map(total));
    let (least, most) = (*totals.iter().min()?, *totals.iter().max()?);
    let score = |total: &i64| 100.0 * (total - least) as f64 / (most - least) as f64;
    (most > least).then(|| totals.iter().map(score).collect())
}

/// 100 for the least crowded of these nodes, and 0 for one that lacks a topology key.
fn topology_spread(inventory: &Inventory, pod: &Pod, nodes: &[NodeId]) -> Option<Vec<f64>> {
    let constraints = SpreadCounts::all(inventory, pod, false);
    constraints.first()?;
    // A pod weighs more among many domains, and less where a large skew is allowed.
    let weights =
        Vec::from_iter(constraints.iter().map(|own| (own.eligible().count() as f64 + 2.0).ln()));
    let crowding = |node: &NodeId| -> Option<f64> {
        let part = |(own, weight): (&SpreadCounts, &f64)| {
            Some(own.counts.at(*node)? as f64 * weight + f64::from(own.spread.max_skew) - 1.0)
        };
        constraints.iter().zip(&weights).map(part).sum()
    };
    let crowds = Vec::from_iter(nodes.iter().map(crowding));
    let least = crowds.iter().flatten().copied().reduce(f64::min)?;
    let most = crowds.iter().flatten().copied().reduce(f64::max)?;
    let score = |crowd: f64| if most > 0.0 { 100.0 * (most + least - crowd) / most } else { 100.0 };
    Some(crowds.iter().map(|crowd| crowd.map_or(0.0, score)).collect())
}

/// 100 where each request gets its first alternative, and half as much for each one passed over.
fn first_available(inventory: &Inventory, pod: &Pod, nodes: &[NodeId]) -> Option<Vec<f64>> {
    let mut requests = pod.needs().iter().flat_map(|need| &need.spec.requests);
    requests.find(|request| request.alternatives.len() > 1)?;
    let passed_over = |id: &NodeId| {
        let devices = NodeDevices::new(inventory, Host::of(inventory, *id)?);
        let allocations = devices.allocate(pod, Choice::Default)?;
        let mut count = 0;
        for (need, (_, allocation)) in pod.needs().iter().zip(&allocations) {
            let is_granted =
                |ask: &Ask| allocation.grants.iter().any(|own| own.request == ask.name);
            let requests = need.spec.requests.iter();
            count += requests
                .filter_map(|own| own.alternatives.iter().position(is_granted))
                .sum::<usize>();
        }
        Some(count)
    };
    let score = |id| passed_over(id).map_or(0.0, |count| 100.0 * 0.5_f64.powi(count as i32));
    Some(nodes.iter().map(score).collect())
}

fn soft_taints(inventory: &Inventory, pod: &Pod, nodes: &[NodeId]) -> Option<Vec<f64>> {
    if !inventory.has_soft_taints() {
        return None;
    }
    let untolerated = |state: &NodeState| {
        let soft = state.node.taints.iter().filter(|each| each.effect == Effect::PreferNoSchedule);
        soft.filter(|taint| !pod.tolerates(taint)).count()
    };
    let scores = score_each(inventory, nodes, |state| 100.0 / (1 + untolerated(state)) as f64);
    scores.iter().any(|score| *score < 100.0).then_some(scores)
}
