//! The nodes and pods that are measured on, the two schedulers, and what a process has used.

use std::pin::pin;
use std::time::Instant;

use futures_util::{AsyncBufReadExt, StreamExt};

use crate::cluster::hooked::*;

pub const NODE_COUNT: usize = 5000;
pub const ZONE: &str = "topology.kubernetes.io/zone";

/// Of many sizes, with 12 labels each.
pub fn nodes() -> Vec<Value> {
    so_many_nodes(NODE_COUNT)
}

pub fn so_many_nodes(count: usize) -> Vec<Value> {
    let mut random = fastrand::Rng::with_seed(1);
    let node = |at: usize| {
        let mut own = cluster_node(&format!("n{at}"), 16 * random.u32(2..9))
            .with("status.allocatable.memory", format!("{}Gi", 64 * random.u32(2..9)));
        own["metadata"]["labels"][ZONE] = format!("zone-{}", at % 5).into();
        (0..10).for_each(|label| {
            own["metadata"]["labels"][format!("example.com/trait-{label}")] =
                format!("value-{}", random.u8(..8)).into()
        });
        own
    };
    (0..count).map(node).collect()
}

/// No two of the first 7,900 ask for the same.
pub fn sized_pod(stem: &str, number: usize) -> Value {
    let requests = json!({"cpu": format!("{}m", 100 + number * 7919 % 7900), "memory": format!("{}Mi", 128 + number * 104_729 % 16_000)});
    berth_pod(&format!("{stem}-{number}"), 0).with("spec.containers.0.resources.requests", requests)
}

pub fn cluster_of_nodes() -> Cluster {
    let cluster = Cluster::start().unwrap();
    cluster.create_all(NODES, &nodes());
    cluster
}

/// With the same rights as its peer, and a Lease that outlasts a busy API server.
pub fn start_berth(cluster: &Cluster) -> Replica {
    cluster.berth("--kubeconfig=peer.kubeconfig --lease-duration=60s")
}

/// It answers to berth's name. With 0 it samples the nodes as it likes.
pub fn start_kube_scheduler(cluster: &Cluster, percent: u8, port: u16) -> Process {
    let config = json!({
        "apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration",
        "clientConnection": {"kubeconfig": "peer.kubeconfig", "qps": 100_000, "burst": 100_000},
        "leaderElection": {"leaderElect": false}, "percentageOfNodesToScore": percent, "profiles": [{"schedulerName": "berth"}],
    });
    cluster.write("scheduler.json", config);
    let line = format!(
        "kube-scheduler --config=scheduler.json --bind-address=127.0.0.1 --secure-port={port} --authorization-always-allow-paths=/metrics"
    );
    cluster.spawn("kube-scheduler.log", &line)
}

/// Seconds from the first of so many bindings to the last, which `cause` must bring about.
pub fn time_bindings<T>(cluster: &Cluster, count: usize, cause: impl FnOnce() -> T) -> (f64, T) {
    let mut version = cluster.get(&format!("{PODS}?limit=1"))["metadata"]["resourceVersion"].take();
    let client = cluster.client.clone().unwrap();
    let watch = async move {
        let mut times = Vec::new();
        // A busy API server closes a watch that falls behind.
        while times.len() < count {
            let path = format!(
                "{PODS}?watch=true&fieldSelector=spec.nodeName%3D&resourceVersion={}",
                version.as_str().unwrap()
            );
            let request = http::Request::get(path)
                .header("accept", "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1")
                .body(Vec::new())
                .unwrap();
            let mut lines = pin!(client.request_stream(request).await.unwrap().lines());
            while times.len() < count
                && let Some(line) = lines.next().await
            {
                let mut event: Value = serde_json::from_str(&line.unwrap()).unwrap();
                assert_ne!(event["type"], "ERROR", "{event}");
                version = event["object"]["metadata"]["resourceVersion"].take();
                times.extend((event["type"] == "DELETED").then(Instant::now));
            }
        }
        times
    };
    std::thread::scope(|scope| {
        let watching = scope.spawn(|| cluster.runtime.block_on(watch));
        let (result, times) = (cause(), watching.join().unwrap());
        ((times[count - 1] - times[0]).as_secs_f64(), result)
    })
}

pub fn cpu_seconds(process: &Process) -> f64 {
    let stat = std::fs::read_to_string(format!("/proc/{}/stat", process.0.id())).unwrap();
    stat.rsplit(") ")
        .next()
        .unwrap()
        .split(' ')
        .skip(11)
        .take(2)
        .map(|ticks| ticks.parse::<f64>().unwrap() / 100.0)
        .sum()
}

/// `None` once it has ended.
pub fn peak_mib(process: &Process) -> Option<f64> {
    let status = std::fs::read_to_string(format!("/proc/{}/status", process.0.id())).ok()?;
    Some(status.split_once("VmHWM:")?.1.split_whitespace().next()?.parse::<f64>().ok()? / 1024.0)
}
