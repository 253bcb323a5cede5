//! The one writer of plans. It checks a plan against the present, and commits all of it or none.

use std::collections::{BTreeSet, HashMap};

use super::attempt::Attempt;
use super::{Decision, Engine, Step};
use crate::diagnosis::{Diagnosis, WaitsFor};
use crate::planner::{
    Devices, MovePlan, Placement, Plan, Rights, Solution, Start, Strategy, recheck,
};
use crate::snapshot::{Purpose, Reservation, Resident, Snapshot};
use crate::{ClaimBinding, Consolidation, Grant, NodeId};

/// After this many outdated plans in a row, a gang goes back to the queue.
const MAX_CONFLICTS: u32 = 3;
const REST_AFTER_LONG_SEARCH_MS: u64 = 1000;

impl Engine {
    pub(super) fn apply_plan(&mut self, attempt: Attempt, plan: Plan) -> Option<Step> {
        match plan {
            Plan::Start(solution) => self.start(attempt, solution),
            Plan::MakeWay(Strategy::Reserve, solution, diagnosis) => {
                self.reserve(attempt, &solution, diagnosis)
            }
            Plan::MakeWay(strategy, solution, diagnosis) => {
                self.preempt(attempt, strategy, solution, diagnosis)
            }
            Plan::StartLater(plan, diagnosis) => self.reserve_for_later(attempt, plan, diagnosis),
            Plan::Move(moves, otherwise) => self.move_or_report(attempt, moves, *otherwise),
            Plan::Wait(diagnosis) => Some(self.give_up(attempt, diagnosis)),
        }
    }

    /// `otherwise` is the plan that does without moves.
    fn move_or_report(
        &mut self,
        attempt: Attempt,
        plan: Option<MovePlan>,
        otherwise: Plan,
    ) -> Option<Step> {
        let moves = plan.iter().flat_map(|own| self.describe_moves(&attempt.workload, &own.moves));
        let only_reports = self.settings.consolidation == Consolidation::Report;
        let reported = moves.filter(|_| only_reports).collect();
        self.histories.entry(attempt.workload.key.clone()).or_default().moves.reported = reported;
        if let Some(plan) = plan.filter(|_| self.settings.consolidation == Consolidation::On)
            && let Some(diagnosis) = otherwise.diagnosis()
            && self.make_moves(&attempt, &plan)
        {
            return Some(self.park(attempt, diagnosis.clone()));
        }
        self.apply_plan(attempt, otherwise)
    }

    /// Whether nothing that a plan depends on has changed since the attempt began.
    pub(super) fn is_current(&self, attempt: &Attempt) -> bool {
        attempt.basis.revision == self.snapshot.revision()
    }

    /// What must be done for each member's claims, if all pass every hard rule in this state.
    pub(super) fn validate(
        &self,
        state: &Snapshot,
        attempt: &Attempt,
        solution: &Solution,
        devices: Devices,
    ) -> Option<Vec<Vec<ClaimBinding>>> {
        let members = solution.slots();
        if !members.iter().all(|each| self.is_as_policies_saw_it(attempt, each.node)) {
            return None;
        }
        if self.may_have_settled_elsewhere(attempt) {
            return None;
        }
        let claimant = self.snapshot.claimant_on(&solution.workload, &members);
        recheck(state, &claimant, &members, devices).into_iter().collect()
    }

    /// Whether other members of its gang have started meanwhile, which can fix a subgroup's domain.
    fn may_have_settled_elsewhere(&self, attempt: &Attempt) -> bool {
        let inventory = self.inventory();
        let gang = attempt.workload.gang.iter();
        let fellows = gang.flat_map(|gang| inventory.pod_indexes().members_of(gang));
        let mut fellows = fellows.filter_map(|each| inventory.resident(&each.pod.uid));
        !self.topology_of(&attempt.workload).rules.is_empty()
            && fellows.any(|each| each.since >= attempt.began_at)
    }

    pub(super) fn is_as_policies_saw_it(&self, attempt: &Attempt, node: NodeId) -> bool {
        self.inventory()
            .get(node)
            .is_some_and(|on| on.shape_version <= attempt.basis.revision.inventory)
    }

    pub(super) fn start(&mut self, attempt: Attempt, solution: Solution) -> Option<Step> {
        if self.is_current(&attempt) {
            Some(self.commit(&attempt, solution))
        } else {
            self.start_if_valid(attempt, solution)
        }
    }

    pub(super) fn start_if_valid(
        &mut self,
        attempt: Attempt,
        mut solution: Solution,
    ) -> Option<Step> {
        let claims = self.validate(&self.snapshot, &attempt, &solution, Devices::AsPlanned);
        let Some(claims) =
            claims.filter(|_| self.snapshot.is_within_limit(&solution.workload, &solution.slots()))
        else {
            return self.plan_again(attempt, solution);
        };
        for (placement, claims) in solution.placements.iter_mut().zip(claims) {
            placement.claims = claims;
        }
        Some(self.commit(&attempt, solution))
    }

    fn commit(&mut self, attempt: &Attempt, solution: Solution) -> Step {
        self.queue.finish(attempt.ticket);
        let tenant = self.snapshot.quota().id_of(&attempt.workload.pods[0]);
        self.snapshot.note_wait(tenant, self.now().saturating_sub(attempt.workload.created_at));
        self.wake_overtaken_preemptors(&solution);
        let gang_start = self.note_start(&solution.workload);
        let mut decisions = Vec::new();
        let mut placeholders = Vec::new();
        for Placement { assignment, claims, mut explanation } in solution.placements {
            if assignment.pod.is_expected {
                placeholders.push(assignment);
                continue;
            }
            let pod = assignment.pod.clone();
            self.withdraw_nomination(&pod.uid);
            self.watch_for_overrun(&assignment);
            self.take_place(&assignment);
            self.assign(Resident::new(assignment.clone(), self.now(), false));
            self.snapshot.inventory.plan_claims(&pod.uid, &claims);
            let grants = assignment.devices.iter().flat_map(|(_, allocation)| &allocation.grants);
            explanation.devices = grants.map(Grant::device_name).collect();
            let assignment = Some(assignment);
            decisions.push(Decision {
                pod,
                assignment,
                nominated: None,
                gang_start,
                claims,
                explanation,
            });
        }
        self.set_reservation(&attempt.workload.key, None);
        self.note_expected(&attempt.workload.key, placeholders);
        self.histories.remove(&attempt.workload.key);
        Step::Decided(decisions)
    }

    /// A gang's plan takes long to make, so what still holds of it is kept.
    fn plan_again(&mut self, attempt: Attempt, mut outdated: Solution) -> Option<Step> {
        if attempt.workload.gang.is_none() || attempt.conflicts >= MAX_CONFLICTS {
            return self.drop_outdated_plan(&attempt);
        }
        outdated
            .placements
            .retain(|each| self.is_as_policies_saw_it(&attempt, each.assignment.node));
        let is_one_piece =
            outdated.is_proposed || !self.topology_of(&attempt.workload).rules.is_empty();
        let start = if is_one_piece { Start::Afresh } else { Start::Repair(outdated) };
        let basis = self.snapshot.basis(&self.snapshot.claimant(&attempt.workload));
        Some(self.search(Attempt { basis, conflicts: attempt.conflicts + 1, ..attempt }, start))
    }

    /// Queues the workload again. Its next search lets no other workload in between.
    pub(super) fn drop_outdated_plan(&mut self, attempt: &Attempt) -> Option<Step> {
        self.histories.entry(attempt.workload.key.clone()).or_default().was_outdated = true;
        self.start_over(attempt)
    }

    /// Whether the plan holds once all pods on its nodes have gone that are expected to end. Those
    /// that came during the search count too, or a stream of small pods would outdate every plan.
    fn is_worth_reserving(&self, attempt: &Attempt, solution: &Solution) -> bool {
        let present = &self.snapshot;
        let claimant = present.claimant(&solution.workload);
        let mut rights = Rights::new(present, &solution.workload, &claimant, Strategy::Reserve);
        let nodes =
            BTreeSet::from_iter(solution.placements.iter().map(|each| each.assignment.node));
        let nodes = nodes.into_iter().filter_map(|id| present.inventory.get(id));
        let residents = nodes.flat_map(|on| on.residents.values());
        let newcomers = residents.filter(|each| each.since >= attempt.began_at);
        let ending = newcomers.filter(|each| rights.may_take(present, each));
        let mut state = present.clone();
        for gone in solution.victims.iter().flat_map(|each| each.members.iter()).chain(ending) {
            state.inventory.release(&gone.pod.uid);
        }
        self.validate(&state, attempt, solution, Devices::Any).is_some()
    }

    /// Keeps capacity for a workload until the pods in its way have ended.
    fn reserve(
        &mut self,
        attempt: Attempt,
        solution: &Solution,
        mut diagnosis: Diagnosis,
    ) -> Option<Step> {
        if !self.is_current(&attempt) && !self.is_worth_reserving(&attempt, solution) {
            return self.drop_outdated_plan(&attempt);
        }
        let Some(purpose) = self.snapshot.may_reserve(&solution.workload) else {
            return Some(self.give_up(attempt, diagnosis));
        };
        let reservation = self.hold_for(solution, purpose, &mut diagnosis);
        self.set_reservation(&attempt.workload.key, Some(reservation));
        Some(self.park(attempt, diagnosis))
    }

    /// The reservation for a solution. The diagnosis gets a sentence on what it holds.
    pub(super) fn hold_for(
        &self,
        solution: &Solution,
        purpose: Purpose,
        diagnosis: &mut Diagnosis,
    ) -> Reservation {
        let slots = solution.slots();
        let mut reservation = self.snapshot.reservation_for(&solution.workload, purpose, &slots);
        if self.snapshot.is_within_limit(&solution.workload, &slots) {
            diagnosis.add("Room is held for it.");
        } else {
            // Nodes would stand idle for as long as the tenant's own pods fill its limit.
            reservation.slots.clear();
            diagnosis.add("Quota is held for it.");
        }
        reservation
    }

    /// Parks the workload, and lets go of what was reserved for it.
    pub(super) fn give_up(&mut self, attempt: Attempt, mut diagnosis: Diagnosis) -> Step {
        let key = &attempt.workload.key;
        let reservations = &self.snapshot.reservations;
        if diagnosis.waits_for.departures() && reservations.is_overlaid(key) {
            // It could not reserve its nodes anew, and would lose them for good.
            diagnosis.add("Room is held for it.");
        } else if reservations.purpose_of(key) != Some(Purpose::AbsentMembers) {
            self.set_reservation(key, None);
        }
        self.park(attempt, diagnosis)
    }

    pub(super) fn park(&mut self, attempt: Attempt, mut diagnosis: Diagnosis) -> Step {
        let is_current = self.is_current(&attempt);
        self.explain_moves(&attempt.workload, &mut diagnosis);
        diagnosis.explanation.delayed_by =
            Some(self.snapshot.delay_of(&attempt.workload)).filter(|ms| *ms > 0);
        let Attempt { mut ticket, workload, basis, policy_changes, .. } = attempt;
        let plans_ahead_at = self.next_plan_ahead(&diagnosis);
        let mut waits_for = WaitsFor { plans_ahead_at, ..*diagnosis.waits_for };
        // Such a workload may be slow to try, or be woken often in vain. It must not starve newer ones.
        if diagnosis.is_policy_failure || waits_for.surroundings {
            ticket = self.queue.send_to_back(ticket, self.now());
        }
        if diagnosis.has_exhausted_budget {
            self.histories.entry(workload.key.clone()).or_default().exhausted_budgets += 1;
        }
        let starves_at = self.snapshot.starves_at(&workload);
        waits_for.starves_at =
            Some(starves_at).filter(|at| *at > self.now() && waits_for.departures());

        // An event during the flight would have woken the workload if it had been parked.
        let began = basis.revision.inventory;
        let has_missed_something = (!is_current && self.has_gained(&workload, &waits_for, began))
            || (waits_for.policy && policy_changes != self.policy_changes)
            || (waits_for.surroundings && began != self.inventory().version());
        if has_missed_something && !diagnosis.has_exhausted_budget {
            self.queue.wake(ticket);
        } else {
            // On a busy cluster, a long search always misses something. Others must get their turn.
            if has_missed_something {
                waits_for.retry_by(self.now().saturating_add(REST_AFTER_LONG_SEARCH_MS));
            }
            self.queue.park(ticket, waits_for, basis);
            self.ask_for_move_review();
            if !is_current {
                self.victims_changed();
            }
        }

        let reservation = self.snapshot.reservations.get(&workload.key);
        let slots = reservation.filter(|own| own.terms.purpose == Purpose::Preempting).into_iter();
        let nominated: HashMap<&str, NodeId> =
            slots.flat_map(|own| &own.slots).map(|(pod, node)| (pod.uid.as_str(), *node)).collect();
        let decisions = workload.pods.iter().map(|pod| Decision {
            pod: pod.clone(),
            assignment: None,
            nominated: nominated.get(pod.uid.as_str()).copied(),
            gang_start: None,
            claims: Vec::new(),
            explanation: (*diagnosis.explanation).clone(),
        });
        Step::Decided(decisions.collect())
    }
}
