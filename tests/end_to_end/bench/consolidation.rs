//! Alibaba's trace with its departures, on few enough nodes that pods wait, with and without moves.

use serde::Deserialize;

use super::busy::run_simulation;
use super::{Row, Target, row};
use crate::support::*;

/// The trace's peak is 66 GPUs.
const NODE_COUNTS: [usize; 2] = [7, 8];
const LARGE_GPUS: usize = 4;

#[derive(Deserialize)]
struct Report {
    pods: Vec<Record>,
}

#[derive(Deserialize)]
struct Record {
    attempt: u32,
    gpus: Vec<usize>,
    submit: f64,
    start: f64,
}

/// Until their first start, of the pods with at least so many GPUs.
fn mean_wait(records: &[Record], gpus: usize) -> f64 {
    let own =
        Vec::from_iter(records.iter().filter(|each| each.attempt == 1 && each.gpus.len() >= gpus));
    own.iter().map(|each| each.start - each.submit).sum::<f64>() / own.len() as f64
}

pub fn measure() -> Vec<Row> {
    let Some(folder) = public_data("openb") else { return Vec::new() };
    let read = |name: &str| std::fs::read_to_string(folder.join(name)).unwrap();
    let (pods, nodes) = (read("openb_pod_list_default.csv"), read("openb_node_list_gpu_node.csv"));
    let scratch = tempfile::tempdir().unwrap();
    let [pod_file, node_file] = ["pods.csv", "nodes.csv"].map(|name| scratch.path().join(name));
    let cells = std::iter::once("movable").chain(std::iter::repeat("true"));
    let movable = pods.lines().zip(cells).map(|(line, cell)| format!("{line},{cell}\n"));
    std::fs::write(&pod_file, String::from_iter(movable)).unwrap();

    let mut rows = Vec::new();
    for count in NODE_COUNTS {
        // Every pod of the trace fits a node of this model.
        let largest = nodes.lines().filter(|line| line.ends_with(",G3")).take(count);
        std::fs::write(&node_file, Vec::from_iter(nodes.lines().take(1).chain(largest)).join("\n"))
            .unwrap();
        let [with, without] = ["--consolidation=on", "--consolidation=off"].map(|flag| {
            let run = run_simulation(
                &pod_file,
                &["-f", node_file.to_str().unwrap(), "--plugin=binpack", flag],
            );
            serde_json::from_slice::<Report>(&run.output).unwrap().pods
        });
        let moves = with.len() - without.len();
        let of_all = format!("Mean wait on {count} nodes, with {moves} moves beside none");
        rows.push(row(&of_all, "s", mean_wait(&with, 0), mean_wait(&without, 0), Target::None));
        let [ours, theirs] = [&with, &without].map(|records| mean_wait(records, LARGE_GPUS));
        rows.push(row(
            &format!("The same, of pods with {LARGE_GPUS} GPUs or more"),
            "s",
            ours,
            theirs,
            Target::None,
        ));
    }
    rows
}
