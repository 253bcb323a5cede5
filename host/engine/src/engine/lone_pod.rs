//! A lone pod's first try. Most pods simply fit, and need neither a planner nor a snapshot.

use std::sync::Arc;

use super::attempt::{Attempt, Request};
use super::{Engine, Step};
use crate::constraints::{Feasible, Filter, Host, NodeRules};
use crate::diagnosis::Diagnosis;
use crate::planner::{Placement, Solution, Start, Strategy};
use crate::scores::Scoreboard;
use crate::snapshot::Claimant;
use crate::workload::Workload;
use crate::{Opinion, PlannedNodes, PodQuestion};

impl Engine {
    pub(super) fn begin_lone_pod(&mut self, attempt: Attempt, mut claimant: Claimant) -> Step {
        claimant.allowance =
            self.snapshot.allowance(&attempt.workload, &claimant, &[], Strategy::Fit);
        let feasible = match self.feasible_nodes(&attempt.workload, &claimant) {
            Ok(feasible) => feasible,
            Err(diagnosis) => return self.after_first_try(attempt, diagnosis),
        };
        let question = PodQuestion {
            pod: attempt.workload.pods[0].clone(),
            gang_size: 1,
            removed: Vec::new(),
            added: Vec::new(),
            planned: PlannedNodes::default(),
            feasible: Arc::new(feasible),
            snapshot: None,
            needs_victims: false,
            is_decided_by_scores: true,
        };
        Step::Ask(Request { question, attempt, planning: None })
    }

    /// With flavors, the first try was only where the pod is guaranteed.
    fn after_first_try(&mut self, attempt: Attempt, diagnosis: Diagnosis) -> Step {
        let has_flavors = self.snapshot.quota().branch_of(&attempt.workload.pods[0]).has_flavors;
        if has_flavors && diagnosis.waits_for.departures() {
            self.search(attempt, Start::Afresh)
        } else {
            self.search_after(attempt, Strategy::Fit, diagnosis)
        }
    }

    fn feasible_nodes(
        &self,
        workload: &Workload,
        claimant: &Claimant,
    ) -> Result<Feasible, Diagnosis> {
        self.snapshot.check_limit(workload, claimant)?;
        let feasible = Filter::new(&self.snapshot, claimant, &workload.pods[0])?.feasible();
        if feasible.nodes.is_empty() { Err(feasible.diagnose()) } else { Ok(feasible) }
    }

    /// Takes the best candidate that is still valid.
    pub(super) fn place_lone_pod(
        &mut self,
        attempt: Attempt,
        question: &PodQuestion,
        opinions: &[Opinion],
    ) -> Option<Step> {
        let board = match Scoreboard::new(&question.pod, &question.feasible, opinions, self.now()) {
            Ok(board) => board,
            Err(failure) => return Some(self.give_up(attempt, failure)),
        };
        if !board.has_open_nodes() {
            return Some(self.after_first_try(attempt, board.diagnose(self.now())));
        }
        let Some(placement) = self.best_valid_placement(&attempt, board) else {
            return self.start_over(&attempt);
        };
        let workload = attempt.workload.clone();
        let placements = vec![placement];
        let solution = Solution { workload, placements, victims: Vec::new(), is_proposed: false };
        // What must be done for its claims has yet to be worked out.
        if question.pod.claims.is_empty() {
            self.start(attempt, solution)
        } else {
            self.start_if_valid(attempt, solution)
        }
    }

    fn best_valid_placement(&self, attempt: &Attempt, mut board: Scoreboard) -> Option<Placement> {
        let pod = &attempt.workload.pods[0];
        let began = attempt.basis.revision.inventory;
        let claimant = self.snapshot.claimant(&attempt.workload);
        let rules = NodeRules::new(&self.snapshot, &claimant);
        for (id, state) in self.inventory().changes_since(began) {
            let is_as_offered = state.is_some_and(|state| state.shape_version <= began);
            if !is_as_offered || !rules.allow_on(pod, id, board.chosen_gpus(id).unwrap_or_default())
            {
                board.close(id);
            }
        }
        let (mut assignment, explanation) = board.choose(&self.snapshot)?;
        // Devices that the host has chosen may have been taken since the filter saw them.
        if pod.gpus.count > 0 && !rules.allow_on(pod, assignment.node, assignment.gpus) {
            assignment.gpus = rules.default_gpus(pod, Host::of(self.inventory(), assignment.node)?);
        }
        Some(Placement { assignment, claims: Vec::new(), explanation })
    }
}
