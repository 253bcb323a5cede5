//! Every replica puts the Reservations into force. The leader writes their status and taints their nodes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use berth_engine::Change;
use berth_objects::{API_VERSION, Condition, FieldError, Kind, decode};
use berth_policy::now;
use berth_policy_kinds::{Reservation, ReservationStatus, plan_bookings};
use serde_json::{Value, json};

use super::watch::start_optional;
use super::{Shared, State};
use crate::api::path;
use crate::taints;

const TICK: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(super) struct Reservations {
    /// By name, as they are stored and as they are read.
    stored: BTreeMap<String, (Value, Result<Reservation, FieldError>)>,
    statuses: BTreeMap<String, ReservationStatus>,
    /// Whether they or the nodes have changed since the engine was last told.
    pub are_outdated: bool,
}

impl Reservations {
    fn valid(&self) -> impl Iterator<Item = &Reservation> {
        self.stored.values().filter_map(|(_, read)| read.as_ref().ok())
    }
}

pub(super) fn start_watch(shared: &Arc<Shared>) {
    let parse = |object: &Value| Some((object.clone(), Reservation::parse(object)));
    start_optional(shared, API_VERSION, Kind::Reservation.plural(), parse, |_, state, change| {
        let own = &mut state.reservations;
        for (name, reservation) in change.each(own.stored.keys()) {
            own.stored.remove(&name);
            own.stored.extend(reservation.map(|each| (name, each)));
        }
        own.are_outdated = true;
    });
}

impl State {
    /// The scheduling thread calls this before each turn, so no pod lands on a node that was just booked.
    pub(super) fn renew_bookings_if_outdated(&mut self) {
        let has_none =
            self.reservations.stored.is_empty() && self.scheduler.engine().bookings().is_empty();
        if !self.ready || !std::mem::take(&mut self.reservations.are_outdated) || has_none {
            return;
        }
        let now = now();
        self.scheduler.apply(Change::Time(now));
        let plan = plan_bookings(self.reservations.valid(), self.scheduler.engine(), now);
        self.reservations.statuses = plan.statuses;
        self.scheduler.apply(Change::Bookings(plan.bookings));
    }

    pub(super) fn warning_about(&mut self, new: &Reservation) -> Option<String> {
        if !self.ready {
            return None;
        }
        let now = now();
        self.scheduler.apply(Change::Time(now));
        new.warning_among(self.reservations.valid(), self.scheduler.engine(), now)
    }
}

pub(super) async fn keep(shared: &Shared) {
    loop {
        tokio::time::sleep(TICK).await;
        let (statuses, taints) = shared.change(|state| {
            // The pods in their way come and go, and so do their start and end.
            state.reservations.are_outdated = true;
            state.renew_bookings_if_outdated();
            state
                .acting_term()
                .map(|_| (outdated_statuses(state), outdated_taints(state)))
                .unwrap_or_default()
        });
        for (name, version, status) in statuses {
            let place = format!("{}/{name}", path(API_VERSION, "", Kind::Reservation.plural()));
            shared.api.replace_status(&place, &version, &status).await;
        }
        for (name, patch) in taints {
            let place = format!("{}/{name}", path("v1", "", "nodes"));
            if let Err(error) = shared.api.patch(&place, "json", &patch).await {
                tracing::warn!(
                    node = name,
                    "cannot change the node's taints for a Reservation: {error}"
                );
            }
        }
    }
}

/// Each with its name and the version that it replaces.
fn outdated_statuses(state: &State) -> Vec<(String, Value, Value)> {
    let all = state.reservations.stored.iter().filter_map(|(name, (object, read))| {
        let mut status = match read {
            Ok(_) => state.reservations.statuses.get(name)?.clone(),
            Err(error) => ReservationStatus {
                conditions: vec![Condition::not_ready("InvalidSpec", error)],
                ..ReservationStatus::default()
            },
        };
        let shown: ReservationStatus = decode(&object["status"]).unwrap_or_default();
        status.conditions.first_mut()?.stamp(shown.conditions.first());
        status.observed_generation = object["metadata"]["generation"].as_u64();
        (status != shown)
            .then(|| (name.clone(), object["metadata"]["resourceVersion"].clone(), json!(status)))
    });
    all.collect()
}

/// A patch for each node that needs one.
fn outdated_taints(state: &State) -> Vec<(String, Value)> {
    let booked = BTreeSet::from_iter(
        state.scheduler.engine().bookings().iter().flat_map(|each| &each.nodes),
    );
    let patches = state.nodes.iter().filter_map(|(name, known)| {
        Some((name.clone(), taints::patch(&known.taints, booked.contains(name))?))
    });
    patches.collect()
}
