//! Finds running pods whose move to other nodes would let a workload fit.
//!
//! A search by the hard rules proposes the moves. The ordinary planner then checks each pod's new
//! place with the policies. What they refuse is barred, and the search runs again.

mod nodes_to_free;
mod room;
mod search;

use std::collections::BTreeMap;
use std::sync::Arc;

use self::search::{Layout, MoveSearch};
use super::trial::Trial;
use super::{Approach, Planner, Solution, Strategy};
use crate::snapshot::{Resident, Snapshot};
use crate::workload::Workload;
use crate::{Assignment, NodeId, Pod};

const MAX_SEARCHES: usize = 8;
/// The search goes one level deeper for each.
const MAX_MEMBERS: usize = 128;

#[derive(Clone, Debug)]
pub(crate) struct PodMove {
    pub from: Resident,
    pub to: Assignment,
}

#[derive(Debug)]
pub(crate) struct MovePlan {
    /// Never empty.
    pub moves: Vec<PodMove>,
    /// Where the workload goes then.
    pub solution: Solution,
}

/// A pod that may not go where a layout has it.
struct Objection {
    pod: Arc<Pod>,
    node: NodeId,
}

impl Snapshot {
    /// What moves are planned on: without the pods that are going anyway, or the workload's own hold.
    pub(crate) fn before_moves(&self, workload: &Workload) -> Self {
        let inventory = &self.inventory;
        let departing =
            inventory.pod_indexes().departing().filter_map(|uid| inventory.resident(uid));
        let leaving = departing.filter(|each| self.is_leaving(each) && !self.is_stuck(each));
        let mut state = self.at(self.now, &Vec::from_iter(leaving));
        state.reservations.remove(&workload.key);
        state
    }
}

impl Planner {
    pub(super) async fn plan_moves(&mut self, workload: &Arc<Workload>) -> Option<MovePlan> {
        let members = Arc::new(workload.with_members(workload.members().to_vec()));
        if members.pods.len() > MAX_MEMBERS || !self.snapshot.is_within_limit(&members, &[]) {
            return None;
        }
        let mut base = self.snapshot.before_moves(workload);
        let claimant = base.claimant(&members);
        let movable =
            self.snapshot.inventory.residents().filter(|each| base.may_move(each, &claimant));
        let movable = Vec::from_iter(movable.cloned());
        let movable = Vec::from_iter(&movable);
        base.prices = self.prices_of(workload, &movable).await;

        let rules = self.topology.rules.clone();
        let mut search = MoveSearch::new(&base, &members, &rules, &movable);
        for _ in 0..MAX_SEARCHES {
            let layout = search.run().filter(|own| !own.moves.is_empty())?;
            let Objection { pod, node } = match self.check(&base, &members, layout).await {
                Ok(plan) => return Some(plan),
                Err(objection) => objection,
            };
            if !search.has_bars_for(&pod) {
                let refused = self.refused_anyway(&base.at(base.now, &movable), &pod).await;
                search.bar(&pod, refused);
            }
            search.bar(&pod, [node]);
        }
        None
    }

    async fn check(
        &mut self,
        base: &Snapshot,
        members: &Arc<Workload>,
        Layout { moves, members: places }: Layout,
    ) -> Result<MovePlan, Objection> {
        let mut state = base.at(base.now, &Vec::from_iter(moves.iter().map(|each| &each.from)));
        for PodMove { to, .. } in &moves {
            let objection = || Objection { pod: to.pod.clone(), node: to.node };
            let mut trial = self.trial_of(&state, &to.pod);
            trial.check_quota().map_err(|_| objection())?;
            trial
                .extend(0, Some(&BTreeMap::from([(to.node, 1)])))
                .await
                .map_err(|_| objection())?;
            state.begin(to.clone());
        }
        let present = std::mem::replace(&mut self.snapshot, state);
        let result = self.try_strategy(Strategy::Fit, members).await;
        self.snapshot = present;
        let is_cleared = |each: &&Assignment| moves.iter().any(|own| own.from.node == each.node);
        let Assignment { pod, node, .. } = places.iter().find(is_cleared).unwrap_or(&places[0]);
        match result {
            Ok(solution) => Ok(MovePlan { moves, solution }),
            Err(_) => Err(Objection { pod: pod.clone(), node: *node }),
        }
    }

    /// The nodes that the policies refuse a pod even with all the movable pods gone.
    async fn refused_anyway(&self, cleared: &Snapshot, pod: &Arc<Pod>) -> Vec<NodeId> {
        let mut trial = self.trial_of(cleared, pod);
        match trial.learn_refusals(0).await {
            Ok(()) => trial.refused[0].keys().copied().collect(),
            Err(_) => cleared.inventory.nodes().map(|(id, _)| id).collect(),
        }
    }

    fn trial_of<'a>(&'a self, state: &'a Snapshot, pod: &Arc<Pod>) -> Trial<'a> {
        let approach = Approach { strategy: Strategy::Fit, guarantor: None };
        Trial::new(state, &self.policies, Arc::new(Workload::lone(pod.clone())), approach)
    }
}
