//! The thread that consults the placement plugins and records what the engine decides.

use berth_engine::{Cause, Change, Decision, Eviction};
use berth_objects::Kind;
use berth_policy::{Work, now, work};
use berth_server::ObjectName;
use berth_task_kinds::task::placement_notes;
use parking_lot::MutexGuard;

use super::pods::Binding;
use super::{Shared, State};

const STORE_RETRY_MS: u64 = 1000;

pub(super) fn run(shared: &Shared) {
    std::thread::scope(|scope| {
        let mut state = shared.state.lock();
        while !state.shutting_down {
            let done = work(&mut state, &shared.changed, scope);
            let evictions = state.scheduler.take_evictions().concat();
            let decisions = match done {
                Work::Idle(time) if evictions.is_empty() => {
                    shared.changed.wait_for(&mut state, time);
                    continue;
                }
                Work::Idle(_) => Vec::new(),
                Work::Done(decisions) => decisions,
            };
            for decision in decisions {
                record(&mut state, decision);
            }
            for eviction in evictions {
                evict(&mut state, eviction);
            }
            shared.changed.notify_all();
            MutexGuard::bump(&mut state);
        }
    });
}

fn evict(state: &mut State, Eviction { pod, cause, message }: Eviction) {
    let name = ObjectName::new(Kind::Pod, &pod.namespace, &pod.name);
    tracing::info!(namespace = pod.namespace, "{name} {} {message}", cause.words());
    if cause != Cause::WouldPreempt
        && let Err(error) = state.delete_pod(&name, None)
    {
        tracing::error!("cannot delete {name}: {error}");
        state.scheduler.apply(Change::Spare(pod.uid.clone(), now() + STORE_RETRY_MS));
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
        if let Some(record) = state.pods.get_mut(&name) {
            record.decision = Some(explanation);
            state.tasks.pod_changed(record);
        }
        return;
    };
    let node =
        state.scheduler.engine().inventory().get(assignment.node).map(|on| on.node.name.clone());
    let binding = node.map(|node| Binding {
        node,
        gpus: assignment.gpus.indices().collect(),
        devices: assignment.gpus.indices().filter_map(|at| state.gpus.get(at).cloned()).collect(),
        annotations: placement_notes(state.scheduler.engine(), &pod),
    });
    match state.update_pod(&name, |record| {
        (record.binding, record.decision, record.estimate) = (binding, Some(explanation), None)
    }) {
        Ok(()) => state.scheduler.confirm(assignment),
        Err(error) => {
            tracing::error!("cannot bind {name}: {error}");
            state.scheduler.apply(Change::Submit(pod, Some(now() + STORE_RETRY_MS)));
        }
    }
}
