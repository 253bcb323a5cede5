//! Shares on a real kubelet, beside `tests/device_plugin.py` or `tests/device_driver.py`.

use std::collections::BTreeSet;

use super::hooked::*;
use super::kubelet_devices::{DRIVER, RELAY, slice_for_any_node, start_driver};
use super::node::*;
use super::shares::holders;

/// A cluster whose holders can run with no pod network.
fn cluster_for_holders() -> Option<Cluster> {
    let cluster = Cluster::start_with(
        "--set image.repository=berth.test/all --set-string image.tag=1",
        true,
    )?;
    let template = "/api/v1/namespaces/berth-system/podtemplates/berth-gpu-holder";
    cluster.patch(template, json!({"template": {"spec": {"hostNetwork": true}}}));
    Some(cluster)
}

/// Its init container's termination message has the GPUs that it was given.
fn reporting(name: &str, resources: Value) -> Value {
    let container = |name: &str, line: &str| json!({"name": name, "image": IMAGE, "command": ["sh", "-c", line], "resources": resources});
    berth_pod(name, 0)
        .with("spec.hostNetwork", true)
        .with(
            "spec.initContainers",
            json!([container(
                "report",
                "echo -n $NVIDIA_VISIBLE_DEVICES$DEVICES > /dev/termination-log"
            )]),
        )
        .with("spec.containers", json!([container("work", "trap exit TERM; sleep 600 & wait")]))
}

fn received(cluster: &Cluster, pod: &str) -> String {
    let status = || cluster.pod(pod)["status"].take();
    eventually(&format!("{pod} to run"), || status()["phase"] != "Pending");
    let ended = &status()["initContainerStatuses"][0]["state"]["terminated"];
    ended["message"].as_str().unwrap_or_else(|| panic!("{}", status())).to_owned()
}

/// Returns the one GPU that they all have.
fn start_four_quarters(cluster: &Cluster) -> String {
    let names = ["q0", "q1", "q2", "q3"];
    cluster.post_all(
        &names.map(|name| reporting(name, json!({})).annotated("berth.dev/gpus", "0.25")),
    );
    let mut gpus = BTreeSet::from(names.map(|name| received(cluster, name)));
    assert_eq!((gpus.len(), holders(cluster).len()), (1, 1), "{gpus:?}");
    gpus.pop_first().unwrap()
}

/// Containers have cgroups, which would outlast the namespaces.
fn remove_all_pods(cluster: &Cluster) {
    cluster.shell("kubectl delete pods --all --all-namespaces").ok();
}

#[test]
fn four_quarter_shares_get_one_of_a_device_plugins_gpus() {
    if !is_isolated() {
        return;
    }
    let Some(cluster) = cluster_for_holders() else { return };
    let (_node, berth) = (start_node_on(&cluster, CONTAINERD_SOCKET, ""), cluster.hooked(""));
    // A kubelet that starts deletes the sockets of device plugins.
    eventually("the node", || !cluster.items(NODES).is_empty());
    let script = repository().join("tests/device_plugin.py");
    let _plugin =
        cluster.spawn("plugin.log", &format!("python -B {} GPU-a GPU-b", script.display()));
    let whole = |name: &str| reporting(name, json!({"limits": {"nvidia.com/gpu": 1}}));

    let shared = start_four_quarters(&cluster);
    cluster.post(PODS, whole("first"));
    let both = BTreeSet::from([shared.clone(), received(&cluster, "first")]);
    assert_eq!(Vec::from_iter(both), ["GPU-a", "GPU-b"]);

    let port = berth.port;
    drop(berth);
    let _berth = cluster.hooked_at(port, "");
    cluster.post(PODS, reporting("fifth", json!({})).annotated("berth.dev/gpus", "0.25"));
    cluster.waits("fifth", "too few GPUs with enough room");
    cluster.shell("kubectl delete pod q0").ok();
    assert_eq!(received(&cluster, "fifth"), shared);

    // The kubelet would turn this pod away if it came before the holder had gone.
    cluster.shell("kubectl create priorityclass urgent --value=100").ok();
    cluster.patch(&format!("{PODS}/first"), json!({"metadata": {"labels": {"kept": "yes"}}}));
    cluster
        .shell("kubectl create poddisruptionbudget kept --selector=kept=yes --min-available=1")
        .ok();
    cluster.post(PODS, whole("urgent").with("spec.priorityClassName", "urgent"));
    assert_eq!(received(&cluster, "urgent"), shared);
    assert_eq!(holders(&cluster).len(), 0);
    remove_all_pods(&cluster);
}

#[test]
fn four_quarter_shares_get_one_of_a_dra_drivers_gpus() {
    if !is_isolated() {
        return;
    }
    let Some(cluster) = cluster_for_holders() else { return };
    let _driver = start_driver(&cluster);
    let (_node, _berth) = (start_node_on(&cluster, RELAY, ""), cluster.hooked(""));
    let class = device_class(DRIVER).with("metadata.name", "gpu.nvidia.com");
    let template = claim_template("gpu", [exactly("gpu", "gpu.nvidia.com", 1)]);
    cluster.apply(&[slice_for_any_node(2), class, template]);
    let claiming = |name: &str| {
        let claims = json!({"claims": [{"name": "gpu"}]});
        with_template(reporting(name, json!({})), "gpu")
            .with("spec.initContainers.0.resources", claims)
    };

    assert_eq!(start_four_quarters(&cluster), "GPU-d0");
    cluster.post(PODS, claiming("first"));
    assert_eq!(received(&cluster, "first"), "gpu.test/device=d1");
    cluster.post(PODS, claiming("second"));
    cluster.waits("second", "0/1 nodes");
    cluster.shell("kubectl delete pod q0 q1 q2 q3").ok();
    assert_eq!(received(&cluster, "second"), "gpu.test/device=d0");
    assert_eq!(holders(&cluster).len(), 0);
    remove_all_pods(&cluster);
}
