//! `WaitForFirstConsumer`, with Kubernetes' own volume controller.

use super::harness::*;

const CLAIMS: &str = "/api/v1/namespaces/default/persistentvolumeclaims";
const SELECTED_NODE: &str = "volume.kubernetes.io/selected-node";

fn class(name: &str, provisioner: &str) -> Value {
    json!({"metadata": {"name": name}, "provisioner": provisioner, "volumeBindingMode": "WaitForFirstConsumer"})
}

fn volume(name: &str, class: &str, node: &str) -> Value {
    let term = json!({"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": [node]}]});
    json!({"metadata": {"name": name}, "spec": {
        "storageClassName": class, "capacity": {"storage": "1Gi"}, "accessModes": ["ReadWriteOnce"],
        "local": {"path": "/disk"}, "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}},
    }})
}

fn claim(name: &str, class: &str) -> Value {
    let spec = json!({"storageClassName": class, "accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    json!({"metadata": {"name": name}, "spec": spec})
}

fn user_of(claim: &str) -> Value {
    berth_pod(claim, 0)
        .with("spec.volumes", json!([{"name": "v", "persistentVolumeClaim": {"claimName": claim}}]))
}

#[test]
fn claims_get_existing_or_provisioned_volumes_before_their_pods_are_bound() {
    let Some(cluster) = Cluster::start() else { return };
    let _controller = cluster.spawn(
        "controllers.log",
        "kube-controller-manager --kubeconfig=admin.kubeconfig --leader-elect=false --secure-port=0
         --controllers=persistentvolume-binder-controller --pvclaimbinder-sync-period=1s",
    );
    for class in [class("local", "kubernetes.io/no-provisioner"), class("made", "maker.berth.test")]
    {
        cluster.post("/apis/storage.k8s.io/v1/storageclasses", class);
    }
    for node in ["a", "b"] {
        cluster.post(NODES, cluster_node(node, 8));
        cluster.post("/api/v1/persistentvolumes", volume(node, "local", node));
    }
    eventually("the volumes", || {
        cluster
            .items("/api/v1/persistentvolumes")
            .iter()
            .all(|v| v["status"]["phase"] == "Available")
    });
    // All three are decided at once, before the watch shows what the first has taken.
    for name in ["one", "two", "three"] {
        cluster.post(CLAIMS, claim(name, "local"));
        cluster.post(PODS, user_of(name));
    }
    let replica = cluster.berth("--lease-duration=60s");
    for name in ["one", "three"] {
        assert_eq!(
            cluster.node_of(name),
            cluster.get(&format!("{CLAIMS}/{name}"))["spec"]["volumeName"]
        );
    }
    assert_eq!(
        cluster.waits("two", "2 node(s) didn't find available persistent volumes"),
        "Unschedulable"
    );
    assert_eq!(replica.metric("berth_binds_total{result=\"failed\"}"), 0.0);

    cluster.post(PODS, user_of("new"));
    assert_eq!(cluster.waits("new", "persistentvolumeclaim \"new\" not found"), "Waiting");
    let uid = cluster.post(CLAIMS, claim("new", "made"))["metadata"]["uid"].take();
    let path = format!("{CLAIMS}/new");
    let selected = || {
        let read = || {
            cluster.get(&path)["metadata"]["annotations"][SELECTED_NODE].as_str().map(String::from)
        };
        eventually("a node to be selected", || read().is_some());
        read().unwrap()
    };
    // The test plays the provisioner, which first gives up and then succeeds.
    selected();
    cluster.patch(&path, json!({"metadata": {"annotations": {SELECTED_NODE: null}}}));
    assert_eq!(cluster.waits("new", "could not get its volume there"), "SchedulerError");
    let node = selected();
    assert_eq!(cluster.waits("new", "waiting for the volumes of default/new"), "Waiting");
    let holder = json!({"namespace": "default", "name": "new", "uid": uid});
    cluster.post(
        "/api/v1/persistentvolumes",
        volume("made", "made", &node).with("spec.claimRef", holder),
    );
    assert_eq!(cluster.node_of("new"), node);
}
