//! A lone pod's first try. Most pods simply fit, and need neither a planner nor a snapshot.

use std::sync::Arc;

use super::attempt::{Attempt, Request};
use super::like_pods::{LikePods, Series};
use super::{Engine, Step};
use crate::constraints::{Feasible, Filter, Host, NodeRules};
use crate::diagnosis::Diagnosis;
use crate::planner::{Placement, Solution, Start, Strategy};
use crate::scores::{Scoreboard, compares_nodes};
use crate::snapshot::Claimant;
use crate::workload::Workload;
use crate::{NodeId, Opinion, PlannedNodes, PodQuestion};

impl Engine {
    pub fn asks_about_every_node(&self) -> bool {
        self.asks_about_every_node
    }

    /// A saved engine has no series of like pods. Call this at each save, so that the live engine asks
    /// the same questions as a replay from there.
    pub fn forget_like_pods(&mut self) {
        self.like_pods = LikePods::default();
    }

    pub(super) fn begin_lone_pod(&mut self, attempt: Attempt, mut claimant: Claimant) -> Step {
        claimant.allowance =
            self.snapshot.allowance(&attempt.workload, &claimant, &[], Strategy::Fit);
        let (pod, inventory) = (&attempt.workload.pods[0], &self.snapshot.inventory);
        let mut series = self.like_pods.take(pod, inventory, self.policy_changes);
        let feasible = match self.feasible_nodes(&attempt.workload, &claimant, &mut series) {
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
        Step::Ask(Request { question, attempt, planning: None, series })
    }

    /// For when the best node may be one that a shortlist left out.
    fn ask_again(&mut self, attempt: Attempt) -> Step {
        let claimant = self.snapshot.claimant(&attempt.workload);
        let basis = self.snapshot.basis(&claimant);
        self.begin_lone_pod(Attempt { basis, ..attempt }, claimant)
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

    /// All of them, or a shortlist if the series has standings. It ends a series that can have none.
    fn feasible_nodes(
        &self,
        workload: &Workload,
        claimant: &Claimant,
        series: &mut Option<Series>,
    ) -> Result<Feasible, Diagnosis> {
        self.snapshot.check_limit(workload, claimant)?;
        let mut filter = Filter::new(&self.snapshot, claimant, &workload.pods[0])?;
        if self.asks_about_every_node
            || claimant.allowance.is_some()
            || filter.depends_on_surroundings()
            || compares_nodes(self.inventory(), filter.pod())
        {
            *series = None;
        }
        if let Some(standings) = series.as_mut().and_then(|series| series.standings.as_mut()) {
            match standings.shortlist(self.inventory(), &mut filter) {
                Some(shortlist) if !shortlist.nodes.is_empty() => return Ok(shortlist),
                _ => *series = None,
            }
        }
        let feasible = filter.feasible();
        if feasible.nodes.is_empty() { Err(feasible.diagnose()) } else { Ok(feasible) }
    }

    /// Takes the best candidate that is still valid.
    pub(super) fn place_lone_pod(
        &mut self,
        attempt: Attempt,
        series: Option<Series>,
        question: &PodQuestion,
        opinions: &[Opinion],
    ) -> Option<Step> {
        let mut board =
            match Scoreboard::new(&question.pod, &question.feasible, opinions, self.now()) {
                Ok(board) => board,
                Err(failure) => return Some(self.give_up(attempt, failure)),
            };
        let lost = self.lost_candidates(&attempt, &board);
        if let Some(series) = series {
            let is_shortlisted = series.is_shortlisted();
            // To end the series means that the next question is about every node.
            let goes_on = lost.is_empty()
                && self.like_pods.put_back(series, &self.snapshot.inventory, &mut board);
            if is_shortlisted && !goes_on {
                return Some(self.ask_again(attempt));
            }
        }
        if !board.has_open_nodes() {
            return Some(self.after_first_try(attempt, board.diagnose(self.now())));
        }
        for id in lost {
            board.close(id);
        }
        let Some(placement) = self.best_placement(&attempt, board) else {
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

    /// The open ones that have changed since they were offered, so that the pod may no longer have them.
    fn lost_candidates(&self, attempt: &Attempt, board: &Scoreboard) -> Vec<NodeId> {
        let pod = &attempt.workload.pods[0];
        let began = attempt.basis.revision.inventory;
        if began == self.inventory().version() {
            return Vec::new();
        }
        let claimant = self.snapshot.claimant(&attempt.workload);
        let rules = NodeRules::new(&self.snapshot, &claimant);
        let mut lost = Vec::new();
        for (id, state) in
            self.inventory().changes_since(began).filter(|(id, _)| board.is_open(*id))
        {
            let is_as_offered = state.is_some_and(|state| state.shape_version <= began);
            if !is_as_offered || !rules.allow_on(pod, id, board.chosen_gpus(id).unwrap_or_default())
            {
                lost.push(id);
            }
        }
        lost
    }

    fn best_placement(&self, attempt: &Attempt, board: Scoreboard) -> Option<Placement> {
        let pod = &attempt.workload.pods[0];
        let (mut assignment, explanation) = board.choose(&self.snapshot)?;
        // Devices that the host has chosen may have been taken since the filter saw them.
        if pod.gpus.count > 0 {
            let claimant = self.snapshot.claimant(&attempt.workload);
            let rules = NodeRules::new(&self.snapshot, &claimant);
            if !rules.allow_on(pod, assignment.node, assignment.gpus) {
                let host = Host::of(self.inventory(), assignment.node)?;
                assignment.gpus = rules.default_gpus(pod, host);
            }
        }
        Some(Placement { assignment, claims: Vec::new(), explanation })
    }
}
