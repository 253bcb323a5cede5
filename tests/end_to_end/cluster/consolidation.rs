//! Consolidation on a real API server. The test plays the kubelet and the ReplicaSet's controller.

use super::hooked::*;

fn replica(name: &str) -> Value {
    let owner = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web-1", "uid": "web", "controller": true});
    berth_pod(name, 1)
        .with("metadata.labels.pod-template-hash", "1")
        .with("metadata.ownerReferences", json!([owner]))
}

#[test]
fn a_move_is_reported_by_default_and_when_it_is_made_both_places_survive_a_failover() {
    let Some(cluster) = Cluster::start() else { return };
    cluster.apply(&[cluster_node("a", 4)]);
    let reporting = cluster.berth("");
    cluster.post(PODS, replica("web-1-x"));
    cluster.node_of("web-1-x");
    cluster.apply(&[cluster_node("b", 1)]);
    cluster.post(PODS, berth_pod("big", 4));
    cluster.waits("big", "Moving 1 pod(s) would make room for it.");
    assert_has(cluster.shell("berth explain big").ok(), "web-1-x from a to b");
    assert_has(
        cluster.shell("berth doctor").stdout,
        "for big -n default, move web-1-x from a to b",
    );
    reporting.stop();
    assert!(cluster.pod("web-1-x")["metadata"]["deletionTimestamp"].is_null());

    let first = cluster.berth("--consolidation=on");
    cluster.waits("big", "It waits for pods that are being moved.");
    eventually("the event", || {
        cluster.shell("kubectl get events").ok().contains("web-1-x is moved to b")
    });
    assert!(cluster.pod("web-1-x")["metadata"]["deletionTimestamp"].is_string());
    first.stop();
    cluster.shell("berth replay data/journal.db").ok();

    let second = cluster.berth("--consolidation=on");
    cluster.post(PODS, berth_pod("thief", 1));
    cluster.waits("thief", "were held");
    cluster.shell("kubectl delete pod web-1-x --force").ok();
    assert_eq!(cluster.node_of("big"), "a");
    cluster.post(PODS, replica("web-1-y"));
    assert_eq!(cluster.node_of("web-1-y"), "b");
    assert!(cluster.pod("thief")["spec"]["nodeName"].is_null());
    let stored = "/api/v1/namespaces/berth-system/configmaps/berth-moves";
    eventually("the places to be given up", || cluster.get(stored)["data"]["places.json"] == "[]");
    second.stop();
    cluster.shell("berth replay data/journal.db").ok();
}
