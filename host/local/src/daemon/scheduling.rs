//! The thread that consults the placement plugins and records what the engine decides.

use berth_engine::Decision;
use berth_objects::Kind;
use berth_policy::{Outcome, Work, now, work};
use berth_server::ObjectName;
use parking_lot::MutexGuard;

use super::pods::Binding;
use super::{Shared, State};

const STORE_RETRY_MS: u64 = 1000;

pub(super) fn run(shared: &Shared) {
    let mut state = shared.state.lock();
    while !state.shutting_down {
        match work(&mut state) {
            Work::Idle(time) => _ = shared.changed.wait_for(&mut state, time),
            Work::Done(decisions) => {
                decisions.into_iter().for_each(|decision| record(&mut state, decision));
                shared.changed.notify_all();
                MutexGuard::bump(&mut state);
            }
        }
    }
}

fn record(state: &mut State, Decision { pod, assignment, explanation, .. }: Decision) {
    let name = ObjectName::new(Kind::Pod, &pod.namespace, &pod.name);
    for consulted in &explanation.policies {
        if let (Some(failure), by) = (&consulted.failure, &consulted.by) {
            tracing::warn!(policy = %by.policy, sha256 = %by.sha256, "{name}: {failure}");
        }
    }
    let Some(assignment) = assignment else {
        // Why a pod waits is not stored: a restart tries it again and finds out.
        state.pods.entry(name).and_modify(|record| record.decision = Some(explanation));
        return;
    };
    let node =
        state.scheduler.engine.inventory().get(assignment.node).map(|on| on.node.name.clone());
    let binding = node.map(|node| Binding { node, gpus: assignment.gpus.indices().collect() });
    match state.update_pod(&name, |record| {
        (record.binding, record.decision) = (binding, Some(explanation))
    }) {
        Ok(()) => state.scheduler.report(Outcome::Placed, assignment),
        Err(error) => {
            tracing::error!("cannot bind {name}: {error}");
            state.scheduler.engine.enqueue_for(vec![pod], Some(now() + STORE_RETRY_MS));
        }
    }
}
