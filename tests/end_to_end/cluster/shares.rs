//! Holders and demand pods. The tests write the holders' status, so that they can make them fail.

use super::hooked::*;

const OWN_PODS: &str = "/api/v1/namespaces/berth-system/pods";

pub fn holders(cluster: &Cluster) -> Vec<Value> {
    cluster.items(&format!("{OWN_PODS}?labelSelector=berth.dev/gpu-holder"))
}

fn demand_pods(cluster: &Cluster) -> Vec<Value> {
    cluster.items(&format!("{OWN_PODS}?labelSelector=berth.dev/gpu-demand"))
}

fn gpu_node(name: &str, gpus: u32, memory_mib: &str) -> Value {
    let mut node = cluster_node(name, 8).with(
        "spec.taints",
        json!([{"key": "nvidia.com/gpu", "value": "present", "effect": "NoSchedule"}]),
    );
    node["status"]["allocatable"]["nvidia.com/gpu"] = gpus.into();
    node["metadata"]["labels"]["nvidia.com/gpu.memory"] = memory_mib.into();
    node
}

fn share(name: &str, amount: &str) -> Value {
    berth_pod(name, 0).annotated("berth.dev/gpus", amount)
}

fn path_of(own_pod: &Value) -> String {
    format!("{OWN_PODS}/{}", own_pod["metadata"]["name"].as_str().unwrap())
}

/// Waits for a holder that has not started, and ends its init container. Returns the holder.
fn report(cluster: &Cluster, exit_code: u8, message: &str) -> Value {
    let is_new = |holder: &Value| {
        holder["spec"]["nodeName"].is_string()
            && holder["status"]["initContainerStatuses"].is_null()
    };
    eventually("a new holder", || holders(cluster).iter().any(is_new));
    let holder = holders(cluster).into_iter().find(is_new).unwrap();
    let state = json!({"terminated": {"exitCode": exit_code, "message": message}});
    let status = json!({"initContainerStatuses": [{"name": "report", "state": state}]});
    cluster.patch(&format!("{}/status", path_of(&holder)), json!({"status": status}));
    holder
}

fn finish_once_deleted(cluster: &Cluster, path: &str) {
    eventually("its deletion", || cluster.get(path)["metadata"]["deletionTimestamp"].is_string());
    cluster.delete(path);
}

fn given(cluster: &Cluster, pod: &str) -> Value {
    cluster.node_of(pod);
    cluster.pod(pod)["metadata"]["annotations"].take()
}

#[test]
fn a_share_gets_its_holders_gpu_by_cdi_name_and_goes_if_the_holder_does() {
    let Some(cluster) = Cluster::start() else { return };
    let class = json!({"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": "nvidia"}, "handler": "nvidia"});
    cluster.apply(&[class, gpu_node("n", 2, "81920")]);
    let _berth = cluster.hooked("--gpu-cdi-kind=nvidia.com/gpu");
    let created = cluster.post(PODS, share("half", "40Gi"));
    let holder = report(&cluster, 0, "GPU-a");
    assert_eq!([&created, &holder].map(|pod| &pod["spec"]["runtimeClassName"]), ["nvidia"; 2]);
    assert_eq!(
        holder["metadata"]["annotations"]["cluster-autoscaler.kubernetes.io/safe-to-evict"],
        "false"
    );
    let notes = given(&cluster, "half");
    assert_eq!(notes["berth.dev/gpu-indices"], "nvidia.com/gpu=GPU-a");
    assert_eq!(notes["nvidia.cdi.k8s.io/container.app"], "nvidia.com/gpu=GPU-a");

    cluster.post(PODS, share("both", "2x0.5"));
    report(&cluster, 0, "GPU-b");
    assert_eq!(
        given(&cluster, "both")["berth.dev/gpu-indices"],
        "nvidia.com/gpu=GPU-a,nvidia.com/gpu=GPU-b"
    );
    cluster.post(PODS, share("other", "0.5"));
    assert_eq!(given(&cluster, "other")["berth.dev/gpu-indices"], "nvidia.com/gpu=GPU-b");

    // A snapshot counts no holder's GPU a second time.
    cluster.delete(&format!("{PODS}/other"));
    cluster.shell("berth snapshot copy").ok();
    cluster.write("probe.json", share("probe", "0.5"));
    let report = cluster.shell("berth simulate -f copy -f probe.json -o json").json();
    let probe =
        report["pods"].as_array().unwrap().iter().find(|pod| pod["name"] == "probe").unwrap();
    assert_eq!((&probe["node"], &probe["gpus"]), (&json!("n"), &json!([1])));

    cluster.post(PODS, share("stays", "0.5"));
    cluster.node_of("stays");
    cluster.delete(&path_of(&holder));
    for pod in ["half", "both"] {
        finish_once_deleted(&cluster, &format!("{PODS}/{pod}"));
    }
    assert_eq!(cluster.pod("stays")["metadata"]["deletionTimestamp"], Value::Null);
}

#[test]
fn a_failed_holder_sends_the_share_to_another_node_and_says_why() {
    let Some(cluster) = Cluster::start() else { return };
    cluster.apply(&[gpu_node("a", 1, "16384"), gpu_node("b", 1, "16384")]);
    let _berth = cluster.hooked("");
    cluster.post(PODS, share("p", "0.5"));
    let failed = report(&cluster, 1, "nvidia-smi cannot be run");
    finish_once_deleted(&cluster, &path_of(&failed));
    report(&cluster, 0, "GPU-b");
    assert_ne!(failed["spec"]["nodeName"], cluster.node_of("p"));
    assert_has(cluster.shell("kubectl get events").ok(), "nvidia-smi cannot be run");
}

#[test]
fn a_holder_that_reports_no_single_gpu_or_one_that_is_held_gets_no_share() {
    let Some(cluster) = Cluster::start() else { return };
    cluster.apply(&[gpu_node("a", 2, "16384"), gpu_node("b", 1, "16384")]);
    let _berth = cluster.hooked("");
    let on = |node: &str, name| {
        share(name, "0.75").with("spec.nodeSelector", json!({"kubernetes.io/hostname": node}))
    };
    cluster.post(PODS, on("a", "first"));
    report(&cluster, 0, "GPU-a");
    cluster.node_of("first");
    for (node, name, message, problem) in [
        ("a", "second", "GPU-a", "has the same GPU"),
        ("b", "third", "all", "and not one GPU's UUID"),
    ] {
        cluster.post(PODS, on(node, name));
        report(&cluster, 0, message);
        eventually(problem, || cluster.shell("kubectl get events").ok().contains(problem));
        assert!(cluster.pod(name)["spec"]["nodeName"].is_null());
        cluster.delete(&format!("{PODS}/{name}"));
    }

    let variable = json!([{"name": "NVIDIA_VISIBLE_DEVICES", "value": "all"}]);
    let create = |pod| cluster.pipe("kubectl create --dry-run=server -f -", pod).stderr;
    assert_has(
        create(share("p", "0.5").with("spec.containers.0.env", variable)),
        "sets NVIDIA_VISIBLE_DEVICES itself",
    );
    assert_has(create(share("p", "0.5").with("spec.nodeName", "a")), "gets no GPU");
    cluster.shell("kubectl delete podtemplate berth-gpu-holder -n berth-system").ok();
    assert_has(cluster.shell("berth doctor").stdout, "berth-gpu-holder is missing");
}

#[test]
fn a_share_that_admission_has_not_prepared_is_never_bound() {
    let Some(cluster) = Cluster::start() else { return };
    cluster.apply(&[gpu_node("n", 1, "16384"), share("early", "0.5")]);
    let berth = cluster.hooked("");
    assert_eq!(
        cluster.waits("early", "container app lacks the variable NVIDIA_VISIBLE_DEVICES"),
        "Waiting"
    );
    assert_eq!(holders(&cluster).len(), 0);

    drop(berth);
    assert_has(cluster.try_pod(&share("while-down", "0.5")).unwrap_err(), "gpus.berth.dev");
    cluster.try_pod(&berth_pod("plain", 0)).unwrap();
}

#[test]
fn a_team_cannot_hide_a_gpu_by_calling_its_pod_a_holder() {
    let Some(cluster) = Cluster::start() else { return };
    let node = cluster.post(NODES, gpu_node("n", 1, "16384"));
    let owner =
        json!({"apiVersion": "v1", "kind": "Node", "name": "n", "uid": node["metadata"]["uid"]});
    let forged = berth_pod("forged", 0)
        .with("metadata.labels", json!({"berth.dev/gpu-holder": "0"}))
        .with("metadata.ownerReferences", json!([owner]))
        .with("spec.nodeName", "n")
        .with("spec.containers.0.resources.limits", json!({"nvidia.com/gpu": 1}));
    cluster.post(PODS, forged);
    let _berth = cluster.hooked("");
    cluster.post(PODS, share("p", "0.5"));
    cluster.waits("p", "too few GPUs with enough room");
}

#[test]
fn waiting_shares_show_autoscalers_the_whole_gpus_that_they_need() {
    let Some(cluster) = Cluster::start() else { return };
    cluster.post(NODES, cluster_node("cpu", 8));
    let _berth = cluster.hooked("--gpu-demand-pods=3");
    let in_pool = |pod: Value| pod.with("spec.nodeSelector", json!({"pool": "gpu"}));
    cluster.post_all(&Vec::from_iter((0..5).map(|at| in_pool(share(&format!("q{at}"), "0.25")))));
    let shown = |count: usize| {
        eventually(&format!("{count} demand pods"), || {
            let reasons = column(&demand_pods(&cluster).into(), "status/conditions/0/reason");
            reasons == json!(vec!["Unschedulable"; count])
        });
    };
    shown(2);
    let spec = &demand_pods(&cluster)[0]["spec"];
    assert_eq!(spec["containers"][0]["resources"]["requests"], json!({"nvidia.com/gpu": "1"}));
    assert_eq!(spec["nodeSelector"], json!({"pool": "gpu"}));
    // With no node to go by, each of these counts as a whole GPU.
    cluster.post_all(&["m0", "m1"].map(|name| in_pool(share(name, "20Gi"))));
    shown(3);

    let mut node = gpu_node("new", 2, "81920");
    node["metadata"]["labels"]["pool"] = "gpu".into();
    cluster.post(NODES, node);
    report(&cluster, 0, "GPU-a");
    report(&cluster, 0, "GPU-b");
    cluster.wait_until_all_are_bound();
    shown(0);
}

#[test]
fn a_share_that_is_edited_while_its_holder_starts_is_placed_anew() {
    let Some(cluster) = Cluster::start() else { return };
    cluster.post(NODES, gpu_node("n", 1, "16384"));
    let _berth = cluster.hooked("");
    cluster.post(PODS, share("p", "0.5"));
    eventually("its holder", || !holders(&cluster).is_empty());
    cluster.patch(&format!("{PODS}/p"), json!({}).annotated("berth.dev/gpus", "2x0.5"));
    cluster.waits("p", "too few GPUs with enough room");
}

#[test]
fn shares_can_be_switched_off_and_another_schedulers_are_left_alone() {
    let Some(cluster) = Cluster::start() else { return };
    let foreign = share("foreign", "0.5")
        .annotated("berth.dev/gpu-indices", "GPU-a")
        .annotated("berth.dev/gpu-slots", "0")
        .with("spec.schedulerName", "other")
        .with("spec.nodeName", "n");
    let orphan =
        foreign.clone().with("metadata.name", "orphan").with("spec.schedulerName", "berth");
    cluster.apply(&[gpu_node("n", 2, "16384"), foreign, orphan]);
    let _berth = cluster.hooked("--share-gpus=false");
    cluster.post(PODS, share("p", "0.5"));
    cluster.waits("p", "had no GPUs that berth can share");
    finish_once_deleted(&cluster, &format!("{PODS}/orphan"));
    assert_eq!(cluster.pod("foreign")["metadata"]["deletionTimestamp"], Value::Null);
}
