//! The thread that decides, while this replica leads.

use std::sync::Arc;
use std::time::Instant;

use berth_engine::Decision;
use berth_policy::{Work, work};
use parking_lot::MutexGuard;

use super::reporter::Report;
use super::{Shared, State, binder, reporter};

pub(super) fn run(shared: &Arc<Shared>) {
    let mut state = shared.state.lock();
    while !state.stopping {
        let Some(term) = state.acting_term() else {
            state.scheduler.drop_outcomes();
            shared.changed.wait(&mut state);
            continue;
        };
        let began = Instant::now();
        match work(&mut state) {
            Work::Idle(time) => _ = shared.changed.wait_for(&mut state, time),
            Work::Done(decisions) => {
                for decision in decisions {
                    shared.metrics.decided(&decision, began.elapsed());
                    carry_out(shared, &mut state, decision, term);
                }
                MutexGuard::bump(&mut state);
            }
        }
    }
}

fn carry_out(shared: &Arc<Shared>, state: &mut State, decision: Decision, term: u64) {
    let uid = decision.pod.uid.clone();
    let Some(tracked) = state.pods.get_mut(&uid) else { return };
    let inventory = state.scheduler.engine.inventory();
    let placed =
        decision.assignment.clone().and_then(|on| Some((&inventory.get(on.node)?.node, on)));
    let Some((node, assignment)) = placed else {
        tracked.wanted = Some(Report::of(&decision.explanation));
        return reporter::reconcile(shared, state, &uid);
    };
    let (node_manages_gpus, node) = (node.manages_gpus, node.name.clone());
    (tracked.assumed, tracked.wanted) = (Some((node.clone(), assignment.gpus)), None);
    tracked.was_placed = true;
    state.bound.entry(node.clone()).or_default().insert(uid);
    let bind = binder::Bind {
        assignment,
        node,
        node_manages_gpus,
        claims: decision.claims,
        explanation: decision.explanation,
        term,
    };
    shared.spawn_write(state, binder::run(shared.clone(), bind));
}
