#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

use berth_objects::{PodView, parse_node};
use serde_json::{Value, json};

fn view(yaml: &str) -> Result<PodView, String> {
    let pod: Value = serde_saphyr::from_str(yaml).unwrap();
    PodView::parse(&pod).map_err(|error| error.to_string())
}

fn container(name: &str, cpu: u32) -> Value {
    let restart_policy = name.starts_with("side").then_some("Always");
    json!({"name": name, "restartPolicy": restart_policy, "resources": {"requests": {"cpu": cpu}}})
}

#[test]
fn an_init_container_runs_beside_the_sidecars_before_it_only() {
    for (init, cores) in [
        (vec![], 3),
        (vec![("init", 2)], 3),
        (vec![("init", 5)], 5),
        (vec![("side", 1)], 4),
        (vec![("init", 5), ("side", 1)], 5),
        (vec![("side", 1), ("init", 5)], 6),
        (vec![("side-a", 1), ("init", 5), ("side-b", 4)], 8),
    ] {
        let init: Vec<_> = init.into_iter().map(|(name, cpu)| container(name, cpu)).collect();
        let spec =
            json!({"initContainers": init, "containers": [container("a", 1), container("b", 2)]});
        let requests = PodView::parse(&json!({"spec": spec})).unwrap().requests();
        assert_eq!(requests.cpu_milli, cores * 1000, "{init:?}");
    }
}

#[test]
fn limits_pod_level_resources_and_overhead_follow_kubernetes() {
    for (pod_level, container, cpu_milli, memory_bytes) in [
        ("", "limits: {cpu: 2, memory: 1Ki}", 2000, 1024),
        ("", "limits: {cpu: 2}, requests: {cpu: 0}", 0, 0),
        ("overhead: {cpu: 250m},", "requests: {cpu: 1}", 1250, 0),
        ("resources: {requests: {cpu: 3}},", "requests: {cpu: 1, memory: 7}", 3000, 7),
        ("resources: {limits: {cpu: 3, memory: 9}},", "requests: {cpu: 1}", 1000, 9),
        ("resources: {requests: {cpu: 3}}, overhead: {cpu: 1},", "", 4000, 0),
        ("overhead: {memory: 400m},", "requests: {memory: 400m}", 0, 1),
    ] {
        let yaml =
            format!("spec: {{{pod_level} containers: [{{name: a, resources: {{{container}}}}}]}}");
        let requests = view(&yaml).unwrap().requests();
        assert_eq!(
            (requests.cpu_milli, requests.memory_bytes),
            (cpu_milli, memory_bytes),
            "{yaml}"
        );
    }
}

#[test]
fn gpus_are_asked_for_whole_or_in_shares() {
    let demand = |asked: &str| {
        let yaml = format!(
            "metadata: {{annotations: {{berth.dev/gpus: '{asked}'}}}}\nspec: {{containers: [{{name: a}}]}}"
        );
        let gpus = view(&yaml).ok()?.to_engine(String::new(), 0).gpus;
        Some((
            gpus.count,
            if gpus.memory_mib > 0 { gpus.memory_mib } else { gpus.milli_each.into() },
        ))
    };
    assert_eq!(demand("0"), Some((0, 0)));
    assert_eq!(demand("2"), Some((2, 1000)));
    assert_eq!(demand("0.25"), Some((1, 250)));
    assert_eq!(demand("2x500m"), Some((2, 500)));
    assert_eq!(demand("20Gi"), Some((1, 20_480)));
    assert_eq!(demand("2x1G"), Some((2, 954)));
    for bad in ["20GB", "20000", "65x1Gi", "9999999Ti", "1.5", "65", "-1", "0x1", "2x2", "half", ""]
    {
        assert_eq!(demand(bad), None, "{bad}");
    }
}

#[test]
fn an_error_names_the_field_and_the_fix() {
    for (spec, error) in [
        ("containers: [{name: a, resources: {cpu: 1}}]", "amounts go under `requests` or `limits`"),
        (
            "containers: [{name: a, nodeSelector: {}}]",
            "containers[0]: `nodeSelector` does not belong here",
        ),
        (
            "containers: [{name: a}], resources: {limits: {nvidia.com/gpu: 1}}",
            "takes only cpu, memory and huge pages",
        ),
        ("containers: []", "spec.containers: at least one is required"),
        ("containers: [{name: a}, {name: a}]", "spec.containers[1].name: \"a\" is used twice"),
        ("containers: [{name: ../a}]", "spec.containers[0].name: \"../a\" is not a valid name"),
        ("containers: [{name: a, resouces: {}}]", "unknown field \"resouces\"; write `resources`"),
        ("NodeSelector: {}, containers: [{name: a}]", "write `nodeSelector`"),
        (
            "nodeSelector: {gpu: true}",
            "spec.nodeSelector.gpu: expected text, found true; put it in quotes",
        ),
        (
            "containers: [{name: a, resources: {requests: {memory: 1GB}}}]",
            "requests.memory: \"1GB\" is not a quantity",
        ),
        ("containers: [{name: a, resources: {requests: {gpu: 1}}}]", "\"gpu\" is not a resource"),
        (
            "containers: [{name: a, resources: {limits: {nvidia.com/gpu: 0.5}}}]",
            "by the annotation berth.dev/gpus",
        ),
        (
            "containers: [{name: a, resources: {requests: {cpu: 2}, limits: {cpu: 1}}}]",
            "2 of cpu is above the limit of 1",
        ),
        (
            "containers: [{name: a}], tolerations: [{key: a, effect: noschedule}]",
            "expected one of `NoSchedule`",
        ),
    ] {
        let actual = view(&format!("spec: {{{spec}}}")).unwrap_err();
        assert!(actual.contains(error), "{actual}");
    }
}

#[test]
fn null_and_unknown_fields_are_passed_over() {
    view(
        "metadata: {labels: null}\nspec: {newInKubernetes: 1, containers: [{name: a, env: null}]}",
    )
    .unwrap();
}

#[test]
fn a_deployments_pods_share_a_workload_across_replica_sets() {
    let pod = view(
        "metadata: {labels: {pod-template-hash: 5d8f}, ownerReferences: [{kind: ReplicaSet, name: web-5d8f}]}\n\
         spec: {containers: [{name: a}]}",
    );
    assert_eq!(pod.unwrap().metadata.workload(), "Deployment/web");
}

#[test]
fn a_node_has_indexed_gpus_from_its_label_or_its_device_plugin() {
    let gpus = |labels: Value, advertised: u32| {
        let status = json!({"capacity": {"nvidia.com/gpu": advertised}});
        let node = parse_node(&json!({"metadata": {"labels": labels}, "status": status})).unwrap();
        (node.gpus, node.manages_gpus)
    };
    assert_eq!(gpus(json!({}), 8), (8, false));
    assert_eq!(gpus(json!({}), 80), (0, false));
    assert_eq!(gpus(json!({"berth.dev/managed-gpus": "4"}), 0), (4, true));
}

#[test]
fn time_slices_and_partitions_are_not_shared_further() {
    let is_shared = |key: &str, value: &str| {
        let status = json!({"capacity": {"nvidia.com/gpu": 8}});
        let node = parse_node(&json!({"metadata": {"labels": {key: value}}, "status": status}));
        node.unwrap().serves_shares()
    };
    assert!(is_shared("nvidia.com/gpu.replicas", "1"));
    assert!(is_shared("nvidia.com/gpu.sharing-strategy", "none"));
    assert!(!is_shared("berth.dev/share-gpus", "false"));
    assert!(!is_shared("nvidia.com/gpu.replicas", "4"));
    assert!(!is_shared("nvidia.com/gpu.product", "A100-SXM4-40GB-MIG-1g.5gb"));
    assert!(!is_shared("cloud.google.com/gke-gpu-sharing-strategy", "time-sharing"));
}
