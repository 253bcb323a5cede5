//! Takes bookings in, clears their nodes by their start, and offers the nodes again at their end.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::Engine;
use crate::snapshot::{Bookings, Window, kin_of};
use crate::{Booking, Cause, Eviction, NodeId, Preemption, Resident, Timestamp, stable_hash};

/// How often it looks whether a disruption budget has come to let a pod go.
const BUDGET_RECHECK_MS: u64 = 10_000;

/// What a pod has in common with its replacement on the same node, under the same booking.
fn key_of_return(window: &Window, resident: &Resident) -> u64 {
    stable_hash(kin_of(&resident.pod) ^ window.start ^ u64::from(resident.node), &window.name)
}

impl Engine {
    pub fn bookings(&self) -> &[Booking] {
        &self.snapshot.bookings.all
    }

    /// Replaces them all.
    pub fn set_bookings(&mut self, all: Vec<Booking>) {
        let now = self.now();
        self.booking_evictions.retain(|_, until_its_end| now < until_its_end.end);
        let new = Arc::new(Bookings::new(all, self.inventory()));
        let old = std::mem::replace(&mut self.snapshot.bookings, new.clone());
        self.booking_checks = new.nodes().map(|node| (0, node)).collect();
        for node in BTreeSet::from_iter(old.nodes().chain(new.nodes())) {
            self.offer_booked_node(node);
            self.reconsider_reservations_on(node);
        }
    }

    /// For when ids have changed.
    pub(super) fn renumber_bookings(&mut self) {
        if !self.bookings().is_empty() {
            self.set_bookings(self.bookings().to_vec());
        }
    }

    fn offer_booked_node(&mut self, node: NodeId) {
        if self.inventory().get(node).is_some() {
            self.snapshot.inventory.touch(node);
            self.offer_node(node);
        }
    }

    /// How many pods could still be on the node, against the booking, when it has started.
    pub fn pods_in_the_way(&self, booking: &Booking, node: NodeId, now: Timestamp) -> usize {
        let window = booking.window(self.inventory());
        let is_in_time = |time: Timestamp| time <= window.start.max(now);
        let stays = |each: &&Resident| {
            !self.eviction_for(&window, each).is_some_and(is_in_time)
                && !self.snapshot.expected_end(each).is_some_and(is_in_time)
                && !self.snapshot.is_leaving(each)
        };
        self.strangers_on(node, &window).filter(stays).count()
    }

    fn strangers_on(&self, node: NodeId, window: &Window) -> impl Iterator<Item = &Resident> {
        let all = self.inventory().get(node).into_iter().flat_map(|on| on.residents.values());
        all.filter(|each| {
            !window.tenants.contains(&each.tenant)
                && !each.pod.is_daemon()
                && each.pod.held_slot.is_none()
        })
    }

    /// When a pod is to be evicted for a booking. `None` if it never is.
    fn eviction_for(&self, window: &Window, resident: &Resident) -> Option<Timestamp> {
        let (snapshot, pod) = (&self.snapshot, &resident.pod);
        // It names its node, or tolerates the taint, and so would only come back again.
        let earlier = self.booking_evictions.get(&key_of_return(window, resident));
        if earlier.is_some_and(|own| resident.since >= own.start / 1000 * 1000) {
            return None;
        }
        let may_be_evicted = window.evicts
            && self.settings.preemption == Preemption::On
            && resident.is_bound
            && !snapshot.is_leaving(resident)
            && !snapshot.is_never_a_victim(pod)
            && snapshot.budgets_allow([resident].into_iter());
        if may_be_evicted {
            return Some(
                window.start.saturating_sub(snapshot.grace_of(pod)).max(resident.spared_until),
            );
        }
        snapshot.eviction_due(resident, window.start).filter(|_| self.settings.backfills)
    }

    /// For a node on which a pod may have come to be in a booking's way.
    pub(super) fn check_bookings_on(&mut self, node: NodeId) {
        if !self.snapshot.bookings.on(node).is_empty() {
            self.booking_checks.insert((0, node));
        }
    }

    pub(super) fn keep_bookings(&mut self) {
        let (now, mut due) = (self.now(), BTreeSet::new());
        while let Some(&(at, node)) = self.booking_checks.first()
            && at <= now
        {
            self.booking_checks.pop_first();
            due.insert(node);
        }
        for node in due {
            for window in self.snapshot.bookings.on(node).to_vec() {
                if window.end <= now {
                    self.offer_booked_node(node);
                } else {
                    let next = self.clear_for(&window, node);
                    self.booking_checks.insert((next.min(window.end), node));
                }
            }
        }
    }

    /// Evicts the pods whose time has come, and returns when the next one's comes.
    fn clear_for(&mut self, window: &Window, node: NodeId) -> Timestamp {
        let (mut due, mut next) = (Vec::new(), Timestamp::MAX);
        if self.settings.pause.is_some() {
            return next;
        }
        for resident in self.strangers_on(node, window) {
            match self.eviction_for(window, resident) {
                Some(at) if at <= self.now() => {
                    due.push((key_of_return(window, resident), resident.pod.clone()))
                }
                Some(at) => next = next.min(at),
                None if window.evicts && !self.snapshot.budgets_allow([resident].into_iter()) => {
                    let due = window.start.saturating_sub(self.snapshot.grace_of(&resident.pod));
                    next = next.min(due.max(self.now() + BUDGET_RECHECK_MS));
                }
                None => {}
            }
        }
        let cause = format!("its node is booked by the Reservation {}", window.name);
        if window.evicts {
            for (key, pod) in due {
                // An earlier one may have taken its budget's last eviction.
                if !self.snapshot.budgets_allow(self.inventory().resident(&pod.uid).into_iter()) {
                    next = next.min(self.now() + BUDGET_RECHECK_MS);
                    continue;
                }
                let until_its_end = self.now()..window.end;
                self.booking_evictions.entry(key).or_insert(until_its_end);
                self.evict(vec![Eviction { pod, cause: Cause::Reserved, message: cause.clone() }]);
            }
        } else {
            self.evict_overrunning(
                &Vec::from_iter(due.iter().map(|(_, pod)| pod.uid.clone())),
                &cause,
            );
        }
        next
    }
}
