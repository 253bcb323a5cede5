//! Each fault must end with no node overcommitted, no pod stuck, and an inventory like a new one.

use std::collections::BTreeMap;

use rustix::process::Signal;

use super::harness::*;

fn cores(json: &Value) -> i64 {
    json.as_str().unwrap().parse().unwrap()
}

/// By the API server's word alone: each node's free cores, and the smallest pod that waits.
fn free_and_smallest_waiting(cluster: &Cluster) -> (BTreeMap<String, i64>, i64) {
    let room = |node: &Value| {
        (
            node["metadata"]["name"].as_str().unwrap().to_owned(),
            cores(&node["status"]["allocatable"]["cpu"]),
        )
    };
    let (mut free, mut smallest): (BTreeMap<_, _>, _) =
        (cluster.items(NODES).iter().map(room).collect(), i64::MAX);
    for pod in cluster.items(PODS) {
        let cpu = cores(&pod["spec"]["containers"][0]["resources"]["requests"]["cpu"]);
        match pod["spec"]["nodeName"].as_str() {
            Some(node) => _ = free.entry(node.into()).and_modify(|free| *free -= cpu),
            None => smallest = smallest.min(cpu),
        }
    }
    (free, smallest)
}

/// `shrunk` gives the cores that nodes are short of through no fault of the scheduler's.
#[track_caller]
fn assert_sound(cluster: &Cluster, replica: &Replica, shrunk: &[(&str, i64)]) {
    eventually("every pod that fits to be bound, and the rest to say why not", || {
        let (free, smallest) = free_and_smallest_waiting(cluster);
        let says = |pod: &Value| {
            !pod["spec"]["nodeName"].is_null()
                || pod["status"]["conditions"][0]["reason"] == "Unschedulable"
        };
        free.values().all(|free| *free < smallest) && cluster.items(PODS).iter().all(says)
    });
    let (free, _) = free_and_smallest_waiting(cluster);
    let short: Vec<(&str, i64)> =
        free.iter().filter(|(_, free)| **free < 0).map(|(node, free)| (&**node, -free)).collect();
    assert_eq!(short, shrunk);
    let fresh = cluster.berth("--observe");
    let inventory = |replica: &Replica| replica.fetch("/api/v1/inventory", ADMIN);
    assert_eq!(inventory(&fresh).0, 200);
    eventually("the inventory to equal a fresh one", || inventory(replica) == inventory(&fresh));
}

fn add_nodes(cluster: &Cluster, prefix: &str, count: usize) {
    (0..count)
        .for_each(|index| drop(cluster.post(NODES, cluster_node(&format!("{prefix}{index}"), 20))));
}

/// They ask for more than the nodes have, so any room that is counted twice gets used twice.
fn add_pods(cluster: &Cluster, prefix: &str, count: u32) {
    (0..count).for_each(|index| {
        drop(cluster.post(PODS, berth_pod(&format!("{prefix}{index}"), 1 + index % 3)))
    });
}

fn bound(cluster: &Cluster) -> usize {
    cluster.items(&format!("{PODS}?fieldSelector=spec.nodeName!=")).len()
}

#[test]
fn a_leader_that_is_killed_or_paused_mid_burst_is_replaced_without_harm() {
    let Some(cluster) = Cluster::start() else { return };
    let mut leader = cluster.berth("");
    leader.wait_to_lead();
    for (round, signal) in [("killed", Signal::KILL), ("paused", Signal::STOP)] {
        let (standby, before) = (cluster.berth(""), bound(&cluster));
        add_pods(&cluster, round, 260);
        let binds = || leader.metric("berth_binds_total{result=\"bound\"}");
        let binds_before = binds();
        std::thread::scope(|scope| {
            scope.spawn(|| add_nodes(&cluster, round, 24));
            eventually("the burst to begin", || binds() >= binds_before + 10.0);
            leader.process.signal(signal);
        });
        assert!(bound(&cluster) - before < 200, "the burst was over too soon");
        standby.wait_to_lead();
        if signal == Signal::STOP {
            leader.process.signal(Signal::CONT);
            assert_sound(&cluster, &leader, &[]);
            assert_eq!(leader.metric("berth_leader"), 0.0);
        }
        assert_sound(&cluster, &standby, &[]);
        leader = standby;
    }
}

#[test]
fn the_chart_turns_away_a_bind_from_anyone_but_the_leases_holder() {
    let Some(cluster) = Cluster::start() else { return };
    let replica = cluster.berth("");
    replica.wait_to_lead();
    cluster.post(PODS, berth_pod("p", 1));
    let holder = cluster.get("/apis/coordination.k8s.io/v1/namespaces/berth-system/leases/berth")["spec"]["holderIdentity"].take();
    let bind = |user: &str, holder: &str| {
        let binding = json!({"metadata": {"name": "p"}, "target": {"name": "n"}})
            .annotated("berth.dev/bound-by", holder);
        cluster.pipe(&format!("kubectl --kubeconfig {user}.kubeconfig create --raw {PODS}/p/binding?dryRun=All -f -"), binding)
    };
    eventually("the fence", || {
        bind("berth", "deposed").stderr.contains("only the holder of berth's Lease")
    });
    bind("berth", holder.as_str().unwrap()).ok();
    bind("peer", "anyone").ok();

    drop(replica);
    cluster.shell("helm uninstall berth -n berth-system").ok();
    // The API server looks for policies that are gone once a second.
    std::thread::sleep(std::time::Duration::from_secs(3));
    cluster.install_chart("");
    let _replica = cluster.berth("");
    cluster.post(NODES, cluster_node("n", 1));
    assert_eq!(cluster.node_of("p"), "n");
}

#[test]
fn restarts_expired_watches_and_changing_nodes_and_pods_do_no_harm() {
    let Some(mut cluster) = Cluster::start() else { return };
    let replica = cluster.berth("");
    add_pods(&cluster, "p", 300);
    add_nodes(&cluster, "n", 12);
    cluster.restart_api_server();
    assert_sound(&cluster, &replica, &[]);

    // After the second restart the server no longer has the changes that berth has missed.
    let lists = replica.metric("berth_lists_total{resource=\"nodes\"}");
    replica.process.signal(Signal::STOP);
    cluster.restart_api_server();
    cluster.delete(&format!("{NODES}/n0"));
    cluster.delete(&format!("{PODS}?fieldSelector=spec.nodeName=n1"));
    add_nodes(&cluster, "missed", 2);
    cluster.post(
        PODS,
        berth_pod("foreign", 15)
            .with("spec.nodeName", "missed0")
            .with("spec.schedulerName", "another"),
    );
    cluster.restart_api_server();
    replica.process.signal(Signal::CONT);
    assert_sound(&cluster, &replica, &[]);
    assert!(replica.metric("berth_lists_total{resource=\"nodes\"}") > lists);

    // A node comes back to the pods that it had, and others go while pods are being bound to them.
    cluster.post(NODES, cluster_node("n0", 20));
    add_nodes(&cluster, "brief", 4);
    (0..4).for_each(|index| cluster.delete(&format!("{NODES}/brief{index}")));
    assert_sound(&cluster, &replica, &[]);

    let used = 20 - free_and_smallest_waiting(&cluster).0["n2"];
    cluster.patch(&format!("{NODES}/n2/status"), json!({"status": {"allocatable": {"cpu": 5}}}));
    assert_sound(&cluster, &replica, &[("n2", used - 5)]);
    cluster.delete(&format!("{PODS}?fieldSelector=spec.nodeName=n2"));
    assert_sound(&cluster, &replica, &[]);

    // Each pod of this name is larger than the last, so a bind that is meant for one fits no other.
    cluster.delete(&format!("{PODS}?fieldSelector=spec.nodeName="));
    cluster.delete(&format!("{PODS}?fieldSelector=spec.nodeName=n3"));
    for round in 0..60 {
        cluster.post(PODS, berth_pod("phoenix", 1));
        cluster.delete(&format!("{PODS}/phoenix"));
        cluster.post(PODS, berth_pod("phoenix", 21));
        assert_eq!(cluster.waits("phoenix", "Insufficient cpu"), "Unschedulable", "round {round}");
        cluster.delete(&format!("{PODS}/phoenix"));
    }
    cluster.post(PODS, berth_pod("phoenix", 20));
    assert_sound(&cluster, &replica, &[]);
}
