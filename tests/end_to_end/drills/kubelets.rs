//! Stands for the kubelets of nodes that come and go. A pod runs for a moment, and a gang's member
//! only ends once all of its gang has nodes, so a gang that stays partial is stuck.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use super::owners::{collection_of, name_of};
use crate::cluster::hooked::*;

/// A pod with this label runs until it loses it.
pub const LASTS: &str = "berth.test/lasts";
const TICK: Duration = Duration::from_millis(200);
const RUN_TIME: Duration = Duration::from_millis(1500);

fn status(phase: &str, reason: Option<&str>) -> Value {
    let now = format!("{:.0}", jiff::Timestamp::now());
    let state = match phase {
        "Running" => json!({"running": {"startedAt": now}}),
        _ => {
            json!({"terminated": {"exitCode": if reason.is_some() { 143 } else { 0 }, "startedAt": now, "finishedAt": now}})
        }
    };
    json!({"phase": phase, "reason": reason, "containerStatuses": [{"name": "app", "state": state}]})
}

pub fn is_holder(pod: &Value) -> bool {
    pod["metadata"]["labels"]["berth.dev/gpu-holder"].is_string()
}

/// Its GPU's UUID is its own uid.
fn holding(holder: &Value) -> Value {
    let state = json!({"terminated": {"exitCode": 0, "message": format!("GPU-{}", holder["metadata"]["uid"].as_str().unwrap())}});
    json!({"phase": "Running", "initContainerStatuses": [{"name": "report", "state": state}]})
}

pub fn run(caller: &Caller, is_over: &AtomicBool) {
    let mut started = HashMap::new();
    while !is_over.load(Ordering::SeqCst) {
        std::thread::sleep(TICK);
        let lists = ["/api/v1/pods?fieldSelector=spec.nodeName!=", NODES]
            .map(|path| caller.call("GET", path, &Value::Null));
        let [Ok(pods), Ok(nodes)] = &lists else { continue };
        let [pods, nodes] = [pods, nodes].map(|list| list["items"].as_array().unwrap());
        for pod in pods {
            let (metadata, place) =
                (&pod["metadata"], format!("{}/{}", collection_of(pod), name_of(pod)));
            let report = |status: Value| {
                let patch = json!({"metadata": {"resourceVersion": metadata["resourceVersion"]}, "status": status});
                caller.call("PATCH", &format!("{place}/status"), &patch).ok();
            };
            let remove = || {
                let options =
                    json!({"gracePeriodSeconds": 0, "preconditions": {"uid": metadata["uid"]}});
                caller.call("DELETE", &place, &options).ok();
            };
            let (gang, size) = (
                &metadata["annotations"]["berth.dev/gang"],
                &metadata["annotations"]["berth.dev/gang-size"],
            );
            let members = pods
                .iter()
                .filter(|each| each["metadata"]["annotations"]["berth.dev/gang"] == *gang);
            let is_whole = members.count() >= size.as_str().map_or(1, |own| own.parse().unwrap());
            let (has_node, is_deleted) = (
                nodes.iter().any(|each| pod["spec"]["nodeName"] == name_of(each)),
                metadata["deletionTimestamp"].is_string(),
            );
            match pod["status"]["phase"].as_str().unwrap() {
                "Succeeded" | "Failed" if is_deleted => remove(),
                "Succeeded" | "Failed" => {}
                _ if !has_node => remove(),
                "Pending" if is_deleted => report(json!({"phase": "Failed"})),
                "Pending" if is_holder(pod) => report(holding(pod)),
                "Pending" => report(status("Running", None)),
                _ if is_deleted && is_holder(pod) => report(json!({"phase": "Succeeded"})),
                _ if is_deleted => report(status("Failed", Some("Terminated"))),
                _ if metadata["labels"][LASTS].is_string() || is_holder(pod) => {}
                _ if started
                    .entry(metadata["uid"].to_string())
                    .or_insert_with(Instant::now)
                    .elapsed()
                    > RUN_TIME
                    && is_whole =>
                {
                    report(status("Succeeded", None))
                }
                _ => {}
            }
        }
    }
}
