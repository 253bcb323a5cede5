//! `load-aware`, with a real Prometheus that scrapes an exporter.

use super::hooked::*;

/// Node `a` as kube-prometheus labels it, and node `b` as the kube-prometheus-stack chart does.
const NODE_EXPORTERS: &str = r#"node_cpu_seconds_total{mode="idle",instance="a",namespace="m",pod="x"} 1
node_cpu_seconds_total{mode="idle",instance="192.0.2.2:9100",namespace="m",pod="y"} 1
kube_pod_info{node="b",namespace="m",pod="y"} 1
"#;

/// The facts of each `load-aware` policy in the manual.
fn facts_in_the_manual() -> Vec<Value> {
    let page = std::fs::read_to_string(repository().join("docs/facts.md")).unwrap();
    let blocks = page.split("```yaml\n").skip(1).map(|rest| rest.split("```").next().unwrap());
    let policies = blocks.filter(|block| block.contains("bundled: load-aware"));
    policies
        .map(|block| serde_saphyr::from_str::<Value>(block).unwrap()["spec"]["facts"][0].take())
        .collect()
}

fn check_that_the_status_tells_queries_that_name_nodes_from_others(cluster: &Cluster) {
    let status = || cluster.get("/apis/berth.dev/v1/clusterpolicies/load")["status"].take();
    let wait_for_reason = |fact: Value, reason: &str| {
        let facts = json!([fact.with("interval", "1s")]);
        cluster.enforce(&[policy("load", "load-aware", json!({})).with("spec.facts", facts)]);
        eventually(reason, || {
            let status = status();
            status["facts"][0]["readings"] != 0 && status["conditions"][0]["reason"] == reason
        });
    };
    wait_for_reason(json!({"name": "load", "prometheus": {"query": "busy"}}), "FactUnmatched");
    assert_has(&status()["conditions"][0]["message"], "no series has the label");
    let facts = facts_in_the_manual();
    assert_eq!(facts.len(), 2);
    for fact in facts {
        wait_for_reason(fact, "Loaded");
    }
}

#[test]
fn pods_go_to_whichever_node_prometheus_shows_to_be_cool_and_go_on_without_it() {
    let Some(cluster) = Cluster::start().filter(|_| has_programs(&["prometheus", "htpasswd"]))
    else {
        return;
    };
    let (exporter, port) = (Site::start(), free_port());
    let heat = |a: f64, b: f64| {
        let busy = format!("busy{{host=\"a\"}} {a}\nbusy{{host=\"b\"}} {b}\n");
        exporter.write("metrics", busy + NODE_EXPORTERS)
    };
    let job = json!({
        "job_name": "nodes", "scheme": "https", "scrape_interval": "1s", "honor_labels": true,
        "tls_config": {"ca_file": exporter.path("ca.crt")}, "static_configs": [{"targets": [&exporter.url["https://".len()..]]}],
    });
    heat(0.95, 0.1);
    cluster.write("prometheus.yaml", json!({"scrape_configs": [job]}));
    let account = cluster.shell("htpasswd -Bbn berth secret").ok();
    let password_hash = account.trim().trim_start_matches("berth:");
    cluster.write("web.yaml", json!({"basic_auth_users": {"berth": password_hash}}));
    cluster.write("password", "secret\n");
    let prometheus = cluster.spawn(
        "prometheus.log",
        &format!("prometheus --config.file=prometheus.yaml --web.config.file=web.yaml --web.listen-address=127.0.0.1:{port}"),
    );
    cluster.apply(&[cluster_node("a", 200), cluster_node("b", 100)]);
    let _replica = cluster.berth(&format!("--prometheus-url=http://127.0.0.1:{port} --prometheus-username=berth --prometheus-password-file=password"));
    check_that_the_status_tells_queries_that_name_nodes_from_others(&cluster);
    let fact = json!([{"name": "load", "interval": "1s", "prometheus": {"query": "busy", "nodeLabel": "host"}}]);
    cluster.enforce(&[policy(
        "load",
        "load-aware",
        json!({"refuseAbove": 0.9, "maxAgeSeconds": 5}),
    )
    .with("spec.facts", fact)]);
    let fact =
        || cluster.get("/apis/berth.dev/v1/clusterpolicies/load")["status"]["facts"][0].clone();
    eventually("the readings", || fact()["readings"] == 2);
    let place = |name: &str| {
        cluster.post(PODS, berth_pod(name, 1));
        cluster.node_of(name)
    };
    assert_eq!(["p0", "p1", "p2"].map(place), ["b"; 3]);

    heat(0.95, 0.95);
    let mut tries = (0..).map(|number| format!("try{number}"));
    let mut held = String::new();
    eventually("both to be hot", || {
        held = tries.next().unwrap();
        cluster.post(PODS, berth_pod(&held, 0));
        std::thread::sleep(std::time::Duration::from_millis(300));
        cluster.pod(&held)["status"].to_string().contains("its load is too high")
    });
    heat(0.2, 0.95);
    assert_eq!(cluster.node_of(&held), "a");

    heat(0.95, 0.95);
    std::thread::sleep(std::time::Duration::from_secs(3));
    drop(prometheus);
    place("blind");
    eventually("the status to say why", || fact()["problem"].is_string());
    assert_has(cluster.shell("berth replay data/journal.db").ok(), "All came out as recorded");
}
