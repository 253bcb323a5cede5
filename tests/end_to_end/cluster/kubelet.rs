//! The chart's own Deployment, and what it schedules, running on a real kubelet.

use super::hooked::*;
use super::node::*;
use crate::dashboard::content_of;

fn workload(kind: &str, name: &str, script: &str) -> Value {
    let container = json!({"name": "app", "image": IMAGE, "command": ["sh", "-c", script]});
    let spec = json!({"schedulerName": "berth", "hostNetwork": true, "containers": [container]});
    let template = json!({"metadata": {"labels": {"app": name}}, "spec": spec})
        .annotated("berth.dev/gpus", "0.1");
    let object = json!({"kind": kind, "metadata": {"name": name}, "spec": {"template": template}});
    match kind {
        "Job" => {
            object.with("apiVersion", "batch/v1").with("spec.template.spec.restartPolicy", "Never")
        }
        _ => object
            .with("apiVersion", "apps/v1")
            .with("spec.replicas", 2)
            .with("spec.selector.matchLabels.app", name),
    }
}

/// The node has no pod network, so the second replica runs beside it, under the chart's account.
fn the_charts_replica_answers_through_a_standby(cluster: &Cluster, used: u64) {
    let lease = cluster.get("/apis/coordination.k8s.io/v1/namespaces/berth-system/leases/berth");
    assert_has(&lease["metadata"]["annotations"], &format!(" https://{ADDRESS}:8443"));
    let flags = format!(
        "--lease-duration=60s --webhook-listen=127.0.0.1:{} --webhook-service=berth",
        free_port()
    );
    let standby = cluster.berth(&flags);
    // Only the leader has called the policy that places pods.
    eventually("the leader's answer", || {
        content_of(&standby, "policies?search=place", ADMIN)["policies"]["rows"][0]["calls"]
            .as_u64()
            > Some(0)
    });
    let advice = content_of(&standby, "sizing?search=hungry+app", ADMIN);
    assert_eq!(advice["rows"][0]["memory_bytes"]["used"], used);
    let pod = &cluster.items(&format!("{PODS}?labelSelector=app=spread"))[0]["metadata"]["name"];
    let page = content_of(&standby, &format!("pod?name={}", pod.as_str().unwrap()), ADMIN);
    assert_eq!([&page["state"], &page["log"]["spans"][0][0]], ["Completed", "GPU 1\n"]);
}

fn a_real_run_sizes_the_next(cluster: &Cluster) {
    let kubelet = json!({
        "job_name": "kubelet", "scheme": "https", "metrics_path": "/metrics/cadvisor", "scrape_interval": "1s",
        "tls_config": {"insecure_skip_verify": true}, "static_configs": [{"targets": [format!("{ADDRESS}:10250")]}],
    });
    cluster.write("prometheus.yaml", json!({"scrape_configs": [kubelet]}));
    let _prometheus = cluster.spawn(
        "prometheus.log",
        "prometheus --config.file=prometheus.yaml --storage.tsdb.path=series",
    );
    cluster.enforce(&[policy("sizes", "rightsize", json!({"minRuns": 1}))]);
    // The shell holds 30 MB, for longer than the kubelet takes between two looks.
    let hungry =
        workload("Job", "hungry", "held=$(busybox yes | busybox head -c 30000000); sleep 35; true")
            .with("spec.template.spec.containers.0.resources.requests.memory", "1Gi");
    cluster.apply(std::slice::from_ref(&hungry));
    cluster.shell("kubectl wait job/hungry --for=condition=Complete --timeout=120s").ok();
    let used = || {
        let all = cluster.shell("berth get recommendations -o json").json()["items"].take();
        all.as_array()?.iter().find(|each| each["workload"] == "Job/hungry" && each["container"] == "app")?["memory_bytes"]["used"].as_u64()
    };
    eventually("its usage", || used().is_some());
    assert!((30_000_000..150_000_000).contains(&used().unwrap()), "{:?}", used());

    the_charts_replica_answers_through_a_standby(cluster, used().unwrap());

    cluster.shell("kubectl delete job/hungry --cascade=foreground").ok();
    cluster.shell("kubectl delete pods --all -n berth-system").ok();
    cluster.shell("kubectl rollout status deployment/berth -n berth-system --timeout=180s").ok();
    cluster.apply(&[hungry]);
    let pods = || cluster.items(&format!("{PODS}?labelSelector=app=hungry"));
    eventually("the next run", || !pods().is_empty());
    let granted: berth_quantity::Quantity = serde_json::from_value(
        pods()[0]["spec"]["containers"][0]["resources"]["requests"]["memory"].take(),
    )
    .unwrap();
    assert!((used().unwrap()..512 << 20).contains(&granted.units()), "{granted}");
}

#[test]
fn a_deployment_and_jobs_run_and_a_new_hash_changes_the_next_placement() {
    if !is_isolated() {
        return;
    }
    let chart_flags = "--set image.repository=berth.test/all --set-string image.tag=1 --set replicas=1 --set prometheus.url=http://127.0.0.1:9090 --set extraArgs={--prometheus-delay=2s}";
    let Some(cluster) = Cluster::start_with(chart_flags, true) else { return };
    // With no pod network or Service, berth's own pod shares the node's network.
    let env = [
        ("KUBERNETES_SERVICE_HOST", "127.0.0.1".into()),
        ("KUBERNETES_SERVICE_PORT", cluster.port.to_string()),
    ];
    let container = json!({"name": "berth", "command": ["berth"], "env": env.map(|(name, value)| json!({"name": name, "value": value}))});
    let patch =
        json!({"spec": {"template": {"spec": {"hostNetwork": true, "containers": [container]}}}});
    cluster.shell(&format!("kubectl patch deployment berth -n berth-system -p {patch}")).ok();
    let (_node, _peer) = (start_node(&cluster), cluster.kube_scheduler());
    cluster.shell("kubectl rollout status deployment/berth -n berth-system --timeout=180s").ok();

    let sidecar = json!({"container": {"name": "ship", "image": IMAGE, "command": ["sh", "-c", "trap exit TERM; sleep 600 & wait"]}});
    cluster.enforce(&[
        policy("place", "binpack", json!({})),
        policy("logs", "sidecar", json!({"sidecars": [sidecar]})),
    ]);
    cluster.apply(&[workload("Deployment", "web", "sleep 600")]);
    cluster.shell("kubectl rollout status deployment/web --timeout=120s").ok();
    let gpu_of_job = |name: &str| {
        cluster.apply(&[workload("Job", name, "echo GPU $NVIDIA_VISIBLE_DEVICES")]);
        cluster
            .shell(&format!("kubectl wait job/{name} --for=condition=Complete --timeout=120s"))
            .ok();
        let pod = cluster.items(&format!("{PODS}?labelSelector=app={name}"))[0]["metadata"]["name"]
            .take();
        cluster.shell(&format!("berth logs -f {}", pod.as_str().unwrap())).ok()
    };
    assert_eq!(gpu_of_job("packed"), "GPU 0\n");
    let finished = cluster.items(&format!("{PODS}?labelSelector=app=packed")).remove(0);
    assert!(finished["status"]["initContainerStatuses"][0]["state"]["terminated"].is_object());

    let edition = [berth_bundled::component("spread").unwrap(), &[0, 2, 1, b'n']].concat();
    std::fs::write(cluster.path("spread.wasm"), edition).unwrap();
    let hash = cluster.shell("berth plugin push spread.wasm").ok().trim().replace("sha256:", "");
    cluster.apply(&[policy("place", &hash, json!({}))]);
    cluster.shell(&format!("kubectl wait clusterpolicy/place --for=jsonpath={{.status.activeSha256}}={hash} --timeout=120s")).ok();
    assert_eq!(gpu_of_job("spread"), "GPU 1\n");

    // These are the words by which berth knows a rejection. One that berth did not cause closes no node.
    cluster.post(PODS, berth_pod("oversized", 9999).with("spec.nodeName", "real"));
    eventually("the rejection", || cluster.pod("oversized")["status"]["reason"] == "OutOfcpu");
    assert_has(&cluster.pod("oversized")["status"]["message"], "\"Pod was rejected");
    gpu_of_job("after");
    assert!(
        !cluster.shell("kubectl logs deployment/berth -n berth-system").ok().contains("rejected")
    );

    a_real_run_sizes_the_next(&cluster);

    // Containers have cgroups, which would outlast the namespaces.
    cluster
        .shell("kubectl delete deployments,jobs,pods --all --all-namespaces --grace-period=1")
        .ok();
}
