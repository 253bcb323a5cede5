//! Applies a plan for a later time: holds the room, and evicts what has overrun in its way.

use std::collections::BTreeSet;

use super::attempt::Attempt;
use super::{Engine, Step};
use crate::diagnosis::Diagnosis;
use crate::planner::TimedPlan;
use crate::snapshot::{Purpose, Resident};
use crate::{Assignment, Cause, Eviction, Timestamp};

/// Planning ahead looks at every pod, so between two plans a workload rests 1 ms for this many pods and holds.
const PODS_FOR_A_MS_OF_REST: usize = 100;
/// The rest after a plan that found no time.
const REST_WITHOUT_A_START_MS: u64 = 60_000;

impl Engine {
    pub(super) fn reserve_for_later(
        &mut self,
        attempt: Attempt,
        plan: TimedPlan,
        mut diagnosis: Diagnosis,
    ) -> Option<Step> {
        if !self.is_current(&attempt) && !self.still_holds(&attempt, &plan) {
            return self.drop_outdated_plan(&attempt);
        }
        let TimedPlan { solution, starts_at, overrunning, check_at } = plan;
        if !self.snapshot.may_plan_ahead(&solution.workload) {
            return Some(self.give_up(attempt, diagnosis));
        }
        let mut reservation = self.hold_for(&solution, Purpose::Starving, &mut diagnosis);
        reservation.terms.starts_at = Some(starts_at);
        self.set_reservation(&attempt.workload.key, Some(reservation));
        // What has come free during the search may make an eviction needless.
        let began = attempt.basis.revision.inventory;
        if !overrunning.is_empty()
            && !self.has_gained(&attempt.workload, &diagnosis.waits_for, began)
        {
            self.evict_overrunning(&overrunning, "room is held for a waiting workload");
        }
        diagnosis.explanation.held_from = Some(starts_at);
        diagnosis.waits_for.retry_by(check_at);
        Some(self.park(attempt, diagnosis))
    }

    /// Whether its nodes are as they were, and all that has come to them since will end in time.
    fn still_holds(&self, attempt: &Attempt, plan: &TimedPlan) -> bool {
        let ends_in_time = |each: &Resident| {
            self.snapshot.expected_end(each).is_some_and(|end| end <= plan.starts_at)
        };
        plan.solution.slots().iter().all(|slot| {
            let on = self.inventory().get(slot.node).into_iter();
            let mut newcomers = on
                .flat_map(|on| on.residents.values())
                .filter(|each| each.since >= attempt.began_at);
            // A pod that always finds newcomers must get some hold, which its next plan corrects.
            self.is_as_policies_saw_it(attempt, slot.node)
                && (attempt.conflicts > 0 || newcomers.all(ends_in_time))
        })
    }

    /// Their gangs' other members go too if they have overrun, or were only bound a little later.
    pub(super) fn evict_overrunning(&mut self, uids: &[String], why: &str) {
        let inventory = self.inventory();
        let in_the_way = uids.iter().filter_map(|uid| inventory.resident(uid));
        let gangs = BTreeSet::from_iter(in_the_way.filter_map(|each| each.gang.as_ref()));
        let fellows = gangs.into_iter().flat_map(|gang| inventory.pod_indexes().members_of(gang));
        let all = BTreeSet::from_iter(uids.iter().chain(fellows.map(|each| &each.pod.uid)));
        let soon = self.now().saturating_add(self.settings.gang_timeout_ms);
        let is_due =
            |each: &&Resident| self.snapshot.overruns_at(each).is_some_and(|at| at <= soon);
        let eviction = |each: &Resident| Eviction {
            pod: each.pod.clone(),
            cause: Cause::TimeLimit,
            message: format!("it has run past its time limit, and {why}"),
        };
        let batch = all
            .into_iter()
            .filter_map(|uid| inventory.resident(uid))
            .filter(is_due)
            .map(eviction)
            .collect();
        self.evict(batch);
    }

    /// A pod that starts on a held node may have to be evicted a grace period before the hold starts.
    pub(super) fn watch_for_overrun(&mut self, Assignment { pod, node, .. }: &Assignment) {
        let (reservations, grace) = (&self.snapshot.reservations, self.snapshot.grace_of(pod));
        for held in reservations.owners_on(*node).filter_map(|key| reservations.get(key)) {
            if let Some((start, ticket)) =
                held.terms.starts_at.zip(self.queue.ticket_of(&held.pod.uid))
                && start.saturating_sub(grace) > self.snapshot.now
            {
                self.queue.retry_by(ticket, start - grace);
            }
        }
    }

    /// From when freed capacity is reason enough for a parked workload to plan ahead again.
    pub(super) fn next_plan_ahead(&self, diagnosis: &Diagnosis) -> Timestamp {
        let holds = self.snapshot.reservations.timed_count().max(1);
        let rest = (holds * self.inventory().pod_count() / PODS_FOR_A_MS_OF_REST) as u64;
        let least = if diagnosis.has_no_known_start { REST_WITHOUT_A_START_MS } else { 0 };
        self.now().saturating_add(rest.max(least))
    }
}
