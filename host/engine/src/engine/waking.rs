//! Which parked workloads an event could help. One that it cannot help is not searched again.

use serde::{Deserialize, Serialize};

use super::Engine;
use crate::constraints::{Host, NodeRules};
use crate::diagnosis::{Protection, WaitsFor};
use crate::planner::{Rights, Strategy, evicting};
use crate::queue::Parked;
use crate::snapshot::Claimant;
use crate::workload::Workload;
use crate::{NodeId, Pod, Preemption, TenantId, Timestamp, Version};

/// Selectors are a team's code. Past this many nodes, a planner runs them without the lock.
const MAX_DEVICE_SEARCHES: usize = 8;
const BETWEEN_REVIEWS_MS: u64 = 1000;
/// Each workload that a review sends on a search may look at every pod.
const REST_FOR_EACH_SEARCH_MS: u64 = 20;

/// When parked workloads next see whether they have new victims.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub(super) struct VictimReviews {
    is_needed: bool,
    last_at: Option<Timestamp>,
    /// How many searches the last one has led to.
    pub searches: u64,
}

impl VictimReviews {
    pub fn next(&self) -> Option<Timestamp> {
        let rest = BETWEEN_REVIEWS_MS.max(REST_FOR_EACH_SEARCH_MS * self.searches);
        self.is_needed.then(|| self.last_at.map_or(0, |at| at.saturating_add(rest)))
    }
}

impl Engine {
    /// Retries the pods that a policy held back.
    pub fn policies_changed(&mut self) {
        self.policy_changes += 1;
        self.queue.wake_if(|parked| parked.waits_for.policy);
    }

    pub(super) fn wake_for_surroundings(&mut self, is_helped: impl Fn(&Pod) -> bool) {
        self.queue.wake_watchful(|workload| {
            workload.pods.iter().chain(workload.shapes()).any(|pod| is_helped(pod))
        });
    }

    /// Tells of a node that has just appeared, changed or gained free capacity.
    pub(super) fn offer_node(&mut self, node: NodeId) {
        let inventory = &self.snapshot.inventory;
        let rules = NodeRules::for_anybody(inventory);
        let snapshot = &self.snapshot;
        self.queue.offer(inventory.version() - 1, |Parked { workload, waits_for, .. }| {
            // Any end can bring a start forward, even one that frees too little by itself.
            waits_for.capacity
                && (workload.shapes().any(|pod| rules.allow_by_counts(pod, node))
                    || snapshot.may_plan_ahead(workload))
        });
        self.gangs.changed.extend(self.gangs.short_of_capacity.iter().cloned());
        self.victims_changed();
    }

    /// Tells that this tenant uses less, or with `None` that any may have more room.
    pub(super) fn offer_quota(&mut self, tenant: Option<TenantId>) {
        let (version, quota) = (self.snapshot.inventory.version(), self.snapshot.quota());
        self.queue.offer(version, |Parked { workload, waits_for, .. }| {
            waits_for.is_for_a_limit()
                && tenant.is_none_or(|own| quota.are_related(own, quota.id_of(&workload.pods[0])))
        });
    }

    /// Whether what the workload lacked may be there now, on a node that changed after `since`.
    pub(super) fn has_gained(
        &self,
        workload: &Workload,
        waits_for: &WaitsFor,
        since: Version,
    ) -> bool {
        if waits_for.quota
            && (workload.has_unlike_stand_ins() || self.snapshot.is_within_limit(workload, &[]))
        {
            return true;
        }
        if !waits_for.flavors.is_empty() {
            let short = self.snapshot.short_flavors(workload);
            let is_as_short = |(key, room): &(String, u128)| {
                short.iter().any(|(bound, _)| bound.key == key && bound.remaining() <= *room)
            };
            if !waits_for.flavors.iter().all(is_as_short) {
                return true;
            }
        }
        let claimant = self.snapshot.claimant(workload);
        // Others may have taken the quota that its victims freed. It must then not go on holding any.
        if waits_for.is_for_a_limit() && claimant.is_preempting() && !self.awaits_victims(&claimant)
        {
            return true;
        }
        let rules = NodeRules::new(&self.snapshot, &claimant);
        let mut device_searches = 0;
        let mut may_fit = |pod: &Pod, id| {
            if pod.device_needs.is_some() && rules.allow_by_counts(pod, id) {
                device_searches += 1;
            }
            device_searches > MAX_DEVICE_SEARCHES || rules.allow(pod, id)
        };
        let mut changed = self.inventory().changes_since(since);
        waits_for.capacity
            && changed.any(|(id, _)| workload.shapes().any(|pod| may_fit(pod, id)))
            && self.may_have_enough_places(workload, &claimant, &rules)
    }

    /// For a gang of like pods, a count spares most searches. It reads each node once, as a filter does.
    fn may_have_enough_places(
        &self,
        workload: &Workload,
        claimant: &Claimant,
        rules: &NodeRules,
    ) -> bool {
        let (pod, needed) = (&workload.pods[0], workload.size());
        let is_simple = workload.shapes().count() == 1 && pod.device_needs.is_none();
        if self.settings.updates_reasons || needed == 1 || !is_simple || claimant.is_preempting() {
            return true;
        }
        let mut places = 0;
        self.inventory().nodes().any(|(id, on)| {
            places += rules.copies(pod, Host { id, node: &on.node, load: &on.load }) as usize;
            places >= needed
        })
    }

    fn awaits_victims(&self, claimant: &Claimant) -> bool {
        let inventory = self.inventory();
        let mut departing =
            inventory.pod_indexes().departing().filter_map(|uid| inventory.resident(uid));
        departing.any(|each| {
            each.evicted_at.is_some() && inventory.quota().are_related(claimant.tenant, each.tenant)
        })
    }

    pub(super) fn note_lapse(&mut self, protection: Protection) {
        self.snapshot.lapses.note(protection);
        self.victims_changed();
    }

    pub(super) fn reservation_ended(&mut self) {
        self.snapshot.lapses.note(Protection::Reservation);
        self.victim_reviews.is_needed |= self.queue.highest_parked_priority().is_some();
    }

    /// Preemption may now work for a workload for which it did not.
    pub(super) fn victims_changed(&mut self) {
        self.note_change_for_moves();
        let Some(highest) = self.queue.highest_parked_priority() else { return };
        let quota = self.snapshot.quota();
        self.victim_reviews.is_needed |= self.settings.preemption != Preemption::Off
            && (quota.has_pod_below(highest) || quota.tree().has_guarantees);
    }

    pub(super) fn start_victim_review_if_due(&mut self) {
        let snapshot = &self.snapshot;
        if self.victim_reviews.next().is_some_and(|due| due <= snapshot.now) {
            self.victim_reviews =
                VictimReviews { is_needed: false, last_at: Some(snapshot.now), searches: 0 };
            self.queue.put_up_for_review(|parked| {
                parked.waits_for.protections.contains(&Protection::Reservation)
                    || (parked.waits_for.departures()
                        && !evicting(snapshot, &parked.workload).is_empty())
            });
        }
    }

    /// Whether a search could find victims that the last one did not.
    pub(super) fn may_have_new_victims(
        &self,
        Parked { workload, waits_for, basis, .. }: &Parked,
    ) -> bool {
        let snapshot = &self.snapshot;
        if snapshot.lapses.differ_from(&basis.revision.lapses, &waits_for.protections) {
            return true;
        }
        let claimant = snapshot.claimant(workload);
        if claimant.is_preempting() {
            return false;
        }
        let Some(strategy) = evicting(snapshot, workload).pop() else { return false };
        let depends_on_own_use =
            waits_for.quota || strategy == Strategy::Exchange || snapshot.has_flavors(&claimant);
        // A lower guarantor has a higher id, and can reclaim from more tenants.
        if claimant.guarantor() > basis.guarantor
            || (depends_on_own_use
                && snapshot.basis(&claimant).tenant_changes != basis.tenant_changes)
        {
            return true;
        }
        let rules = NodeRules::new(snapshot, &claimant);
        let mut rights = Rights::new(snapshot, workload, &claimant, strategy);
        snapshot.inventory.changes_since(basis.revision.inventory).any(|(id, _)| {
            workload.shapes().any(|pod| rights.could_clear(snapshot, &rules, pod, id))
        })
    }
}
