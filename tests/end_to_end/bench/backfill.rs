//! The KTH-SP2 log, beside EASY backfilling and first come, first served.

use serde::Deserialize;

use super::busy::run_simulation;
use super::{Row, Target, row};
use crate::backfill::{Job, baseline};
use crate::support::*;

#[derive(Deserialize)]
struct Report {
    pods: Vec<Record>,
}

#[derive(Deserialize)]
struct Record {
    group: String,
    start: u64,
}

/// The mean bounded slowdown, the mean wait and the longest wait.
fn figures(jobs: &[Job], starts: &[u64]) -> [f64; 3] {
    assert_eq!(jobs.len(), starts.len());
    let waits = jobs
        .iter()
        .zip(starts)
        .map(|(job, start)| ((start - job.submit) as f64, job.duration as f64));
    let slowdowns = waits.clone().map(|(wait, run)| ((wait + run) / run.max(10.0)).max(1.0));
    let (waits, count) = (waits.map(|(wait, _)| wait), jobs.len() as f64);
    [slowdowns.sum::<f64>() / count, waits.clone().sum::<f64>() / count, waits.fold(0.0, f64::max)]
}

pub fn measure() -> Vec<Row> {
    let Some(folder) = public_data("backfill") else { return Vec::new() };
    let table = std::fs::read_to_string(folder.join("kth.csv")).unwrap();
    assert!(table.starts_with("name,user,submit,duration,time_limit,pods,"));
    let jobs = Vec::from_iter(table.lines().skip(1).map(|line| {
        let [submit, duration, limit, nodes] =
            [2, 3, 4, 5].map(|at| line.split(',').nth(at).unwrap().parse().unwrap());
        Job { submit, duration, limit, nodes }
    }));
    let machines = folder.join("nodes.csv");
    let nodes = std::fs::read_to_string(&machines).unwrap().lines().count() as u64 - 1;
    let simulate = |table: &str| {
        let file = tempfile::NamedTempFile::with_suffix(".csv").unwrap();
        std::fs::write(&file, table).unwrap();
        let run = run_simulation(file.path(), &["-f", machines.to_str().unwrap()]);
        let Report { pods } = serde_json::from_slice(&run.output).unwrap();
        let starts =
            Vec::from_iter(pods.chunk_by(|a, b| a.group == b.group).map(|own| own[0].start));
        (figures(&jobs, &starts), run)
    };
    let without_limit = |line: &str| {
        let mut cells = Vec::from_iter(line.split(','));
        cells.remove(4);
        cells.join(",") + "\n"
    };
    let (timed, run) = simulate(&table);
    let (untimed, _) = simulate(&String::from_iter(table.lines().map(without_limit)));
    let [easy, in_order] =
        [true, false].map(|backfills| figures(&jobs, &baseline(&jobs, nodes, backfills)));
    vec![
        row("Bounded slowdown, beside EASY", "", timed[0], easy[0], Target::AtMost(1.1)),
        row("Mean wait, beside EASY", "s", timed[1], easy[1], Target::AtMost(1.1)),
        row("Longest wait, beside EASY", "s", timed[2], easy[2], Target::AtMost(1.25)),
        row(
            "Mean wait without limits, beside first come, first served",
            "s",
            untimed[1],
            in_order[1],
            Target::AtMost(0.1),
        ),
        row(
            "Longest wait without limits, beside the same",
            "s",
            untimed[2],
            in_order[2],
            Target::AtMost(1.0),
        ),
        row(
            "CPU for the run with limits, beside its budget",
            "s",
            run.cpu_seconds,
            15.0,
            Target::AtMost(1.0),
        ),
        row("Memory for it, beside its budget", "MiB", run.peak_mib, 400.0, Target::AtMost(1.0)),
    ]
}
