//! `berth get queue`: the waiting pods in their tenants' order, with what each waits for.

use std::cmp::Reverse;
use std::collections::HashMap;

use anyhow::Result;
use berth_engine::Pod;
use berth_objects::json::{given, items};
use berth_objects::{EXPLANATION_ANNOTATION, Kind, LivePod, Tenant, Tenants};
use berth_server::Remote;
use serde::Serialize;
use serde_json::{Value, json};

use crate::cli::{Format, SCHEDULER_NAME};
use crate::{output, render};

/// Its JSON form is a public interface.
#[derive(Serialize)]
pub struct Queued {
    pub tenant: String,
    /// Within its tenant, from 1. The members of a gang share one.
    pub place: usize,
    pub namespace: String,
    pub name: String,
    pub gang: Option<String>,
    pub priority: i32,
    pub waited_seconds: u64,
    pub waits_for: String,
}

fn waiting(object: &Value) -> Option<(Pod, String)> {
    let (live, status) = (LivePod::parse(object)?, &object["status"]);
    // A pod of a cluster has a scheduler, and one that berth has tried says so whatever its name.
    let is_ours = object["metadata"]["resourceVersion"].is_null()
        || live.scheduler_name == SCHEDULER_NAME
        || object["metadata"]["annotations"][EXPLANATION_ANNOTATION].is_string();
    let scheduled = items(&status["conditions"]).find(|each| each["type"] == "PodScheduled");
    let reason =
        scheduled.and_then(|each| given(&each["message"])).unwrap_or("its first turn".into());
    (is_ours && live.node.is_none() && !live.pod.terminating && status["phase"] == "Pending")
        .then_some((live.pod, reason))
}

pub fn get(namespace: Option<&str>, format: Format, client: &dyn Remote) -> Result<()> {
    let tenants = client.list(Kind::Tenant, None).unwrap_or_else(|error| {
        output::warn(format_args!("every pod is shown in the default tenant: {error}"));
        Vec::new()
    });
    let tenants =
        Tenants::new(tenants.iter().filter_map(|object| Tenant::read(object).ok()).collect());
    let objects = client.list(Kind::Pod, None).or_else(|error| {
        output::warn(format_args!("places count only this namespace's pods: {error}"));
        client.list(Kind::Pod, namespace)
    })?;
    let mut pods: Vec<(Pod, String)> = objects.iter().filter_map(waiting).collect();
    pods.sort_by_key(|(pod, _)| (Reverse(pod.priority), pod.created_at));
    let mut places: HashMap<&str, HashMap<(&str, &str), usize>> = HashMap::new();
    let queued = pods.iter().map(|(pod, reason)| {
        let (tenant, gang) =
            (&tenants.of(&pod.namespace).name, pod.gang.as_ref().map(|gang| &gang.name));
        let line = places.entry(tenant).or_default();
        let next = line.len() + 1;
        Queued {
            tenant: tenant.clone(),
            place: *line.entry((&pod.namespace, gang.unwrap_or(&pod.uid))).or_insert(next),
            namespace: pod.namespace.clone(),
            name: pod.name.clone(),
            gang: gang.cloned(),
            priority: pod.priority,
            waited_seconds: berth_policy::now().saturating_sub(pod.created_at) / 1000,
            waits_for: reason.clone(),
        }
    });
    let mut queued: Vec<Queued> =
        queued.filter(|each| namespace.is_none_or(|own| own == each.namespace)).collect();
    queued.sort_by(|a, b| (&a.tenant, a.place).cmp(&(&b.tenant, b.place)));
    if queued.is_empty() && matches!(format, Format::Text | Format::Wide) {
        output::note(namespace.map_or("No pod waits.".into(), |own| {
            format!("No pod waits in namespace {own}; -A lists all.")
        }));
    }
    output::show(
        format,
        &berth_server::list(queued.iter().map(|each| json!(each)).collect()),
        || render::queue(&queued),
    )
}
