//! `simulate` on a snapshot, beside the daemon on the cluster that the snapshot is of.

use std::collections::BTreeMap;

use berth_objects::decode;

use super::hooked::*;
use super::random::{NODE_COUNT, Random, create_pod};

const CLUSTERS: u64 = 5;
const PROBES_A_CLUSTER: usize = 16;
/// A probe must leave nothing behind: no victim, and no room that is kept for its gang.
const FLAGS: &str = "--preemption=report --replacement-timeout=0s";

/// Adds to a random cluster of other schedulers' pods what only berth gives a meaning to.
fn add_berths_own(cluster: &Cluster, random: &Random) {
    let managed = random.node_name();
    cluster.patch(
        &format!("{NODES}/{managed}"),
        json!({"metadata": {"labels": {"berth.dev/managed-gpus": "2"}}}),
    );
    let small = |name: &str| berth_pod(name, 0).with("metadata.namespace", "default");
    for number in 0..3 {
        let share = small(&format!("share-{number}")).with("spec.nodeName", &*managed);
        let indices = random.pick(&["0", "1"]);
        let amount = random.pick(&["0.3", "0.5"]);
        create_pod(
            cluster,
            share.annotated("berth.dev/gpus", amount).annotated("berth.dev/gpu-indices", indices),
        );
    }
    for number in 0..NODE_COUNT {
        let pod = random.pod(&format!("own-{number}"), false).with("spec.schedulerName", "berth");
        let path = create_pod(cluster, pod.with("spec.nodeName", format!("n{number}")));
        if random.chance(20) {
            cluster.call("DELETE", &path, &json!({"gracePeriodSeconds": 1800})).unwrap();
        }
    }
    // A probe that joins this gang makes it whole only if the member that has ended succeeded.
    for name in ["ended", "running"] {
        create_pod(cluster, member(small(name)).with("spec.nodeName", random.node_name()));
    }
    let phase = random.pick(&["Succeeded", "Failed"]);
    cluster.patch(&format!("{PODS}/ended/status"), json!({"status": {"phase": phase}}));
    let nominee = small("nominee").with("spec.schedulerName", "third");
    let path = create_pod(cluster, nominee.with("spec.containers.0.resources.requests.cpu", 2));
    cluster.patch(
        &format!("{path}/status"),
        json!({"status": {"nominatedNodeName": random.node_name()}}),
    );
}

fn member(pod: Value) -> Value {
    let owner = json!({"apiVersion": "batch/v1", "kind": "Job", "name": "j", "uid": "j", "controller": true});
    in_gang(pod, "g", 3).with("metadata.ownerReferences", json!([owner]))
}

fn probe(random: &Random, number: usize) -> Value {
    let pod = random.pod("probe", true).with("spec.schedulerName", "berth");
    let pod = pod.with("apiVersion", "v1").with("kind", "Pod");
    match number {
        0 => member(pod.with("metadata.namespace", "default")),
        1 | 2 => with_share(pod, random.pick(&["0.3", "0.6", "1"])),
        // It fills one of the smaller nodes, whose pods it may have to preempt.
        3..7 => berth_pod("probe", 3)
            .with("metadata.namespace", "default")
            .with("spec.priorityClassName", "high")
            .with("spec.nodeSelector", json!({"kubernetes.io/hostname": random.node_name()})),
        // Few nodes are left for it, so what is on them decides.
        _ if random.chance(50) => {
            let node = json!({"kubernetes.io/hostname": random.node_name()});
            pod.with("spec.nodeSelector", node)
        }
        _ => pod,
    }
}

/// The number of pods on each node, what they request, and what is free of its managed GPUs.
type Counts = BTreeMap<String, (usize, BTreeMap<String, u64>, Option<Vec<u64>>)>;

fn counted_by_daemon(berth: &Replica) -> Counts {
    let all: BTreeMap<String, Value> =
        serde_json::from_str(&berth.fetch("/api/v1/inventory", ADMIN).1).unwrap();
    let count = |node: Value| {
        let mut requested: BTreeMap<String, u64> = decode(&node["requested"]).unwrap();
        requested.retain(|_, amount| *amount > 0);
        (
            node["pods"].as_array().unwrap().len(),
            requested,
            decode(&node["gpu_free_milli"]).unwrap(),
        )
    };
    all.into_iter().map(|(name, node)| (name, count(node))).collect()
}

fn counted_by_simulate(cluster: &Cluster) -> Counts {
    let mut counts = Counts::new();
    for node in cluster.items(NODES) {
        let manages_gpus = node["metadata"]["labels"]["berth.dev/managed-gpus"].is_string();
        let name = node["metadata"]["name"].as_str().unwrap().to_owned();
        counts.insert(name, (0, BTreeMap::new(), manages_gpus.then(|| vec![1000; 2])));
    }
    let report = cluster.shell(&format!("berth simulate -f snapshot -o json {FLAGS}")).json();
    for pod in report["pods"].as_array().unwrap() {
        let (pods, requested, free) = counts.get_mut(pod["node"].as_str().unwrap()).unwrap();
        *pods += 1;
        let requests: BTreeMap<String, u64> = decode(&pod["requests"]).unwrap();
        for (name, amount) in requests.into_iter().filter(|(_, amount)| *amount > 0) {
            *requested.entry(name).or_default() += amount;
        }
        for index in decode::<Vec<usize>>(&pod["gpus"]).unwrap() {
            let free = &mut free.as_mut().unwrap()[index];
            *free = free.saturating_sub(pod["gpu_milli"].as_u64().unwrap());
        }
    }
    counts
}

/// The node that the daemon chose, or its reason for waiting. No bind gets through, so the cluster
/// stays as it was.
fn verdict_of_daemon(cluster: &Cluster, pod: &Value) -> String {
    let path = create_pod(cluster, pod.clone());
    let message = || cluster.get(&path)["status"]["conditions"][0]["message"].clone();
    eventually("a verdict", || message().is_string());
    let message = message().as_str().unwrap().to_owned();
    cluster.delete(&path);
    match message.strip_prefix("cannot bind to ") {
        Some(rest) => rest.split_once(':').unwrap().0.to_owned(),
        None => message,
    }
}

fn verdict_of_simulate(cluster: &Cluster, pod: &Value) -> String {
    let line = format!("berth simulate -f snapshot -f - -o json {FLAGS}");
    let report = cluster.pipe(&line, pod).json();
    let own = report["pods"].as_array().unwrap().last().unwrap();
    own["node"].as_str().or(own["reason"].as_str()).unwrap().to_owned()
}

/// The same nodes may be ruled out by the same rules, listed in another order.
fn sorted(verdict: &str) -> Vec<&str> {
    let mut parts = Vec::from_iter(verdict.split([',', ':', '.']).map(str::trim));
    parts.sort();
    parts
}

#[test]
fn simulate_and_the_daemon_count_the_same_and_give_a_new_pod_the_same_verdict() {
    let Some(cluster) = Cluster::start() else { return };
    Random::set_up_once(&cluster);
    let defaults = json!({"type": "Container", "defaultRequest": {"ephemeral-storage": "500M"}});
    let range = json!({"metadata": {"name": "range"}, "spec": {"limits": [defaults]}});
    cluster.post("/api/v1/namespaces/other/limitranges", range);
    let written = ["pods/binding", "persistentvolumes", "persistentvolumeclaims"];
    forbid(&cluster, "*", &written, "request.userInfo.username == 'admin'");

    let first_seed = std::env::var("BERTH_TEST_SEED").map_or(0, |seed| seed.parse().unwrap());
    let (mut placed, mut would_preempt) = (0, 0);
    for seed in first_seed..first_seed + CLUSTERS {
        let random = Random::new(seed);
        random.replace_cluster(&cluster);
        add_berths_own(&cluster, &random);
        // A new daemon is ready once it has seen everything.
        let flags = format!("{FLAGS} --lease-duration=60s");
        let berth = cluster.berth(&flags);
        cluster.shell("berth snapshot snapshot").ok();
        let counts = counted_by_daemon(&berth);
        assert_eq!(counts.len(), NODE_COUNT);
        assert_eq!(counted_by_simulate(&cluster), counts, "seed {seed}");

        for number in 0..PROBES_A_CLUSTER {
            let pod = probe(&random, number);
            let (live, offline) =
                (verdict_of_daemon(&cluster, &pod), verdict_of_simulate(&cluster, &pod));
            assert_eq!(sorted(&offline), sorted(&live), "seed {seed}: {pod}");
            placed += usize::from(counts.contains_key(&live));
            would_preempt += usize::from(live.contains("Preemption would evict"));
        }
        berth.stop();
    }
    let probes = CLUSTERS as usize * PROBES_A_CLUSTER;
    println!("of {probes} pods, {placed} were placed and {would_preempt} would preempt");
    assert!(placed >= probes / 5 && placed <= probes * 4 / 5 && would_preempt > 0);
}
