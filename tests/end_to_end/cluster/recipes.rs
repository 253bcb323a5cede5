//! The manual's admission recipes, as they are printed.

use super::hooked::*;
use crate::manual::{blocks, objects};
use crate::support::rules::*;

#[test]
fn each_recipe_does_what_the_manual_says() {
    let Some(cluster) = Cluster::start() else { return };
    let page = std::fs::read_to_string(repository().join("docs/recipes.md")).unwrap();
    let recipes = blocks(&page, "yaml");
    cluster.apply(&[
        balancer("front"),
        deployment("old"),
        plain_pod("old"),
        json!({"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": "batch"}, "value": 7}),
        json!({"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": "sandboxed"}, "handler": "runsc", "overhead": {"podFixed": {"cpu": "50m"}}}),
    ]);
    cluster.write(
        "rules.yaml",
        recipes.iter().find(|(heading, _)| *heading == "No LoadBalancers").unwrap().1,
    );
    let words = |text: &str| Vec::from_iter(text.split_whitespace()).join(" ");
    assert_eq!(
        words(&cluster.shell("berth audit -f rules.yaml").ok()),
        words(blocks(&page, "text")[0].1)
    );

    let _berth = cluster.hooked("");
    cluster.enforce(&Vec::from_iter(recipes.iter().flat_map(|(_, block)| objects(block))));
    for workload in [deployment("web"), manifests::job("train")] {
        assert_has(
            cluster.try_object(&workload).error(),
            "policy team-label refused it: add the label team",
        );
        let labelled = workload.with("metadata.labels.team", "vision");
        cluster.try_object(&labelled).ok();
        assert_has(
            cluster.try_object(&privileged(labelled)).error(),
            "policy baseline refused it: spec.template: ",
        );
    }
    assert_has(cluster.try_object(&balancer("new")).error(), "use the gateway");
    cluster.try_object(&service("new")).ok();

    let pod = plain_pod("p")
        .with("spec.containers.0.image", "nginx:1")
        .with("spec.imagePullSecrets", json!([{"name": "own"}]));
    let spec = cluster.try_pod(&pod).unwrap()["spec"].take();
    assert_eq!(spec["containers"][0]["image"], MIRRORED);
    assert_eq!((&spec["priorityClassName"], &spec["priority"]), (&json!("batch"), &json!(7)));
    assert_eq!([&spec["runtimeClassName"], &spec["overhead"]["cpu"]], ["sandboxed", "50m"]);
    assert_eq!(column(&spec["imagePullSecrets"], "name"), json!(["own", "registry"]));
    assert_eq!(
        spec["containers"][0]["volumeMounts"],
        json!([{"name": "dev-shm", "mountPath": "/dev/shm"}])
    );
    assert_eq!(spec["volumes"][0]["emptyDir"]["medium"], "Memory");

    // An image that comes later is mirrored too, and the rest of an older pod is left alone.
    for line in [
        "kubectl set image pod/old app=nginx:1",
        "kubectl debug pod/old --image=nginx:1 --profile=baseline",
    ] {
        cluster.shell(line).ok();
    }
    let spec = cluster.pod("old")["spec"].take();
    assert_eq!(
        [&spec["containers"][0]["image"], &spec["ephemeralContainers"][0]["image"]],
        [MIRRORED; 2]
    );
    assert_eq!(spec["volumes"], Value::Null);
    cluster.shell("kubectl rollout restart deployment/old").ok();
    cluster.shell("kubectl annotate service/front still=manageable").ok();
}
