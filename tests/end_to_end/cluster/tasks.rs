//! Tasks on a real API server with no kubelet.

use super::hooked::*;

fn plain_task(name: &str, replicas: u32) -> Value {
    task(
        name,
        replicas,
        json!({"name": "main", "image": "x", "resources": {"requests": {"cpu": 1}}}),
    )
}

fn allow(cluster: &Cluster, resources: &str) {
    let role = resources.replace(',', "-");
    cluster
        .shell(&format!(
            "kubectl create role {role} --verb=create,get,patch --resource={resources}"
        ))
        .ok();
    cluster.shell(&format!("kubectl create rolebinding {role} --role={role} --user=nobody")).ok();
}

#[test]
fn whoever_creates_or_changes_a_task_must_be_allowed_what_it_launches() {
    let Some(cluster) = Cluster::start() else { return };
    allow(&cluster, "tasks");
    let create = |object: Value| cluster.pipe("kubectl --as=nobody create -f -", object);
    let is_refused = |object: Value, words: &str| {
        eventually(words, || {
            cluster
                .pipe("kubectl --as=nobody create --dry-run=server -f -", &object)
                .stderr
                .contains(words)
        })
    };
    is_refused(plain_task("t", 1), "this Task launches pods, and you may not create them");
    cluster.post(TASKS, plain_task("early", 1).with("spec.suspend", true));
    assert_has(
        cluster
            .call("PATCH", &format!("{TASKS}/early"), &json!({"spec": {"replicas": null}}))
            .unwrap_err(),
        "cannot be changed",
    );
    cluster.patch(&format!("{TASKS}/early"), json!({"spec": {"stop": true}}));

    cluster.shell("kubectl delete validatingadmissionpolicybinding berth-tasks").ok();
    let berth = cluster.hooked("");
    is_refused(
        plain_task("t", 1),
        "this Task launches pods, and nobody may not create pods in default",
    );
    create(task("head", 0, Value::Null).with("spec", json!({}))).ok();
    cluster.post(TASKS, plain_task("theirs", 1).with("spec.suspend", true));
    assert_has(cluster.shell(r#"kubectl --as=nobody patch task theirs --type=merge -p {"spec":{"suspend":false}}"#).error(), "may not create pods");

    allow(&cluster, "pods,services");
    is_refused(plain_task("t", 1).with("spec.entrypoint", "true"), "may not create configmaps");
    is_refused(plain_task("t", 1).with("spec.manager", "m"), "may not create statefulsets");
    is_refused(
        plain_task("t", 1).with("spec.template.spec.containers", json!([])),
        "spec.template.spec.containers: at least one",
    );
    create(plain_task("t", 1)).ok();
    assert_has(
        cluster
            .call("PATCH", &format!("{TASKS}/t"), &json!({"spec": {"replicas": 2}}))
            .unwrap_err(),
        "cannot be changed",
    );

    drop(berth);
    assert_has(create(plain_task("while-down", 1)).error(), "failed calling webhook");
    cluster.shell("kubectl label task t still=possible").ok();
}

#[test]
fn ranks_are_bound_with_where_all_are_and_a_new_leader_goes_on() {
    let Some(cluster) = Cluster::start() else { return };
    for (name, zone) in [("a", "east"), ("b", "west")] {
        cluster.post(
            NODES,
            cluster_node(name, 1).with(
                "metadata.labels",
                json!({"topology.kubernetes.io/zone": zone, "fast": name}),
            ),
        );
    }
    let leader = cluster.berth("");
    leader.wait_to_lead();
    let _standby = cluster.berth("");
    let name = format!("1.{}", "long-".repeat(45) + "name");
    let own =
        plain_task(&name, 2).with("spec.flagLabels", json!(["fast"])).with("spec.files.a", "b");
    cluster.post(TASKS, own.clone());
    cluster.wait_for_task(&name, "step", "Launched");
    let pods = Vec::from_iter(
        cluster.items(PODS).iter().map(|pod| pod["metadata"]["name"].as_str().unwrap().to_owned()),
    );
    let [first, second] = [0, 1].map(|rank| cluster.node_of(&pods[rank]));
    let notes = cluster.pod(&pods[1])["metadata"]["annotations"].take();
    assert_eq!(notes["berth.dev/rank-zones"], if first == "a" { "east,west" } else { "west,east" });
    assert_eq!(notes["berth.dev/rank-flags"], json!({"fast": [first, second]}).to_string());
    assert_eq!(
        cluster.items("/api/v1/namespaces/default/configmaps?labelSelector=berth.dev/task")[0]["immutable"],
        true
    );

    drop(leader);
    // With no garbage collector, the new Task of this name finds all that the earlier one made.
    cluster.delete(&format!("{TASKS}/{name}"));
    let uid = cluster.post(TASKS, own)["metadata"]["uid"].take();
    for pod in &pods {
        eventually("the old pod to be told to go", || {
            !cluster.pod(pod)["metadata"]["deletionTimestamp"].is_null()
        });
        cluster.delete(&format!("{PODS}/{pod}"));
    }
    cluster.wait_for_task(&name, "step", "Launched");
    let all = cluster
        .shell("kubectl get pods,services,configmaps -l berth.dev/task -o json")
        .json()["items"]
        .take();
    assert_eq!(column(&all, "metadata/ownerReferences/0/uid"), json!(vec![uid; 4]));
    let end = json!({"terminated": {"exitCode": 0, "message": "[1.0, null]"}});
    let container = json!({"name": "main", "image": "x", "imageID": "", "ready": false, "restartCount": 0, "state": end});
    for pod in &pods {
        cluster.node_of(pod);
        cluster.patch(
            &format!("{PODS}/{pod}/status"),
            json!({"status": {"phase": "Succeeded", "containerStatuses": [container]}}),
        );
    }
    assert_eq!(
        cluster.wait_for_task(&name, "phase", "Succeeded")["status"]["ranks"][1]["result"],
        json!([1, null])
    );
}

#[test]
fn a_template_that_the_api_server_refuses_fails_at_once_and_says_why() {
    let Some(cluster) = Cluster::start() else { return };
    let _berth = cluster.berth("");
    cluster.post(TASKS, plain_task("typo", 2).with("spec.template.spec.hostPDI", true));
    cluster.post(TASKS, plain_task("empty", 1).with("spec.template", json!({})));
    assert_has(
        &cluster.wait_for_task("typo", "reason", "LaunchFailed")["status"]["message"],
        "hostPDI",
    );
    assert_has(
        &cluster.wait_for_task("empty", "reason", "InvalidSpec")["status"]["message"],
        "spec.template",
    );
    assert_eq!(cluster.launched(), "");
}

#[test]
fn an_object_that_is_too_deep_to_read_stops_nothing_else() {
    let Some(cluster) = Cluster::start() else { return };
    let deep = (0..200).fold(json!(1), |inner, _| json!({"a": inner}));
    let create = |name: &str| {
        cluster.apply(&[
            plain_task(name, 1).with("spec.template.deep", deep.clone()),
            team_policy("team", name, "spread", deep.clone()),
        ])
    };
    cluster.apply(&[namespace("team"), cluster_node("n", 1)]);
    create("listed");
    let _berth = cluster.berth("");
    create("watched");
    cluster.post(TASKS, plain_task("t", 1));
    cluster.wait_for_task("t", "step", "Launched");
    assert_eq!(cluster.node_of("t-master-0"), "n");
}

#[test]
fn a_next_attempt_needs_no_more_quota_and_a_nodes_shutdown_is_no_failure() {
    let Some(cluster) = Cluster::start() else { return };
    let quotas = "/api/v1/namespaces/default/resourcequotas";
    cluster.post(quotas, json!({"metadata": {"name": "q"}, "spec": {"hard": {"services": 1}}}));
    cluster.patch(
        &format!("{quotas}/q/status"),
        json!({"status": {"hard": {"services": 1}, "used": {"services": 0}}}),
    );
    let _berth = cluster.berth("");
    cluster.post(TASKS, plain_task("t", 1));
    cluster.wait_for_task("t", "step", "Launched");
    cluster.patch(
        &format!("{PODS}/t-master-0/status"),
        json!({"status": {"phase": "Failed", "reason": "NodeShutdown"}}),
    );
    cluster.wait_for_task("t", "attempt", 2);
    assert_eq!(cluster.wait_for_task("t", "step", "Launched")["status"]["failures"], 0);
}

#[test]
fn a_bare_name_that_is_not_found_says_which_kinds_the_user_may_not_read() {
    let Some(cluster) = Cluster::start() else { return };
    cluster.post(TASKS, plain_task("train", 1));
    cluster.write_kubeconfig("nobody", "nobody");
    let explain =
        || cluster.shell(&format!("{BERTH} explain train --kubeconfig=nobody.kubeconfig")).error();
    assert_has(explain(), "forbidden");
    allow(&cluster, "pods");
    eventually("the right to read pods", || explain().contains("not found"));
    assert_has(explain(), "as a Pod; you have no right to look for a Task or a PyTorchJob");
}
