//! berth beside another mutating webhook, which the API server calls after it.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::{ServerConfig, ServerConnection, StreamOwned};

use super::hooked::*;

/// Registers a webhook that makes this change to every pod.
fn neighbour(cluster: &Cluster, change: fn(&mut Value)) {
    let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let key = PrivatePkcs8KeyDer::from(made.signing_key.serialize_der());
    #[expect(deprecated, reason = "any provider will do for a test")]
    let config = Arc::new(
        ServerConfig::builder()
            .with_no_client_auth()
            .with_single_cert(vec![made.cert.der().clone()], key.into())
            .unwrap(),
    );
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("https://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for stream in listener.incoming() {
            let mut stream = BufReader::new(StreamOwned::new(
                ServerConnection::new(config.clone()).unwrap(),
                stream.unwrap(),
            ));
            let head: Vec<String> = stream
                .by_ref()
                .lines()
                .map(Result::unwrap)
                .take_while(|line| !line.is_empty())
                .collect();
            let length =
                head.iter().find_map(|line| line.strip_prefix("Content-Length: ")?.parse().ok());
            let review: Value =
                serde_json::from_reader(stream.by_ref().take(length.unwrap())).unwrap();
            let (before, mut after) =
                (&review["request"]["object"], review["request"]["object"].clone());
            change(&mut after);
            let patch = STANDARD.encode(json!(json_patch::diff(before, &after)).to_string());
            let response = json!({"uid": review["request"]["uid"], "allowed": true, "patchType": "JSONPatch", "patch": patch});
            let body = review.with("request", Value::Null).with("response", response).to_string();
            let head = format!(
                "HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Type: application/json\r\nContent-Length: {}",
                body.len()
            );
            write!(stream.get_mut(), "{head}\r\n\r\n{body}").unwrap();
        }
    });
    let webhook = json!({
        "name": "later.berth.test", "clientConfig": {"url": url, "caBundle": STANDARD.encode(made.cert.pem())},
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]}],
        "sideEffects": "None", "admissionReviewVersions": ["v1"],
    });
    cluster.post(MUTATING, json!({"metadata": {"name": "later"}, "webhooks": [webhook]}));
}

#[test]
fn a_second_invocation_sizes_only_what_is_new_and_undoes_nothing() {
    let Some(cluster) = Cluster::start() else { return };
    let _berth = cluster.hooked("");
    let hash = cluster.shell(&format!("berth plugin push {}", test_plugin("misbehave"))).ok();
    let sidecars = [
        json!({"container": {"name": "ship", "image": "shipper"}}),
        json!({"container": {"name": "dropped", "image": "x"}}),
    ];
    cluster.enforce(&[
        policy("logs", "sidecar", json!({"sidecars": sidecars})),
        policy("move", "route", json!({})),
        team_policy(
            "default",
            "defaults",
            "resources",
            json!({"defaults": {"cpu": "200m"}, "caps": {"memory": "1Gi"}}),
        ),
        policy("doubles", hash.trim(), json!({})),
    ]);
    neighbour(&cluster, |pod| {
        let spec = &mut pod["spec"];
        spec["initContainers"].as_array_mut().unwrap().pop();
        spec["initContainers"][0]["image"] = "mirror/shipper".into();
        spec["schedulerName"] = "default-scheduler".into();
        spec["containers"][0]["resources"]["requests"]["memory"] = "2Gi".into();
        spec["containers"].as_array_mut().unwrap().push(json!({"name": "mesh", "image": "proxy"}));
    });
    let pod = berth_pod("p", 1)
        .with("spec.schedulerName", Value::Null)
        .annotated("misbehave", "size double");
    let mut spec = Value::Null;
    eventually("the other webhook", || {
        spec = cluster.try_pod(&pod).unwrap()["spec"].take();
        spec["containers"][1]["name"] == "mesh"
    });
    assert_eq!(column(&spec["initContainers"], "image"), json!(["mirror/shipper"]));
    assert_eq!(spec["initContainers"][0]["resources"]["requests"], json!({"cpu": "400m"}));
    assert_eq!(
        column(&spec["containers"], "resources/requests"),
        json!([{"cpu": "2", "memory": "2Gi"}, {"cpu": "400m"}])
    );
    assert_eq!(spec["schedulerName"], "default-scheduler");
}
