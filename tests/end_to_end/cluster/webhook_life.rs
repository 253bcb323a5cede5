//! Registration, certificates, and what happens while something is broken.

use std::fs;

use super::hooked::*;

#[test]
fn neither_a_broken_policy_nor_a_stopped_berth_blocks_pods_that_no_policy_matches() {
    let Some(cluster) = Cluster::start() else { return };
    // A running berth would refuse this one.
    cluster.apply(&[policy("places-only", "binpack", json!({"typo": 1}))]);
    let berth = cluster.hooked("--exempt-namespace=network");
    cluster.apply(&["team", "network", "guarded"].map(namespace));
    let missing = |name| policy(name, &"0".repeat(64), json!({}));
    cluster.enforce(&[
        missing("own").with("kind", "Policy").with("metadata.namespace", "team"),
        missing("by-label").with("spec.match.podSelector.matchLabels.guarded", "yes"),
        missing("by-namespace").with(
            "spec.match.namespaceSelector.matchLabels",
            json!({"kubernetes.io/metadata.name": "guarded"}),
        ),
        // The API server would refuse a webhook with this selector, and all the others with it.
        missing("unmatchable")
            .with("spec.match.podSelector.matchLabels", json!({"no such key!": "no such value!"})),
        shipper(json!({})).with("spec.failurePolicy", "Ignore"),
    ]);
    cluster
        .post(PODS, plain_pod("labelled").with("metadata.finalizers", json!(["berth.test/keep"])));
    let in_namespace = |name: &str| plain_pod("p").with("metadata.namespace", name);
    let labelled = |name| in_namespace(name).with("metadata.labels.guarded", "yes");
    let check = |cause: &str| {
        for matched in [in_namespace("team"), in_namespace("guarded"), labelled("default")] {
            assert_has(cluster.try_pod(&matched).unwrap_err(), cause);
        }
        cluster.try_pod(&in_namespace("default")).unwrap();
        for exempt in ["kube-system", "berth-system", "network"] {
            assert_eq!(
                cluster.try_pod(&labelled(exempt)).unwrap()["spec"]["initContainers"],
                Value::Null
            );
        }
    };
    check("failed: its plugin is not loaded");
    let webhooks = cluster.get(&format!("{MUTATING}/berth"))["webhooks"].take();
    assert_eq!(column(&webhooks, "reinvocationPolicy"), json!(["IfNeeded"; 5].to_vec()));

    cluster.enforce(&[policy("all", "guardrails", json!({}))
        .with("spec.match.podSelector.matchLabels.strict", "yes")]);
    cluster.shell("kubectl label pod labelled strict=yes").ok();
    drop(berth);
    check("failed calling webhook");
    cluster.patch(&format!("{PODS}/labelled"), json!({"metadata": {"finalizers": null}}));

    cluster.shell("helm uninstall berth -n berth-system").ok();
    eventually("the webhooks to go", || cluster.try_pod(&in_namespace("team")).is_ok());
}

#[test]
fn every_replica_answers_and_a_renewal_drops_no_call() {
    let Some(cluster) = Cluster::start() else { return };
    let (leader, standby) = (cluster.hooked(""), cluster.hooked(""));
    cluster.enforce(&[shipper(json!({}))]);
    let secret = "/api/v1/namespaces/berth-system/secrets/berth-webhook";
    let answers = |roots: &[u8]| {
        [&leader, &standby]
            .map(|each| cluster.https(each.port, roots, "/api/v1/admit", ADMIN, plain_pod("p")))
    };
    let first = cluster.roots();
    eventually("both to load the plugin", || {
        answers(&first)
            .iter()
            .all(|(_, answer)| answer["items"][0]["spec"]["initContainers"].is_array())
    });
    for _ in 0..2 {
        let before = cluster.roots();
        cluster.patch(secret, json!({"metadata": {"annotations": {"berth.dev/renew-at": null}}}));
        eventually("the renewal", || {
            for (_, answer) in answers(&cluster.roots()) {
                assert_eq!(answer["items"][0]["spec"]["initContainers"][0]["name"], "ship");
            }
            cluster.try_pod(&plain_pod("p")).unwrap();
            cluster.roots() != before
        });
        // A renewal is months from the next, and replicas look every two seconds.
        std::thread::sleep(std::time::Duration::from_secs(3));
    }
    eventually("the first certificates to go out of use", || {
        answers(&first).map(|(status, _)| status) == [0, 0]
    });
}

#[test]
fn certificate_files_are_reloaded_and_a_half_written_pair_is_not() {
    let Some(cluster) = Cluster::start() else { return };
    let issue = |name: &str| {
        let files =
            format!("-keyout {name}.key -out {name}.crt -subj /CN={name} -newkey rsa:2048 -nodes");
        cluster
            .shell(&format!("openssl req -x509 {}", files.replace(name, &format!("{name}-ca"))))
            .ok();
        let leaf = "-addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE";
        cluster
            .shell(&format!(
                "openssl req -x509 {files} -CA {name}-ca.crt -CAkey {name}-ca.key {leaf}"
            ))
            .ok();
        cluster.read(&format!("{name}-ca.crt")).into_bytes()
    };
    let install =
        |from: &str, to: &str| fs::copy(cluster.path(from), cluster.path("tls").join(to)).unwrap();
    let (first, second) = (issue("first"), issue("second"));
    fs::create_dir(cluster.path("tls")).unwrap();
    for (from, to) in
        [("first.crt", "tls.crt"), ("first.key", "tls.key"), ("first-ca.crt", "ca.crt")]
    {
        install(from, to);
    }
    let berth = cluster.hooked("--webhook-cert-dir=tls");
    cluster.enforce(&[shipper(json!({}))]);
    let is_trusted_by = |roots: &[u8]| cluster.https(berth.port, roots, "/mutate", "", "").0 != 0;

    install("second.crt", "tls.crt");
    install("second-ca.crt", "ca.crt");
    eventually("the complaint", || {
        cluster.read("berth.log").contains("tls.key does not go with tls.crt")
    });
    assert!(is_trusted_by(&first));
    install("second.key", "tls.key");
    eventually("the new certificate", || {
        is_trusted_by(&second) && cluster.roots().starts_with(&second)
    });
    assert!(!is_trusted_by(&first));
    eventually("the API server to take it", || cluster.try_pod(&plain_pod("p")).is_ok());
}

#[test]
fn with_only_its_crds_berth_makes_all_that_it_needs() {
    let Some(cluster) = Cluster::start() else { return };
    cluster.shell("helm uninstall berth -n berth-system").ok();
    let port = free_port();
    let flags = format!(
        "--kubeconfig=admin.kubeconfig --system-namespace=fresh --webhook-listen=127.0.0.1:{port} --webhook-url=https://localhost:{port}/"
    );
    let _berth = cluster.berth(&flags);
    cluster.apply(&[cluster_node("n", 4)]);
    cluster.enforce(&[policy("move", "route", json!({}))]);
    cluster.post(PODS, plain_pod("p"));
    assert_eq!(cluster.node_of("p"), "n");
}
