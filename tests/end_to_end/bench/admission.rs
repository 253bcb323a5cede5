//! Creating pods through berth's webhooks, and through the same registrations of one that does nothing.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::time::Instant;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use rustls::{ServerConnection, StreamOwned};

use super::{Row, Target, quantile, rounds, row};
use crate::cluster::hooked::*;

const NAME_LABEL: &str = "kubernetes.io/metadata.name";

/// To `/patch` it answers with `fixed`, unless the pod has been changed already.
fn serve(site: &Site, fixed: Value) -> u16 {
    let (listener, config) = (TcpListener::bind("127.0.0.1:0").unwrap(), site.tls.clone());
    let port = listener.local_addr().unwrap().port();
    let answer = move |stream: &mut BufReader<
        StreamOwned<ServerConnection, std::net::TcpStream>,
    >| {
        let head = Vec::from_iter(
            stream.lines().map_while(Result::ok).take_while(|line| !line.is_empty()),
        );
        let mut body =
            vec![
                0;
                head.iter().find_map(|line| line.strip_prefix("Content-Length: ")?.parse().ok())?
            ];
        stream.read_exact(&mut body).ok()?;
        let request = serde_json::from_slice::<Value>(&body).ok()?["request"].take();
        let patches =
            head[0].contains("/patch") && request["object"]["spec"]["initContainers"].is_null();
        let response = if patches { fixed.clone() } else { json!({"allowed": true}) }
            .with("uid", request["uid"].clone());
        let review = berth_admission::webhook::review_of(response).to_string();
        let whole = format!(
            "HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: {}\r\n\r\n{review}",
            review.len()
        );
        stream.get_mut().write_all(whole.as_bytes()).ok()
    };
    std::thread::spawn(move || {
        for socket in listener.incoming().flatten() {
            socket.set_nodelay(true).unwrap();
            let (mut stream, answer) = (
                BufReader::new(StreamOwned::new(
                    ServerConnection::new(config.clone()).unwrap(),
                    socket,
                )),
                answer.clone(),
            );
            std::thread::spawn(move || while answer(&mut stream).is_some() {});
        }
    });
    port
}

pub fn measure() -> Vec<Row> {
    let (cluster, site, spaces) =
        (Cluster::start().unwrap(), Site::start(), ["berth", "nothing", "patch"]);
    cluster.apply(&spaces.map(namespace));
    let berth = cluster.hooked("--kubeconfig=peer.kubeconfig");
    let policies = [
        shipper(json!({})),
        policy("env", "env", json!({"env": {"REGION": "north"}})),
        policy("resources", "resources", json!({"defaults": {"cpu": "100m", "memory": "64Mi"}})),
        policy("sizes", "rightsize", json!({})),
        policy("guard", "guardrails", json!({"allowedRegistries": ["docker.io"]})),
    ];
    cluster.enforce(&policies.map(|each| {
        each.with("spec.match.namespaceSelector.matchLabels", json!({NAME_LABEL: "berth"}))
    }));
    let sample = cluster
        .try_pod(&plain_pod("p").with("metadata.namespace", "nothing"))
        .unwrap()
        .with("metadata.namespace", "berth");
    let request =
        json!({"uid": "1", "operation": "CREATE", "kind": {"kind": "Pod"}, "object": sample});
    let review =
        json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request});
    let fixed =
        cluster.https(berth.port, &cluster.roots(), "/mutate", "", review).1["response"].take();
    assert!(fixed["patch"].is_string());
    let (port, roots) =
        (serve(&site, fixed), STANDARD.encode(std::fs::read(site.path("ca.crt")).unwrap()));
    for (collection, space) in [MUTATING, VALIDATING]
        .into_iter()
        .flat_map(|each| spaces[1..].iter().map(move |space| (each, *space)))
    {
        let theirs = cluster.get(&format!("{collection}/berth"));
        let webhook = theirs["webhooks"][0]
            .clone()
            .with("namespaceSelector", json!({"matchLabels": {NAME_LABEL: space}}));
        let path = if collection == MUTATING { space } else { "nothing" };
        let webhook = webhook.with(
            "clientConfig",
            json!({"url": format!("https://127.0.0.1:{port}/{path}"), "caBundle": roots}),
        );
        cluster.post(collection, json!({"metadata": {"name": space}, "webhooks": [webhook]}));
    }
    eventually("the peers", || {
        cluster
            .try_pod(&plain_pod("p").with("metadata.namespace", "patch"))
            .is_ok_and(|pod| pod["spec"]["initContainers"].is_array())
    });
    let create = |number: usize, space: &str| {
        let began = Instant::now();
        let made = cluster
            .post(&format!("/api/v1/namespaces/{space}/pods"), plain_pod(&format!("p{number}")));
        assert_eq!(made["spec"]["initContainers"].is_array(), space != "nothing");
        began.elapsed().as_secs_f64() * 1000.0
    };
    let all = Vec::from_iter(
        (0..100 + 1000 * rounds()).map(|number| spaces.map(|space| create(number, space))),
    );
    let [median, slow] = [0.5, 0.99].map(|share| {
        [0, 1, 2].map(|side| quantile(all[100..].iter().map(|each| each[side]), share))
    });
    let ready_made = "beside a webhook that returns the same patch ready-made";
    vec![
        row(&format!("Median, {ready_made}"), "ms", median[0], median[2], Target::AtMost(1.1)),
        row("99th percentile, beside the same", "ms", slow[0], slow[2], Target::AtMost(1.25)),
        row("Median, beside a webhook that does nothing", "ms", median[0], median[1], Target::None),
    ]
}
