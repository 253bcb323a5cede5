//! The tables that `get` prints.

use berth_objects::json::items;
use berth_objects::{
    GPU_INDICES_ANNOTATION, GPU_RESOURCE, Kind, MANAGED_GPUS_LABEL, Time, pod_status,
    rounded_duration,
};
use berth_policy_kinds::{Queued, serving_plugin};
use serde_json::Value;

use super::cells::{Row, joined, text};
use super::jobs::job;
use super::resources::{budget, entry};
use super::tenants::tenants;
use super::{duration, short};

/// A table for each run of objects of one kind.
pub fn objects(objects: &[Value], with_namespace: bool, wide: bool) -> Vec<String> {
    let table = |same_kind: &[Value]| {
        let rows: Vec<Row> = match same_kind[0]["kind"].as_str() {
            Some("Tenant") => tenants(same_kind, wide),
            _ => same_kind.iter().flat_map(|object| rows(object, with_namespace, wide)).collect(),
        };
        lines(&rows)
    };
    objects
        .chunk_by(|a, b| a["kind"] == b["kind"])
        .map(table)
        .collect::<Vec<_>>()
        .join(&String::new())
}

pub fn queue(all: &[Queued], wide: bool) -> Vec<String> {
    let now = Time(berth_policy::now());
    let start = |time: Option<Time>| {
        time.map_or("unknown".into(), |own| rounded_duration(own.ms_since(now) / 1000))
    };
    let row = |each: &Queued| {
        let estimate = each.estimate.as_ref();
        let mut row = vec![
            ("TENANT", each.tenant.clone()),
            ("PLACE", each.place.to_string()),
            ("NAMESPACE", each.namespace.clone()),
            ("NAME", each.name.clone()),
            ("GANG", each.gang.clone().unwrap_or("-".into())),
            ("PRIORITY", each.priority.to_string()),
            ("WAITED", duration(each.waited_seconds)),
            ("STARTS IN", start(estimate.map(|own| own.likely_start))),
            ("AT LATEST", start(estimate.and_then(|own| own.latest_start))),
        ];
        if wide {
            row.push((
                "BEHIND",
                estimate.and_then(|own| own.waits_behind.clone()).unwrap_or("-".into()),
            ));
        }
        row.push(("WAITS FOR", each.waits_for.clone()));
        row
    };
    if all.is_empty() { Vec::new() } else { lines(&Vec::from_iter(all.iter().map(row))) }
}

fn lines(rows: &[Row]) -> Vec<String> {
    let header: Vec<&str> = rows.iter().take(1).flatten().map(|(title, _)| *title).collect();
    let cells =
        |row: &Row| row.iter().map(|(_, cell)| cell.as_str()).collect::<Vec<_>>().join("\t");
    std::iter::once(header.join("\t")).chain(rows.iter().map(cells)).collect()
}

fn rows(object: &Value, with_namespace: bool, wide: bool) -> Vec<Row> {
    let (metadata, kind) = (&object["metadata"], text(&object["kind"]));
    let mut row = Row::new();
    if kind == "Policy"
        || kind == "Override"
        || (with_namespace && !metadata["namespace"].is_null())
    {
        row.push(("NAMESPACE", text(&metadata["namespace"])));
    }
    // Several kinds of these may stand in one list.
    let title = ["ACCELERATOR", "IMAGE", "DATASET", "ALGORITHM", "TEAMDATASET", "TEAMALGORITHM"]
        .into_iter()
        .find(|own| wide && own.eq_ignore_ascii_case(&kind));
    row.push((title.unwrap_or("NAME"), text(&metadata["name"])));
    match kind.as_str() {
        "PrivacyBudget" => {
            return budget(object, wide)
                .into_iter()
                .map(|block| [row.clone(), block].concat())
                .collect();
        }
        "Accelerator" | "Image" | "Dataset" | "Algorithm" | "TeamDataset" | "TeamAlgorithm" => {
            row.extend(entry(&kind, object))
        }
        "MemberCluster" => row.extend(
            [("REACHABLE", "reachable"), ("MESSAGE", "message")]
                .map(|(title, field)| (title, text(&object["status"][field]))),
        ),
        "Pod" => row.extend(pod(object, wide)),
        "ClusterPolicy" | "Policy" => row.extend(policy(object, wide)),
        "Task" => row.extend(job(Kind::Task, object, wide)),
        "PyTorchJob" | "TFJob" => row.extend(job(Kind::PyTorchJob, object, wide)),
        "UsageLedger" => row.extend([
            ("THROUGH", text(&object["status"]["through"])),
            ("ROWS", items(&object["status"]["rows"]).count().to_string()),
        ]),
        "Node" => row.extend(node(object)),
        "UsageProfile" => {
            let runs =
                items(&object["spec"]["containers"]).map(|each| items(&each["runs"]).count());
            row.extend([
                ("WORKLOAD", text(&object["spec"]["workload"])),
                ("RUNS", runs.max().unwrap_or(0).to_string()),
            ]);
        }
        "Override" => row.extend(
            [("BY", "by"), ("AT", "at"), ("REASON", "reason")]
                .map(|(title, field)| (title, text(&object["spec"][field]))),
        ),
        "PolicyException" => row.extend([
            ("POLICIES", joined(&object["spec"]["policies"])),
            ("FOR NAMESPACE", text(&object["spec"]["namespace"])),
            ("EXPIRES", text(&object["spec"]["expires"])),
            ("REASON", text(&object["spec"]["reason"])),
        ]),
        "Reservation" => row.extend([
            ("TENANT", text(&object["spec"]["tenant"])),
            ("START", text(&object["spec"]["start"])),
            ("END", text(&object["spec"]["end"])),
            ("PHASE", text(&object["status"]["phase"])),
            ("NODES", items(&object["status"]["nodes"]).count().to_string()),
            ("PROBLEM", text(&object["status"]["conditions"][0]["message"])),
        ]),
        "PriorityClass" => row.push(("VALUE", text(&object["value"]))),
        _ => row.push(("LABELS", text(&metadata["labels"]))),
    }
    vec![row]
}

fn age(object: &Value) -> String {
    let created = text(&object["metadata"]["creationTimestamp"]).parse::<jiff::Timestamp>();
    created.map_or("-".into(), |at| {
        duration((jiff::Timestamp::now().as_second() - at.as_second()).max(0) as u64)
    })
}

fn pod(pod: &Value, wide: bool) -> Row {
    let status = &pod["status"];
    let all = items(&status["initContainerStatuses"]).chain(items(&status["containerStatuses"]));
    let sidecars =
        items(&pod["spec"]["initContainers"]).filter(|each| each["restartPolicy"] == "Always");
    let lasting: Vec<&Value> =
        sidecars.chain(items(&pod["spec"]["containers"])).map(|each| &each["name"]).collect();
    let ready =
        all.clone().filter(|each| each["ready"] == true && lasting.contains(&&each["name"]));
    let restarts: u64 = all.filter_map(|each| each["restartCount"].as_u64()).sum();
    let mut row = vec![
        ("READY", format!("{}/{}", ready.count(), lasting.len())),
        ("STATUS", pod_status(pod)),
        ("RESTARTS", restarts.to_string()),
        ("GPUS", text(&pod["metadata"]["annotations"][GPU_INDICES_ANNOTATION])),
        ("AGE", age(pod)),
    ];
    if wide {
        let scheduled = items(&status["conditions"]).find(|each| each["type"] == "PodScheduled");
        row.push(("NODE", text(&pod["spec"]["nodeName"])));
        row.push(("WAITS FOR", text(scheduled.map_or(&Value::Null, |each| &each["message"]))));
    }
    row
}

fn policy(policy: &Value, wide: bool) -> Row {
    let status = &policy["status"];
    let plugin = serving_plugin(policy);
    let wanted = plugin["sha256"].as_str().map(|hash| short(hash.trim_start_matches("sha256:")));
    let ready = &status["conditions"][0];
    let mut row = vec![
        (
            "PLUGIN",
            wanted
                .filter(|_| plugin["bundled"].is_null())
                .unwrap_or_else(|| text(&plugin["bundled"])),
        ),
        ("ACTIVE", short(status["activeSha256"].as_str().unwrap_or_default())),
        ("HOOKS", joined(&status["hooks"])),
        ("READY", text(&ready["status"])),
        ("FAILURES", text(&status["failures"])),
        ("CANDIDATE", text(&status["candidate"]["phase"])),
        ("AGE", age(policy)),
        ("MESSAGE", text(ready.get("message").unwrap_or(&status["override"]))),
    ];
    row.extend(wide.then(|| ("LAST FAILURE", text(&status["lastFailure"]))));
    row
}

/// Only the local node reports what is in use.
fn node(node: &Value) -> Row {
    let (status, offered) = (&node["status"], &node["status"]["allocatable"]);
    let amount = |name: &str| match status["requested"][name].as_str() {
        Some(used) => format!("{used}/{}", text(&offered[name])),
        None => text(&offered[name]),
    };
    let gpus =
        offered[GPU_RESOURCE].as_str().or(node["metadata"]["labels"][MANAGED_GPUS_LABEL].as_str());
    let mut row = vec![
        ("CPU", amount("cpu")),
        ("MEMORY", amount("memory")),
        ("PODS", amount("pods")),
        ("GPUS", gpus.unwrap_or("0").into()),
    ];
    row.extend(status.get("gpuFreeMilli").map(|free| ("FREE ON EACH (MILLI)", joined(free))));
    row
}
