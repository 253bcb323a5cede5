//! Time limits in the simulator, beside baselines that share no code with berth.

use std::collections::BTreeSet;

use fastrand::Rng;

use crate::support::*;

/// Of whole nodes. Times are in seconds.
#[derive(Clone, Copy)]
pub struct Job {
    pub submit: u64,
    pub duration: u64,
    pub limit: u64,
    pub nodes: u64,
}

/// Each job's start under first come, first served; or if it `backfills`, under EASY.
pub fn baseline(jobs: &[Job], nodes: u64, backfills: bool) -> Vec<u64> {
    let (mut starts, mut queue, mut next) = (vec![0; jobs.len()], Vec::<usize>::new(), 0);
    let (mut running, mut free) = (BTreeSet::<(u64, usize)>::new(), nodes);
    while let Some(now) = running
        .first()
        .map(|own| own.0)
        .into_iter()
        .chain(jobs.get(next).map(|own| own.submit))
        .min()
    {
        while running.first().is_some_and(|(end, _)| *end <= now) {
            free += jobs[running.pop_first().unwrap().1].nodes;
        }
        while jobs.get(next).is_some_and(|job| job.submit <= now) {
            queue.push(next);
            next += 1;
        }
        // The start of the first job that waits, and how many nodes it leaves over then.
        let mut promise: Option<(u64, u64)> = None;
        queue.retain(|at| {
            let job = jobs[*at];
            let may_start = job.nodes <= free
                && promise.is_none_or(|(start, spare)| {
                    backfills && (now + job.limit <= start || job.nodes <= spare)
                });
            if may_start {
                if let Some((_, spare)) =
                    promise.as_mut().filter(|(start, _)| now + job.limit > *start)
                {
                    *spare -= job.nodes;
                }
                (starts[*at], free) = (now, free - job.nodes);
                running.insert((now + job.duration, *at));
            } else if promise.is_none() {
                let ends = Vec::from_iter(
                    running
                        .iter()
                        .map(|(_, own)| (starts[*own] + jobs[*own].limit, jobs[*own].nodes)),
                );
                let free_at = |time: u64| {
                    free + ends.iter().filter(|own| own.0 <= time).map(|own| own.1).sum::<u64>()
                };
                let start = ends
                    .iter()
                    .map(|own| own.0)
                    .filter(|time| free_at(*time) >= job.nodes)
                    .min()
                    .unwrap();
                promise = Some((start, free_at(start) - job.nodes));
            }
            !may_start
        });
    }
    starts
}

/// The first record of each job.
fn simulate(jobs: &[Job], nodes: u64, flags: &[&str]) -> Vec<Value> {
    let file = tempfile::NamedTempFile::with_suffix(".json").unwrap();
    std::fs::write(
        &file,
        Value::from_iter((0..nodes).map(|at| node(&format!("n{at}"), 1, 0))).to_string(),
    )
    .unwrap();
    let mut table =
        String::from("name,submit,duration,time_limit,pods,cpu_milli,memory_mib,num_gpu\n");
    for (at, Job { submit, duration, limit, nodes }) in jobs.iter().enumerate() {
        table += &format!("job-{at},{submit},{duration},{limit},{nodes},1000,1,0\n");
    }
    let command = ["simulate", "-o=json", "-f=-", "-f", file.path().to_str().unwrap()];
    let report = berth(&[&command, flags].concat(), &table).json();
    let groups = report["pods"].as_array().unwrap().chunk_by(|a, b| a["group"] == b["group"]);
    groups.map(|pods| pods[0].clone()).collect()
}

#[test]
fn jobs_of_whole_nodes_start_exactly_as_under_easy_backfilling() {
    for (seed, flags) in [(1, &[][..]), (2, &[]), (3, &["--plugin=spread"])] {
        let (mut random, mut submit) = (Rng::with_seed(seed), 0);
        let jobs = Vec::from_iter((0..150).map(|_| {
            submit += random.u64(1..600);
            let limit = random.u64(1..4000);
            Job {
                submit,
                duration: random.u64(1..=limit),
                limit,
                nodes: (random.u64(1..=12) >> random.u32(..3)).max(1),
            }
        }));
        let starts = column(&json!(simulate(&jobs, 12, flags)), "start");
        assert_eq!(starts, json!(baseline(&jobs, 12, true)), "seed {seed}");
        assert_ne!(starts, json!(baseline(&jobs, 12, false)));
    }
}

#[test]
fn a_job_that_overruns_in_the_way_is_ended_and_one_that_ends_at_its_limit_is_not() {
    let job = |submit, duration, limit, nodes| Job { submit, duration, limit, nodes };
    let jobs = [job(0, 100, 100, 1), job(1, 10, 10, 2), job(2, 500, 50, 1)];
    let records = json!(simulate(&jobs, 2, &[]));
    assert_eq!(
        [column(&records, "start"), column(&records, "end")],
        [json!([0, 100, 2]), json!([100, 110, 100])]
    );
    assert_eq!(column(&records, "preempted"), json!([false, false, true]));
    assert_has(&records[2]["reason"], "past its time limit");
    let rows = ["slow,0,500,1000,50", "next,1,10,1000,10"];
    let report = |flags| simulate_rows(&[node("n", 1, 0)], "time_limit", &rows, flags);
    assert_eq!(
        (&report(&[])["summary"]["placed"], &report(&["--explain=slow"])["node"]),
        (&json!(2), &json!("n"))
    );
    assert_eq!(simulate(&jobs, 2, &["--no-backfill"])[1]["start"], 502);
}
