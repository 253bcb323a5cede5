//! The leader works out when the waiting pods will start, and has that written on them.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use berth_objects::Estimate;
use berth_policy::{Estimator, now};

use super::{Shared, State, reporter};

const TICK: Duration = Duration::from_secs(2);
const REST_AFTER_A_FAULT: Duration = Duration::from_secs(60);
const MAX_WRITES_IN_A_ROUND: usize = 40;
/// What a pod waits behind changes with every end, which alone is worth a write only this often.
const REWORD_AFTER: Duration = Duration::from_secs(60);

pub(super) async fn keep_fresh(shared: &Arc<Shared>) {
    let (mut estimator, mut estimates) = (Estimator::default(), None);
    loop {
        tokio::time::sleep(TICK).await;
        let shared = shared.clone();
        let round = tokio::task::spawn_blocking(move || {
            let mut state = shared.state.lock();
            if state.acting_term().is_none() {
                return (Estimator::default(), None);
            }
            let estimates = estimator.renew(&mut state).or(estimates);
            let unwritten = estimates.filter(|all| !publish(&shared, &mut state, all));
            (estimator, unwritten)
        });
        (estimator, estimates) = match round.await {
            Ok(kept) => kept,
            // No decision depends on an estimate, so scheduling goes on.
            Err(error) => {
                tracing::error!("cannot estimate starts: {error}");
                tokio::time::sleep(REST_AFTER_A_FAULT).await;
                Default::default()
            }
        };
    }
}

/// Starts the most urgent writes. Returns whether those are all.
fn publish(shared: &Arc<Shared>, state: &mut State, estimates: &HashMap<String, Estimate>) -> bool {
    let (now, mut outdated) = (now(), Vec::new());
    for (uid, tracked) in &state.pods {
        let Some(report) = &tracked.wanted else { continue };
        let (new, old) = (estimates.get(uid), report.estimate.as_deref());
        let is_news = match new.zip(old) {
            Some((new, old)) => {
                let may_reword = tracked.estimated_at.is_none_or(|at| at.elapsed() > REWORD_AFTER);
                new.is_news_after(old, now) || (may_reword && new.waits_behind != old.waits_behind)
            }
            None => new != old,
        };
        if is_news {
            outdated.push((tracked.estimated_at, new.map(|own| own.likely_start), uid.clone()));
        }
    }
    outdated.sort();
    for (_, _, uid) in outdated.iter().take(MAX_WRITES_IN_A_ROUND) {
        if let Some(tracked) = state.pods.get_mut(uid)
            && let Some(report) = &mut tracked.wanted
        {
            report.estimate = estimates.get(uid).cloned().map(Box::new);
            tracked.estimated_at = Some(Instant::now());
        }
        reporter::reconcile(shared, state, uid);
    }
    outdated.len() <= MAX_WRITES_IN_A_ROUND
}
