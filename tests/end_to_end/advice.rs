//! The hooks that predict, order and price, and what plugins see of time, with real components.

use crate::support::*;

fn starts(objects: &[Value], rows: &[&str], flags: &[&str]) -> Value {
    let objects = [&[node("n", 1, 0)], objects].concat();
    column(&simulate_rows(&objects, "time_limit,user", rows, flags)["pods"], "start")
}

#[test]
fn short_first_goes_by_a_users_earlier_runs_and_not_by_the_limit() {
    let rows = [
        "slow-before,0,50000,1000,90000,slow",
        "quick-before,1,10,1000,90000,quick",
        "blocker,60000,100,1000,100,other",
        "slow,60001,50000,1000,90000,slow",
        "quick,60002,10,1000,90000,quick",
    ];
    assert_eq!(starts(&[], &rows, &[]), json!([0, 50000, 60000, 60100, 110100]));
    let ordered = json!([0, 50000, 60000, 60110, 60100]);
    assert_eq!(starts(&[], &rows, &["--plugin=short-first"]), ordered);
    let of_team = team_policy("default", "own", "short-first", json!({"predict": false}));
    assert_eq!(starts(&[of_team, tenant("default", json!({}))], &rows, &[]), ordered);
}

#[test]
fn a_team_may_not_predict_or_price() {
    for (plugin, hook) in [("short-first", "predict"), ("lost-work", "victim-cost")] {
        let objects = [tenant("a", json!({})), team_policy("a", "own", plugin, json!({}))];
        assert_has(
            offline("simulate", &objects, &[]).error(),
            &format!("the {hook} hook, which only the platform's"),
        );
    }
}

#[test]
fn no_plugin_starves_a_workload_and_one_that_fails_holds_nobody_back() {
    let mut rows = vec!["first,0,100,1000,100,u".to_owned(), "big,1,100,1000,100,u".to_owned()];
    rows.extend((0..20).map(|at| format!("small-{at},{},100,1000,100,u", 2 + 100 * at)));
    let (rows, plugin) = (Vec::from_iter(rows.iter().map(String::as_str)), test_plugin("adviser"));
    let flags = ["--hold-after=500s", "--plugin", &plugin];
    assert_eq!(starts(&[], &rows, &flags)[1], 600);
    let failing = policy("failing", &hash_of(&plugin), json!({"traps": true}))
        .with("spec.failurePolicy", "Fail");
    assert_eq!(starts(&[failing], &rows, &flags), starts(&[], &rows, &[]));
}

#[test]
fn lost_work_takes_the_pod_with_the_latest_checkpoint_and_a_failing_plugin_leaves_the_usual_choice()
{
    let found = |name: &str, bound_at: &str| {
        let condition =
            json!({"type": "PodScheduled", "status": "True", "lastTransitionTime": bound_at});
        let metadata = json!({"name": name, "uid": name, "resourceVersion": "1", "creationTimestamp": bound_at});
        let requests = "spec.containers.0.resources.requests.cpu";
        let pod =
            pod(name).with("metadata", metadata).with(requests, "1").with("spec.nodeName", "n");
        pod.with("status", json!({"phase": "Running", "conditions": [condition]}))
    };
    let objects = [
        node("n", 2, 0),
        node("other", 1, 0),
        found("newest", "2027-01-01T10:00:00Z")
            .with("spec.nodeName", "other")
            .with("spec.priority", 10),
        found("saved", "2027-01-01T00:00:00Z")
            .annotated("berth.dev/last-checkpoint", "2027-01-01T09:55:00Z"),
        found("young", "2027-01-01T08:00:00Z"),
        pod("urgent")
            .with("spec.containers.0.resources.requests.cpu", "1")
            .with("spec.priority", 9),
    ];
    let victims = |policies: &[Value], flags: &[&str]| {
        let flags = [&["--start=2027-01-01T10:00:00Z"], flags].concat();
        let report = offline("simulate", &[&objects, policies].concat(), &flags).json();
        let records = report["pods"].as_array().unwrap().iter();
        Value::from_iter(
            records.filter(|each| each["preempted"] == true).map(|each| each["name"].clone()),
        )
    };
    assert_eq!(victims(&[], &[]), json!(["young"]));
    assert_eq!(victims(&[], &["--plugin=lost-work"]), json!(["saved"]));
    let plugin = test_plugin("adviser");
    let failing = policy("failing", &hash_of(&plugin), json!({"traps": true}));
    assert_eq!(victims(&[failing], &["--plugin", &plugin]), json!(["young"]));
}

#[test]
fn cel_sees_the_time_a_pods_limit_and_how_long_a_node_is_busy() {
    let expression = "now >= 0.0 && (node.pods == 0 || pod.timeLimit <= node.busyFor)";
    let rule = policy("ends-first", "cel", json!({"filter": [{"expression": expression}]}));
    let rows = ["first,0,1000,1,1000", "brief,400,1,1,600", "late,500,1,1,600", "endless,501,1,1,"];
    let report = simulate_rows(&[node("n", 1, 0), rule], "time_limit", &rows, &["--no-backfill"]);
    assert_eq!(column(&report["pods"], "start"), json!([0, 400, 1000, 1001]));
}
