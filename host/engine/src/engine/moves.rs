//! Carries out a plan to move pods, and keeps each pod's new place until its replacement has come.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Engine;
use super::attempt::Attempt;
use crate::planner::{Devices, MovePlan, PodMove, recheck};
use crate::snapshot::{Purpose, REST_AFTER_A_MOVE_MS, Resident, kin_of};
use crate::workload::Workload;
use crate::{Assignment, Cause, Eviction, GpuSet, NodeId, Pod, Timestamp};

/// Room on a node, for a pod or for its replacement. A back end stores these, so that they outlast a failover.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct HeldPlace {
    pub pod: Arc<Pod>,
    pub node: String,
    /// The uid of the first pod of the workload that the moves are for.
    pub made_for: String,
    /// Whether `pod` is one that is evicted, and not one that waits.
    pub is_moved: bool,
    pub since: Timestamp,
    pub until: Timestamp,
}

fn key_of_place(uid: &str) -> String {
    format!("move/{uid}")
}

impl Engine {
    pub fn held_places(&self) -> impl Iterator<Item = &HeldPlace> {
        self.held_places.values()
    }

    /// Replaces them all.
    pub fn set_held_places(&mut self, places: Vec<HeldPlace>) {
        self.release_places(|_| true);
        places.into_iter().for_each(|place| self.hold_place(place));
    }

    fn hold_place(&mut self, place: HeldPlace) {
        let rests_until = place.until.saturating_add(REST_AFTER_A_MOVE_MS);
        let moves = self.snapshot.recent_moves.entry(kin_of(&place.pod));
        moves.or_insert(place.since..rests_until).end = rests_until;
        let Some(node) = self.inventory().id_of(&place.node) else { return };
        let slot = Assignment::new(place.pod.clone(), node, GpuSet::default());
        let alone = Workload::lone(place.pod.clone());
        let reservation = self.snapshot.reservation_for(&alone, Purpose::Moving, &[&slot]);
        self.set_reservation(&key_of_place(&place.pod.uid), Some(reservation));
        self.held_places.insert(place.pod.uid.clone(), place);
    }

    fn release_places(&mut self, is_over: impl Fn(&HeldPlace) -> bool) {
        let over = self.held_places.extract_if(.., |_, place| is_over(place));
        for (uid, _) in Vec::from_iter(over) {
            self.set_reservation(&key_of_place(&uid), None);
        }
    }

    pub(super) fn next_place_to_expire(&self) -> Option<Timestamp> {
        self.held_places().map(|place| place.until).min()
    }

    pub(super) fn release_expired_places(&mut self) {
        let now = self.now();
        self.release_places(|place| place.until <= now);
    }

    /// For a pod that has just been placed. It uses up its own place, or one that it has taken, or that of a pod which it replaces.
    pub(super) fn take_place(&mut self, Assignment { pod, node, .. }: &Assignment) {
        let of_kin = self.held_places().filter(|place| kin_of(&place.pod) == kin_of(pod));
        let is_here = |place: &HeldPlace| self.inventory().id_of(&place.node) == Some(*node);
        // Kubernetes gives the time of a pod's creation in whole seconds.
        let may_replace =
            |place: &HeldPlace| place.is_moved && pod.created_at >= place.since / 1000 * 1000;
        let of_kin =
            of_kin.filter(|place| is_here(place) || place.pod.uid == pod.uid || may_replace(place));
        let taken = of_kin.max_by_key(|place| (is_here(place), place.pod.uid == pod.uid));
        if let Some(uid) = taken.map(|place| place.pod.uid.clone()) {
            self.release_places(|place| place.pod.uid == uid);
        }
    }

    /// For a pod that is gone. If it was waiting, nothing is to come in its place.
    pub(super) fn release_place_of(&mut self, uid: &str) {
        self.release_places(|place| !place.is_moved && place.pod.uid == uid);
    }

    /// For a pod that was not evicted after all, so that its workload gets no room.
    pub(super) fn call_off_move_of(&mut self, uid: &str) {
        if let Some(made_for) = self.held_places.get(uid).map(|place| place.made_for.clone()) {
            self.release_places(|place| {
                place.pod.uid == uid || (!place.is_moved && place.made_for == made_for)
            });
        }
    }

    pub(super) fn awaits_moves(&self, workload: &Workload) -> bool {
        self.held_places.get(&workload.pods[0].uid).is_some_and(|place| !place.is_moved)
    }

    /// Returns whether it could.
    pub(super) fn make_moves(&mut self, attempt: &Attempt, plan: &MovePlan) -> bool {
        let (count, now) = (plan.moves.len(), self.now());
        let cap = self.settings.max_evictions_a_minute;
        if self.snapshot.eviction_cap.blocks_until(count, false, cap, now).is_some()
            || !self.moves_still_hold(attempt, plan)
        {
            self.review_moves_again(&attempt.workload);
            return false;
        }
        Arc::make_mut(&mut self.snapshot.eviction_cap).count(count, false, now);
        self.snapshot.recent_moves.retain(|_, moves| now < moves.end);
        self.set_reservation(&attempt.workload.key, None);
        for place in self.places_for(&attempt.workload, plan) {
            self.hold_place(place);
        }
        let eviction = |PodMove { from, to }: &PodMove| Eviction {
            pod: from.pod.clone(),
            cause: Cause::Moved,
            message: format!("to {}, to make room for a waiting workload", self.name_of(to.node)),
        };
        self.evict(plan.moves.iter().map(eviction).collect());
        self.note_consolidation(&attempt.workload);
        true
    }

    fn moves_still_hold(&self, attempt: &Attempt, MovePlan { moves, solution }: &MovePlan) -> bool {
        let present = &self.snapshot;
        let claimant = present.claimant(&solution.workload);
        let as_it_is = |each: &PodMove| {
            let resident = present.inventory.resident(&each.from.pod.uid)?;
            let is_unchanged = resident.node == each.from.node
                && self.is_as_policies_saw_it(attempt, each.to.node);
            (is_unchanged && present.may_move(resident, &claimant)).then_some(resident)
        };
        let Some(movers) = moves.iter().map(as_it_is).collect::<Option<Vec<&Resident>>>() else {
            return false;
        };
        let mut state = present.before_moves(&attempt.workload).at(present.now, &movers);
        for PodMove { to, .. } in moves {
            let own = state.claimant_under(&Workload::lone(to.pod.clone()), None);
            if recheck(&state, &own, &[to], Devices::Any).contains(&None) {
                return false;
            }
            state.begin(to.clone());
        }
        present.budgets_allow(movers.into_iter())
            && state.is_within_limit(&solution.workload, &solution.slots())
            && self.validate(&state, attempt, solution, Devices::Any).is_some()
    }

    fn places_for(&self, workload: &Workload, plan: &MovePlan) -> Vec<HeldPlace> {
        let graces = plan.moves.iter().map(|each| self.snapshot.grace_of(&each.from.pod));
        let patience =
            graces.max().unwrap_or(0).saturating_add(self.settings.replacement_timeout_ms);
        let place = |Assignment { pod, node, .. }: &Assignment, is_moved: bool| HeldPlace {
            pod: pod.clone(),
            node: self.name_of(*node).to_owned(),
            made_for: workload.pods[0].uid.clone(),
            is_moved,
            since: self.now(),
            until: self.now().saturating_add(patience),
        };
        let moved = plan.moves.iter().map(|each| place(&each.to, true));
        moved.chain(plan.solution.slots().into_iter().map(|each| place(each, false))).collect()
    }

    /// One line for each move. It names only the pods of the workload's own namespace.
    pub(super) fn describe_moves(&self, workload: &Workload, moves: &[PodMove]) -> Vec<String> {
        let line = |PodMove { from, to }: &PodMove| {
            let is_own = from.pod.namespace == workload.namespace();
            let name = if is_own { &from.pod.name } else { "a pod of another namespace" };
            format!("{name} from {} to {}", self.name_of(from.node), self.name_of(to.node))
        };
        moves.iter().map(line).collect()
    }

    fn name_of(&self, node: NodeId) -> &str {
        self.inventory().get(node).map_or("", |on| &on.node.name)
    }
}
