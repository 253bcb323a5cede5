//! Which pods count as movable, in the simulator.

use crate::support::manifests::object;
use crate::support::*;

const MOVABLE: &str = "berth.dev/movable";

fn workload(kind: &str) -> Value {
    let container =
        json!({"name": "main", "image": "app", "resources": {"requests": {"cpu": "1"}}});
    let template =
        json!({"metadata": {"labels": {"app": "a"}}, "spec": {"containers": [container]}});
    match kind {
        "Pod" => object("v1", kind, "a", template["spec"].clone()),
        "Job" => object(
            "batch/v1",
            kind,
            "a",
            json!({"template": template.with("spec.restartPolicy", "Never")}),
        ),
        _ => object(
            "apps/v1",
            kind,
            "a",
            json!({"selector": {"matchLabels": {"app": "a"}}, "template": template}),
        ),
    }
}

/// Its one pod takes the large node, all of which another then needs.
fn is_moved(workload: Value) -> bool {
    let prefers_large = policy("large", "cel", json!({"score": "node.cpu"}));
    let objects = [node("large", 4, 0), node("small", 1, 0), prefers_large, workload];
    let report =
        simulate_rows(&objects, "tenant", &["big,10,10,4000,default"], &["--consolidation=on"]);
    assert_eq!(report["pods"][0]["node"], "large");
    report["pods"][1]["node"] == "large"
}

#[test]
fn a_deployments_pods_move_unless_pinned_and_others_only_if_marked_and_replaced() {
    let marked = |kind| workload(kind).annotated(MOVABLE, "true");
    let in_template = |kind, key: &str, value: &str| {
        workload(kind).with("spec.template.metadata.annotations", json!({key: value}))
    };
    let rule = |action| json!({"rules": [{"action": action, "onPodConditions": [{"type": "DisruptionTarget"}]}]});
    for (expected, workload) in [
        (true, workload("Deployment")),
        (false, workload("Deployment").annotated(MOVABLE, "false")),
        (false, in_template("Deployment", "karpenter.sh/do-not-disrupt", "true")),
        (false, workload("StatefulSet")),
        (true, in_template("StatefulSet", MOVABLE, "True")),
        (false, marked("Pod")),
        (false, workload("Job")),
        (true, marked("Job")),
        (false, marked("Job").with("spec.backoffLimit", 0)),
        (false, in_template("Job", MOVABLE, "true").with("spec.backoffLimit", 0)),
        (
            true,
            marked("Job")
                .with("spec.backoffLimit", 0)
                .with("spec.podFailurePolicy", rule("Ignore")),
        ),
        (false, marked("Job").with("spec.podFailurePolicy", rule("FailJob"))),
        (false, marked("Job").with("spec.activeDeadlineSeconds", 9000)),
    ] {
        assert_eq!(is_moved(workload.clone()), expected, "{workload}");
    }
}

#[test]
fn a_tables_movable_row_starts_over_on_its_new_node_and_by_default_the_move_is_only_told() {
    let objects = [
        node("large", 4, 0),
        node("small", 1, 0),
        policy("large", "cel", json!({"score": "node.cpu"})),
    ];
    let run = |flags| {
        simulate_rows(&objects, "movable", &["a,0,,1000,Yes", "big,10,10,4000,"], flags)["pods"]
            .take()
    };
    let moved = run(&["--consolidation=on"]);
    assert_eq!(column(&moved, "node"), json!(["large", "large", "small"]));
    assert_eq!(moved[0]["reason"], "moved to small, to make room for a waiting workload");
    assert_eq!(run(&[])[1]["decision"]["moves"], json!(["a from large to small"]));
}
