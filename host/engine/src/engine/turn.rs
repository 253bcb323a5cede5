//! Takes the next workload that is worth a try from the queue.

use std::sync::Arc;

use super::{Engine, Step};
use crate::queue::Ticket;
use crate::{Consolidation, Timestamp};

/// After passing over this many parked workloads, a turn ends, so that others get the engine.
/// One with claims ends it at once, since its selectors may have been slow.
const MAX_DECLINED_IN_A_TURN: usize = 64;

impl Engine {
    /// Starts on the first workload that is ready. Any number may be in flight.
    pub fn next(&mut self, now: Timestamp) -> Option<Step> {
        self.next_among(now, |_| true)
    }

    /// The same, passing over the namespaces that are not `is_open`.
    pub fn next_among(&mut self, now: Timestamp, is_open: impl Fn(&str) -> bool) -> Option<Step> {
        self.catch_up(now);
        self.start_victim_review_if_due();
        self.keep_bookings();
        self.release_expired_places();
        self.start_move_review_if_due();
        self.queue.wake_due(now);
        for _ in 0..MAX_DECLINED_IN_A_TURN {
            let ticket = self.fair_order.first(&mut self.queue, &self.snapshot, &is_open)?;
            let has_claims = self.queue.parked(ticket).is_some_and(|parked| {
                parked.workload.shapes().any(|pod| pod.device_needs.is_some())
            });
            if !self.decline_if_hopeless(ticket) {
                return self.seek_advice(ticket).or_else(|| Some(self.begin(ticket)));
            }
            if has_claims {
                break;
            }
        }
        Some(Step::Decided(Vec::new()))
    }

    /// When [`Self::next`] will have work even if nothing happens.
    pub fn next_retry(&self) -> Option<Timestamp> {
        self.next_action().into_iter().chain(self.next_upkeep()).min()
    }

    /// When the next workload will have waited long enough to reserve nodes, or something else is
    /// due that by itself starts no pod.
    pub fn next_upkeep(&self) -> Option<Timestamp> {
        let booking = self.booking_checks.first().map(|(due, _)| *due);
        [self.queue.next_to_starve(), booking, self.move_reviews.next()].into_iter().flatten().min()
    }

    /// As [`Self::next_retry`], without [`Self::next_upkeep`].
    pub fn next_action(&self) -> Option<Timestamp> {
        let gang = self.gangs.timers.first().map(|(due, _)| *due);
        let may_move =
            self.settings.consolidation == Consolidation::On && self.move_reviews.has_news;
        let times = [
            self.queue.next_timer(),
            gang,
            self.victim_reviews.next(),
            self.move_reviews.next().filter(|_| may_move),
            self.next_place_to_expire(),
            self.snapshot.bookings.ends_after(self.now()).min(),
        ];
        times.into_iter().flatten().min()
    }

    /// Takes in the time, and does the work that events have left for later.
    pub(super) fn catch_up(&mut self, now: Timestamp) {
        self.snapshot.now = now;
        self.time_ended_runs(now);
        if *self.snapshot.settings != self.settings {
            self.snapshot.settings = Arc::new(self.settings.clone());
        }
        self.count_pods_of_new_budgets();
        self.regroup_changed_gangs();
    }

    /// Leaves a workload parked if neither its offer nor its review gives it a chance.
    fn decline_if_hopeless(&mut self, ticket: Ticket) -> bool {
        let Some(parked) = self.queue.parked(ticket) else { return false };
        let workload = &parked.workload;
        let may_start_sooner =
            parked.offered_after.is_some() && self.snapshot.may_plan_ahead(workload);
        let rested_at = parked.waits_for.plans_ahead_at;
        if parked.offered_after.is_some_and(|since| {
            self.snapshot.may_reserve(workload).is_some()
                || (may_start_sooner && rested_at <= self.now())
                || self.has_gained(workload, &parked.waits_for, since)
        }) {
            return false;
        }
        if parked.is_up_for_review && self.may_have_new_victims(parked) {
            self.victim_reviews.searches += 1;
            return false;
        }
        let basis = self.snapshot.basis(&self.snapshot.claimant(workload));
        self.queue.decline(ticket, basis);
        if may_start_sooner {
            self.queue.retry_by(ticket, rested_at);
        }
        true
    }
}
