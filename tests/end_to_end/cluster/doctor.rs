//! `berth doctor`, on installations that are broken in each way that it knows.

use std::collections::BTreeSet;

use super::hooked::*;

/// Each finding that is not ok, by its check.
fn faults(cluster: &Cluster) -> Value {
    let ran = cluster.shell("berth doctor -o json");
    let all = ran.json()["items"].as_array().unwrap().clone();
    assert_eq!(ran.code, Some(all.iter().any(|each| each["verdict"] == "problem").into()));
    all.into_iter()
        .filter(|each| each["verdict"] != "ok")
        .map(|each| (each["check"].as_str().unwrap().to_owned(), each))
        .collect()
}

#[test]
fn it_finds_each_fault_and_its_advice_mends_it() {
    let Some(cluster) = Cluster::start() else { return };
    let unstarted = faults(&cluster);
    assert_has(&unstarted["leader"], "nobody renews");
    assert_has(&unstarted["webhook"], "not registered");
    let hooked = cluster.hooked("");
    eventually("all to be well", || faults(&cluster) == json!({}));
    assert_has(cluster.shell("berth doctor").ok(), "it is trusted, and valid until");

    cluster.shell("kubectl delete crd images.berth.dev").ok();
    let pruned = r#"[{"op":"remove","path":"/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/credit"}]"#;
    cluster.shell(&format!("kubectl patch crd tenants.berth.dev --type json -p {pruned}")).ok();
    // Wrong settings of a bundled plugin would be refused at apply.
    let pushed = cluster.push(with_section(berth_bundled::component("binpack").unwrap(), b'd'));
    cluster.enforce(&[policy("pack", &pushed, json!({"cpus": 1}))]);
    cluster.shell("berth pause --reason cables").ok();
    let found = faults(&cluster);
    assert_eq!(
        found["crds"]["details"],
        json!(["tenants.berth.dev differs", "images.berth.dev is missing"])
    );
    assert_has(&found["policies"], "correct spec.settings");
    assert_has(&found["overrides"], "cables");
    cluster
        .pipe(
            "kubectl apply --server-side --force-conflicts -f -",
            cluster.shell("berth crds").ok(),
        )
        .ok();
    cluster.enforce(&[policy("pack", "binpack", json!({}))]);
    cluster.shell("berth unpause").ok();
    assert_eq!(faults(&cluster), json!({}));

    drop(hooked);
    assert_has(&faults(&cluster)["webhook"], "connection refused");
    let unread = cluster.pipe(&format!("{BERTH} doctor --kubeconfig berth.kubeconfig"), "");
    assert_has(unread.stdout, "it cannot be checked");
}

#[test]
fn it_warns_of_a_certificate_that_expires_soon_and_names_one_that_is_not_trusted() {
    let Some(cluster) = Cluster::start() else { return };
    let issue = |address: &str| {
        let line = "openssl req -x509 -newkey rsa:2048 -nodes -keyout tls.key -out tls.crt -days 3 -subj /CN=berth";
        cluster.shell(&format!("{line} -addext subjectAltName=IP:{address}")).ok();
    };
    issue("127.0.0.1");
    let hooked = cluster.hooked("--webhook-cert-dir=.");
    eventually("the warning", || faults(&cluster)["certificate"]["verdict"] == "warning");
    let days = (hooked.replica.metric("berth_certificate_expiry_timestamp_seconds")
        - berth_policy::now() as f64 / 1000.0)
        / 86_400.0;
    assert_eq!(days.round(), 3.0);
    drop(hooked);
    issue("127.0.0.2");
    let _hooked = cluster.hooked("--webhook-cert-dir=.");
    eventually("the problem", || {
        faults(&cluster)["certificate"].to_string().contains("does not trust it")
    });
}

#[test]
fn the_rights_that_it_asks_about_are_exactly_those_that_the_chart_grants() {
    let Some(cluster) = Cluster::start() else { return };
    assert_eq!(faults(&cluster)["rbac"], Value::Null);
    let words = |list: &Value| {
        Vec::from_iter(
            list.as_array().unwrap().iter().map(|each| each.as_str().unwrap().to_owned()),
        )
    };
    let mut granted = BTreeSet::new();
    for role in ["clusterroles/berth", "namespaces/berth-system/roles/berth"] {
        for rule in cluster.get(&format!("/apis/rbac.authorization.k8s.io/v1/{role}"))["rules"]
            .as_array()
            .unwrap()
        {
            for (group, resource) in words(&rule["apiGroups"]).iter().flat_map(|group| {
                words(&rule["resources"]).into_iter().map(move |own| (group, own))
            }) {
                granted.extend(words(&rule["verbs"]).iter().map(|verb| {
                    format!("{verb} {resource}.{group}").trim_end_matches('.').to_owned()
                }));
            }
        }
    }
    cluster.shell("kubectl delete clusterrolebinding/berth rolebinding/berth -n berth-system").ok();
    assert_eq!(BTreeSet::from_iter(words(&faults(&cluster)["rbac"]["details"])), granted);
}

#[test]
fn it_checks_a_local_daemon_too() {
    let mut daemon = Daemon::start(&[]);
    assert_has(daemon.berth("doctor").ok(), "it runs on this machine");
    daemon.apply(&[policy("lost", &"0".repeat(64), json!({}))]).ok();
    let ran = daemon.berth("doctor");
    assert!(ran.code == Some(1) && ran.stdout.contains("To mend it, push it"), "{ran:?}");
    daemon.stop(rustix::process::Signal::TERM);
    assert_has(daemon.berth("doctor").stdout, "no berth is serving");
}
