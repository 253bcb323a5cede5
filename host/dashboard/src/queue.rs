//! The waiting pods, in their tenants' order.

use std::collections::HashSet;

use berth_engine::DEFAULT_TENANT;
use berth_policy::now;
use berth_policy_kinds::{Queued, WaitingPod};
use serde_json::Value;

use crate::objects::{PageQuery, first_rows};
use crate::{DataSource, ListedPod};

/// Of every namespace.
pub(crate) fn waiting_pods(source: &dyn DataSource) -> Vec<WaitingPod> {
    let mut waiting = Vec::new();
    source.pods(&mut |ListedPod { pod, is_queued, waits_for, estimate, .. }| {
        waiting.extend(is_queued.then(|| WaitingPod {
            pod: pod.clone(),
            reason: waits_for.map(String::from),
            delayed_by: None,
            estimate: estimate.cloned(),
        }));
    });
    source.read(|scheduler| {
        for each in &mut waiting {
            let engine = scheduler.engine();
            each.delayed_by = engine.delay_of(&each.pod.uid);
            // The engine's pod also has the gang and the queue that its workload gives it.
            if let Some(resolved) = engine.waiting_pod(&each.pod.uid) {
                each.pod = resolved.clone();
            }
        }
    });
    waiting
}

pub(crate) fn all(source: &dyn DataSource, query: &PageQuery) -> Value {
    let (viewer, tenants) = (source.viewer(), source.read(|scheduler| scheduler.tenants().clone()));
    let mut waiting = waiting_pods(source);
    // A place in the default tenant would tell of strangers' pods.
    waiting.retain(|WaitingPod { pod, .. }| {
        viewer.sees(&pod.namespace) || tenants.of_pod(pod).name != DEFAULT_TENANT
    });
    let is_found = |WaitingPod { pod, reason, .. }: &&WaitingPod| {
        let further = [&tenants.of_pod(pod).name, reason.as_deref().unwrap_or_default()];
        viewer.sees(&pod.namespace) && query.finds_pod(pod, &further)
    };
    let found = waiting
        .iter()
        .filter(is_found)
        .map(|each| (each.pod.namespace.clone(), each.pod.name.clone()));
    let found = HashSet::<(String, String)>::from_iter(found);
    let mut queued = Queued::line_up(waiting, &tenants, now());
    queued.retain(|each| found.contains(&(each.namespace.clone(), each.name.clone())));
    // Every tenant's head is on the page, however long another's line is.
    queued.sort_by_key(|each| each.place);
    first_rows(queued, |each| each)
}
