//! The thread that consults the placement plugins and records what the engine decides.

use std::time::Duration;

use berth_engine::Decision;
use berth_objects::Kind;
use berth_policy::{Outcome, Turn};
use berth_server::ObjectName;
use parking_lot::MutexGuard;

use super::pods::Binding;
use super::{Shared, State};
use crate::now;

const STORE_RETRY: Duration = Duration::from_secs(1);

pub(super) fn run(shared: &Shared) {
    let mut state = shared.state.lock();
    while !state.shutting_down {
        if let Some((outcome, assignment)) = state.outcomes.pop_front() {
            if let Some(notice) = state.scheduler.notice(outcome, &assignment, now()) {
                MutexGuard::unlocked(&mut state, || notice.deliver());
            }
        } else if let Some(turn) = state.scheduler.begin(now()) {
            let is_stored = decide(&mut state, turn);
            shared.changed.notify_all();
            if !is_stored {
                MutexGuard::unlocked(&mut state, || std::thread::sleep(STORE_RETRY));
            }
            MutexGuard::bump(&mut state);
        } else {
            // The wall clock can jump, so a far-off retry is looked at again each minute.
            let until_retry =
                state.scheduler.engine.next_retry().map(|due| due.saturating_sub(now()));
            let wait_ms = until_retry.unwrap_or(u64::MAX).min(60_000);
            shared.changed.wait_for(&mut state, Duration::from_millis(wait_ms));
        }
    }
}

/// Returns whether the store took what was decided.
fn decide(state: &mut MutexGuard<State>, first: Turn) -> bool {
    let mut turn = Some(first);
    loop {
        turn = match turn {
            None => return true,
            Some(Turn::Decided(decisions)) => {
                let stored: Vec<bool> =
                    decisions.into_iter().map(|each| record(state, each)).collect();
                return !stored.contains(&false);
            }
            Some(Turn::Consult(consultation)) => {
                let answered = MutexGuard::unlocked(state, || consultation.run());
                state.scheduler.resume(answered, now())
            }
        };
    }
}

fn record(state: &mut State, Decision { pod, assignment, explanation }: Decision) -> bool {
    let name = ObjectName::new(Kind::Pod, &pod.namespace, &pod.name);
    for consulted in &explanation.policies {
        if let (Some(failure), by) = (&consulted.failure, &consulted.by) {
            tracing::warn!(policy = %by.policy, sha256 = %by.sha256, "{name}: {failure}");
        }
    }
    let Some(assignment) = assignment else {
        // Why a pod waits is not stored: a restart tries it again and finds out.
        state.pods.entry(name).and_modify(|record| record.decision = Some(explanation));
        return true;
    };
    let node =
        state.scheduler.engine.inventory().get(assignment.node).map(|on| on.node.name.clone());
    let binding = node.map(|node| Binding { node, gpus: assignment.gpus.indices().collect() });
    let stored = state.update_pod(&name, |record| {
        (record.binding, record.decision) = (binding, Some(explanation))
    });
    match &stored {
        Ok(()) => state.outcomes.push_back((Outcome::Placed, assignment)),
        Err(error) => {
            tracing::error!("cannot bind {name}: {error}");
            state.scheduler.engine.enqueue(vec![pod]);
        }
    }
    stored.is_ok()
}
