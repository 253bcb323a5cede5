//! Finding a pod, and one pod with its reasons and its log.

use std::cmp::Reverse;
use std::sync::Arc;

use berth_engine::{Health, Inventory, Pod};
use berth_objects::json::{items, text};
use berth_objects::{Kind, pod_status, pod_trouble};
use berth_server::ApiError;
use berth_task_kinds::task::owning_task;
use serde_json::{Value, json};

use crate::log::Log;
use crate::objects::{PageQuery, first_rows};
use crate::{DataSource, ListedPod, nodes};

const EVICTING: &str = "Being evicted";

struct Found {
    pod: Arc<Pod>,
    node: Option<String>,
    state: String,
}

fn state_of(ListedPod { pod, node, is_queued, status, .. }: ListedPod) -> String {
    let state = match (node, pod.health) {
        _ if is_queued => "Queued",
        _ if status.is_some() => return status.unwrap_or_default(),
        _ if pod.terminating => "Terminating",
        (None, _) => "Another scheduler's",
        (Some(_), Health::Pending) => "Starting",
        (Some(_), Health::Unready) => "Not ready",
        (Some(_), Health::Ready | Health::Unknown) => "Running",
    };
    state.into()
}

fn is_evicted(inventory: &Inventory, uid: &str) -> bool {
    inventory.resident(uid).is_some_and(|own| own.is_evicted())
}

/// Of a pod that has been read whole.
pub(crate) fn state_of_object(inventory: &Inventory, pod: &Value) -> String {
    let is_unready = items(&pod["status"]["containerStatuses"])
        .any(|each| each["ready"] == false && each["state"]["running"].is_object());
    match pod_status(pod) {
        _ if is_evicted(inventory, &text(&pod["metadata"]["uid"])) => EVICTING.into(),
        status if status == "Running" && is_unready => "Not ready".into(),
        status => status,
    }
}

pub(crate) fn all(source: &dyn DataSource, query: &PageQuery) -> Value {
    let mut found = Vec::new();
    source.pods(&mut |listed| {
        let ListedPod { pod, node, has_ended, .. } = listed;
        if source.viewer().sees(&pod.namespace)
            && query.node.as_deref().is_none_or(|own| node == Some(own) && !has_ended)
        {
            found.push(Found {
                pod: pod.clone(),
                node: node.map(String::from),
                state: state_of(listed),
            });
        }
    });
    let inventory = source.inventory();
    for each in found.iter_mut().filter(|each| is_evicted(&inventory, &each.pod.uid)) {
        each.state = EVICTING.into();
    }
    found.retain(|Found { pod, node, state }| {
        query.finds_pod(pod, &[node.as_deref().unwrap_or_default(), state])
    });
    found.sort_unstable_by(|Found { pod: a, .. }, Found { pod: b, .. }| {
        (Reverse(a.created_at), &a.namespace, &a.name).cmp(&(
            Reverse(b.created_at),
            &b.namespace,
            &b.name,
        ))
    });
    let pods = first_rows(found, |Found { pod, node, state }| {
        json!({
            "namespace": pod.namespace, "name": pod.name, "node": node, "state": state, "createdAt": pod.created_at,
            "cpu": pod.requests.cpu_milli, "memory": pod.requests.memory_bytes, "gpus": pod.gpus.total_milli(),
        })
    });
    json!({"pods": pods, "node": nodes::one(source, query)})
}

pub(crate) fn one(source: &dyn DataSource, query: &PageQuery) -> Result<Value, ApiError> {
    let name = query.object(Kind::Pod)?;
    let pod = source.get(&name).map_err(|error| match error {
        ApiError::NotFound(_) => ApiError::NotFound(format!(
            "There is no pod {} in namespace {}. It may have been deleted; History has past jobs.",
            name.name, name.namespace
        )),
        other => other,
    })?;
    let containers = items(&pod["status"]["containerStatuses"]);
    let workload = source.workload_kinds().key_and_role(&pod).and_then(|(key, _)| {
        let (kind, name) = key.split_once('/')?.1.split_once('/')?;
        Some(json!({"kind": kind, "name": name}))
    });
    let inventory = source.inventory();
    let trouble = if is_evicted(&inventory, &text(&pod["metadata"]["uid"])) {
        Some("berth is evicting it, as for a preemption or a move. It keeps its capacity until it has ended.".into())
    } else {
        pod_trouble(&pod)
    };
    Ok(json!({
        "state": state_of_object(&inventory, &pod),
        "trouble": trouble,
        "restarts": containers.filter_map(|each| each["restartCount"].as_u64()).sum::<u64>(),
        "task": owning_task(&pod).map(|(task, _)| task),
        "workload": workload,
        "explanation": source.explain(&name)?,
        "log": Log::of_pod(source, query, &name, &pod),
    }))
}
