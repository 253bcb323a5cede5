//! `berth size`, and the bounds that every size is held to.

use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use crate::support::*;

const HEADER: &str =
    "workload,seconds,cpu_request_milli,cpu_peak_milli,memory_request_bytes,memory_peak_bytes";

fn size(table: &str, flags: &[&str]) -> Ran {
    berth(&[&["size", "-f", "-"], flags].concat(), table)
}

#[test]
fn each_run_is_sized_from_those_before_it_and_a_kill_wastes_its_grant() {
    let row =
        |workload: &str, gb: u64| format!("{workload},3600,8000,1000,20000000000,{gb}000000000\n");
    let table = format!(
        "{HEADER}\n{}{}{}{}",
        row("a", 5).repeat(10),
        row("b", 30),
        row("a", 8),
        row("a", 8)
    );
    let result = size(&table, &["--plugin", "peak", "-o", "json"]).json();
    let last = |field| column(&result["runs"], field).as_array().unwrap()[9..].to_vec();
    assert_eq!(last("memory_bytes"), [20u64, 20, 7, 12].map(|gb| json!(gb * 1_000_000_000)));
    assert_eq!(last("cpu_milli"), [8000, 8000, 2000, 2000]);
    assert_eq!(last("killed"), [false, false, true, false]);
    assert_eq!(
        result["summary"]["memory_gb_hours"]["wasted"].as_f64().unwrap().round(),
        10.0 * 15.0 + (7.0 + 12.0) + 4.0
    );
    insta::assert_snapshot!(size(&table, &["--plugin", "peak"]).ok());
}

#[test]
fn a_table_with_semicolons_may_have_either_decimal_mark_if_a_cell_shows_which() {
    let waste = |first: &str, second: &str| {
        let table = format!(
            "{}\na;{first};1;1;3600000000000;1\nA;{second};1;NaN;3600000000000;1",
            HEADER.replace(',', ";")
        );
        size(&table, &["--plugin", "peak", "-o", "json"])
    };
    for (first, second) in [("1.250", "0.75"), ("1,250", "0,75")] {
        let summary = waste(first, second).json()["summary"].take();
        assert_eq!(
            (summary["memory_gb_hours"]["wasted"].as_f64().unwrap().round(), &summary["workloads"]),
            (2.0, &json!(1))
        );
    }
    assert_has(waste("1.250", "2").error(), "is ambiguous");
    assert_has(waste("1.250", "0,75").error(), "is ambiguous");
}

#[test]
fn a_table_or_a_plugin_that_cannot_be_used_says_why() {
    let peak = ["--plugin", "peak"];
    assert_has(
        size(&format!("{HEADER}\na,1,1,1,1,2Gi"), &peak).error(),
        "line 2: memory_peak_bytes: \"2Gi\" is not a number",
    );
    assert_has(
        size(&format!("{HEADER}\na,1,1,1,1"), &peak).error(),
        "line 2: it ends before memory_peak_bytes",
    );
    assert_has(
        size(&HEADER.replace(",seconds", ""), &peak).error(),
        "the column `seconds` is missing",
    );
    assert_has(size(HEADER, &peak).error(), "the files hold no runs");
    assert_has(
        size(&format!("{HEADER}\na,1,1,1,1,1"), &["--plugin", "binpack"]).error(),
        "nothing sizes these runs",
    );
}

#[test]
fn rightsize_beats_peak_and_the_percentile_rule_on_public_workflows() {
    let Some(folder) = public_data("usage") else { return };
    let settings = tempfile::NamedTempFile::with_suffix(".json").unwrap();
    std::fs::write(
        &settings,
        policy("all", "peak", json!({"ignoreUpTo": {"memory": 0}})).to_string(),
    )
    .unwrap();
    let mut total = 0.0;
    // The waste of `peak` without its floor on readings, as published with the tables.
    for (table, published) in [("eager", 2880.0), ("mag", 2230.0), ("rnaseq", 813.0)] {
        let summary = |flags: [&str; 2]| {
            let file = folder.join(format!("{table}.csv"));
            berth(&[&["size", "-o", "json", "-f", file.to_str().unwrap()][..], &flags].concat(), "")
                .json()["summary"]
                .take()
        };
        let waste = |summary: &Value| summary["memory_gb_hours"]["wasted"].as_f64().unwrap();
        let (peak, ours) = (
            summary(["-f", settings.path().to_str().unwrap()]),
            summary(["--plugin", "rightsize"]),
        );
        assert_eq!(waste(&peak).round(), published);
        assert!(
            waste(&ours) <= 0.6 * published && ours["killed_percent"].as_f64().unwrap() <= 2.0,
            "{table}: {ours}"
        );
        total += waste(&ours);
    }
    assert!(total <= 0.85 * (1019.0 + 1342.0 + 251.0), "{total}");
}

/// One run's peak of each resource, which `peak` with these settings gives the container as it is.
fn exact_sizes(name: &str, cpu_milli: u64, memory_mi: u64) -> Value {
    let run = json!({"endedAt": "2030-01-01T00:00:00Z", "peak": {"cpu": format!("{cpu_milli}m"), "memory": format!("{memory_mi}Mi")}});
    let spec =
        json!({"workload": format!("Pod/{name}"), "containers": [{"name": "app", "runs": [run]}]});
    json!({"apiVersion": "berth.dev/v1", "kind": "UsageProfile", "metadata": {"name": name, "namespace": name}, "spec": spec})
}

#[test]
fn no_size_breaks_a_limit_range_passes_its_limit_lowers_the_qos_class_or_outgrows_the_nodes() {
    let mut runner = TestRunner::new(Config { rng_seed: RngSeed::Fixed(4), ..Config::default() });
    let one = (1..2000u64, 1..=3u64, any::<[bool; 4]>(), 1..12_000u64);
    let cases = prop::collection::vec(one, 300).new_tree(&mut runner).unwrap().current();
    let settings = json!({"minRuns": 1, "factor": 1, "roundTo": {"cpu": "1m", "memory": 1}, "ignoreUpTo": {"cpu": 0, "memory": 0}});
    let mut objects =
        vec![node("small", 2, 0), node("large", 8, 0), policy("sizes", "peak", settings)];
    let milli = |amount: u64| format!("{amount}m");
    for (number, &(request, ratio, [has_limit, has_range, has_pod_range, _], wanted)) in
        cases.iter().enumerate()
    {
        let name = format!("n{number}");
        let mut resources = json!({"requests": {"cpu": milli(request), "memory": "1Gi"}, "limits": {"memory": "1Gi"}});
        if has_limit || has_range || has_pod_range {
            resources["limits"]["cpu"] = milli(request * ratio).into();
        }
        let ranges = [
            has_range.then(|| json!({"type": "Container", "min": {"cpu": milli(request / 2)}, "max": {"cpu": 6}, "maxLimitRequestRatio": {"cpu": 3}})),
            has_pod_range.then(|| json!({"type": "Pod", "max": {"cpu": 7}})),
        ];
        objects.extend([
            json!({"apiVersion": "v1", "kind": "LimitRange", "metadata": {"name": "r", "namespace": name}, "spec": {"limits": Vec::from_iter(ranges.into_iter().flatten())}}),
            exact_sizes(&name, wanted, wanted),
            pod(&name).with("metadata.namespace", name.as_str()).with("spec.containers.0.resources", resources),
        ]);
    }
    let pods = offline("admit", &objects, &[]).json()["items"].take();
    let mut resized = 0;
    for (at, &(before, ratio, [_, has_range, has_pod_range, _], wanted)) in cases.iter().enumerate()
    {
        let resources = &pods[at]["spec"]["containers"][0]["resources"];
        let cpu = |side: &str| {
            serde_json::from_value(resources[side]["cpu"].clone())
                .ok()
                .map(berth_quantity::Quantity::milli)
        };
        let (request, limit) = (cpu("requests").unwrap(), cpu("limits"));
        assert!(
            request <= 8000
                && limit.is_none_or(|limit| request <= limit && (ratio > 1 || request == limit)),
            "{resources}"
        );
        assert!(
            !has_range || (request >= before / 2 && limit <= Some(6000.min(3 * request))),
            "{resources}"
        );
        assert!(!has_pod_range || limit <= Some(7000), "{resources}");
        assert!(has_range || has_pod_range || request == wanted.min(8000), "{resources}");
        assert_eq!(resources["requests"]["memory"], resources["limits"]["memory"]);
        resized += usize::from(request != before);
    }
    assert!(resized > 200, "{resized}");
}

#[test]
fn a_plugin_that_sets_only_a_request_keeps_the_pods_class_and_limit() {
    let doubled = |resources: Value| {
        let pod = pod("p")
            .annotated("misbehave", "size double")
            .with("spec.containers.0.resources", resources);
        offline("admit", &[pod], &["--plugin", &test_plugin("misbehave")]).json()["items"][0]["spec"]["containers"][0]["resources"].take()
    };
    let both = |cpu: &str, memory: &str| json!({"cpu": cpu, "memory": memory});
    let resources = |requests, limits| json!({"requests": requests, "limits": limits});
    assert_eq!(
        doubled(resources(both("1", "1Gi"), both("1", "1Gi"))),
        resources(both("2", "2Gi"), both("2", "2Gi"))
    );
    assert_eq!(
        doubled(resources(both("2", "1Gi"), both("3", "4Gi"))),
        resources(both("3", "2Gi"), both("3", "4Gi"))
    );

    let to_nothing = policy("sizes", "resources", json!({"caps": {"cpu": 0}}));
    let burstable = pod("p").with("spec.containers.0.resources.requests.cpu", 1);
    let result = offline("admit", &[to_nothing, burstable], &[]).json();
    assert_eq!(
        result["workloads"][0]["steps"][0]["advice"],
        json!(["left the cpu of app as it was; held to the pod's QoS class"])
    );
}

#[test]
fn a_sidecar_and_a_size_leave_a_pod_that_the_namespace_and_a_node_accept() {
    let object = |kind: &str, spec: Value| json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": "own"}, "spec": spec});
    let range = |ranges: Value| object("LimitRange", json!({"limits": ranges}));
    let cpu = |rules: Value, app: Value, floor: u32| {
        let sidecar =
            policy("logs", "sidecar", json!({"sidecars": [{"container": {"name": "ship"}}]}));
        let sizes = policy("sizes", "peak", json!({"minRuns": 1, "factor": 1}));
        let history =
            exact_sizes("p", 1000 * u64::from(floor), 0).with("metadata.namespace", "default");
        let spec = offline(
            "admit",
            &[
                node("n", 4, 0),
                rules,
                sidecar,
                sizes,
                history,
                pod("p").with("spec.containers.0.resources", app),
            ],
            &[],
        )
        .json()["items"][0]["spec"]
            .take();
        ["containers", "initContainers"].map(|list| {
            ["requests", "limits"]
                .map(|side| {
                    spec[list][0]["resources"][side]["cpu"].as_str().unwrap_or("-").to_owned()
                })
                .join("/")
        })
    };
    let one = || json!({"requests": {"cpu": "1"}});
    assert_eq!(
        cpu(range(json!([{"type": "Container", "defaultRequest": {"cpu": "500m"}}])), one(), 5),
        ["3500m/-", "500m/-"]
    );
    assert_eq!(
        cpu(object("ResourceQuota", json!({"hard": {"cpu": 9}})), one(), 5),
        ["3900m/-", "100m/-"]
    );
    let within_pod = json!([{"type": "Container", "default": {"cpu": "500m"}}, {"type": "Pod", "max": {"cpu": 2}}]);
    assert_eq!(
        cpu(range(within_pod), json!({"limits": {"cpu": "1800m"}}), 0),
        ["-/1800m", "200m/200m"]
    );
    assert_eq!(
        cpu(
            range(json!([{"type": "Container", "maxLimitRequestRatio": {"cpu": 4}}])),
            json!({"limits": {"cpu": "1"}}),
            0
        ),
        ["-/1", "100m/100m"]
    );
    let scoped = object(
        "ResourceQuota",
        json!({"hard": {"limits.memory": "9Gi"}, "scopes": ["NotBestEffort"]}),
    );
    assert_eq!(cpu(scoped, json!({}), 2), ["-/-", "-/-"]);
}
