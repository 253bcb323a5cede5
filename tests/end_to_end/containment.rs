//! Plugins that break the rules, and what plugins can see.

use crate::support::*;

const ANY_HOOK: [(&str, &str); 7] = [
    ("loop", "ran out of fuel"),
    ("sleep-for-ever", "ran out of fuel"),
    ("flood", "ran out of fuel"),
    ("recurse", "overflowed its stack"),
    ("trap", "on purpose  [31m"),
    ("exit", "which the sandbox lacks"),
    ("memory", "passed its memory limit of 128 MiB"),
];

const BAD_ANSWERS: [(&str, &str); 16] = [
    ("place huge", "over the size limit"),
    ("place unknown-node", "node 9999 was not offered"),
    ("place unknown-gpu", "GPUs [40] were chosen where the pod needs 1 of ["),
    ("place extra-score", "2 scores for 1 candidates"),
    ("place nan", "the score NaN is not from 0 to 100"),
    ("inject huge", "over the size limit"),
    ("inject many", "1001 changes"),
    ("inject fat", "more than 1536 KiB"),
    ("inject deep", "nested more than 64 levels"),
    ("inject not-json", "not a JSON object"),
    ("inject unknown-container", "there is no container"),
    ("inject unknown-volume", "there is no volume named"),
    ("size huge", "over the size limit"),
    ("size unknown-container", "there is no container"),
    ("size above-limit", "a request of cpu is above the limit beside it"),
    ("validate huge", "over the size limit"),
];

fn faults() -> Vec<(String, &'static str)> {
    let hooks = ["inject", "size", "validate", "place"];
    let wild =
        hooks.iter().flat_map(|hook| ANY_HOOK.map(|(way, cause)| (format!("{hook} {way}"), cause)));
    wild.chain(BAD_ANSWERS.map(|(way, cause)| (way.to_owned(), cause))).collect()
}

fn misbehaving(name: &str, way: &str) -> Value {
    pod(name).annotated("misbehave", way).annotated("berth.dev/gpus", "0.01")
}

/// Simulates a pod for each way, each followed by a good one.
fn simulate(ways: &[&str], failure_policy: &str, flags: &[&str]) -> Ran {
    let plugin = test_plugin("misbehave");
    let policy =
        policy("bad", &hash_of(&plugin), json!({})).with("spec.failurePolicy", failure_policy);
    let mut objects = vec![node("a", 1, 4), policy];
    for (index, way) in ways.iter().enumerate() {
        objects.extend([misbehaving(&format!("bad-{index}"), way), pod(&format!("good-{index}"))]);
    }
    offline("simulate", &objects, &[&["--plugin", &plugin], flags].concat())
}

#[test]
fn every_fault_stops_only_its_own_pod_or_is_ignored() {
    let faults = faults();
    let ways: Vec<&str> = faults.iter().map(|(way, _)| way.as_str()).collect();
    for failure_policy in ["Fail", "Ignore"] {
        let ran = simulate(&ways, failure_policy, &["--plugin-fuel=20000000"]);
        let report = ran.json();
        for (pair, (way, cause)) in report["pods"].as_array().unwrap().chunks(2).zip(&faults) {
            assert_has(&pair[0], cause);
            assert_eq!(pair[0]["node"].is_null(), failure_policy == "Fail", "{way}");
            assert_eq!(pair[1]["node"], "a", "after {way}");
            assert!(!pair[1].to_string().contains("failure"), "after {way}: {}", pair[1]);
        }
        assert!(
            report["summary"]["policies"][0]["failures"].as_u64().unwrap() >= faults.len() as u64
        );
        assert!(ran.stderr.len() < 1 << 20 && !ran.stderr.contains('\x1b'));
    }
}

#[test]
fn the_daemon_runs_the_next_pod_after_every_fault() {
    let daemon = Daemon::start(&[]);
    let hash = daemon.berth(&format!("plugin push {}", test_plugin("misbehave"))).ok();
    daemon.apply(&[policy("bad", hash.trim(), json!({}))]).ok();
    let faults = faults()
        .into_iter()
        .filter(|(way, _)| way.starts_with("place") || way.starts_with("inject"));
    for (index, (way, cause)) in faults.enumerate() {
        let (bad, good) = (format!("bad-{index}"), format!("good-{index}"));
        let applied = daemon.apply(&[misbehaving(&bad, &way), pod(&good)]);
        daemon.wait_for(&good, "phase", "Succeeded");
        if way.starts_with("place") {
            assert_has(daemon.berth(&format!("explain {bad}")).ok(), cause);
            daemon.berth(&format!("delete pod {bad}")).ok();
        } else {
            assert_has(applied.error(), cause);
        }
    }
    let status = &daemon.berth("get clusterpolicy bad -o json").json()["status"];
    assert_has(&status["lastFailure"], "there is no volume named");
}

#[test]
fn a_days_sleep_returns_at_once_and_a_failing_observer_harms_no_pod() {
    let report = simulate(&["place sleep", "inject sleep", "observe trap"], "Fail", &[]).json();
    assert_eq!(report["summary"]["placed"], 6);
    assert_eq!(report["summary"]["policies"][0]["failures"], 1);
}

#[test]
fn the_clock_stops_what_fuel_does_not() {
    let flags = ["--plugin-fuel=1000000000000000", "--plugin-timeout=1s"];
    let pods = &simulate(&["place loop"], "Ignore", &flags).json()["pods"];
    assert_eq!(
        column(pods, "decision/policies/0/failure"),
        json!(["the plugin ran out of time", null])
    );
}

#[test]
fn a_bad_answer_is_not_half_applied() {
    let plugin = test_plugin("misbehave");
    let ignored = policy("bad", &hash_of(&plugin), json!({})).with("spec.failurePolicy", "Ignore");
    let ran =
        offline("admit", &[ignored, misbehaving("p", "inject not-json")], &["--plugin", &plugin]);
    assert_eq!(ran.json()["items"][0]["metadata"].get("labels"), None);
}

#[test]
fn a_plugin_that_always_fails_is_backed_off_and_the_run_ends() {
    let mut objects = vec![node("a", 1, 4)];
    objects.extend((0..200).map(|index| misbehaving(&format!("p-{index}"), "place trap")));
    let report = offline("simulate", &objects, &["--plugin", &test_plugin("misbehave")]).json();
    assert_eq!(report["summary"]["pending"], 200);
    assert!(report["summary"]["policies"][0]["failures"].as_u64().unwrap() < 100);
    assert_has(&report["pods"][199]["reason"], "backing off after repeated failures");
}

#[test]
fn a_plugin_that_misbehaves_at_load_does_not_load() {
    let plugin = test_plugin("misbehave");
    for (way, cause) in ANY_HOOK {
        let wild = policy("bad", &hash_of(&plugin), json!({way: true}));
        assert_has(offline("admit", &[wild], &["--plugin", &plugin]).error(), cause);
    }
}

fn probe(pods: &[(&str, &str)]) -> Value {
    let mut objects = vec![node("a", 1, 0)];
    objects.extend(
        (0..)
            .zip(pods)
            .map(|(index, (key, value))| pod(&format!("p{index}")).annotated(key, value)),
    );
    offline("simulate", &objects, &["--plugin", &test_plugin("probe")]).json()["pods"].take()
}

#[test]
fn a_plugin_sees_nothing_of_the_machine() {
    let questions =
        ["environment", "files", "clock", "hash-order"].map(|question| ("ask", question));
    let answers = column(&probe(&questions), "admission/0/warning");
    assert_eq!(answers.as_array().unwrap()[..3], ["0 0", "false", "Ok(0ns)"]);
    assert_eq!(answers, column(&probe(&questions), "admission/0/warning"));
}

#[test]
fn admission_is_always_fresh_and_placement_stays_warm_until_it_fails() {
    assert_eq!(column(&probe(&[("ask", "calls"); 2]), "admission/0/warning"), json!(["1", "1"]));
    let pods = probe(&["calls", "calls", "trap", "calls"].map(|question| ("probe", question)));
    assert_eq!(column(&pods, "decision/removed/0/reason"), json!(["1", "2", null, "1"]));
}

#[test]
fn an_observer_hears_of_each_pod_after_its_nodes_have_changed() {
    let daemon = Daemon::start(&[]);
    let hash = daemon.berth(&format!("plugin push {}", test_plugin("probe"))).ok();
    daemon.apply(&[policy("probe", hash.trim(), json!({})), shell_pod("p", "sleep 0.5")]).ok();
    daemon.wait_for("p", "phase", "Succeeded");
    daemon.apply(&[pod("q").annotated("probe", "heard")]).ok();
    let asked = daemon.wait_for("q", "conditions/0/reason", "Unschedulable");
    assert_has(&asked["status"]["conditions"][0]["message"], "refused by policy probe: +p:1 -p:0.");
}
