//! Keeps a daemon's estimates fresh, within a tenth of one core.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use berth_engine::Version;
use berth_objects::Estimate;
use parking_lot::MutexGuard;

use crate::{Scheduler, now};

const BUDGET: Duration = Duration::from_secs(2);
/// It rests this many times as long as it has worked.
const REST_FACTOR: u32 = 9;
/// With no change on a node or in the queue, only the passing time can move an estimate.
const REPEAT_AFTER: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Estimator {
    last: Option<Round>,
}

struct Round {
    ended_at: Instant,
    took: Duration,
    version: Version,
    uids: Vec<String>,
}

impl Estimator {
    /// All the estimates that there are, by uid. `None` if it is not time for new ones.
    /// The lock is released meanwhile.
    pub fn renew<S: AsMut<Scheduler>>(
        &mut self,
        state: &mut MutexGuard<S>,
    ) -> Option<HashMap<String, Estimate>> {
        if self.last.as_ref().is_some_and(|last| last.ended_at.elapsed() < last.took * REST_FACTOR)
        {
            return None;
        }
        let (began, scheduler) = (Instant::now(), state.as_mut());
        let uids = Vec::from_iter(scheduler.engine.pods_to_estimate().map(|pod| pod.uid.clone()));
        let version = scheduler.engine.inventory().version();
        let is_fresh = |last: &Round| {
            let is_recent = last.version == version && last.ended_at.elapsed() < REPEAT_AFTER;
            last.uids == uids && (is_recent || uids.is_empty())
        };
        if self.last.as_ref().is_some_and(is_fresh) {
            return None;
        }
        let forecast = (!uids.is_empty()).then(|| scheduler.forecast(now()));
        let estimates =
            MutexGuard::unlocked(state, || forecast.map(|own| own.estimate(&uids, Some(BUDGET))));
        self.last = Some(Round { ended_at: Instant::now(), took: began.elapsed(), version, uids });
        Some(estimates.unwrap_or_default())
    }
}
