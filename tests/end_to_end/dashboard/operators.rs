//! What an operator sees: nodes that only look free, borrowing, blocked gangs, time and audits.

use super::{NO_ERRORS, content_of};
use crate::cluster::hooked::*;
use crate::support::rules::rule;

fn gpu_node(number: usize) -> Value {
    let labels = json!({"berth.dev/managed-gpus": "8", "pool": "h100", "topology.kubernetes.io/zone": format!("europe-west4-{number}")});
    cluster_node(&format!("n{number}"), 64).with("metadata.labels", labels)
}

fn limited(name: &str, gpus: u32, limit: &str) -> Value {
    with_share(berth_pod(name, 1), &gpus.to_string()).annotated("berth.dev/time-limit", limit)
}

fn open(browser: &Browser, replica: &Replica) {
    browser.open(&format!("http://127.0.0.1:{}/#token={ADMIN}", replica.port));
    browser.shows("Wholly free nodes");
}

#[test]
fn nodes_say_what_keeps_pods_away_and_which_moves_would_free_more() {
    let Some((cluster, browser)) = Cluster::start().zip(Browser::start()) else { return };
    let mut nodes = Vec::from_iter((0..6).map(gpu_node));
    nodes[3]["spec"]["taints"] = json!([{"key": "repair", "effect": "NoSchedule"}]);
    nodes[4] = nodes[4].clone().annotated("berth.dev/unhealthy-gpus", "0,1");
    cluster.apply(&nodes);
    let replica = cluster.berth("--lease-duration=60s --audit-interval=3s");
    let owner = json!([{"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web", "uid": "1", "controller": true}]);
    for (name, node, gpus, is_movable) in
        [("web-0", 0, 1, true), ("train", 1, 5, false), ("eval", 2, 1, false)]
    {
        let (key, zone) = ("topology.kubernetes.io/zone", format!("europe-west4-{node}"));
        let preferred = json!([{"weight": 100, "preference": {"matchExpressions": [{"key": key, "operator": "In", "values": [zone]}]}}]);
        let mut pod = with_share(berth_pod(name, 1), &gpus.to_string());
        if is_movable {
            pod = pod
                .annotated("berth.dev/movable", "true")
                .with("metadata.ownerReferences", owner.clone());
            pod = pod.with(
                "spec.affinity.nodeAffinity.preferredDuringSchedulingIgnoredDuringExecution",
                preferred,
            );
        } else {
            pod = pod.with("spec.nodeSelector", json!({key: zone}));
        }
        cluster.post(PODS, pod);
        assert_eq!(cluster.node_of(name), format!("n{node}"));
    }
    open(&browser, &replica);
    browser.looks_right("nodes-closed", "2 (1 tainted)");
    let titles = "[...document.querySelectorAll('.tile')].map((each) => each.title)";
    let all = browser.evaluate(titles);
    assert_eq!(
        [&all[3], &all[4]],
        ["n3: GPUs 0 of 8, tainted repair:NoSchedule", "n4: GPUs 0 of 6, 2 unhealthy GPUs"]
    );
    browser.visit("nodes?show=free", "default/web-0 to n1");
    browser.looks_right("nodes-free", "Moves that would free more nodes");
    assert_eq!(browser.evaluate(titles).as_array().unwrap().len(), 2);
    browser.visit("devices?search=unhealthy", "GPU 1");

    let container = json!({"name": "app", "state": {"waiting": {"reason": "CrashLoopBackOff"}}});
    let status = json!({"status": {"containerStatuses": [container]}});
    cluster.shell(&format!("kubectl patch pod eval --subresource=status -p {status}")).ok();
    browser.visit("pods?search=CrashLoopBackOff", "eval");

    let named = rule("named", &["Pod"], "object.metadata.name != 'train'");
    let promoted =
        policy("place", "binpack", json!({})).with("spec.candidate.plugin.bundled", "spread");
    cluster.enforce(&[named, promoted]);
    cluster.shell("berth rollout promote place").ok();
    browser.visit("policies?search=place", "spread");
    assert!(!browser.text().contains("binpack"));
    browser.visit("audit", "Pod default/train");
    browser.shows("Audited");
    browser.looks_right("audit", "Would be refused");
    assert_eq!(content_of(&replica, "audit", "nobody")["findings"]["total"], 0);
    assert_eq!(browser.errors(), NO_ERRORS);
}

#[test]
fn a_busy_cluster_shows_borrowing_time_and_the_member_that_blocks_a_gang() {
    let Some((cluster, browser)) = Cluster::start().zip(Browser::start()) else { return };
    let hours =
        |count| (jiff::Timestamp::now() + jiff::SignedDuration::from_hours(count)).to_string();
    let booking = json!({"start": hours(5), "end": hours(7), "nodeSelector": {"topology.kubernetes.io/zone": "europe-west4-4"}});
    cluster.apply(&Vec::from_iter((0..5).map(gpu_node)));
    cluster.apply(&[
        tenant("research", json!({})).with("spec.namespaces", json!([])),
        tenant("vision", json!({"parent": "research", "guaranteed": {"nvidia.com/gpu": 16}})).with("spec.namespaces", json!(["default"])),
        own_kind("Reservation", "repair", booking),
        json!({"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": "urgent"}, "value": 100}),
    ]);
    let replica = cluster.berth("--lease-duration=60s --bill-interval=1s");
    for (name, gpus, limit) in
        [("a", 8, "1h"), ("b", 8, "2h"), ("c", 8, "3h"), ("d", 8, "4h"), ("e", 1, "30m")]
    {
        cluster.post(PODS, limited(name, gpus, limit));
        cluster.node_of(name);
    }
    cluster
        .post_all(&[0, 1, 2].map(|at| in_gang(limited(&format!("big-{at}"), 8, "1h"), "big", 3)));
    let mut odd = [0, 1, 2].map(|at| in_gang(berth_pod(&format!("member-{at}"), 1), "odd", 3));
    odd[1]["spec"]["nodeSelector"] = json!({"pool": "h1000"});
    cluster.post_all(&odd);

    open(&browser, &replica);
    browser.visit("tenants", "nvidia.com/gpu 17");
    browser.looks_right("tenants", "GPU-hours");
    assert_has(cluster.shell("berth get tenants").ok(), "nvidia.com/gpu=17");

    browser.visit("timeline", "held for default/big");
    let waiting = "document.querySelector('.bar.waiting')?.title";
    eventually("the estimate", || {
        browser.evaluate(waiting).to_string().contains("default/big: 3 pods. Likely start: ")
    });
    browser.looks_right("timeline", "Reservation repair");
    cluster.shell("kubectl create clusterrole nodes --verb=list --resource=nodes").ok();
    cluster.shell("kubectl create clusterrolebinding nodes --clusterrole=nodes --user=nobody").ok();
    let has_strangers =
        |page| content_of(&replica, page, "nobody").to_string().contains("another namespace");
    eventually("the new right", || {
        cluster.shell("kubectl auth can-i list nodes --as=nobody").stdout.contains("yes")
    });
    assert!(has_strangers("timeline") && !has_strangers("timeline?namespace=default"));

    browser.visit(
        "pod?name=member-0",
        "It waits for member-1, a member of its gang that finds no node",
    );
    browser.tab_to("main a", "Gang/odd");
    browser.press(Browser::ENTER);
    browser.looks_right("workload", "It blocks the others.");
    assert_eq!(
        browser.evaluate("document.querySelector('[data-title=Pod]').innerText"),
        "member-1"
    );
    assert_has(
        cluster.shell("berth explain gang/odd").ok(),
        "The member that finds no node is member-1.",
    );
    browser.visit("queue?search=default/odd", "member-2");
    assert!(!browser.text().contains("big-0"));

    // With no kubelet, a victim stays until its grace period is long over.
    cluster.post_all(&[0, 1].map(|at| {
        limited(&format!("urgent-{at}"), 8, "1h").with("spec.priorityClassName", "urgent")
    }));
    browser.visit("pods?search=evicted", "Being evicted");
    browser.tab_to("td a", "");
    browser.press(Browser::ENTER);
    browser.shows("It is placed on");
    browser.looks_right("preempted", "Being evicted");
    assert_eq!(browser.errors(), NO_ERRORS);
}
