//! Backfill on a real API server. With no kubelet, a pod runs until the test removes it.

use super::hooked::*;
use crate::support::manifests::object;

const TIME_LIMIT: &str = "berth.dev/time-limit";

#[test]
fn a_short_job_backfills_and_a_long_one_does_not_also_after_a_failover() {
    let Some(cluster) = Cluster::start() else { return };
    cluster.apply(&[cluster_node("n", 8)]);
    let first = cluster.berth("");
    cluster.post(PODS, berth_pod("old", 4).with("spec.activeDeadlineSeconds", 3600));
    cluster.node_of("old");
    cluster.post(PODS, berth_pod("big", 8));
    cluster.waits("big", "Room is held for it.");
    assert_has(cluster.shell("berth explain big").ok(), "That room will be free by 20");

    // A Job's limit holds for its pods.
    let template = json!({"spec": berth_pod("", 1)["spec"]}).with("spec.restartPolicy", "Never");
    let job = object("batch/v1", "Job", "brief", json!({"template": template}))
        .annotated(TIME_LIMIT, "10m");
    let owner =
        super::operators::owner(&cluster.post("/apis/batch/v1/namespaces/default/jobs", job));
    cluster.post(PODS, berth_pod("long", 1).annotated(TIME_LIMIT, "2h"));
    cluster.post(PODS, berth_pod("typo", 1).annotated(TIME_LIMIT, "soon"));
    cluster.post(PODS, berth_pod("short", 1).with("metadata.ownerReferences", json!([owner])));
    cluster.node_of("short");
    cluster.waits("long", "were held");
    cluster.waits("typo", "\"soon\" is not a time above 0");
    first.stop();
    cluster.shell("berth replay data/journal.db").ok();

    let _second = cluster.berth("");
    cluster.post(
        PODS,
        berth_pod("later", 1)
            .with("metadata.labels", json!({"kueue.x-k8s.io/max-exec-time-seconds": "60"})),
    );
    cluster.node_of("later");
    assert!(cluster.pod("long")["spec"]["nodeName"].is_null());
}

#[test]
fn a_pod_that_overruns_in_the_way_is_evicted_and_told_so() {
    let Some(cluster) = Cluster::start() else { return };
    cluster.apply(&[cluster_node("n", 2), tenant("default", json!({"timeLimit": {"max": "2s"}}))]);
    let _berth = cluster.berth("");
    cluster.post(PODS, berth_pod("slow", 1).with("spec.terminationGracePeriodSeconds", 0));
    cluster.node_of("slow");
    cluster.post(PODS, berth_pod("big", 2));
    cluster.node_of("big");
    eventually("the event", || {
        cluster
            .shell("kubectl get events")
            .ok()
            .contains("slow is evicted, as it has run past its time limit")
    });
}
