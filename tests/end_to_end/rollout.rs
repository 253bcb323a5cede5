//! Candidates and overrides on the local daemon.

use berth_objects::Kind;
use rustix::process::Signal;

use crate::support::*;

fn versions(candidate: Value) -> Value {
    policy("env", "env", json!({"env": {"V": "old"}})).with("spec.candidate", candidate)
}

/// What the policy gives a new pod of this workload.
fn given(daemon: &Daemon, workload: &str) -> Value {
    let held =
        pod("").with("metadata.generateName", workload).with("spec.nodeSelector.no", "where");
    let name = daemon.client.apply(&held).unwrap().name;
    daemon.get(Kind::Pod, &name["pod/".len()..])["spec"]["containers"][0]["env"][0]["value"].clone()
}

fn status(daemon: &Daemon, policy: &str) -> Value {
    daemon.berth(&format!("rollout status {policy} -o json")).json()
}

#[test]
fn a_canary_keeps_its_workloads_and_a_promotion_outlasts_the_same_spec_but_not_a_new_one() {
    let mut daemon = Daemon::start(&[]);
    let canary = |percent: u32| {
        versions(json!({"settings": {"env": {"V": "new"}}, "mode": "Canary", "percent": percent}))
    };
    let taken = |daemon: &Daemon| {
        Vec::from_iter((0..60).filter(|number| given(daemon, &format!("w{number}-")) == "new"))
    };
    daemon.apply(&[canary(20)]).ok();
    let few = taken(&daemon);
    assert!((5..=20).contains(&few.len()) && taken(&daemon) == few, "{few:?}");
    daemon.apply(&[canary(60)]).ok();
    let more = taken(&daemon);
    assert!(more.len() > 25 && few.iter().all(|each| more.contains(each)));

    assert_has(
        daemon.berth("rollout promote env --reason fine").ok(),
        "clusterpolicy/env promoted by",
    );
    daemon.restart(Signal::KILL);
    assert_has(daemon.apply(&[canary(10)]).stderr, "stays promoted");
    assert_eq!(taken(&daemon).len(), 60);
    let history = daemon.berth("rollout history env -o json").json();
    assert_eq!(column(&history, "release/settings/env/V"), json!(["old", "new"]));
    assert_has(&history[1]["cause"], ": fine");
    daemon.berth("rollout undo env").ok();
    assert!(taken(&daemon).is_empty());
    assert_has(daemon.berth("rollout undo env").error(), "with --to-revision");
    assert_has(daemon.berth("rollout promote env").error(), "it was undone");
    daemon.berth("rollout undo env --to-revision 2").ok();
    assert_eq!(given(&daemon, "w-"), "new");

    daemon.apply(&[policy("env", "env", json!({"env": {"V": "newer"}}))]).ok();
    assert_eq!(given(&daemon, "w-"), "newer");
    daemon.apply(&[canary(0)]).ok();
    assert_eq!(given(&daemon, "w-"), "old");
    daemon.stop(Signal::TERM);
    daemon.berth("replay").ok();
}

#[test]
fn a_new_policy_starts_in_shadow_and_as_a_canary_is_withdrawn_for_what_only_it_refuses() {
    let mut daemon = Daemon::start(&[]);
    let rule =
        |expression: &str| json!({"validate": [{"expression": expression, "message": "no"}]});
    let mut new = policy("rule", "cel", json!({})).with(
        "spec",
        json!({"candidate": {"plugin": {"bundled": "cel"}, "settings": rule("false")}}),
    );
    daemon.apply(&[new.clone()]).ok();
    assert_eq!(given(&daemon, "w-"), Value::Null);
    eventually("the shadow", || status(&daemon, "rule")["candidate"]["disagreements"] == 1);
    assert_has(
        daemon.berth("rollout status rule").ok(),
        "admission: policy rule refused it: no instead of admitted",
    );

    json_patch::merge(
        &mut new["spec"],
        &json!({"plugin": {"bundled": "cel"}, "settings": rule("object.metadata.name != 'bad'")}),
    );
    json_patch::merge(
        &mut new["spec"]["candidate"],
        &json!({"mode": "Canary", "percent": 100, "maxRefusalPercent": 2}),
    );
    daemon.apply(&[new.clone()]).ok();
    let admitted = |daemon: &Daemon, name: &str| daemon.apply(&[pod(name)]).code == Some(0);
    assert_eq!(
        ["bad", "bad", "bad", "a", "b", "c", "d", "bad"].map(|name| admitted(&daemon, name)),
        [false, false, false, false, false, false, true, false]
    );
    daemon.restart(Signal::TERM);
    assert!(admitted(&daemon, "e"));
    assert_has(
        daemon.berth("rollout promote rule").error(),
        "it refused 3 of its last 6 calls, and maxRefusalPercent is 2",
    );
    daemon.apply(&[new.with("spec.candidate.maxRefusalPercent", 5)]).ok();
    assert!(!admitted(&daemon, "f"));

    let broken = versions(json!({"plugin": {"sha256": "ab".repeat(32)}}));
    assert_has(daemon.apply(&[broken]).stderr, "the candidate of clusterpolicy/env is not ready");
    assert_eq!(status(&daemon, "env")["conditions"][0]["status"], "True");
    assert_has(
        daemon.apply(&[versions(json!({"mode": "Canary"}))]).error(),
        "spec.candidate.percent",
    );
}

#[test]
fn a_disabled_policy_and_a_pause_outlast_a_restart_and_say_who_gave_the_order() {
    let mut daemon = Daemon::start(&[]);
    let broken = policy("broken", &"ab".repeat(32), json!({}));
    daemon.apply(std::slice::from_ref(&broken)).ok();
    daemon.apply(&[pod("p")]).error();
    run(daemon.command("policy disable broken --reason outage").env("USER", "oncall"), "").ok();
    run(daemon.command("pause").env("USER", "oncall"), "").ok();
    daemon.berth("delete clusterpolicy broken").ok();
    daemon.restart(Signal::KILL);
    daemon.apply(&[broken, pod("p")]).ok();
    assert_has(daemon.berth("get policies").ok(), "disabled by oncall at");
    eventually("the reason", || {
        daemon.berth("explain p").ok().contains("scheduling was paused by oncall")
    });
    assert_eq!(
        column(&daemon.berth("get overrides -o json").json()["items"], "spec/action"),
        json!(["Disable", "Pause"])
    );
    daemon.berth("unpause").ok();
    daemon.wait_for("p", "phase", "Succeeded");
    daemon.berth("policy enable broken").ok();
    daemon.apply(&[pod("q")]).error();
}

#[test]
fn preemption_alone_can_be_paused() {
    let daemon = Daemon::start(&[]);
    let whole = |name, priority: i32| {
        shell_pod(name, "sleep 600")
            .with("spec.containers.0.resources.requests.cpu", 4)
            .with("spec.priority", priority)
    };
    daemon.berth("pause --preemption").ok();
    daemon.apply(&[whole("low", 0)]).ok();
    daemon.wait_for("low", "phase", "Running");
    daemon.apply(&[whole("high", 10)]).ok();
    daemon.wait_for("high", "conditions/0/reason", "Unschedulable");
    assert_eq!(daemon.get(Kind::Pod, "low")["metadata"]["deletionTimestamp"], Value::Null);
    daemon.berth("unpause --preemption").ok();
    daemon.wait_for("high", "phase", "Running");
}
