//! Tenants on a real API server.

use super::hooked::*;

const TENANTS: &str = "/apis/berth.dev/v1/tenants";

#[test]
fn use_is_recounted_after_a_restart_and_shown_with_what_waits() {
    let Some(cluster) = Cluster::start() else { return };
    cluster.apply(&[
        cluster_node("n", 10),
        tenant("default", json!({"guaranteed": {"cpu": 1}, "limit": {"cpu": 3}})),
    ]);
    let berth = cluster.berth("");
    cluster.apply(&["a", "b", "c"].map(|name| berth_pod(name, 1)));
    assert_eq!(["a", "b", "c"].map(|name| cluster.node_of(name)), ["n"; 3]);
    drop(berth);

    // While berth is away, two of its pods go and another scheduler's comes.
    cluster.delete(&format!("{PODS}/a"));
    cluster.patch(&format!("{PODS}/b/status"), json!({"status": {"phase": "Failed"}}));
    cluster.post(
        PODS,
        berth_pod("foreign", 1).with("spec.schedulerName", "other").with("spec.nodeName", "n"),
    );
    cluster.apply(&[berth_pod("d", 1), berth_pod("e", 1), in_gang(berth_pod("f", 1), "g", 2)]);
    let _berth = cluster.berth("");
    cluster.node_of("d");
    assert_eq!(cluster.waits("e", "tenant default would pass its limit of cpu"), "Waiting");
    cluster.waits("f", "fewer than");
    let status = || cluster.get(&format!("{TENANTS}/default"))["status"].take();
    eventually("the status", || status()["waiting"] == json!({"cpu": "2", "pods": "2"}));
    assert_eq!(
        [&status()["used"], &status()["borrowed"], &status()["sharePercent"]],
        [&json!({"cpu": "3", "pods": "3"}), &json!({"cpu": "2"}), &json!(30)]
    );
    let queue = cluster.shell("berth get queue -o json").json()["items"].take();
    assert_eq!(
        [column(&queue, "name"), column(&queue, "place"), column(&queue, "gang")],
        [json!(["e", "f"]), json!([1, 2]), json!([null, "g"])]
    );
    assert_has(cluster.shell("berth get queue").ok(), "would pass its limit of cpu");
    insta::assert_snapshot!(cluster.shell("berth get tenants").ok());

    cluster.apply(&[tenant("rival", json!({})).with("spec.namespaces", json!(["default"]))]);
    eventually("the conflict", || {
        cluster.get(&format!("{TENANTS}/rival"))["status"]["conditions"][0]["reason"]
            == "NamespaceTaken"
    });
}

#[test]
fn a_pool_becomes_affinity_and_a_tenant_can_be_required_to_use_berth() {
    let Some(cluster) = Cluster::start() else { return };
    let berth = cluster.hooked("");
    let spec = json!({"nodeSelector": {"pool": "gpu"}, "limit": {"cpu": 2}, "requireBerth": true});
    let own = tenant("vision", spec).with("spec.namespaces", json!(["default"]));
    cluster.apply(&[
        namespace("free"),
        cluster_node("cpu", 64),
        cluster_node("gpu", 4).with("metadata.labels.pool", "gpu"),
        own,
    ]);
    cluster.shell("kubectl wait tenant/vision --for=condition=Ready").ok();

    let spec =
        cluster.post(PODS, berth_pod("p", 1).with("spec.schedulerName", Value::Null))["spec"]
            .take();
    let terms = &spec["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]
        ["nodeSelectorTerms"];
    assert_eq!(
        terms,
        &json!([{"matchExpressions": [{"key": "pool", "operator": "In", "values": ["gpu"]}]}])
    );
    assert_eq!(cluster.node_of("p"), "gpu");
    assert_has(
        cluster.try_pod(&plain_pod("q").with("spec.schedulerName", "other")).unwrap_err(),
        "the pods of tenant vision must use the scheduler berth",
    );
    assert_has(
        cluster.try_pod(&plain_pod("q").with("spec.nodeName", "gpu")).unwrap_err(),
        "cannot set nodeName",
    );
    let resize = |cpu: u32| {
        cluster.shell(&format!("kubectl patch pod p --subresource=resize -p {}", json!({"spec": {"containers": [{"name": "app", "resources": {"requests": {"cpu": cpu}}}]}})))
    };
    assert_has(resize(3).error(), "cannot grow past its limit of cpu");
    resize(2).ok();

    drop(berth);
    assert_has(cluster.try_pod(&plain_pod("q")).unwrap_err(), "failed calling webhook");
    cluster.try_pod(&plain_pod("q").with("metadata.namespace", "free")).unwrap();
}

#[test]
fn a_teams_policy_follows_what_its_tenant_allows() {
    let Some(cluster) = Cluster::start() else { return };
    let _berth = cluster.berth("");
    let hash = cluster.shell(&format!("berth plugin push {}", test_plugin("misbehave"))).ok();
    cluster.apply(&[cluster_node("n", 1)]);
    cluster.enforce(&[team_policy("default", "own", hash.trim(), json!({}))]);
    cluster.post(PODS, berth_pod("p", 1).annotated("misbehave", "place trap"));
    cluster.waits("p", "policy default/own failed");
    cluster.apply(&[tenant("default", json!({"policies": {"sources": ["bundled"]}}))]);
    cluster.node_of("p");
    eventually("the status", || {
        cluster.get("/apis/berth.dev/v1/namespaces/default/policies/own")["status"]["conditions"][0]
            ["reason"]
            == "NotAllowed"
    });
}
