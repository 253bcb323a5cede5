//! `berth serve --observe` beside the real kube-scheduler.

use super::harness::*;

#[test]
fn an_observer_reports_where_it_differs_and_writes_nothing() {
    let Some(cluster) = Cluster::start_with("--set observe=true", false) else { return };
    cluster.post(NODES, cluster_node("large", 64));
    cluster.post(NODES, cluster_node("small", 4));
    cluster.apply(&[policy("pack", "binpack", json!({}))]);
    let (_observer, _peer) = (cluster.berth("--observe"), cluster.kube_scheduler());
    cluster.post(PODS, berth_pod("ours", 1));
    for (name, cpu) in [("either", 2), ("only-large", 8), ("nowhere", 99)] {
        cluster.post(PODS, berth_pod(name, cpu).with("spec.schedulerName", "default-scheduler"));
        eventually("kube-scheduler", || !cluster.pod(name)["status"]["conditions"].is_null());
    }
    cluster.post(PODS, berth_pod("forced", 5).with("spec.schedulerName", "reckless"));
    cluster.post(
        &format!("{PODS}/forced/binding"),
        json!({"metadata": {"name": "forced"}, "target": {"name": "small"}}),
    );

    let journal = || cluster.shell("berth observations --data-dir data -o json").json();
    eventually("four observations", || journal().as_array().unwrap().len() == 4);
    assert_eq!(
        column(&journal(), "verdict"),
        json!(["PrefersAnother", "Agrees", "Agrees", "RulesOutTheirs"])
    );
    assert_has(
        cluster.shell("berth observations --data-dir data").ok(),
        "default/either   large    small   prefers another node",
    );

    assert_eq!(cluster.pod("ours")["status"]["conditions"], Value::Null);
    let requests: Vec<Value> = cluster
        .read("audit.log")
        .lines()
        .filter_map(|line| serde_json::from_str(line).ok())
        .collect();
    assert!(requests.len() > 20);
    for request in requests {
        assert!(["list", "watch", "get"].contains(&request["verb"].as_str().unwrap()), "{request}");
    }
}
