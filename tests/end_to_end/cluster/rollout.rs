//! Candidates under load, and orders that a sync leaves standing.

use super::hooked::*;

const POLICY: &str = "/apis/berth.dev/v1/clusterpolicies/place";

fn candidate(cluster: &Cluster, field: &str, holds: impl Fn(&Value) -> bool) -> Value {
    eventually(&format!("the candidate's {field}"), || {
        holds(&cluster.get(POLICY)["status"]["candidate"][field])
    });
    cluster.get(POLICY)["status"]["candidate"].take()
}

fn with_nodes() -> Option<Cluster> {
    Cluster::start().inspect(|cluster| {
        cluster
            .apply(&Vec::from_iter((0..10).map(|number| cluster_node(&format!("n{number}"), 100))))
    })
}

#[test]
fn under_load_a_canary_that_traps_is_withdrawn_and_every_pod_is_admitted_and_bound() {
    let Some(cluster) = with_nodes() else { return };
    let (hash, mut hooked) = (cluster.push(edition("misbehave", b'a')), cluster.hooked(""));
    let mut canary = Value::Null;
    for (hook, percent) in [("place", 50), ("inject", 51), ("validate", 52)] {
        canary = policy("place", "binpack", json!({})).with("spec.candidate", json!({"plugin": {"sha256": hash}, "mode": "Canary", "percent": percent, "maxFailurePercent": 5}));
        cluster.enforce(std::slice::from_ref(&canary));
        candidate(&cluster, "phase", |phase| phase == "Running");
        cluster.post_all(&Vec::from_iter((0..300).map(|number| {
            berth_pod(&format!("{hook}{number}"), 1).annotated("misbehave", &format!("{hook} trap"))
        })));
        assert_has(
            &candidate(&cluster, "phase", |phase| phase == "Withdrawn")["message"],
            "it failed 6 of its last",
        );
    }
    cluster.wait_until_all_are_bound();
    assert_eq!(cluster.items(PODS).len(), 900);
    assert!(!cluster.shell("kubectl get events").ok().contains("FailedScheduling"));

    hooked.replica.stop();
    hooked = cluster.hooked("");
    cluster.replace(&canary);
    cluster
        .post_all(&Vec::from_iter((0..20).map(|number| berth_pod(&format!("later{number}"), 1))));
    cluster.wait_until_all_are_bound();
    assert_has(cluster.shell("berth rollout status place").ok(), "was withdrawn");
    hooked.replica.stop();
    let found = cluster.shell("berth replay data/journal.db --since now -o json").json();
    assert!(found["decisions"] == 20 && !found["plugins"].to_string().contains(&hash), "{found:#}");
}

#[test]
fn a_shadow_changes_no_placement_even_if_it_never_answers() {
    let Some(cluster) = with_nodes() else { return };
    let (_replica, misbehave) =
        (cluster.berth("--plugin-fuel=100000000000"), cluster.push(edition("misbehave", b'a')));
    let mut counts = Vec::new();
    for shadow in [
        Value::Null,
        json!({"plugin": {"bundled": "spread"}}),
        json!({"plugin": {"sha256": misbehave}}),
        json!({"weight": 2}),
    ] {
        cluster.enforce(&[
            policy("place", "binpack", json!({})).with("spec.candidate", shadow.clone())
        ]);
        cluster.post_all(&Vec::from_iter((0..250).map(|number| {
            berth_pod(&format!("p{number}"), 1).annotated("misbehave", "place loop")
        })));
        cluster.wait_until_all_are_bound();
        let mut nodes = Vec::from_iter(
            cluster.items(PODS).iter().map(|pod| pod["spec"]["nodeName"].to_string()),
        );
        nodes.sort();
        counts.push(nodes);
        if shadow["plugin"]["bundled"].is_string() {
            let status = candidate(&cluster, "calls", |calls| calls == 250);
            assert!(status["disagreements"].as_u64() > Some(240), "{status:#}");
            assert_has(&status["samples"][0]["what"], "it would choose n");
        } else if shadow["weight"].is_number() {
            assert_eq!(candidate(&cluster, "calls", |calls| calls == 250)["disagreements"], 0);
        }
        cluster.delete(PODS);
    }
    assert!(counts.iter().all(|each| *each == counts[0]));
}

#[test]
fn orders_outlast_a_sync_and_name_who_gave_them() {
    let Some(cluster) = with_nodes() else { return };
    let only = |node: &str| json!({"filter": [{"expression": format!("node.name == '{node}'"), "message": "no"}]});
    let (_replica, synced) = (
        cluster.berth(""),
        policy("place", "cel", only("n1")).with("spec.candidate.settings", only("n2")),
    );
    let create_anew = || {
        cluster.pipe("kubectl replace --force -f -", &synced).ok();
        cluster.enforce(std::slice::from_ref(&synced));
    };
    let status = |words: &str| {
        eventually(words, || cluster.shell("berth rollout status place").ok().contains(words))
    };
    create_anew();
    cluster.shell("berth rollout promote place").ok();
    cluster.replace(&synced);
    cluster.enforce(std::slice::from_ref(&synced));
    status("overridden: promoted by admin");
    cluster.post(PODS, berth_pod("promoted", 1));
    assert_eq!(cluster.node_of("promoted"), "n2");

    cluster.shell("berth pause --reason drill").ok();
    cluster.shell("berth policy disable place").ok();
    // A disable outlasts even the policy's deletion.
    create_anew();
    status("Disabled: disabled by admin");
    cluster.post(
        PODS,
        berth_pod("held", 1).with("spec.nodeSelector", json!({"kubernetes.io/hostname": "n5"})),
    );
    assert_eq!(cluster.waits("held", "scheduling was paused by admin"), "Waiting");
    cluster.shell("berth unpause").ok();
    assert_eq!(cluster.node_of("held"), "n5");
    let forged = json!({"spec": {"by": "somebody else"}});
    assert_has(
        cluster
            .call(
                "PATCH",
                "/apis/berth.dev/v1/namespaces/berth-system/overrides/disable.clusterpolicy.place",
                &forged,
            )
            .unwrap_err(),
        "your own user name",
    );

    cluster.shell("berth policy enable place").ok();
    let has_no_order = || cluster.items("/apis/berth.dev/v1/overrides").is_empty();
    eventually("the promotion to end with its policy", has_no_order);
    cluster.shell("berth rollout promote place --force").ok();
    cluster.enforce(&[policy("place", "cel", only("n3"))]);
    eventually("the promotion to lapse", has_no_order);
    cluster.enforce(&[policy("place", "cel", only("n4"))]);
    cluster.shell("berth rollout undo place").ok();
    status("undone by admin");
    cluster.post(PODS, berth_pod("undone", 1));
    assert_eq!(cluster.node_of("undone"), "n3");
    let version = || cluster.get(POLICY)["metadata"]["resourceVersion"].take();
    let before = version();
    std::thread::sleep(std::time::Duration::from_secs(4));
    assert!(version() == before && cluster.get(POLICY)["spec"]["settings"] == only("n4"));
}

#[test]
fn a_plugin_that_ranks_devices_can_be_shadowed_and_its_failure_holds_the_pod_back() {
    let Some(cluster) = Cluster::start() else { return };
    let (_replica, probe) = (cluster.berth(""), cluster.push(edition("probe", b'a')));
    let slice = node_slice("n", "gpu.test", numbered_devices(4));
    cluster.apply(&[cluster_node("n", 4), device_class("gpu.test"), slice]);
    let submit = |name: &str, way: &str| {
        cluster.post(DEVICE_CLAIMS, device_claim(name, [exactly("gpu", "gpu.test", 1)]));
        cluster.post(PODS, with_claim(berth_pod(name, 0), name).annotated("devices", way));
    };
    let devices = |name: &str| {
        cluster.node_of(name);
        devices_of(&cluster.get(&format!("{DEVICE_CLAIMS}/{name}"))).concat()
    };
    let shadow = json!({"plugin": {"sha256": probe}});
    cluster.enforce(&[policy("place", "binpack", json!({})).with("spec.candidate", shadow)]);
    candidate(&cluster, "phase", |phase| phase == "Running");
    submit("shadowed", "");
    assert_has(devices("shadowed"), "d0");
    eventually("the difference", || {
        cluster.get(POLICY)["status"].to_string().contains("it would prefer the devices")
    });

    cluster.replace(&policy("place", &probe, json!({})));
    eventually("the swap", || cluster.get(POLICY)["status"]["activeSha256"] == probe);
    submit("last", "");
    assert_has(devices("last"), "d3");
    for way in ["trap", "too-few"] {
        submit(way, way);
        assert_eq!(cluster.waits(way, "policy place failed"), "Waiting");
    }
}
