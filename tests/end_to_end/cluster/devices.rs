//! ResourceClaims on a real API server, with Kubernetes' own controller for them.

use rustix::process::Signal;

use super::harness::*;

const GPU: &str = "gpu.test";

/// Nodes `n0` and up with so many GPUs, and templates `one` and `two` for as many.
fn add_gpus(cluster: &Cluster, counts: &[u32]) {
    let mut objects = vec![device_class(GPU)];
    for (at, count) in counts.iter().enumerate() {
        let name = format!("n{at}");
        objects.extend([cluster_node(&name, 8), node_slice(&name, GPU, numbered_devices(*count))]);
    }
    objects.extend(
        [("one", 1), ("two", 2)]
            .map(|(name, count)| claim_template(name, [exactly("gpu", GPU, count)])),
    );
    cluster.apply(&objects);
}

fn claim(cluster: &Cluster, name: &str) -> Value {
    cluster.get(&format!("{DEVICE_CLAIMS}/{name}"))
}

/// The one that was made for the pod.
fn claim_of(cluster: &Cluster, pod: &str) -> Value {
    let is_its = |claim: &Value| claim["metadata"]["ownerReferences"][0]["name"] == pod;
    eventually("its claim", || cluster.items(DEVICE_CLAIMS).iter().any(is_its));
    cluster.items(DEVICE_CLAIMS).into_iter().find(is_its).unwrap()
}

/// As another scheduler would, or a leader that then stopped.
fn allocate(cluster: &Cluster, name: &str, node: &str, device: &str, pod: &Value) {
    let result = json!({"request": "gpu", "driver": GPU, "pool": node, "device": device});
    let requirement = json!({"key": "metadata.name", "operator": "In", "values": [node]});
    let allocation = json!({"devices": {"results": [result]}, "nodeSelector": {"nodeSelectorTerms": [{"matchFields": [requirement]}]}});
    let consumer =
        json!({"resource": "pods", "name": pod["metadata"]["name"], "uid": pod["metadata"]["uid"]});
    let status = json!({"status": {"allocation": allocation, "reservedFor": [consumer]}});
    cluster.patch(&format!("{DEVICE_CLAIMS}/{name}/status"), status);
}

fn post_with_own_claim(cluster: &Cluster, pod: Value) -> Value {
    let name = pod["metadata"]["name"].as_str().unwrap().to_owned();
    cluster.post(DEVICE_CLAIMS, device_claim(&name, [exactly("gpu", GPU, 1)]));
    cluster.post(PODS, with_claim(pod, &name))
}

#[test]
fn a_templates_claim_gets_devices_and_configuration_and_passes_them_on_across_a_restart() {
    let Some(cluster) = Cluster::start() else { return };
    add_gpus(&cluster, &[3]);
    let opaque = |whose: &str| json!({"driver": GPU, "parameters": {"secret": whose}});
    let first_available = [("big", 9), ("pair", 2)]
        .map(|(name, count)| json!({"name": name, "deviceClassName": GPU, "count": count}));
    let config =
        ["gpu/big", "gpu"].map(|request| json!({"requests": [request], "opaque": opaque(request)}));
    cluster.apply(&[
        device_class(GPU).with("spec.config", json!([{"opaque": opaque("class")}])),
        claim_template("pair", [json!({"name": "gpu", "firstAvailable": first_available})])
            .with("spec.spec.devices.config", json!(config))
            .with(
                "spec.spec.devices.constraints",
                json!([{"matchAttribute": "resource.kubernetes.io/pcieRoot"}]),
            ),
    ]);
    let mut berth = cluster.berth("");
    cluster.post(PODS, with_template(berth_pod("first", 1), "pair"));
    assert_eq!(cluster.waits("first", "to be made from resourceclaimtemplate \"pair\""), "Waiting");
    let _controller = cluster.claim_controller();
    cluster.node_of("first");
    let made = claim_of(&cluster, "first");
    assert_eq!(devices_of(&made), ["d0", "d1"]);
    let config = &made["status"]["allocation"]["devices"]["config"];
    assert_eq!(column(config, "source"), json!(["FromClass", "FromClaim"]));
    assert_eq!(column(config, "opaque"), json!([opaque("class"), opaque("gpu")]));
    assert_has(cluster.shell("berth explain first").ok(), "gpu.test/n0/d1");

    berth.process.signal(Signal::KILL);
    berth.process.0.wait().unwrap();
    let _berth = cluster.berth("");
    cluster.post(PODS, with_template(berth_pod("second", 1), "pair"));
    let reason =
        "0/1 nodes are available: 1 node(s) had too few free devices that match claim pair.";
    assert_eq!(cluster.waits("second", reason), "Unschedulable");

    let snapshot = cluster.shell("berth snapshot").ok();
    assert!(!snapshot.contains("secret"));
    cluster.write("snapshot.json", snapshot);
    let report = cluster
        .pipe(
            "berth simulate -f snapshot.json -f - -o json",
            with_template(berth_pod("third", 1), "one"),
        )
        .json();
    assert_eq!(report["pods"][1]["reason"], reason);
    assert_eq!(report["pods"][2]["decision"]["devices"], json!(["gpu.test/n0/d2"]));

    cluster.patch(&format!("{PODS}/first/status"), json!({"status": {"phase": "Succeeded"}}));
    cluster.node_of("second");
    assert_eq!(devices_of(&claim_of(&cluster, "second")), ["d0", "d1"]);
    assert_has(cluster.shell("berth replay data/journal.db").ok(), "All came out as recorded");
}

#[test]
fn a_failed_bind_gives_its_devices_back_and_a_stopped_leaders_claims_are_taken_up_or_cleared() {
    let Some(cluster) = Cluster::start() else { return };
    add_gpus(&cluster, &[2, 2]);
    let kept = post_with_own_claim(&cluster, berth_pod("kept", 8));
    allocate(&cluster, "kept", "n0", "d1", &kept);
    let moved = post_with_own_claim(
        &cluster,
        berth_pod("moved", 1).with("spec.nodeSelector", json!({"kubernetes.io/hostname": "n1"})),
    );
    allocate(&cluster, "moved", "n0", "d0", &moved);
    let berth = cluster.berth("");
    assert_eq!([cluster.node_of("kept"), cluster.node_of("moved")], ["n0", "n1"]);
    assert_eq!(devices_of(&claim(&cluster, "kept")), ["d1"]);
    assert_eq!(
        claim(&cluster, "moved")["status"]["allocation"]["devices"]["results"][0]["pool"],
        "n1"
    );

    // No controller runs here, so berth itself clears the claim of a pod that has gone.
    cluster.delete(&format!("{PODS}/kept"));
    cluster.post(DEVICE_CLAIMS, device_claim("both", [exactly("gpu", GPU, 2)]));
    cluster.post(PODS, with_claim(berth_pod("both", 1), "both"));
    assert_eq!(cluster.node_of("both"), "n0");
    assert_eq!(claim(&cluster, "kept")["status"], json!({}));

    forbid(&cluster, "CREATE", &["pods/binding"], "object.metadata.name != 'refused'");
    let binding = json!({"metadata": {"name": "refused"}, "target": {"name": "n0"}});
    eventually("the guard", || {
        cluster
            .call("POST", &format!("{PODS}/refused/binding"), &binding)
            .unwrap_err()
            .contains("frozen")
    });
    post_with_own_claim(&cluster, berth_pod("refused", 1));
    eventually("a failed bind", || berth.metric("berth_binds_total{result=\"failed\"}") > 0.0);
    post_with_own_claim(&cluster, berth_pod("next", 1));
    assert_eq!(cluster.node_of("next"), "n1");
    assert_eq!(claim(&cluster, "refused")["status"], json!({}));
}

#[test]
fn berth_withdraws_from_a_device_that_another_scheduler_has_given_out_and_reports_a_clash_that_remains()
 {
    let Some(cluster) = Cluster::start() else { return };
    add_gpus(&cluster, &[2]);
    let foreign = |name: &str| {
        berth_pod(name, 1).with("spec.schedulerName", "another").with("spec.nodeName", "n0")
    };
    for pod in [foreign("theirs"), berth_pod("ours", 1)] {
        let pod = post_with_own_claim(&cluster, pod);
        allocate(&cluster, pod["metadata"]["name"].as_str().unwrap(), "n0", "d0", &pod);
    }
    let berth = cluster.berth("");
    cluster.node_of("ours");
    assert_eq!(devices_of(&claim(&cluster, "ours")), ["d1"]);
    assert_has(cluster.shell("berth doctor").stdout, "none is given out twice");

    let before = berth.metric("berth_device_clashes_total");
    allocate(&cluster, "late", "n0", "d1", &post_with_own_claim(&cluster, foreign("late")));
    eventually("the clash", || berth.metric("berth_device_clashes_total") > before);
    assert_has(cluster.read("berth.log"), "default/late has device gpu.test/n0/d1");
    assert_has(cluster.shell("berth doctor").stdout, "default/ours has gpu.test/n0/d1");
}

#[test]
fn a_gang_shares_a_claim_across_nodes_and_preempts_for_its_devices() {
    let Some(cluster) = Cluster::start() else { return };
    add_gpus(&cluster, &[2, 2, 2]);
    let in_rack = json!({"nodeSelectorTerms": [{"matchExpressions": [{"key": "rack", "operator": "In", "values": ["a"]}]}]});
    let urgent = json!({"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": "urgent"}, "value": 10});
    cluster.apply(&[
        urgent,
        device_class("link.test"),
        node_slice("rack", "link.test", numbered_devices(1))
            .with("spec.nodeName", ())
            .with("spec.nodeSelector", in_rack),
        device_claim("domain", [exactly("channel", "link.test", 1)]),
    ]);
    cluster.shell("kubectl label nodes n1 n2 rack=a").ok();
    let (_controller, _berth) = (cluster.claim_controller(), cluster.berth(""));
    for (name, node) in [("bystander", "n0"), ("victim", "n1")] {
        let pod =
            berth_pod(name, 1).with("spec.nodeSelector", json!({"kubernetes.io/hostname": node}));
        cluster.post(PODS, with_template(pod, "one"));
        cluster.node_of(name);
    }
    for name in ["rank-0", "rank-1"] {
        let pod = with_claim(with_template(berth_pod(name, 1), "two"), "domain");
        cluster.post(PODS, in_gang(pod, "train", 2).with("spec.priorityClassName", "urgent"));
    }
    eventually("the eviction", || {
        cluster.pod("victim")["metadata"]["deletionTimestamp"].is_string()
    });
    assert_eq!(claim(&cluster, "domain")["status"], json!({}));
    cluster.delete(&format!("{PODS}/victim"));
    let mut nodes = [cluster.node_of("rank-0"), cluster.node_of("rank-1")];
    nodes.sort();
    assert_eq!(nodes, ["n1", "n2"]);
    assert_eq!(claim(&cluster, "domain")["status"]["reservedFor"].as_array().unwrap().len(), 2);
    assert_eq!(cluster.pod("bystander")["metadata"]["deletionTimestamp"], Value::Null);
}

#[test]
fn extended_resources_taint_rules_and_binding_conditions() {
    let Some(cluster) = Cluster::start_with_device_gates() else { return };
    add_gpus(&cluster, &[3]);
    let taint = json!({"key": "broken", "effect": "NoSchedule"});
    let rule = dra_object(
        "DeviceTaintRule",
        "broken",
        json!({"deviceSelector": {"device": "d0"}, "taint": taint}),
    );
    cluster.apply(&[
        device_class(GPU).with("spec.extendedResourceName", "nvidia.com/gpu"),
        rule.with("apiVersion", "resource.k8s.io/v1alpha3"),
        cluster_node("plugin", 8)
            .with("status.allocatable", json!({"cpu": 8, "pods": 9, "nvidia.com/gpu": 1})),
    ]);
    add_fabric(&cluster);
    let berth = cluster.berth("");
    let asking = |name: &str, count: u32| {
        berth_pod(name, 1)
            .with("spec.containers.0.resources.limits", json!({"nvidia.com/gpu": count}))
    };
    let check = asking("x", 2)["spec"]["containers"][0].clone().with("name", "check");
    cluster.post(PODS, asking("two", 2).with("spec.initContainers", json!([check])));
    assert_eq!(cluster.node_of("two"), "n0");
    let (made, status) = (
        claim_of(&cluster, "two"),
        cluster.pod("two")["status"]["extendedResourceClaimStatus"].take(),
    );
    assert_eq!(devices_of(&made), ["d1", "d2"]);
    assert_eq!(status["resourceClaimName"], made["metadata"]["name"]);
    assert_eq!(column(&status["requestMappings"], "containerName"), json!(["app", "check"]));

    cluster.post(PODS, asking("plain", 1));
    assert_eq!(cluster.node_of("plain"), "plugin");
    assert_eq!(cluster.pod("plain")["status"]["extendedResourceClaimStatus"], Value::Null);
    cluster.post(PODS, asking("last", 1));
    cluster.waits("last", "1 Insufficient nvidia.com/gpu, 1 node(s) had too few free devices");
    let tiles = crate::dashboard::content_of(&berth, "nodes", ADMIN)["nodes"].take();
    assert_eq!([&tiles[0]["name"], &tiles[0]["taintedDevices"]], [&json!("n0"), &json!(1)]);
    cluster.shell("kubectl delete devicetaintrule broken").ok();
    assert_eq!(cluster.node_of("last"), "n0");

    let report = |condition: &str| {
        let condition = json!({"type": condition, "status": "True", "reason": "Test", "message": "", "lastTransitionTime": "2030-01-01T00:00:00Z"});
        let device = json!({"driver": "fabric.test", "pool": "fabric", "device": "far", "conditions": [condition]});
        cluster.patch(
            &format!("{DEVICE_CLAIMS}/slow/status"),
            json!({"status": {"devices": [device]}}),
        );
    };
    cluster.post(PODS, with_claim(berth_pod("slow", 1), "slow"));
    cluster.waits("slow", "waiting for device fabric.test/fabric/far");
    report("Stuck");
    eventually("the failure", || berth.metric("berth_binds_total{result=\"failed\"}") == 1.0);
    assert_has(cluster.read("berth.log"), "fabric.test/fabric/far reports Stuck");
    eventually("a second try", || !devices_of(&claim(&cluster, "slow")).is_empty());
    cluster.waits("slow", "waiting for device");
    let nominated = cluster.pod("slow")["status"]["nominatedNodeName"].take();
    report("Attached");
    assert_eq!(cluster.node_of("slow"), nominated);
}

/// One device that must be attached to its node. The claim `slow` asks for it.
fn add_fabric(cluster: &Cluster) {
    let far = json!({"name": "far", "bindsToNode": true, "bindingConditions": ["Attached"], "bindingFailureConditions": ["Stuck"]});
    let slice = node_slice("fabric", "fabric.test", [far]);
    cluster.apply(&[
        device_class("fabric.test"),
        slice.with("spec.nodeName", ()).with("spec.allNodes", true),
        device_claim("slow", [exactly("r", "fabric.test", 1)]),
    ]);
}

#[test]
fn a_device_is_attached_anew_on_another_node_and_a_deleted_member_holds_up_nobody() {
    let Some(cluster) = Cluster::start_with_device_gates() else { return };
    add_gpus(&cluster, &[1, 1]);
    add_fabric(&cluster);
    let _berth = cluster.berth("");
    let is_allocated_for = |node: &str| {
        let selector = claim(&cluster, "slow")["status"]["allocation"]["nodeSelector"].take();
        selector["nodeSelectorTerms"][0]["matchFields"][0]["values"] == json!([node])
    };
    let slow_pod = |name: &str, node: &str| {
        let pod = with_claim(berth_pod(name, 1), "slow");
        pod.with("spec.nodeSelector", json!({"kubernetes.io/hostname": node}))
    };
    cluster.post(PODS, slow_pod("first", "n0"));
    eventually("the first allocation", || is_allocated_for("n0"));
    let attached = json!({"type": "Attached", "status": "True", "reason": "Done", "message": "", "lastTransitionTime": "2030-01-01T00:00:00Z"});
    let report = json!({"driver": "fabric.test", "pool": "fabric", "device": "far", "conditions": [attached]});
    cluster
        .patch(&format!("{DEVICE_CLAIMS}/slow/status"), json!({"status": {"devices": [report]}}));
    cluster.node_of("first");
    cluster.delete(&format!("{PODS}/first"));

    cluster.post(PODS, in_gang(slow_pod("second", "n1"), "pair", 2));
    post_with_own_claim(&cluster, in_gang(berth_pod("quick", 1), "pair", 2));
    eventually("the second allocation", || is_allocated_for("n1"));
    assert_eq!(claim(&cluster, "slow")["status"]["devices"], Value::Null);
    eventually("the other member's", || !devices_of(&claim(&cluster, "quick")).is_empty());

    cluster.delete(&format!("{PODS}/quick"));
    post_with_own_claim(&cluster, berth_pod("unrelated", 1));
    cluster.node_of("unrelated");
    eventually("the gang's devices to be given back", || {
        claim(&cluster, "slow")["status"] == json!({})
    });
}
