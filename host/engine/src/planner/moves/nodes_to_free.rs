//! Finds nodes that a few moves would leave wholly free, for an operator to see.
//!
//! No workload waits for these moves, so berth never makes them, and asks no policy about them.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use super::PodMove;
use super::search::free_amounts;
use crate::constraints::{Filter, Host, NodeRules};
use crate::planner::Strategy;
use crate::snapshot::{Resident, Snapshot};
use crate::workload::Workload;
use crate::{Assignment, Node, NodeId};

/// Each takes a pass over all nodes.
const MAX_PODS_TRIED: usize = 200;

/// The moves that empty one node.
pub(crate) struct NodeToFree {
    pub node: NodeId,
    pub moves: Vec<PodMove>,
}

impl Snapshot {
    /// Those with the fewest moves come first. All of them can be made together.
    pub(crate) fn nodes_to_free(&self, is_open: impl Fn(&Node) -> bool) -> Vec<NodeToFree> {
        let mut candidates = Vec::new();
        for (id, on) in self.inventory.nodes().filter(|(_, on)| is_open(&on.node)) {
            let mut pods = Vec::from_iter(on.occupants());
            let is_movable = |each: &&Resident| {
                self.may_move(each, &self.claimant_under(&Workload::lone(each.pod.clone()), None))
            };
            if !pods.is_empty() && pods.iter().all(is_movable) {
                pods.sort_by_key(|each| {
                    Reverse((each.pod.gpus.total_milli(), each.pod.requests.cpu_milli))
                });
                candidates.push((id, pods));
            }
        }
        candidates.sort_by_cached_key(|(id, pods)| (pods.len(), Reverse(free_amounts(self, *id))));

        let (mut state, mut found) = (self.clone(), Vec::<NodeToFree>::new());
        let (mut targets, mut pods_tried) = (BTreeSet::new(), 0);
        for (node, pods) in candidates {
            if targets.contains(&node) {
                continue;
            }
            pods_tried += pods.len();
            if pods_tried > MAX_PODS_TRIED {
                break;
            }
            let moved = found.iter().flat_map(|each| &each.moves).map(|each| &each.from);
            if self.budgets_allow(moved.chain(pods.iter().copied()))
                && let Some((after, moves)) = state.after_moving(&pods)
            {
                state = after;
                targets.extend(moves.iter().map(|each| each.to.node));
                found.push(NodeToFree { node, moves });
            }
        }
        found
    }

    /// Each pod goes to the fullest node that takes it. A node that is wholly free is to stay so.
    fn after_moving(&self, pods: &[&Resident]) -> Option<(Self, Vec<PodMove>)> {
        let (mut state, mut moves) = (self.clone(), Vec::new());
        for resident in pods {
            state.inventory.release(&resident.pod.uid);
        }
        for resident in pods {
            let (pod, workload) = (&resident.pod, Workload::lone(resident.pod.clone()));
            let mut claimant = state.claimant_under(&workload, None);
            claimant.allowance = state.allowance(&workload, &claimant, &[], Strategy::Fit);
            claimant.yields_to_all = true;
            let fitting = Filter::new(&state, &claimant, pod).ok()?.feasible().nodes;
            let is_in_use = |id: &NodeId| {
                state.inventory.get(*id).is_some_and(|on| on.occupants().next().is_some())
            };
            let node =
                fitting.into_iter().filter(is_in_use).min_by_key(|id| free_amounts(&state, *id))?;
            let gpus = NodeRules::new(&state, &claimant)
                .default_gpus(pod, Host::of(&state.inventory, node)?);
            let to = Assignment::new(pod.clone(), node, gpus);
            state.inventory.assign(Resident::planned(to.clone()));
            moves.push(PodMove { from: (*resident).clone(), to });
        }
        Some((state, moves))
    }
}
