//! Which running pods may be moved, and for whom a place is kept after a move.

use super::{CRITICAL_PRIORITY, Claimant, Coverage, Resident, Snapshot};
use crate::workload::Workload;
use crate::{Pod, stable_hash};

/// A pod that a move has placed stays where it is for this long, so that moves never go in a circle.
pub(crate) const REST_AFTER_A_MOVE_MS: u64 = 3_600_000;

/// What a pod has in common with its replacement, and with the other members of its gang.
pub(crate) fn kin_of(pod: &Pod) -> u64 {
    let name = pod.gang.as_ref().map_or(&pod.workload, |gang| &gang.name);
    stable_hash(stable_hash(0, &pod.namespace), name)
}

impl Snapshot {
    /// Whether all that is free, added up, would be enough for the workload.
    pub fn has_scattered_room_for(&self, workload: &Workload) -> bool {
        let (capacity, used) = (self.quota().capacity(), &self.quota().cluster().used);
        capacity.first_passed(used, &workload.demand).is_none()
    }

    /// Whether the pod may be moved for the claimant, if its disruption budget has an eviction left.
    pub fn may_move(&self, resident: &Resident, claimant: &Claimant) -> bool {
        let pod = &resident.pod;
        // Its devices would stay allocated, or its gang would have to start again.
        let is_tied = pod.gang.is_some() || pod.device_needs.is_some() || pod.held.is_some();
        if !pod.is_movable || is_tied || pod.is_foreign || pod.is_daemon() {
            return false;
        }
        let priority = self.quota().effective_priority(pod, pod.priority);
        let outranks = priority >= CRITICAL_PRIORITY
            || (resident.tenant == claimant.tenant && priority > claimant.priority);
        let ripe_at = resident.since.saturating_add(self.settings.min_run_ms);
        // Another team's plugin must not be able to slow the claimant.
        let needs_a_strangers_plugin = pod.namespace != claimant.pod.namespace
            && self.hooks.with_own_placement.contains(&pod.namespace);
        resident.is_bound
            && !outranks
            && !needs_a_strangers_plugin
            && !self.is_leaving(resident)
            && ripe_at.max(resident.spared_until) <= self.now
            && !self.has_just_moved(resident)
            && !matches!(self.budgets.coverage_of(pod), Coverage::Ambiguous(_))
    }

    fn has_just_moved(&self, resident: &Resident) -> bool {
        self.recent_moves.get(&kin_of(&resident.pod)).is_some_and(|moves| {
            // Kubernetes gives the time of a binding in whole seconds.
            resident.since >= moves.start / 1000 * 1000 && self.now < moves.end
        })
    }
}
