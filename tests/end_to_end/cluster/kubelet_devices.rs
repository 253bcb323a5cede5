//! Claims on a real kubelet, with the driver in `tests/device_driver.py`.

use super::harness::*;
use super::node::*;

pub const DRIVER: &str = "gpu.test";
const CARD: &str = "example.com/card";
pub const RELAY: &str = "/run/relay.sock";

pub fn start_driver(cluster: &Cluster) -> Process {
    let script = repository().join("tests/device_driver.py");
    let (script, folder) = (script.display(), cluster.folder.path().display());
    let line = format!("python -B {script} {DRIVER} {folder}/kubelet {RELAY} {CONTAINERD_SOCKET}");
    let driver = cluster.spawn("driver.log", &line);
    eventually("the relay", || std::fs::exists(RELAY).unwrap());
    driver
}

/// A kubelet that starts deletes the slices that name its node.
pub fn slice_for_any_node(devices: u32) -> Value {
    node_slice("real", DRIVER, numbered_devices(devices))
        .with("spec.nodeName", ())
        .with("spec.allNodes", true)
}

/// It ends at once, and its termination message has its devices.
fn reporter(name: &str, resources: Value) -> Value {
    let command = ["sh", "-c", "echo -n $DEVICES > /dev/termination-log"];
    json!({"name": name, "image": IMAGE, "command": command, "resources": resources})
}

/// Runs the pod to its end. Returns what each container was given, by its name.
fn received(cluster: &Cluster, pod: Value) -> Value {
    let name = pod["metadata"]["name"].as_str().unwrap().to_owned();
    cluster.post(PODS, pod.with("spec.hostNetwork", true).with("spec.restartPolicy", "Never"));
    eventually("the pod to end", || cluster.pod(&name)["status"]["phase"] == "Succeeded");
    let status = cluster.pod(&name)["status"].take();
    let lists = ["initContainerStatuses", "containerStatuses"].map(|key| status[key].as_array());
    let devices = |container: &Value| {
        let message = container["state"]["terminated"]["message"].as_str().unwrap_or_default();
        (container["name"].as_str().unwrap().to_owned(), message.replace("gpu.test/device=", ""))
    };
    lists.into_iter().flatten().flatten().map(devices).collect()
}

#[test]
fn each_container_gets_the_devices_that_berth_chose_for_it() {
    if !is_isolated() {
        return;
    }
    let Some(cluster) = Cluster::start_with_device_gates() else { return };
    let _driver = start_driver(&cluster);
    let (_node, _berth) = (start_node_on(&cluster, RELAY, ""), cluster.berth(""));

    let is_last = cel("device.attributes['gpu.test'].index == 3");
    let requests =
        [exactly("last", DRIVER, 1).with("exactly.selectors", is_last), exactly("two", DRIVER, 2)];
    cluster.apply(&[
        slice_for_any_node(4),
        device_class(DRIVER).with("spec.extendedResourceName", CARD),
        claim_template("three", requests),
    ]);
    let using = |request: &str| json!({"claims": [{"name": "three", "request": request}]});
    let containers =
        [reporter("a", using("last")), reporter("b", using("two")), reporter("c", json!({}))];
    let claiming =
        with_template(berth_pod("claims", 0), "three").with("spec.containers", json!(containers));
    assert_eq!(received(&cluster, claiming), json!({"a": "d3", "b": "d0 d1", "c": ""}));

    let cards = |count: u32| json!({"limits": {CARD: count}});
    let extended = berth_pod("extended", 0)
        .with("spec.initContainers", json!([reporter("first", cards(1))]))
        .with("spec.containers", json!([reporter("a", cards(1)), reporter("b", cards(3))]));
    assert_eq!(received(&cluster, extended), json!({"first": "d0", "a": "d0", "b": "d1 d2 d3"}));
}
