//! Resizing in place on a real API server. The test gives the kubelet's answers.

use super::hooked::*;
use super::usage::prometheus;

/// Under [`following`], a pod is advised exactly its last peak.
pub fn profile(name: &str, cpu: &str, memory: &str) -> Value {
    let run = json!({"endedAt": jiff::Timestamp::now().to_string(), "peak": {"cpu": cpu, "memory": memory}});
    own_kind(
        "UsageProfile",
        name,
        json!({"workload": format!("Deployment/{name}"), "containers": [{"name": "app", "runs": [run]}]}),
    )
}

pub fn following() -> Value {
    let settings = json!({"minRuns": 1, "window": 1, "factor": 1, "roundTo": {"cpu": "1m", "memory": "1Mi"}, "ignoreUpTo": {"cpu": 0, "memory": 0}});
    policy("sizes", "peak", settings).with("spec.resize", "InPlace")
}

/// Guaranteed, with 4 cores and 4Gi, as the one pod of the Deployment of its name.
fn served(name: &str) -> Value {
    let amounts = json!({"cpu": "4", "memory": "4Gi"});
    let owner = json!([{"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": format!("{name}-1"), "uid": "1", "controller": true}]);
    plain_pod(name)
        .with("metadata.ownerReferences", owner)
        .with("metadata.labels.pod-template-hash", "1")
        .with("spec.nodeName", "n")
        .with("spec.restartPolicy", "Always")
        .with("spec.containers.0.resources", json!({"requests": amounts, "limits": amounts}))
}

/// As a kubelet that runs the pod at this size.
fn report(cluster: &Cluster, pod: &Value, conditions: Value) {
    let status = json!({"name": "app", "image": "app", "imageID": "", "ready": true, "restartCount": 0, "state": {"running": {}}, "resources": pod["spec"]["containers"][0]["resources"]});
    let path = format!("{PODS}/{}/status", pod["metadata"]["name"].as_str().unwrap());
    cluster.patch(&path, json!({"status": {"phase": "Running", "containerStatuses": [status], "conditions": conditions}}));
}

fn start(cluster: &Cluster, pods: &[Value]) {
    for pod in pods {
        report(cluster, &cluster.post(PODS, pod.clone()), json!([]));
    }
}

fn size(cluster: &Cluster, pod: &str) -> String {
    let resources = cluster.pod(pod)["spec"]["containers"][0]["resources"].take();
    assert_eq!(resources["requests"], resources["limits"]);
    format!("{} {}", resources["limits"]["cpu"], resources["limits"]["memory"]).replace('"', "")
}

#[track_caller]
fn wait_for_size(cluster: &Cluster, pod: &str, expected: &str) {
    eventually(&format!("{pod} to have {expected}"), || size(cluster, pod) == expected);
}

#[test]
fn running_pods_follow_their_advice_within_every_bound() {
    let Some(cluster) = Cluster::start() else { return };
    let restarts = json!([{"resourceName": "cpu", "restartPolicy": "RestartContainer"}]);
    cluster.apply(&[cluster_node("n", 64)]);
    start(&cluster, &["plain", "near", "floored", "scaled"].map(served));
    start(&cluster, &[served("restarting").with("spec.containers.0.resizePolicy", restarts)]);
    let autoscaler = json!({"scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "scaled"}, "maxReplicas": 3});
    cluster.apply(&[
        manifests::object("autoscaling/v2", "HorizontalPodAutoscaler", "scaled", autoscaler),
        manifests::object(
            "v1",
            "LimitRange",
            "range",
            json!({"limits": [{"type": "Container", "min": {"cpu": "500m"}}]}),
        ),
        profile("plain", "1", "1Gi"),
        profile("near", "3800m", "5Gi"),
        profile("floored", "100m", "4Gi"),
        profile("scaled", "1", "5Gi"),
        profile("restarting", "1", "5Gi"),
    ]);
    let hooked = cluster.hooked("");
    cluster.enforce(&[following()]);
    // With no Prometheus, memory only rises.
    for (pod, expected) in [
        ("plain", "1 4Gi"),
        ("near", "4 5Gi"),
        ("floored", "500m 4Gi"),
        ("scaled", "4 5Gi"),
        ("restarting", "4 5Gi"),
    ] {
        wait_for_size(&cluster, pod, expected);
    }
    eventually("the event", || {
        cluster.shell("kubectl get events").ok().contains("set the cpu limit of app to 1 (was 4)")
    });

    // The next leader keeps the rest between two resizes, and still knows what was asked for.
    cluster.apply(&[profile("plain", "2", "4Gi")]);
    start(&cluster, &[served("later")]);
    hooked.replica.stop();
    let _berth = cluster.hooked("");
    cluster.apply(&[profile("later", "1", "4Gi")]);
    wait_for_size(&cluster, "later", "1 4Gi");
    assert_eq!(size(&cluster, "plain"), "1 4Gi");
    let offline =
        offline("admit", &[following(), profile("plain", "4", "4Gi"), cluster.pod("plain")], &[])
            .json();
    assert_has(
        &offline["workloads"][0]["steps"],
        "would resize the cpu request of app to 4 (was 1)",
    );
}

#[test]
fn growth_stays_within_the_tenants_limit_and_what_a_kubelet_will_not_do_is_taken_back() {
    let Some(cluster) = Cluster::start() else { return };
    cluster.apply(&[cluster_node("n", 64), tenant("default", json!({"limit": {"cpu": 14}}))]);
    let pods = ["a", "b", "c"];
    start(&cluster, &pods.map(served));
    cluster.apply(&pods.map(|name| profile(name, "6", "5Gi")));
    let _berth = cluster.hooked("");
    cluster.enforce(&[following()]);
    let sizes = || pods.map(|name| size(&cluster, name));
    eventually("more memory for all", || sizes().iter().all(|each| each.ends_with("5Gi")));
    assert_eq!(sizes().iter().filter(|each| each.starts_with('6')).count(), 1);

    let now = jiff::Timestamp::now();
    let answers = [
        ("Deferred", now),
        ("Infeasible", now),
        ("Deferred", now - jiff::SignedDuration::from_mins(6)),
    ];
    for (pod, (reason, since)) in pods.iter().zip(answers) {
        let pending = json!([{"type": "PodResizePending", "status": "True", "reason": reason, "message": "no room", "lastTransitionTime": since.to_string()}]);
        report(&cluster, &served(pod), pending);
    }
    wait_for_size(&cluster, "b", "4 4Gi");
    wait_for_size(&cluster, "c", "4 4Gi");
    assert_has(size(&cluster, "a"), "5Gi");
    eventually("the event", || {
        cluster
            .shell("kubectl get events")
            .ok()
            .contains("the kubelet answered Infeasible (no room)")
    });
}

#[test]
fn memory_falls_only_as_far_as_a_live_reading_allows() {
    let Some(cluster) = Cluster::start().filter(|_| has_programs(&["prometheus"])) else { return };
    let pods = ["idle", "busy", "unmeasured"];
    cluster.apply(&[cluster_node("n", 64)]);
    start(&cluster, &pods.map(served));
    cluster.apply(&pods.map(|name| profile(name, "1", "1Gi")));
    // Each uses half of this. The samples run on ahead, so that a slow machine still finds a recent one.
    let (port, end) = (free_port(), jiff::Timestamp::now().as_second() + 120);
    cluster.write("prometheus.yaml", "{}");
    let _prometheus = prometheus(&cluster, port, end, &[("idle", 200 << 20), ("busy", 4000 << 20)]);
    let _berth = cluster.hooked(&format!("--prometheus-url=http://127.0.0.1:{port}"));
    cluster.enforce(&[following()]);
    for (pod, expected) in [("idle", "1 1Gi"), ("busy", "1 2200Mi"), ("unmeasured", "1 4Gi")] {
        wait_for_size(&cluster, pod, expected);
    }
}
