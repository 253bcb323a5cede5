//! Whose a pod is, with Kubernetes' own controllers between the user and the pod.

use super::hooked::*;
use crate::support::manifests::object;

const REQUESTER: &str = "berth.dev/requester";

fn create_as(cluster: &Cluster, user: &str, object: Value) {
    cluster
        .pipe(&format!("kubectl create --as={user} --as-group=system:masters -f -"), object)
        .ok();
}

fn users_of(cluster: &Cluster, prefix: &str) -> Vec<Value> {
    let pods = cluster.items(PODS).into_iter();
    let own = pods.filter(|pod| pod["metadata"]["name"].as_str().unwrap().starts_with(prefix));
    own.map(|mut pod| pod["metadata"]["annotations"][REQUESTER].take()).collect()
}

fn start(spec: Value) -> Option<(Cluster, Hooked)> {
    let cluster = Cluster::start().filter(|_| has_programs(&["kube-controller-manager"]))?;
    cluster.apply(&[cluster_node("n", 64), tenant("default", spec)]);
    let berth = cluster.hooked("--bill-interval=1s");
    eventually("the webhook", || {
        cluster.try_pod(&plain_pod("p")).unwrap()["metadata"]["annotations"][REQUESTER] == "admin"
    });
    Some((cluster, berth))
}

#[test]
fn a_user_is_carried_from_a_workload_to_its_pods_and_held_to_a_limit() {
    let Some((cluster, _berth)) = start(json!({"userLimit": {"cpu": 2}})) else { return };
    let mut config: Value = serde_json::from_str(&cluster.read("admin.kubeconfig")).unwrap();
    config["users"][0]["user"] = json!({"token": ADMIN, "as": "system:kube-controller-manager", "as-groups": ["system:masters"]});
    cluster.write("controllers.kubeconfig", config);
    let _controllers = cluster.spawn(
        "controllers.log",
        "kube-controller-manager --kubeconfig=controllers.kubeconfig --leader-elect=false --secure-port=0
         --controllers=job-controller,deployment-controller,replicaset-controller",
    );
    // The author's claim to be somebody else counts for nothing.
    let template = json!({"metadata": {"labels": {"app": "a"}, "annotations": {REQUESTER: "user-c"}}, "spec": berth_pod("", 1)["spec"]});
    let job =
        json!({"parallelism": 3, "template": template.clone().with("spec.restartPolicy", "Never")});
    create_as(&cluster, "user-a", object("batch/v1", "Job", "train", job));
    let deployment =
        json!({"replicas": 2, "selector": {"matchLabels": {"app": "a"}}, "template": template});
    create_as(&cluster, "user-b", object("apps/v1", "Deployment", "serve", deployment));
    eventually("the pods", || cluster.items(PODS).len() == 5);
    assert_eq!(users_of(&cluster, "train"), ["user-a"; 3]);
    assert_eq!(users_of(&cluster, "serve"), ["user-b"; 2]);
    eventually("one pod to wait", || {
        let queue = cluster.shell("berth get queue -o json").json()["items"].take();
        queue.as_array().unwrap().len() == 1
            && queue[0]["waits_for"].as_str().unwrap().contains("user user-a")
    });

    // Only a controller is believed when it names an owner.
    let owner =
        super::operators::owner(&cluster.get("/apis/batch/v1/namespaces/default/jobs/train"));
    let adopted = berth_pod("adopted", 1).with("metadata.ownerReferences", json!([owner]));
    let line = "kubectl create --dry-run=server -o json --as=user-c --as-group=system:masters -f -";
    assert_eq!(cluster.pipe(line, adopted).json()["metadata"]["annotations"][REQUESTER], "user-c");
    cluster
        .shell("kubectl delete --wait=false --cascade=background job/train deployment/serve")
        .ok();
}

#[test]
fn a_record_cannot_be_edited_and_one_made_while_berth_is_down_counts_as_unknown() {
    let Some((cluster, berth)) = start(json!({})) else { return };
    create_as(&cluster, "user-a", berth_pod("honest", 1));
    cluster.node_of("honest");
    let edit =
        cluster.shell(&format!("kubectl annotate pod honest --overwrite {REQUESTER}=user-b"));
    assert_has(edit.error(), "who asked for a pod cannot be changed");

    drop(berth);
    let copied = cluster.pod("honest")["metadata"]["annotations"].take();
    create_as(&cluster, "user-b", berth_pod("copy", 2).with("metadata.annotations", copied));
    let _berth = cluster.hooked("--bill-interval=1s");
    cluster.node_of("copy");
    eventually("the bill", || {
        column(&cluster.shell("berth usage --by user -o json").json()["items"], "user")
            == json!(["unknown", "user-a"])
    });
}
