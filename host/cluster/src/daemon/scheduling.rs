//! The thread that decides, while this replica leads.

use std::sync::Arc;
use std::time::{Duration, Instant};

use berth_engine::Decision;
use berth_objects::PROVISIONING_REQUEST_ANNOTATION;
use berth_policy::{Work, now, work};
use berth_task_kinds::task::placement_notes;
use parking_lot::MutexGuard;

use super::bind::Bind;
use super::devices::ExtendedClaim;
use super::reporter::Report;
use super::{Shared, State, binder, devices, evictor, reporter};

/// Deciding far ahead of the API server would put an urgent pod behind thousands of binds.
const MAX_UNSENT_BINDS: usize = 256;
const WHILE_BINDS_CATCH_UP: Duration = Duration::from_millis(20);

pub(super) fn run(shared: &Arc<Shared>) {
    std::thread::scope(|scope| {
        let mut state = shared.state.lock();
        while !state.stopping {
            let Some(term) = state.acting_term() else {
                state.scheduler.stand_by();
                shared.changed.wait(&mut state);
                continue;
            };
            if !state.adopt_held_places(shared, term) {
                shared.changed.wait(&mut state);
                continue;
            }
            state.renew_bookings_if_outdated();
            if Arc::strong_count(&shared.unsent) > MAX_UNSENT_BINDS {
                MutexGuard::unlocked(&mut state, || std::thread::sleep(WHILE_BINDS_CATCH_UP));
                continue;
            }
            let began = Instant::now();
            let done = work(&mut state, &shared.changed, scope);
            for batch in state.scheduler.take_evictions() {
                shared.spawn_write(&mut state, evictor::run(shared.clone(), batch, term));
            }
            match done {
                Work::Idle(time) => _ = shared.changed.wait_for(&mut state, time),
                Work::Done(decisions) => {
                    for decision in decisions.iter() {
                        shared.metrics.decided(decision, began.elapsed());
                    }
                    let request = request_nodes(shared, &mut state, &decisions);
                    let binds = Vec::from_iter(decisions.into_iter().filter_map(|decision| {
                        take_in(shared, &mut state, decision, request.as_ref(), term)
                    }));
                    if !binds.is_empty() {
                        shared.spawn_write(&mut state, binder::run(shared.clone(), binds));
                    }
                    MutexGuard::bump(&mut state);
                }
            }
        }
    });
}

/// The decisions are those of one workload.
fn request_nodes(shared: &Shared, state: &mut State, decisions: &[Decision]) -> Option<String> {
    let first = decisions.first().filter(|first| first.pod.gang.is_some())?;
    let would_help = |each: &Decision| {
        each.explanation.lacks_a_node
            && each.nominated.is_none()
            // A request would not show a share's GPU. Demand pods do.
            && !each.pod.gpus.managed
            // The engine's pods lack berth's own value, so this one is another controller's.
            && !each.pod.annotations.contains_key(PROVISIONING_REQUEST_ANNOTATION)
            && state.pods.get(&each.pod.uid).is_some_and(|tracked| !tracked.is_unbindable)
    };
    decisions.iter().all(would_help).then(|| state.request_nodes_for(shared, &first.pod))?
}

/// Reports a wait, or returns the bind to start.
fn take_in(
    shared: &Arc<Shared>,
    state: &mut State,
    mut decision: Decision,
    request: Option<&String>,
    term: u64,
) -> Option<Bind> {
    let uid = decision.pod.uid.clone();
    let tracked = state.pods.get_mut(&uid)?;
    let inventory = state.scheduler.engine().inventory();
    let placed =
        decision.assignment.clone().and_then(|on| Some((&inventory.get(on.node)?.node, on)));
    let Some((node, assignment)) = placed else {
        if let Some(reason) = decision.explanation.reason.as_mut().filter(|_| tracked.is_unbindable)
        {
            reason.push_str(" The API server has refused to bind it, so it evicts nobody.");
            // One more node would not help either.
            decision.explanation.lacks_a_node = false;
        }
        let nominated =
            decision.nominated.and_then(|id| inventory.get(id)).map(|on| on.node.name.clone());
        let mut report = Report::of(&decision.explanation).awaiting(nominated, request.cloned());
        report.estimate = tracked.report().and_then(|earlier| earlier.estimate.clone());
        tracked.wanted = Some(report);
        reporter::reconcile(shared, state, &uid);
        devices::release_if_waiting(shared, state, &decision);
        return None;
    };
    let (tenants, pod) = (state.scheduler.tenants(), &assignment.pod);
    let flavor = tenants.flavor_of(pod, &node.labels).unwrap_or_default();
    shared.metrics.waited(&tenants.of_pod(pod).name, flavor, now().saturating_sub(pod.created_at));
    let extended_claim = ExtendedClaim::of(&assignment.pod, node);
    let had_extended_claim = tracked.seen.live.has_extended_claim;
    let (node_manages_gpus, gpu_source) = (node.manages_gpus, node.gpu_source.clone());
    let node = node.name.clone();
    (tracked.assumed, tracked.wanted) = (Some((node.clone(), assignment.gpus)), None);
    tracked.was_placed = true;
    let has_failed_before = tracked.failed_binds > 0;
    state.bound.entry(node.clone()).or_default().insert(uid);
    Some(Bind {
        assignment,
        node,
        node_manages_gpus,
        gpu_source,
        gpu_annotations: Default::default(),
        claims: decision.claims,
        extended_claim,
        had_extended_claim,
        gang_start: decision.gang_start,
        notes: placement_notes(state.scheduler.engine(), &decision.pod),
        explanation: decision.explanation,
        term,
        has_failed_before,
    })
}
