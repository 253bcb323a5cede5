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
    estimate: Option<Estimate>,
}

#[derive(Deserialize)]
struct Estimate {
    likely_start: u64,
    latest_start: Option<u64>,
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

/// When EASY would start the last of the jobs, if they all ran to their limits and no more came.
fn projected_start(jobs: &[Job], starts: &[u64], nodes: u64) -> u64 {
    let now = jobs[jobs.len() - 1].submit;
    let (mut running, mut waiting) = (Vec::new(), Vec::new());
    for (job, start) in jobs.iter().zip(starts).filter(|(job, start)| *start + job.duration > now) {
        let limit = (start.min(&now) + job.limit).saturating_sub(now);
        let list = if *start <= now { &mut running } else { &mut waiting };
        list.push(Job { submit: now, duration: limit, limit, ..*job });
    }
    *baseline(&[running, waiting].concat(), nodes, true).last().unwrap()
}

/// For the jobs that wait. One with no estimate counts as late, and as told that it starts at once.
fn estimate_rows(jobs: &[Job], records: &[Record], nodes: u64) -> Vec<Row> {
    let starts = Vec::from_iter(records.iter().map(|each| each.start));
    let waiting = Vec::from_iter((0..jobs.len()).filter(|at| starts[*at] > jobs[*at].submit));
    let mean = |of: &dyn Fn(usize) -> u64| {
        waiting.iter().map(|at| of(*at) as f64).sum::<f64>() / waiting.len() as f64
    };
    let error = |guess: &dyn Fn(usize) -> u64| mean(&|at| guess(at).abs_diff(starts[at]));
    let estimate = |at: usize| records[at].estimate.as_ref();
    let in_time =
        mean(&|at| u64::from(estimate(at).and_then(|own| own.latest_start) >= Some(starts[at])));
    let likely = error(&|at| estimate(at).map_or(jobs[at].submit, |own| own.likely_start));
    let by_limits = error(&|at| projected_start(&jobs[..=at], &starts, nodes));

    let mut waits =
        Vec::from_iter(jobs.iter().zip(&starts).map(|(job, start)| (*start, start - job.submit)));
    waits.sort();
    let by_recent_waits = |count: usize| {
        error(&|at| {
            let known = &waits[..waits.partition_point(|(start, _)| *start <= jobs[at].submit)];
            let recent = &known[known.len().saturating_sub(count)..];
            jobs[at].submit
                + recent.iter().map(|(_, wait)| wait).sum::<u64>() / recent.len().max(1) as u64
        })
    };
    let by_waits = [10, 100, 1000].map(by_recent_waits).into_iter().fold(f64::INFINITY, f64::min);
    vec![
        row(
            "Waiting jobs that start by their latest start, beside the target",
            "%",
            100.0 * in_time,
            90.0,
            Target::AtLeast(1.0),
        ),
        row(
            "Mean error of the likely start, beside a projection by limits",
            "s",
            likely,
            by_limits,
            Target::AtMost(1.0),
        ),
        row(
            "The same, beside the mean of recent waits",
            "s",
            likely,
            by_waits,
            Target::AtMost(1.0),
        ),
    ]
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
    let simulate = |table: &str, flags: &[&str]| {
        let file = tempfile::NamedTempFile::with_suffix(".csv").unwrap();
        std::fs::write(&file, table).unwrap();
        let run =
            run_simulation(file.path(), &[&["-f", machines.to_str().unwrap()], flags].concat());
        let Report { mut pods } = serde_json::from_slice(&run.output).unwrap();
        pods.dedup_by(|next, first| next.group == first.group);
        (figures(&jobs, &Vec::from_iter(pods.iter().map(|each| each.start))), pods, run)
    };
    let without_limit = |line: &str| {
        let mut cells = Vec::from_iter(line.split(','));
        cells.remove(4);
        cells.join(",") + "\n"
    };
    let (timed, _, run) = simulate(&table, &[]);
    let (untimed, ..) = simulate(&String::from_iter(table.lines().map(without_limit)), &[]);
    let (ordered, ..) = simulate(&table, &["--plugin=short-first"]);
    let (_, estimated, _) = simulate(&table, &["--estimate-starts"]);
    let [easy, in_order] =
        [true, false].map(|backfills| figures(&jobs, &baseline(&jobs, nodes, backfills)));
    let mut rows = vec![
        row("Bounded slowdown, beside EASY", "", timed[0], easy[0], Target::AtMost(1.1)),
        row("Mean wait, beside EASY", "s", timed[1], easy[1], Target::AtMost(1.1)),
        row("Longest wait, beside EASY", "s", timed[2], easy[2], Target::AtMost(1.25)),
        row(
            "Bounded slowdown with `short-first`, beside EASY",
            "",
            ordered[0],
            easy[0],
            Target::AtMost(0.5),
        ),
        row("Mean wait with it", "s", ordered[1], easy[1], Target::AtMost(0.8)),
        row("Longest wait with it", "s", ordered[2], easy[2], Target::AtMost(1.5)),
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
    ];
    rows.extend(estimate_rows(&jobs, &estimated, nodes));
    rows
}
