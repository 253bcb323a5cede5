//! Carries out one placement. Its room stays taken until the pod is known not to be bound.

use std::sync::Arc;
use std::time::Duration;

use berth_engine::{Assignment, ClaimBinding, Explanation, Pod};
use berth_objects::{EXPLANATION_ANNOTATION, GPU_INDICES_ANNOTATION};
use berth_policy::{Outcome, now};
use http::Method;
use serde_json::json;
use tokio::time::sleep;

use super::reporter::{self, Report, short_form};
use super::{Shared, claims, events};
use crate::api::pod_path;

/// The chart's admission policy compares this with the Lease's holder.
const BOUND_BY_ANNOTATION: &str = "berth.dev/bound-by";

const TRIES: u32 = 5;
const FIRST_DELAY: Duration = Duration::from_millis(100);
const MAX_REQUEUE_MS: u64 = 60_000;
pub(super) const LEASE_LOST: &str = "this replica no longer leads";

pub(super) struct Bind {
    pub assignment: Assignment,
    pub node: String,
    pub claims: Vec<ClaimBinding>,
    pub explanation: Explanation,
    pub term: u64,
}

pub(super) async fn run(shared: Arc<Shared>, bind: Bind) {
    let pod = bind.assignment.pod.clone();
    let result = match claims::bind_all(&shared, &bind).await {
        Ok(()) => bind_pod(&shared, &bind).await,
        failed => failed,
    };
    shared.metrics.bound(result.is_ok());
    let Err(problem) = result else {
        let message =
            format!("Successfully assigned {}/{} to {}", pod.namespace, pod.name, bind.node);
        shared.change(|state| state.scheduler.report(Outcome::Placed, bind.assignment));
        return events::emit(&shared, &pod, "Normal", "Scheduled", &message).await;
    };
    tracing::warn!(
        namespace = pod.namespace,
        pod = pod.name,
        node = bind.node,
        "cannot bind: {problem}"
    );
    if is_surely_unbound(&shared, &pod, bind.term).await {
        requeue(&shared, &bind, &problem);
    }
}

async fn bind_pod(shared: &Shared, bind: &Bind) -> Result<(), String> {
    let Assignment { pod, gpus, .. } = &bind.assignment;
    let mut annotations = json!({EXPLANATION_ANNOTATION: short_form(&bind.explanation), BOUND_BY_ANNOTATION: shared.identity});
    if pod.gpus.managed {
        annotations[GPU_INDICES_ANNOTATION] = gpus.to_string().into();
    }
    // The uid keeps it from binding another pod of the same name.
    let binding = json!({
        "apiVersion": "v1",
        "kind": "Binding",
        "metadata": {"name": pod.name, "uid": pod.uid, "annotations": annotations},
        "target": {"kind": "Node", "name": bind.node},
    });
    let path = format!("{}/binding", pod_path(&pod.namespace, &pod.name));
    let mut tries = 0;
    loop {
        let permit = shared.binds.acquire().await;
        shared.may_start(bind)?;
        let result = shared.api.send(Method::POST, &path, &binding).await;
        drop(permit);
        tries += 1;
        match result {
            Err(error) if error.is_transient() && tries < TRIES => {
                sleep(FIRST_DELAY * (1 << (tries - 1))).await
            }
            result => return result.map(drop).map_err(|error| error.to_string()),
        }
    }
}

impl Shared {
    /// Checked before every write of a bind, since it may have waited long for its turn.
    pub(super) fn may_start(&self, bind: &Bind) -> Result<(), String> {
        let state = self.state.lock();
        let (inventory, pod) = (state.scheduler.engine.inventory(), &bind.assignment.pod);
        // The API server would accept a binding to a node that is gone.
        let on = inventory.id_of(&bind.node).and_then(|id| inventory.get(id));
        match on.filter(|on| on.residents.contains_key(&pod.uid)) {
            _ if state.acting_term() != Some(bind.term) => Err(LEASE_LOST.into()),
            None => Err("the pod or its node is gone".into()),
            Some(on) if on.is_overcommitted_for(pod) => {
                Err("the node no longer has the room".into())
            }
            Some(_) => Ok(()),
        }
    }
}

/// A call that failed may still have had its effect, and the watch may be too late to say so.
async fn is_surely_unbound(shared: &Shared, pod: &Pod, term: u64) -> bool {
    // A later term lists the pods before it decides anything.
    while shared.state.lock().acting_term() == Some(term) {
        match shared.api.get(&pod_path(&pod.namespace, &pod.name)).await {
            Ok(now) => {
                return now["metadata"]["uid"] != *pod.uid || now["spec"]["nodeName"].is_null();
            }
            Err(error) if error.code() == Some(404) => break,
            Err(_) => sleep(Duration::from_millis(500)).await,
        }
    }
    true
}

fn requeue(shared: &Arc<Shared>, bind: &Bind, problem: &str) {
    let uid = &bind.assignment.pod.uid;
    shared.change(|state| {
        let Some(tracked) = state.pods.get_mut(uid).filter(|tracked| tracked.assumed.is_some())
        else {
            return;
        };
        tracked.assumed = None;
        let mut not_before = None;
        if problem != LEASE_LOST {
            not_before = Some(now() + (1000 << tracked.failed_binds.min(16)).min(MAX_REQUEUE_MS));
            tracked.failed_binds += 1;
            tracked.wanted =
                Some(Report::failure(format!("cannot bind to {}: {problem}", bind.node)));
        }
        state.unlist(&bind.node, uid);
        state.place_or_queue(shared, uid, not_before);
        reporter::reconcile(shared, state, uid);
    });
}
