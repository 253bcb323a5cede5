//! The daemon's API, and the commands that use it.

use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::process::Stdio;

use crate::support::*;

fn post(daemon: &Daemon, token: &str, body: &str) -> (u16, String) {
    let request = plain_agent().post(format!("http://{}/api/v1/objects", daemon.file("address")));
    let mut response =
        request.header("Authorization", format!("Bearer {token}")).send(body).unwrap();
    (response.status().as_u16(), response.body_mut().read_to_string().unwrap())
}

#[test]
fn only_the_folders_owner_can_use_the_api() {
    let daemon = Daemon::start(&[]);
    let (token, body) = (daemon.file("token"), pod("p").to_string());
    for wrong in ["", "wrong", &token[..63], &format!("{token}0")] {
        assert_eq!(post(&daemon, wrong, &body).0, 401);
    }
    assert_eq!(daemon.pods().len(), 0);
    assert_eq!(post(&daemon, &token, &body).0, 200);
    for file in ["token", "berth.db", "pods"] {
        assert_eq!(
            daemon.folder.path().join(file).metadata().unwrap().permissions().mode() & 0o077,
            0
        );
    }
    assert_has(daemon.berth("serve").error(), "another berth is serving from it");
    assert_has(daemon.berth("serve --listen 0.0.0.0:0").stderr, "only on loopback");
}

#[test]
fn a_bad_request_gets_its_cause_and_stores_nothing() {
    let daemon = Daemon::start(&[]);
    let deep = (0..70).fold(json!(1), |inner, _| json!([inner]));
    let doubling = (1..40)
        .map(|n| json!({"name": format!("V{n}"), "value": format!("x$(V{0})$(V{0})", n - 1)}));
    let secret = json!([{"name": "A", "valueFrom": {"secretKeyRef": {"name": "s", "key": "k"}}}]);
    for (body, cause) in [
        (json!(7), "kind: is required"),
        (pod("p").with("metadata", "text"), "metadata: expected fields"),
        (pod("../p"), "is not a valid name"),
        (pod("p").with("spec.extra", deep), "nested more than 64 levels"),
        (pod("p").with("spec.containers.0.command", Value::Null), "local mode runs no images"),
        (pod("p").with("spec.containers.0.env", secret), "no ConfigMaps or Secrets"),
        (
            pod("p").with("spec.containers.0.env", doubling.collect::<Value>()),
            "expands to more than 512 KiB",
        ),
        (pod("p").with("spec.priorityClassName", "nope"), "there is no PriorityClass"),
        (pod("p").with("kind", "Service"), "local mode cannot take"),
        (policy("p", "binpack", json!({})).with("spec.weight", -1), "spec.weight: must be from 0"),
        (policy("p", "binpack", json!({})).with("spec.setings", 1), "write `settings`"),
    ] {
        let (status, answer) = post(&daemon, &daemon.file("token"), &body.to_string());
        assert_eq!(status, 400, "{answer}");
        assert_has(answer, cause);
    }
    assert_eq!(post(&daemon, &daemon.file("token"), &"[".repeat(100_000)).0, 400);
    assert_eq!(post(&daemon, &daemon.file("token"), &" ".repeat((1 << 20) + 1)).0, 413);
    assert_eq!(daemon.berth("get pods -A").stderr, "No resources found.\n");
    assert_eq!(daemon.berth("get policies -o json").json()["items"], json!([]));
}

#[test]
fn apply_get_and_delete_feel_like_kubectl() {
    let daemon = Daemon::start(&[]);
    let elsewhere = pod("q").with("metadata.namespace", "team");
    assert_eq!(daemon.apply(&[pod("p"), elsewhere]).ok(), "pod/p created\npod/q created\n");
    daemon.wait_for("p", "phase", "Succeeded");
    assert_eq!(daemon.apply(&[pod("p")]).ok(), "pod/p unchanged\n");
    assert_has(
        daemon.apply(&[shell_pod("p", "other")]).error(),
        "cannot be changed; delete it first",
    );

    assert_eq!(
        daemon.apply(&[daemon.berth("-n default get pod p -o json").json()]).ok(),
        "pod/p unchanged\n"
    );
    assert_has(daemon.berth("get po").ok(), "p      0/1     Completed   0");
    assert_has(daemon.berth("get pod/p -o yaml").ok(), "phase: Succeeded");
    assert_eq!(
        column(&daemon.berth("get pods -A -o json").json()["items"], "metadata/name"),
        json!(["p", "q"])
    );
    assert_has(daemon.berth("get pod q").error(), "pod/q not found in namespace default");
    assert_has(daemon.berth("get nodes").ok(), "0/4");

    assert_eq!(daemon.berth("delete pod/q -n team").ok(), "pod/q deleted\n");
    assert_eq!(
        run(&mut daemon.command("delete -f -"), &pod("p").to_string()).ok(),
        "pod/p deleted\n"
    );
    assert_has(daemon.berth("delete pod p").error(), "not found");
    daemon.berth("delete pod p --ignore-not-found").ok();
}

#[test]
fn a_policy_applies_to_pods_that_come_before_it_in_the_file() {
    let daemon = Daemon::start(&[]);
    let rules = policy("rules", "guardrails", json!({"requiredLabels": ["team"]}));
    let ran =
        daemon.apply(&[pod("bare"), pod("labelled").with("metadata.labels.team", "a"), rules]);
    assert_eq!(ran.stdout, "clusterpolicy/rules created\npod/labelled created\n");
    assert_has(ran.error(), r#"Pod/bare: policy rules refused it: the label "team" is required"#);
}

#[test]
fn a_pod_that_waits_can_be_replaced() {
    let daemon = Daemon::start(&[]);
    daemon.apply(&[pod("p").with("spec.schedulingGates", json!([{"name": "review"}]))]).ok();
    daemon.wait_for("p", "conditions/0/message", "waiting for scheduling gates: review");
    assert_eq!(daemon.apply(&[pod("p")]).ok(), "pod/p configured\n");
    daemon.wait_for("p", "phase", "Succeeded");
}

#[test]
fn logs_follow_a_running_container_to_its_end() {
    let daemon = Daemon::start(&[]);
    let script =
        "echo one; until test -e $TMPDIR/go; do sleep 0.05; done; echo two >&2; printf three";
    daemon.apply(&[shell_pod("p", script)]).ok();
    let mut follower = daemon.command("logs -f pod/p").stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(follower.stdout.take().unwrap()).lines().map(Result::unwrap);
    assert_eq!(lines.next().unwrap(), "one");
    std::fs::write(daemon.folder.path().join("go"), "").unwrap();
    assert_eq!(lines.collect::<Vec<_>>(), ["two", "three"]);
    assert!(follower.wait().unwrap().success());
    assert_eq!(daemon.berth("logs p --tail 2").ok(), "two\nthree");
    assert_has(daemon.berth("logs p -c nope").error(), "it has app");
}
