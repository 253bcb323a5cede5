//! Policies for any kind on a real API server: what is registered, what stays open, and rollouts.

use super::hooked::*;
use crate::support::rules::*;

const POLICIES: &str = "/apis/berth.dev/v1/clusterpolicies";
const SERVICES: &str = "/api/v1/namespaces/default/services";

fn webhooks_for_policies(cluster: &Cluster, collection: &str) -> Vec<Value> {
    let all = cluster.get(&format!("{collection}/berth"))["webhooks"].take();
    let is_for_a_policy = |each: &&Value| {
        ["mutate-", "validate-"]
            .iter()
            .any(|start| each["name"].as_str().unwrap().starts_with(start))
    };
    all.as_array().unwrap().iter().filter(is_for_a_policy).cloned().collect()
}

#[track_caller]
fn wait_for_reason(cluster: &Cluster, policy: &str, reason: &str) {
    eventually(&format!("{policy} to be {reason}"), || {
        cluster.get(&format!("{POLICIES}/{policy}"))["status"]["conditions"][0]["reason"] == reason
    });
}

#[test]
fn registration_is_exactly_as_wide_as_the_kinds_operations_and_conditions() {
    let Some(cluster) = Cluster::start() else { return };
    let hooked = cluster.hooked("");
    let is_exposed = "has(object.spec.externalIPs)";
    let exposed = rule("exposed", &["Service"], "false")
        .with("spec.match.conditions", json!([{"expression": is_exposed}]));
    let kept = rule("kept", &["ConfigMap"], "false")
        .with("spec.match.kinds.0.operations", json!(["DELETE"]))
        .with("spec.match.objectSelector.matchLabels.keep", "yes");
    cluster.enforce(&[exposed, kept]);
    assert_eq!(webhooks_for_policies(&cluster, MUTATING), [] as [Value; 0]);
    let registered = json!(webhooks_for_policies(&cluster, VALIDATING));
    assert_eq!(column(&registered, "rules/0/resources"), json!([["services"], ["configmaps"]]));
    assert_eq!(
        column(&registered, "rules/0/operations"),
        json!([["CREATE", "UPDATE"], ["DELETE"]])
    );
    let external = service("s").with("spec.externalIPs", json!(["192.0.2.9"]));
    assert_has(cluster.try_object(&external).error(), "policy exposed refused it");
    cluster.apply(&[
        config_map("dear", json!({})).with("metadata.labels.keep", "yes"),
        config_map("cheap", json!({})),
    ]);
    assert_has(cluster.shell("kubectl delete configmap dear").error(), "policy kept refused it");

    // A condition that only berth can work out is no reason to leave the other policies unregistered.
    let sorted = json!([{"expression": "cel.bind(name, object.metadata.name, name == 'odd')"}]);
    cluster.enforce(&[
        rule("odd", &["Secret"], "false").with("spec.match.conditions", sorted),
        rule("geese", &["Goose.example.com"], "false"),
    ]);
    wait_for_reason(&cluster, "odd", "InvalidCondition");
    assert_has(cluster.shell("kubectl create secret generic odd").error(), "policy odd refused it");
    cluster.shell("kubectl create secret generic even").ok();
    wait_for_reason(&cluster, "geese", "UnknownKind");
    cluster.apply(&[open_crd("example.com", "Goose", "geese", "Cluster")]);
    wait_for_reason(&cluster, "geese", "Loaded");
    let goose =
        json!({"apiVersion": "example.com/v1alpha2", "kind": "Goose", "metadata": {"name": "g"}});
    assert_has(
        cluster.call("POST", "/apis/example.com/v1alpha2/geese", &goose).unwrap_err(),
        "policy geese refused it",
    );

    // While berth is down, the API server alone tells which requests need it.
    hooked.replica.stop();
    assert_has(cluster.try_object(&external).error(), "failed calling webhook");
    cluster.apply(&[service("s"), plain_pod("p")]);
    cluster.shell("kubectl delete configmap cheap").ok();
}

#[test]
fn no_policy_locks_berth_or_its_repair_out() {
    let Some(cluster) = Cluster::start() else { return };
    cluster.apply(&[
        service("going").with("metadata.finalizers", json!(["example.com/hold"])),
        cluster_node("n", 4),
    ]);
    cluster.delete(&format!("{SERVICES}/going"));
    let hooked = cluster.hooked("");
    let lease = rule("lease", &["Lease.coordination.k8s.io"], "false");
    eventually("the check of policies", || {
        cluster.try_object(&lease).stderr.contains("no policy can match a Lease")
    });
    let kinds = [
        "Service",
        "ConfigMap",
        "Secret",
        "Namespace",
        "Node",
        "Deployment.apps",
        "ClusterRole.rbac.authorization.k8s.io",
        "CustomResourceDefinition.apiextensions.k8s.io",
    ];
    cluster.enforce(&[
        rule("nothing", &kinds, "false"),
        rule("accounts", &["ServiceAccount"], "false"),
    ]);
    hooked.replica.stop();

    for object in [
        "-n berth-system deployment/berth",
        "-n berth-system service/berth",
        "namespace/berth-system",
        "clusterrole/berth",
        "crd/overrides.berth.dev",
        "clusterpolicy/nothing",
    ] {
        cluster.shell(&format!("kubectl annotate --dry-run=server {object} mended=yes")).ok();
    }
    assert_has(
        cluster.shell("kubectl annotate --dry-run=server clusterrole/view a=b").error(),
        "failed calling webhook",
    );
    let changed = json!({"spec": {"sessionAffinity": "ClientIP"}});
    assert!(cluster.call("PATCH", &format!("{SERVICES}/going"), &changed).is_err());
    cluster.patch(&format!("{SERVICES}/going"), json!({"metadata": {"finalizers": null}}));
    cluster.shell(&format!("kubectl create configmap own --as={ACCOUNT}")).ok();

    // This one is stored while nothing can refuse it, and must not then stand for a rule about pods.
    cluster.apply(&[lease]);
    cluster.shell("berth policy disable nothing").ok();
    eventually("Services to pass", || cluster.try_object(&service("s")).code == Some(0));
    assert_has(cluster.shell("kubectl create serviceaccount a").error(), "failed calling webhook");
    cluster.shell("kubectl delete clusterpolicy accounts").ok();
    cluster.shell("berth policy disable accounts").ok();
    eventually("accounts to pass", || {
        cluster.shell("kubectl create serviceaccount a").code == Some(0)
    });
    assert_has(cluster.shell("berth doctor").stdout, "clusterpolicy/nothing is disabled by admin");
    let hooked = cluster.hooked("");
    hooked.replica.wait_to_lead();
    wait_for_reason(&cluster, "lease", "InvalidSpec");
    cluster.try_pod(&plain_pod("p")).unwrap();
}

#[test]
fn updates_are_patched_once_and_an_old_template_stays_manageable() {
    let Some(cluster) = Cluster::start() else { return };
    cluster.apply(&[privileged(deployment("old"))]);
    let _berth = cluster.hooked("");
    let kinds = ["Deployment.apps", "ReplicaSet.apps"];
    cluster.enforce(&[
        for_kinds(mirror(), &kinds),
        for_kinds(policy("guard", "guardrails", json!({})), &kinds),
    ]);
    let stored = || cluster.get("/apis/apps/v1/namespaces/default/deployments/web");
    cluster.apply(&[deployment("web")]);
    let first = stored();
    assert_eq!(first["spec"]["template"]["spec"]["containers"][0]["image"], MIRRORED);
    cluster.apply(&[deployment("web")]);
    assert_eq!(stored()["metadata"]["generation"], first["metadata"]["generation"]);

    let owner = json!([{"apiVersion": "apps/v1", "kind": "Deployment", "name": "web", "uid": first["metadata"]["uid"], "controller": true}]);
    let replica_set =
        deployment("web-1").with("kind", "ReplicaSet").with("metadata.ownerReferences", owner);
    assert_eq!(
        cluster.try_object(&replica_set).json()["spec"]["template"]["spec"]["containers"][0]["image"],
        "nginx:1"
    );

    let scaled = privileged(deployment("old")).with("spec.replicas", 3);
    assert_has(cluster.try_object(&scaled).stderr, "Warning: policy guard: spec.template: ");
    cluster.try_object(&scaled).ok();
    let second = json!({"name": "second", "image": "x", "securityContext": {"privileged": true}});
    let worse = scaled.clone().with("spec.template.spec.initContainers", json!([second]));
    assert_has(cluster.try_object(&worse).error(), r#""second" is privileged"#);
}

#[test]
fn a_rule_for_services_is_shadowed_promoted_and_replayed_and_its_promotion_ends_with_it() {
    let Some(cluster) = Cluster::start() else { return };
    let hooked = cluster.hooked("");
    let stricter = json!({"validate": [{"expression": "object.spec.type == 'ClusterIP'", "message": "internal only"}]});
    let policy = no_balancers().with("spec.candidate.settings", stricter);
    cluster.enforce(&[policy.clone(), rule("secrets", &["Secret"], "true")]);
    let node_port = |name: &str| service(name).with("spec.type", "NodePort");
    cluster.apply(&[service("inner"), node_port("outer")]);
    cluster.shell("kubectl create secret generic key --from-literal=k=unmistakable").ok();
    let status = || cluster.get(&format!("{POLICIES}/no-balancers"))["status"].take();
    eventually("the shadow's tally", || status()["candidate"]["calls"] == 2);
    assert_eq!(status()["candidate"]["disagreements"], 1);

    cluster.shell("berth rollout promote no-balancers").ok();
    eventually("the promotion", || status()["override"].is_string());
    assert_has(cluster.call("POST", SERVICES, &node_port("late")).unwrap_err(), "internal only");
    assert_has(cluster.shell("kubectl get clusterpolicies").ok(), "promoted by admin");
    assert_has(
        cluster.shell("berth doctor").stdout,
        "no-balancers: what serves differs from its manifest",
    );
    hooked.replica.stop();
    let replayed = cluster.shell("berth replay data/journal.db -o json").json();
    assert_eq!([&replayed["admissions"], &replayed["differing"]], [3, 0], "{replayed:#}");
    cluster.write("none.yaml", rule("no-balancers", &["Service"], "false"));
    assert_has(cluster.shell("berth replay data/journal.db --against none.yaml").stdout, "inner");

    // It is made anew while berth is down, and no garbage collector runs here.
    cluster.shell("berth policy disable secrets").ok();
    cluster.shell("kubectl delete clusterpolicies --all").ok();
    cluster.apply(&[policy]);
    let _berth = cluster.hooked("");
    let overrides = || column(&json!(cluster.items("/apis/berth.dev/v1/overrides")), "spec/action");
    eventually("only the disable to be left", || overrides() == json!(["Disable"]));
    eventually("the manifest to serve", || cluster.try_object(&node_port("again")).code == Some(0));
}

#[test]
fn a_rule_sees_its_own_version_and_one_that_names_pods_sees_their_annotations() {
    let Some(cluster) = Cluster::start() else { return };
    let _berth = cluster.hooked("");
    let in_version = |version: &str| {
        rule(
            version,
            &["HorizontalPodAutoscaler.autoscaling"],
            &format!("object.apiVersion == 'autoscaling/{version}' && object.spec.maxReplicas < 9"),
        )
        .with("spec.match.kinds.0.version", version)
    };
    cluster.enforce(&[
        in_version("v1"),
        in_version("v2"),
        rule("sealed", &["Pod"], "!object.metadata.?annotations.?open.hasValue()"),
    ]);
    let autoscaler = |most: u32| {
        let spec = json!({"scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"}, "maxReplicas": most});
        manifests::object("autoscaling/v2", "HorizontalPodAutoscaler", "web", spec)
    };
    cluster.try_object(&autoscaler(3)).ok();
    assert_has(cluster.try_object(&autoscaler(30)).error(), "refused it");
    cluster.post(PODS, plain_pod("p"));
    assert_has(
        cluster.shell("kubectl annotate pod p open=yes").error(),
        "policy sealed refused it",
    );
}

#[test]
fn an_arrays_elements_pass_the_policies_for_tasks() {
    let Some(cluster) = Cluster::start() else { return };
    let _hooked = cluster.hooked("");
    let is_short = "!has(object.spec.parameters) || object.spec.parameters.epochs < 100";
    cluster.enforce(&[
        rule("short", &["Task"], is_short).with("spec.match.kinds.0.group", "berth.dev")
    ]);
    let array = task("sweep", 1, json!({"name": "main", "image": "x"}))
        .with("spec.array.grid.epochs", json!([10, 100_000]));
    cluster.apply(&[array]);
    let tasks = || json!(cluster.items("/apis/berth.dev/v1/namespaces/default/tasks"));
    eventually("the refusal", || {
        tasks()[0]["status"]["message"].to_string().contains("policy short refused it")
    });
    assert_eq!(column(&tasks(), "metadata/name"), json!(["sweep", "sweep-0"]));
}
