//! Carries out one placement. Its room stays taken until the pod is known not to be bound.

use std::sync::Arc;
use std::time::Duration;

use berth_engine::{Assignment, Labels, Pod};
use berth_objects::{
    ABANDONED_ANNOTATION, EXPLANATION_ANNOTATION, GANG_START_ANNOTATION, GPU_INDICES_ANNOTATION,
    GPU_SLOTS_ANNOTATION,
};
use berth_policy::now;
use futures_util::future::try_join_all;
use futures_util::{StreamExt, stream};
use k8s_openapi::api::core::v1::{Binding, ObjectReference};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde_json::json;
use tokio::time::sleep;

use super::bind::Bind;
use super::events::Event;
use super::reporter::{self, Report, short_form};
use super::{Shared, claims, devices, events, shares};
use crate::api::{ApiError, named, pod_path, timestamp};

/// The chart's admission policy compares this with the Lease's holder.
const BOUND_BY_ANNOTATION: &str = "berth.dev/bound-by";

/// These keep autoscalers from moving a pod.
pub(super) const UNDISTURBED: [(&str, &str); 2] = [
    ("cluster-autoscaler.kubernetes.io/safe-to-evict", "false"),
    ("karpenter.sh/do-not-disrupt", "true"),
];

/// A large gang sends this many binds at a time, so that other pods' binds need not wait for all.
const BINDS_OF_A_GANG_AT_ONCE: usize = 128;
const TRIES: u32 = 5;
const FIRST_DELAY: Duration = Duration::from_millis(100);
const MAX_DELAY: Duration = Duration::from_secs(5);
const MAX_DRY_RUN_DELAY: Duration = Duration::from_secs(15);
const LOSS_POLL: Duration = Duration::from_millis(500);
const MAX_REQUEUE_MS: u64 = 60_000;

struct Failure {
    problem: String,
    /// Whether a call that gave no clear answer may have bound the pod, or may yet.
    is_ambiguous: bool,
    /// Whether the API server or one of its webhooks would not take the Binding.
    is_refusal: bool,
}

/// Binds a workload. No member is bound until all have their devices and volumes, which can take minutes.
pub(super) fn run(shared: Arc<Shared>, binds: Vec<Bind>) -> impl Future<Output = ()> {
    // The first binds count as unsent at once, before the scheduler decides on any other pod.
    let is_immediate = binds.iter().all(|bind| bind.claims.is_empty());
    let first = binds.iter().take(BINDS_OF_A_GANG_AT_ONCE).filter(|_| is_immediate);
    let mut unsent = Vec::from_iter(first.map(|bind| bind.count_as_unsent(&shared)));
    async move {
        let mut prepared = Ok(());
        if binds.iter().any(|bind| shares::is_behind_idle_holder(&shared, bind)) {
            unsent.clear();
            prepared = shares::wait_for_idle_holders(&shared, &binds).await;
        }
        let writer = devices::Writer::new(&shared, &binds);
        if prepared.is_ok() {
            prepared = devices::reserve_all(&shared, &binds).await;
        }
        drop(unsent);
        if prepared.is_ok() {
            prepared = tokio::select! {
                biased;
                all = try_join_all(binds.iter().map(|bind| prepare(&shared, bind))) => all.map(drop),
                problem = first_loss(&shared, &binds), if writer.is_some() => Err(problem),
            };
        }
        let finish = |bind| finish(shared.clone(), bind, prepared.clone());
        stream::iter(binds).for_each_concurrent(BINDS_OF_A_GANG_AT_ONCE, finish).await;
    }
}

async fn prepare(shared: &Arc<Shared>, bind: &Bind) -> Result<(), String> {
    claims::bind_all(shared, bind).await?;
    shares::hold_gpus(shared, bind).await?;
    devices::wait_until_ready(shared, bind).await?;
    devices::name_in_status(shared, bind).await
}

/// Returns once some member can no longer be bound. Other workloads wait until a deleted pod's claims
/// are taken back, so that must not wait for a fellow member's volume or device.
async fn first_loss(shared: &Shared, binds: &[Bind]) -> String {
    loop {
        sleep(LOSS_POLL).await;
        if let Some(problem) = binds.iter().find_map(|bind| shared.may_start(bind).err()) {
            return problem;
        }
    }
}

impl Bind {
    /// For as long as the result is kept. A pod that keeps failing holds up no other.
    fn count_as_unsent(&self, shared: &Shared) -> Option<Arc<()>> {
        (!self.has_failed_before).then(|| shared.unsent.clone())
    }
}

async fn finish(shared: Arc<Shared>, bind: Bind, prepared: Result<(), String>) {
    let pod = bind.assignment.pod.clone();
    let result = match prepared {
        Ok(()) => bind_pod(&shared, &bind).await,
        Err(problem) => Err(Failure { problem, is_ambiguous: false, is_refusal: false }),
    };
    let mut failure = result.err();
    let has_claims = !bind.assignment.devices.is_empty();
    if failure.as_ref().is_some_and(|own| own.is_ambiguous || has_claims) {
        match settle(&shared, &pod).await {
            Ok(Some(node)) if node == bind.node => failure = None,
            Ok(None) => devices::withdraw(&shared, &bind).await,
            Ok(Some(_)) | Err(_) => {}
        }
    }
    shared.metrics.bound(failure.is_none());
    if let Some(failure) = failure {
        tracing::warn!(
            namespace = pod.namespace,
            pod = pod.name,
            node = bind.node,
            "cannot bind: {}",
            failure.problem
        );
        return requeue(&shared, &bind, &failure);
    }
    let note = format!("Successfully assigned {}/{} to {}", pod.namespace, pod.name, bind.node);
    let event = Event { pod, kind: "Normal", reason: "Scheduled".into(), note };
    shared.change(|state| {
        state.scheduler.confirm(bind.assignment);
        events::emit(&shared, state, event);
    });
}

/// The uid keeps it from binding another pod of the same name.
fn binding_of(shared: &Shared, pod: &Pod, node: &str, mut annotations: Labels) -> Binding {
    annotations.insert(BOUND_BY_ANNOTATION.into(), shared.identity.clone());
    Binding {
        metadata: ObjectMeta {
            uid: Some(pod.uid.clone()),
            annotations: Some(annotations),
            ..named(&pod.namespace, &pod.name)
        },
        target: ObjectReference {
            kind: Some("Node".into()),
            name: Some(node.into()),
            ..ObjectReference::default()
        },
    }
}

impl Bind {
    /// What the Binding adds to the pod.
    fn annotations(&self) -> Labels {
        let Assignment { pod, gpus, .. } = &self.assignment;
        let mut annotations = self.notes.clone();
        annotations.insert(EXPLANATION_ANNOTATION.into(), short_form(&self.explanation));
        // Also for a pod that gets none, in case it came with indices copied from another.
        if self.node_manages_gpus {
            let indices = if pod.gpus.managed { gpus.to_string() } else { String::new() };
            annotations.insert(GPU_INDICES_ANNOTATION.into(), indices);
        }
        if self.node_manages_gpus && pod.gpus.managed {
            annotations.insert(GPU_SLOTS_ANNOTATION.into(), String::new());
        }
        annotations.extend(self.gpu_annotations.get().cloned().unwrap_or_default());
        // To move one member of a gang would stop them all.
        for (key, value) in UNDISTURBED {
            if pod.gang.is_some() && !pod.annotations.contains_key(key) {
                annotations.insert(key.into(), value.into());
            }
        }
        if let Some(start) = self.gang_start {
            annotations.insert(GANG_START_ANNOTATION.into(), start.to_string());
        }
        annotations
    }
}

async fn bind_pod(shared: &Shared, bind: &Bind) -> Result<(), Failure> {
    let mut unsent = bind.count_as_unsent(shared);
    let pod = &bind.assignment.pod;
    let mut binding = binding_of(shared, pod, &bind.node, bind.annotations());
    let path = format!("{}/binding", pod_path(&pod.namespace, &pod.name));
    let (mut tries, mut is_ambiguous) = (0, false);
    loop {
        let has_failed = tries > 0
            || shared.state.lock().pods.get(&pod.uid).is_some_and(|own| own.failed_binds > 0);
        let permit = if has_failed { &shared.retries } else { &shared.binds }.acquire().await;
        unsent.take();
        let version = shared.may_start(bind).map_err(|problem| Failure {
            problem,
            is_ambiguous,
            is_refusal: false,
        })?;
        binding.metadata.resource_version = Some(version);
        let Err(error) = shared.api.create(&path, &binding).await else {
            return Ok(());
        };
        drop(permit);
        is_ambiguous |= error.is_transient() && error.code() != Some(429);
        tries += 1;
        // After a conflict, the watch brings the pod's newer version.
        if tries == TRIES || !(error.is_transient() || error.code() == Some(409)) {
            // A webhook that fails closed gives 500.
            let is_refusal = error.code().is_some_and(|code| ![404, 409, 429].contains(&code));
            return Err(Failure { problem: error.to_string(), is_ambiguous, is_refusal });
        }
        sleep(FIRST_DELAY * (1 << (tries - 1))).await;
    }
}

/// Returns the pod's node, if it was bound after all. If it was not, no Binding that has been sent can
/// still land: each names a version of the pod, and this moves the pod past them. After an error it is not known.
pub(super) async fn settle(shared: &Shared, pod: &Pod) -> Result<Option<String>, ApiError> {
    let (path, mut delay) = (pod_path(&pod.namespace, &pod.name), FIRST_DELAY);
    let attempt = async || {
        let _permit = shared.retries.acquire().await;
        let now = shared.api.get(&path).await?;
        let (is_same, node) = (now["metadata"]["uid"] == *pod.uid, &now["spec"]["nodeName"]);
        if is_same && node.is_null() {
            let metadata = json!({"resourceVersion": now["metadata"]["resourceVersion"], "annotations": {ABANDONED_ANNOTATION: timestamp()}});
            shared
                .api
                .patch(&format!("{path}/status"), "merge", &json!({"metadata": metadata}))
                .await?;
        }
        Ok::<_, ApiError>(node.as_str().filter(|_| is_same).map(String::from))
    };
    loop {
        match attempt().await {
            Err(error) if error.code() == Some(404) => return Ok(None),
            Err(error) if error.is_transient() || error.code() == Some(409) => sleep(delay).await,
            known_or_refused => return known_or_refused,
        }
        delay = MAX_DELAY.min(delay * 2);
    }
}

fn requeue(shared: &Arc<Shared>, bind: &Bind, Failure { problem, is_refusal, .. }: &Failure) {
    let uid = &bind.assignment.pod.uid;
    shared.change(|state| {
        let still_leads = state.acting_term() == Some(bind.term) && !state.stopping;
        let Some(tracked) = state.pods.get_mut(uid).filter(|tracked| tracked.assumed.is_some())
        else {
            return;
        };
        tracked.assumed = None;
        let mut not_before = None;
        if still_leads {
            not_before = Some(now() + (1000 << tracked.failed_binds.min(16)).min(MAX_REQUEUE_MS));
            tracked.failed_binds += 1;
            tracked.retry_at = not_before;
            tracked.wanted =
                Some(Report::failure(format!("cannot bind to {}: {problem}", bind.node)));
            if *is_refusal && !std::mem::replace(&mut tracked.is_unbindable, true) {
                tokio::spawn(wait_until_bindable(
                    shared.clone(),
                    bind.assignment.pod.clone(),
                    bind.node.clone(),
                ));
            }
        }
        state.unlist(&bind.node, uid);
        state.place_or_queue(shared, uid, not_before);
        reporter::reconcile(shared, state, uid);
    });
}

/// Lets the pod preempt again once a dry run of its bind succeeds.
async fn wait_until_bindable(shared: Arc<Shared>, pod: Arc<Pod>, node: String) {
    let path = format!("{}/binding?dryRun=All", pod_path(&pod.namespace, &pod.name));
    let binding = binding_of(&shared, &pod, &node, Labels::new());
    let mut delay = Duration::from_secs(1);
    loop {
        sleep(delay).await;
        delay = MAX_DRY_RUN_DELAY.min(delay * 2);
        let (is_waiting, is_leading) = {
            let state = shared.state.lock();
            let is_waiting =
                state.pods.get(&pod.uid).is_some_and(|own| own.seen.live.node.is_none());
            (is_waiting, state.acting_term().is_some())
        };
        if !is_waiting {
            return;
        }
        let _permit = shared.retries.acquire().await;
        if is_leading && shared.api.create(&path, &binding).await.is_ok() {
            break;
        }
    }
    shared.change(|state| {
        let Some(tracked) = state.pods.get_mut(&pod.uid) else { return };
        tracked.is_unbindable = false;
        if tracked.assumed.is_none() {
            state.place_or_queue(&shared, &pod.uid, None);
        }
    });
}
