//! Public traces and manifests, as they are. `docs/testing.md` says where they come from.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::Path;

use crate::support::*;

fn simulate(nodes: &Path, pods: &Path, flags: &[&str]) -> Value {
    let files = ["simulate", "-f", nodes.to_str().unwrap(), "-f", pods.to_str().unwrap()];
    let report =
        berth(&[&files[..], &["--plugin", "binpack", "-o", "json"], flags].concat(), "").json();
    assert_never_overcommitted(nodes, &report["pods"]);
    report
}

/// Replays the records against the node table, by a count of its own.
fn assert_never_overcommitted(nodes: &Path, pods: &Value) {
    let mut free: HashMap<(String, String), i64> = HashMap::new();
    for line in std::fs::read_to_string(nodes).unwrap().lines().skip(1) {
        let cells: Vec<&str> = line.split(',').collect();
        let number = |index: usize| cells[index].parse::<i64>().unwrap();
        let devices = (0..number(3)).map(|device| (device.to_string(), 1000));
        let amounts =
            devices.chain([("cpu".into(), number(1)), ("memory".into(), number(2) << 20)]);
        free.extend(amounts.map(|(part, amount)| ((cells[0].to_owned(), part), amount)));
    }
    let mut changes: BTreeMap<i64, Vec<_>> = BTreeMap::new();
    for pod in pods.as_array().unwrap().iter().filter(|pod| !pod["node"].is_null()) {
        let devices = pod["gpus"]
            .as_array()
            .unwrap()
            .iter()
            .map(|device| (device.to_string(), &pod["gpu_milli"]));
        for (part, amount) in
            devices.chain(["cpu", "memory"].map(|part| (part.into(), &pod["requests"][part])))
        {
            for (time, sign) in [("start", -1), ("end", 1)] {
                let key = (pod["node"].as_str().unwrap().to_owned(), part.clone());
                changes
                    .entry(pod[time].as_i64().unwrap_or(i64::MAX))
                    .or_default()
                    .push((key, sign * amount.as_i64().unwrap()));
            }
        }
    }
    for (time, changes) in changes {
        changes.iter().for_each(|(key, amount)| *free.get_mut(key).unwrap() += amount);
        changes.iter().for_each(|(key, _)| assert!(free[key] >= 0, "{key:?} at {time}"));
    }
}

#[test]
fn binpack_is_within_0_4_of_the_published_best_fit() {
    let Some(openb) = public_data("openb") else { return };
    let (nodes, pods) =
        (openb.join("openb_node_list_gpu_node.csv"), openb.join("openb_pod_list_default.csv"));
    let allocated = ["1", "2", "3"].map(|seed| {
        let report = simulate(&nodes, &pods, &["--fill-gpus", "130", "--seed", seed]);
        report["summary"]["gpu_allocated_percent"].as_f64().unwrap()
    });
    let mean = allocated.iter().sum::<f64>() / 3.0;
    assert!((mean - 93.08).abs() <= 0.4, "{allocated:?}");
}

#[test]
fn every_openb_list_runs_as_it_is() {
    let Some(openb) = public_data("openb") else { return };
    for list in ["default", "cpu250", "gpushare100", "gpuspec33", "multigpu50"] {
        let pods = openb.join(format!("openb_pod_list_{list}.csv"));
        let report = simulate(&openb.join("openb_node_list_all_node.csv"), &pods, &[]);
        let rows = std::fs::read_to_string(pods).unwrap().lines().count() - 1;
        assert_eq!(report["summary"]["pods"], rows);
        assert!(report["summary"]["placed"].as_u64().unwrap() > rows as u64 * 3 / 4, "{list}");
    }
}

#[test]
fn every_training_job_waits_about_as_long_with_no_policy_as_with_binpack() {
    let Some(jobs) = public_data("jobs") else { return };
    let mean_wait = |flags: &[&str]| {
        let command = [&["simulate", "-o=json", "-f", jobs.to_str().unwrap()], flags].concat();
        berth(&command, "").json()["summary"]["mean_wait"].as_f64().unwrap()
    };
    let (by_default, with_binpack) = (mean_wait(&[]), mean_wait(&["--plugin=binpack"]));
    assert!(by_default <= 1.05 * with_binpack, "{by_default} s beside {with_binpack} s");
}

#[test]
fn every_training_job_runs_and_every_gang_starts_together() {
    let Some(jobs) = public_data("jobs") else { return };
    let report = simulate(&jobs.join("nodes.csv"), &jobs.join("helios.csv"), &[]);
    assert_eq!(report["summary"]["pending"], 0);
    let gangs = report["pods"].as_array().unwrap().chunk_by(|a, b| a["group"] == b["group"]);
    assert_eq!(
        gangs.filter(|gang| gang.iter().all(|pod| pod["start"] == gang[0]["start"])).count(),
        10_796
    );
    let pods = report["pods"].as_array().unwrap();
    let gangs = pods.chunk_by(|a, b| a["group"] == b["group"]).filter(|gang| gang.len() >= 4);
    let longest = gangs
        .map(|gang| gang[0]["start"].as_f64().unwrap() - gang[0]["submit"].as_f64().unwrap())
        .fold(0.0, f64::max);
    // Against strict first come, first served, as published with the trace.
    assert!(
        report["summary"]["mean_wait"].as_f64().unwrap() <= 0.6 * 91_661.0
            && longest <= 1.25 * 261_652.0,
        "{longest} {}",
        report["summary"]["mean_wait"]
    );
    let mut changes: Vec<_> = pods
        .iter()
        .flat_map(|pod| {
            [("start", 1), ("end", -1)]
                .map(|(field, sign)| (pod["node"].as_str(), pod[field].as_u64(), sign, pod))
        })
        .collect();
    changes.sort_by_key(|(node, time, sign, _)| (*node, *time, *sign));
    let mut used = [0; 3];
    for (.., sign, pod) in changes {
        for (used, (name, capacity)) in
            used.iter_mut().zip([("cpu", 48_000), ("memory", 393_216 << 20), ("nvidia.com/gpu", 8)])
        {
            *used += sign * pod["requests"][name].as_i64().unwrap();
            assert!(*used <= capacity, "{pod}");
        }
    }
}

/// The table in `docs/performance.md` is this one's output.
#[test]
#[ignore = "an experiment"]
fn each_users_wait_with_and_without_history() {
    let Some(jobs) = public_data("jobs") else { return };
    let table = std::fs::read_to_string(jobs.join("helios.csv")).unwrap();
    let users = BTreeSet::from_iter(table.lines().skip(1).filter_map(|row| row.split(',').nth(1)));
    let tenants = json!(Vec::from_iter(users.iter().map(|user| tenant(user, json!({})))));
    let [without, with] = [&[][..], &["--fair-share-half-life=7d"]].map(|flags| {
        let command = ["simulate", "-o=json", "-f=-", "-f", jobs.to_str().unwrap()];
        let report = berth(&[&command, flags].concat(), &tenants.to_string()).json();
        assert_eq!(report["summary"]["pending"], 0);
        // By user: jobs, GPU-hours, hours of waiting and the longest wait.
        let mut sums = BTreeMap::<String, [f64; 4]>::new();
        for gang in report["pods"].as_array().unwrap().chunk_by(|a, b| a["group"] == b["group"]) {
            let [submit, start, end] =
                ["submit", "start", "end"].map(|own| gang[0][own].as_f64().unwrap() / 3600.0);
            let gpus = gang.len() as f64 * gang[0]["requests"]["nvidia.com/gpu"].as_f64().unwrap();
            for name in [gang[0]["namespace"].as_str().unwrap(), "all"] {
                let [count, hours, waited, longest] = sums.entry(name.into()).or_default();
                *count += 1.0;
                *hours += gpus * (end - start);
                *waited += start - submit;
                *longest = longest.max(start - submit);
            }
        }
        sums
    });
    let mut by_use = Vec::from_iter(without);
    by_use.sort_by(|(_, a), (_, b)| b[1].total_cmp(&a[1]));
    for (name, [count, hours, waited, longest]) in by_use {
        let [.., waited_with, longest_with] = with[&name];
        let [mean, mean_with] = [waited, waited_with].map(|own| own / count);
        println!(
            "| {name} | {count} | {hours:.0} | {mean:.1} | {mean_with:.1} | {longest:.0} | {longest_with:.0} |"
        );
    }
}

#[test]
fn every_manifest_is_read_or_listed_as_skipped() {
    let Some(manifests) = public_data("manifests") else { return };
    let files = berth_files::sources(std::slice::from_ref(&manifests)).unwrap();
    assert!(files.len() > 50);
    for file in files {
        let summary = &berth(&["simulate", "-f", &file.name, "-o", "json"], "").json()["summary"];
        let list = berth(&["admit", "-f", &file.name, "-o", "json"], "").json();
        let is_a_setting = ["PriorityClass", "ResourceQuota", "PodGroup"]
            .iter()
            .any(|kind| file.text.contains(&format!("kind: {kind}")));
        let was_seen =
            summary["nodes"] != 0 || list["items"] != json!([]) || list["skipped"] != json!([]);
        assert!(was_seen || is_a_setting, "{}", file.name);
    }
    let together = berth(&["simulate", "-f", manifests.to_str().unwrap(), "-o", "json"], "").json();
    assert_eq!(together["summary"]["nodes"], 7);
}
