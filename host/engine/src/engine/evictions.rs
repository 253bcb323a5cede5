//! Applies a plan that has victims, and keeps track of the evictions that are under way.

use std::collections::HashSet;
use std::sync::Arc;

use super::attempt::Attempt;
use super::{Engine, Step};
use crate::amounts::written;
use crate::diagnosis::{Diagnosis, Protection};
use crate::planner::{
    Devices, EvictionReason, Extent, Rights, Solution, Strategy, Victim, evicting,
};
use crate::settings::OVERDUE_MS;
use crate::snapshot::Purpose;
use crate::workload::Workload;
use crate::{Cause, Eviction, Preemption, Timestamp};

impl Engine {
    /// What the back end is to evict. Each list stands or falls together.
    pub fn take_evictions(&mut self) -> Vec<Vec<Eviction>> {
        std::mem::take(&mut self.evictions)
    }

    /// Says that a pod was not evicted after all. Others are looked for until the given time.
    pub fn spare(&mut self, uid: &str, until: Timestamp) {
        if self.inventory().resident(uid).is_none_or(|own| own.evicted_at.is_none()) {
            return;
        }
        self.snapshot.inventory.update(uid, |resident| {
            resident.evicted_at = None;
            resident.spared_until = until;
        });
        self.recount_for_budgets(uid);
        self.gangs.touch(uid);
        self.call_off_move_of(uid);
        if let Some(node) = self.inventory().resident(uid).map(|own| own.node) {
            self.check_bookings_on(node);
        }
        self.note_lapse(Protection::Spared);
    }

    pub(super) fn evict(&mut self, batch: Vec<Eviction>) {
        if batch.is_empty() {
            return;
        }
        let now = self.now();
        for Eviction { pod, .. } in &batch {
            self.snapshot.inventory.update(&pod.uid, |resident| resident.evicted_at = Some(now));
            self.recount_for_budgets(&pod.uid);
            self.gangs.touch(&pod.uid);
        }
        self.snapshot.eviction_batches += 1;
        self.evictions.push(batch);
    }

    pub(super) fn preempt(
        &mut self,
        attempt: Attempt,
        strategy: Strategy,
        mut solution: Solution,
        mut diagnosis: Diagnosis,
    ) -> Option<Step> {
        if !evicting(&self.snapshot, &solution.workload).contains(&strategy) {
            return self.start_over(&attempt);
        }
        if !self.is_current(&attempt) {
            let Some(victims) = self.present_victims(&attempt, strategy, &solution) else {
                return self.drop_outdated_plan(&attempt);
            };
            solution.victims = victims;
        }
        let (leaving, staying): (Vec<&Victim>, Vec<&Victim>) =
            solution.victims.iter().partition(|victim| victim.reason == EvictionReason::Leaving);
        let batch = self.evictions_of(&staying, strategy, &solution);
        let is_reclaim = staying.iter().all(|victim| victim.reason == EvictionReason::Reclaim);
        let (count, now) = (batch.len(), self.now());
        let cap = self.settings.max_evictions_a_minute;

        if self.settings.preemption == Preemption::Report && count > 0 {
            diagnosis.add(&format!("Preemption would evict {count} pod(s), but only reports."));
            self.report_once(&attempt.workload, batch);
        } else if let Some(until) =
            self.snapshot.eviction_cap.blocks_until(count, is_reclaim, cap, now)
        {
            diagnosis.wait_for_cap(until);
        } else {
            let leaving = leaving.iter().flat_map(|victim| victim.members.iter());
            let overdue_at = leaving.filter_map(|each| self.snapshot.overdue_at(each)).min();
            Arc::make_mut(&mut self.snapshot.eviction_cap).count(count, is_reclaim, now);
            self.evict(batch);
            let reservation = self.snapshot.reservation_for(
                &solution.workload,
                Purpose::Preempting,
                &solution.slots(),
            );
            self.set_reservation(&attempt.workload.key, Some(reservation));
            diagnosis.add("It waits for preempted pods to leave.");
            diagnosis.waits_for.time = Some(overdue_at.unwrap_or(now + OVERDUE_MS));
            diagnosis.waits_for.protections = [Protection::Spared].into();
            return Some(self.park(attempt, diagnosis));
        }
        // Victims were found, so only waiting is left to try.
        Some(self.search_after(attempt, Strategy::Exchange, diagnosis))
    }

    /// A plan's victims as they are now, if all may still go and that still lets the workload start.
    fn present_victims(
        &self,
        attempt: &Attempt,
        strategy: Strategy,
        solution: &Solution,
    ) -> Option<Vec<Victim>> {
        let workload = &solution.workload;
        let planned = solution.victims.iter().flat_map(|victim| victim.members.iter());
        let planned: HashSet<&str> = planned.map(|each| each.pod.uid.as_str()).collect();
        let mut state = self.snapshot.clone();
        let slots = solution.slots();
        let claimant = state.claimant_on(workload, &slots);
        let mut rights = Rights::new(&state, workload, &claimant, strategy);
        let mut victims = Vec::new();
        for old in &solution.victims {
            for member in old.members.iter() {
                let Some(resident) = state.inventory.resident(&member.pod.uid) else { continue };
                let mut victim =
                    rights.victim_for(&state, resident, old.extent == Extent::WholeGang)?;
                victim.short.clone_from(&old.short);
                let is_planned = victim.members.iter().all(|each| planned.contains(&*each.pod.uid));
                if !is_planned || !rights.allow(&state, [&victim]) {
                    return None;
                }
                rights.evict(&mut state, &victim);
                victims.push(victim);
            }
        }
        let excess = state.exceeded_bounds(strategy, workload, &claimant, &slots, &[]);
        self.validate(&state, attempt, solution, Devices::Any)?;
        excess.is_empty().then_some(victims)
    }

    fn evictions_of(
        &self,
        victims: &[&Victim],
        strategy: Strategy,
        plan: &Solution,
    ) -> Vec<Eviction> {
        let claimant = self.snapshot.claimant_on(&plan.workload, &plan.slots());
        let guarantor = claimant.guarantor().filter(|_| strategy != Strategy::Exchange);
        let guarantor = self.snapshot.quota().tree().branch(guarantor.unwrap_or(claimant.tenant));
        let is_report = self.settings.preemption == Preemption::Report;
        let cause = if is_report { Cause::WouldPreempt } else { Cause::Preempted };
        let mut batch = Vec::new();
        for victim in victims {
            let message = self.message_for(victim, &plan.workload, &guarantor.tenant.name);
            let pods = victim.members.iter().map(|each| each.pod.clone());
            batch.extend(pods.map(|pod| Eviction { pod, cause, message: message.clone() }));
        }
        batch
    }

    /// Another tenant learns the tenant whose guarantee it is, and no pod's name.
    fn message_for(&self, victim: &Victim, preemptor: &Workload, tenant: &str) -> String {
        let (pod, namespace) = (&preemptor.pods[0], preemptor.namespace());
        let amount =
            |name: &String| format!("{} {name}", written(name, preemptor.demand.get(name)));
        let amounts = Vec::from_iter(victim.short.iter().map(amount)).join(" and ");
        let needs =
            if amounts.is_empty() { String::new() } else { format!("; it needs {amounts}") };
        if victim.is_own() {
            let name = if pod.gang.is_some() && preemptor.pods.len() > 1 {
                format!("gang {namespace}/{}", pod.shown_group())
            } else {
                format!("{namespace}/{}", pod.name)
            };
            format!("for {name}, which has a higher priority{needs}")
        } else if victim.reason == EvictionReason::Reclaim {
            format!("to restore the guarantee of tenant {tenant}{needs}")
        } else {
            "for a pod that the cluster needs".into()
        }
    }

    fn report_once(&mut self, preemptor: &Workload, batch: Vec<Eviction>) {
        let uids = Vec::from_iter(batch.iter().map(|each| each.pod.uid.clone()));
        let history = self.histories.entry(preemptor.key.clone()).or_default();
        if history.reported_victims != uids {
            history.reported_victims = uids;
            self.evictions.push(batch);
        }
    }
}
