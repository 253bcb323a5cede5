//! Policies as custom resources, and plugins stored in the cluster.

use super::harness::*;

fn status(cluster: &Cluster, reason: &str) -> Value {
    let read = || cluster.get("/apis/berth.dev/v1/clusterpolicies/place");
    eventually(reason, || {
        let policy = read();
        policy["status"]["observedGeneration"] == policy["metadata"]["generation"]
            && policy["status"]["conditions"][0]["reason"] == reason
    });
    read()["status"].take()
}

#[test]
fn the_charts_crds_are_the_ones_that_the_code_prints() {
    let committed =
        std::fs::read_to_string(repository().join("deploy/chart/crds/berth.yaml")).unwrap();
    assert!(berth(&["crds"], "").ok() == committed, "run `make crds`");
}

#[test]
fn a_policy_waits_for_its_plugin_and_its_last_good_spec_survives_a_restart() {
    let Some(cluster) = Cluster::start() else { return };
    for (path, value, error) in [
        ("spec.plugin.from", json!("oci://r.example/a"), "give bundled, or sha256"),
        ("spec.weight", json!(-1), "spec.weight"),
        ("spec.failurePolicy", json!("Maybe"), "Unsupported value"),
        (
            "spec.match.podSelector.matchExpressions",
            json!([{"key": "a", "operator": "In"}]),
            "take values",
        ),
        ("spec.setings", json!({}), "setings"),
    ] {
        assert_has(
            cluster
                .pipe("berth apply -f -", policy("place", "binpack", json!({})).with(path, value))
                .error(),
            error,
        );
    }
    let mut node = cluster_node("a", 8);
    node["metadata"]["labels"]["berth.dev/managed-gpus"] = "4".into();
    cluster.post(NODES, node);
    let gpu_of = |name: &str| {
        cluster.node_of(name);
        cluster.pod(name)["metadata"]["annotations"]["berth.dev/gpu-indices"].take()
    };
    let sharing = |name| with_share(berth_pod(name, 0), "0.1");

    let (plugin, replica) = (test_plugin("probe"), cluster.berth(""));
    let (hash, good) = (hash_of(&plugin), policy("place", &hash_of(&plugin), json!({"gpu": 2})));
    assert_eq!(cluster.pipe("berth apply -f -", &good).ok(), "clusterpolicy/place created\n");
    status(&cluster, "PluginNotFound");
    cluster.post(PODS, sharing("early"));
    assert_eq!(cluster.waits("early", "policy place failed: its plugin is not loaded"), "Waiting");
    assert_eq!(
        cluster.shell(&format!("berth plugin push {plugin}")).ok(),
        format!("sha256:{hash}\n")
    );
    assert_eq!(gpu_of("early"), "2");
    assert_eq!(status(&cluster, "NoWebhook")["activeSha256"], hash);
    assert_eq!(cluster.pipe("berth apply -f -", &good).ok(), "clusterpolicy/place unchanged\n");
    assert_has(cluster.shell("kubectl get clusterpolicies").ok(), "True    NoWebhook");

    cluster.post(PODS, berth_pod("refused", 0).annotated("probe", "calls"));
    assert_eq!(
        cluster.waits("refused", "0/1 nodes are available: 1 node(s) refused by policy place"),
        "Unschedulable"
    );

    cluster
        .pipe("berth apply -f -", good.with("spec.match.podSelector.matchLabels.only", "these"))
        .ok();
    assert_eq!(cluster.node_of("refused"), "a");

    // A good spec that is overtaken while it compiles still serves, and must be the one on record.
    let hash = cluster.push(edition("probe", b'n'));
    cluster.pipe("berth apply -f -", policy("place", &hash, json!({"gpu": 2}))).ok();
    eventually("the load to begin", || cluster.path(&format!("data/plugins/{hash}.wasm")).exists());
    cluster.pipe("berth apply -f -", policy("place", &hash, json!({"gpu": "last"}))).ok();
    assert_eq!(status(&cluster, "InvalidSettings")["activeSha256"], hash);
    drop(replica);
    std::fs::remove_dir_all(cluster.path("data/plugins")).unwrap();
    let _replica = cluster.berth("");
    cluster.post(PODS, sharing("late"));
    assert_eq!(gpu_of("late"), "2");
    assert_has(cluster.shell("berth get policies").ok(), "still serves");
}

#[test]
fn a_pinned_plugin_is_kept_in_the_cluster_and_serves_on_under_a_berth_that_has_another() {
    let Some(cluster) = Cluster::start() else { return };
    let (replica, own) =
        (cluster.berth(""), berth_sandbox::sha256_hex(berth_bundled::component("cel").unwrap()));
    let pinned = |name: &str, hash: &str, settings| {
        policy("place", name, settings).with("spec.plugin.sha256", hash)
    };
    cluster.apply(&[pinned("cel", &own, json!({"score": "1"}))]);
    status(&cluster, "Loaded");
    assert_has(
        cluster.shell("kubectl get configmaps -n berth-system").ok(),
        &format!("pinned-cel-{own}-1"),
    );

    // As an earlier berth would have left it. Being pushed is not enough.
    let older = cluster.push(edition("rota", b'o'));
    cluster.apply(&[pinned("binpack", &older, json!({}))]);
    assert_eq!(status(&cluster, "PluginNotFound")["activeSha256"], own);
    drop(replica);
    cluster.shell(&format!("kubectl create configmap -n berth-system pinned-binpack-{older} --from-file=plugin.wasm=pushed.wasm")).ok();
    let _replica = cluster.berth("");
    assert_eq!(status(&cluster, "NoWebhook")["activeSha256"], older);
}
