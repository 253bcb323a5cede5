//! What a team's own plugin cannot do.

use berth_objects::Kind;
use berth_server::ObjectName;

use crate::support::*;

fn of_team(name: &str, cpu: u32) -> Value {
    pod(name)
        .with("metadata.namespace", "team")
        .with("spec.containers.0.resources.requests.cpu", cpu)
}

fn pooled(name: &str, pool: &str) -> Value {
    node(name, 4, 0).with("metadata.labels.pool", pool)
}

#[test]
fn it_sees_only_its_pool_and_of_other_teams_pods_only_totals() {
    let plugin = test_plugin("probe");
    let running = |name: &str, namespace: &str, on: &str| {
        of_team(name, 1).with("metadata.namespace", namespace).with("spec.nodeName", on)
    };
    let objects = [
        pooled("inside", "own"),
        pooled("outside", "other"),
        tenant("team", json!({"nodeSelector": {"pool": "own"}})),
        team_policy("team", "spy", &hash_of(&plugin), json!({})),
        running("mine", "team", "inside"),
        running("secret", "rival", "inside"),
        running("far", "team", "outside"),
        of_team("asks", 0).annotated("probe", "all"),
        pod("elsewhere").annotated("probe", "all"),
    ];
    let pods = offline("simulate", &objects, &["--plugin", &plugin]).json()["pods"].take();
    assert_has(
        pods[3]["reason"].as_str().unwrap(),
        r#"team/spy: [("inside", 2000, ["Pod/mine"])]."#,
    );
    assert_eq!(pods[4]["decision"]["policies"], json!([]));
}

#[test]
fn it_is_not_told_whom_a_preemption_would_evict() {
    let plugin = test_plugin("misbehave");
    let victim = |name: &str, cpu| {
        of_team(name, cpu)
            .with("metadata.namespace", "rival")
            .with("metadata.labels.secret", "x")
            .with("spec.nodeName", "n")
    };
    let told = |policy: Value| {
        let objects = [
            node("n", 3, 0),
            tenant("team", json!({"guaranteed": {"cpu": 3}})),
            policy,
            victim("a", 1),
            victim("b", 2),
            of_team("p", 3).annotated("misbehave", "place tell"),
        ];
        offline("simulate", &objects, &["--plugin", &plugin]).stderr
    };
    assert_has(told(policy("own", &hash_of(&plugin), json!({}))), "rival/a:1:1000");
    assert_has(
        told(team_policy("team", "own", &hash_of(&plugin), json!({}))),
        r#"["/:0:3000", "/:0:0"]"#,
    );
}

#[test]
fn it_cannot_leave_its_pool_or_pass_its_limit() {
    let plugin = test_plugin("misbehave");
    let setting = [
        pooled("inside", "own"),
        pooled("outside", "other"),
        tenant("team", json!({"nodeSelector": {"pool": "own"}, "limit": {"cpu": 3}})),
    ];
    let own = team_policy("team", "own", &hash_of(&plugin), json!({}));
    let pods = [
        of_team("stray", 1).annotated("misbehave", "place unknown-node"),
        of_team("grown", 2).annotated("misbehave", "size double"),
    ];
    let report =
        offline("simulate", &[&setting[..], &[own], &pods].concat(), &["--plugin", &plugin]).json();
    assert_has(&report["pods"][0]["reason"], "was not offered");
    assert_has(&report["pods"][1]["reason"], "more cpu than the whole limit");

    let away =
        team_policy("team", "away", "route", json!({"from": "berth", "to": "default-scheduler"}));
    let result = offline(
        "admit",
        &[&setting[..], &[away, of_team("p", 1).with("spec.schedulerName", "berth")]].concat(),
        &[],
    )
    .json();
    assert_has(&result["refused"][0]["reason"], "would not hold the pod to its tenant's limit");
}

#[test]
fn it_cannot_undo_a_platform_policy() {
    let sidecar =
        |image: &str| json!({"sidecars": [{"container": {"name": "audit", "image": image}}]});
    let objects = [
        policy("audit", "sidecar", sidecar("real")),
        policy("caps", "resources", json!({"caps": {"cpu": 2}})),
        team_policy("team", "decoy", "sidecar", sidecar("idle"))
            .with("spec.failurePolicy", "Ignore"),
        team_policy("team", "more", "resources", json!({"floors": {"cpu": 9}})),
        of_team("p", 1),
    ];
    let result = offline("admit", &objects, &[]).json();
    let spec = &result["items"][0]["spec"];
    assert_eq!(
        [
            &spec["initContainers"][0]["image"],
            &spec["containers"][0]["resources"]["requests"]["cpu"]
        ],
        ["real", "2"]
    );
    assert_has(
        &result["warnings"][0],
        "it forestalls policy audit, which would have added sidecar audit",
    );
}

#[test]
fn the_platform_sets_its_hooks_sources_count_memory_and_fuel() {
    let daemon = Daemon::start(&[]);
    let hash = daemon.berth(&format!("plugin push {}", test_plugin("misbehave"))).ok();
    let allow = |rules: Value| daemon.apply(&[tenant("team", json!({"policies": rules}))]).ok();
    let ready = |name: &str| {
        daemon.client.get(&ObjectName::new(Kind::Policy, "team", name)).unwrap()["status"]["conditions"][0].clone()
    };
    daemon.apply(&[team_policy("team", "first", "spread", json!({}))]).ok();
    daemon.apply(&[team_policy("team", "second", hash.trim(), json!({}))]).ok();
    for (rules, problem) in [
        (json!({"maxCount": 1}), "tenant team allows 1 policies"),
        (json!({"sources": ["bundled"]}), "allows plugins only from [bundled]"),
        (json!({"hooks": ["place"]}), "its plugin has the inject hook"),
    ] {
        allow(rules);
        assert_eq!([&ready("first")["status"], &ready("second")["reason"]], ["True", "NotAllowed"]);
        assert_has(&ready("second")["message"], problem);
        daemon.apply(&[of_team("p", 9).annotated("misbehave", "inject trap")]).ok();
        daemon.berth("delete pod p -n team").ok();
    }
    allow(json!({"sources": ["pushed"], "maxCount": 1}));
    assert_eq!([&ready("first")["reason"], &ready("second")["status"]], ["NotAllowed", "True"]);
    allow(json!({"sources": ["spread", hash.trim()], "memory": "4Mi"}));
    assert_has(
        daemon.apply(&[of_team("p", 0).annotated("misbehave", "inject memory")]).error(),
        "4 MiB",
    );
    allow(json!({"fuel": 10}));
    assert_has(&ready("first")["message"], "fuel");
}

#[test]
fn while_its_call_runs_other_teams_pods_are_placed() {
    // The call ends only at the timeout, long after the other pod has run.
    let daemon = Daemon::start(&["--plugin-fuel=1000000000000000", "--plugin-timeout=8s"]);
    let hash = daemon.berth(&format!("plugin push {}", test_plugin("misbehave"))).ok();
    daemon
        .apply(&[
            policy("pack", "binpack", json!({})),
            team_policy("team", "slow", hash.trim(), json!({})),
        ])
        .ok();
    daemon
        .apply(&[of_team("stuck", 0).annotated("misbehave", "place loop").with("spec.priority", 9)])
        .ok();
    daemon.apply(&[pod("other")]).ok();
    daemon.wait_for("other", "phase", "Succeeded");
    let decision = || daemon.berth("explain stuck -n team -o json").json()["decision"].take();
    assert_eq!(decision(), Value::Null);
    eventually("the failure", || decision().to_string().contains("policy team/slow failed"));
}
