//! `berth get queue`: the waiting pods in their tenants' order, with what each waits for.

use std::sync::Arc;

use anyhow::Result;
use berth_objects::json::{given, items};
use berth_objects::{
    EXPLANATION_ANNOTATION, Estimate, Kind, LivePod, Metadata, PriorityClasses, why_it_waits,
};
use berth_policy_kinds::{Queued, Tenant, Tenants, WaitingPod};
use berth_server::Remote;
use berth_workloads::WorkloadKinds;
use serde_json::Value;

use crate::cli::{Format, SCHEDULER_NAME};
use crate::{output, render};

fn waiting(object: &Value) -> Option<WaitingPod> {
    let (live, status) = (LivePod::parse(object)?, &object["status"]);
    // A pod of a cluster has a scheduler, and one that berth has tried says so whatever its name.
    let is_ours = object["metadata"]["resourceVersion"].is_null()
        || live.scheduler_name == SCHEDULER_NAME
        || object["metadata"]["annotations"][EXPLANATION_ANNOTATION].is_string();
    let scheduled = items(&status["conditions"]).find(|each| each["type"] == "PodScheduled");
    let reason = scheduled.and_then(|each| given(&each["message"]));
    (is_ours && live.node.is_none() && !live.pod.terminating && status["phase"] == "Pending").then(
        || WaitingPod {
            pod: live.pod,
            reason,
            delayed_by: why_it_waits(object).and_then(|own| own.delayed_by),
            estimate: Estimate::on(object),
        },
    )
}

pub fn get(
    namespace: Option<&str>,
    kinds: &WorkloadKinds,
    format: Format,
    client: &dyn Remote,
) -> Result<()> {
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
    // A workload can name the queue for its pods.
    let declarations = super::workloads::declared(kinds, namespace, client)?.declarations;
    let resolved = |object: &Value| {
        let mut own = waiting(object)?;
        let part_of = Metadata::of(object).ok().and_then(|own| kinds.part_of(&own));
        let resolved =
            declarations.resolve(&own.pod, part_of.as_ref(), &PriorityClasses::default());
        Arc::make_mut(&mut own.pod).queue = resolved.queue.clone();
        Some(own)
    };
    let pods = objects.iter().filter_map(resolved).collect();
    let mut queued = Queued::line_up(pods, &tenants, berth_policy::now());
    queued.retain(|each| namespace.is_none_or(|own| own == each.namespace));
    if queued.is_empty() && matches!(format, Format::Text | Format::Wide) {
        output::note(namespace.map_or("No pod waits.".into(), |own| {
            format!("No pod waits in namespace {own}; -A lists all.")
        }));
    }
    output::show(format, &berth_server::list(&queued), || {
        render::queue(&queued, format == Format::Wide)
    })
}
