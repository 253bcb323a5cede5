//! Leadership by a Lease.
//!
//! No clocks are compared. A standby waits a whole duration, by its own clock, from when it last saw
//! the Lease change. The leader acts for two thirds of that from before it sent its last renewal.

use std::time::{Duration, Instant};

use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use serde_json::json;

use super::{Shared, watch_health};
use crate::api::{ApiError, named, path_of};

pub(super) const LEASE_LOST: &str = "this replica no longer leads";

/// An unbroken time of leadership.
#[derive(Clone, Copy, Debug)]
pub(super) struct Term {
    pub number: u64,
    pub valid_until: Instant,
}

pub(super) async fn hold(shared: &Shared) {
    let duration = shared.config.lease_duration;
    let mut last_change = (LeaseSpec::default(), Instant::now());
    // A replica that could not schedule yet must not take the Lease from one that can.
    while !shared.state.lock().ready {
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    loop {
        let problem = shared.state.lock().watch_health.problem();
        if let Some(problem) = problem {
            tracing::error!("{problem}, so this replica does not lead");
            release(shared).await;
            watch_health::until_regained(shared).await;
            tracing::info!("the cluster can be seen again");
        }
        let began = Instant::now();
        let attempt =
            tokio::time::timeout(duration / 3, take_or_renew(shared, &mut last_change)).await;
        let holds =
            attempt.unwrap_or_else(|_| Err(ApiError::Unreachable("no answer in time".into())));
        shared.change(|state| {
            let running = state.term.filter(|term| Instant::now() < term.valid_until);
            let next = match &holds {
                Ok(true) => {
                    // After a lapse, however short, another replica may have acted.
                    let number = running.map_or(*shared.terms.borrow() + 1, |term| term.number);
                    Some(Term { number, valid_until: began + duration * 2 / 3 })
                }
                Ok(false) => None,
                Err(_) => running,
            };
            if next.map(|term| term.number) != state.term.map(|term| term.number) {
                tracing::info!("{}", if next.is_some() { "leading" } else { "standing by" });
                if let Some(term) = next {
                    shared.terms.send_replace(term.number);
                }
            }
            state.term = next;
        });
        if let Err(error) = holds {
            tracing::warn!("cannot take or renew the Lease: {error}");
        }
        tokio::time::timeout(duration / 8, watch_health::until_lost(shared)).await.ok();
    }
}

async fn take_or_renew(
    shared: &Shared,
    last_change: &mut (LeaseSpec, Instant),
) -> Result<bool, ApiError> {
    let (namespace, name) = (&shared.config.system_namespace, &shared.config.scheduler_name);
    let stored: Option<Lease> = shared.api.find(namespace, name).await?;
    let mut lease = stored.unwrap_or(Lease { metadata: named(namespace, name), spec: None });
    // A Lease that was deleted may still have a holder who has not noticed.
    if let Some(spec) = lease.spec.as_ref().filter(|spec| **spec != last_change.0) {
        *last_change = (spec.clone(), Instant::now());
    }
    let (known, since) = &*last_change;
    let holder = known.holder_identity.as_deref().unwrap_or_default();
    let duration = Duration::from_secs(known.lease_duration_seconds.unwrap_or(0).max(0) as u64);
    if holder != shared.identity && !holder.is_empty() && since.elapsed() < duration {
        shared.relay.follow(holder, &lease, *since + duration / 2);
        return Ok(false);
    }
    shared.relay.advertise(&mut lease);
    let spec = lease.spec.get_or_insert_default();
    let now = MicroTime(jiff::Timestamp::now());
    if holder != shared.identity {
        spec.acquire_time = Some(now.clone());
        spec.lease_transitions =
            Some(known.lease_transitions.map_or(0, |count| count.saturating_add(1)));
    }
    spec.holder_identity = Some(shared.identity.clone());
    spec.lease_duration_seconds = Some(shared.config.lease_duration.as_secs() as i32);
    spec.renew_time = Some(now);
    match shared.api.store(&lease).await {
        Ok(written) => {
            *last_change = (written.spec.unwrap_or_default(), Instant::now());
            Ok(true)
        }
        Err(error) if error.code() == Some(409) => Ok(false),
        Err(error) => Err(error),
    }
}

/// Lets the standby take over at once.
pub(super) async fn release(shared: &Shared) {
    if shared.change(|state| state.term.take()).is_none() {
        return;
    }
    let patch = json!([
        {"op": "test", "path": "/spec/holderIdentity", "value": shared.identity},
        {"op": "replace", "path": "/spec/holderIdentity", "value": ""},
    ]);
    let lease = path_of::<Lease>(&shared.config.system_namespace, &shared.config.scheduler_name);
    if let Err(error) = shared.api.patch(&lease, "json", &patch).await {
        tracing::warn!("cannot release the Lease: {error}");
    }
}
