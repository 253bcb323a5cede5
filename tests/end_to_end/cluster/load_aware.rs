//! `load-aware`, with a real Prometheus that scrapes an exporter.

use super::hooked::*;

#[test]
fn pods_go_to_whichever_node_prometheus_shows_to_be_cool_and_go_on_without_it() {
    let Some(cluster) = Cluster::start().filter(|_| has_programs(&["prometheus"])) else { return };
    let (exporter, port) = (Site::start(), free_port());
    let heat = |a: f64, b: f64| {
        exporter.write("metrics", format!("busy{{host=\"a\"}} {a}\nbusy{{host=\"b\"}} {b}\n"))
    };
    let job = json!({
        "job_name": "nodes", "scheme": "https", "scrape_interval": "1s",
        "tls_config": {"ca_file": exporter.path("ca.crt")}, "static_configs": [{"targets": [&exporter.url["https://".len()..]]}],
    });
    heat(0.95, 0.1);
    cluster.write("prometheus.yaml", json!({"scrape_configs": [job]}));
    let prometheus = cluster.spawn(
        "prometheus.log",
        &format!("prometheus --config.file=prometheus.yaml --web.listen-address=127.0.0.1:{port}"),
    );
    cluster.apply(&[cluster_node("a", 200), cluster_node("b", 100)]);
    let _replica = cluster.berth(&format!("--prometheus-url=http://127.0.0.1:{port}"));
    let fact = json!([{"name": "load", "interval": "1s", "prometheus": {"query": "busy", "nodeLabel": "host"}}]);
    cluster.enforce(&[policy(
        "load",
        "load-aware",
        json!({"refuseAbove": 0.9, "maxAgeSeconds": 5}),
    )
    .with("spec.facts", fact)]);
    let fact =
        || cluster.get("/apis/berth.dev/v1/clusterpolicies/load")["status"]["facts"][0].take();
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
