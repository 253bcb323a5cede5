//! Estimates of when a waiting pod starts, in the simulator and in local mode.

use crate::support::*;

fn estimates(objects: &[Value], rows: &[&str]) -> Value {
    let report = simulate_rows(objects, "time_limit,user,tenant", rows, &["--estimate-starts"]);
    column(&report["pods"], "estimate")
}

fn estimate(likely: u64, latest: impl Into<Value>, behind: &str) -> Value {
    json!({"likely_start": likely, "latest_start": latest.into(), "waits_behind": behind})
}

#[test]
fn an_estimate_follows_past_runs_and_limits_and_names_only_the_namespaces_own_workloads() {
    let rows = [
        "past,0,100,1000,900,u,a",
        "running,1000,100,1000,900,u,a",
        "next,1010,100,1000,900,u,a",
        "theirs,1020,5,1000,5,v,b",
    ];
    let all = estimates(&[node("n", 1, 0)], &rows);
    assert_eq!(all[2], estimate(1100, 1900, "Pod/running"));
    assert_eq!(all[3], estimate(1200, 2800, "2 workload(s) of other namespaces"));
}

#[test]
fn what_no_limit_and_no_past_tells_is_unknown() {
    let rows = [
        "first,0,100,1000,,u,a",
        "blind,1,100,1000,,u,a",
        "guessed,150,100,1000,,u,a",
        "huge,151,1,9000,1,u,a",
    ];
    let known = estimate(200, Value::Null, "Pod/blind");
    assert_eq!(estimates(&[node("n", 1, 0)], &rows), json!([null, null, known, null]));
}

#[test]
fn an_estimate_keeps_to_quota_and_to_the_platforms_placement_policies() {
    let nodes = [node("allowed", 1, 0), node("other", 1, 0)];
    let rows = ["running,0,100,1000,100,u,a", "next,1,100,1000,100,u,a"];
    let picky =
        policy("picky", "cel", json!({"filter": [{"expression": "node.name == 'allowed'"}]}));
    for rule in [picky, tenant("a", json!({"limit": {"cpu": 1}}))] {
        assert_eq!(
            estimates(&[&nodes[..], &[rule]].concat(), &rows)[1],
            estimate(100, 100, "Pod/running")
        );
    }
}

#[test]
fn a_local_daemon_tells_the_start_of_a_waiting_pod_a_run_and_a_dry_run() {
    let daemon = Daemon::start(&["--cpus=1"]);
    let whole = |name: &str| {
        let pod = shell_pod(name, "sleep 600").annotated("berth.dev/time-limit", "3h");
        pod.with("spec.containers.0.resources.requests.cpu", "1")
    };
    let file = daemon.folder.path().join("later.json");
    std::fs::write(&file, whole("later").to_string()).unwrap();
    let dry_run = || daemon.berth(&format!("apply --dry-run -f {}", file.display())).ok();
    assert_eq!(dry_run(), "pod/later: It is likely to start now.\n");
    daemon.apply(&[whole("first"), whole("second")]).ok();
    eventually("the estimate", || {
        daemon.berth("explain second").ok().contains("It waits behind Pod/first.")
    });
    assert_has(daemon.berth("explain second").ok(), "It is likely to start in 3h (20");
    assert_has(daemon.berth("get queue -o wide").ok(), "Pod/first");
    assert_has(dry_run(), "in 6h");
    assert_has(
        run(daemon.command("run --dry-run --cpu=1 --image=any").args(["--", "true"]), "").stderr,
        "It waits behind Pod/first and Pod/second.",
    );
    let too_large =
        run(daemon.command("run --dry-run --cpu=9 --image=any").args(["--", "true"]), "");
    assert_has(
        too_large.stderr,
        "When it starts is unknown. It would wait: 0/1 nodes are available: 1 Insufficient cpu.",
    );
    assert_eq!(daemon.pods().len(), 2);

    let mut command = daemon.command("run --cpu=1 --image=any --run-id=third --time-limit=1h");
    let mut run =
        Process(command.args(["--", "true"]).stderr(std::process::Stdio::piped()).spawn().unwrap());
    let mut lines = std::io::BufRead::lines(std::io::BufReader::new(run.0.stderr.take().unwrap()));
    assert!(lines.any(|line| line.unwrap().contains("It is likely to start in 6h")));
    assert_has(dry_run(), "It waits behind Pod/first, Pod/second and Task/third.");
}

#[test]
fn a_local_dry_run_says_which_waits_it_leaves_out() {
    let daemon = Daemon::start(&[]);
    let answer = |flags: &str| daemon.run(&format!("--dry-run {flags}"), "true").stderr;
    assert!(answer("--run-id=free").ends_with("It is likely to start now.\n"));
    let of_a_child = answer("--after=absent");
    assert_has(&of_a_child, "there is no Task absent yet");
    assert_has(&of_a_child, "This answer leaves out any wait for the Task's parents.");
    assert_has(
        answer("--privacy=reviews/jan=0.1"),
        "This answer leaves out any wait for privacy budget.",
    );
    assert_has(
        answer("--after-any=absent --privacy=reviews/jan=0.1"),
        "This answer leaves out any wait for the Task's parents and for privacy budget.",
    );
}
