//! Shows autoscalers the whole GPUs that waiting shares need.
//!
//! A share requests no GPU, so to an autoscaler it fits any node. A *demand pod* stands in for as many
//! like shares as fill one GPU. It names a scheduler that does not exist, so it never runs.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use berth_engine::{GPU_RESOURCE, GpuSource, Pod, WHOLE_GPU_MILLI, stable_hash};
use berth_objects::json::{items, text};
use berth_quantity::Quantity;
use http::Method;
use serde_json::{Value, json};

use super::own_pods::{as_owner, ask_for_gpus, create, read_template};
use crate::api::{ApiError, path, pod_path};
use crate::daemon::reporter::UNSCHEDULABLE;
use crate::daemon::{Shared, State};

/// Its value is the scheduler's name.
const DEMAND_LABEL: &str = "berth.dev/gpu-demand";
const TICK: Duration = Duration::from_secs(2);
const AFTER_A_FAILURE: Duration = Duration::from_secs(10);

/// For each demand pod, one of the shares that it stands for, by the demand pod's name.
type Wanted = BTreeMap<String, Arc<Pod>>;

pub(in crate::daemon) async fn show_demand(shared: &Shared) {
    // Set once a term has seen no demand pods, so that idle rounds need not list them.
    let mut idle_in = None;
    loop {
        tokio::time::sleep(TICK).await;
        let (term, shares) = {
            let state = shared.state.lock();
            let Some(term) = state.acting_term() else { continue };
            (term, state.unschedulable_shares())
        };
        let wanted = demand_of(shared, &shares);
        if wanted.is_empty() && idle_in == Some(term) {
            continue;
        }
        match reconcile(shared, &wanted).await {
            Ok(()) => idle_in = wanted.is_empty().then_some(term),
            Err(error) => {
                idle_in = None;
                tracing::warn!("cannot show autoscalers the demand for shares of GPUs: {error}");
                tokio::time::sleep(AFTER_A_FAILURE).await;
            }
        }
    }
}

fn demand_of(shared: &Shared, shares: &[Arc<Pod>]) -> Wanted {
    let mut like_shares: BTreeMap<u64, (&Arc<Pod>, usize)> = BTreeMap::new();
    for pod in shares {
        let needs = json!([&pod.requests, &pod.gpus, &pod.affinity, &pod.tolerations]);
        like_shares.entry(stable_hash(0, &needs.to_string())).or_insert((pod, 0)).1 += 1;
    }
    let most = shared.config.gpu_shares.max_demand_pods;
    let mut all = Vec::new();
    for (hash, (pod, shares)) in like_shares {
        let on_one_gpu = WHOLE_GPU_MILLI / pod.gpus.milli_each.max(1);
        let count = shares.div_ceil(on_one_gpu.max(1).into()).min(most);
        all.extend((0..count).map(|number| (number, hash, pod)));
    }
    // Each kind of share gets its first pod before any gets a second.
    all.sort_by_key(|(number, hash, _)| (*number, *hash));
    let scheduler = &shared.config.scheduler_name;
    let named = all.into_iter().take(most).map(|(number, hash, pod)| {
        (format!("{scheduler}-gpu-demand-{hash:016x}-{number}"), pod.clone())
    });
    named.collect()
}

impl State {
    fn unschedulable_shares(&self) -> Vec<Arc<Pod>> {
        let lacks_a_node = |uid: &&String| {
            let tracked = self.pods.get(*uid);
            let report = tracked.and_then(|own| own.wanted.as_ref().or(own.seen.shown.as_ref()));
            report.is_some_and(|own| own.reason == UNSCHEDULABLE && own.nominated_node.is_none())
        };
        let uids = self.shares.pods.iter().filter(lacks_a_node);
        uids.filter_map(|uid| self.scheduler.engine().waiting_pod(uid).cloned()).collect()
    }

    /// What a new node's GPUs would most likely come from.
    fn usual_gpu_source(&self) -> GpuSource {
        let inventory = self.scheduler.engine().inventory();
        let has_device_plugin =
            inventory.nodes().any(|(_, on)| on.node.gpu_source == Some(GpuSource::DevicePlugin));
        match inventory.devices().gpu_class() {
            Some(class) if !has_device_plugin => GpuSource::DeviceClass(class.clone()),
            _ => GpuSource::DevicePlugin,
        }
    }
}

async fn reconcile(shared: &Shared, wanted: &Wanted) -> Result<(), ApiError> {
    let (namespace, scheduler) = (&shared.config.system_namespace, &shared.config.scheduler_name);
    let stored =
        shared.api.list(&path("v1", namespace, "pods"), Some((DEMAND_LABEL, scheduler))).await?;
    let stored =
        BTreeMap::from_iter(stored.iter().map(|pod| (text(&pod["metadata"]["name"]), pod)));
    for name in stored.keys().filter(|name| !wanted.contains_key(*name)) {
        shared.api.send(Method::DELETE, &pod_path(namespace, name), &Value::Null).await?;
    }
    // One that the API server refuses must not keep the others from being made.
    let mut outcome = Ok(());
    for (name, share) in wanted {
        let stored = stored.get(name);
        if stored.is_none_or(|pod| items(&pod["status"]["conditions"]).next().is_none()) {
            outcome = outcome.and(show(shared, name, share, stored.is_some()).await);
        }
    }
    outcome
}

async fn show(shared: &Shared, name: &str, share: &Pod, exists: bool) -> Result<(), ApiError> {
    if !exists {
        match shared.api.get(&pod_path(&share.namespace, &share.name)).await {
            Err(error) if error.code() == Some(404) => return Ok(()),
            read => create_demand_pod(shared, name, share, &read?["spec"]).await?,
        }
    }
    let message = format!(
        "It stands for waiting shares of GPUs, such as {}/{}.",
        share.namespace, share.name
    );
    let condition = json!({"type": "PodScheduled", "status": "False", "reason": UNSCHEDULABLE, "message": message});
    let status = format!("{}/status", pod_path(&shared.config.system_namespace, name));
    shared
        .api
        .patch(&status, "merge", &json!({"status": {"conditions": [condition]}}))
        .await
        .map(drop)
}

/// It has the other requests of only one share, since those of all might fit no node.
async fn create_demand_pod(
    shared: &Shared,
    name: &str,
    share: &Pod,
    share_spec: &Value,
) -> Result<(), ApiError> {
    let scheduler = &shared.config.scheduler_name;
    let template = read_template(shared).await?;
    let own = &template["template"]["spec"];
    let mut container = own["containers"][0].clone();
    let requests = share.requests.iter().filter(|(_, amount)| *amount > 0);
    let limits =
        requests.map(|(name, amount)| (name, Quantity::from_amount(name, amount).to_string()));
    container["resources"] = json!({"limits": Value::from_iter(limits)});
    let usual_taint = json!({"key": GPU_RESOURCE, "operator": "Exists", "effect": "NoSchedule"});
    let mut spec = json!({
        "schedulerName": format!("{scheduler}-gpu-demand"),
        "containers": [container],
        "securityContext": own["securityContext"],
        "nodeSelector": share_spec["nodeSelector"],
        "affinity": {"nodeAffinity": share_spec["affinity"]["nodeAffinity"]},
        "tolerations": Vec::from_iter(items(&share_spec["tolerations"]).chain([&usual_taint])),
    });
    let source = shared.state.lock().usual_gpu_source();
    ask_for_gpus(shared, &template, &mut spec, &source, share.gpus.count).await?;
    let metadata = json!({"name": name, "labels": {DEMAND_LABEL: scheduler}, "ownerReferences": [as_owner(&template)]});
    create(shared, "v1", "pods", &json!({"metadata": metadata, "spec": spec})).await
}
