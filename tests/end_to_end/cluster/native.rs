//! What a cluster's users, operators and autoscalers see of berth.

use rustix::process::Signal;

use super::harness::*;

fn events(cluster: &Cluster, pod: &str) -> Vec<String> {
    let all = cluster.items(&format!(
        "/api/v1/namespaces/default/events?fieldSelector=involvedObject.name={pod}"
    ));
    let mut lines: Vec<_> = all
        .iter()
        .map(|event| format!("{} {}", event["reason"], event["message"]).replace('"', ""))
        .collect();
    lines.sort();
    lines
}

#[test]
fn conditions_events_and_explanations_outlast_a_failover() {
    let Some(cluster) = Cluster::start() else { return };
    cluster.post(NODES, cluster_node("small", 1));
    let mut first = cluster.berth("");
    cluster.post(PODS, berth_pod("big", 2));
    cluster.post(PODS, berth_pod("theirs", 1).with("spec.schedulerName", "another"));
    cluster.post(
        PODS,
        berth_pod("gated", 0).with("spec.schedulingGates", json!([{"name": "review"}])),
    );
    cluster.post(
        PODS,
        berth_pod("claims", 0)
            .with("spec.resourceClaims", json!([{"name": "a", "resourceClaimName": "a"}])),
    );
    assert_eq!(
        cluster.waits("big", "0/1 nodes are available: 1 Insufficient cpu."),
        "Unschedulable"
    );
    assert_eq!(cluster.waits("claims", "resourceclaim \"a\" not found"), "Waiting");
    assert_eq!(cluster.waits("gated", "gates"), "SchedulingGated");

    cluster.post(NODES, cluster_node("large", 4));
    assert_eq!(cluster.node_of("big"), "large");
    eventually("both events", || events(&cluster, "big").len() == 2);
    assert_eq!(
        events(&cluster, "big"),
        [
            "FailedScheduling 0/1 nodes are available: 1 Insufficient cpu.",
            "Scheduled Successfully assigned default/big to large"
        ]
    );
    assert_eq!(first.metric("berth_binds_total{result=\"bound\"}"), 1.0);
    assert_eq!(cluster.pod("theirs")["status"]["conditions"], Value::Null);

    let second = cluster.berth("");
    assert_eq!(second.metric("berth_leader"), 0.0);
    first.process.signal(Signal::TERM);
    assert!(first.process.0.wait().unwrap().success());
    cluster.patch(&format!("{PODS}/gated"), json!({"spec": {"schedulingGates": null}}));
    cluster.node_of("gated");
    assert_has(cluster.shell("berth explain theirs").ok(), "its schedulerName is another");
    assert_has(cluster.shell("berth explain big").ok(), "1   removed: Insufficient cpu");
    assert_has(cluster.shell("berth get pods -o wide").ok(), "resourceclaim \"a\" not found");
    assert_has(second.fetch("/api/v1/pods/big/explanation", ADMIN).1, "\"node\":\"large\"");
    for (token, status) in [("", 401), ("forged", 401), ("nobody", 403)] {
        for route in ["/api/v1/pods/big/explanation", "/api/v1/inventory", "/api/v1/observations"] {
            assert_eq!(second.fetch(route, token).0, status, "{token} {route}");
        }
    }
    assert!(
        cluster.read("berth.log").lines().all(|line| serde_json::from_str::<Value>(line).is_ok())
    );
    assert_eq!(cluster.shell("berth delete pod claims").ok(), "pod/claims deleted\n");
}

#[test]
fn managed_gpus_are_shared_by_index_and_remembered_across_a_restart() {
    let Some(cluster) = Cluster::start() else { return };
    let mut managed = cluster_node("managed", 8).annotated("berth.dev/unhealthy-gpus", "0");
    managed["metadata"]["labels"]["berth.dev/managed-gpus"] = "3".into();
    cluster.post(NODES, managed);
    let mut plain = cluster_node("plain", 8);
    plain["status"]["allocatable"]["nvidia.com/gpu"] = 1.into();
    cluster.post(NODES, plain);
    let indices = |name: &str, asked: &str| {
        cluster.post(
            PODS,
            with_share(berth_pod(name, 0), asked)
                .with("spec.nodeSelector", json!({"kubernetes.io/hostname": "managed"}))
                .annotated("berth.dev/gpu-indices", "0"),
        );
        assert_eq!(cluster.node_of(name), "managed");
        cluster.pod(name)["metadata"]["annotations"]["berth.dev/gpu-indices"].take()
    };
    let replica = cluster.berth("");
    assert_eq!([indices("a", "0.6"), indices("b", "0.7")], ["1", "2"]);
    assert_eq!(indices("none", "0"), "");
    drop(replica);
    let _replica = cluster.berth("");
    assert_eq!([indices("c", "0.3"), indices("d", "0.4")], ["2", "1"]);

    let whole = |name| {
        berth_pod(name, 0).with("spec.containers.0.resources.limits", json!({"nvidia.com/gpu": 1}))
    };
    cluster.post(PODS, whole("whole"));
    assert_eq!(cluster.node_of("whole"), "plain");
    cluster.post(PODS, whole("second"));
    assert_eq!(cluster.waits("second", "2 Insufficient nvidia.com/gpu"), "Unschedulable");
    cluster.post(PODS, berth_pod("typo", 0).annotated("berth.dev/gpus", "half"));
    assert_eq!(cluster.waits("typo", "\"half\" is not a whole number"), "Waiting");
}

#[test]
fn nothing_is_scheduled_until_every_watch_has_synced() {
    let Some(cluster) = Cluster::start() else { return };
    cluster.shell("kubectl delete crd policies.berth.dev").ok();
    cluster.post(NODES, cluster_node("a", 1));
    cluster.post(PODS, berth_pod("p", 1));
    std::thread::scope(|scope| {
        let starting = scope.spawn(|| cluster.berth(""));
        eventually("a few tries", || {
            cluster.read("berth.log").matches("run `berth crds").count() >= 4
        });
        assert_eq!(cluster.pod("p")["status"]["conditions"], Value::Null);
        cluster.pipe("kubectl apply -f -", cluster.shell("berth crds").ok()).ok();
        let _replica = starting.join().unwrap();
        assert_eq!(cluster.node_of("p"), "a");
    });
}

#[test]
fn a_bind_that_keeps_failing_frees_its_room_and_a_rejecting_kubelet_is_backed_off() {
    let Some(cluster) = Cluster::start() else { return };
    // The API server answers 500 while it cannot call this webhook.
    let webhook = json!({
        "name": "absent.berth.test", "sideEffects": "None", "admissionReviewVersions": ["v1"],
        "clientConfig": {"url": format!("https://127.0.0.1:{}", free_port())},
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods/binding"]}],
        "matchConditions": [{"name": "one", "expression": "request.name == 'cursed'"}],
    });
    let webhooks = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations";
    cluster.post(webhooks, json!({"metadata": {"name": "absent"}, "webhooks": [webhook]}));
    cluster.post(NODES, cluster_node("only", 1));
    let _replica = cluster.berth("");
    cluster.post(PODS, berth_pod("cursed", 1));
    cluster.post(PODS, berth_pod("next", 1));
    assert_eq!(cluster.node_of("next"), "only");
    let tries = cluster
        .read("audit.log")
        .lines()
        .filter(|line| line.contains("cursed/binding") && line.contains("\"code\":500"))
        .count();
    assert_eq!(tries, 5);
    assert_has(cluster.pod("cursed"), "berth.dev/bind-abandoned");

    cluster.delete(&format!("{webhooks}/absent"));
    let rejection =
        json!({"phase": "Failed", "reason": "OutOfcpu", "message": "Pod was rejected: no room"});
    cluster.patch(&format!("{PODS}/next/status"), json!({"status": rejection}));
    cluster.waits("cursed", "had a kubelet that just rejected a pod");
    assert_eq!(cluster.node_of("cursed"), "only");
}
