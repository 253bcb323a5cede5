//! Works out when the waiting pods will start.

use std::time::{Duration, Instant};

use berth_policy::Estimator;

use super::Shared;

const TICK: Duration = Duration::from_secs(1);

pub(super) fn run(shared: &Shared) {
    let (mut estimator, mut state) = (Estimator::default(), shared.state.lock());
    while !state.shutting_down {
        if let Some(mut estimates) = estimator.renew(&mut state) {
            for record in state.pods.values_mut() {
                record.estimate = estimates.remove(&record.uid);
            }
        }
        shared.changed.wait_while_until(
            &mut state,
            |state| !state.shutting_down,
            Instant::now() + TICK,
        );
    }
}
