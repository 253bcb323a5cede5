//! Makes and ends reservations, and offers to others what they no longer keep.

use std::cell::LazyCell;
use std::collections::{BTreeMap, BTreeSet};

use super::Engine;
use crate::NodeId;
use crate::planner::Solution;
use crate::snapshot::{Purpose, Reservation};

fn slots_by_node(reservation: &Reservation) -> BTreeMap<NodeId, usize> {
    let mut counts = BTreeMap::new();
    for (_, node) in &reservation.slots {
        *counts.entry(*node).or_default() += 1;
    }
    counts
}

impl Engine {
    pub(super) fn set_reservation(&mut self, key: &str, new: Option<Reservation>) {
        if self.snapshot.reservations.get(key) == new.as_ref() {
            return;
        }
        let old = self.snapshot.reservations.remove(key);
        if let Some(new) = new {
            let tenant = new.terms.tenant;
            if new.terms.purpose == Purpose::Starving
                && let Some((rival, _)) = self.snapshot.reservations.starving(tenant)
            {
                let rival = rival.clone();
                self.set_reservation(&rival, None);
                // Its reason still says that room is held for it.
                self.queue.wake_if(|parked| parked.workload.key == rival);
            }
            self.fair_order.rank_again(tenant);
            self.snapshot.reservations.insert(key.into(), new);
        }
        if let Some(old) = old {
            self.fair_order.rank_again(old.terms.tenant);
            self.offer_what_was_reserved(key, &old);
        }
    }

    fn offer_what_was_reserved(&mut self, key: &str, old: &Reservation) {
        let successor = self.snapshot.reservations.get(key);
        let successor = successor
            .filter(|new| (new.terms.purpose, &new.demand) == (old.terms.purpose, &old.demand));
        // A later start lets longer pods in.
        let latest = old.terms.starts_at.map(|at| at.max(self.now()));
        let successor = successor.filter(|new| new.terms.starts_at <= latest);
        let has_ended = successor.is_none();
        let kept = successor.map(slots_by_node).unwrap_or_default();
        for (node, count) in slots_by_node(old) {
            if kept.get(&node).is_none_or(|kept| *kept < count) {
                self.snapshot.inventory.touch(node);
                self.offer_node(node);
            }
        }
        if !has_ended {
            return;
        }
        self.reservation_ended();
        // A workload that has waited long enough may now be able to reserve in its place.
        let passes_on = old.terms.purpose == Purpose::Starving || !old.slots.is_empty();
        let snapshot = &self.snapshot;
        self.queue.offer(snapshot.inventory.version(), |parked| {
            let quota = snapshot.quota();
            if parked.waits_for.is_for_a_limit()
                && quota.are_related(quota.id_of(&parked.workload.pods[0]), old.terms.tenant)
            {
                return true;
            }
            passes_on
                && !parked.waits_for.quota
                && parked.waits_for.capacity
                && (parked.waits_for.starves_at.is_none() || snapshot.knows_time_limits())
                && snapshot.reservations.get(&parked.workload.key).is_none()
        });
    }

    /// A workload that outranks a preemptor may take what its victims have freed. It must then find others.
    /// Likewise, one that a policy has put first may take room that was held for the next.
    pub(super) fn wake_overtaken_preemptors(&mut self, solution: &Solution) {
        let (reservations, slots) = (&self.snapshot.reservations, solution.slots());
        let claimant = LazyCell::new(|| self.snapshot.claimant_on(&solution.workload, &slots));
        let owners = slots.iter().flat_map(|each| reservations.owners_on(each.node));
        let overtaken = owners.filter(|key| {
            reservations.get(key).is_some_and(|own| {
                (own.terms.purpose == Purpose::Preempting && !own.terms.keep_out(&claimant))
                    || own.terms.is_behind(&claimant)
            })
        });
        let overtaken =
            BTreeSet::from_iter(overtaken.filter(|key| **key != solution.workload.key).cloned());
        if !overtaken.is_empty() {
            self.queue.wake_if(|parked| overtaken.contains(&parked.workload.key));
        }
    }

    /// After the order by past use has changed.
    pub(super) fn reconsider_whom_holds_keep_out(&mut self) {
        let snapshot = &mut self.snapshot;
        snapshot.reservations.note_overuse(snapshot.inventory.quota());
        for node in Vec::from_iter(snapshot.reservations.nodes()) {
            self.snapshot.inventory.touch(node);
            self.offer_node(node);
        }
        self.offer_quota(None);
    }

    /// After a node has changed or gone, those who have reserved it choose anew.
    pub(super) fn reconsider_reservations_on(&mut self, node: NodeId) {
        for key in BTreeSet::from_iter(self.snapshot.reservations.owners_on(node).cloned()) {
            // Its id may be given to another node.
            if self.inventory().get(node).is_none() {
                self.set_reservation(&key, None);
            }
            self.queue
                .wake_if(|parked| parked.workload.key == key && parked.waits_for.departures());
            if self.gangs.runs.contains_key(&key) {
                self.gangs.changed.insert(key);
            }
        }
    }
}
