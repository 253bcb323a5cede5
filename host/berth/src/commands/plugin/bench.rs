//! `berth plugin bench`. Its JSON form is a public interface.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail};
use berth_files::{Input, sources};
use berth_objects::{GANG_ANNOTATION, GANG_SIZE_ANNOTATION, GPU_RESOURCE, machine_node};
use berth_sandbox::Cost;
use berth_simulator::{Options, simulate};
use serde::Serialize;
use serde_json::{Value, json};

use super::Trial;
use super::trial::{POLICY_NAME, input_of};
use crate::cli::Bench;
use crate::output;

/// The calls of one kind. Each percentage is the worst call's share of its limit.
#[derive(Serialize)]
struct Row {
    call: &'static str,
    count: usize,
    median_micros: u128,
    longest_micros: u128,
    time_percent: f64,
    most_fuel: u64,
    fuel_percent: f64,
    most_memory_bytes: usize,
    memory_percent: f64,
}

fn made_up(nodes: u32, pods: u32) -> Vec<Value> {
    let node = |at: u32| {
        let mut node = machine_node(&format!("node-{at}"), 64_000, 256 << 30, 8, 110);
        let labels = &mut node["metadata"]["labels"];
        (labels["topology.kubernetes.io/zone"], labels["rack"]) =
            (format!("zone-{}", at % 3).into(), format!("rack-{}", at / 20).into());
        node
    };
    let pod = |at: u32| {
        let requests = json!({"cpu": 1 + at % 7, "memory": format!("{}Gi", 1 + at % 13), GPU_RESOURCE: at % 3});
        let mut metadata =
            json!({"name": format!("pod-{at}"), "labels": {"app": format!("app-{}", at % 10)}});
        // Each twenty begin with a gang of four.
        if at % 20 < 4 && at - at % 20 + 4 <= pods {
            metadata["annotations"] =
                json!({GANG_ANNOTATION: format!("gang-{}", at / 20), GANG_SIZE_ANNOTATION: "4"});
        }
        let container =
            json!({"name": "app", "image": "app:1", "resources": {"requests": requests}});
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": {"containers": [container]}})
    };
    (0..nodes).map(node).chain((0..pods).map(pod)).collect()
}

pub(super) fn run(trial: &Trial, arguments: &Bench) -> Result<()> {
    let input = if arguments.files.is_empty() {
        input_of(made_up(arguments.nodes, arguments.pods))?
    } else {
        Input::read(&sources(&arguments.files)?)?
    };
    let settings = arguments.settings.as_deref().map_or_else(
        || trial.usual_settings(),
        |text| serde_saphyr::from_str(text).context("--settings"),
    )?;
    trial.plugin.take_costs();
    let report = simulate(
        &input,
        trial.policies(&input, settings, input.named_readings(), Vec::new())?,
        Options::default(),
        &|_| {},
    )?;
    let mut by_call: BTreeMap<&str, Vec<Cost>> = BTreeMap::new();
    trial
        .plugin
        .take_costs()
        .into_iter()
        .filter(|cost| cost.call != "describe")
        .for_each(|cost| by_call.entry(cost.call).or_default().push(cost));
    let limits = &trial.plugin.limits;
    let row = |(call, mut costs): (&'static str, Vec<Cost>)| {
        costs.sort_by_key(|cost| cost.time);
        let (longest, memory) = (
            costs[costs.len() - 1].time,
            costs.iter().map(|cost| cost.memory_bytes).max().unwrap_or(0),
        );
        Row {
            call,
            count: costs.len(),
            median_micros: costs[costs.len() / 2].time.as_micros(),
            longest_micros: longest.as_micros(),
            time_percent: 100.0 * longest.div_duration_f64(limits.timeout),
            most_fuel: costs.iter().map(|cost| cost.fuel).max().unwrap_or(0),
            fuel_percent: costs
                .iter()
                .map(|cost| 100.0 * cost.fuel as f64 / cost.fuel_limit as f64)
                .fold(0.0, f64::max),
            most_memory_bytes: memory,
            memory_percent: 100.0 * memory as f64 / limits.memory_bytes as f64,
        }
    };
    let (rows, summary) = (Vec::from_iter(by_call.into_iter().map(row)), &report.summary);
    output::show(
        arguments.output.format,
        &json!({"nodes": summary.nodes, "pods": summary.pods, "calls": rows}),
        || {
            let head = [
                format!(
                    "{} pods on {} nodes. In brackets, the share of the limit.\n",
                    summary.pods, summary.nodes
                ),
                "CALL\tCOUNT\tMEDIAN\tLONGEST\tMOST FUEL\tMOST MEMORY".into(),
            ];
            head.into_iter().chain(rows.iter().map(line)).collect()
        },
    )?;
    match summary
        .policies
        .iter()
        .find(|each| &*each.reference.policy == POLICY_NAME && each.failures > 0)
    {
        Some(own) => bail!(
            "{} calls failed; the last: {}",
            own.failures,
            own.last_failure.as_deref().unwrap_or_default()
        ),
        None => Ok(()),
    }
}

fn line(row: &Row) -> String {
    let Row {
        call,
        count,
        median_micros,
        longest_micros,
        time_percent,
        most_fuel,
        fuel_percent,
        memory_percent,
        ..
    } = row;
    let mib = row.most_memory_bytes as f64 / f64::from(1 << 20);
    format!(
        "{call}\t{count}\t{median_micros} µs\t{longest_micros} µs ({time_percent:.1}%)\t{most_fuel} ({fuel_percent:.1}%)\t{mib:.1} MiB ({memory_percent:.1}%)"
    )
}
