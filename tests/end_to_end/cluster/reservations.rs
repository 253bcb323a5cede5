//! Reservations on a real API server.

use berth_objects::Time;

use super::hooked::*;

const DEMO: &str = "/apis/berth.dev/v1/reservations/demo";

fn reservation(name: &str, spec: Value) -> Value {
    let after = |hours: u64| json!(Time(berth_policy::now() / 1000 * 1000 + hours * 3_600_000));
    own_kind("Reservation", name, spec.with("start", after(1)).with("end", after(2)))
}

fn is_tainted(cluster: &Cluster, node: &str) -> bool {
    cluster.get(&format!("/api/v1/nodes/{node}"))["spec"]["taints"]
        .to_string()
        .contains("berth.dev/reserved")
}

#[test]
fn a_reservation_keeps_others_off_across_a_failover_and_its_taint_goes_with_it() {
    let Some(cluster) = Cluster::start() else { return };
    cluster.apply(&[
        cluster_node("a", 4),
        cluster_node("b", 8),
        namespace("team"),
        tenant("team", json!({})),
    ]);
    cluster.post(PODS, berth_pod("endless", 4).with("spec.nodeName", "a"));
    let first = cluster.hooked("");
    let apply = |object: Value| cluster.pipe("berth apply -f -", object).stderr;
    assert_eq!(apply(reservation("demo", json!({"tenant": "team", "nodeCount": 1}))), "");
    eventually("the booking", || {
        cluster.get(DEMO)["status"]["nodes"] == json!(["b"]) && is_tainted(&cluster, "b")
    });
    let rival = reservation("rival", json!({"nodeNames": ["b"]}));
    assert_has(cluster.pipe("berth apply --dry-run -f -", &rival).ok(), "rival cannot be kept");
    assert_has(apply(rival), "the Reservation rival cannot be kept: only 0 of 1 node(s)");
    eventually("the doctor", || {
        cluster.shell("berth doctor").stdout.contains("rival: only 0 of 1")
    });
    cluster.shell("berth delete reservation rival").ok();

    let _peer = cluster.kube_scheduler();
    cluster.post(PODS, berth_pod("foreign", 1).with("spec.schedulerName", "default-scheduler"));
    cluster.post(PODS, berth_pod("long", 1).annotated("berth.dev/time-limit", "61m"));
    cluster.post(PODS, berth_pod("short", 1).annotated("berth.dev/time-limit", "10m"));
    assert_eq!(cluster.node_of("short"), "b");
    cluster.waits("long", "Reservation");
    cluster.waits("foreign", "untolerated taint");
    first.replica.stop();
    cluster.shell("berth replay data/journal.db").ok();

    let second = cluster.berth("");
    cluster.post("/api/v1/namespaces/team/pods", berth_pod("own", 1));
    eventually("the tenant's pod", || {
        cluster.get("/api/v1/namespaces/team/pods/own")["spec"]["nodeName"] == "b"
    });
    assert!(cluster.pod("long")["spec"]["nodeName"].is_null() && is_tainted(&cluster, "b"));
    second.stop();
    cluster.shell("berth replay data/journal.db").ok();

    // It ends while no replica runs.
    cluster.patch(
        DEMO,
        json!({"spec": {"start": "2020-01-01T00:00:00Z", "end": "2020-01-02T00:00:00Z"}}),
    );
    let _third = cluster.berth("");
    assert_eq!([cluster.node_of("long"), cluster.node_of("foreign")], ["b", "b"]);
    assert!(!is_tainted(&cluster, "b"));
    assert_has(cluster.shell("berth get reservations").ok(), "Ended");
}

#[test]
fn a_maintenance_that_evicts_empties_its_node_and_uninstall_removes_the_taint() {
    let Some(cluster) = Cluster::start() else { return };
    cluster.apply(&[cluster_node("a", 4)]);
    let berth = cluster.berth("");
    cluster.post(PODS, berth_pod("endless", 1).with("spec.terminationGracePeriodSeconds", 0));
    cluster.node_of("endless");
    let repair = reservation("repair", json!({"nodeNames": ["a"], "runningPods": "Evict"}));
    cluster.apply(&[repair.with("spec.start", json!(Time(berth_policy::now() + 2000)))]);
    eventually("the eviction", || {
        cluster
            .shell("kubectl get events")
            .ok()
            .contains("endless is evicted, as its node is booked")
    });
    eventually("the taint", || is_tainted(&cluster, "a"));
    berth.stop();
    cluster.shell("kubectl delete deployment -n berth-system berth --ignore-not-found").ok();
    assert_has(cluster.shell("berth uninstall").ok(), "the taint berth.dev/reserved of node a");
    assert!(!is_tainted(&cluster, "a"));
}
