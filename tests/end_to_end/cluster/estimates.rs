//! Estimates and an ordering policy on a real API server.

use super::hooked::*;
use crate::support::manifests::{job, object};

fn limited(name: &str, limit: &str) -> Value {
    berth_pod(name, 4).annotated("berth.dev/time-limit", limit)
}

#[test]
fn waiting_pods_and_dry_runs_are_told_their_start_in_a_policys_order_and_replay_is_exact() {
    let Some(cluster) = Cluster::start() else { return };
    cluster
        .apply(&[cluster_node("n", 4).with("metadata.labels.pool", "train"), namespace("other")]);
    let berth = cluster.hooked("");
    cluster.enforce(&[policy("order", "short-first", json!({}))]);
    cluster.post("/api/v1/namespaces/other/pods", limited("secret", "3h"));
    cluster.wait_until_all_are_bound();
    cluster.post_all(&[limited("long", "20h")]);
    cluster.waits("long", "Room is held for it.");
    cluster.post_all(&[limited("short", "50m"), berth_pod("huge", 64)]);

    let behind =
        |name: &str| cluster.pod(name)["metadata"]["annotations"]["berth.dev/waits-behind"].clone();
    eventually("the estimates", || {
        behind("short") == "1 workload(s) of other namespaces"
            && behind("long") == "Pod/short and 1 workload(s) of other namespaces"
    });
    let queue = cluster.shell("berth get queue -o json").json()["items"].take();
    assert_eq!(column(&queue, "name"), json!(["short", "long", "huge"]));
    assert_eq!(
        queue[0]["estimate"]["latest_start"],
        cluster.pod("short")["metadata"]["annotations"]["berth.dev/latest-start"]
    );
    assert_has(cluster.shell("berth explain long").ok(), "It is likely to start in 4h");
    assert!(!cluster.shell("berth explain long").ok().contains("Room is held"));
    assert_has(cluster.shell("berth explain huge").ok(), "When it starts is unknown.");

    let dry_run = |object: Value| cluster.pipe("berth apply --dry-run -f -", object);
    assert_has(dry_run(limited("short", "1m")).ok(), "pod/short: It is likely to start in 3h");
    assert_has(
        dry_run(job("train").annotated("berth.dev/time-limit", "40h")).ok(),
        "job/train: It is likely to start in 24h",
    );
    assert_has(dry_run(object("v1", "Service", "s", json!({}))).ok(), "It is no workload");
    assert_has(
        cluster.shell("berth run --dry-run --image=app --cpu=1 -- true").stderr,
        "It is likely to start in 4h",
    );
    assert_has(dry_run(limited("last", "999h")).ok(), "It waits behind 3 workload(s).");
    assert_eq!(cluster.items(PODS).len(), 3);

    cluster.shell("kubectl delete pod -n other secret --force").ok();
    cluster.node_of("short");
    berth.replica.stop();
    cluster.shell("berth replay data/journal.db").ok();
}
