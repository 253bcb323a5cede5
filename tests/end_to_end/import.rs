//! `berth import`, and the other schedulers' queue labels on what it makes.

use crate::support::manifests::object;
use crate::support::*;

const GPU: &str = "nvidia.com/gpu";

/// The Tenants, and the notes.
fn import(objects: &[Value]) -> (Vec<Value>, String) {
    let ran = berth(&["import", "-f", "-"], &json!(objects).to_string());
    let notes = ran.stderr.clone();
    (serde_saphyr::from_multiple(&ran.ok()).unwrap(), notes)
}

fn spec_of<'a>(tenants: &'a [Value], name: &str) -> &'a Value {
    &tenants.iter().find(|own| own["metadata"]["name"] == name).unwrap()["spec"]
}

fn kueue(kind: &str, name: &str, spec: Value) -> Value {
    object("kueue.x-k8s.io/v1beta2", kind, name, spec)
}

fn gpu_groups(quotas: &[(&str, Value)]) -> Value {
    let flavor = |(name, quota): &(&str, Value)| json!({"name": name, "resources": [quota.clone().with("name", GPU)]});
    json!([{"coveredResources": [GPU], "flavors": Value::from_iter(quotas.iter().map(flavor))}])
}

#[test]
fn a_cohort_becomes_a_parent_and_a_labelled_pod_is_held_to_its_queues_quota() {
    let both = gpu_groups(&[
        ("h100", json!({"nominalQuota": 2, "borrowingLimit": 1, "lendingLimit": 1})),
        ("l4", json!({"nominalQuota": 4})),
    ]);
    let (tenants, notes) = import(&[
        kueue(
            "ResourceFlavor",
            "h100",
            json!({"nodeLabels": {"model": "h100"}, "topologyName": "racks"}),
        ),
        kueue("ResourceFlavor", "l4", json!({"nodeLabels": {"model": "l4"}})),
        kueue(
            "Cohort",
            "lab",
            json!({"resourceGroups": gpu_groups(&[("h100", json!({"nominalQuota": 3}))])}),
        ),
        kueue(
            "ClusterQueue",
            "vision",
            json!({"cohortName": "lab", "resourceGroups": both, "fairSharing": {"weight": "500m"}}),
        ),
        kueue(
            "ClusterQueue",
            "lab",
            json!({"cohort": "lab", "queueingStrategy": "StrictFIFO", "resourceGroups": gpu_groups(&[("l4", json!({"nominalQuota": 1}))])}),
        ),
        kueue("LocalQueue", "main", json!({"clusterQueue": "vision"}))
            .with("metadata.namespace", "default"),
        kueue("LocalQueue", "lost", json!({"clusterQueue": "absent"})),
    ]);
    let flavor =
        |name: &str, quota: Value| quota.with("name", name).with("nodeSelector.model", name);
    assert_eq!(
        spec_of(&tenants, "vision"),
        &json!({"parent": "lab-cohort", "weight": 0.5, "queues": [{"name": "main", "namespace": "default"}], "flavors": [
            flavor("h100", json!({"guaranteed": {GPU: "2"}, "limit": {GPU: "3"}, "lendingLimit": {GPU: "1"}})),
            flavor("l4", json!({"guaranteed": {GPU: "4"}})),
        ]})
    );
    let five = json!({"guaranteed": {GPU: "5"}, "limit": {GPU: "5"}});
    assert_eq!(
        spec_of(&tenants, "lab-cohort"),
        &json!({"limit": {GPU: "10"}, "flavors": [flavor("h100", five.clone()), flavor("l4", five)]})
    );
    assert_eq!(spec_of(&tenants, "lab")["nodeSelector"], json!({"model": "l4"}));
    assert_has(&notes, "ResourceFlavor/h100: not carried over: spec.topologyName");
    assert_has(&notes, "ClusterQueue/lab: not carried over: spec.queueingStrategy");
    assert_has(&notes, "LocalQueue/lost: its ClusterQueue absent is not in the input");

    let asking = |at: usize| {
        pod(&format!("p{at}"))
            .with("metadata.labels", json!({"kueue.x-k8s.io/queue-name": "main"}))
            .with("spec.containers.0.resources.limits", json!({GPU: 1}))
    };
    let nodes = ["h100", "l4"].map(|model| node(model, 8, 8).with("metadata.labels.model", model));
    let pods =
        offline("simulate", &[tenants, nodes.into(), (0..10).map(asking).collect()].concat(), &[])
            .json()["pods"]
            .take();
    let on = |node: &str| pods.as_array().unwrap().iter().filter(|pod| pod["node"] == node).count();
    assert_eq!([on("h100"), on("l4")], [3, 5]);
}

#[test]
fn volcanos_and_kais_amounts_keep_their_meaning() {
    let volcano = |name, spec| object("scheduling.volcano.sh/v1beta1", "Queue", name, spec);
    let kai = |name, spec| object("scheduling.run.ai/v2", "Queue", name, spec);
    let (tenants, notes) = import(&[
        volcano("root", json!({"weight": 1})),
        volcano(
            "batch",
            json!({"parent": "root", "weight": 3, "reclaimable": false, "capability": {"cpu": 6}, "deserved": {"cpu": 10}, "guarantee": {"resource": {"cpu": 2}}}),
        ),
        kai(
            "serving",
            json!({"parentQueue": "absent", "priority": 200, "resources": {
                "gpu": {"quota": 1.5, "limit": -1, "overQuotaWeight": 2},
                "cpu": {"quota": -1, "limit": 4000, "overQuotaWeight": 1},
                "memory": {"quota": 2000, "limit": 1000},
            }}),
        ),
    ]);
    assert_eq!(tenants.len(), 2);
    assert_eq!(
        spec_of(&tenants, "batch"),
        &json!({"queues": [{"name": "batch"}], "weight": 3.0, "guaranteed": {"cpu": "6"}, "limit": {"cpu": "6"}, "lendingLimit": {"cpu": "4"}})
    );
    let serving = spec_of(&tenants, "serving");
    assert_eq!(serving["guaranteed"], json!({GPU: "1500m", "memory": "1G"}));
    assert_eq!(
        [&serving["limit"], &serving["weight"]],
        [&json!({"cpu": "4", "memory": "1G"}), &json!(2.0)]
    );
    for note in [
        "spec.reclaimable",
        "spec.priority",
        "quota of cpu has no bound",
        "one weight",
        "its parent absent is not in the input",
    ] {
        assert_has(&notes, note);
    }

    let refusal =
        |objects: &[Value]| berth(&["import", "-f", "-"], &json!(objects).to_string()).error();
    assert_has(
        refusal(&[volcano("q", json!({})), kai("q", json!({}))]),
        "would both be the Tenant q",
    );
    assert_has(
        refusal(&[volcano("q", json!({"capability": {"cpu": "lots"}}))]),
        "Queue/q: spec.capability.cpu",
    );
    assert_has(refusal(&[pod("p")]), "there is no queue");
}

#[test]
fn every_public_example_of_queues_gives_tenants_that_the_simulator_takes() {
    let Some(examples) = public_data("operators/examples") else { return };
    let files = berth_files::sources(&[examples]).unwrap();
    let with_queues = Vec::from_iter(files.iter().filter(|own| own.text.contains("Queue\n")));
    assert!(with_queues.len() >= 6);
    for file in with_queues {
        let tenants = berth(&["import", "-f", &file.name], "").ok();
        let summary = &berth(&["simulate", "-f", "-", "-o", "json"], &tenants).json()["summary"];
        assert!(tenants.contains("kind: Tenant") && summary["pending"] == 0, "{}", file.name);
    }
}
